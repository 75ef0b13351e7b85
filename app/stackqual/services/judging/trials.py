"""A qualification's gates, set up to look their evidence up. Nothing is judged or wanted."""

from stackqual.domain.facts import Facts
from stackqual.domain.preparation import Preparation
from stackqual.domain.trial import Trial, trial_of


def trials(facts: Facts) -> dict[str, Trial]:
    """For each gate that applies and has its builds."""
    if (policy := facts.policy) is None:
        return {}
    prepare = Preparation(facts, policy, policy.gates_for(facts.inputs.stack.changes), {})
    return {name: trial for name in prepare.gates if (trial := trial_of(prepare, name))}
