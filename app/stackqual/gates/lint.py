"""Separates the errors that a pull adds from those that its files already had.

This applies to a ``command`` gate that uses ``{changed}``. When the command fails, the worker calls
``collect_errors``, which stores each error with enough of its surroundings to recognise it on the
other side. When the command fails on both sides, ``compare_errors`` matches the errors.
"""

import hashlib
import os
import posixpath
import re
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from stackqual.core.commands import Command
from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.observations import Observation, Runs, Status, Transition
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts, ItemReport
from stackqual.core.sources import Sources, printable
from stackqual.core.text import counted, cut, listed
from stackqual.gates.failing import FailingOnBothSides, still_failing
from stackqual.gates.files import read_ends, regular_size
from stackqual.gates.runs import Run
from stackqual.gates.task import TaskContext

# Parsing a linter's output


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


class _Diagnostic(NamedTuple):
    """One error as a linter or formatter printed it."""

    path: str
    line: int
    """The line number, or 0 for the file as a whole."""
    column: int
    message: str

    @property
    def advisory(self) -> bool:
        """Whether this is a warning or a note, which most tools print without failing.

        ShellCheck's notes do not count, because it fails on them too.
        """
        return bool(_ADVISORY.match(self.message))


@dataclass(frozen=True)
class LintReader:
    """Reads the errors in the output of a linter or formatter."""

    tree: str
    """The working directory, as the command saw it."""
    tracked: Collection[str]
    given: Sequence[str]
    """The files that the command was given as ``{changed}``."""
    lines_of: Callable[[str], Sequence[str]]
    any_file: bool
    """Whether an error may be in a file that git does not track, such as a system header."""

    def diagnostics(self, printed: str) -> list[_Diagnostic]:
        """Returns the errors with line numbers, else the quoted lines, else the named files."""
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

    def _placed(self, lines: Sequence[str]) -> Iterator[_Diagnostic]:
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
                # ShellCheck expands a tab to the next multiple of eight columns.
                column = _column(self.lines_of(heading)[number - 1 : number], len(found["indent"]))
                yield _Diagnostic(heading, number, column, found["message"])
            elif heading and (found := _UNDER_HEADING.fullmatch(line)):
                yield _diagnostic(heading, found, found["message"])
            elif len(self.given) == 1 and (found := _NUMBERED.fullmatch(line)):
                # With one file, grep -n omits its name. A time of day looks the same, so check the
                # text.
                at = int(found["line"])
                if found["message"] in self.lines_of(self.given[0])[at - 1 : at]:
                    yield _Diagnostic(self.given[0], at, 0, found["message"])
            elif path := self._file(line.removesuffix(":")):
                heading = path
            previous = line

    def _diffed(self, header: str) -> str | None:
        name = header[4:].partition("\t")[0]
        return self._file(name) or self._file(re.sub(r"^[ab]/|(?:\.orig|:before)$", "", name))

    def _quoted(self, lines: Sequence[str]) -> Iterator[_Diagnostic]:
        """Yields the source lines that the output quotes without a number, as grep does.

        A text that is printed twice refers to the first two such lines of its file.
        """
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
                yield _Diagnostic(path, numbers.pop(), 0, text)

    def _named(self, lines: Sequence[str]) -> list[_Diagnostic]:
        paths = (self._file(found[1]) for line in lines if (found := _WHOLE_FILE.fullmatch(line)))
        return [_Diagnostic(path, 0, 0, "is rejected") for path in dict.fromkeys(paths) if path]


def _diagnostic(path: str, found: re.Match[str], message: str) -> _Diagnostic:
    return _Diagnostic(path, int(found["line"]), int(found["column"] or 0), message)


def _column(line: Sequence[str], width: int) -> int:
    at = 0
    for column, character in enumerate("".join(line), 1):
        if at >= width:
            return column
        at += 8 - at % 8 if character == "\t" else 1
    return width + 1


def _edits(path: str, hunk: re.Match[str], lines: Iterator[str]) -> Iterator[_Diagnostic]:
    """Yields an error for each line that a formatter's diff would change or insert."""
    old, new = (int(count or 1) for count in (hunk[2], hunk[3]))
    number, replacing = int(hunk[1]) + (old == 0), False
    while (old > 0 or new > 0) and (line := next(lines, None)) is not None:
        sign, text = line[:1], line[1:]
        if sign == "+":
            new -= 1
            if not (replacing and text.strip()):
                what = repr(text) if text.strip() else "a blank line"
                yield _Diagnostic(path, number, 0, f"the formatter inserts {what}")
        elif sign != "\\":
            replacing = sign == "-"
            if replacing:
                yield _Diagnostic(path, number, 0, f"the formatter changes {text!r}")
            old, new, number = old - 1, new - (not replacing), number + 1


# Tracing an error back to the baseline


_TOKEN = re.compile(r"\s*\S?\w*")
_LINE_NUMBER = re.compile(r"(?:(?<=\bline )|(?<=\{file\}:))\d+(?::\d+)?")
_EXCESS = re.compile(r"too (?:long|many|complex)\D{0,40}(\d{1,9})", re.IGNORECASE)
_NAMED = re.compile(r"""[`'"]([\w.]+)[`'"]""")
_NEARBY, _ALIKE, _WIDTH = 10, 0.6, 200


class LintError(NamedTuple):
    """An error, with enough of its surroundings to recognise it on the other side.

    Observations store it as a list, so the order of the fields must not change.
    """

    path: str
    line: int
    message: str
    hidden: bool
    """Whether the error appeared only after the lines of other errors were removed."""
    what: str
    """A digest of the message, without the parts that change when the code moves."""
    size: int
    """The measure that exceeds a limit, such as 95 in "line too long (95 > 88)"."""
    token: str
    """The source token at the error's column."""
    contexts: Sequence[str]
    """Digests of the error's line with each neighbour.

    Moved code has the same digest on both sides.
    """
    old_path: str | None
    old_lines: Sequence[int]
    """The lines at which the baseline would report the error.

    That is the same line, or the line that was edited into it. For the first or last line of an
    insertion, it is the two lines around the insertion.
    """
    written: bool
    """Whether the pull added or edited the error's line."""
    untouched: bool
    """Whether the error is in a tracked file that the pull does not change."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class _Hunk(NamedTuple):
    new: range
    old: range


class LintedFiles:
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

    def error(self, found: _Diagnostic, *, hidden: bool) -> LintError:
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
        # "`os` imported but unused" is the same error wherever the import is in its file.
        if text[:1].strip() and any(name in text for name in _NAMED.findall(what)):
            contexts.append(_digest(f"{text}\nin {old_path}"))
        return LintError(
            path=printable(path),
            line=line,
            message=cut(printable(found.message), _WIDTH),
            hidden=hidden,
            what=_digest(what),
            size=int(excess[1]) if excess else 0,
            token=printable(token[0][:40]) if token else "",
            contexts=contexts,
            old_path=old_path and printable(old_path),
            old_lines=old_lines,
            written=written,
            untouched=path in self.tracked and path not in self._old_paths,
        )

    @cached_property
    def _removed(self) -> set[str]:
        """The digests of the adjacent lines that the pull removes together, and so may have moved.

        If only the error's own line was removed, the error was fixed.
        """
        found = set[str]()
        for edit in self._edits:
            if not edit.old or b"\0" in self._content(self._baseline, edit.old)[:8000]:
                continue
            lines = self._lines(self._baseline, edit.old)
            spans = [old for _, old in self._hunks(edit.new)] if edit.new else None
            removed = set(chain(*spans) if spans is not None else range(1, len(lines) + 1))
            for line in removed:
                found.update(digest for near, digest in _contexts(lines, line) if near in removed)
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
            # A hunk's side with no lines has the number of the line before it.
            start = new.start if new else new.start + 1
            was = range(start + shift, start + shift + len(old))
            hunks.append(_Hunk(range(start, start + len(new)), was))
            shift += len(old) - len(new)
        return hunks

    def _trace(self, path: str, line: int) -> tuple[Sequence[int], bool]:
        """Returns ``old_lines`` and ``written`` for an error on this line."""
        hunks = self._hunks(path)
        if not (at := bisect_right(hunks, line, key=lambda hunk: hunk.new.start)):
            return (line,), False
        new, old = hunks[at - 1]
        if line not in new:
            return (line - new.stop + old.stop,), False
        before, after = self._lines(self._baseline, self._old_paths[path]), self.lines(path)
        if not old:
            # An error about a gap, or about the start of the file, is reported on an inserted line.
            sides = range(new.start, line), range(line + 1, new.stop)
            inner = all(any(after[number - 1].strip() for number in side) for side in sides)
            return (() if inner else (old.start - 1, old.start)), True
        was = _most_alike(after[line - 1], before, old, (line - new.start) / len(new))
        share = (was - old.start) / len(old) if was else 0
        edited = was and _most_alike(before[was - 1], after, new, share) == line
        return ((was,) if edited else ()), True


def _most_alike(text: str, lines: Sequence[str], among: range, share: float) -> int:
    """Returns the number of the line that is most like ``text``, or 0 if no line is similar.

    Only the lines near the fraction ``share`` of the range ``among`` are compared.
    """
    middle = int(share * len(among))
    matcher, best = SequenceMatcher(b=text.strip()[:_WIDTH], autojunk=False), (_ALIKE, 0)
    for number in among[max(0, middle - _NEARBY) : middle + _NEARBY]:
        matcher.set_seq1(lines[number - 1].strip()[:_WIDTH])
        if matcher.quick_ratio() >= best[0]:
            best = max(best, (matcher.ratio(), number))
    return best[1]


def _contexts(lines: Sequence[str], line: int) -> Iterator[tuple[int, str]]:
    """Yields the nearest line with words on each side, and a digest of it and this line."""
    for step in (-1, 1):
        nearby = range(line + step, line + step * _NEARBY, step)
        with_words = (n for n in nearby if 0 < n <= len(lines) and re.search(r"\w", lines[n - 1]))
        if near := next(with_words, None):
            yield near, _digest(f"{lines[line - 1].strip()}\n{step} {lines[near - 1].strip()}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


# Comparing the errors of the two sides


_LISTED = 200
_Keys = Callable[[LintError], Iterable[Hashable]]


def errors_in(run: Observation) -> list[LintError]:
    return [LintError(*fields) for fields in run.detail.get("errors", ())]


def without_errors(runs: Runs) -> tuple[Observation, ...]:
    return tuple(replace(run, detail={}) for run in runs)


def _in_place(error: LintError) -> Iterable[Hashable]:
    return () if error.written else _edited(error)


def _edited(error: LintError) -> Iterator[Hashable]:
    if len(error.old_lines) == 1:
        yield error.old_path, error.old_lines[0], error.token


def _moved(error: LintError) -> Iterator[Hashable]:
    return ((context, error.token) for context in error.contexts)


def _beside(error: LintError) -> Iterator[Hashable]:
    return ((error.old_path, line) for line in error.old_lines)


def _around_insertion(error: LintError) -> Iterable[Hashable]:
    return _beside(error) if len(error.old_lines) > 1 else ()


_MATCHES: tuple[tuple[_Keys, _Keys], ...] = (
    (_in_place, _in_place),
    (_in_place, _edited),
    (_moved, _moved),
    (_beside, _around_insertion),
)
"""The keys by which a baseline error and a candidate error are matched, the surest pair first."""


def _unmatched(
    before: Sequence[LintError], after: Sequence[LintError]
) -> tuple[list[LintError], list[LintError]]:
    """Returns the fixed errors and the new errors. Each old error excuses at most one error."""
    old, new = dict(enumerate(before)), dict(enumerate(after))
    for old_keys, new_keys in _MATCHES:
        index = defaultdict(list)
        for number, error in reversed(old.items()):
            for key in old_keys(error):
                index[error.what, key].append(number)
        for number, error in list(new.items()):
            for key in new_keys(error):
                waiting = index[error.what, key]
                while waiting and waiting[-1] not in old:
                    waiting.pop()
                # Removing lines may itself cause a hidden error, so it excuses only hidden errors.
                match = old[waiting[-1]] if waiting else None
                if match and match.size >= error.size and (error.hidden or not match.hidden):
                    del old[waiting.pop()], new[number]
                    break
    return list(old.values()), list(new.values())


def compare_errors(context: GateContext, baseline: Runs, candidate: Runs) -> GateResult:
    """Judges a linter that fails on both sides.

    An error is excused only if every run of the baseline has it.
    """
    distinct = [
        list({repr(run.detail): run for run in side}.values()) for side in (baseline, candidate)
    ]
    pairs = [(before, after) for before in distinct[0] for after in distinct[1]]
    compared = [_unmatched(errors_in(before), errors_in(after)) for before, after in pairs]
    worst = max(range(len(pairs)), key=lambda at: len(compared[at][1]))
    (before, after), (fixed, new) = pairs[worst], compared[worst]
    # A baseline that stopped early may already have the errors that appear once one is fixed.
    stopped_early = before.detail.get("doubt") or any(error.hidden for error in errors_in(before))
    revealed = stopped_early and (not errors_in(before) or any(not error.hidden for error in fixed))
    certain = [error for error in new if not error.hidden and (error.written or not revealed)]
    why_partial = next(
        filter(None, (run.detail.get("doubt", "it failed") for run in candidate)), None
    )

    step = "Also fix the errors that these files already had, in this pull or on the target."
    reasons, transition = [], Transition.UNKNOWN
    if certain and all(found for _, found in compared):
        transition, new = Transition.REGRESSED, certain
        what, step = f"finds {counted(len(new), 'new error')}", "Fix each one and push."
        reasons.append(_reason_for(context, Code.GATE_FAILED, what, new, step))
    elif certain:
        transition = Transition.FLAKY
        what, step = "reports different errors from run to run", "Find what makes it flaky."
        reasons.append(_reason_for(context, Code.FLAKY, what, certain, step))
    elif why_partial:
        message = (
            f"Gate {context.name} fails on both sides, and a new error could be hidden, "
            f"since {why_partial}: {after.message}"
        )
        step += " Or have the gate run one linter, which prints each error as FILE:LINE: MESSAGE."
        reasons.append(context.reason(Code.BASELINE_BROKEN, message, step))
    elif new:
        what = "stops at an old error, and may have new ones behind it"
        reasons.append(_reason_for(context, Code.BASELINE_BROKEN, what, new, step))

    unexcused = {(error.path, error.line, error.what) for error in compared[worst][1]}
    shown = (error for error in errors_in(after) if not error.hidden)
    old = [error for error in shown if (error.path, error.line, error.what) not in unexcused]
    new = [error for error in new if transition is not Transition.UNKNOWN or not why_partial]
    runs = {"baseline": without_errors(baseline), "candidate": without_errors(candidate)}
    items = [
        ItemReport(path=error.place, transition=counted_as, message=error.message, **runs)
        for counted_as, errors in ((transition, new), (Transition.STILL_FAILING, old))
        for error in errors[:_LISTED]
    ]
    counts = {transition.value: len(new), "still_failing": len(old)}
    summary = f"No new error, and {counted(len(old), 'error')} that the baseline has too."
    failing = [FailingOnBothSides(error.place, error.message) for error in old]
    return GateResult(
        outcome_of(reasons),
        reasons[0].message if reasons else summary,
        reasons,
        ItemCounts(total=len(new) + len(old), **counts),
        items=items,
        log=after.log,
        notes=list(still_failing(context.name, "line", failing)),
    )


def _reason_for(
    context: GateContext, code: Code, what: str, errors: Sequence[LintError], step: str
) -> Reason:
    named = listed((f"{error.place}: {error.message.rstrip('.')}" for error in errors), 3)
    files = tuple(dict.fromkeys(error.path for error in errors))[:100]
    reason = context.reason(code, f"Gate {context.name} {what}: {named}.", step)
    return reason.model_copy(update={"files": files})


# Collecting all the errors of a failed run


MAX_RERUNS = 25
"""How often a linter is run again to uncover further errors."""
_MAX_ERRORS, _MAX_BYTES = 5000, 16 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1b\]8;[^\x1b\x07]*(?:\x1b\\|\x07)")


def collect_errors(
    first: Run, command: Command, fail_on: str | None, context: TaskContext, files: LintedFiles
) -> dict[str, Any]:
    """Returns an observation's detail: the ``errors``, and a ``doubt`` if there may be more.

    The ``doubt`` says why the list of errors may be partial.

    A linter may stop at its first error, and a script at its first failed step. Unless the tool is
    known to list every error, it is therefore run again without the lines that it named, until it
    passes.
    """
    linter = Linter.of(command)
    run = first if linter.detailed == command else context.run(linter.detailed)
    tree = context.mounts.inside(context.trees["tree"])
    reader = LintReader(tree, files.tracked, context.changed, files.lines, linter.is_exhaustive)
    printed = _printed(run)
    seen = reader.diagnostics(printed)
    found, why_partial = _decisive(seen), None
    if run.status(fail_on, None)[0] is not Status.FAILED or run.ending.exceeded:
        why_partial = "it did not run to its end"
    elif len(found) > _MAX_ERRORS or (regular_size(run.log) or 0) > _MAX_BYTES:
        why_partial = "it reports too many errors to compare"
    elif not linter.listed_all(run.ending.exit, printed, len(found)):
        # The further runs stay out of the log, because their line numbers would mislead.
        quiet = replace(context, runs=list(context.runs))
        found, why_partial = _uncover(found, linter.detailed, fail_on, quiet, reader)
    shown = set(seen)
    errors = [files.error(one, hidden=one not in shown) for one in found[:_MAX_ERRORS]]
    return {"errors": [list(error) for error in errors], "doubt": why_partial}


def _printed(run: Run) -> str:
    return _COLOUR.sub("", read_ends(run.log, _MAX_BYTES).decode(errors="surrogateescape"))


def _decisive(found: list[_Diagnostic]) -> list[_Diagnostic]:
    """Drops the warnings, unless there is no other error to explain the failure."""
    return [one for one in found if not one.advisory] or found


def _uncover(
    latest: list[_Diagnostic],
    command: Command,
    fail_on: str | None,
    context: TaskContext,
    reader: LintReader,
) -> tuple[list[_Diagnostic], str | None]:
    """Reruns the linter without the lines that it names.

    Returns all the errors, and the reason why there may be more, if there is one.
    """
    found, removed = list(latest), defaultdict[str, set[int]](set)
    deadline = time.monotonic() + context.limits.timeout
    for _ in range(MAX_RERUNS):
        named = [one for one in latest if 0 < one.line <= len(reader.lines_of(one.path))]
        if not (named := [one for one in named if one.line not in removed[one.path]]):
            if any(removed.values()):
                break
            return found, "it names no line of a file"
        for one in named:
            removed[one.path].add(one.line)
        remaining = {
            path: [n for n in range(1, len(reader.lines_of(path)) + 1) if n not in numbers]
            for path, numbers in removed.items()
        }
        with _shortened(remaining, context.trees["tree"]):
            run = context.run(command)
        if (status := run.status(fail_on, None)[0]) is Status.OK:
            return found, None
        latest = _decisive(_renumbered(_printed(run), reader, remaining))
        found += latest
        if status is not Status.FAILED or len(found) > _MAX_ERRORS or time.monotonic() > deadline:
            break
    return found, "it still fails without the lines that it names"


def _renumbered(
    printed: str, reader: LintReader, remaining: dict[str, list[int]]
) -> list[_Diagnostic]:
    """Reads the errors of a run on shortened files, and gives them their original line numbers."""
    shortened = {
        path: [reader.lines_of(path)[n - 1] for n in remaining[path]] for path in remaining
    }
    later = replace(reader, lines_of=lambda path: shortened.get(path, reader.lines_of(path)))
    return [
        one._replace(line=numbers[one.line - 1])
        if 0 < one.line <= len(numbers := remaining.get(one.path, []))
        else one
        for one in later.diagnostics(printed)
    ]


@contextmanager
def _shortened(remaining: dict[str, list[int]], tree: str) -> Iterator[None]:
    """Temporarily cuts each file down to the given lines."""
    originals: dict[Path, tuple[bytes, int]] = {}
    try:
        for name, numbers in remaining.items():
            if _is_safe_to_rewrite(path := Path(tree).resolve() / name):
                content, mode = originals[path] = path.read_bytes(), path.stat().st_mode
                lines = content.split(b"\n")
                _write(path, b"\n".join(lines[n - 1] for n in numbers if n <= len(lines)), mode)
        yield
    finally:
        for path, (content, mode) in originals.items():
            if _is_safe_to_rewrite(path):
                _write(path, content, mode)


def _is_safe_to_rewrite(path: Path) -> bool:
    """Whether a file is safe to rewrite. The command may have left a link out of the tree."""
    writable = os.access(path.parent, os.W_OK) and os.access(path, os.R_OK)
    return writable and regular_size(path) is not None and path.resolve() == path


def _write(path: Path, content: bytes, mode: int) -> None:
    """Writes a new file in place of the old one, which may have other hard links."""
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode & 0o777)


# What is known about particular linters


_WORD = re.compile(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""")
_QUOTED = re.compile(r"""'[^']*'|"[^"`$]*\"""")
_SEVERAL_STEPS = re.compile(r"[;&|`(\n<>]")
_STARTER = re.compile(r"!|env|exec|nice|timeout|[\d.]+[smh]?|\w+=.*|python[\d.]*|-m|uvx?|run|npx")
_PROGRAM = re.compile(r"(?:.*bin/)?(.*?)(?:-\d+)?")
_GREP_FLAGS = re.compile(r"-[EFHIPRhilnqrsw]+")
_COUNT = re.compile(r"^Found (\d+) errors?\b", re.MULTILINE)
_ANY_STOP = (
    r"^Traceback |INTERNAL ERROR|panicked at|: fatal error: "
    # This matches an error with no line number.
    r"|^(?i:(?:[^\s:]+: )?(?:fatal |internal )?error:)"
)
_LIMITING = re.compile("error-limit|max-warnings")

_EXHAUSTIVE: dict[str, tuple[Collection[int], str]] = {
    "black": ({1}, "would fail to reformat"),
    "clang-format": ({1}, "too many errors"),
    "clang-tidy": ({1}, r"^Error while processing|\[clang-diagnostic-error\]"),
    "eslint": ({1}, "Parsing error"),
    "flake8": ({1}, r": E9\d\d "),
    "mypy": ({1}, "prevented further checking|Skipping most remaining errors"),
    "pylint": (range(2, 32, 2), r": [EF]0\d\d\d: (?:Parsing|Cannot import)"),
    "ruff": ({1}, r"invalid-syntax|SyntaxError|\bE902\b"),
    "shellcheck": ({1}, r"\bSC107[23]\b"),
}
"""The tools that list every error.

Each entry has the exit statuses that follow a complete list, and a regex for a partial list.
"""


@dataclass(frozen=True)
class Linter:
    name: str | None
    """The tool's name. It is None for a command of several steps, which may stop at a failed one.
    """
    detailed: Command
    """The same check, with options that make the tool print the lines that it rejects."""

    @classmethod
    def of(cls, command: Command) -> "Linter":
        if isinstance(command, str) and _SEVERAL_STEPS.search(_QUOTED.sub("", command.strip())):
            return cls(None, command)
        words = _WORD.findall(command) if isinstance(command, str) else list(command)
        names = [found[1] if (found := _PROGRAM.fullmatch(word)) else word for word in words]
        at = next((at for at, name in enumerate(names) if not _STARTER.fullmatch(name)), 0)
        name, start, rest = names[at], words[: at + 1], words[at + 1 :]
        if any(map(_LIMITING.search, rest)):
            return cls(None, command)
        if name == "ruff" and rest[:1] == ["format"] and "--diff" not in rest:
            rest.insert(1, "--diff")
        elif name == "black" and "--diff" not in rest:
            rest.insert(0, "--diff")
        elif name == "grep":
            flags = (re.sub("[hlq]", "n", w) if _GREP_FLAGS.fullmatch(w) else w for w in rest)
            rest = ["-Hn", *flags]
        else:
            return cls(name, command)
        return cls(name, " ".join(start + rest) if isinstance(command, str) else (*start, *rest))

    @property
    def is_exhaustive(self) -> bool:
        return self.name in _EXHAUSTIVE

    def listed_all(self, status: int, printed: str, errors: int) -> bool:
        """Whether a run is known to have listed all its errors, of which ``errors`` were read."""
        if self.name not in _EXHAUSTIVE:
            return False
        statuses, stop = _EXHAUSTIVE[self.name]
        return (
            status in statuses
            and not re.search(f"{stop}|{_ANY_STOP}", printed, re.MULTILINE)
            and all(count == str(errors) for count in _COUNT.findall(printed))
        )
