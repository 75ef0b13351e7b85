"""Test cases: as a report lists them, and as an observation keeps them."""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

MAX_BYTES = 256 << 20
MAX_TESTS = 500_000
MAX_TEXT = 64 << 10
EXIT_STATUS = "exit status"
"""The one test of a command that prints no results."""
SUMMARY = "the printed count of failures"
"""The name of a step."""
# The last words of a shell, the loader or `cmake -E env` when a test's program is not there.
_NOT_STARTED = re.compile(
    r"(?:: (?:command )?not found"
    r"|(?:^|: line \d+: \S+: |^\S*env: \S+: )[Nn]o such file or directory"
    r"|: error while loading shared libraries: .*)$"
)


class ReportError(Exception):
    """Why a report cannot be read."""


class State(StrEnum):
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
    """A whole report does not list it."""
    UNREPORTED = "no result"
    """A run that went wrong does not list it, so it may well exist."""


FAILURES = {State.UNEXPECTED_PASS: 1, State.FAILED: 2, State.TIMEOUT: 3}
"""With the harm of each."""
IDLE = {State.SKIPPED, State.UNSUPPORTED, State.EXPECTED_FAILURE}
"""Such a test gives no evidence, and does not fail."""
GRAVITY = {state: rank for rank, state in enumerate(State)}
"""The gravest comes first."""


def own_name(name: str) -> str:
    """A test's name without its suite, class or folder."""
    head, bracket, parameters = name.partition("[")
    return head.rpartition("::")[2].rpartition("/")[2].strip() + bracket + parameters


def programs_of(name: str) -> Iterator[str]:
    """The names that the programs around a case could have, innermost first."""
    while name := name.rpartition("::")[0]:
        yield name


def function_of(name: str, file: str | None) -> str:
    return f"{file}::{own_name(name).partition('[')[0]}"


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    state: State
    message: str = ""
    text: str = ""
    suite: str = ""
    hints: tuple[str, ...] = ()
    """How the path of its file may end, likeliest first."""
    unfinished: bool = False
    """It failed to start or to reach its end, so it may hold cases that have no result."""
    faults: Mapping[str, int] | None = None
    """What failed inside it, as ``case_faults`` counts that. By default its text tells."""


def add_case(cases: list[Case], case: Case) -> None:
    if len(cases) >= MAX_TESTS:
        raise ReportError(f"it lists more than {MAX_TESTS:,} tests; split the gate")
    cases.append(case)


@dataclass
class Inner:
    """The cases that one program reported."""

    cases: list[Case] = field(default_factory=list)
    unfinished: str = ""
    """The sign that it has more."""
    programs: set[str] = field(default_factory=set)
    """Its own cases that have cases."""
    singled_out: bool = False
    """It was told to run just this one case."""
    skipped: str = ""
    """Why it ran none of its cases, if it chose not to."""


@dataclass
class Report:
    cases: list[Case] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Signs that there are tests which it does not list."""
    programs: set[str] = field(default_factory=set)
    """The tests that have cases, each of which is named ``program::case``."""
    failed_programs: int = 0
    """How many tests failed as the harness counts them, if that may be its exit status."""
    steps: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Signs of failure that name no test, each with its number and the line that shows it."""

    def add(self, case: Case) -> None:
        add_case(self.cases, case)

    def extend(self, inner: Inner) -> None:
        self.programs |= inner.programs
        for case in inner.cases:
            self.add(case)

    def add_program(self, program: Case, inner: Inner | None, ending: str = "") -> None:
        """It is a test beside its cases only if they do not explain how it ended.

        ``ending`` is one that no failing case explains, such as a signal.
        """
        if inner and inner.skipped and program.state is State.PASSED:
            program, inner = replace(program, state=State.SKIPPED, message=inner.skipped), None
        elif inner and inner.singled_out:
            program, inner = _as_its_case(program, inner), None
        if inner is None or program.state not in (State.PASSED, State.FAILED, State.TIMEOUT):
            last = program.text[-1000:].strip().rpartition("\n")[2]
            unstarted = program.state is State.FAILED and _NOT_STARTED.search(last)
            self.add(replace(program, unfinished=True, message=last) if unstarted else program)
            return
        self.programs |= {program.name, *(f"{program.name}::{name}" for name in inner.programs)}
        has_failures = any(case.state in FAILURES for case in inner.cases)
        # The harness may want it to fail, as CTest does under WILL_FAIL.
        meant = has_failures and program.state is State.PASSED and not inner.unfinished
        for case in inner.cases:
            self.add(
                replace(
                    case,
                    name=f"{program.name}::{case.name}",
                    state=State.EXPECTED_FAILURE
                    if meant and case.state in FAILURES
                    else case.state,
                    suite=program.name,
                    hints=case.hints or program.hints,
                    unfinished=case.unfinished and not meant,
                )
            )
        if meant:
            self.add(program)
        elif inner.unfinished:
            state = State.FAILED if program.state is State.PASSED else program.state
            why = f"{inner.unfinished} ({ending})" if ending else inner.unfinished
            self.add(replace(program, state=state, message=why, unfinished=True, faults={}))
        elif program.state is not State.PASSED and (ending or not has_failures):
            # Its cases are compared by themselves, so their failures are not also its own.
            faults = {} if has_failures else program.faults
            self.add(replace(program, message=ending or program.message, faults=faults))


def _as_its_case(program: Case, inner: Inner) -> Case:
    """Exit 0 is all that a harness asks for, and a case that was skipped or cut short gives it."""
    for case in inner.cases[:1]:
        program = replace(program, hints=case.hints or program.hints)
        if program.state is State.PASSED and case.state is State.SKIPPED:
            return replace(program, state=State.SKIPPED, message=case.message)
        if program.state is State.PASSED and inner.unfinished:
            return replace(program, state=State.FAILED, message=inner.unfinished, text=case.text)
    return program


@dataclass
class Results:
    """One run's tests, each under a name of its own."""

    states: dict[str, State] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    confusable: set[str] = field(default_factory=set)
    """Failing tests whose name in the report is also that of a test that does not fail."""
    dormant: set[str] = field(default_factory=set)
    """Test functions that stand in the tree and are not in the report, as ``file::function``."""
    programs: set[str] = field(default_factory=set)
    """The tests that have cases. One that is not in ``states`` ended as its cases explain."""
    unfinished: set[str] = field(default_factory=set)
    """Failing tests that did not start, or did not reach their end."""
    faults: dict[str, dict[str, int]] = field(default_factory=dict)
    """What failed inside each failing test, unless that was just one unnamed thing."""
    steps: dict[str, int] = field(default_factory=dict)
    """Signs of failure that name no test, such as a failed recipe of Make, and their numbers.

    They are not in ``states``, since they matter only where a pull adds to them.
    """

    def packed(self) -> str:
        """Observations are parsed at every step of a qualification, and this is opened once."""
        files = [self.files.get(name, "") for name in self.states]
        sets = map(sorted, (self.confusable, self.dormant, self.programs, self.unfinished))
        columns = [*self.states], [*self.states.values()], files, self.messages, *sets
        text = json.dumps([*columns, self.faults, self.steps])
        return b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, packed: str) -> "Results":
        names, states, files, messages, *more = json.loads(zlib.decompress(b64decode(packed)))
        known = {state.value: state for state in State}
        results = cls(
            dict(zip(names, map(known.__getitem__, states), strict=True)),
            {name: file for name, file in zip(names, files, strict=True) if file},
            messages,
        )
        # Version 0.1.0 stored only the first two.
        more += [[]] * (6 - len(more))
        results.confusable, results.dormant = set(more[0]), set(more[1])
        results.programs, results.unfinished = set(more[2]), set(more[3])
        results.faults, results.steps = dict(more[4]), dict(more[5])
        return results
