"""The recipe and the result of the job that restores the baseline's version of the tests."""

from functools import cached_property
from typing import Literal

from stackqual.core.records import Record, digest


class RestoreRecipe(Record):
    """Compose the candidate's code with the baseline's tests."""

    action: Literal["restore"] = "restore"
    token: str
    """Makes each qualification compose the tree again, since the mirror may have been replaced."""
    repo: str
    baseline: str
    candidate: str
    tests: tuple[str, ...]
    """The changed files that are tests or their data."""
    mixed: tuple[str, ...]
    """The changed files that may contain or register tests among other things."""
    command: str = ""
    """The gate's command, if what it runs may show that more files are tests."""
    only: tuple[str, ...] | None = None
    """If set, restore only these of the test files that the pull edits, and keep those it adds."""
    inputs: tuple[str, ...] | None = None

    @cached_property
    def key(self) -> str:
        return digest(self)


class Removal(Record):
    """Something that the pull's diff removes from a suite. A test report may not show it."""

    kind: Literal["file", "listing", "case", "mark"]
    """A deleted file, an entry of a build file, a function of a test file, or a new skip."""
    file: str
    name: str = ""


class Restored(Record):
    """The candidate's code with the baseline's tests, and how the pull changes those tests."""

    tree: str = ""
    sources: str = ""
    edited: tuple[str, ...] = ()
    """The files in which the pull changes tests, other than by adding new ones."""
    removals: tuple[Removal, ...] = ()
    inverted: tuple[str, ...] = ()
    """Files and names of tests that are newly expected to fail, which reports show as passes."""
    renames: tuple[tuple[str, str], ...] = ()
    """Each file or ``file::function`` that is only renamed, with its new name."""
    reworded: tuple[tuple[str, str], ...] = ()
    """Like ``renames``, but also with those in which the names of called functions change."""
    moved: tuple[str, ...] = ()
    """The Rust test functions that moved to another file unchanged."""
