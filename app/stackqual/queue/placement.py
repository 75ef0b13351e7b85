"""Which workers are available, and which of them may take a job."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stackqual.core.builds import Checkout
from stackqual.core.jobs import (
    BuildRecipe,
    Decline,
    FingerprintRecipe,
    GateRecipe,
    JobSpec,
    ListRecipe,
    WorkerNeeds,
    WorkerRole,
)
from stackqual.core.records import digest
from stackqual.core.stack import Stack
from stackqual.core.text import listed
from stackqual.db.columns import database_now, now
from stackqual.db.tables import DeclineRow, WorkerRow

REPORT_SECONDS = 10
"""How often a worker sends a heartbeat."""
_SILENT_AFTER = timedelta(seconds=4.5 * REPORT_SECONDS)
_FORGOTTEN_AFTER = timedelta(days=1)
_DECLINE_LASTS = timedelta(hours=1)
"""How long a worker is not offered the jobs that it declined because it lacks something.

A decline must expire, because a folder may be mounted or a device reset while the worker runs.
"""


@dataclass(frozen=True)
class Offer:
    """The properties of a worker that decide which jobs it may take."""

    name: str
    role: WorkerRole
    labels: Collection[str]
    sandboxed: bool = False
    declined: Mapping[str, Decline] = field(default_factory=dict)
    repo: str | None = None
    """The only repository that the worker's token can read, if it is limited to one."""

    def is_equipped(self, needs: WorkerNeeds) -> bool:
        """Whether the worker has the role, access, labels and sandbox that the job needs."""
        if self.role is WorkerRole.SERVICE:
            return needs.at_service
        if self.repo and self.repo.lower() != needs.repo:
            return False
        if not all(label in self.labels for label in needs.labels):
            return False
        # An embedded worker is the only one, so it tries the job and reports what it lacks.
        return self.role is WorkerRole.EMBEDDED or (
            not needs.at_service and (self.sandboxed or not needs.sandbox)
        )

    def fits(self, needs: WorkerNeeds) -> bool:
        """Whether the worker is equipped, has not declined the job, and matches any ``pinned``."""
        return self.is_equipped(needs) and (
            self.role is not WorkerRole.WORKER
            or (needs.environment not in self.declined and needs.pinned in (None, self.name))
        )


def needs_of(job: JobSpec, stack: Stack, pinned: str | None) -> WorkerNeeds:
    """What a job requires of its worker."""
    recipe, parts = job.recipe, list[object]()
    match recipe:
        case FingerprintRecipe():
            parts += recipe.toolchains
        case BuildRecipe():
            parts.append(recipe.checkout.environment)
        case GateRecipe():
            sides = recipe.tree, recipe.base, recipe.rival
            builds = {digest(side.environment) for side in sides if isinstance(side, Checkout)}
            parts += recipe.environment, sorted(builds)
            if (item := job.tasks[0].item) and item.source:
                parts += recipe.repo, recipe.settings.get("corpus")
        case ListRecipe() if recipe.corpus.paths_on_workers:
            parts += recipe.corpus.path, recipe.corpus.manifest
        case _:
            return WorkerNeeds(at_service=True)
    return WorkerNeeds(
        repo=stack.repo.lower(),
        labels=tuple(sorted(set(job.worker))),
        sandbox=bool(stack.outsiders),
        environment=digest(parts),
        pinned=pinned,
    )


def declines(needs: WorkerNeeds, offers: Collection[Offer]) -> dict[str, Decline]:
    """The declines of the workers that are equipped for the job, by worker name."""
    return {
        offer.name: offer.declined[needs.environment]
        for offer in offers
        if offer.is_equipped(needs) and needs.environment in offer.declined
    }


def why_no_worker(needs: WorkerNeeds, offers: Collection[Offer]) -> str:
    """Why none of these workers takes the job, as a clause for a message."""
    label = f"the label {listed(needs.labels)}"
    if declined := declines(needs, offers):
        which = f"every worker with {label}" if needs.labels else "every worker"
        return f"{which} has declined it: {declined[min(declined)].why}"
    if (
        any(
            offer.is_equipped(WorkerNeeds(repo=needs.repo, labels=needs.labels)) for offer in offers
        )
        and needs.sandbox
    ):
        which = f"no worker with {label}" if needs.labels else "no worker"
        return f"code from outside the team runs only in a sandbox, and {which} has one"
    return (
        f"no worker has {label}" if needs.labels else "no worker is taking this repository's jobs"
    )


def is_silent(worker: WorkerRow, moment: datetime | None = None) -> bool:
    """Whether the worker has missed several heartbeats."""
    return (moment or now()) - worker.last_seen > _SILENT_AFTER


def answering(session: Session, run: str) -> list[WorkerRow]:
    """The workers of this run whose heartbeats are arriving."""
    moment = database_now(session)
    rows = session.scalars(select(WorkerRow).filter_by(run=run))
    return [row for row in rows if not is_silent(row, moment)]


def offers(
    session: Session, rows: Sequence[WorkerRow], role: WorkerRole, now: datetime
) -> list[Offer]:
    """The offers of these workers. A row with no slots is the scheduler's, and is left out."""
    declined = defaultdict[str, dict[str, Decline]](dict)
    if role is WorkerRole.WORKER:
        theirs = DeclineRow.worker.in_([row.name for row in rows])
        for one in session.scalars(select(DeclineRow).where(theirs)):
            if one.decline.differs or now - one.declined_at < _DECLINE_LASTS:
                declined[one.worker][one.environment] = one.decline
    return [
        Offer(row.name, role, row.labels, row.sandboxed, declined[row.name], row.repo)
        for row in rows
        if row.slots
    ]


def is_draining(session: Session, name: str) -> bool:
    return bool(session.scalar(select(WorkerRow.draining).filter_by(name=name)))


def forget_declines(session: Session, name: str) -> None:
    session.execute(delete(DeclineRow).filter_by(worker=name))


def forget_worker(session: Session, name: str) -> None:
    forget_declines(session, name)
    session.execute(delete(WorkerRow).filter_by(name=name))


def forget_old_workers(session: Session, now: datetime) -> None:
    old = select(WorkerRow.name).where(WorkerRow.last_seen < now - _FORGOTTEN_AFTER)
    for name in session.scalars(old).all():
        forget_worker(session, name)
