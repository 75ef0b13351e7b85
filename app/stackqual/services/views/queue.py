"""The jobs that wait: in what order they would start, and why they have not."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.fairness import in_order
from stackqual.domain.placement import Needs, Offer, Post, declines, lack
from stackqual.domain.wording import counted, listed
from stackqual.services.context import Context
from stackqual.services.fleet.unserved import is_fleet
from stackqual.store import order, workers
from stackqual.store.columns import database_now
from stackqual.store.tables import JobRow

Cause = Literal["turn", "retry", "overlap", "draining", "declined", "no_worker"]


@dataclass(frozen=True)
class Place:
    job: JobRow
    position: int
    """1 is next."""
    cause: Cause
    lack: str = ""

    def why(self, *, discreet: bool = False) -> str:
        """``discreet`` leaves out what a private policy says."""
        match self.cause:
            case "turn" if self.position == 1 and self.job.alone:
                return "Next, when it can have a worker to itself."
            case "turn" if self.position == 1:
                return "Next, when a worker is free."
            case "turn":
                return f"Behind {counted(self.position - 1, 'job')}."
            case "retry" if self.job.outage_since:
                return "Pausing before another try: the service or a store could not be reached."
            case "retry":
                return "Pausing before another try, after a fault of the machine."
            case "overlap":
                return "A running job may produce the same results."
            case "draining":
                return "Every worker that could take it is draining."
            case "declined" if not discreet:
                return f"{self.lack[0].upper()}{self.lack[1:].rstrip('.')}."
        if (needs := self.job.needs).labels and not discreet:
            which = "sandboxed worker" if needs.sandbox else "worker"
            return f"No {which} with the label {listed(needs.labels)} is answering."
        return f"No {'sandboxed ' * needs.sandbox}worker that could take it is answering."


def places(context: Context, session: Session, run: str) -> list[Place]:
    """As workers that could take any of them would claim them, and then those passed over."""
    now, fleet = database_now(session), is_fleet(context, run)
    idle = {job.digest: job for job in session.scalars(select(JobRow).where(JobRow.running == 0))}
    busy = set(session.scalars(select(JobRow.lane).where(JobRow.running > 0)))
    there = workers.answering(session, run)
    offers = workers.offers(session, there, Post.WORKER if fleet else Post.EMBEDDED, now)
    offers += [Offer("", Post.SERVICE, ())] if fleet else []
    draining = {row.name for row in there if row.draining}
    unserved = {
        needs: _unserved(needs, offers, draining) for needs in {j.needs for j in idle.values()}
    }
    causes = {d: unserved[job.needs] or _cause(job, busy, now) for d, job in idle.items()}
    rows = session.execute(order.wanted().where(JobRow.running == 0), {"run": run})
    wanted, served = list(map(order.candidate, rows)), order.served(session)
    ordered = [
        idle[one.job]
        for ready in (True, False)
        for one in in_order((c for c in wanted if (causes[c.job] == "turn") == ready), served, now)
    ]
    return [
        Place(job, position, cause, lack(job.needs, offers) if cause == "declined" else "")
        for position, job in enumerate(ordered, 1)
        for cause in [causes[job.digest]]
    ]


def _unserved(needs: Needs, offers: list[Offer], draining: set[str]) -> Cause | None:
    able = {offer.name for offer in offers if offer.fits(needs)}
    if not able:
        return "declined" if declines(needs, offers) else "no_worker"
    return "draining" if able <= draining else None


def _cause(job: JobRow, busy_lanes: set[str], now: datetime) -> Cause:
    if job.lane in busy_lanes:
        return "overlap"
    return "retry" if job.not_before > now else "turn"
