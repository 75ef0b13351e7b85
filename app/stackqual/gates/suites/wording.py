"""A suite's numbers, in a sentence."""

from stackqual.domain.coverage import not_ok
from stackqual.domain.reports import GateReport

_ENDINGS = {
    "failed": "failed",
    "retried": "passed only on a retry",
    "expected_failures": "expected to fail",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "unclear": "unclear",
}


def coverage(report: GateReport) -> str:
    """A test that is skipped on both sides counts as ``same``, so the counts cannot say ok."""
    detail = {key: n for key, n in report.detail.items() if isinstance(n, int)}
    others = [f"{detail[key]:,} {words}" for key, words in _ENDINGS.items() if detail[key]]
    ended = ", ".join([f"{detail['passed']:,} ok", *others])
    return f"{ended} of {detail['tests']:,}; against the baseline, {not_ok(report.counts)}"


def summary(detail: dict[str, int]) -> str:
    words = {
        "retried": "passed on a retry",
        "expected_failures": "expected to fail",
        "lost": "no longer run",
    }
    parts = [f"{detail['passed']:,} of {detail['tests']:,} passed"]
    for key, number in detail.items():
        if number and key not in ("tests", "passed", "still_failing"):
            parts.append(f"{number:,} {words.get(key, key)}")
            if key == "failed" and detail["still_failing"]:
                parts[-1] += f" ({detail['still_failing']:,} on the baseline too)"
    return ", ".join(parts)
