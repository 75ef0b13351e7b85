"""A repository's trees, as gates that read source see them.

Paths are as ``os.fsdecode`` gives them. A tree may be named by its commit.
"""

import os
import re
from collections.abc import Collection, Iterator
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
    """Unified, without the lines that name the file."""


class Sources(Protocol):
    def paths(self, tree: str) -> list[str]:
        """Every file and link."""

    def ignored(self, tree: str, paths: Collection[str], scratch: Path) -> set[str]:
        """Those of the paths that the tree's committed ``.gitignore`` files ignore."""

    def drift(
        self, tree: str, folder: Path, present: Collection[str], scratch: Path
    ) -> Iterator[Drift]:
        """Compare bytes and modes, taking the folder to hold just the ``present`` files."""


def shown(text: str | bytes) -> str:
    """A name or a line as printable UTF-8, with escapes for whatever is not."""
    decoded = os.fsencode(text).decode(errors="backslashreplace")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), decoded)
