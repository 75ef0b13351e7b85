"""What commits add, for finding the pull that defines a missing name."""

import re
from collections.abc import Collection, Iterator

from stackqual.git.mirror import Mirror
from stackqual.git.program import git, git_with_status, lines, readable

_PATCH = ("diff-tree", "-r", "-p", "-U0", "--no-renames", "--no-ext-diff")
_NEW_FILE = re.compile(r"^diff --git .*/([^/\n]+)\nnew file mode", re.MULTILINE)
_KEPT = ("+", "diff --git ")


def added_text(mirror: Mirror, old: str, new: str) -> str:
    """The added lines and the changed paths."""
    return _additions(readable(git(mirror.path, *_PATCH, old, new)))


def added_by_commit(
    mirror: Mirror, commits: Collection[str]
) -> Iterator[tuple[str, str, set[str]]]:
    """Each commit, its added text, and the last part of each path that it creates."""
    options = ("--stdin", "--root", "--format=%x00%H")
    listing = readable(git(mirror.path, *_PATCH, *options, stdin=lines(commits)))
    for entry in f"\n{listing}".split("\n\0")[1:]:
        yield entry[:40], _additions(entry), set(_NEW_FILE.findall(entry))


def holds_word(mirror: Mirror, tree: str, word: str) -> bool:
    search = ("grep", "--quiet", "-I", "--word-regexp", "--fixed-strings", "-e", word, tree)
    return git_with_status(mirror.path, *search, accept=(0, 1))[0] == 0


def _additions(patch: str) -> str:
    return "\n".join(line for line in patch.split("\n") if line.startswith(_KEPT))
