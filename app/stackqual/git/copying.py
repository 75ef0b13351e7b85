"""Copies objects into a mirror from a repository on this machine, which may be incomplete.

``git fetch`` refuses a shallow source, and makes a partial source download the missing objects into
itself. Here git sees the source's objects but not its configuration, so it writes nothing there.
"""

import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, borrowing_objects, git, lines, only_objects_of

_LIST_OBJECTS = ("rev-list", "--objects", "--no-object-names", "--stdin")
_ABANDONED_SECONDS = 86_400


def commits_in(mirror: Mirror, git_dir: Path, commits: Collection[str]) -> list[str]:
    """The commits that the repository at ``git_dir`` has, with or without their history."""
    env = only_objects_of(git_dir)
    check = ("cat-file", "--batch-check=%(objecttype) %(objectname)")
    listing = git(mirror.path, *check, stdin=lines(commits), env=env) if commits else b""
    return [commit.decode() for commit in re.findall(rb"^commit (\w+)", listing, re.M)]


def copy_tree(mirror: Mirror, git_dir: Path, commit: str) -> str | None:
    """Copy the commit's tree and return its id, or return None if the source lacks part of it."""
    env = only_objects_of(git_dir)
    try:
        header = git(mirror.path, "cat-file", "commit", commit, env=env)
        tree = header[len("tree ") :][:40].decode(errors="replace")
        ids = git(mirror.path, *_LIST_OBJECTS, stdin=lines([tree]), env=env)
    except GitError:
        return None
    _copy_missing(mirror, git_dir, ids)
    return tree


def copy_history(mirror: Mirror, git_dir: Path, commits: Collection[str]) -> bool:
    """Copy and pin the commits with their history. Return False if any of it is missing."""
    env = borrowing_objects(git_dir)
    try:
        ids = git(mirror.path, *_LIST_OBJECTS, "--not", "--all", stdin=lines(commits), env=env)
    except GitError:
        return False
    _copy_missing(mirror, git_dir, ids)
    mirror.pin(*commits)
    return True


@contextmanager
def scratch_repository(mirror: Mirror) -> Iterator[Path]:
    """An empty repository to download into, on the mirror's disk because ``/tmp`` may be small."""
    for abandoned in mirror.path.glob("download-*"):  # A killed process leaves one behind.
        with suppress(OSError):
            if abandoned.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(dir=mirror.path, prefix="download-") as folder:
        git(Path(folder), "init", "--quiet", "--bare", "--template=")
        yield Path(folder)


def _copy_missing(mirror: Mirror, git_dir: Path, ids: bytes) -> None:
    answers = git(mirror.path, "cat-file", "--batch-check=%(objectname)", stdin=ids)
    if missing := re.findall(rb"^(\w+) missing$", answers, re.M):
        pack = ("pack-objects", "--quiet", "--window=0", "--delta-base-offset", "objects/pack/pack")
        git(mirror.path, *pack, stdin=b"\n".join([*missing, b""]), env=borrowing_objects(git_dir))
