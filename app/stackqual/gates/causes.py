"""Finds the line of a failed command's log that a maintainer would point to as the cause.

The first half of the module classifies each line as an error, a warning, a test's result and so on,
and has the patterns for particular tools. The second half chooses among the classified lines.
"""

import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

from stackqual.core.text import without_escapes
from stackqual.gates.files import regular_size

# Classifying lines


_WIDTH = 600
"""How many characters of a line are read. This also limits the cost of every pattern."""


class _Kind(Enum):
    BLANK = auto()
    QUOTED = auto()
    """Source code, a stack frame, a note, or the rest of a warning."""
    WARNING = auto()
    PROGRESS = auto()
    PASSED = auto()
    """A line that reports that one test passed."""
    CLEARED = auto()
    """A line that reports that a step succeeded, so that nothing in its output was fatal."""
    CHAINED = auto()
    """Python's notice that the exception above was caught, and that another follows."""
    STOP = auto()
    """A line that reports that the step above failed."""
    FAILED_STEP = auto()
    """A line that reports a failed step, whose output follows."""
    FAILED_TEST = auto()
    SECTION = auto()
    """The heading of a failed test's output."""
    SUMMARY = auto()
    """A line that only repeats that something else failed."""
    FATAL = auto()
    """The error that ended a program or a test: an assertion, a panic or a sanitizer's report."""
    ERROR = auto()
    """An error in a format that tools use only for real errors, such as ``file:line: error:``."""
    COMPLAINT = auto()
    """A bare ``error:`` or ``fatal:``, which successful steps also print."""
    ALARM = auto()
    """A line with a word such as "failed" or "cannot"."""
    PLAIN = auto()


@dataclass(slots=True)
class _LogLine:
    offset: int
    indent: int
    text: str
    """The line without colours, indentation, or the prefix of a tool that relays it."""
    kind: _Kind


_MAKE = r"\S*make(?:\[\d+\])?: "
_PLACE = r"(?:[^\s:\"'(]++(?: [^\s:\"'(]++){0,3}(?::\d+){1,2}|[^\s(]++\(\d+(?:,\d+)?\) ?): "
_TOOL_PREFIX = r"(?:[^\s:\"']++(?::\d+){0,2}:? ){0,3}?"
_EXCEPTION = r"(?:(?:\w++\.)*+[A-Z]\w*(?:Error|Exception|NotFound)|Exception|[a-z]++\.[a-z]*error)"
_ERROR = r"(?i:(?:fatal |internal |internal compiler |runtime |syntax )?error|fatal)"

# The first pattern that matches at the start of a line decides.
_PATTERNS: tuple[tuple[_Kind, tuple[str, ...]], ...] = (
    # These are pytest's and libtest's explanations.
    (_Kind.FATAL, (r"E {3}|note: test did not panic",)),
    (
        _Kind.QUOTED,
        (
            r"\d* *\|(?: |$)|[\^~][\^~ ]*$|(?:-->|:::|>>>) |> {3}|\d+ [+~-] |[-=*_#]{2,}$",
            r"File \".*\", line \d|Traceback\b|#\d+ +0x|\d+: +(?:0x|<|\w+::)|at \S.*:\d+\)?$",
            r"stack backtrace:|Call Stack |In file included from |from \S+:\d+[,:]$|Caused by:$",
            r"\S+: (?:In|At|in) (?:\w+ ){0,3}(?:function|instantiation|level|scope|constructor)",
            r"\S+: \S+: in function |\S+:\d+: in \S+$|\S+:\d+: +required (?:from|by) ",
            r"\$ |\[exit -?\d+\]$|\[standard output\]$|\[[\d,]+ bytes left out\]$",
            r"(?:# )?(?:RUN: |executed command: )|# [.`]---",
        ),
    ),
    (
        _Kind.CHAINED,
        (r"During handling of the above exception|The above exception was the direct",),
    ),
    (_Kind.QUOTED, (rf"(?:= |{_PLACE}|\S+: )?(?i:note|help|hint|remark|info|debug): ",)),
    (
        _Kind.WARNING,
        (
            rf"(?:{_PLACE}|{_TOOL_PREFIX})\[?(?:\w*Warning|warning|WARN(?:ING)?|DEPRECATION)"
            r"(?:\[\S+\]| \w+\d)?[:\]](?! ThreadSanitizer| MemorySanitizer)",
            r"CMake (?:Deprecation )?Warning|npm (?i:warn) ",
        ),
    ),
    (
        _Kind.CLEARED,
        (
            rf"{_MAKE}.*Error \d+ \(ignored\)$|-- Build files have been written|config\.status: cr",
            r"\[ +OK \] |test result: ok\.|100% tests passed|Finished .* target\(s\) in ",
            r"Successfully (?:built|installed) |=* ?\d+ passed(?!.*(?:failed|error)).* in [\d.]+s",
        ),
    ),
    (_Kind.STOP, (rf"{_MAKE}\*\*\* .*(?:Error \d+$|Waiting for unfinished|Deleting )",)),
    (_Kind.ERROR, (rf"{_MAKE}\*\*\* |\S+:\d+: \*\*\* ",)),
    (
        _Kind.SUMMARY,
        (
            r"ninja: build stopped|\S+: error: (?:\S+ returned \d+ exit|\S+ command failed)",
            r"compilation terminated|\d+ (?:warnings? and \d+ )?(?:errors?|warnings?) generated",
            r"error: (?:could not compile|aborting due|(?:doc)?test failed|\d+ targets? failed)",
            r"error: (?:linking with|failed to run custom build|build failed|test run failed)",
            r"(?:# )?error: (?:[Cc]ommand .*(?:failed|returned non-zero)|[a-z]+(?:-[a-z]+){2,}$)",
            r"ERROR: (?:Failed (?:building|to build)|Could not build wheels)|Failed to build ",
            r"(?:\w+\.)*CalledProcessError: |process didn't exit successfully|[\u00d7\u2502\u2570]",
            r"-- Configuring incomplete|CMake (?:Generate|Configure) step failed|See also \"",
            r"For more information about|Some errors have detailed|A full log can be|Full log wr",
            r"\S+: (?:all|some) warnings being treated|\S+ Target .* not remade because",
            r"Aborted(?: \(core dumped\))?$|==\d+==ABORTING|Errors while running CTest|Exit Code: ",
            r"test result: FAILED|failures:$|FAILED \((?:failures|errors)=|[=!]{3,} .* [=!]{3,}$",
            r"\d+% tests passed|The following tests FAILED|Failed Tests \(|\d+ FAILED TESTS?$",
            r"(?:# )?(?i:x?fail(?:ed|ures?)?|errors?|expected fail): +\d+(?: \(.*\))?$",
            r"FAIL(?:ED)?$|ERROR: usage: |ImportError while ",
            r"\[ +FAILED +\] \d+ tests?, listed|\S+:\d+: \w+(?:Error|Exception)$",
            r"(?i:\d+(?: of \d+| out of \d+|/\d+)? (?:tests?|checks?|cases?) failed)\W*$",
            r"(?:\S+: ){0,2}(?i:(?:build|compilation|translation|tests?) failed)\W*$",
            r"(?=.*\b\d+ (?i:passed|tests?|ok))(?=.*\b\d+ (?i:fail))[\w ,.;:()]+$",
        ),
    ),
    (
        _Kind.SECTION,
        (r"_+ (?!_ )\S.* _+$|---- \S.* stdout ----$|\*{4,} TEST '.*' FAILED \*{4,}$",),
    ),
    (
        _Kind.PASSED,
        (
            r"(?:PASS(?:ED)?|XFAIL|SKIP(?:PED)?|UNSUPPORTED|--- PASS|ok)(?::| |$)|not ok .*# *TODO",
            r"\S+::\S.* (?:PASSED|XFAIL|SKIPPED)\b",
            r"\d+/\d+ .* (?:Passed|OK|EXPECTEDFAIL) +[\d.]+ ?s",
            r"(?!.*(?:error:|FAIL|\bnot ok))(?:.*(?:\.\.\.|:|\]) *\[?|(?i:test)\S* (?:\S+ )?)"
            r"(?i:ok|pass(?:ed)?|ignored|skipped)\]?$",
        ),
    ),
    (
        _Kind.PROGRESS,
        (
            rf"{_MAKE}(?:Entering|Leaving|Nothing)|ninja: (?:Entering|no work)|Making \S+ in ",
            r"\[ *\d+(?:%|/\d+)\] |-- |checking |\[ RUN +\]|\[[-=]{10}\]|=== RUN |Start +\d+: ",
            r"(?:Compiling|Downloaded|Running|Collecting) |(?:CC|CXX|CCLD|CXXLD|AR|LD|GEN) +\S+$",
            r"(?:: && |libtool: \w+: |s?ccache )?\S*(?:cc|[cg]\+\+|clang(?:\+\+)?|\bar)(?:-\d+)? ",
        ),
    ),
    (
        _Kind.FATAL,
        (
            r"(?:\S+ ){0,3}\S+:\d+: .*Assertion [`'\u2018].* failed|Assertion failed: ",
            r"thread '.*' (?:\(\d+\) )?(?:panicked at|has overflowed)|panic: |Fatal Python error: ",
            r"(?:==\d+== ?)?(?:ERROR|WARNING|SUMMARY): \w+Sanitizer: |terminate called ",
            r"LLVM ERROR: |UNREACHABLE executed|\S+: internal compiler error: ",
        ),
    ),
    (
        _Kind.ERROR,
        (
            rf"{_PLACE}(?:{_ERROR}(?:\[\S+\]| \w+\d)?: |Failure$|FAILED:$)|error\[\w+\]: ",
            r"CMake Error\b|(?:configure|ninja): error: |ERROR: Could not find a version",
            r"\S.*: (?:undefined reference to|multiple definition of) |Undefined symbols for",
            r"\S*\b(?:ld|lld|mold)(?:\.\w+)?: (?:error: |cannot |fatal: )",
            rf"{_EXCEPTION}(?: \[\w+\])?(?:: |$)|\S+: No module named ",
            r"\S+: (?:error while loading shared libraries|symbol lookup error): ",
        ),
    ),
    (
        _Kind.FAILED_TEST,
        (
            r"(?:--- )?(?:FAIL(?:ED)?|XPASS|UNRESOLVED|TIMEOUT)[: ]|\[ *FAIL(?:ED)? *\] |not ok\b",
            r"ERROR: \w+ \([\w.]+\)$|\d+/\d+ .*(?:\*\*\*\w| (?:FAIL|TIMEOUT|ERROR) +[\d.]+s)",
            r"(?![^\"]*\"[^\"]*FAIL)[^\"].*[ .:\[]FAIL(?:ED)?(?:[\]:!]| +\[ *\d+%\]|$)",
        ),
    ),
    (
        _Kind.COMPLAINT,
        (
            rf"{_TOOL_PREFIX}\[?{_ERROR}[:\]]|(?:\S+: ){{1,2}}(?:(?:line )?\d+: )?\S+: "
            r"(?:(?:command )?not found|No such file or directory|Permission denied)$",
        ),
    ),
)
_MARGIN = re.compile(
    r"# \| ?|\d+: (?=\D)(?!0x|<|\w+::)|cargo:warning=|warning: \S+@\S+: (?=.*error: )"
    r"|= note: (?=.*(?:error: |undefined reference|ld: cannot))"
)
_ALARM = re.compile(
    r"(?<![-/\w.])(?<!\b0 )(?<!\bno )(?:errors?|fail(?:s|ed|ures?)?|fatal|assert(?:ion)?"
    r"|undefined|cannot|can't|could not|unable to|not found|no such|mismatch|expected|differs?"
    r"|panic(?:ked)?|segmentation fault|killed|timed out)(?![-/\w]|\.\w)",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(r"(?:testing|checking|running) (?!.*(?:fail|: ))", re.IGNORECASE)
_LONG_FUNCTION = re.compile(rb"((?:\S++ ){0,3}?\S+:\d+: .{100}).{100,}(: Assertion .*)")
_CARET = re.compile(r"[~ ]*\^[\^~ ]*$")
_BANNER = re.compile(r"={3,} .* ={3,}$|(?:failures|successes):$")
_OF_PYTEST = ("FAILURES", "ERRORS")
_OF_FAILURES = (*_OF_PYTEST, "failures")
"""The banners above failures. Under any other banner, a heading is not that of a failed test."""
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@")
_FRAMES = (
    (  # CTest
        re.compile(r"\d+/\d+ +Test +#\d+: .*\n"),
        re.compile(r"Start +\d+: |\d+/\d+ +Test +#|\d+% tests passed"),
    ),
    (  # Meson
        re.compile(r"\d+/\d+ .*\n>>> .*\n\n?[\u2015-]+ (?:\u2700|8<) .*\n"),
        re.compile(r"[\u2015-]{70,}$"),
    ),
    (re.compile(r"\w+: .*\n=+\n"), re.compile(r"\w+ .* \(exit status: \d+\)$")),  # Automake
)
"""For each runner, the lines that open a failed test's output, and the line that closes it."""


@cache
def _classifier() -> re.Pattern[str]:
    """Compiles all the patterns on first use, because most commands never see a failure."""
    groups = (f"(?P<k{n}>{'|'.join(some)})" for n, (_, some) in enumerate(_PATTERNS))
    return re.compile("|".join(groups))


def _classify_line(offset: int, raw: bytes) -> _LogLine:
    """Classifies one line, as far as that is possible without its neighbours."""
    # A C++ function's name can be so long that the assertion after it would be cut off.
    if b": Assertion " in raw and (long := _LONG_FUNCTION.match(raw[: 16 * _WIDTH])):
        raw = long[1] + b"..." + long[2]
    full_line = without_escapes(raw[: 4 * _WIDTH].decode("utf-8-sig", "replace"))[:_WIDTH].rstrip()
    text = full_line.lstrip()
    if margin := _MARGIN.match(text):
        text = text[margin.end() :].lstrip()
    indent = len(full_line) - len(text)
    if not text:
        kind = _Kind.BLANK
    elif (found := _classifier().match(text)) and found.lastgroup:
        kind = _PATTERNS[int(found.lastgroup[1:])][0]
    else:
        alarms = _ALARM.search(text) and not _ANNOUNCEMENT.match(text)
        kind = _Kind.ALARM if alarms else _Kind.PLAIN
    return _LogLine(offset, indent, text, kind)


def _classify(raw_lines: Iterable[tuple[int, bytes]]) -> list[_LogLine]:
    """Classifies the lines of a log in their context.

    The context matters, because a warning, a stack frame or a diff may quote any text.
    """
    lines: list[_LogLine] = []
    quoting: int | None = None
    in_diff, banner = False, ""
    for offset, raw in raw_lines:
        line = _classify_line(offset, raw)
        in_diff = bool(_HUNK.match(line.text)) or (in_diff and raw[:1] in b"+- \\")
        if _BANNER.match(line.text):
            banner = line.text.strip("=: ")
        if line.kind is _Kind.SECTION and line.text[0] != "*" and banner not in _OF_FAILURES:
            line.kind = _Kind.PROGRESS
        elif banner in _OF_PYTEST and raw.startswith((b"  ", b"\x1b[0m  ")) and line.text:
            line.kind = _Kind.QUOTED
        if line.kind is not _Kind.BLANK:
            if in_diff or (quoting is not None and line.indent > quoting and _may_be_quoted(line)):
                line.kind = _Kind.QUOTED
            else:
                opens = line.kind is _Kind.WARNING or line.text.startswith('File "')
                quoting = line.indent if opens else None
        if lines:
            _reconsider(lines[-1], line)
        lines.append(line)
    return lines


def _framed_output(lines: Sequence[_LogLine], test: int) -> range:
    """Returns the lines that a failed test printed, if its runner marks their start and end."""
    heading = "".join(f"{line.text}\n" for line in lines[test : test + 4])
    for opening, closing in _FRAMES:
        if found := opening.match(heading):
            start = test + found[0].count("\n")
            ends = (index for index in range(start, len(lines)) if closing.match(lines[index].text))
            return range(start, next(ends, start))
    return range(0)


def _may_be_quoted(line: _LogLine) -> bool:
    """Whether an indented line after a warning may be part of that warning.

    Cargo and pip also indent their progress and the errors of their child processes.
    """
    return line.kind not in (_Kind.PROGRESS, _Kind.CLEARED, _Kind.SUMMARY, _Kind.FATAL, _Kind.ERROR)


def _reconsider(above: _LogLine, line: _LogLine) -> None:
    """Corrects the kinds of two adjacent lines, as when a caret shows that a line is quoted."""
    if _CARET.match(line.text) and above.kind not in (_Kind.ERROR, _Kind.FATAL, _Kind.BLANK):
        above.kind = _Kind.QUOTED
    elif line.text.startswith("--> ") and above.kind is _Kind.COMPLAINT:
        above.kind = _Kind.ERROR
    elif line.text.startswith("+++ ") and above.text.startswith("--- "):
        above.kind, line.kind = _Kind.COMPLAINT, _Kind.QUOTED
    elif line.text.startswith("FAILED: ") and above.text.startswith("["):
        line.kind = _Kind.FAILED_STEP
    elif above.kind is _Kind.FAILED_STEP:  # Ninja repeats the command.
        line.kind = _Kind.QUOTED


# Choosing the cause


_Content = bytes | mmap.mmap

_LONGEST = 400
_HEAD, _TAIL, _AROUND, _SEARCHED = 32 << 10, 128 << 10, 4 << 10, 256 << 20
_MAX_CHECKED, _MAX_FOUND = 2000, 4
_CLUES = (
    *(b"rror:", b"rror[", b"rror\x1b", b"ERROR", b"CMake Error", b"FAIL", b"***", b"not ok"),
    *(b"\nE   ", b"panicked", b"Assertion", b"undefined reference"),
    b": error: ",  # Warnings that quote "error:" can use up the attempts for the first clue.
)
_NEAR, _MAX_JOINED = 10, 24

_ERRORS = (_Kind.FATAL, _Kind.ERROR, _Kind.COMPLAINT)
_MESSAGES = (_Kind.COMPLAINT, _Kind.ALARM, _Kind.PLAIN)
_STEPS = (_Kind.STOP, _Kind.FAILED_STEP)
_TESTS = (_Kind.FAILED_TEST, _Kind.SECTION)
_SUCCESSES = (_Kind.PASSED, _Kind.CLEARED)

# Two runs that fail in the same way must give the same text, so times and process ids are removed.
_INCIDENTAL = re.compile(
    r"^E {3}|^==\d+== ?|(?<=') \(\d+\)(?= panicked)|\t\d{4}-\d\d-\d\d .*|\S*/tmp/cc\w{6}\.o:"
)
_TEST_DECORATION = re.compile(
    r"^\d+/\d+ +(?:Test +#\d+: )?|\.{4,}|\*{3,}| \(\d+ of \d+\)$| \([\d.]+ ?m?s\)$| +\[ *\d+%\]$"
    r"| [\d.]+ ?s(?:ec)?\b|^_+ | _+$|^---- | stdout ----$|(?<=\*)Exception:"
)
_POINTING = re.compile(r"\^[\^~]* (\w.*)")
"""Some compilers quote the source first, and describe the error after a caret below it."""
_UNFINISHED = re.compile(r"(?::|: Failure|^terminate called .*|^--- .*)$")


@dataclass(frozen=True)
class Cause:
    text: str
    """The cause as one line. It is joined from several if the tool spreads its error over them."""
    offset: int
    """The byte offset of the cause's line in the log."""
    of_test: bool = False
    """Whether the cause is the failure of one test among others."""
    guessed: bool = False
    """Whether the log has nothing that looks like an error, so that this is only its last line."""


def cause_in_file(path: Path) -> Cause | None:
    if not regular_size(path):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return cause_in(view)


def cause_in(log: _Content) -> Cause | None:
    """Returns the cause of the failure that a log records, or None if no line qualifies."""
    lines = _classify(_raw_lines(log))
    everything = range(len(lines))
    failure = _first(lines, everything, *_STEPS, *_TESTS)
    if failure is not None and lines[failure].kind in _TESTS:
        return _cause_of_test(lines, failure)
    if failure is not None and lines[failure].kind is _Kind.FAILED_STEP:
        output = _until(lines, failure, _Kind.FAILED_STEP, _Kind.PROGRESS)
        if (test := _first(lines, output, *_TESTS)) is not None:
            return _cause_of_test(lines, test)
        found = _most_severe(lines, output)
        found = _last_message(lines, output) if found is None else found
        return _cause(lines, failure if found is None else found)
    found = _cause_of_step(lines, len(lines) if failure is None else failure)
    return None if found is None else _cause(lines, found)


def first_error(log: _Content) -> str:
    """Returns the log's first error line, or an empty string.

    That error may have led to the cause, as a failed download leads to an exception.
    """
    lines = _classify(_raw_lines(log))
    return next((line.text for line in lines if line.kind in _ERRORS), "")


def _cause_of_step(lines: Sequence[_LogLine], end: int) -> int | None:
    """Chooses the cause of a failed step. ``end`` is Make's error line, or the end of the log."""
    step = _since(lines, end, _Kind.CLEARED)
    words = _last_message(lines, step, of_recipe=end < len(lines))
    # A passing test may print errors on purpose, so prefer the errors after the last pass.
    recent = _most_severe(lines, _since(lines, end, *_SUCCESSES), _Kind.FATAL, _Kind.ERROR)
    loud = words if words is not None and lines[words].kind is not _Kind.PLAIN else None
    has_results = _first(lines, step, _Kind.PASSED, _Kind.SUMMARY) is not None
    choices = (
        recent,
        loud if loud is not None and lines[loud].kind is _Kind.COMPLAINT else None,
        # A parallel build continues for a while, and a program may flush its output late.
        _most_severe(lines, range(end, len(lines)), _Kind.FATAL, _Kind.ERROR),
        loud,
        # The lines just above Make's error are the failed recipe's, unless it ran many tests.
        words if end < len(lines) and not has_results else None,
        _most_severe(lines, step, *_ERRORS, _Kind.ALARM),
        words,
        _most_severe(lines, range(len(lines))),
        _first(lines, range(step.start, len(lines)), _Kind.SUMMARY, _Kind.STOP),
        _last_line(lines),
    )
    return next((index for index in choices if index is not None), None)


def _cause_of_test(lines: Sequence[_LogLine], first: int) -> Cause:
    """Names the failed test, with its error if the log has one before or after the result."""
    section = _first(lines, range(first, len(lines)), _Kind.SECTION)
    test = first if section is None else section
    before = _since(lines, first, *_SUCCESSES, _Kind.PROGRESS) if section is None else range(0)
    # Automake lists the results first, and then repeats each failure above its output.
    again = [index for index, line in enumerate(lines) if line.text == lines[test].text][-1]
    after = [_until(lines, at, *_SUCCESSES, *_TESTS, *_STEPS) for at in (test, again)]
    name = _name(lines[test])
    # Tests that run in threads mix their output, but a panic names its thread.
    thread = f"thread '{name.removeprefix('test ').partition(' ')[0]}' "
    for index, line in enumerate(lines):
        if line.text.startswith(thread):
            return Cause(_text(lines, index), line.offset, of_test=True)
    errors = (_most_severe(lines, output) for output in (before, *after))
    # A line that is not an error counts only if it is known to be this test's output.
    words = (_last_message(lines, _framed_output(lines, at)) for at in (test, again))
    for why in chain(errors, words):
        if why is not None:
            text = f"{name}: {_text(lines, why)}"
            return Cause(text[:_LONGEST], lines[why].offset, of_test=True)
    return Cause(_name(lines[first])[:_LONGEST], lines[test].offset, of_test=True)


def _name(test: _LogLine) -> str:
    return " ".join(_TEST_DECORATION.sub(" ", test.text).split()).rstrip(":")


def _most_severe(lines: Sequence[_LogLine], among: range, *kinds: _Kind) -> int | None:
    """Returns the first line of the most severe kind. Later errors tend to follow from it."""
    for kind in kinds or _ERRORS:
        found = None
        for index in among:
            if lines[index].kind is kind and found is None:
                found = index
            elif lines[index].kind is _Kind.CHAINED:
                found = None
            elif found is not None and not _is_traceback(lines, found, index):
                break
        if found is not None:
            return found
    return None


def _is_traceback(lines: Sequence[_LogLine], error: int, index: int) -> bool:
    """Whether a "During handling" notice may still follow the error at this distance."""
    return index - error <= _NEAR and lines[index].kind in (_Kind.BLANK, _Kind.SUMMARY, _Kind.FATAL)


def _last_message(
    lines: Sequence[_LogLine], among: range, *, of_recipe: bool = False
) -> int | None:
    """Returns the most alarming line of the last output that has no progress line in between.

    Make does not mark the start of a recipe, so earlier lines may be from a recipe that succeeded.
    """
    messages: list[int] = []
    for index in reversed(among):
        if lines[index].kind in _MESSAGES:
            messages.append(index)
        elif messages and lines[index].kind in (_Kind.PROGRESS, _Kind.PASSED):
            break
    near = messages[:_NEAR][::-1]
    complaints = (
        i for i in (near if of_recipe else messages[::-1]) if lines[i].kind is _Kind.COMPLAINT
    )
    alarms = (
        i for i in (messages[:1] + near if of_recipe else near) if lines[i].kind is _Kind.ALARM
    )
    return next(chain(complaints, alarms, messages), None)


def _last_line(lines: Sequence[_LogLine]) -> int | None:
    """Returns the last line with text, unless it may be source code that a warning quotes."""
    with_text = (index for index in reversed(range(len(lines))) if lines[index].text)
    last = next(with_text, None)
    is_quoted = last is not None and lines[last].kind is _Kind.QUOTED
    return None if is_quoted and any(line.kind is _Kind.WARNING for line in lines) else last


def _first(lines: Sequence[_LogLine], among: range, *kinds: _Kind) -> int | None:
    return next((index for index in among if lines[index].kind in kinds), None)


def _since(lines: Sequence[_LogLine], end: int, *kinds: _Kind) -> range:
    last = _first(lines, range(end - 1, -1, -1), *kinds)
    return range(0 if last is None else last + 1, end)


def _until(lines: Sequence[_LogLine], start: int, *kinds: _Kind) -> range:
    return range(start + 1, _first(lines, range(start + 1, len(lines)), *kinds) or len(lines))


def _cause(lines: Sequence[_LogLine], index: int) -> Cause:
    line = lines[index]
    guessed = line.kind not in (*_ERRORS, *_STEPS, _Kind.ALARM, _Kind.SUMMARY)
    return Cause(_text(lines, index), line.offset, guessed=guessed)


def _text(lines: Sequence[_LogLine], index: int) -> str:
    """Returns the line, with the following lines that say what is wrong and where."""
    line, following = lines[index], lines[index + 1 : index + 1 + _MAX_JOINED]
    parts = [line.text]
    with_text = [one.text for one in following if one.text]
    if with_text and with_text[0].startswith("--> "):
        parts.insert(0, f"{with_text[0][4:]}:")
    elif with_text and (pointed := _POINTING.fullmatch(with_text[0])):
        parts.append(pointed[1])
    elif with_text and with_text[0] == "Caused by:":
        whys = [why for head, why in pairwise(with_text) if head == "Caused by:"]
        parts = [": ".join([line.text, *whys[-2:]])]
    elif line.kind is not _Kind.PLAIN and _UNFINISHED.search(line.text):
        parts += _rest(line, following)
    return " ".join(_INCIDENTAL.sub("", part).strip() for part in parts)[:_LONGEST]


def _rest(head: _LogLine, following: Sequence[_LogLine]) -> Iterator[str]:
    """Yields the rest of the error's paragraph.

    A blank line need not end it, because CMake sets a path apart in the middle of a sentence.
    """
    is_diff, margin, gap = head.text.startswith("--- "), None, False
    for line in following:
        if line.kind is _Kind.BLANK:
            gap = True
            continue
        if margin is None:
            margin = line.indent
        elif gap and not (margin > head.indent and _continues(line, margin)):
            return
        ends = line.kind not in (*_MESSAGES, _Kind.ERROR) and not (
            is_diff and line.kind is _Kind.QUOTED
        )
        if line.indent < head.indent or (ends and line.indent <= head.indent):
            return
        yield line.text
        gap = False


def _continues(line: _LogLine, margin: int) -> bool:
    return line.indent > margin or (line.indent == margin and line.text[0].islower())


def _raw_lines(log: _Content) -> Iterator[tuple[int, bytes]]:
    """Yields the lines to classify, with their offsets.

    These are all the lines of a short log, or a long log's two ends and the lines around its first
    errors.
    """
    size, done = len(log), 0
    spans = [(0, _HEAD), (size - _TAIL, size)]
    spans += ((at - _AROUND, at + _AROUND) for at in _clues(log, _HEAD, size - _TAIL))
    for start, end in sorted(spans):
        offset = max(start, done)
        if end <= offset:
            continue
        chunk = log[offset:end]
        if end < size:  # A partial line could be misclassified.
            chunk = chunk[: chunk.rfind(b"\n") + 1] or chunk
        for raw in chunk.splitlines(keepends=True):
            if offset == 0 or log[offset - 1] in b"\r\n":
                yield offset, raw
            offset += len(raw)
        done = offset


def _clues(log: _Content, start: int, end: int) -> Iterator[int]:
    """Yields the offsets of the first errors in the middle of a long log.

    Searching for literals is hundreds of times faster than classifying every line.
    """
    end = min(end, _SEARCHED)
    for clue in _CLUES if start < end else ():
        at, remaining = start, dict.fromkeys((*_ERRORS, *_STEPS, *_TESTS), _MAX_FOUND)
        for _ in range(_MAX_CHECKED):
            if (at := log.find(clue, at, end) + 1) == 0:
                break
            first = max(at - _AROUND, log.rfind(b"\n", at - _AROUND, at) + 1)
            raw = log[first : at + _AROUND].partition(b"\n")[0]
            if remaining.get(kind := _classify_line(first, raw).kind):
                remaining[kind] -= 1
                yield at
            at = max(at, first + len(raw))
