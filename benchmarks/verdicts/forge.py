"""A real git repository, and the list of pulls that GitHub would give for it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

NAME = "acme/widgets"
Files = Mapping[str, str | bytes | None]


def difference(before: Files, after: Files) -> Files:
    return {
        name: after.get(name)
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    }


class Forge:
    def __init__(self, path: Path, files: Files) -> None:
        self.path = path
        self.pulls: dict[int, dict[str, Any]] = {}
        self.posts: list[tuple[str, dict[str, str]]] = []
        """What reviewers and labs will send to the service: a route's last word, and a body."""
        self._clock = 1_700_000_000
        self._number = 0
        path.mkdir(parents=True)
        self.git("init", "-q", "--template=", "-b", "main")
        self._root = self.commit(files, "Start")

    def reset(self, first_number: int) -> None:
        """Forget the last case. A home folder remembers pulls, so no number is used again."""
        self.git("checkout", "-q", "-B", "main", self._root)
        refs = self.git("for-each-ref", "--format=%(refname)").split()
        stale = "".join(f"delete {ref}\n" for ref in refs if ref != "refs/heads/main")
        self.git("update-ref", "--stdin", stdin=stale)
        self.pulls, self.posts = {}, []
        self._number = first_number
        self._clock = 1_700_000_000 + 3600 * first_number

    def git(self, *arguments: str, stdin: str = "") -> str:
        self._clock += 60
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        env["GIT_CONFIG_NOSYSTEM"] = "1"
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "Dev"
            env[f"GIT_{role}_EMAIL"] = "dev@example.com"
            env[f"GIT_{role}_DATE"] = f"{self._clock} +0000"
        command = ["git", "-c", "maintenance.auto=false", *arguments]
        done = subprocess.run(
            command, cwd=self.path, env=env, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"git {' '.join(arguments)}: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def commit(self, files: Files, message: str) -> str:
        write(self.path, files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def branch(self, name: str, files: Files, start: str = "main", message: str = "") -> str:
        """Start a branch with one commit, or start it again as a force-push would."""
        self.git("checkout", "-q", "-B", name, start)
        return self.commit(files, message or f"Work on {name}")

    def advance(self, name: str, files: Files) -> str:
        self.git("checkout", "-q", name)
        return self.commit(files, f"More work on {name}")

    def reserve(self) -> int:
        self._number += 1
        return self._number

    def open(self, head: str, base: str = "main", body: str = "", number: int = 0) -> int:
        """Open a pull from a branch, or with its number record a push to it."""
        number = number or self.reserve()
        self.git("update-ref", f"refs/pull/{number}/head", head)
        self.pulls[number] = {
            "number": number,
            "title": f"Work on {head}",
            "body": body,
            "state": "OPEN",
            "isDraft": False,
            "baseRefName": base,
            "headRefName": head,
            "headRefOid": self.git("rev-parse", head),
            "isCrossRepository": False,
            "mergeCommit": None,
            "author": {"login": "dev"},
            "comments": [],
        }
        return number

    def pull(self, files: Files, on: str = "main", body: str = "") -> int:
        """Open a pull of one commit, both built on that branch and into it."""
        number = self.reserve()
        self.branch(f"topic-{number}", files, on)
        return self.open(f"topic-{number}", on, body, number)

    def head(self, number: int) -> str:
        return str(self.pulls[number]["headRefName"])

    def land(self, number: int, how: str = "squash") -> None:
        self.git("checkout", "-q", self.pulls[number]["baseRefName"])
        if how == "rebase":
            self.git("cherry-pick", f"HEAD..{self.head(number)}")
            landing = self.git("rev-parse", "HEAD")
        else:
            option = "--squash" if how == "squash" else "--no-ff"
            self.git("merge", "-q", "--no-commit", option, self.head(number))
            landing = self.commit({}, f"Land it (#{number})")
        self.pulls[number] |= {"state": "MERGED", "mergeCommit": {"oid": landing}}


def write(folder: Path, files: Files) -> None:
    """None deletes a file, and a shebang makes it executable. Each file is replaced whole."""
    for name, content in files.items():
        path = folder / name
        path.unlink(missing_ok=content is not None)
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)
