"""What one run of one item showed, and what the runs on both sides mean together."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import gt
from pathlib import Path
from typing import Any, Protocol


class Status(StrEnum):
    """How a run ended, from best to worst."""

    OK = "ok"
    REFUSED = "refused"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    WRONG = "wrong"


_SEVERITY = {status: rank for rank, status in enumerate(Status)}


@dataclass(frozen=True, slots=True)
class Observation:
    """What one run of one item on one side showed."""

    __pydantic_config__ = {"json_schema_serialization_defaults_required": True}  # noqa: RUF012

    status: Status
    message: str = ""
    output: str | None = None
    """The output's digest, or null if the output was empty."""
    log: str | None = None
    seconds: float = 0
    peak_memory: int = 0
    defects: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Each check that failed, with measures of how badly. Larger is worse."""
    blobs: Mapping[str, str] = field(default_factory=dict)
    """The files that were saved for a later step or a reviewer, by name."""
    detail: Mapping[str, Any] = field(default_factory=dict)
    rerun: str | None = None
    """The rerun request that this attempt answers, or the candidate that it was made for."""
    host: str = field(default="", compare=False)
    """The host that made the run. It does not affect whether the result is reused."""
    environment: str = field(default="", compare=False)
    """The id of the environment that the worker was verified to have just before the run."""

    @property
    def ok(self) -> bool:
        return self.status is Status.OK


Attempts = Mapping[int, Observation]
"""One item's observations under one recipe, numbered from 1."""
Runs = Sequence[Observation]


class Transition(StrEnum):
    """How an item's result changed from the baseline to the candidate, most serious first."""

    REGRESSED = "regressed"
    WORSENED = "worsened"
    FLAKY = "flaky"
    UNKNOWN = "unknown"
    STILL_FAILING = "still_failing"
    NOISY = "noisy"
    FIXED = "fixed"
    CHANGED = "changed"
    SAME = "same"


WORSE = (Transition.REGRESSED, Transition.WORSENED)


class Blobs(Protocol):
    """The blob store as executors see it: content that is addressed by its SHA-256."""

    def put(self, content: bytes) -> str: ...

    def put_file(self, path: Path) -> str: ...

    def path(self, digest: str) -> Path:
        """A local file with that content. It must not be written to."""

    def expect(self, digests: Iterable[str]) -> None:
        """Announce that these blobs will be read in about this order, so they can be prefetched."""


def worse(before: Observation, after: Observation) -> bool:
    """Whether ``after`` has a worse status, lost its output, or has a new or larger defect."""
    if before.status is not after.status:
        return _SEVERITY[after.status] > _SEVERITY[before.status]
    # An empty item may give an empty output, unless it gave one before.
    if after.ok and after.output is None and before.output is not None:
        return True
    old, new = before.detail.get("places"), after.detail.get("places")
    if old and new and old != new and any(map(gt, _unpacked(new), _unpacked(old))):
        return True
    return any(
        check not in before.defects
        or any(new > old for old, new in zip(before.defects[check], size, strict=False))
        for check, size in after.defects.items()
    )


def packed_places(weights: bytes) -> str:
    """Encode how wrong an output is at each place, for an observation's ``detail["places"]``.

    A run is worse if any weight grew, so fixing one place does not excuse breaking another.
    """
    return b64encode(zlib.compress(weights)).decode()


def _unpacked(places: str) -> bytes:
    return zlib.decompress(b64decode(places))


def is_suspect(baseline: Runs, candidate: Runs) -> bool:
    """Whether the item seems to have regressed, or a slow machine may have failed its baseline."""
    return _any_worse(baseline, candidate) or any(run.status is Status.TIMEOUT for run in baseline)


def needs_excuse(baseline: Runs, candidate: Runs) -> bool:
    """Whether the candidate fails, and only a failure of the baseline could excuse that.

    Only the baseline's first attempt is considered, so the answer stays the same as more arrive.
    """
    return bool(baseline) and not baseline[0].ok and not all(run.ok for run in candidate)


def is_fixed(baseline: Runs, candidate: Runs) -> bool:
    """Whether the item is always ok on the candidate, and never on the baseline."""
    return all(run.ok for run in candidate) and not any(run.ok for run in baseline)


def same_outcomes(baseline: Runs, candidate: Runs) -> bool:
    """Whether the baseline is as flaky as the candidate, and in the same ways."""
    alike = {run.status for run in baseline} == {run.status for run in candidate}
    return alike and all(_also_on_baseline(baseline, after) for after in candidate)


def transition(baseline: Runs, candidate: Runs) -> Transition:
    """Classify an item by its runs on both sides.

    Every attempt counts, so rerunning a failure until it passes gives ``flaky`` and never a pass.
    """
    if not baseline or not candidate:
        return Transition.UNKNOWN
    worked = any(run.ok for run in baseline)
    if _any_worse(baseline, candidate):
        repeats = all(
            _any_worse(baseline, [after]) and not _also_on_baseline(baseline, after)
            for after in candidate
        )
        if not repeats:
            return Transition.FLAKY
        return Transition.REGRESSED if worked else Transition.WORSENED
    if not all(run.ok for run in candidate):
        return Transition.STILL_FAILING
    if not worked:
        return Transition.FIXED
    outputs = {run.output for run in (*baseline, *candidate) if run.ok}
    return Transition.SAME if len(outputs) == 1 else Transition.CHANGED


def _any_worse(baseline: Runs, candidate: Runs) -> bool:
    return any(worse(before, after) for before in baseline for after in candidate)


def _also_on_baseline(baseline: Runs, after: Observation) -> bool:
    return any(before.status is after.status and not worse(before, after) for before in baseline)
