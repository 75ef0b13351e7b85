"""Patch ids, by which a rebased copy of a commit is recognised."""

from collections.abc import Collection
from pathlib import Path

from stackqual.git.program import git, lines


def patch_ids(git_dir: Path, commits: Collection[str]) -> dict[str, str]:
    """Each commit's patch id, whitespace included. Merges and empty commits have none."""
    if not commits:
        return {}
    # A binary file is told apart by its blob ids alone, so they must not be abbreviated.
    diffs = git(
        git_dir, "diff-tree", "--stdin", "--root", "-p", "--full-index", stdin=lines(commits)
    )
    listing = git(git_dir, "patch-id", "--verbatim", stdin=diffs).decode()
    return {commit: patch for patch, commit in map(str.split, listing.splitlines())}
