"""Every item's result on a qualification's candidate, as it was when its gate was judged.

Observations are shared, so later qualifications add attempts to them. The exceptional items were
stored with the attempts that counted. Any other did the same in all of those, and so in the first.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy.orm import Session

from stackqual.domain.jobs import WHOLE
from stackqual.domain.observations import Observation
from stackqual.domain.references import NO_RESULT, ItemResult, Place, Sheet, place
from stackqual.domain.reports import GateReport, ItemReport
from stackqual.domain.trial import Trial
from stackqual.gates.items import ItemGate
from stackqual.gates.suites.items import label
from stackqual.gates.suites.runs import attempt_of
from stackqual.gates.tests import TestsGate
from stackqual.services.context import Context
from stackqual.services.judging.advance import facts_of
from stackqual.services.judging.trials import trials
from stackqual.store import qualifications
from stackqual.store.tables import QualificationRow

_UNSTEADY = "flaky"
_Listed = Mapping[Place, ItemReport]


class Sheets:
    """For one transaction."""

    def __init__(self, context: Context, session: Session, row: QualificationRow) -> None:
        self._session, self._id = session, row.id
        self._trials = trials(facts_of(context, session, row))

    def listed(self, gate: GateReport) -> list[ItemReport]:
        return qualifications.items(self._session, self._id, gate.name, limit=sys.maxsize)

    def of(self, gate: GateReport, listed: Sequence[ItemReport] | None = None) -> Sheet | None:
        """None unless it is a gate of tests or over a corpus, and has been judged."""
        trial = self._trials.get(gate.name) if gate.counts.total else None
        if trial is None or not isinstance(trial.gate, ItemGate | TestsGate):
            return None
        items = self.listed(gate) if listed is None else listed
        judged = {place(item.path, item.cell): item for item in items}
        if not isinstance(trial.gate, ItemGate):
            return dict(_tests(trial, judged))
        cells = [report.cell for report in gate.cells] or [{}]
        return dict(pair for cell in cells for pair in _items(trial, trial.gate, cell, judged))


def _items(
    trial: Trial, gate: ItemGate, cell: dict[str, str], judged: _Listed
) -> Iterator[tuple[Place, ItemResult]]:
    items = gate.selected(trial.items)
    tasks = gate.tasks(trial, cell, items)
    observed = trial.ledger.facts.evidence.observations(trial.recipe(trial.candidate, cell).key)
    _, axes = place("", cell)
    for item in items:
        at, task = (item.path, axes), tasks.ready.get(item.key) if tasks else None
        runs: Sequence[Observation] = ()
        if task and at in judged:
            runs = judged[at].candidate
        elif task and (attempts := observed.get(task.key)):
            runs = [attempts[min(attempts)]]
        yield at, ItemResult(_status(runs), runs[0].output if runs else None, item.sha256)


def _tests(trial: Trial, judged: _Listed) -> Iterator[tuple[Place, ItemResult]]:
    observed = trial.ledger.facts.evidence.observations(trial.recipe(trial.candidate).key)
    attempts = observed.get(WHOLE.key)
    states = attempt_of(attempts[min(attempts)]).results.states if attempts else {}
    for name, state in states.items():
        at = label(name), ()
        unsteady = at in judged and _status(judged[at].candidate) == _UNSTEADY
        yield at, ItemResult(_UNSTEADY if unsteady else state.value)


def _status(runs: Sequence[Observation]) -> str:
    if any(run.status is not runs[0].status for run in runs):
        return _UNSTEADY
    return runs[0].status.value if runs else NO_RESULT
