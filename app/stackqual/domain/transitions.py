"""From an item's runs on both sides to what it counts as."""

from collections.abc import Sequence
from enum import StrEnum

from stackqual.domain.observations import HARM, Observation, Status

Runs = Sequence[Observation]


class Transition(StrEnum):
    """In the order in which a reviewer wants to see them."""

    REGRESSED = "regressed"
    WORSENED = "worsened"
    FLAKY = "flaky"
    UNKNOWN = "unknown"
    STILL_FAILING = "still_failing"
    FIXED = "fixed"
    CHANGED = "changed"
    SAME = "same"


WORSE = (Transition.REGRESSED, Transition.WORSENED)


def worse(before: Observation, after: Observation) -> bool:
    if before.status is not after.status:
        return HARM[after.status] > HARM[before.status]
    # An empty item may give an empty output, unless it gave one before.
    if after.ok and after.output is None and before.output is not None:
        return True
    return any(
        check not in before.defects
        or any(new > old for old, new in zip(before.defects[check], size, strict=False))
        for check, size in after.defects.items()
    )


def _any_worse(baseline: Runs, candidate: Runs) -> bool:
    return any(worse(before, after) for before in baseline for after in candidate)


def _shown_by(baseline: Runs, after: Observation) -> bool:
    return any(before.status is after.status and not worse(before, after) for before in baseline)


def is_suspect(baseline: Runs, candidate: Runs) -> bool:
    """A would-be regression, or a baseline that a slow machine may have failed."""
    return _any_worse(baseline, candidate) or any(run.status is Status.TIMEOUT for run in baseline)


def needs_excuse(baseline: Runs, candidate: Runs) -> bool:
    """Only the baseline's first attempt is asked, so the answer holds while more come in."""
    return bool(baseline) and not baseline[0].ok and not all(run.ok for run in candidate)


def same_outcomes(baseline: Runs, candidate: Runs) -> bool:
    """Whether the baseline is as unsteady as the candidate, and in the same ways."""
    alike = {run.status for run in baseline} == {run.status for run in candidate}
    return alike and all(_shown_by(baseline, after) for after in candidate)


def transition(baseline: Runs, candidate: Runs) -> Transition:
    """Every attempt counts, so rerunning until green gives ``flaky`` and never a pass."""
    if not baseline or not candidate:
        return Transition.UNKNOWN
    worked = any(run.ok for run in baseline)
    if _any_worse(baseline, candidate):
        repeats = all(
            _any_worse(baseline, [after]) and not _shown_by(baseline, after) for after in candidate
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
