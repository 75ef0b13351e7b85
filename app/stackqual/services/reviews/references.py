"""Freezes qualifications as references, and marks pulls as snapshots."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.references import Reference, Snapshot, check_name, checked_note
from stackqual.domain.reports import State
from stackqual.domain.stack import Stack
from stackqual.services.context import Context
from stackqual.services.judging.advance import rejudge, rejudging
from stackqual.services.judging.documents import document
from stackqual.services.judging.sheets import Sheets
from stackqual.services.lookup import find_repository, lock_open_pull
from stackqual.store import audit, pulls, qualifications, references
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow
from stackqual.store.tables.references import SnapshotRow


def freeze(
    context: Context, repo: str, name: str, qualification: int, reason: str, by: str
) -> Reference:
    check_name(name)
    reason = checked_note(reason, "reason")
    # Reading every item takes a while, and writers would wait meanwhile.
    with context.database.read() as session:
        repository = find_repository(session, repo)
        _check_free(session, repository, name)
        row = session.get(QualificationRow, qualification)
        if row is None or row.pull.repository_id != repository.id:
            raise NotFoundError(f"{repository.name} has no qualification {qualification}.")
        found = document(session, row).model_copy(update={"ready": False})
        if obstacle := why_not_frozen(found.state, row.inputs.stack):
            raise StackqualError(f"Qualification {row.id} cannot be frozen: {obstacle}.")
        read = Sheets(context, session, row)
        sheets = {g.name: references.packed(s) for g in found.gates if (s := read.of(g))}
    mirror = context.mirror(repository.name)
    sides = (side.commit for side in (found.baseline, found.candidate) if side)
    mirror.pin(*(str(mirror.commit(c).id) for c in (found.head, found.base, *sides) if c))
    reference = Reference(name=name, reason=reason, by=by, created_at=now(), qualification=found)
    with context.database.write() as session:
        session.execute(select(RepositoryRow.id).filter_by(id=repository.id).with_for_update())
        _check_free(session, repository, name)
        references.add(session, repository.id, reference, sheets)
        detail = f"{name}: qualification {qualification}"
        audit.record(session, by, "freeze_reference", found.pull, detail)
    return reference


def why_not_frozen(state: State, stack: Stack) -> str | None:
    if state is State.OUT_OF_SCOPE:
        return "it is out of scope, so nothing was run"
    if state is not State.FINISHED:
        return "it has not finished"
    return None if stack.candidate else "it has no candidate, so nothing was run"


def mark_snapshot(context: Context, repo: str, number: int, reason: str, by: str) -> Snapshot:
    """Marking it again replaces the reason."""
    reason = checked_note(reason, "reason")
    with rejudging(context) as session:
        pull = lock_open_pull(session, repo, number)
        row = session.merge(SnapshotRow(pull_id=pull.id, reason=reason, by=by, at=now()))
        audit.record(session, by, "mark_snapshot", pull.pull.name, reason)
        _rejudge_from(context, session, pull)
        return references.snapshot_of(session, row)


def unmark_snapshot(context: Context, repo: str, number: int, by: str) -> None:
    with rejudging(context) as session:
        pull = lock_open_pull(session, repo, number)
        if (row := session.get(SnapshotRow, pull.id)) is None:
            raise NotFoundError(f"{pull.pull.name} is not marked as a snapshot.")
        session.delete(row)
        audit.record(session, by, "unmark_snapshot", pull.pull.name)
        _rejudge_from(context, session, pull)


def _check_free(session: Session, repository: RepositoryRow, name: str) -> None:
    if taken := references.find(session, repository.id, name):
        raise StackqualError(
            f"{repository.name} has a reference named {taken.name}, and a reference never "
            "changes; choose another name."
        )


def _rejudge_from(context: Context, session: Session, pull: PullRow) -> None:
    rejudge(context, session, pull)
    for upper in pulls.above(session, pull):
        row = qualifications.latest(session, upper.id, qualifications.SERVICE)
        below = row.inputs.stack.prerequisites if row else ()
        if any(one.pull.lower() == pull.pull.name.lower() for one in below):
            rejudge(context, session, upper)
