"""Runs one attempt of a benchmark: enough rounds of both sides for a confidence interval.

A round runs each side once. This module also reads the named values that a run reports, and
computes the intervals that ``comparison`` judges.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate, count
from math import ceil, comb, inf, log2, nan
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from stackqual.core.observations import Status
from stackqual.core.records import Record
from stackqual.core.sources import printable
from stackqual.core.text import cut
from stackqual.gates.files import regular_size

SideName = Literal["baseline", "candidate"]
SIDES: tuple[SideName, ...] = ("baseline", "candidate")

ValueFormat = Literal["values", "google-benchmark", "hyperfine", "pytest-benchmark"]
MOST_BYTES, _MOST_NAMES, _LONGEST_NAME = 4 << 20, 1000, 300
_MOST_PYTEST_BYTES = 128 << 20
"""pytest-benchmark writes the time of every call, which can be megabytes for one fast test."""
STEADY_SPREAD = 0.001
"""Counts are steady if those of each side differ by no more than this fraction."""
NO_VALUE = "reported no value"
_FIGURE = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}

# Values must lie between these bounds, so that the ratio of any two is finite.
_MIN_VALUE, _MAX_VALUE = 1e-100, 1e100


class Absence(NamedTuple):
    """A skip or an error that a benchmark reported in place of a value."""

    kind: Literal["skipped", "error"]
    why: str

    def __str__(self) -> str:
        what = "is skipped" if self.kind == "skipped" else "reports an error"
        return f"{what} ({self.why})" if self.why else what


class Value(NamedTuple):
    number: float
    unit: str
    absence: Absence | None = None


class UnreadableValuesError(Exception):
    """A run's values cannot be read. The message completes "The benchmark ..."."""


class BenchmarkFailure(Record):
    status: Status
    message: str
    uncounted: bool = Field(False, exclude_if=lambda uncounted: not uncounted)
    """Whether the command works, and only counting its instructions failed."""


RunValues = dict[str, Value] | BenchmarkFailure
"""The result of one run on one side."""


class Series(Record):
    """The values of one measurement on one side, over the rounds of one attempt."""

    units: tuple[str, ...]
    samples: tuple[float | None, ...]
    unusable: str | None = None
    """The first reported value that is not a positive number."""
    absence: Absence | None = Field(None, exclude_if=lambda absence: absence is None)
    """The first skip or error that was reported."""
    always_absent: bool = Field(False, exclude_if=lambda always: not always)
    """Whether every round reported that same kind of absence."""


class BenchmarkAttempt(Record):
    """The rounds of one attempt, as stored in an observation's ``detail``."""

    rounds: int
    """How many rounds both sides finished. Warm-up rounds count only if the attempt failed."""
    series: dict[SideName, dict[str, Series]] = Field(default_factory=dict)
    failures: dict[SideName, BenchmarkFailure] = Field(default_factory=dict)
    counter: str | None = Field(None, exclude_if=lambda counter: counter is None)
    """The program that counted the instructions of both sides, and its version."""

    def renamed(self, old: str, new: str) -> "BenchmarkAttempt":
        """A copy of an attempt that has a single measurement, with that measurement renamed."""
        series = {side: {new: named[old]} for side, named in self.series.items()}
        return self.model_copy(update={"series": series})


class Interval(NamedTuple):
    low: float
    high: float


_RunRound = Callable[[tuple[SideName, ...]], dict[SideName, RunValues]]
"""Runs each side once, in the given order."""


class _GoogleEntry(BaseModel):
    name: str
    family_index: int = 0
    per_family_instance_index: int = 0
    run_name: str | None = None
    aggregate_name: str | None = None
    real_time: float = nan
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class _GoogleReport(BaseModel):
    benchmarks: list[_GoogleEntry]


class _HyperfineResult(BaseModel):
    command: str
    median: float
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _HyperfineReport(BaseModel):
    results: list[_HyperfineResult]


class _PytestStats(BaseModel):
    median: float


class _PytestEntry(BaseModel):
    fullname: str
    stats: _PytestStats


class _PytestReport(BaseModel):
    benchmarks: list[_PytestEntry]


_Report = TypeVar("_Report", bound=BaseModel)


def run_attempt(
    run: _RunRound, warmup: int, repeats: int, confidence: float, *, counts: bool = False
) -> BenchmarkAttempt:
    """Run rounds until there are enough for a confidence interval, or until a run fails.

    The order alternates (AB, BA, AB, ...), so that neither going first nor a steady drift favours a
    side. If the values are ``counts`` and they are steady, ``repeats`` rounds are enough.
    """
    taken: dict[SideName, list[dict[str, Value]]] = {side: [] for side in SIDES}
    names: set[str] = set()
    for number in count():
        readings = run(SIDES[::-1] if number % 2 else SIDES)
        failures = {
            side: got for side, got in readings.items() if isinstance(got, BenchmarkFailure)
        }
        for side, got in readings.items():
            if isinstance(got, dict) and number >= warmup:
                taken[side].append(got)
                names.update(got)
        if len(names) > 2 * _MOST_NAMES:
            changing = BenchmarkFailure(
                status=Status.FAILED, message="reported other names in each run"
            )
            failures = dict.fromkeys(SIDES, changing)
        if failures:
            return BenchmarkAttempt(rounds=number, failures=failures)
        rounds = len(taken["baseline"])
        needed = fewest_samples(risk_of(confidence, len(names) or 1, attempt=1))
        enough = rounds >= needed or (counts and all(map(_is_steady, taken.values())))
        if enough and rounds >= repeats and rounds % 2 == 0:
            break
    return BenchmarkAttempt(rounds=rounds, series={side: _by_name(taken[side]) for side in SIDES})


def read_values(path: Path, form: ValueFormat) -> dict[str, Value]:
    """Read the values that one run wrote, by name."""
    size = regular_size(path) or 0
    most = _MOST_PYTEST_BYTES if form == "pytest-benchmark" else MOST_BYTES
    if size > most:
        raise UnreadableValuesError(f"reported more than {most >> 20} MiB")
    try:
        text = path.read_text(encoding="utf-8-sig") if size else ""
    except UnicodeDecodeError as error:
        raise UnreadableValuesError(
            f"reported text that is not UTF-8 (at byte {error.start})"
        ) from error
    read = {
        "values": _read_lines,
        "google-benchmark": _read_google_benchmark,
        "hyperfine": _read_hyperfine,
        "pytest-benchmark": _read_pytest_benchmark,
    }[form]
    values = read(text) if text.strip() else {}
    if not values:
        raise UnreadableValuesError(NO_VALUE)
    if len(values) > _MOST_NAMES:
        raise UnreadableValuesError(f"reported more than {_MOST_NAMES:,} names")
    for word in (word for name, value in values.items() for word in (name, value.unit)):
        if len(word) > _LONGEST_NAME:
            raise UnreadableValuesError(
                f"reported {word[:40]!r}, longer than {_LONGEST_NAME} characters"
            )
        if not word.isprintable():
            raise UnreadableValuesError(f"reported {word[:40]!r}, which is not printable")
    return values


def risk_of(confidence: float, names: int, attempt: int) -> float:
    """The allowed probability that one interval of this attempt misses the true value.

    Over all names and all attempts, these risks add up to ``1 - confidence``. Neither many names
    nor rerunning until the result looks good can make a wrong answer more likely than that.
    """
    return (1 - confidence) / (names * attempt * (attempt + 1))


def fewest_samples(risk: float) -> int:
    """The fewest samples whose whole range contains the true median with at most this risk."""
    return ceil(log2(2 / risk))


def median_interval(samples: Sequence[float], risk: float) -> Interval:
    """The sign test's confidence interval for the median of positive samples.

    It assumes nothing about the distribution of the noise.
    """
    rank = _rank(len(samples), risk)
    ordered = sorted(samples)
    return Interval(ordered[rank - 1], ordered[-rank]) if rank else Interval(0, inf)


def count_interval(samples: Sequence[float], risk: float) -> Interval:
    """The sign test's interval, or the range of steady counts that are too few for that test."""
    if _rank(len(samples), risk):
        return median_interval(samples, risk)
    return Interval(min(samples), max(samples))


def _is_steady(rounds: list[dict[str, Value]]) -> bool:
    counts = [value.number for values in rounds for value in values.values()]
    return bool(counts) and max(counts) <= min(counts) * (1 + STEADY_SPREAD)


def _read_lines(text: str) -> dict[str, Value]:
    """Read lines of ``NAME VALUE [UNIT]``.

    An unreadable line is an error and is never skipped, because it could be the one that regressed.
    """
    values = {}
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        if (value := _value(words[1:])) is None:
            problem = "which is not NAME VALUE [UNIT], as in 'gemm 4326.5 TOPS'"
            raise UnreadableValuesError(
                f"reported {line.strip()[:80]!r} on line {number}, {problem}"
            )
        name = words[0].removesuffix(":") or words[0]
        if name in values:
            raise UnreadableValuesError(f"reported {name[:80]!r} a second time on line {number}")
        values[name] = value
        if len(values) > _MOST_NAMES:
            break
    return values


def _value(words: list[str]) -> Value | None:
    try:
        figure, unit = words if len(words) == 2 else (*words, "")
        # In "gemm 1024 5.3" or "gemm 4 326", the first number is not the value.
        return None if _FIGURE.fullmatch(unit) else Value(float(figure), unit)
    except ValueError:
        return None


def _read_google_benchmark(text: str) -> dict[str, Value]:
    """Read each benchmark's real time, which is the median if it has repetitions."""
    report = _parsed(text, _GoogleReport, "Google Benchmark")
    entries = defaultdict(list)
    for entry in report.benchmarks:
        if entry.aggregate_name in (None, "median"):
            entries[entry.run_name or entry.name].append(entry)
    for name, runs in entries.items():
        # If these were treated as repetitions, the median could hide one that regressed.
        if len({(run.family_index, run.per_family_instance_index) for run in runs}) > 1:
            raise UnreadableValuesError(f"reported several benchmarks named {name[:80]!r}")
    return {name: _median_time(runs) for name, runs in entries.items()}


def _median_time(runs: list[_GoogleEntry]) -> Value:
    if failed := [run.error_message for run in runs if run.error_occurred]:
        return Value(nan, "ns", Absence("error", printable(cut(failed[0], _LONGEST_NAME))))
    if skipped := [run.skip_message for run in runs if run.skipped]:
        return Value(nan, "ns", Absence("skipped", printable(cut(skipped[0], _LONGEST_NAME))))
    if not all(run.real_time > 0 for run in runs):
        return Value(nan, "ns")
    return Value(median(run.real_time * _NANOSECONDS[run.time_unit] for run in runs), "ns")


def _read_hyperfine(text: str) -> dict[str, Value]:
    """Read each command's median time."""
    results = _parsed(text, _HyperfineReport, "hyperfine").results
    uses = Counter(result.command for result in results)
    named = []
    for result in results:
        name, value = result.command, Value(result.median, "s")
        # A parameter that only --prepare or --setup uses does not show in the command.
        if uses[name] > 1 and result.parameters:
            name += f" ({', '.join(map(' = '.join, sorted(result.parameters.items())))})"
        # With --ignore-failure, hyperfine also times the runs that failed, which are often fast.
        if failed := [code for code in result.exit_codes if code != 0]:
            why = "killed by a signal" if failed[0] is None else f"exit {failed[0]}"
            value = Value(nan, "s", Absence("error", why))
        named.append((printable(" ".join(name.split())), value))  # A command may have many lines.
    return _unique(named, "; give each its own --command-name")


def _read_pytest_benchmark(text: str) -> dict[str, Value]:
    """Read each test's median time. The full name has the test's file, class and parameters."""
    entries = _parsed(text, _PytestReport, "pytest-benchmark").benchmarks
    return _unique((one.fullname, Value(one.stats.median * 1e9, "ns")) for one in entries)


def _parsed(text: str, model: type[_Report], tool: str) -> _Report:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise UnreadableValuesError(f"did not report {tool}'s JSON ({problem})") from error


def _unique(named: Iterable[tuple[str, Value]], advice: str = "") -> dict[str, Value]:
    """Refuse a repeated name, because the value that it would replace could be a regression."""
    values = {}
    for name, value in named:
        if name in values:
            raise UnreadableValuesError(f"reported several benchmarks named {name[:80]!r}{advice}")
        values[name] = value
    return values


@cache
def _rank(size: int, risk: float) -> int:
    """The rank of the interval's ends.

    This is the largest k for which the chance that fewer than k samples fall on either side of the
    median is at most ``risk``.
    """
    tails = accumulate(comb(size, k) for k in range(size + 1))
    return next(k for k, tail in enumerate(tails) if 2 * tail / 2**size > risk)


def _by_name(rounds: list[dict[str, Value]]) -> dict[str, Series]:
    names = dict.fromkeys(name for values in rounds for name in values)
    return {name: _series([values.get(name) for values in rounds]) for name in names}


def _series(values: list[Value | None]) -> Series:
    samples = [v.number if v and _MIN_VALUE < v.number < _MAX_VALUE else None for v in values]
    unusable = (v for v, sample in zip(values, samples, strict=True) if v and sample is None)
    absences = [value.absence for value in values if value and value.absence]
    return Series(
        units=tuple(dict.fromkeys(value.unit for value in values if value))[:2],
        samples=tuple(samples),
        unusable=next((f"{value.number:g}" for value in unusable), None),
        absence=next(iter(absences), None),
        always_absent=len(absences) == len(values) and len({one.kind for one in absences}) == 1,
    )
