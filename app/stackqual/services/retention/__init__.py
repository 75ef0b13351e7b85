"""Removes what is old, and never what a verdict or a reference rests on.

Qualifications go first, then the observations that no remaining one reads, and last the blobs that
no remaining record names. So wherever it is cut off, what is left is whole.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import InstrumentedAttribute

from stackqual.services.context import Context
from stackqual.services.fleet.deployment import check_blobs_were_moved
from stackqual.services.retention import observations
from stackqual.services.retention.history import History
from stackqual.services.retention.needs import Needs
from stackqual.services.retention.unnamed import unnamed
from stackqual.services.upkeep_turn import upkeep_turn
from stackqual.store.columns import database_now
from stackqual.store.qualifications import UNSETTLED
from stackqual.store.saved_folders import trim_caches
from stackqual.store.tables import DeliveryRow, JobRow, QualificationRow
from stackqual.store.tables.access import OperatorLinkRow, SessionRow
from stackqual.store.tables.workers import TimingRow

RETENTION_SECONDS = 6 * 3600
BLOB_GRACE = timedelta(hours=1)
"""A blob is put before the record that names it, and by another machine's clock."""
_QUALIFICATIONS_AT_ONCE, _ROWS_AT_ONCE, _BLOBS_AT_ONCE = 20, 1000, 8
_FOR_EVER_DAYS = 100_000

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class Collected:
    qualifications: int = 0
    observations: int = 0
    deliveries: int = 0
    timings: int = 0
    sessions: int = 0
    blobs: int = 0
    blob_bytes: int = 0
    cache_bytes: int = 0
    """Of this machine's build caches and saved incremental builds."""
    recent_blobs: int = 0
    """No record names them, but they stay, since one may be about to."""
    postponed: bool = False
    """No observation was removed, since it cannot be told yet which ones running work has."""


def collect(
    context: Context, *, dry_run: bool = False, waiting: Callable[[], object] = lambda: None
) -> Collected:
    check_blobs_were_moved(context.settings)
    with upkeep_turn(context, waiting):
        collection = _Collection(context, dry_run)
        collection.history()
        collection.evidence()
        collection.caches()
    return collection.found


def retain(context: Context) -> None:
    """The scheduler's turn. It spares itself the look at all evidence if no history has gone."""
    with upkeep_turn(context):
        collection = _Collection(context, dry_run=False)
        collection.history()
        if collection.found.qualifications:
            collection.evidence()
        collection.caches()
    counts = asdict(collection.found)
    del counts["recent_blobs"], counts["postponed"]
    if removed := [f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items() if n]:
        log.info("Retention removed: %s", ", ".join(removed), extra=counts)


class _Collection:
    def __init__(self, context: Context, dry_run: bool) -> None:
        self.found = Collected()
        self._context, self._database, self._dry_run = context, context.database, dry_run
        with self._database.read() as session:
            self._now = database_now(session)
        self._cutoff = self._now - timedelta(min(context.settings.retention_days, _FOR_EVER_DAYS))
        # What a dry run only takes to be gone.
        self._gone: set[int] = set()
        self._gone_items: dict[str, set[str]] = {}

    def history(self) -> None:
        found, cutoff = self.found, self._cutoff
        found.deliveries = self._rows(DeliveryRow.id, DeliveryRow.received_at < cutoff)
        is_over = TimingRow.qualification_id.not_in(select(QualificationRow.id).where(UNSETTLED))
        found.timings = self._rows(TimingRow.id, is_over & (TimingRow.ended_at < cutoff))
        for row in (SessionRow, OperatorLinkRow):
            found.sessions += self._rows(row.sha256, row.expires_at <= self._now)
        with self._database.read(patient=True) as session:
            history = History(session, cutoff)
        if self._dry_run:
            self._gone, found.qualifications = history.spare, len(history.spare)
            return
        # Oldest first, so that a pull's last verdict is never left behind an earlier one.
        for batch in self._batches(sorted(history.spare), _QUALIFICATIONS_AT_ONCE):
            with self._database.write() as session:
                found.qualifications += history.remove(session, batch)

    def evidence(self) -> None:
        with self._database.read() as session:
            if session.scalar(select(QualificationRow.id).limit(1)) is None:
                return  # The blob store may be that of a database whose URL was left unset.
        self._observations()
        if not self._context.stopping.is_set():
            self._blobs()

    def caches(self) -> None:
        since = time.time() - (self._now - self._cutoff).total_seconds()
        self.found.cache_bytes = trim_caches(self._context.settings, since, dry_run=self._dry_run)

    def _rows(self, key: InstrumentedAttribute[Any], is_old: ColumnElement[bool]) -> int:
        with self._database.read() as session:
            keys = session.scalars(select(key).where(is_old)).all()
        for batch in () if self._dry_run else self._batches(keys, _ROWS_AT_ONCE):
            with self._database.write() as session:
                session.execute(delete(key.class_).where(key.in_(batch), is_old))
        return len(keys)

    def _observations(self) -> None:
        needs = Needs(self._context, self._gone)
        self._catch_up(needs)
        if needs.is_partial:
            self.found.postponed = True
            return
        for recipe in observations.recipes(self._database):
            if self._context.stopping.is_set():
                return
            if recipe in needs.recipes:
                continue
            with self._database.read() as session:
                items = observations.spare_items(session, recipe)
            if self._dry_run:
                self._gone_items[recipe] = set(items)
                self.found.observations += len(items)
            elif items:
                self._remove(needs, recipe, items)

    def _remove(self, needs: Needs, recipe: str, items: list[str]) -> None:
        """A new qualification may come to reuse them at any time, but only in its turn."""
        self._catch_up(needs)  # Which leaves little to do while other writers wait.
        for batch in self._batches(items, _ROWS_AT_ONCE):
            with self._database.write() as session:
                for qualification in needs.changed(session):
                    needs.add(session, qualification)
                if recipe in needs.recipes:
                    return
                self.found.observations += observations.remove(session, recipe, list(batch))

    def _catch_up(self, needs: Needs) -> None:
        with self._database.read() as session:
            changed = needs.changed(session)
        for batch in self._batches(changed, 1):
            with self._database.read(patient=True) as session:
                needs.add(session, batch[0])

    def _blobs(self) -> None:
        """A job may have put a blob as soon as it began, and record it only when it ends."""
        with self._database.read() as session:
            began = session.scalar(select(func.min(JobRow.started_at)))
            horizon = min(filter(None, [began, database_now(session)])) - BLOB_GRACE
        blobs = self._context.blobs
        stored = {blob.digest: blob for blob in blobs.listing()}
        unused = unnamed(self._context, set(stored), self._gone, self._gone_items)
        old = [digest for digest in unused if stored[digest].put_at < horizon]
        if not self._dry_run:
            blobs.clear_partial(horizon)
            old = list(self._delete(old, horizon))
        self.found.blobs, self.found.recent_blobs = len(old), len(unused) - len(old)
        self.found.blob_bytes = sum(stored[digest].size for digest in old)

    def _delete(self, digests: list[str], horizon: datetime) -> Iterator[str]:
        delete_one = partial(self._context.blobs.delete, unless_put_since=horizon)
        with ThreadPoolExecutor(_BLOBS_AT_ONCE) as pool:
            for batch in self._batches(digests, 10 * _BLOBS_AT_ONCE):
                yield from compress(batch, pool.map(delete_one, batch))

    def _batches(self, things: Sequence[T], size: int) -> Iterator[Sequence[T]]:
        """None once the process is stopping, after which no step removes anything."""
        for start in range(0, len(things), size):
            if self._context.stopping.is_set():
                return
            yield things[start : start + size]
