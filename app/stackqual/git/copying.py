"""Copies objects into a mirror from a repository on this machine, which may be incomplete.

``git fetch`` refuses a shallow source, and makes a partial one download into itself. Here git
sees only the other repository's objects and not its configuration, so nothing is written there.
"""

import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, lines

_LISTING = ("rev-list", "--objects", "--no-object-names", "--stdin")
_ABANDONED_SECONDS = 86_400


def commits_in(mirror: Mirror, git_dir: Path, commits: Collection[str]) -> list[str]:
    """Those of the commits that the repository has, with or without their history."""
    theirs = {"GIT_OBJECT_DIRECTORY": str(git_dir / "objects")}
    check = ("cat-file", "--batch-check=%(objecttype) %(objectname)")
    listing = git(mirror.path, *check, stdin=lines(commits), env=theirs) if commits else b""
    return [commit.decode() for commit in re.findall(rb"^commit (\w+)", listing, re.M)]


def copy_tree(mirror: Mirror, git_dir: Path, commit: str) -> str | None:
    """The commit's tree, now in the mirror. None unless that repository has all of it."""
    theirs = {"GIT_OBJECT_DIRECTORY": str(git_dir / "objects")}
    try:
        header = git(mirror.path, "cat-file", "commit", commit, env=theirs)
        tree = header[len("tree ") :][:40].decode(errors="replace")
        ids = git(mirror.path, *_LISTING, stdin=lines([tree]), env=theirs)
    except GitError:
        return None
    _copy(mirror, git_dir, ids)
    return tree


def copy_history(mirror: Mirror, git_dir: Path, commits: Collection[str]) -> bool:
    """Copy and pin the commits, if the two repositories together hold all that they reach."""
    try:
        ids = git(
            mirror.path, *_LISTING, "--not", "--all", stdin=lines(commits), env=_with(git_dir)
        )
    except GitError:
        return False
    _copy(mirror, git_dir, ids)
    mirror.pin(*commits)
    return True


@contextmanager
def scratch_repository(mirror: Mirror) -> Iterator[Path]:
    """An empty repository to download into, on the mirror's disk because ``/tmp`` may be small."""
    for left in mirror.path.glob("download-*"):  # by a process that was killed
        with suppress(OSError):
            if left.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(dir=mirror.path, prefix="download-") as folder:
        git(Path(folder), "init", "--quiet", "--bare", "--template=")
        yield Path(folder)


def _copy(mirror: Mirror, git_dir: Path, ids: bytes) -> None:
    answers = git(mirror.path, "cat-file", "--batch-check=%(objectname)", stdin=ids)
    if missing := re.findall(rb"^(\w+) missing$", answers, re.M):
        pack = ("pack-objects", "--quiet", "--window=0", "--delta-base-offset", "objects/pack/pack")
        git(mirror.path, *pack, stdin=b"\n".join([*missing, b""]), env=_with(git_dir))


def _with(git_dir: Path) -> dict[str, str]:
    quoted = str(git_dir / "objects").replace("\\", "\\\\").replace('"', '\\"')
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}
