"""How much of a gate is ok, in a sentence that leaves no item out."""

from stackqual.domain.reports import Counts, GateReport
from stackqual.domain.transitions import Transition

_OK = (Transition.FIXED, Transition.CHANGED, Transition.SAME)
"""A flaky item is not ok, even if its last attempt was. Nor is a waived one."""

_NOT_OK = (
    *(Transition.REGRESSED, Transition.WORSENED, Transition.FLAKY),
    *(Transition.STILL_FAILING, Transition.UNKNOWN),
)
_TESTS = {
    "failed": "failed",
    "retried": "passed only on a retry",
    "expected_failures": "expected to fail",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "unclear": "unclear",
}


def of_items(counts: Counts) -> str:
    """``2,645 ok, 40 still failing, 0 unknown of 2,685``"""
    ok = sum(getattr(counts, kind) for kind in _OK)
    return f"{ok:,} ok, {_not_ok(counts)} of {counts.total:,}"


def of_tests(report: GateReport) -> str:
    """A test that is skipped on both sides counts as ``same``, so the counts cannot say ok."""
    detail = {key: n for key, n in report.detail.items() if isinstance(n, int)}
    others = [f"{detail[key]:,} {words}" for key, words in _TESTS.items() if detail[key]]
    ended = ", ".join([f"{detail['passed']:,} ok", *others])
    return f"{ended} of {detail['tests']:,}; against the baseline, {_not_ok(report.counts)}"


def _not_ok(counts: Counts) -> str:
    return ", ".join(
        f"{number:,} {kind.replace('_', ' ')}"
        for kind in _NOT_OK
        if (number := getattr(counts, kind)) or kind is Transition.UNKNOWN
    )
