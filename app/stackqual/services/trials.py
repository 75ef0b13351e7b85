"""A qualification's gates, set up to look their evidence up. Nothing is judged or wanted."""

from stackqual.domain.builds import Built
from stackqual.domain.facts import Facts
from stackqual.domain.ledger import Ledger
from stackqual.domain.preparation import Answer, Preparation
from stackqual.domain.trial import Trial


def trials(facts: Facts) -> dict[str, Trial]:
    """Of the candidate alone, for each gate that applies and has its builds."""
    inputs, policy, stack = facts.inputs, facts.policy, facts.inputs.stack
    if policy is None or stack.candidate is None:
        return {}
    gates = {name: gate for name, gate in policy.gates.items() if gate.touched(stack.changes)}
    prepare, found = Preparation(facts, policy, gates, {}), {}
    for name, gate in gates.items():
        if gate.attested:
            continue
        build, corpus = policy.build_of(gate), gate.corpus_name
        environment = prepare.environment(gate).value
        candidate = prepare.build(build, inputs.checked_out(stack.candidate.tree)).value
        base = prepare.build(build, inputs.reference_tree).value if gate.needs_base else None
        if environment and candidate and (base or not gate.needs_base):
            found[name] = Trial(
                name=name,
                gate=gate,
                ledger=Ledger(facts, {}, name, gate.worker),
                environment=environment,
                candidate=candidate,
                baseline=None,
                base=base,
                items=(prepare.items(corpus, gate.worker).value if corpus else None) or (),
                changed=tuple(change.path for change in gate.touched(stack.changes)),
                stack=stack,
                overlaid=Answer[Built],
            )
    return found
