from tests.support.faults.strikes import KINDS
from tests.support.faults.trial import trial


def test_every_delivery_ends_as_it_would_undisturbed_whichever_part_dies(project):
    outcome = trial(project, seed=1, faults=len(KINDS), gap=1.5)
    assert outcome.problems == []
    assert set(outcome.faults) == set(KINDS)
    assert set(outcome.verdicts) == {"pass", "fail", "inconclusive"}
    assert outcome.late_items > 0
