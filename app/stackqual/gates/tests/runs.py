"""Reads the stored runs of a suite, and caches their results and comparisons."""

from collections.abc import Sequence
from functools import lru_cache

from stackqual.core.observations import Observation
from stackqual.core.stack import Change, every_file
from stackqual.gates.formats.test_reports.cases import Results
from stackqual.gates.tests.comparison import SuiteAttempt, SuiteComparison, compare

ABNORMAL, PARTIAL = "abnormal", "partial"
"""The values of a run's ``trouble``.

``ABNORMAL`` means that its tests do not explain how it ended, and ``PARTIAL`` that some tests may
be missing from its report.
"""


def trouble_of(run: Observation) -> str | None:
    """Returns ``ABNORMAL``, ``PARTIAL``, or None for a complete run."""
    trouble: str | None = run.detail["trouble"]
    return trouble


def compare_runs(
    baseline: Sequence[Observation], candidate: Sequence[Observation], changes: Sequence[Change]
) -> SuiteComparison:
    changes = every_file(changes)
    changed = frozenset(change.path for change in changes)
    deleted = frozenset(change.path for change in changes if change.status == "deleted")
    return _compare_cached(
        tuple(map(_key, baseline)), tuple(map(_key, candidate)), changed, deleted
    )


def attempt_of(run: Observation) -> SuiteAttempt:
    return _attempt(*_key(run))


def _key(run: Observation) -> tuple[str, bool]:
    return run.detail["tests"], trouble_of(run) is None


@lru_cache(maxsize=4)
def _attempt(packed: str, complete: bool) -> SuiteAttempt:
    return SuiteAttempt(Results.unpacked(packed), complete)


@lru_cache(maxsize=8)
def _compare_cached(
    baseline: tuple[tuple[str, bool], ...],
    candidate: tuple[tuple[str, bool], ...],
    changed: frozenset[str],
    deleted: frozenset[str],
) -> SuiteComparison:
    """Caches ``compare``, because a finished gate is assessed again as other gates progress."""
    before, after = ([_attempt(*key) for key in side] for side in (baseline, candidate))
    return compare(before, after, changed, deleted)
