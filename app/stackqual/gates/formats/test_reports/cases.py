"""The types for test results: as a parser reads them, and as an observation stores them.

A failing test also has *faults*, which count what failed inside it, so that an old failure cannot
hide a new one. Comparing messages would not work, because their line numbers, addresses and values
change with any edit. Faults are therefore only counts of failures and the names of failed subtests.
"""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

from stackqual.core.text import listed

MAX_BYTES = 256 << 20
MAX_TESTS = 500_000
MAX_TEXT = 64 << 10
EXIT_STATUS = "exit status"
"""The name of the single test of a command that prints no results."""
SUMMARY = "the printed count of failures"
"""The key in ``steps`` for the count of failures that a runner printed itself."""
# The last line of a shell, the loader or `cmake -E env` when a test's program is missing.
_NOT_STARTED = re.compile(
    r"(?:: (?:command )?not found"
    r"|(?:^|: line \d+: \S+: |^\S*env: \S+: )[Nn]o such file or directory"
    r"|: error while loading shared libraries: .*)$"
)

Faults = Mapping[str, int]
"""Maps the name of each failed subtest to 1, and each of the keys below to a count.

Those keys start with a tab, which no name contains. They are stored, so they must not change.
"""
FAILURE_COUNT, _ANNOUNCED, _NAMED, _TOTAL = "\tfailures", "\tannounced", "\tnamed", "\ttotal"
DOUBTFUL = "\tdoubtful"
"""Counts the lines that may be failures. In Go, a failure and a log line look the same."""
CUT_OFF = "\tcut off"
"""Marks a test that ended with a signal or a time-out."""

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
# prove prints the numbers of the failed tests, which shift when a test is added above them.
_NUMBERS_TESTS = re.compile(r" +Failed tests?:  \d[\d, -]*$")
_MAY_BE_FAILURE = re.compile(r"^.*?(?:(?i:fail|error)|not ok|:[FE]:|\.go:\d).*", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])-?\d[\w.+-]*")

# This matches only the ranges of a 64-bit process's heap, stack and libraries. A constant such as
# 0xdeadbeef must stay, because it distinguishes one case from another.
_POINTER = re.compile(
    r"(?<![0-9A-Za-z])0x0{0,4}(?![0-9a-f]*?(?:0{7}|f{7}))(?:[5-7][0-9a-f]|aa|ff)[0-9a-f]{10}\b"
    r"|(?<![0-9A-Za-z])0x(?:[5-7][0-9a-f]{2}0{4}|c00|4000)[0-9a-f]{5,7}(?![0-9A-Za-z])"
    r"|(?<= at )0x[0-9a-fA-F]{6,16}\b"
)
_OBJECT = re.compile(r"(?<=-byte object <)[0-9A-F .-]+(?=>)")
_HASH = re.compile(r"((?:\b[A-Z][\w$]{0,200}|;)@)[0-9a-f]{5,8}\b(?![.-]\w)")
# A program that is not position-independent has short addresses, so match those by position.
_OF_GOOGLETEST = re.compile(r"^(\w+/\w+\.\w+/\(?)0x[0-9a-f]{5,7}[08]\b")


class ReportError(Exception):
    """A report cannot be read. The message says why."""


class CaseState(StrEnum):
    """How one test ended in one run."""

    TIMEOUT = "timed out"
    FAILED = "failed"
    UNEXPECTED_PASS = "passed unexpectedly"
    RETRIED = "passed on a retry"
    UNCLEAR = "ended in an unknown way"
    EXPECTED_FAILURE = "expected to fail"
    SKIPPED = "skipped"
    UNSUPPORTED = "unsupported"
    PASSED = "passed"
    ABSENT = "gone"
    """A complete report does not list the test."""
    UNREPORTED = "no result"
    """An incomplete run does not list the test, so the test may still exist."""


FAILURES = {CaseState.UNEXPECTED_PASS: 1, CaseState.FAILED: 2, CaseState.TIMEOUT: 3}
"""The failing states. A higher number is a worse failure."""
IDLE = {CaseState.SKIPPED, CaseState.UNSUPPORTED, CaseState.EXPECTED_FAILURE}
"""The states of a test that gives no evidence and does not fail."""
SEVERITY = {state: rank for rank, state in enumerate(CaseState)}
"""The rank of each state, with 0 for the most severe."""


class FaultChange(Enum):
    """How the faults of a test that fails on both sides changed."""

    NONE = auto()
    MORE = auto()
    OTHER = auto()
    """Something new fails, but perhaps only because something old no longer fails."""
    SWAPPED = auto()
    """One subtest fails in place of another. That is a new failure, unless it was renamed."""
    SOMETIMES = auto()


@dataclass(frozen=True, slots=True)
class Case:
    """One test as a report lists it."""

    name: str
    state: CaseState
    message: str = ""
    text: str = ""
    suite: str = ""
    hints: tuple[str, ...] = ()
    """The possible endings of the path of the test's source file, likeliest first."""
    unfinished: bool = False
    """Whether the test failed to start or to finish, so that it may contain cases with no result.
    """
    faults: Mapping[str, int] | None = None
    """What failed inside the test. If this is None, ``faults_in`` reads it from ``text``."""


@dataclass
class ProgramCases:
    """The cases that one program reported."""

    cases: list[Case] = field(default_factory=list)
    unfinished: str = ""
    """Why the program seems to have more cases than it reported, or an empty string."""
    programs: set[str] = field(default_factory=set)
    """The names of the cases that have cases of their own."""
    singled_out: bool = False
    """Whether the program was asked to run just one case."""
    skipped: str = ""
    """Why the program chose to run none of its cases, or an empty string."""


@dataclass
class SuiteReport:
    """Everything that the parsers read from one run."""

    cases: list[Case] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """The signs that the report leaves tests out, each as a message."""
    programs: set[str] = field(default_factory=set)
    """The tests that have cases. Each of their cases is named ``program::case``."""
    failed_programs: int = 0
    """How many tests failed by the harness's count, if the harness may exit with that number."""
    steps: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The signs of failure that name no test, each with its count and the line that shows it."""

    def add(self, case: Case) -> None:
        add_case(self.cases, case)

    def extend(self, inner: ProgramCases) -> None:
        self.programs |= inner.programs
        for case in inner.cases:
            self.add(case)

    def add_program(self, program: Case, inner: ProgramCases | None, ending: str = "") -> None:
        """Adds a test program's cases, and the program itself if they do not explain how it ended.

        ``ending`` describes an ending that no failing case explains, such as a signal.
        """
        if inner and inner.skipped and program.state is CaseState.PASSED:
            program, inner = replace(program, state=CaseState.SKIPPED, message=inner.skipped), None
        elif inner and inner.singled_out:
            program, inner = _with_state_of_case(program, inner), None
        if inner is None or program.state not in (
            CaseState.PASSED,
            CaseState.FAILED,
            CaseState.TIMEOUT,
        ):
            last = program.text[-1000:].strip().rpartition("\n")[2]
            unstarted = program.state is CaseState.FAILED and _NOT_STARTED.search(last)
            self.add(replace(program, unfinished=True, message=last) if unstarted else program)
            return
        self.programs |= {program.name, *(f"{program.name}::{name}" for name in inner.programs)}
        has_failures = any(case.state in FAILURES for case in inner.cases)
        # The harness may expect the program to fail, as CTest does with WILL_FAIL.
        should_fail = has_failures and program.state is CaseState.PASSED and not inner.unfinished
        for case in inner.cases:
            self.add(
                replace(
                    case,
                    name=f"{program.name}::{case.name}",
                    state=CaseState.EXPECTED_FAILURE
                    if should_fail and case.state in FAILURES
                    else case.state,
                    suite=program.name,
                    hints=case.hints or program.hints,
                    unfinished=case.unfinished and not should_fail,
                )
            )
        if should_fail:
            self.add(program)
        elif inner.unfinished:
            state = CaseState.FAILED if program.state is CaseState.PASSED else program.state
            why = f"{inner.unfinished} ({ending})" if ending else inner.unfinished
            self.add(replace(program, state=state, message=why, unfinished=True, faults={}))
        elif program.state is not CaseState.PASSED and (ending or not has_failures):
            # The cases are compared one by one, so their failures do not count for the program too.
            faults = {} if has_failures else program.faults
            self.add(replace(program, message=ending or program.message, faults=faults))


@dataclass
class Results:
    """One run's tests as an observation stores them, each under a unique name."""

    states: dict[str, CaseState] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    confusable: set[str] = field(default_factory=set)
    """The failing tests that share their name in the report with a test that does not fail."""
    dormant: set[str] = field(default_factory=set)
    """The test functions that are in the tree but not in the report, as ``file::function``."""
    programs: set[str] = field(default_factory=set)
    """The tests that have cases. Such a test is in ``states`` only if its cases do not explain it.
    """
    unfinished: set[str] = field(default_factory=set)
    """The failing tests that did not start or did not finish."""
    faults: dict[str, dict[str, int]] = field(default_factory=dict)
    """What failed inside each failing test, unless that was a single unnamed failure."""
    steps: dict[str, int] = field(default_factory=dict)
    """The counts of the signs of failure that name no test, such as a failed Make recipe.

    They are not in ``states``, because they matter only if a pull adds to them.
    """

    def packed(self) -> str:
        """Packs the results into one string.

        Observations are parsed at every step of a qualification, and this string is unpacked only
        once.
        """
        files = [self.files.get(name, "") for name in self.states]
        sets = map(sorted, (self.confusable, self.dormant, self.programs, self.unfinished))
        columns = [*self.states], [*self.states.values()], files, self.messages, *sets
        text = json.dumps([*columns, self.faults, self.steps])
        return b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, packed: str) -> "Results":
        names, states, files, messages, *more = json.loads(zlib.decompress(b64decode(packed)))
        known = {state.value: state for state in CaseState}
        results = cls(
            dict(zip(names, map(known.__getitem__, states), strict=True)),
            {name: file for name, file in zip(names, files, strict=True) if file},
            messages,
        )
        # Version 0.1.0 stored only the first two of these six columns.
        more += [[]] * (6 - len(more))
        results.confusable, results.dormant = set(more[0]), set(more[1])
        results.programs, results.unfinished = set(more[2]), set(more[3])
        results.faults, results.steps = dict(more[4]), dict(more[5])
        return results


def own_name(name: str) -> str:
    """Returns a test's name without its suite, class or folder."""
    head, bracket, parameters = name.partition("[")
    return head.rpartition("::")[2].rpartition("/")[2].strip() + bracket + parameters


def programs_of(name: str) -> Iterator[str]:
    """Yields the possible names of the programs that contain a case, innermost first."""
    while name := name.rpartition("::")[0]:
        yield name


def function_of(name: str, file: str | None) -> str:
    """Returns ``file::function`` for a test, without its class and parameters."""
    return f"{file}::{own_name(name).partition('[')[0]}"


def add_case(cases: list[Case], case: Case) -> None:
    if len(cases) >= MAX_TESTS:
        raise ReportError(f"it lists more than {MAX_TESTS:,} tests; split the gate")
    cases.append(case)


def faults_in(output: str) -> dict[str, int]:
    """Reads the faults from the output of a test program of any framework."""
    counts, names = Counter[str](), set()
    for line in (found[0][:_WIDTH].rstrip() for found in _MAY_BE_FAILURE.finditer(output)):
        if _PASSES.search(line) or _NUMBERS_TESTS.match(line):
            continue
        if (total := failures_counted(line)) is not None:
            counts[_TOTAL] += total
        elif named := _NAMES.match(line):
            name = named[named.lastindex or 0].strip()
            names.add(_NUMBER.sub("…", name) if "not ok" in line else name)
            counts[_ANNOUNCED] += 1
        elif aborted := _ASSERTION.match(line):
            counts[_ABORTED + aborted[1]] = 1
        elif _OF_GO.match(line):
            counts[DOUBTFUL] += 1
        elif _ANNOUNCES.search(line):
            counts[_ANNOUNCED] += 1
    return {**+counts, **named_faults(names)}


def faults_of_program(output: str, ending: str) -> dict[str, int]:
    """Reads a program's faults. ``ending`` describes its signal or time-out, if it had one."""
    return faults_in(output) | ({CUT_OFF: 1} if ending else {})


def faults_in_traceback(text: str) -> dict[str, int]:
    """Counts only the failures of doctests and pytest-check, which can have several in one test.

    The rest of a pytest traceback quotes source and values, which may contain any text.
    """
    count = len(_OF_PYTEST.findall(text))
    return {_ANNOUNCED: count} if count else {}


def named_faults(names: Iterable[str]) -> dict[str, int]:
    """Returns the faults for these failed subtests. If there are too many, only their count."""
    stable = {re.sub(r"/tmp/\S+", "…", without_addresses(name)) for name in names} - {""}
    listed_names = dict.fromkeys(sorted(stable), 1) if len(stable) <= _MAX_NAMES else {}
    return {**listed_names, _NAMED: len(stable)} if stable else {}


def failures_counted(line: str) -> int | None:
    """Returns the number in a summary such as ``Tests failed: 1`` or ``9 passed, 2 failed``."""
    found = _COUNT.search(line[:_WIDTH].rstrip())
    return int(found[1] or found[2]) if found and not _NUMBERS_TESTS.match(line) else None


def describe_new_fault(before: Sequence[Faults], after: Sequence[Faults]) -> str:
    """Describes the new fault, because the test's own message is usually still its old failure."""
    new = [key for key in after[-1] if all(key not in faults for faults in before)]
    if names := [key for key in new if not key.startswith("\t")]:
        return f"newly fails in {listed(names)}"
    if CUT_OFF in new:
        return "newly crashes or times out"
    is_other = any(key.startswith(_ABORTED) for key in new)
    return "aborts at another assertion" if is_other else "reports more failures than before"


def compare_faults(before: Sequence[Faults], after: Sequence[Faults]) -> FaultChange:
    """Compares a test's faults, given one entry for each attempt on each side.

    If a count varies between the baseline's attempts, a higher count does not prove a new failure.
    """
    change, gained, lost = FaultChange.NONE, set(), set()
    for key in {key for faults in (*before, *after) for key in faults}:
        was, now = ([f.get(key, key == FAILURE_COUNT) for f in side] for side in (before, after))
        if min(now) > max(was):
            gained.add(key if min(was) == max(was) else DOUBTFUL)
        elif max(now) < min(was):
            lost.add(key)
        elif max(now) > max(was) == min(was) and key.startswith("\t"):
            change = FaultChange.SOMETIMES
    # If the test prints its own total, trust that total: a passing case may print "FAIL" too.
    weak = {DOUBTFUL, _ANNOUNCED} if any(_TOTAL in faults for faults in after) else {DOUBTFUL}
    if CUT_OFF in gained or (gained - weak and not lost):
        return FaultChange.MORE
    # An abort or a signal on the baseline prevented the later cases from running.
    was_cut = any(key == CUT_OFF or key.startswith(_ABORTED) for key in lost)
    if not was_cut and any(not key.startswith("\t") for key in gained):
        return FaultChange.SWAPPED
    return FaultChange.OTHER if gained else change


def without_addresses(name: str) -> str:
    """Masks the addresses and hashes in a test's name, which differ from run to run."""
    if "0x" in name:
        name = _OF_GOOGLETEST.sub(r"\g<1>0x…", _POINTER.sub("0x…", name))
    if "@" in name:
        name = _HASH.sub(r"\1…", name)
    return _OBJECT.sub("…", name) if "-byte object" in name else name


def _with_state_of_case(program: Case, inner: ProgramCases) -> Case:
    """Gives a program that ran a single case the state of that case.

    A harness checks only for exit 0, which a skipped or unfinished case also gives.
    """
    for case in inner.cases[:1]:
        program = replace(program, hints=case.hints or program.hints)
        if program.state is CaseState.PASSED and case.state is CaseState.SKIPPED:
            return replace(program, state=CaseState.SKIPPED, message=case.message)
        if program.state is CaseState.PASSED and inner.unfinished:
            return replace(
                program, state=CaseState.FAILED, message=inner.unfinished, text=case.text
            )
    return program
