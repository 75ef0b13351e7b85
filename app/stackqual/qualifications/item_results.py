"""Every item's result on a qualification's candidate, as it was when its gate was judged.

Observations are shared, so later qualifications add attempts to them. A listed item was stored with
the attempts that counted. Any other item gave the same result in each attempt that counted, so
its first attempt is used.
"""

import sys
from collections.abc import Sequence

from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.facts import Facts
from stackqual.core.gate_context import GateContext, context_for
from stackqual.core.observations import Transition
from stackqual.core.preparation import Preparation
from stackqual.core.reasons import Code
from stackqual.core.references import ItemResults, place
from stackqual.core.reports import GateReport, ItemReport, Judgement
from stackqual.db import qualifications
from stackqual.db.tables import QualificationRow
from stackqual.gates.kind import as_kind
from stackqual.qualifications.advance import facts_of


class ItemResultReader:
    """Reads the item results of one qualification, within one transaction."""

    def __init__(self, context: Context, session: Session, row: QualificationRow) -> None:
        self._session, self._id = session, row.id
        self._contexts = gate_contexts(facts_of(context, session, row))

    def listed(self, gate: GateReport) -> list[ItemReport]:
        """All the items that the gate lists, which are the exceptional ones."""
        return qualifications.gate_items(self._session, self._id, gate.name, limit=sys.maxsize)

    def of(
        self, gate: GateReport, listed: Sequence[ItemReport] | None = None
    ) -> ItemResults | None:
        """The gate's results, or None if it has no items or tests or has not been judged."""
        context = self._contexts.get(gate.name) if gate.counts.total else None
        if context is None:
            return None
        items = self.listed(gate) if listed is None else listed
        by_place = {place(item.path, item.cell): item for item in items}
        return as_kind(context.gate).item_results(context, gate, by_place)


def without_harmless(
    judgement: Judgement, gate: str, items: Sequence[ItemReport]
) -> list[ItemReport]:
    """The listed items that failed, or that could not be judged.

    Noisy items are among them only if noise keeps the gate from passing. That is so for all of a
    gate's noisy items or for none, and the reason names the first hundred.
    """
    about = (one for one in (*judgement.reasons, *judgement.notes) if one.gate == gate)
    named = {path for one in about if one.code is Code.FLAKY for path in one.files}
    harmless = {Transition.FIXED, Transition.CHANGED}
    if not any(item.transition is Transition.NOISY and item.path in named for item in items):
        harmless.add(Transition.NOISY)
    return [item for item in items if item.transition not in harmless]


def gate_contexts(facts: Facts) -> dict[str, GateContext]:
    """The context of each gate that applies and has its builds, for looking up stored evidence.

    Nothing is judged, and no job is queued.
    """
    if (policy := facts.policy) is None:
        return {}
    prepare = Preparation(facts, policy, policy.gates_for(facts.inputs.stack.changes), {})
    return {name: context for name in prepare.gates if (context := context_for(prepare, name))}
