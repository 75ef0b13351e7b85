"""One whole `stackqual check` of a control rewriter over the code objects of librocsparse0.

It needs Debian's apt-get and dpkg, LLVM 22, and 3 GB in FOLDER, where the objects stay for the
next run. The baseline copies each object with llvm-objcopy, and the candidate also drops .comment,
so every output changes and every item must pass.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import cpu_of, git, print_table

POLICY = """
[corpora.objects]
path = {corpus}

[gates.rewriter]
kind = "rewriter"
corpus = "objects"
run = ["{{tree}}/rewrite", "{{input}}", "{{output}}"]
checks = ["elf", "idempotent", "disassembles"]
disassembler = [{objdump}, "-d"]
"""


def fetch(folder: Path, llvm: Path) -> list[Path]:
    objects = folder / "objects"
    if not objects.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(["apt-get", "download", "librocsparse0"], cwd=scratch, check=True)
            subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), scratch], check=True)
            library = next(Path(scratch).glob("usr/lib/*/librocsparse.so.*")).resolve()
            # The bundles are written beside the library.
            command = [llvm / "llvm-objdump", "--offloading", library.name]
            subprocess.run(command, cwd=library.parent, check=True, stdout=subprocess.DEVNULL)
            found = Path(scratch, "objects")
            found.mkdir()
            for bundle in library.parent.glob("*-amdhsa--*"):
                name = bundle.name.removeprefix(f"{library.name}.").replace(":", "-")
                bundle.rename(found / f"{name}.hsaco")
            found.rename(objects)
    return sorted(objects.iterdir(), key=lambda path: (path.stat().st_size, path.name))


def make_repository(repo: Path, corpus: Path, llvm: Path) -> None:
    repo.mkdir()
    git(repo, "init", "-q", "-b", "main")
    paths = {"corpus": corpus, "objdump": llvm / "llvm-objdump"}
    quoted = {name: json.dumps(str(path), ensure_ascii=False) for name, path in paths.items()}
    (repo / "stackqual.toml").write_text(POLICY.format(**quoted))
    for branch, flags in (("main", ""), ("drop-comment", "--remove-section=.comment")):
        git(repo, "checkout", "-q", "-B", branch)
        (repo / "rewrite").write_text(f'#!/bin/sh\nexec "{llvm}/llvm-objcopy" {flags} "$@"\n')
        (repo / "rewrite").chmod(0o755)
        git(repo, "add", ".")
        git(repo, "commit", "-q", "-m", branch)


def check(repo: Path, home: Path) -> tuple[dict, int, int]:
    """The document, and the peak resident bytes of stackqual and of the largest process."""
    command = [sys.executable, "-m", "stackqual", "check", "--json", "--home", str(home)]
    own = 0
    with tempfile.TemporaryFile() as printed:
        process = subprocess.Popen(command, cwd=repo, stdout=printed)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    own = int(line.split()[1])
            time.sleep(0.1)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode not in (0, 1, 3):
            sys.exit(f"stackqual check exited {process.returncode}.")
        printed.seek(0)
        return json.load(printed), own << 10, ended[2].ru_maxrss << 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="each Nth object by size")
    parser.add_argument("--llvm", type=Path, default="/usr/lib/llvm-22/bin", help="%(default)s")
    options = parser.parse_args()
    folder, llvm = options.folder.resolve(), options.llvm.resolve()
    if options.every < 1:
        parser.error("--every must be at least 1")
    for program in ("apt-get", "dpkg", llvm / "llvm-objdump", llvm / "llvm-objcopy"):
        if not shutil.which(program):
            parser.error(f"{program} is not installed")
    objects = fetch(folder, llvm)[options.every // 2 :: options.every]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        corpus, repo = Path(scratch, "corpus"), Path(scratch, "repo")
        corpus.mkdir()
        for path in objects:
            (corpus / path.name).hardlink_to(path)
        make_repository(repo, corpus, llvm)
        start = time.perf_counter()
        cpu, (document, own, largest) = cpu_of(lambda: check(repo, Path(scratch, "home")))
        wall = time.perf_counter() - start
    print_table(
        [
            ("objects", f"{len(objects):,}"),
            ("MiB", f"{sum(path.stat().st_size for path in objects) / 2**20:,.0f}"),
            ("verdict", document["verdict"]),
            *((name, f"{n:,}") for name, n in document["gates"][0]["counts"].items() if n),
            ("wall s", f"{wall:.1f}"),
            ("CPU s", f"{cpu:.1f}"),
            ("peak MiB, stackqual", f"{own / 2**20:.0f}"),
            ("peak MiB, any process", f"{largest / 2**20:.0f}"),
        ]
    )
    if document["verdict"] != "pass":
        sys.exit("\n".join(reason["message"] for reason in document["reasons"]))


if __name__ == "__main__":
    main()
