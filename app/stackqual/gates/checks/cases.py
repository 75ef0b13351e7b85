"""Test cases: as a report lists them, and as an observation keeps them."""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from enum import StrEnum

MAX_TESTS = 500_000
MAX_TEXT = 64 << 10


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
GRAVITY = {state: rank for rank, state in enumerate(State)}
"""The gravest comes first."""


def own_name(name: str) -> str:
    """A test's name without its suite, class or folder."""
    head, bracket, parameters = name.partition("[")
    return head.rpartition("::")[2].rpartition("/")[2].strip() + bracket + parameters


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


@dataclass
class Report:
    cases: list[Case] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Signs that there are tests which it does not list."""

    def add(self, case: Case) -> None:
        if len(self.cases) >= MAX_TESTS:
            raise ReportError(f"it lists more than {MAX_TESTS:,} tests; split the gate")
        self.cases.append(case)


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

    def packed(self) -> str:
        """Observations are parsed at every step of a qualification, and this is opened once."""
        files = [self.files.get(name, "") for name in self.states]
        sets = sorted(self.confusable), sorted(self.dormant)
        columns = [*self.states], [*self.states.values()], files, self.messages, *sets
        return b64encode(zlib.compress(json.dumps(columns).encode())).decode()

    @classmethod
    def unpacked(cls, packed: str) -> "Results":
        names, states, files, messages, *sets = json.loads(zlib.decompress(b64decode(packed)))
        known = {state.value: state for state in State}
        return cls(
            dict(zip(names, map(known.__getitem__, states), strict=True)),
            {name: file for name, file in zip(names, files, strict=True) if file},
            messages,
            *map(set, sets),
        )
