"""Builds the sample's git repository, with the pulls that its ``pulls.toml`` describes."""

import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from stackqual.core.errors import StackqualError
from stackqual.core.reviews import Severity

MAIN = "main"
REVIEWER, MAINTAINER = "reviewer", "maintainer"


REPO = "acme/hotswap"
SAMPLE = Path(__file__).with_name("sample")

# Git reads the user's ignore and attributes files even when it is told to skip their config.
_GIT = ["git", "-c", f"core.excludesFile={os.devnull}", "-c", f"core.attributesFile={os.devnull}"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SampleRevision(_Strict):
    date: AwareDatetime
    changes: list[str]
    start: str = MAIN
    merges: list[str] = []
    subject: str | None = None


class SampleRepair(_Strict):
    body: str
    test: str | None = None
    gate: str | None = None


class SampleLimit(_Strict):
    reason: str
    link: str


class SampleFinding(_Strict):
    severity: Severity
    title: str
    body: str
    file: str
    at: str
    repair: SampleRepair | None = None
    resolution: str | None = None
    limit: SampleLimit | None = None


class SampleSnapshot(_Strict):
    reason: str
    name: str
    note: str


class SamplePull(_Strict):
    number: int
    title: str
    body: str
    author: str
    branch: str
    revisions: list[SampleRevision]
    base: str = MAIN
    draft: bool = False
    findings: list[SampleFinding] = []
    approval: str | None = None
    snapshot: SampleSnapshot | None = None


class SampleHistory(_Strict):
    created: AwareDatetime
    pulls: list[SamplePull]

    def in_order(self) -> list[tuple[SamplePull, int, SampleRevision]]:
        """Every revision, oldest first, with its pull and its number in that pull, from 1."""
        revisions = [
            (pull, ordinal, revision)
            for pull in self.pulls
            for ordinal, revision in enumerate(pull.revisions, 1)
        ]
        return sorted(revisions, key=lambda each: each[2].date)


def read_history(path: Path) -> SampleHistory:
    try:
        return SampleHistory.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise StackqualError(f"{path}: {key}: {first['msg']}.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise StackqualError(f"Cannot read {path}: {error}.") from error


@dataclass(frozen=True)
class Push:
    """The state of a pull when one of its heads was pushed."""

    number: int
    title: str
    body: str
    author: str
    draft: bool
    base_branch: str
    head_branch: str
    head: str
    action: Literal["opened", "synchronize"]


def build_sample(path: Path, source: Path = SAMPLE) -> list[Push]:
    """Create the repository at `path` and return its pushes, oldest first.

    The same source gives the same commit ids. Each pull has a branch and `refs/pull/N/head`, and
    its Kth head stays reachable as `refs/revisions/N/K`.
    """
    history = read_history(source / "pulls.toml")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise StackqualError(f"Cannot create the sample repository: {path} is not an empty folder.")
    path.mkdir(parents=True, exist_ok=True)

    maintainer = _Author(path, MAINTAINER, history.created)
    maintainer.git("init", "--template=", "--initial-branch", MAIN)
    _copy(source / MAIN, path)
    maintainer.run(sys.executable, "-BES", "-m", "tools.make_corpus")
    maintainer.commit("Add the rewriter, its model and its corpus")
    pushes = [_push(path, source, *revision) for revision in history.in_order()]
    maintainer.git("checkout", MAIN)
    return pushes


def _push(
    path: Path, source: Path, pull: SamplePull, ordinal: int, revision: SampleRevision
) -> Push:
    author = _Author(path, pull.author, revision.date)
    author.git("checkout", "-B", pull.branch, revision.start)
    for other in revision.merges:
        subject = author.git("log", "-1", "--format=%s", other, "--")
        author.git("merge", "--no-ff", "-m", f'Merge "{subject}"', other)
    for change in revision.changes:
        _copy(source / "changes" / change, path)
    head = author.commit(revision.subject or pull.title)
    author.git("update-ref", f"refs/revisions/{pull.number}/{ordinal}", head)
    author.git("update-ref", f"refs/pull/{pull.number}/head", head)
    return Push(
        number=pull.number,
        title=pull.title,
        body=pull.body,
        author=pull.author,
        draft=pull.draft,
        base_branch=pull.base,
        head_branch=pull.branch,
        head=head,
        action="opened" if ordinal == 1 else "synchronize",
    )


def _copy(folder: Path, tree: Path) -> None:
    """Copy the files' contents into the tree.

    File modes and byte code are left out, because they depend on how the package was installed.
    """
    if not folder.is_dir():
        raise StackqualError(f"The sample has no folder {folder}.")
    for file in folder.rglob("*"):
        relative = file.relative_to(folder)
        if file.is_file() and "__pycache__" not in relative.parts:
            (tree / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, tree / relative)


class _Author:
    """Runs git as one author at one fixed time, and ignores the user's git settings."""

    def __init__(self, path: Path, handle: str, date: datetime) -> None:
        self._path = path
        self._env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
        self._env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            self._env[f"GIT_{role}_NAME"] = handle
            self._env[f"GIT_{role}_EMAIL"] = f"{handle}@example.com"
            self._env[f"GIT_{role}_DATE"] = date.isoformat()

    def commit(self, message: str) -> str:
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments: str) -> str:
        return self.run(*_GIT, *arguments)

    def run(self, *command: str) -> str:
        try:
            done = subprocess.run(
                command, cwd=self._path, env=self._env, capture_output=True, text=True
            )
        except FileNotFoundError as error:
            raise StackqualError(f"The demo needs {command[0]}, which is not on PATH.") from error
        if done.returncode:
            last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            raise StackqualError(f"Cannot create the sample repository: {last_line}")
        return done.stdout.strip()
