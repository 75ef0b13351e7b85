"""Sorts the lines of a log by what they are: an error, a warning, a test's result, a summary.

Everything that is particular to a tool's wording is here. ``causes`` chooses among the lines.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from stackqual.domain.terminal import without_escapes

WIDTH = 600
"""How much of a line is read, which also bounds what any pattern costs."""


class Kind(Enum):
    BLANK = auto()
    QUOTED = auto()
    """Source code, a stack frame, a note, or the rest of a warning."""
    WARNING = auto()
    PROGRESS = auto()
    PASSED = auto()
    """One test passed."""
    CLEARED = auto()
    """A whole step succeeded, so nothing that it printed was fatal."""
    CHAINED = auto()
    """The exception above was caught, and another follows."""
    STOP = auto()
    """The step above failed."""
    FAILED_STEP = auto()
    """The step whose output follows failed."""
    FAILED_TEST = auto()
    SECTION = auto()
    """The heading of a failed test's output."""
    SUMMARY = auto()
    """It says that something else failed."""
    FATAL = auto()
    """What ended a program or a test: an assertion, a panic, a sanitizer's report."""
    ERROR = auto()
    """An error in a form that tools keep for real ones, such as ``file:line: error:``."""
    COMPLAINT = auto()
    """A bare ``error:`` or ``fatal:``, which steps that succeed print too."""
    ALARM = auto()
    """It has a word such as "failed" or "cannot"."""
    PLAIN = auto()


@dataclass(slots=True)
class Line:
    offset: int
    indent: int
    text: str
    """Without colours, indentation, or the margin of a tool that passes it on."""
    kind: Kind


_MAKE = r"\S*make(?:\[\d+\])?: "
_PLACE = r"(?:[^\s:\"'(]++(?: [^\s:\"'(]++){0,3}(?::\d+){1,2}|[^\s(]++\(\d+(?:,\d+)?\) ?): "
_SPEAKER = r"(?:[^\s:\"']++(?::\d+){0,2}:? ){0,3}?"
_EXCEPTION = r"(?:(?:\w++\.)*+[A-Z]\w*(?:Error|Exception|NotFound)|Exception|[a-z]++\.[a-z]*error)"
_ERROR = r"(?i:(?:fatal |internal |internal compiler |runtime |syntax )?error|fatal)"

# The first pattern that matches at the start of a line decides.
_PATTERNS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    (Kind.FATAL, (r"E {3}|note: test did not panic",)),  # pytest's and libtest's explanations.
    (
        Kind.QUOTED,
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
    (Kind.CHAINED, (r"During handling of the above exception|The above exception was the direct",)),
    (Kind.QUOTED, (rf"(?:= |{_PLACE}|\S+: )?(?i:note|help|hint|remark|info|debug): ",)),
    (
        Kind.WARNING,
        (
            rf"(?:{_PLACE}|{_SPEAKER})\[?(?:\w*Warning|warning|WARN(?:ING)?|DEPRECATION)"
            r"(?:\[\S+\]| \w+\d)?[:\]](?! ThreadSanitizer| MemorySanitizer)",
            r"CMake (?:Deprecation )?Warning|npm (?i:warn) ",
        ),
    ),
    (
        Kind.CLEARED,
        (
            rf"{_MAKE}.*Error \d+ \(ignored\)$|-- Build files have been written|config\.status: cr",
            r"\[ +OK \] |test result: ok\.|100% tests passed|Finished .* target\(s\) in ",
            r"Successfully (?:built|installed) |=* ?\d+ passed(?!.*(?:failed|error)).* in [\d.]+s",
        ),
    ),
    (Kind.STOP, (rf"{_MAKE}\*\*\* .*(?:Error \d+$|Waiting for unfinished|Deleting )",)),
    (Kind.ERROR, (rf"{_MAKE}\*\*\* |\S+:\d+: \*\*\* ",)),
    (
        Kind.SUMMARY,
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
        Kind.SECTION,
        (r"_+ (?!_ )\S.* _+$|---- \S.* stdout ----$|\*{4,} TEST '.*' FAILED \*{4,}$",),
    ),
    (
        Kind.PASSED,
        (
            r"(?:PASS(?:ED)?|XFAIL|SKIP(?:PED)?|UNSUPPORTED|--- PASS|ok)(?::| |$)|not ok .*# *TODO",
            r"\S+::\S.* (?:PASSED|XFAIL|SKIPPED)\b",
            r"\d+/\d+ .* (?:Passed|OK|EXPECTEDFAIL) +[\d.]+ ?s",
            r"(?!.*(?:error:|FAIL|\bnot ok))(?:.*(?:\.\.\.|:|\]) *\[?|(?i:test)\S* (?:\S+ )?)"
            r"(?i:ok|pass(?:ed)?|ignored|skipped)\]?$",
        ),
    ),
    (
        Kind.PROGRESS,
        (
            rf"{_MAKE}(?:Entering|Leaving|Nothing)|ninja: (?:Entering|no work)|Making \S+ in ",
            r"\[ *\d+(?:%|/\d+)\] |-- |checking |\[ RUN +\]|\[[-=]{10}\]|=== RUN |Start +\d+: ",
            r"(?:Compiling|Downloaded|Running|Collecting) |(?:CC|CXX|CCLD|CXXLD|AR|LD|GEN) +\S+$",
            r"(?:: && |libtool: \w+: |s?ccache )?\S*(?:cc|[cg]\+\+|clang(?:\+\+)?|\bar)(?:-\d+)? ",
        ),
    ),
    (
        Kind.FATAL,
        (
            r"(?:\S+ ){0,3}\S+:\d+: .*Assertion [`'\u2018].* failed|Assertion failed: ",
            r"thread '.*' (?:\(\d+\) )?(?:panicked at|has overflowed)|panic: |Fatal Python error: ",
            r"(?:==\d+== ?)?(?:ERROR|WARNING|SUMMARY): \w+Sanitizer: |terminate called ",
            r"LLVM ERROR: |UNREACHABLE executed|\S+: internal compiler error: ",
        ),
    ),
    (
        Kind.ERROR,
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
        Kind.FAILED_TEST,
        (
            r"(?:--- )?(?:FAIL(?:ED)?|XPASS|UNRESOLVED|TIMEOUT)[: ]|\[ *FAIL(?:ED)? *\] |not ok\b",
            r"ERROR: \w+ \([\w.]+\)$|\d+/\d+ .*(?:\*\*\*\w| (?:FAIL|TIMEOUT|ERROR) +[\d.]+s)",
            r"(?![^\"]*\"[^\"]*FAIL)[^\"].*[ .:\[]FAIL(?:ED)?(?:[\]:!]| +\[ *\d+%\]|$)",
        ),
    ),
    (
        Kind.COMPLAINT,
        (
            rf"{_SPEAKER}\[?{_ERROR}[:\]]|(?:\S+: ){{1,2}}(?:(?:line )?\d+: )?\S+: "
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
"""Under any other banner, a heading is that of a test that passed, or of no test."""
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
"""The lines with which a runner opens a failed test's output, and the line that closes it."""


@cache
def _sorter() -> re.Pattern[str]:
    """Compiled on first use, since most commands never see a failure."""
    groups = (f"(?P<k{n}>{'|'.join(some)})" for n, (_, some) in enumerate(_PATTERNS))
    return re.compile("|".join(groups))


def line_of(offset: int, raw: bytes) -> Line:
    """One line, as far as it can be told without its neighbours."""
    # A C++ function's name can be so long that the assertion after it would be cut off.
    if b": Assertion " in raw and (long := _LONG_FUNCTION.match(raw[: 16 * WIDTH])):
        raw = long[1] + b"..." + long[2]
    whole = without_escapes(raw[: 4 * WIDTH].decode("utf-8-sig", "replace"))[:WIDTH].rstrip()
    text = whole.lstrip()
    if margin := _MARGIN.match(text):
        text = text[margin.end() :].lstrip()
    indent = len(whole) - len(text)
    if not text:
        kind = Kind.BLANK
    elif (found := _sorter().match(text)) and found.lastgroup:
        kind = _PATTERNS[int(found.lastgroup[1:])][0]
    else:
        alarms = _ALARM.search(text) and not _ANNOUNCEMENT.match(text)
        kind = Kind.ALARM if alarms else Kind.PLAIN
    return Line(offset, indent, text, kind)


def sorted_lines(raw_lines: Iterable[tuple[int, bytes]]) -> list[Line]:
    """Needs the neighbours, since what a warning, frame or diff quotes may look like anything."""
    lines: list[Line] = []
    quoting: int | None = None
    in_diff, banner = False, ""
    for offset, raw in raw_lines:
        line = line_of(offset, raw)
        in_diff = bool(_HUNK.match(line.text)) or (in_diff and raw[:1] in b"+- \\")
        if _BANNER.match(line.text):
            banner = line.text.strip("=: ")
        if line.kind is Kind.SECTION and line.text[0] != "*" and banner not in _OF_FAILURES:
            line.kind = Kind.PROGRESS
        elif banner in _OF_PYTEST and raw.startswith((b"  ", b"\x1b[0m  ")) and line.text:
            line.kind = Kind.QUOTED
        if line.kind is not Kind.BLANK:
            if in_diff or (quoting is not None and line.indent > quoting and _may_be_quoted(line)):
                line.kind = Kind.QUOTED
            else:
                opens = line.kind is Kind.WARNING or line.text.startswith('File "')
                quoting = line.indent if opens else None
        if lines:
            _reconsider(lines[-1], line)
        lines.append(line)
    return lines


def framed_output(lines: Sequence[Line], test: int) -> range:
    """What that failed test printed, if its runner marks where this starts and ends."""
    heading = "".join(f"{line.text}\n" for line in lines[test : test + 4])
    for opening, closing in _FRAMES:
        if found := opening.match(heading):
            start = test + found[0].count("\n")
            ends = (index for index in range(start, len(lines)) if closing.match(lines[index].text))
            return range(start, next(ends, start))
    return range(0)


def _may_be_quoted(line: Line) -> bool:
    """Cargo and pip indent their progress and their children's errors, after a warning too."""
    return line.kind not in (Kind.PROGRESS, Kind.CLEARED, Kind.SUMMARY, Kind.FATAL, Kind.ERROR)


def _reconsider(above: Line, line: Line) -> None:
    if _CARET.match(line.text) and above.kind not in (Kind.ERROR, Kind.FATAL, Kind.BLANK):
        above.kind = Kind.QUOTED
    elif line.text.startswith("--> ") and above.kind is Kind.COMPLAINT:
        above.kind = Kind.ERROR
    elif line.text.startswith("+++ ") and above.text.startswith("--- "):
        above.kind, line.kind = Kind.COMPLAINT, Kind.QUOTED
    elif line.text.startswith("FAILED: ") and above.text.startswith("["):
        line.kind = Kind.FAILED_STEP
    elif above.kind is Kind.FAILED_STEP:  # Ninja repeats the command.
        line.kind = Kind.QUOTED
