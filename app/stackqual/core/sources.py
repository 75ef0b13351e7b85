"""Read access to a repository's trees, for gates that inspect source without a checkout.

Paths are decoded with ``os.fsdecode``. A tree may be named by its commit.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Drift:
    """How one file of a folder differs from what is committed."""

    path: str
    how: Literal["changed", "added", "removed"]
    diff: bytes
    """A unified diff, without the lines that name the file."""


@dataclass(frozen=True)
class FileEdit:
    """One plain file that differs between two trees. A side that lacks it has no path."""

    old: str | None
    new: str | None


@dataclass(frozen=True)
class WhitespaceProblem:
    """One whitespace error."""

    path: str
    line: int
    what: str


class Sources(Protocol):
    def paths(self, tree: str) -> list[str]:
        """The path of every file and symbolic link in the tree."""

    def edits(self, old: str, new: str) -> list[FileEdit]:
        """The files that differ between two trees, with renames detected."""

    def contents(self, tree: str, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Each of these paths that is a plain file, with its bytes."""

    def added_lines(self, before: bytes, after: bytes) -> list[range]:
        """The numbers of the added lines in ``after``, counted from 1."""

    def changed_lines(self, before: bytes, after: bytes) -> list[tuple[range, range]]:
        """The old and the new lines of each hunk. An empty side starts at the line before it."""

    def whitespace(
        self, old: str, new: str, attributes: str, scratch: Path
    ) -> Iterator[WhitespaceProblem]:
        """The errors that ``git diff --check`` reports, using the attributes of a third tree."""

    def ignored(self, tree: str, paths: Collection[str], scratch: Path) -> set[str]:
        """Those of the paths that the tree's committed ``.gitignore`` files ignore."""

    def drift(
        self, tree: str, folder: Path, present: Collection[str], scratch: Path
    ) -> Iterator[Drift]:
        """Compare a folder's bytes and modes with the tree, counting only ``present`` files."""


def printable(text: str | bytes) -> str:
    """A name or a line as printable UTF-8, with escapes for anything unprintable."""
    raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    decoded = raw.decode(errors="backslashreplace")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), decoded)
