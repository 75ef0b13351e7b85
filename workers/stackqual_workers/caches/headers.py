"""Keeps ccache from missing a new header.

ccache's direct mode skips the preprocessor if the headers that a file included last time are
unchanged. It cannot see a new header that hides one of those, or that ``__has_include`` finds, and
would give the old object file. So direct hits are keyed on a salt, which is used again only by
builds that have the same headers. With a new salt ccache preprocesses each file, and still finds
every object whose preprocessed source is unchanged.
"""

import os
import re
import secrets
import stat
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stackqual.domain.records import digest
from stackqual_workers import folders

HEADER = re.compile(r".*\.(h|hh|h(pp|xx|\+\+)|cuh|inc|def|inl|[it](pp|cc|xx)|[gp]ch)", re.I | re.S)


class HeaderWatch:
    def __init__(self, tree: Path, notes: Sequence[Mapping[str, Any]]) -> None:
        """``notes`` are those of the cache's layers, the lowest first."""
        self._tree = tree
        self._before = digest(_includable(tree))
        self._after: list[str] = []
        self._retired = {salt for note in notes for salt in note.get("retired", ())}
        usable = (
            note
            for note in reversed(notes)
            if note.get("before") == self._before and note["salt"] not in self._retired
        )
        self._inherited = next(usable, None)
        self.salt: str = self._inherited["salt"] if self._inherited else secrets.token_hex(8)

    def must_repeat(self) -> bool:
        """Call it after each build. True if that made a header which its direct hits ignored."""
        files = folders.snapshot(self._tree, without=".git")
        self._after = sorted(filter(HEADER.fullmatch, files))
        if self._inherited is None or self._after == self._inherited["after"]:
            return False
        has_new = not set(self._after) <= set(self._inherited["after"])
        self._retired.add(self.salt)
        self.salt, self._inherited = secrets.token_hex(8), None
        return has_new

    def notes(self, *, finished: bool) -> dict[str, Any]:
        """A build that stopped early does not show which headers a whole one makes."""
        own = {"salt": self.salt, "before": self._before, "after": self._after}
        return {"retired": sorted(self._retired), **(own if finished else {})}


def _includable(tree: Path) -> list[str]:
    """Headers, links, files named like `<version>`, and any file that has a namesake to hide."""
    files = folders.snapshot(tree, without=".git")
    names = {p: os.path.basename(p) for p, entry in files.items() if not folders.is_folder(entry)}
    count = Counter(names.values())
    found = []
    for path, name in sorted(names.items()):
        if stat.S_ISLNK(files[path][0]):
            found.append(f"{path}\0{os.readlink(tree / path)}")
        elif HEADER.fullmatch(name) or "." not in name or count[name] > 1:
            found.append(path)
    return found
