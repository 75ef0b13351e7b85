"""A ``source`` gate's patterns, and the lines of a change that break them."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from stackqual.domain.fields import Globs, Regex, Table, Word
from stackqual.domain.globs import path_matcher
from stackqual.domain.patterns import check_path
from stackqual.domain.policy import POLICY_FILE
from stackqual.domain.regexes import MULTILINE, Searcher
from stackqual.domain.sources import Edit, Sources, shown
from stackqual.domain.wording import listed

# With these, a line may match alone and not among its neighbours.
_SEES_PAST_A_LINE = re.compile(r"\\[AZ]|\(\?(<?!|>|\w*-)|[*+?}]\+")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",  # It starts as UTF-16's mark does.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _one_line(pattern: str) -> str:
    if re.search(r"\n|\\n", re.sub(r"\\[^n]|\[.*?\]", "", pattern)):
        raise ValueError("holds a line break, but is matched against one line at a time")
    return pattern


def _from_the_top(path: str) -> str:
    return check_path(path).removeprefix("./").removeprefix("/")


LineRegex = Annotated[Regex, AfterValidator(_one_line)]


@dataclass(frozen=True, slots=True)
class Violation:
    path: str
    line: int
    text: bytes
    what: str


class Pattern(Table):
    """A rule for the lines of the own change."""

    never: LineRegex | None = None
    """A regex that no added line may match."""
    once: LineRegex | None = None
    """A regex that may match in one file only."""
    file: Annotated[Word, AfterValidator(_from_the_top)] | None = None
    """With `once`: which file that is."""
    paths: Globs | None = None
    """The files to search. By default, the gate's."""
    reason: Word | None = None
    """Shown as the next step."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.never is None) == (self.once is None):
            raise ValueError("needs either never = 'regex' or once = 'regex'")
        if self.file and self.never:
            raise ValueError("has file, which goes with once; limit never with paths")
        return self

    @property
    def title(self) -> str:
        return f"never '{self.never}'" if self.never else f"once '{self.once}'"


class Lines:
    """Finds the lines that one pattern matches."""

    def __init__(self, pattern: Pattern) -> None:
        regex = pattern.never or pattern.once or ""
        self._sees_past = bool(_SEES_PAST_A_LINE.search(regex))
        self._searcher = Searcher(regex.encode(), MULTILINE)

    def matches(self, line: bytes) -> bool:
        return self._searcher.search(line) is not None

    def may_match(self, text: bytes) -> bool:
        """Many times quicker than trying each line."""
        return self._sees_past or self._searcher.may_match(text)

    def first_in(self, text: bytes | None) -> tuple[int, bytes] | None:
        if text is None or not self.may_match(text):
            return None
        return next((n for n in enumerate(text.split(b"\n"), 1) if self.matches(n[1])), None)


def scope(patterns: tuple[str, ...] | None) -> Callable[[str | None], bool]:
    """The policy spells its patterns out, so it is searched only if it is named."""
    matches = path_matcher(patterns or ("**",))
    left_out = {None, POLICY_FILE}.difference(patterns or ())
    return lambda path: path not in left_out and matches(path or "")


def _is_binary(content: bytes) -> bool:
    """Git's test is a NUL near the start, but compilers read past a stray one in a comment."""
    start = content[:8000]
    if b"\0" not in start or start.startswith(tuple(_WIDE)):
        return False
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return True
    return len(_CONTROL.findall(start)) > len(start) / 10


def _plain(content: bytes) -> bytes:
    if wide := next((name for mark, name in _WIDE.items() if content.startswith(mark)), None):
        content = content.decode(wide, errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


class OwnChange:
    """The text on both sides of it. Attributes play no part, so they can hide nothing."""

    def __init__(self, sources: Sources, baseline: str, candidate: str) -> None:
        self._sources, self._baseline, self._candidate = sources, baseline, candidate
        self.edits = sources.edits(baseline, candidate)
        self.binary: set[str] = set()
        """The files that were passed over."""

    def forbidden(
        self, pattern: Pattern, covers: Callable[[str | None], bool]
    ) -> Iterator[Violation]:
        what, found = f"'{pattern.never}' is forbidden", Lines(pattern)
        for edit, before, after in self._texts(covers):
            if edit.new is None or after is None or not found.may_match(after):
                continue
            lines = after.split(b"\n")
            # A last line that gains its line break is not new.
            ended = (text.removesuffix(b"\n") + b"\n" for text in (before or b"", after))
            added = self._sources.added_lines(*ended) if before else [range(1, len(lines) + 1)]
            for number in chain.from_iterable(added):
                if found.matches(lines[number - 1]):
                    yield Violation(edit.new, number, lines[number - 1], what)

    def repeated(
        self, pattern: Pattern, covers: Callable[[str | None], bool]
    ) -> Iterator[Violation]:
        """Only a pull that raises the number of offending files is to blame."""
        held: set[str | None] = set()
        holds: dict[str, tuple[int, bytes]] = {}
        new, found = [], Lines(pattern)
        for edit, before, after in self._texts(covers):
            if edit.old != pattern.file and found.first_in(before):
                held.add(edit.old)
            if edit.new and edit.new != pattern.file and (first := found.first_in(after)):
                holds[edit.new] = first
                new += [] if edit.old in held else [edit.new]
        if len(holds) <= len(held):
            return
        if pattern.file is None:
            changed = {edit.new for edit in self.edits}
            rest = (p for p in self._sources.paths(self._candidate) if p not in changed)
            holds |= self._holders(found, filter(covers, rest))
            if len(holds) == 1:
                return
        places = {path: f"{shown(path)}:{line}" for path, (line, _) in holds.items()}
        for path in new:
            others = listed((place for other, place in places.items() if other != path), 3)
            where = f"belongs in {pattern.file}" if pattern.file else f"is also in {others}"
            yield Violation(path, *holds[path], f"'{pattern.once}' {where}")

    def _holders(self, found: Lines, paths: Iterable[str]) -> dict[str, tuple[int, bytes]]:
        return {
            path: first
            for path, content in self._sources.contents(self._candidate, paths)
            if not _is_binary(content) and (first := found.first_in(_plain(content)))
        }

    def _texts(
        self, covers: Callable[[str | None], bool]
    ) -> Iterator[tuple[Edit, bytes | None, bytes | None]]:
        """A file that moves into the pattern's paths is new to it."""
        for edit in self.edits:
            before = self._read(self._baseline, edit.old) if covers(edit.old) else None
            after = self._read(self._candidate, edit.new) if covers(edit.new) else None
            if before and _is_binary(before):
                before = None
            # A NUL in a comment does not take a text file out of sight.
            if edit.new and after and before is None and _is_binary(after):
                self.binary.add(edit.new)
                after = None
            yield edit, before and _plain(before), after and _plain(after)

    def _read(self, tree: str, path: str | None) -> bytes | None:
        return next(self._sources.contents(tree, [path]))[1] if path else None
