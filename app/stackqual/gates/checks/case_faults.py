"""What failed inside one failing test, so that an old failure hides no new one.

A message cannot tell, since its line numbers, addresses and values move with any edit. So a
test's faults are only counts of failures, and the names of the subtests or cases that failed.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from stackqual.domain.wording import listed
from stackqual.gates.checks.case_names import without_addresses

Faults = Mapping[str, int]
"""Each name has the number 1. The keys that follow are counts."""
FAILURES, ANNOUNCED, NAMED, TOTAL = "\tfailures", "\tannounced", "\tnamed", "\ttotal"
DOUBTFUL = "\tdoubtful"
"""Things that may be failures, such as the lines of a Go test, whose log has the same form."""
CUT_OFF = "\tcut off"
"""It ended by a signal or a time-out."""

_ABORTED = "\taborted at "
_MAX_NAMES, _WIDTH = 200, 400
_NAMES = re.compile(
    "|".join(
        (
            r"\[ +FAILED +\] (?!\d+ test)([^\s,]+)",  # GoogleTest and cmocka
            r"(?:FAIL|ERROR): (\w+ \([\w.]+\).*)",  # unittest
            r"(?:FAILED|ERROR|SUBFAIL\w*(?:\[.*\])? ?(?:\(.*\))?) (\S+\.py::\S+)",  # pytest
            r" *--- FAIL: (\S+)",  # Go
            r"\S+:\d+:(\w+):FAIL\b",  # Unity
            r"\S+:\d+:[FE]:([^:]+:\w+):\d+: ",  # Check
            r"\S+\(\d+\): (?:fatal )?error: in \"([^\"]+)\"",  # Boost.Test
            r"FAIL!  : (\S+\(.*?\))",  # Qt Test
            r" *not ok\b[ \d-]*+(?!.*# *(?i:todo))([^#]*)",
            r" *\[?FAIL(?:ED)?[\]:]* +([A-Za-z_][\w./:-]*)$",
            r" *\[?FAIL(?:ED)?[\]:]* +([A-Za-z_][\w./-]*(?=: )|(?i:test)[\w./-]+)",
            r" *(?:test )?([A-Za-z_][\w./:-]*?)[ .:]+\[?FAIL(?:ED)?\]?$",
        )
    )
)
_ASSERTION = re.compile(r"(?:\S+ ){0,2}\S+:\d+: .*Assertion [`'\u2018](.*)['\u2019] failed")
_ANNOUNCES = re.compile(
    r"(?<![\w-])(?:FAIL(?:ED|URE)?\b(?! *[:=] *\d+ *$)|(?i:(?:assert(?:ion)?|check|test) failed))"
    r"|^(?:# \| )?\S+(?::\d+){1,2}: (?:Failure$|(?:FATAL )?ERROR: |error: )"
    r"|^\S+\(\d+\): (?:fatal )?error: |^Failed example:$"
)
_PASSES = re.compile(
    r"^ *(?:ok\b|\[? *(?:PASS(?:ED)?|OK|RUN) *[\]:] *[^\d ])|[. ](?:ok|PASS(?:ED)?)$"
)
_OF_PYTEST = re.compile(r"^(?:FAILURE: |\S+:\d+: (?:DocTestFailure|UnexpectedException)$)", re.M)
_OF_GO = re.compile(r" {4,}\w+\.go:\d+: ")
_THINGS = r"(?:sub)?(?:tests?|test cases?|cases?|checks?|assertions?)"
_COUNT = re.compile(
    rf"(?:^|[,;|(] ?)[ \t#=*]*(?:(?:{_THINGS} )?(?:failed|failures)(?: {_THINGS})? ?[:=] *"
    rf"(\d{{1,9}})(?![.\d]*\w)|(\d{{1,9}})(?:(?:/| of | out of )\d+)? (?:{_THINGS} )?"
    r"(?:failed|failures?|failing) *(?:[,.;!(|)]|$| in [\d.]+s))",
    re.IGNORECASE,
)
# prove gives the numbers of the tests that failed, which shift when a test is added above them.
_NUMBERS_TESTS = re.compile(r" +Failed tests?:  \d[\d, -]*$")
_CLUE = re.compile(r"^.*?(?:(?i:fail|error)|not ok|:[FE]:|\.go:\d).*", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])-?\d[\w.+-]*")


class Change(Enum):
    NONE = auto()
    MORE = auto()
    OTHER = auto()
    """Something new fails, and that may only be because something old no longer does."""
    SWAPPED = auto()
    """A name fails in place of another. Unless one was renamed, that is a new failure."""
    SOMETIMES = auto()


def faults_in(output: str) -> dict[str, int]:
    """From what a test program of any framework printed."""
    counts, names = Counter[str](), set()
    for line in (found[0][:_WIDTH].rstrip() for found in _CLUE.finditer(output)):
        if _PASSES.search(line) or _NUMBERS_TESTS.match(line):
            continue
        if (total := failures_counted(line)) is not None:
            counts[TOTAL] += total
        elif named := _NAMES.match(line):
            name = named[named.lastindex or 0].strip()
            names.add(_NUMBER.sub("…", name) if "not ok" in line else name)
            counts[ANNOUNCED] += 1
        elif aborted := _ASSERTION.match(line):
            counts[_ABORTED + aborted[1]] = 1
        elif _OF_GO.match(line):
            counts[DOUBTFUL] += 1
        elif _ANNOUNCES.search(line):
            counts[ANNOUNCED] += 1
    return {**+counts, **named_faults(names)}


def faults_of_program(output: str, ending: str) -> dict[str, int]:
    """``ending`` is a signal or a time-out, if it ended so."""
    return faults_in(output) | ({CUT_OFF: 1} if ending else {})


def faults_in_traceback(text: str) -> dict[str, int]:
    """pytest quotes source and values, which may say anything. Doctests and pytest-check add up."""
    count = len(_OF_PYTEST.findall(text))
    return {ANNOUNCED: count} if count else {}


def named_faults(names: Iterable[str]) -> dict[str, int]:
    steady = {re.sub(r"/tmp/\S+", "…", without_addresses(name)) for name in names} - {""}
    kept = dict.fromkeys(sorted(steady), 1) if len(steady) <= _MAX_NAMES else {}
    return {**kept, NAMED: len(steady)} if steady else {}


def failures_counted(line: str) -> int | None:
    """The number in a summary such as ``Tests failed: 1`` or ``9 passed, 2 failed``."""
    found = _COUNT.search(line[:_WIDTH].rstrip())
    return int(found[1] or found[2]) if found and not _NUMBERS_TESTS.match(line) else None


def gain_of(before: Sequence[Faults], after: Sequence[Faults]) -> str:
    """In words, since the test's own message is most often still that of its old failure."""
    new = [key for key in after[-1] if all(key not in faults for faults in before)]
    if names := [key for key in new if not key.startswith("\t")]:
        return f"newly fails in {listed(names)}"
    if CUT_OFF in new:
        return "newly crashes or times out"
    is_other = any(key.startswith(_ABORTED) for key in new)
    return "aborts at another assertion" if is_other else "reports more failures than before"


def change_of(before: Sequence[Faults], after: Sequence[Faults]) -> Change:
    """Each side has one entry for each attempt. What varies on the baseline proves little."""
    change, gained, lost = Change.NONE, set(), set()
    for key in {key for faults in (*before, *after) for key in faults}:
        was, now = ([f.get(key, key == FAILURES) for f in side] for side in (before, after))
        if min(now) > max(was):
            gained.add(key if min(was) == max(was) else DOUBTFUL)
        elif max(now) < min(was):
            lost.add(key)
        elif max(now) > max(was) == min(was) and key.startswith("\t"):
            change = Change.SOMETIMES
    # If its own total stays, a further line of failure may be one that a passing test provokes.
    weak = {DOUBTFUL, ANNOUNCED} if any(TOTAL in faults for faults in after) else {DOUBTFUL}
    if CUT_OFF in gained or (gained - weak and not lost):
        return Change.MORE
    # What failed by an abort or a signal had kept the later cases from running at all.
    was_cut = any(key == CUT_OFF or key.startswith(_ABORTED) for key in lost)
    if not was_cut and any(not key.startswith("\t") for key in gained):
        return Change.SWAPPED
    return Change.OTHER if gained else change
