"""The ADVANCE task, which judges qualifications and queues the jobs that they still need.

A qualification is marked as dirty when it opens, and again when its jobs have results. Advancing it
collects its facts from the database and passes them to the pure ``core.walk``, which returns the
needed jobs and the judgement so far. Both are stored in one transaction. If jobs are needed, WORK
is sent, and their results make the qualification dirty again. Storing a changed judgement marks the
pull as unreported, which makes the REPORT task update its checks on GitHub.

A finding, waiver or attestation does not wait for the task: ``rejudge`` does the same work in the
transaction that records it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from sqlalchemy import bindparam, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.corpora import Item
from stackqual.core.errors import OutageError, PatternError
from stackqual.core.facts import Facts, Inputs, Requests, Rerun, Reviewed
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import Judgement, Verdict
from stackqual.core.walk import stopped, walk
from stackqual.db import pulls, qualifications, reviews
from stackqual.db.blobs import BlobStore
from stackqual.db.columns import database_now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.pulls import note_status_change
from stackqual.db.qualifications import SERVICE, UNSETTLED, StoredEvidence
from stackqual.db.tables import LeaseRow, PullRow, QualificationRow, VerdictRow
from stackqual.queue import jobs, leases, placement
from stackqual.queue.leases import LEASE_TOKENS
from stackqual.stacks.policies import policy_of

log = logging.getLogger(__name__)
_DIRTY = (
    select(QualificationRow.id)
    .where(QualificationRow.dirty, QualificationRow.run == bindparam("run"))
    .order_by(QualificationRow.id)
)


def advance_dirty(context: Context, run: str) -> None:
    """Do the ADVANCE task for the service, or for the local check that ``run`` names."""
    with context.database.read() as session:
        waiting = dirty_qualifications(session, run)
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
                # Only an outage is worth waiting out: any other error would recur for ever and
                # block the other qualifications. A PASS cannot wait either, as it may be outdated.
                if error is not outage or row.verdict == Verdict.PASS:
                    _give_up(session, row, error)
    if outage:
        raise outage


def dirty_qualifications(session: Session, run: str) -> list[int]:
    """The ids of the qualifications whose facts have changed since they were last judged."""
    return list(session.scalars(_DIRTY, {"run": run}))


_EvidenceReader = Callable[[Session, BlobStore], StoredEvidence]


def advance(context: Context, qualification: int) -> None:
    """Judge a qualification on its current facts. Doing so twice changes nothing."""
    absent: set[str] = set()
    evidence = partial(_DownloadedEvidence, absent=absent)
    while True:
        try:
            with context.database.write() as session:
                row = session.get_one(QualificationRow, qualification, with_for_update=True)
                before = row.verdict
                needs_jobs = _judge(context, session, row, evidence)
            break
        except _NotDownloadedError as missing:
            # Download it outside the transaction, then retry.
            if missing.required:
                context.blobs.path(missing.blob)
            elif context.blobs.find(missing.blob) is None:
                absent.add(missing.blob)
    if row.verdict and row.verdict != before:
        log.info("%s is %s (qualification %d)", row.inputs.stack.pull, row.verdict, row.id)
    context.advanced.set()
    if needs_jobs:
        context.send(TaskName.WORK)


@contextmanager
def rejudging(context: Context) -> Iterator[Session]:
    """A write transaction for ``rejudge``. Gates that it unblocks start after the commit."""
    with context.database.write() as session:
        yield session
    context.advanced.set()
    context.send(TaskName.WORK)


def rejudge(context: Context, session: Session, pull: PullRow) -> None:
    """Judge a pull and its merge groups again, in the transaction that records a review.

    No reader can then see the review together with the verdict from before it.
    """
    session.flush()
    own = qualifications.latest(session, pull.id, qualifications.SERVICE)
    for row in filter(None, [own, *pulls.groups_containing(session, pull)]):
        session.refresh(row, with_for_update=True)
        try:
            _judge(context, session, row, StoredEvidence)
        except SQLAlchemyError:
            raise
        except Exception as error:
            # Raising it would roll the review back and leave an outdated PASS in place.
            _give_up(session, row, error)
    pulls.note_status_change(session, pull)


def requests_for(
    inputs: Inputs,
    token: str,
    rerun: Rerun | None,
    started: frozenset[str] = frozenset(),
    named: frozenset[str] = frozenset(),
) -> Requests:
    """The requests of a new qualification: what it runs beyond its automatic gates.

    Qualifications opened with the same token share their environment fingerprints and their reruns.
    """
    rerun, policy = rerun or Rerun(), policy_of(inputs.policy)
    gates = policy.gates if policy and rerun.everything else rerun.gates
    if policy and rerun.full:
        started = started.union(name for name, gate in policy.gates.items() if gate.start != "auto")
    return Requests(
        survey=token,
        reruns=dict.fromkeys(gates, token),
        rebuild=token if rerun.everything else None,
        started=started.union(named, rerun.gates),
        named=named.union(rerun.gates),
        probe=rerun.probe,
    )


def facts_of(
    context: Context,
    session: Session,
    row: QualificationRow,
    evidence: _EvidenceReader = StoredEvidence,
) -> Facts:
    """Everything that ``core.walk`` needs to know about a qualification."""
    return Facts(
        inputs=row.inputs,
        policy=policy_of(row.inputs.policy),
        requests=row.requests,
        evidence=evidence(session, context.blobs),
        faults=jobs.faults(session, row.id),
        reviewed=_reviewed(session, row),
    )


def store_judgement(session: Session, row: QualificationRow, judgement: Judgement) -> None:
    """Store a judgement and its listed items, and schedule a report. A repeat changes nothing."""
    document = judgement.model_copy(update={"items": {}})
    if document.model_dump() == row.judgement.model_dump():
        return
    before = {gate.name: gate for gate in row.judgement.gates}
    for gate in judgement.gates:
        if gate == before.get(gate.name) or gate.name not in judgement.items:
            continue
        qualifications.replace_items(session, row.id, gate.name, judgement.items[gate.name])
    row.judgement, row.state, row.verdict = document, judgement.state, judgement.verdict
    if row.run == SERVICE:
        note_status_change(session, row.pull)
    if judgement.state.settled:
        session.add(VerdictRow(qualification_id=row.id, judgement=document))


def supersede(session: Session, row: QualificationRow, why: str) -> None:
    """Retire a qualification, and cancel the jobs that no other qualification needs."""
    row.superseded, row.dirty = True, False
    jobs.stop_waiting(session, row.id)
    reason = Reason(
        code=Code.INCOMPLETE,
        message=f"It was stopped before it finished: {why}.",
        next_step="See the pull's newest qualification. It reuses the results that had arrived.",
    )
    if not row.judgement.state.settled:
        _stop(session, row, reason)


def clean_up_after_process(context: Context, process: str) -> None:
    """Release the jobs of a process that has ended, and stop the local check that it ran."""
    with context.database.write() as session:
        checks = select(QualificationRow).where(UNSETTLED, QualificationRow.run == process)
        for row in () if context.is_worker else session.scalars(checks).all():
            supersede(session, row, "the check was interrupted")
        for digest, token in session.execute(LEASE_TOKENS.where(LeaseRow.holder == process)).all():
            if lease := leases.lock_lease(session, digest, token):
                # A worker that shuts down cleanly releases its own jobs, so this one died.
                leases.release(session, *lease, database_now(session), leases.LOST)
        placement.forget_worker(session, process)


def _judge(
    context: Context, session: Session, row: QualificationRow, evidence: _EvidenceReader
) -> bool:
    """Store the judgement and the needed jobs, and return whether any job is needed."""
    row.dirty = False
    if row.superseded:
        return False
    facts = facts_of(context, session, row, evidence)
    needed, judgement = walk(facts)
    gates = facts.policy.gates if facts.policy else {}
    begun = {
        gate.name for gate in judgement.gates if gate.runs and gates[gate.name].start == "ready"
    }
    if not begun <= row.requests.begun:
        row.requests = row.requests.model_copy(update={"begun": row.requests.begun | begun})
    jobs.set_needed_jobs(session, row, needed)
    store_judgement(session, row, judgement)
    return bool(needed)


def _reviewed(session: Session, row: QualificationRow) -> Reviewed:
    """What people have added to the qualification: findings, waivers, attestations and snapshots.

    A finding that blocks a queued pull also blocks each merge group that would land that pull.
    """
    blocking = reviews.blocking_findings(session, row.pull)
    for name, pull in pulls.group_members(session, row).items():
        findings = reviews.blocking_findings(session, pull) if pull else ()
        blocking += tuple(replace(one, pull=name) for one in findings)
    return Reviewed(
        blocking=blocking,
        waivers=reviews.waivers(session, row),
        attestations=reviews.candidate_attestations(session, row),
        snapshots=reviews.snapshot_pulls(session, row),
    )


def _give_up(session: Session, row: QualificationRow, error: Exception) -> None:
    """End the qualification as INCONCLUSIVE after an error.

    This applies even if it had finished, because its facts have changed since then.
    """
    trace = None if isinstance(error, PatternError) else error
    log.error("Qualification %d could not be advanced: %s", row.id, error, exc_info=trace)
    reason = Reason(
        code=Code.INFRASTRUCTURE,
        message=f"The qualification could not continue: {error}",
        next_step="See stackqual's own log, then qualify the pull again.",
    )
    if isinstance(error, PatternError):
        reason = reason.model_copy(
            update={"code": Code.POLICY_INVALID, "next_step": error.next_step}
        )
    _stop(session, row, reason)
    row.dirty = isinstance(error, OutageError)  # It resumes when the blob store is back.


def _stop(session: Session, row: QualificationRow, reason: Reason) -> None:
    row.dirty = False
    jobs.set_needed_jobs(session, row, ())
    store_judgement(session, row, stopped(row.judgement, reason))


class _NotDownloadedError(Exception):
    def __init__(self, blob: str, *, required: bool = True) -> None:
        self.blob, self.required = blob, required


class _DownloadedEvidence(StoredEvidence):
    """Evidence that raises instead of downloading a blob.

    It is read under the write lock, where a slow blob store would make every writer wait.
    """

    def __init__(self, session: Session, blobs: BlobStore, absent: set[str]) -> None:
        super().__init__(session, blobs)
        self._local_path, self._absent = blobs.place, absent

    def text(self, blob: str) -> bytes | None:
        if blob in self._absent:
            return None
        if not self._local_path(blob).is_file():
            raise _NotDownloadedError(blob, required=False)
        return super().text(blob)

    def items(self, listing: str) -> Sequence[Item]:
        if not self._local_path(listing).is_file():
            raise _NotDownloadedError(listing)
        return super().items(listing)
