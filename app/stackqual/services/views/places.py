"""Finds the lines of the own change that a tool's words point at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from stackqual.services.views.layers import Layer

_PLACE = re.compile(
    r'File "(?P<quoted>[^"\n]{1,1000}+)", line (?P<at>\d{1,9})\b'
    r"|(?<![\w./+@~{}-])(?P<path>[\w./+@~{}-]{1,1000}+):(?P<line>\d{1,9})\b"
)


class Place(NamedTuple):
    path: str
    line: int | None


@dataclass(frozen=True)
class Places:
    layer: Layer
    paths: frozenset[str]

    @classmethod
    def of(cls, layer: Layer) -> Self:
        changes = layer.document.changes
        return cls(layer, frozenset(c.path for c in changes if c.status != "deleted"))

    def named(self, name: str) -> Place | None:
        """For an item that is a file, or a line of one."""
        path, _, line = name.rpartition(":")
        if path in self.paths and re.fullmatch(r"[0-9]{1,9}", line):
            return Place(path, int(line))
        return Place(name, None) if name in self.paths else None

    def split(self, text: str) -> Iterator[tuple[str, Place | None]]:
        """The whole text, in pieces."""
        done = 0
        for found in _PLACE.finditer(text) if self.paths else ():
            if path := self._own(found["path"] or found["quoted"]):
                yield text[done : found.start()], None
                yield found[0], Place(path, int(found["line"] or found["at"]))
                done = found.end()
        yield text[done:], None

    def _own(self, path: str) -> str | None:
        """A relative path must be the file's own. Any other has the tree's folder in front."""
        path = re.sub(r"^(?:\.\.?/|\{tree\}/)+", "", path)
        parts = path.split("/")
        tails = ("/".join(parts[n:]) for n in range(len(parts) if path[:1] == "/" else 1))
        return next((tail for tail in tails if tail in self.paths), None)
