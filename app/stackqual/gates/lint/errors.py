"""An error with enough of its surroundings to know it again on the other side."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from stackqual.domain.sources import Sources, shown
from stackqual.domain.wording import cut
from stackqual.gates.lint.output import Diagnostic

_TOKEN = re.compile(r"\s*\S?\w*")
_LINE_NUMBER = re.compile(r"(?:(?<=\bline )|(?<=\{file\}:))\d+(?::\d+)?")
_EXCESS = re.compile(r"too (?:long|many|complex)\D{0,40}(\d{1,9})", re.IGNORECASE)
_NAMED = re.compile(r"""[`'"]([\w.]+)[`'"]""")
_NEARBY, _ALIKE, _WIDTH = 10, 0.6, 200


class Error(NamedTuple):
    path: str
    line: int
    message: str
    hidden: bool
    """It was reported only once the lines of other errors had been taken out."""
    what: str
    """A digest of the message, without what changes when the code moves."""
    size: int
    """How far a limit is exceeded, as in "line too long (95 > 88)"."""
    token: str
    """What stands at its column."""
    contexts: Sequence[str]
    """Digests of its line with each neighbour. Code that was moved has one on both sides."""
    old_path: str | None
    old_lines: Sequence[int]
    """Where the baseline would report it: the same line, the one that was edited into it, or
    those around the insertion that it starts or ends."""
    written: bool
    """The pull added or edited its line."""
    untouched: bool
    """Git has its file, and the pull leaves that as it is."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class _Hunk(NamedTuple):
    new: range
    old: range


class Files:
    """One side's files, and where their lines were on the baseline."""

    def __init__(self, sources: Sources, baseline: str, tree: str) -> None:
        self._sources, self._baseline, self._tree = sources, baseline, tree
        self.tracked = frozenset(sources.paths(tree))
        self._edits = sources.edits(baseline, tree) if baseline != tree else []
        self._old_paths = {edit.new: edit.old for edit in self._edits if edit.new}
        self._content, self._lines = cache(self._read), cache(self._split)
        self._hunks, self._old_lines = cache(self._diff), cache(self._trace)

    def lines(self, path: str) -> list[str]:
        return self._lines(self._tree, path) if path in self.tracked else []

    def error(self, found: Diagnostic, *, hidden: bool) -> Error:
        path, line, lines = found.path, found.line, self.lines(found.path)
        text = "".join(lines[line - 1 : line]) if line else ""
        what = re.sub(rf"(?<!\w){re.escape(path)}(?!\w)", "{file}", found.message)
        what = _LINE_NUMBER.sub("", what)
        excess = _EXCESS.search(what)
        if excess:
            what = what[: excess.start(1)] + what[excess.end(1) :]
        token = _TOKEN.match(text, found.column - 1) if found.column and not excess else None
        old_path = self._old_paths.get(path, path)
        old_lines, written = self._old_lines(path, line) if old_path else ((), True)
        contexts = (
            [digest for _, digest in _contexts(lines, line)] if 0 < line <= len(lines) else []
        )
        if self._baseline != self._tree:
            contexts = [digest for digest in contexts if digest in self._removed]
        # "`os` imported but unused" is the same error wherever in its file the import stands.
        if text[:1].strip() and any(name in text for name in _NAMED.findall(what)):
            contexts.append(_digest(f"{text}\nin {old_path}"))
        return Error(
            path=shown(path),
            line=line,
            message=cut(shown(found.message), _WIDTH),
            hidden=hidden,
            what=_digest(what),
            size=int(excess[1]) if excess else 0,
            token=shown(token[0][:40]) if token else "",
            contexts=contexts,
            old_path=old_path and shown(old_path),
            old_lines=old_lines,
            written=written,
            untouched=path in self.tracked and path not in self._old_paths,
        )

    @cached_property
    def _removed(self) -> set[str]:
        """The contexts that the pull takes away whole. A line that went alone was mended."""
        found = set[str]()
        for edit in self._edits:
            if not edit.old or b"\0" in self._content(self._baseline, edit.old)[:8000]:
                continue
            lines = self._lines(self._baseline, edit.old)
            spans = [old for _, old in self._hunks(edit.new)] if edit.new else None
            gone = set(chain(*spans) if spans is not None else range(1, len(lines) + 1))
            for line in gone:
                found.update(digest for near, digest in _contexts(lines, line) if near in gone)
        return found

    def _read(self, tree: str, path: str) -> bytes:
        return dict(self._sources.contents(tree, [path])).get(path, b"")

    def _split(self, tree: str, path: str) -> list[str]:
        text = self._content(tree, path).decode("utf-8-sig", "surrogateescape")
        return [line.removesuffix("\r") for line in text.split("\n")]

    def _diff(self, path: str) -> list[_Hunk]:
        if not (old_path := self._old_paths.get(path)):
            return []
        before, after = self._content(self._baseline, old_path), self._content(self._tree, path)
        hunks, shift = [], 0
        for old, new in self._sources.changed_lines(before, after):
            # A side with no lines is numbered by the line before it.
            start = new.start if new else new.start + 1
            was = range(start + shift, start + shift + len(old))
            hunks.append(_Hunk(range(start, start + len(new)), was))
            shift += len(old) - len(new)
        return hunks

    def _trace(self, path: str, line: int) -> tuple[Sequence[int], bool]:
        hunks = self._hunks(path)
        if not (at := bisect_right(hunks, line, key=lambda hunk: hunk.new.start)):
            return (line,), False
        new, old = hunks[at - 1]
        if line not in new:
            return (line - new.stop + old.stop,), False
        before, after = self._lines(self._baseline, self._old_paths[path]), self.lines(path)
        if not old:
            # An error about a gap, or about the start of the file, lands on a line put there.
            sides = range(new.start, line), range(line + 1, new.stop)
            inner = all(any(after[number - 1].strip() for number in side) for side in sides)
            return (() if inner else (old.start - 1, old.start)), True
        was = _most_alike(after[line - 1], before, old, (line - new.start) / len(new))
        share = (was - old.start) / len(old) if was else 0
        edited = was and _most_alike(before[was - 1], after, new, share) == line
        return ((was,) if edited else ()), True


def _most_alike(text: str, lines: Sequence[str], among: range, share: float) -> int:
    """The line near that share of the range that is most like the text, or 0 if none is like it."""
    middle = int(share * len(among))
    matcher, best = SequenceMatcher(b=text.strip()[:_WIDTH], autojunk=False), (_ALIKE, 0)
    for number in among[max(0, middle - _NEARBY) : middle + _NEARBY]:
        matcher.set_seq1(lines[number - 1].strip()[:_WIDTH])
        if matcher.quick_ratio() >= best[0]:
            best = max(best, (matcher.ratio(), number))
    return best[1]


def _contexts(lines: Sequence[str], line: int) -> Iterator[tuple[int, str]]:
    """The nearest line with words on each side, and a digest of it together with this one."""
    for step in (-1, 1):
        nearby = range(line + step, line + step * _NEARBY, step)
        with_words = (n for n in nearby if 0 < n <= len(lines) and re.search(r"\w", lines[n - 1]))
        if near := next(with_words, None):
            yield near, _digest(f"{lines[line - 1].strip()}\n{step} {lines[near - 1].strip()}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]
