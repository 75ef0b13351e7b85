"""What is asked of the job that restores the old tests, and what it answers."""

from functools import cached_property
from typing import Literal

from stackqual.domain.records import Record, digest


class RestoreRecipe(Record):
    """Compose the candidate's code with the baseline's tests."""

    action: Literal["restore"] = "restore"
    token: str
    """Each qualification composes the tree anew, since the mirror may have been replaced."""
    repo: str
    baseline: str
    candidate: str
    tests: tuple[str, ...]
    """The changed files that are tests or their data."""
    mixed: tuple[str, ...]
    """The changed files that may hold or register tests beside other things."""
    command: str = ""
    """The gate's, if what it runs may show that further files are tests."""
    only: tuple[str, ...] | None = None
    """Of the tests that the pull edits, restore only these files, and keep what it adds."""
    inputs: tuple[str, ...] | None = None

    @cached_property
    def key(self) -> str:
        return digest(self)


class Removal(Record):
    """Something that the pull's diff takes out of a suite. A report need not show it."""

    kind: Literal["file", "listing", "case", "mark"]
    """A deleted file, an entry of a build file, a function of a test file, or a new skip."""
    file: str
    name: str = ""


class Restored(Record):
    tree: str = ""
    sources: str = ""
    edited: tuple[str, ...] = ()
    """The files whose tests the pull changes in another way than by adding some."""
    removals: tuple[Removal, ...] = ()
    inverted: tuple[str, ...] = ()
    """Files and names of tests that are newly expected to fail, which reports show as passes."""
    renames: tuple[tuple[str, str], ...] = ()
    """Each file, or ``file::function``, of which only the name changes, with its new name."""
    reworded: tuple[tuple[str, str], ...] = ()
    """The same, and those in which the names of called functions change too."""
    moved: tuple[str, ...] = ()
    """Rust's test functions that now stand in another file, word for word."""
