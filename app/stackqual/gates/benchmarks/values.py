"""Reads the named values that one run of a benchmark reports."""

import re
from collections import defaultdict
from collections.abc import Callable
from math import nan
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from stackqual.domain.sources import shown
from stackqual.domain.wording import cut
from stackqual.gates.files import regular_size

Format = Literal["values", "google-benchmark"]
MOST_BYTES, MOST_NAMES, LONGEST_NAME = 4 << 20, 1000, 300
NO_VALUE = "reported no value"
_FIGURE = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


class Absence(NamedTuple):
    """Why a benchmark that ran has no value, in its own words."""

    kind: Literal["skipped", "error"]
    why: str

    def __str__(self) -> str:
        what = "is skipped" if self.kind == "skipped" else "reports an error"
        return f"{what} ({self.why})" if self.why else what


class Value(NamedTuple):
    number: float
    unit: str
    absence: Absence | None = None


class UnreadableError(Exception):
    """Its message completes "The benchmark ..."."""


def read_values(path: Path, form: Format) -> dict[str, Value]:
    size = regular_size(path) or 0
    if size > MOST_BYTES:
        raise UnreadableError(f"reported more than {MOST_BYTES >> 20} MiB")
    try:
        text = path.read_text(encoding="utf-8-sig") if size else ""
    except UnicodeDecodeError as error:
        raise UnreadableError(f"reported text that is not UTF-8 (at byte {error.start})") from error
    values = _READERS[form](text) if text.strip() else {}
    if not values:
        raise UnreadableError(NO_VALUE)
    if len(values) > MOST_NAMES:
        raise UnreadableError(f"reported more than {MOST_NAMES:,} names")
    for word in (word for name, value in values.items() for word in (name, value.unit)):
        if len(word) > LONGEST_NAME:
            raise UnreadableError(f"reported {word[:40]!r}, longer than {LONGEST_NAME} characters")
        if not word.isprintable():
            raise UnreadableError(f"reported {word[:40]!r}, which is not printable")
    return values


def _lines(text: str) -> dict[str, Value]:
    """No line is skipped for being unreadable: it could be the one that regressed."""
    values = {}
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        if (value := _value(words[1:])) is None:
            problem = "which is not NAME VALUE [UNIT], as in 'gemm 4326.5 TOPS'"
            raise UnreadableError(f"reported {line.strip()[:80]!r} on line {number}, {problem}")
        name = words[0].removesuffix(":") or words[0]
        if name in values:
            raise UnreadableError(f"reported {name[:80]!r} a second time on line {number}")
        values[name] = value
        if len(values) > MOST_NAMES:
            break
    return values


def _value(words: list[str]) -> Value | None:
    try:
        figure, unit = words if len(words) == 2 else (*words, "")
        # In "gemm 1024 5.3" or "gemm 4 326", the first number is not the value.
        return None if _FIGURE.fullmatch(unit) else Value(float(figure), unit)
    except ValueError:
        return None


class _Entry(BaseModel):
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


class _Report(BaseModel):
    benchmarks: list[_Entry]


def _google_benchmark(text: str) -> dict[str, Value]:
    """Each benchmark's real time; of repetitions, the median."""
    try:
        report = _Report.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise UnreadableError(f"did not report Google Benchmark's JSON ({problem})") from error
    entries = defaultdict(list)
    for entry in report.benchmarks:
        if entry.aggregate_name in (None, "median"):
            entries[entry.run_name or entry.name].append(entry)
    for name, runs in entries.items():
        # Taken for repetitions, the others would outvote one that regressed.
        if len({(run.family_index, run.per_family_instance_index) for run in runs}) > 1:
            raise UnreadableError(f"reported several benchmarks named {name[:80]!r}")
    return {name: _time(runs) for name, runs in entries.items()}


def _time(runs: list[_Entry]) -> Value:
    if failed := [run.error_message for run in runs if run.error_occurred]:
        return Value(nan, "ns", Absence("error", shown(cut(failed[0], LONGEST_NAME))))
    if skipped := [run.skip_message for run in runs if run.skipped]:
        return Value(nan, "ns", Absence("skipped", shown(cut(skipped[0], LONGEST_NAME))))
    if not all(run.real_time > 0 for run in runs):
        return Value(nan, "ns")
    return Value(median(run.real_time * _NANOSECONDS[run.time_unit] for run in runs), "ns")


_READERS: dict[Format, Callable[[str], dict[str, Value]]] = {
    "values": _lines,
    "google-benchmark": _google_benchmark,
}
