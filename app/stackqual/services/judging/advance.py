"""Moves qualifications on as their facts change, and stops them."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.domain.core import stopped, walk
from stackqual.domain.corpora import Item
from stackqual.domain.errors import OutageError, PatternError
from stackqual.domain.facts import Facts, Inputs, Requests, Rerun
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Verdict
from stackqual.domain.reviewed import Reviewed
from stackqual.services.context import Context, TaskName
from stackqual.services.judging.policies import policy_of
from stackqual.store import (
    attestations,
    decisions,
    findings,
    groups,
    jobs,
    pulls,
    qualifications,
    references,
)
from stackqual.store.blobs import BlobStore
from stackqual.store.database import DatabaseFaultError
from stackqual.store.evidence import StoredEvidence
from stackqual.store.tables import PullRow, QualificationRow

log = logging.getLogger(__name__)


class _NotAtHandError(Exception):
    def __init__(self, blob: str) -> None:
        self.blob = blob


class _EvidenceAtHand(StoredEvidence):
    """It downloads nothing: every writer would wait for a slow blob store."""

    def __init__(self, session: Session, blobs: BlobStore) -> None:
        super().__init__(session, blobs)
        self._place = blobs.place

    def items(self, listing: str) -> Sequence[Item]:
        if not self._place(listing).is_file():
            raise _NotAtHandError(listing)
        return super().items(listing)


def new_token() -> str:
    return secrets.token_hex(8)


def requests_for(
    inputs: Inputs, token: str, rerun: Rerun | None, started: frozenset[str] = frozenset()
) -> Requests:
    """Qualifications opened with one token share their look at the workers, and their reruns."""
    rerun, policy = rerun or Rerun(), policy_of(inputs.policy)
    gates = policy.gates if policy and rerun.everything else rerun.gates
    if policy and rerun.full:
        started = started.union(name for name, gate in policy.gates.items() if gate.start != "auto")
    return Requests(
        survey=token,
        reruns=dict.fromkeys(gates, token),
        rebuild=token if rerun.everything else None,
        started=started.union(rerun.gates),
        probe=rerun.probe,
    )


def advance(context: Context, qualification: int) -> None:
    """Apply ``plan`` and ``judge`` to the facts as they are. Doing so twice changes nothing."""
    while True:
        try:
            with context.database.write() as session:
                row = session.get_one(QualificationRow, qualification, with_for_update=True)
                before = row.verdict
                wanting = _apply(context, session, row, _EvidenceAtHand)
            break
        except _NotAtHandError as lacking:
            context.blobs.path(lacking.blob)  # It is at hand now, or this raises.
    if row.verdict and row.verdict != before:
        log.info("%s is %s (qualification %d)", row.inputs.stack.pull, row.verdict, row.id)
    context.advanced.set()
    if wanting:
        context.send(TaskName.WORK)


@contextmanager
def rejudging(context: Context) -> Iterator[Session]:
    """A write in which ``rejudge`` is called. Gates that it lets go start after the commit."""
    with context.database.write() as session:
        yield session
    context.advanced.set()
    context.send(TaskName.WORK)


def rejudge(context: Context, session: Session, pull: PullRow) -> None:
    """In the transaction that records a review, so that no read sees the one without the other."""
    session.flush()
    own = qualifications.latest(session, pull.id, qualifications.SERVICE)
    for row in filter(None, [own, *groups.holding(session, pull)]):
        session.refresh(row, with_for_update=True)
        try:
            _apply(context, session, row, StoredEvidence)
        except SQLAlchemyError:
            raise
        except Exception as error:  # Raised, it would lose the review and leave a PASS standing.
            _give_up(session, row, error)
    pulls.touch_above(session, pull)


def facts_of(
    context: Context,
    session: Session,
    row: QualificationRow,
    evidence: type[StoredEvidence] = StoredEvidence,
) -> Facts:
    return Facts(
        inputs=row.inputs,
        policy=policy_of(row.inputs.policy),
        requests=row.requests,
        evidence=evidence(session, context.blobs),
        faults=jobs.faults(session, row.id),
        reviewed=_reviewed(session, row),
    )


def _reviewed(session: Session, row: QualificationRow) -> Reviewed:
    """What holds back a queued pull holds back each merge group that would land it."""
    blocking = findings.blocking_on(session, row.pull)
    for name, pull in groups.members(session, row).items():
        held = findings.blocking_on(session, pull) if pull else ()
        blocking += tuple(replace(one, pull=name) for one in held)
    return Reviewed(
        blocking=blocking,
        waivers=decisions.waivers(session, row),
        attestations=attestations.of_candidate(session, row),
        snapshots=references.snapshots(session, row),
    )


def _apply(
    context: Context, session: Session, row: QualificationRow, evidence: type[StoredEvidence]
) -> bool:
    """Store what the facts give, and say whether a job is wanted."""
    row.dirty = False
    if row.superseded:
        return False
    facts = facts_of(context, session, row, evidence)
    wants, judgement = walk(facts)
    gates = facts.policy.gates if facts.policy else {}
    begun = {
        gate.name for gate in judgement.gates if gate.runs and gates[gate.name].start == "ready"
    }
    if not begun <= row.requests.begun:
        row.requests = row.requests.model_copy(update={"begun": row.requests.begun | begun})
    jobs.set_wants(session, row, wants)
    qualifications.store_judgement(session, row, judgement)
    return bool(wants)


def dirty(session: Session, run: str) -> list[int]:
    row = QualificationRow
    return list(session.scalars(select(row.id).where(row.dirty, row.run == run).order_by(row.id)))


def advance_dirty(context: Context, run: str) -> None:
    with context.database.read() as session:
        waiting = dirty(session, run)
    outage = None
    for qualification in waiting:
        try:
            advance(context, qualification)
        except DatabaseFaultError:
            raise
        except Exception as error:
            outage = error if isinstance(error, OutageError) else outage
            with context.database.write() as session:
                row = session.get_one(QualificationRow, qualification)
                # After any other error, it would fail again for ever and keep the rest waiting.
                if error is not outage or row.verdict == Verdict.PASS:
                    _give_up(session, row, error)
    if outage:
        raise outage


def _give_up(session: Session, row: QualificationRow, error: Exception) -> None:
    """End it as INCONCLUSIVE, even if it had finished: the facts have changed since then."""
    trace = None if isinstance(error, PatternError) else error
    log.error("Qualification %d could not be advanced: %s", row.id, error, exc_info=trace)
    reason = Reason(
        code=Code.INFRASTRUCTURE,
        message=f"The qualification could not go on: {error}",
        next_step="See stackqual's own log, then qualify the pull again.",
    )
    if isinstance(error, PatternError):
        reason = reason.model_copy(
            update={"code": Code.POLICY_INVALID, "next_step": error.next_step}
        )
    _stop(session, row, reason)
    row.dirty = isinstance(error, OutageError)  # It goes on when the store is back.


def supersede(session: Session, row: QualificationRow, why: str) -> None:
    """Its jobs are cancelled, unless another qualification wants them."""
    row.superseded, row.dirty = True, False
    jobs.stop_waiting(session, row.id)
    reason = Reason(
        code=Code.INCOMPLETE,
        message=f"It was stopped before it finished: {why}.",
        next_step="See the pull's newest qualification. Results that were in are kept for it.",
    )
    if not row.judgement.state.settled:
        _stop(session, row, reason)


def _stop(session: Session, row: QualificationRow, reason: Reason) -> None:
    row.dirty = False
    jobs.set_wants(session, row, ())
    qualifications.store_judgement(session, row, stopped(row.judgement, reason))
