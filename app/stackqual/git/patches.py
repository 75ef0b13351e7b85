"""Patch ids, by which a rebased copy of a commit is recognised."""

from collections.abc import Sequence
from pathlib import Path

from stackqual.git.program import git, lines

# A binary file is told apart by its blob ids alone, so they must not be abbreviated.
_DIFF = ("diff-tree", "--stdin", "--root", "-p", "--full-index", "--ignore-submodules=none")
_BATCH = 1000
"""Commits whose diffs are in memory at once."""


def patch_ids(git_dir: Path, commits: Sequence[str]) -> dict[str, str]:
    """Each commit's patch id, whitespace included. Merges and empty commits have none."""
    found: dict[str, str] = {}
    for start in range(0, len(commits), _BATCH):
        diffs = git(git_dir, *_DIFF, stdin=lines(commits[start : start + _BATCH]))
        listing = git(git_dir, "patch-id", "--verbatim", stdin=diffs).decode()
        found |= {commit: patch for patch, commit in map(str.split, listing.splitlines())}
    return found
