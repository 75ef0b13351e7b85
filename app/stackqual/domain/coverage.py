"""How much of a gate is ok, in a sentence that leaves no item out."""

from stackqual.domain.reports import Counts
from stackqual.domain.transitions import Transition

_OK = (Transition.FIXED, Transition.CHANGED, Transition.SAME)
"""A flaky item is not ok, even if its last attempt was. Nor is a waived one."""

_NOT_OK = (
    *(Transition.REGRESSED, Transition.WORSENED, Transition.FLAKY),
    *(Transition.STILL_FAILING, Transition.UNKNOWN),
)


def of_items(counts: Counts) -> str:
    """``2,645 ok, 40 still failing, 0 unknown of 2,685``"""
    ok = sum(getattr(counts, kind) for kind in _OK)
    return f"{ok:,} ok, {not_ok(counts)} of {counts.total:,}"


def not_ok(counts: Counts) -> str:
    return ", ".join(
        f"{number:,} {kind.replace('_', ' ')}"
        for kind in _NOT_OK
        if (number := getattr(counts, kind)) or kind is Transition.UNKNOWN
    )
