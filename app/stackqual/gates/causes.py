"""Picks the line of a failed command's log that a maintainer would point to."""

import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

from stackqual.gates.files import regular_size
from stackqual.gates.log_lines import Kind, Line, framed_output, line_of, sorted_lines

_Content = bytes | mmap.mmap

_LONGEST = 400
_HEAD, _TAIL, _AROUND, _SEARCHED = 32 << 10, 128 << 10, 4 << 10, 256 << 20
_MOST_TRIED, _MOST_FOUND = 2000, 4
_CLUES = (
    *(b"rror:", b"rror[", b"rror\x1b", b"ERROR", b"CMake Error", b"FAIL", b"***", b"not ok"),
    *(b"\nE   ", b"panicked", b"Assertion", b"undefined reference"),
    b": error: ",  # Warnings that quote "error:" can use up the tries of the first clue.
)
_NEAR, _MOST_JOINED = 10, 24

_ERRORS = (Kind.FATAL, Kind.ERROR, Kind.COMPLAINT)
_SPOKEN = (Kind.COMPLAINT, Kind.ALARM, Kind.PLAIN)
_STEPS = (Kind.STOP, Kind.FAILED_STEP)
_TESTS = (Kind.FAILED_TEST, Kind.SECTION)
_SUCCESSES = (Kind.PASSED, Kind.CLEARED)

# Two runs that fail in the same way must give the same words, so times and process ids go.
_INCIDENTAL = re.compile(
    r"^E {3}|^==\d+== ?|(?<=') \(\d+\)(?= panicked)|\t\d{4}-\d\d-\d\d .*|\S*/tmp/cc\w{6}\.o:"
)
_TEST_DECORATION = re.compile(
    r"^\d+/\d+ +(?:Test +#\d+: )?|\.{4,}|\*{3,}| \(\d+ of \d+\)$| \([\d.]+ ?m?s\)$| +\[ *\d+%\]$"
    r"| [\d.]+ ?s(?:ec)?\b|^_+ | _+$|^---- | stdout ----$|(?<=\*)Exception:"
)
_POINTING = re.compile(r"\^[\^~]* (\w.*)")
"""Some compilers quote the source first, and say what is wrong after a caret below it."""
_UNFINISHED = re.compile(r"(?::|: Failure|^terminate called .*|^--- .*)$")


@dataclass(frozen=True)
class Cause:
    text: str
    """One line, joined from several where the tool spreads its error over them."""
    offset: int
    """Where its line starts in the log."""
    of_test: bool = False
    """It is the failure of one test among others."""
    guessed: bool = False
    """Nothing in the log sounds like an error, so these are only its last words."""


def cause_in_file(path: Path) -> Cause | None:
    if not regular_size(path):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return cause_in(view)


def cause_in(log: _Content) -> Cause | None:
    lines = sorted_lines(_raw_lines(log))
    everything = range(len(lines))
    failure = _first(lines, everything, *_STEPS, *_TESTS)
    if failure is not None and lines[failure].kind in _TESTS:
        return _of_test(lines, failure)
    if failure is not None and lines[failure].kind is Kind.FAILED_STEP:
        output = _until(lines, failure, Kind.FAILED_STEP, Kind.PROGRESS)
        if (test := _first(lines, output, *_TESTS)) is not None:
            return _of_test(lines, test)
        found = _strongest(lines, output)
        found = _last_words(lines, output) if found is None else found
        return _cause(lines, failure if found is None else found)
    found = _of_step(lines, len(lines) if failure is None else failure)
    return None if found is None else _cause(lines, found)


def first_error(log: _Content) -> str:
    """It may have led to the cause, as a failed download does to the exception that reports it."""
    lines = sorted_lines(_raw_lines(log))
    return next((line.text for line in lines if line.kind in _ERRORS), "")


def _of_step(lines: Sequence[Line], end: int) -> int | None:
    """``end`` is the line at which Make gave up, or else the end of the log."""
    step = _since(lines, end, Kind.CLEARED)
    words = _last_words(lines, step, of_recipe=end < len(lines))
    # A test that passed may have printed errors on purpose, so those after the last pass go first.
    recent = _strongest(lines, _since(lines, end, *_SUCCESSES), Kind.FATAL, Kind.ERROR)
    loud = words if words is not None and lines[words].kind is not Kind.PLAIN else None
    has_results = _first(lines, step, Kind.PASSED, Kind.SUMMARY) is not None
    choices = (
        recent,
        loud if loud is not None and lines[loud].kind is Kind.COMPLAINT else None,
        # A parallel build goes on for a while, and a program may flush its output late.
        _strongest(lines, range(end, len(lines)), Kind.FATAL, Kind.ERROR),
        loud,
        # What stands right above Make's line is the failed recipe's, unless it ran many tests.
        words if end < len(lines) and not has_results else None,
        _strongest(lines, step, *_ERRORS, Kind.ALARM),
        words,
        _strongest(lines, range(len(lines))),
        _first(lines, range(step.start, len(lines)), Kind.SUMMARY, Kind.STOP),
        _last_line(lines),
    )
    return next((index for index in choices if index is not None), None)


def _of_test(lines: Sequence[Line], first: int) -> Cause:
    """The test that failed, and why if the log tells. Runners print that before or after it."""
    section = _first(lines, range(first, len(lines)), Kind.SECTION)
    test = first if section is None else section
    before = _since(lines, first, *_SUCCESSES, Kind.PROGRESS) if section is None else range(0)
    # Automake lists the results first, and then repeats each failure above its output.
    again = [index for index, line in enumerate(lines) if line.text == lines[test].text][-1]
    after = [_until(lines, at, *_SUCCESSES, *_TESTS, *_STEPS) for at in (test, again)]
    name = _name(lines[test])
    # Tests that run in threads mix their output, but a panic names its thread.
    thread = f"thread '{name.removeprefix('test ').partition(' ')[0]}' "
    for index, line in enumerate(lines):
        if line.text.startswith(thread):
            return Cause(_text(lines, index), line.offset, of_test=True)
    errors = (_strongest(lines, output) for output in (before, *after))
    # Plain words count only where they are known to be this test's.
    words = (_last_words(lines, framed_output(lines, at)) for at in (test, again))
    for why in chain(errors, words):
        if why is not None:
            text = f"{name}: {_text(lines, why)}"
            return Cause(text[:_LONGEST], lines[why].offset, of_test=True)
    return Cause(_name(lines[first])[:_LONGEST], lines[test].offset, of_test=True)


def _name(test: Line) -> str:
    return " ".join(_TEST_DECORATION.sub(" ", test.text).split()).rstrip(":")


def _strongest(lines: Sequence[Line], among: range, *kinds: Kind) -> int | None:
    """The first line of the gravest kind, since later errors tend to follow from the first."""
    for kind in kinds or _ERRORS:
        found = None
        for index in among:
            if lines[index].kind is kind and found is None:
                found = index
            elif lines[index].kind is Kind.CHAINED:
                found = None
            elif found is not None and not _is_traceback(lines, found, index):
                break
        if found is not None:
            return found
    return None


def _is_traceback(lines: Sequence[Line], error: int, index: int) -> bool:
    """Whether Python may still say that this error was caught. pytest prints its place first."""
    return index - error <= _NEAR and lines[index].kind in (Kind.BLANK, Kind.SUMMARY, Kind.FATAL)


def _last_words(lines: Sequence[Line], among: range, *, of_recipe: bool = False) -> int | None:
    """The most alarming line of what was said last, with no progress in between.

    Make marks no start of a recipe, so what stands further up may be from one that succeeded.
    """
    said: list[int] = []
    for index in reversed(among):
        if lines[index].kind in _SPOKEN:
            said.append(index)
        elif said and lines[index].kind in (Kind.PROGRESS, Kind.PASSED):
            break
    near = said[:_NEAR][::-1]
    complaints = (i for i in (near if of_recipe else said[::-1]) if lines[i].kind is Kind.COMPLAINT)
    alarms = (i for i in (said[:1] + near if of_recipe else near) if lines[i].kind is Kind.ALARM)
    return next(chain(complaints, alarms, said), None)


def _last_line(lines: Sequence[Line]) -> int | None:
    """It may be a warning or a note, but never the source code that a warning quotes."""
    spoken = (index for index in reversed(range(len(lines))) if lines[index].text)
    last = next(spoken, None)
    is_quoted = last is not None and lines[last].kind is Kind.QUOTED
    return None if is_quoted and any(line.kind is Kind.WARNING for line in lines) else last


def _first(lines: Sequence[Line], among: range, *kinds: Kind) -> int | None:
    return next((index for index in among if lines[index].kind in kinds), None)


def _since(lines: Sequence[Line], end: int, *kinds: Kind) -> range:
    last = _first(lines, range(end - 1, -1, -1), *kinds)
    return range(0 if last is None else last + 1, end)


def _until(lines: Sequence[Line], start: int, *kinds: Kind) -> range:
    return range(start + 1, _first(lines, range(start + 1, len(lines)), *kinds) or len(lines))


def _cause(lines: Sequence[Line], index: int) -> Cause:
    line = lines[index]
    guessed = line.kind not in (*_ERRORS, *_STEPS, Kind.ALARM, Kind.SUMMARY)
    return Cause(_text(lines, index), line.offset, guessed=guessed)


def _text(lines: Sequence[Line], index: int) -> str:
    """The line, with as much of what follows as it takes to say what is wrong and where."""
    line, following = lines[index], lines[index + 1 : index + 1 + _MOST_JOINED]
    parts = [line.text]
    spoken = [one.text for one in following if one.text]
    if spoken and spoken[0].startswith("--> "):
        parts.insert(0, f"{spoken[0][4:]}:")
    elif spoken and (pointed := _POINTING.fullmatch(spoken[0])):
        parts.append(pointed[1])
    elif spoken and spoken[0] == "Caused by:":
        whys = [why for head, why in pairwise(spoken) if head == "Caused by:"]
        parts = [": ".join([line.text, *whys[-2:]])]
    elif line.kind is not Kind.PLAIN and _UNFINISHED.search(line.text):
        parts += _rest(line, following)
    return " ".join(_INCIDENTAL.sub("", part).strip() for part in parts)[:_LONGEST]


def _rest(head: Line, following: Sequence[Line]) -> Iterator[str]:
    """To the end of the paragraph. CMake sets a path apart in the middle of its sentence."""
    is_diff, margin, gap = head.text.startswith("--- "), None, False
    for line in following:
        if line.kind is Kind.BLANK:
            gap = True
            continue
        if margin is None:
            margin = line.indent
        elif gap and not (margin > head.indent and _goes_on(line, margin)):
            return
        ends = line.kind not in (*_SPOKEN, Kind.ERROR) and not (
            is_diff and line.kind is Kind.QUOTED
        )
        if line.indent < head.indent or (ends and line.indent <= head.indent):
            return
        yield line.text
        gap = False


def _goes_on(line: Line, margin: int) -> bool:
    return line.indent > margin or (line.indent == margin and line.text[0].islower())


def _raw_lines(log: _Content) -> Iterator[tuple[int, bytes]]:
    """All of a short log. Of a long one, its two ends and the lines around its first errors."""
    size, done = len(log), 0
    spans = [(0, _HEAD), (size - _TAIL, size)]
    spans += ((at - _AROUND, at + _AROUND) for at in _clues(log, _HEAD, size - _TAIL))
    for start, end in sorted(spans):
        offset = max(start, done)
        if end <= offset:
            continue
        chunk = log[offset:end]
        if end < size:  # A line that was cut could be taken for something else.
            chunk = chunk[: chunk.rfind(b"\n") + 1] or chunk
        for raw in chunk.splitlines(keepends=True):
            if offset == 0 or log[offset - 1] in b"\r\n":
                yield offset, raw
            offset += len(raw)
        done = offset


def _clues(log: _Content, start: int, end: int) -> Iterator[int]:
    """Searching for literals is hundreds of times quicker than sorting every line."""
    end = min(end, _SEARCHED)
    for clue in _CLUES if start < end else ():
        at, wanted = start, dict.fromkeys((*_ERRORS, *_STEPS, *_TESTS), _MOST_FOUND)
        for _ in range(_MOST_TRIED):
            if (at := log.find(clue, at, end) + 1) == 0:
                break
            first = max(at - _AROUND, log.rfind(b"\n", at - _AROUND, at) + 1)
            raw = log[first : at + _AROUND].partition(b"\n")[0]
            if wanted.get(kind := line_of(first, raw).kind):
                wanted[kind] -= 1
                yield at
            at = max(at, first + len(raw))
