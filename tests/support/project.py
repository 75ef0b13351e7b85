"""A small project with a policy, and the real command line run against it."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

from tests.support.forked import run_forked
from tests.support.repos import Repo

NAME = "acme/widgets"
STACKQUAL = [sys.executable, "-m", "stackqual"]
_UNBOXED = {"STACKQUAL_SANDBOX": "off"}  # A sandbox would hide $MARKS.

COPY = '#!/bin/sh\ncp "$1" "$2"\n'
CORPUS_GATE = """
[corpora.items]
path = "corpus"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/tool", "{input}", "{output}"]
"""
ITEMS = {"corpus/a.txt": "alpha\n", "corpus/b.txt": "beta\n", "corpus/c.txt": "gamma\n"}


def tool(body):
    """A tool that runs the shell text, and then copies its input to its output."""
    return f'#!/bin/sh\n{body}\ncp "$1" "$2"\n'


def environment(home, **more):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("STACKQUAL_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of starts would each compile it all.
    return inherited | {"STACKQUAL_HOME": str(home), "STACKQUAL_SLOTS": "2", **_UNBOXED, **more}


def wait_for(condition, seconds=90):
    """A long wait looks less often, because each look takes time from the work that it awaits."""
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(max(0.05, waited / 10), 0.2))
    return found


@dataclass
class Document:
    fields: dict
    exit: int | None = None

    def __getitem__(self, key):
        return self.fields[key]

    @property
    def codes(self):
        return [reason["code"] for reason in self["reasons"]]

    @property
    def notes(self):
        return [note["code"] for note in self["notes"]]

    @property
    def message(self):
        return " ".join(reason["message"] for reason in self["reasons"])

    def gate(self, name):
        return next(gate for gate in self["gates"] if gate["name"] == name)

    def counts(self, name):
        """The counts that are not zero."""
        return {key: n for key, n in self.gate(name)["counts"].items() if n and key != "total"}


class Project(Repo):
    """In files, ``$MARKS`` stands for a folder outside the repository, for counting runs."""

    def __init__(self, folder):
        super().__init__(folder / "widgets")
        self.home = folder / "home"
        self.marks = folder / "marks"
        self.marks.mkdir()
        self.pulls = {}
        self.env = {}

    def commit(self, files, message="Change"):
        placed = {
            name: text.replace("$MARKS", str(self.marks)) if isinstance(text, str) else text
            for name, text in files.items()
        }
        return super().commit(placed, message)

    def start(self, policy=CORPUS_GATE, **files):
        return self.commit({"stackqual.toml": policy, "tool": COPY, **ITEMS, **files}, "Start")

    def marked(self, name):
        """The lines that commands have appended to ``$MARKS/name``."""
        path = self.marks / name
        return path.read_text().splitlines() if path.exists() else []

    def pull(self, number, files, start="main", base="main", body="", **more):
        """Open or force-push a pull from branch ``prN``."""
        head = self.branch(f"pr{number}", files, start)
        self.git("update-ref", f"refs/pull/{number}/head", head)
        self.pulls[number] = {
            "number": number,
            "title": f"Pull {number}",
            "body": body,
            "state": "OPEN",
            "isDraft": False,
            "baseRefName": base,
            "headRefName": f"pr{number}",
            "headRefOid": head,
            "isCrossRepository": False,
            "mergeCommit": None,
            "author": {"login": "author"},
            "comments": [],
            **more,
        }
        return head

    def squash(self, number):
        self.git("checkout", "-q", "main")
        self.git("merge", "-q", "--squash", f"pr{number}")
        landing = self.commit({}, f"Land {number}")
        self.pulls[number] |= {"state": "MERGED", "mergeCommit": {"oid": landing}}

    def spawn(self, *arguments, **options):
        return subprocess.Popen(
            [*STACKQUAL, *map(str, arguments)],
            cwd=self.path,
            env=environment(self.home, **self.env),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    def run(self, *arguments, stdin=""):
        done = run_forked(arguments, self.path, environment(self.home, **self.env), stdin)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def run_on_pulls(self, *arguments):
        listing = json.dumps(list(self.pulls.values()))
        return self.run(*arguments, "--name", NAME, "--pulls", "-", stdin=listing)

    def check(self, *arguments):
        """Check the current branch, or the pull whose number comes first."""
        numbered = arguments and isinstance(arguments[0], int)
        done = (self.run_on_pulls if numbered else self.run)("check", *arguments, "--json")
        assert done.returncode != 2, done.stderr
        return Document(json.loads(done.stdout), done.returncode)
