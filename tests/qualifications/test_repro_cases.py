"""What a gate's result shows of one item that it does not list."""

import pytest

from stackqual.core.gate_context import GateResult
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts, ItemReport, Outcome
from stackqual.qualifications.experiment import ReproCase, gate_outcome


def failing(path, **counts):
    items = [ItemReport(path=path, transition="regressed", message="no")]
    return GateResult(Outcome.FAIL, "", counts=ItemCounts(**counts), items=items)


def stopped(code):
    return GateResult(Outcome.NOT_RUN, "", [Reason(code=code, message="why", next_step="")])


@pytest.mark.parametrize(
    ("result", "showing"),
    [
        (failing("other", total=9, regressed=1), "works"),
        (failing("other", total=9, regressed=5), "unknown"),
        (failing("(the whole run)", total=9), "unknown"),
        (failing("unit"), "unknown"),
        (stopped(Code.BUILD_FAILED), "unknown"),
        (stopped(Code.INFRASTRUCTURE), "fault"),
    ],
)
def test_silence_means_that_it_works_only_if_all_failures_are_listed(result, showing):
    assert gate_outcome(ReproCase(gate="unit", item="mine"), result).showing == showing
