"""Reads the errors out of what a linter or formatter printed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_AT = r"(?P<path>[^:]{1,500}):(?P<line>\d{1,9})(?::(?P<column>\d{1,9}))?"
_COMPILER = re.compile(rf"{_AT}(?::|\s)(?P<message>.*)")
_ARROW = re.compile(rf"\s*--> {_AT}")
_NUMBERED = re.compile(r"(?P<line>\d{1,9}):(?P<message>.*)")
_UNDER_HEADING = re.compile(r"\s+(?P<line>\d{1,9}):(?P<column>\d{1,9}):?\s(?P<message>.*)")
_SHELLCHECK_PLACE = re.compile(r"In (?P<path>.+) line (?P<line>\d{1,9}):")
_SHELLCHECK_ERROR = re.compile(r"(?P<indent> *)\^-*\^? (?P<message>SC\d+.*)")
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_WHOLE_FILE = re.compile(r"(?:\[warn\] |would reformat:? )?(.+)", re.IGNORECASE)
_FILE_NAME = re.compile(r"\S*[./]\w+")
_ADVISORY = re.compile(r"(?:warning|note|info)\b(?!.*\[SC\d+\]$)", re.IGNORECASE)


class Diagnostic(NamedTuple):
    path: str
    line: int
    """0 for the file as a whole."""
    column: int
    message: str

    @property
    def advisory(self) -> bool:
        """Most tools print these without failing. ShellCheck fails on its notes too."""
        return bool(_ADVISORY.match(self.message))


@dataclass(frozen=True)
class Reader:
    tree: str
    """The working directory, as the command saw it."""
    tracked: Collection[str]
    given: Sequence[str]
    lines_of: Callable[[str], Sequence[str]]
    any_file: bool
    """Whether an error may lie in a file that git lacks, such as a system header."""

    def diagnostics(self, printed: str) -> list[Diagnostic]:
        """Those with a line number, or else whatever names a line's text or a file."""
        lines = [line.removesuffix("\r") for line in printed.split("\n")]
        found = list(self._placed(lines)) or list(self._quoted(lines)) or self._named(lines)
        return [one._replace(message=" ".join(one.message.split())) for one in found]

    def _file(self, name: str) -> str | None:
        path = posixpath.normpath(name).removeprefix(f"{self.tree}/")
        return path if path in self.tracked else None

    def _located(self, found: re.Match[str] | None) -> str | None:
        if found is None:
            return None
        other = self.any_file and _FILE_NAME.fullmatch(found["path"])
        return self._file(found["path"]) or (found["path"] if other else None)

    def _placed(self, lines: Sequence[str]) -> Iterator[Diagnostic]:
        heading: str | None = None
        previous, number, rest = "", 0, iter(lines)
        for line in rest:
            if line.startswith("+++ ") and previous.startswith("--- "):
                heading = self._diffed(previous) or self._diffed(line)
            elif heading and (found := _HUNK.match(line)):
                yield from _edits(heading, found, rest)
            elif (found := _ARROW.fullmatch(line)) and (path := self._located(found)):
                yield _diagnostic(path, found, previous)
            elif (found := _COMPILER.fullmatch(line)) and (path := self._located(found)):
                yield _diagnostic(path, found, found["message"])
            elif found := _SHELLCHECK_PLACE.fullmatch(line):
                heading, number = self._located(found), int(found["line"])
            elif heading and (found := _SHELLCHECK_ERROR.fullmatch(line)):
                # It counts a tab as reaching the next multiple of eight.
                column = _column(self.lines_of(heading)[number - 1 : number], len(found["indent"]))
                yield Diagnostic(heading, number, column, found["message"])
            elif heading and (found := _UNDER_HEADING.fullmatch(line)):
                yield _diagnostic(heading, found, found["message"])
            elif len(self.given) == 1 and (found := _NUMBERED.fullmatch(line)):
                # Given one file, grep -n leaves its name out. A time of day starts the same way.
                at = int(found["line"])
                if found["message"] in self.lines_of(self.given[0])[at - 1 : at]:
                    yield Diagnostic(self.given[0], at, 0, found["message"])
            elif path := self._file(line.removesuffix(":")):
                heading = path
            previous = line

    def _diffed(self, header: str) -> str | None:
        name = header[4:].partition("\t")[0]
        return self._file(name) or self._file(re.sub(r"^[ab]/|(?:\.orig|:before)$", "", name))

    def _quoted(self, lines: Sequence[str]) -> Iterator[Diagnostic]:
        """As grep prints them. A text that is printed twice is its file's first two such lines."""
        places: dict[str, dict[str, list[int]]] = {}
        for line in filter(str.strip, lines):
            name, colon, text = line.partition(":")
            if not (path := self._file(name) if colon else None):
                if len(self.given) != 1:
                    continue
                path, text = self.given[0], line
            if path not in places:
                places[path] = defaultdict(list)
                for number, source in reversed(list(enumerate(self.lines_of(path), 1))):
                    places[path][source].append(number)
            if numbers := places[path].get(text):
                yield Diagnostic(path, numbers.pop(), 0, text)

    def _named(self, lines: Sequence[str]) -> list[Diagnostic]:
        paths = (self._file(found[1]) for line in lines if (found := _WHOLE_FILE.fullmatch(line)))
        return [Diagnostic(path, 0, 0, "is rejected") for path in dict.fromkeys(paths) if path]


def _diagnostic(path: str, found: re.Match[str], message: str) -> Diagnostic:
    return Diagnostic(path, int(found["line"]), int(found["column"] or 0), message)


def _column(line: Sequence[str], width: int) -> int:
    at = 0
    for column, character in enumerate("".join(line), 1):
        if at >= width:
            return column
        at += 8 - at % 8 if character == "\t" else 1
    return width + 1


def _edits(path: str, hunk: re.Match[str], lines: Iterator[str]) -> Iterator[Diagnostic]:
    """Each line that a formatter would change or insert is an error of its own."""
    old, new = (int(count or 1) for count in (hunk[2], hunk[3]))
    number, replacing = int(hunk[1]) + (old == 0), False
    while (old > 0 or new > 0) and (line := next(lines, None)) is not None:
        sign, text = line[:1], line[1:]
        if sign == "+":
            new -= 1
            if not (replacing and text.strip()):
                what = repr(text) if text.strip() else "a blank line"
                yield Diagnostic(path, number, 0, f"the formatter inserts {what}")
        elif sign != "\\":
            replacing = sign == "-"
            if replacing:
                yield Diagnostic(path, number, 0, f"the formatter changes {text!r}")
            old, new, number = old - 1, new - (not replacing), number + 1
