"""What it costs to describe a corpus's changes, and that a commit shows none against itself."""

import argparse
import gc
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
from measure import git, print_table
from pages import timed

from stackqual.admin.access import create_token
from stackqual.core.roles import Role
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual.web.app import listen, serving

PROGRAM = Path(sys.executable).with_name("stackqual")
POLICY = """
[corpora.sources]
path = "{corpus}"
glob = "**/*.{suffix}"

[gates.asm]
kind = "corpus"
corpus = "sources"
run = {run}
"""
TYPES = ("int", "unsigned", "long", "short", "unsigned char")


def generated_source(seed: int) -> str:
    """A small C file with three functions that loop, branch and call."""
    chance = random.Random(seed)

    def value(depth: int = 2) -> str:
        if not depth:
            return chance.choice(["a", "b", "s", "p[i]", str(chance.randrange(1, 999))])
        return f"({value(depth - 1)} {chance.choice('+-*^&|<')} {value(depth - 1)})"

    functions = (
        f"long f{seed}_{n}({chance.choice(TYPES)} *p, {chance.choice(TYPES)} a, long b) {{\n"
        f"  long s = 0;\n  for (int i = 0; i < a; i++)\n"
        f"    s += {value(1)} ? {value()} : g({value()});\n  return s;\n}}\n"
        for n in range(3)
    )
    return "long g(long);\n" + "".join(functions)


class Project:
    """A repository whose tool is a real compiler, with its flags in a file that a pull can edit."""

    def __init__(self, folder: Path, asked: argparse.Namespace) -> None:
        self.repo, self.home = folder / "repo", folder / "home"
        corpus = asked.sources and asked.sources.resolve()
        if corpus is None:
            (corpus := folder / "corpus").mkdir()
            for number in range(asked.items):
                (corpus / f"{number:05}.c").write_text(generated_source(number))
        self.items = len(list(corpus.glob(f"**/*.{asked.suffix}")))
        self.repo.mkdir()
        git(self.repo, "init", "-q", "-b", "main")
        run = json.dumps([*asked.compiler.split(), "@{tree}/flags", "{input}", "-o", "{output}"])
        policy = POLICY.format(corpus=corpus, suffix=asked.suffix, run=run)
        self.commit({"stackqual.toml": policy, "flags": asked.before})
        git(self.repo, "checkout", "-q", "-b", "work")

    def commit(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.repo / name).write_text(text)
        git(self.repo, "add", ".")
        git(self.repo, "commit", "-qm", "Change")

    def check(self) -> tuple[dict, float, float, float]:
        """The gate's report, the seconds until every item had run and in all, and the peak MiB."""
        shutil.rmtree(self.home, ignore_errors=True)
        peak, began, ran = self.home.with_name("peak"), time.perf_counter(), None
        env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        command = ["time", "-f%M", "-o", peak, PROGRAM, "check", "--json", "--home", self.home]
        with tempfile.TemporaryFile() as printed:
            with subprocess.Popen(
                command, cwd=self.repo, env=env, stdout=printed, stderr=subprocess.DEVNULL
            ) as process:
                while process.poll() is None:
                    if ran is None and self._first_runs() >= 2 * self.items:
                        ran = time.perf_counter() - began
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.5)
            seconds = time.perf_counter() - began
            printed.seek(0)
            document = json.load(printed)
        assert document["verdict"] == "pass", document["reasons"]
        return document["gates"][0], ran or seconds, seconds, int(peak.read_text()) / 1024

    def _first_runs(self) -> int:
        query = "SELECT count(*) FROM observations WHERE length(item) = 32 AND attempt = 1"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"file:{self.home}/stackqual.db?mode=ro", uri=True)) as db,
        ):
            return db.execute(query).fetchone()[0]
        return 0


def cost(project: Project, asked: argparse.Namespace) -> bool:
    project.commit({"flags": asked.after})
    gate, ran, seconds, peak = project.check()
    with (
        ServiceContext(Settings(home=project.home)) as context,
        listen("127.0.0.1", 0) as listener,
        serving(context, listener) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        client.headers["Authorization"] = f"Bearer {create_token(context, 'reader', Role.ADMIN)}"
        _, page = timed(client, "/qualifications/1/gates/asm")
    changes, share = gate["changes"], seconds / ran - 1
    stored = sum(path.stat().st_size for path in project.home.glob("blobs/*/*"))
    print_table(
        [
            ["", "Result", "Target"],
            ["Changed items", f"{changes['changed']:,} of {project.items:,}", ""],
            ["Changed functions", f"{changes['changed_functions']:,}", ""],
            ["Items not compared", f"{changes['unread']:,}", ""],
            ["Seconds until every item had run on both sides", f"{ran:.1f}", ""],
            ["Seconds after that", f"{seconds - ran:.1f}", ""],
            ["The same, as a share", f"{share:.1%}", "25%"],
            ["Peak MiB", f"{peak:.0f}", "500"],
            ["Stored MB", f"{stored / 1e6:.1f}", ""],
            ["CPU seconds for the first request of the gate's page", f"{page:.2f}", "1"],
        ]
    )
    return share <= 0.25 and peak < 500 and page < 1


def itself(project: Project, asked: argparse.Namespace) -> bool:
    # The two sides need different trees. Otherwise they would share their runs.
    project.commit({"README": "The compiler does not read this file.\n"})
    reported = noisy = 0
    for _ in range(asked.runs):
        changes = project.check()[0]["changes"] or {}
        reported += bool(changes.get("patterns") or changes.get("metrics"))
        noisy += changes.get("noisy", 0)
    print(f"{reported} of {asked.runs} runs over {project.items} items show a pattern or a metric")
    print(f"{noisy} outputs were noisy, in all the runs together")
    return not reported


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=["cost", "itself"])
    parser.add_argument("--sources", type=Path, help="a corpus; by default, generated C files")
    parser.add_argument("--suffix", default="c", help="of the sources; default: %(default)s")
    parser.add_argument("--items", type=int, default=27_000, help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--compiler", default="gcc -S -w", help="default: %(default)s")
    parser.add_argument("--before", default="-O2", help="the baseline's flags")
    parser.add_argument("--after", default="-O2 -fno-omit-frame-pointer", help="the candidate's")
    asked = parser.parse_args()
    gc.set_threshold(50_000)  # As the command line does.
    with tempfile.TemporaryDirectory() as folder:
        measure = cost if asked.subject == "cost" else itself
        sys.exit(not measure(Project(Path(folder), asked), asked))


if __name__ == "__main__":
    main()
