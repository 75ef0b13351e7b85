"""Which recipes are needed: found by judging each qualification and noting what that reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Text, exists, func, select, type_coerce
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.domain.core import judge, walk
from stackqual.domain.corpora import Item
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.facts import Evidence, Facts
from stackqual.domain.ledger import Want
from stackqual.domain.observations import Attempts
from stackqual.domain.reasons import Code
from stackqual.services.context import Context
from stackqual.services.judging.advance import facts_of
from stackqual.services.judging.trials import trials
from stackqual.store.qualifications import UNSETTLED
from stackqual.store.tables import JobRow, QualificationRow, VerdictRow
from stackqual.store.tables.workers import TimingRow


class Needs:
    def __init__(self, context: Context, ignored: Collection[int]) -> None:
        self.recipes: set[str] = set()
        self.is_partial = False
        """Running work awaits a new look at its workers, and so reads none of its results."""
        self._context, self._ignored = context, ignored
        self._seen_qualification = self._seen_verdict = 0
        self._running: dict[int, int] = {}

    def changed(self, session: Session) -> list[int]:
        """The qualifications that may read more than when this was last asked. Add each."""
        row, verdict = QualificationRow, VerdictRow
        found = set(session.scalars(select(row.id).where(row.id > self._seen_qualification)))
        self._seen_qualification = max(found, default=self._seen_qualification)
        judged = select(verdict.qualification_id).where(verdict.id > self._seen_verdict)
        found.update(session.scalars(judged))
        self._seen_verdict = session.scalar(select(func.max(verdict.id))) or 0
        texts = type_coerce(row.judgement, Text), type_coerce(row.requests, Text)
        for id, *progress in session.execute(select(row.id, *texts).where(UNSETTLED)):
            if self._running.get(id) != (mark := hash(tuple(progress))):
                self._running[id] = mark
                found.add(id)
        self.recipes.update(lane.partition("/")[0] for lane in session.scalars(select(JobRow.lane)))
        return sorted(found.difference(self._ignored))

    def add(self, session: Session, qualification: int) -> None:
        row = session.get_one(QualificationRow, qualification)
        try:
            facts = facts_of(self._context, session, row)
            wants = _read_all(replace(facts, evidence=_Noted(facts.evidence, self.recipes)))
            if any(want.job.recipe.action == "survey" for want in wants):
                self.is_partial |= _is_under_way(session, row)
        except SQLAlchemyError:
            raise
        except Exception as error:
            # One that broke off the same way when it was judged has read all that it ever will.
            gave_up = any(reason.code is Code.INFRASTRUCTURE for reason in row.judgement.reasons)
            if not gave_up or isinstance(error, MachineFaultError | OSError):
                raise MachineFaultError(
                    f"What qualification {row.id} of {row.inputs.stack.pull} rests on cannot be "
                    f"told, so no more evidence is removed: {error}"
                ) from error


def _is_under_way(session: Session, row: QualificationRow) -> bool:
    ran = exists().where(TimingRow.qualification_id == row.id, TimingRow.purpose != "environment")
    begun = row.requests.resurveys or session.scalar(select(ran))
    return bool(begun) and not row.judgement.state.settled


def _read_all(facts: Facts) -> list[Want]:
    """Also what it would read if its waivers and findings went, or its held gates were let go."""
    wants, judgement = walk(facts)
    if facts.reviewed.waivers or facts.reviewed.blocking:
        facts = replace(facts, reviewed=replace(facts.reviewed, waivers=(), blocking=()))
        judgement = judge(facts)
    unasked = {gate.name for gate in judgement.gates if not gate.runs}
    for name, trial in trials(facts).items():
        if name in unasked and (trial.items or not trial.gate.corpus_name):
            trial.gate.assess(trial)
    return wants


class _Noted:
    def __init__(self, evidence: Evidence, recipes: set[str]) -> None:
        self._evidence, self._recipes = evidence, recipes

    def observations(self, recipe: str) -> Mapping[str, Attempts]:
        self._recipes.add(recipe)
        return self._evidence.observations(recipe)

    def items(self, listing: str) -> Sequence[Item]:
        return self._evidence.items(listing)
