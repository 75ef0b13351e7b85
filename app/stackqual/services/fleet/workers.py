"""Workers say that they are there, and the operator drains them."""

from dataclasses import asdict, dataclass

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.services.context import Context, TaskName
from stackqual.store import audit, workers
from stackqual.store.columns import database_now
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables.workers import WorkerRow


@dataclass(frozen=True)
class Identity:
    name: str
    run: str
    host: str
    labels: list[str]
    slots: int
    sandboxed: bool
    version: str
    repo: str | None = None


def report(context: Context, worker: Identity, *, draining: bool = False) -> None:
    """An idle worker's heartbeat. Only the worker adds its row, and it never ends a drain."""
    with context.database.write(in_turn=False) as session:
        now = database_now(session)
        if row := session.get(WorkerRow, worker.name):
            row.last_seen = now
            if draining:
                row.draining = True
        else:
            session.add(
                WorkerRow(**asdict(worker), started_at=now, last_seen=now, draining=draining)
            )
            workers.forget_the_gone(session, now)


def set_draining(context: Context, name: str, draining: bool, by: str) -> None:
    with context.database.write() as session:
        if (row := session.get(WorkerRow, name, with_for_update=True)) is None:
            raise NotFoundError(f"There is no worker {name!r}; it may have stopped.")
        if row.run != SERVICE:
            raise StackqualError(f"Worker {name} belongs to a `stackqual check`; interrupt that.")
        if row.draining != draining:
            row.draining = draining
            workers.forget_declines(session, name)  # It may have been drained to be mended.
            audit.record_in(
                session, None, by, "drain_worker" if draining else "resume_worker", name
            )
    context.send(TaskName.WORK)
