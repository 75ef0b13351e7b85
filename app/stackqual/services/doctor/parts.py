"""The database, blob store, broker, scheduler and workers."""

from collections.abc import Callable, Iterator
from functools import partial

from sqlalchemy import select

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.placement import Post, lack
from stackqual.services.context import Context
from stackqual.services.doctor.diagnoses import Diagnosis, ok, problem, warning
from stackqual.services.fleet import health
from stackqual.settings import Settings
from stackqual.store import workers
from stackqual.store.columns import database_now
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import JobRow, WantRow


def stores(context: Context) -> Iterator[Diagnosis]:
    name = context.database.name
    step = "Check STACKQUAL_DATABASE_URL, and run `stackqual migrate`."
    yield _found("database", lambda: f"{name}. {health.check_database(context)}", step)
    step = "Check STACKQUAL_BLOB_URL, and for S3 the AWS_ variables."
    yield _found("blob store", partial(health.check_blobs, context), step)


def broker(settings: Settings) -> Iterator[Diagnosis]:
    if settings.broker_url:
        step = "Start Redis, or correct STACKQUAL_BROKER_URL. Until then work starts later."
        yield _found("broker", partial(health.check_broker, settings), step)


def processes(context: Context) -> Iterator[Diagnosis]:
    """Without a broker they are part of `serve`, which need not be running."""
    if context.settings.broker_url:
        step = "Run `stackqual scheduler` with the home and stores of `serve`."
        yield _found("scheduler", partial(health.check_scheduler, context), step)
        step = "Run `stackqual worker`; without one, no gate runs."
        yield (found := _found("workers", partial(health.check_workers, context), step))
        if found.status == "ok":
            yield from _unserved(context)


def _unserved(context: Context) -> Iterator[Diagnosis]:
    asked = select(JobRow.needs).join(WantRow).where(WantRow.run == SERVICE).distinct()
    with context.database.read() as session:
        taking = [row for row in workers.answering(session, SERVICE) if not row.draining]
        offers = workers.offers(session, taking, Post.WORKER, database_now(session))
        waiting = session.scalars(asked.where(JobRow.unserved_since.is_not(None))).all()
    for why in sorted({lack(needs, offers).rstrip(".") for needs in waiting}):
        yield warning("workers", f"Jobs wait, as {why}.", "Start a worker that fits them.")


def _found(subject: str, check: Callable[[], str], next_step: str) -> Diagnosis:
    try:
        return ok(subject, check())
    except (StackqualError, MachineFaultError, OSError) as error:
        return problem(subject, str(error), next_step)
