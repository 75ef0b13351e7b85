"""Creates a mirror, with a git that is new enough for it."""

import re
import tempfile
from pathlib import Path

from stackqual.git.program import GitError, git

OLDEST_GIT = (2, 39)
"""The first with both ``merge-tree --write-tree`` and ``patch-id --verbatim``."""
_CONFIG = """\
[core]
    filesRefLockTimeout = 10000
    packedRefsTimeout = 10000
[commitGraph]
    generationVersion = 1  # libgit2 reads no other
[fetch]
    writeCommitGraph = true  # walks are then fast, and exact whatever the commit dates
[gc]
    autoDetach = false  # leave no process behind
[maintenance]
    autoDetach = false
"""


def create_mirror(path: Path) -> None:
    """Build it aside and rename it, so that nobody sees half a repository."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as scratch:
        draft = Path(scratch, "mirror")
        draft.mkdir()
        recent_git(draft)
        git(draft, "init", "--quiet", "--bare", "--template=")
        with (draft / "config").open("a") as config:
            config.write(_CONFIG)
        try:
            draft.rename(path)
        except OSError as error:
            if not (path / "HEAD").exists():
                raise GitError(f"Could not create a mirror at {path}: {error.strerror}.") from error


def recent_git(folder: Path) -> str:
    """git's version. It raises if that is too old."""
    found = re.search(r"(\d+)\.(\d+)", git(folder, "version").decode())
    if found and (int(found[1]), int(found[2])) < OLDEST_GIT:
        needed = ".".join(map(str, OLDEST_GIT))
        raise GitError(f"stackqual needs git {needed} or later, and this is git {found[0]}.")
    return found[0] if found else "unknown"
