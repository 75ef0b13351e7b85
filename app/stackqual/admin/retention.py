"""Removes old data, but never anything that a remaining verdict or a reference depends on.

Old qualifications go first, then the observations that no remaining qualification reads, and last
the blobs that no remaining record refers to. An interruption at any point leaves consistent data.

Stored outputs are the exception: a worker can make them again, so the oldest go whenever they
take more than their budget.
"""

import fcntl
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Text, delete, exists, func, select, type_coerce
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from stackqual.admin.blob_uses import IgnoredRecords, frozen_outputs, spare_blobs
from stackqual.admin.deployment import check_blobs_were_moved
from stackqual.context import Context
from stackqual.core.corpora import Item
from stackqual.core.errors import MachineFaultError
from stackqual.core.facts import Evidence, Facts
from stackqual.core.jobs import NeededJob
from stackqual.core.observations import Attempts, Status
from stackqual.core.reasons import Code
from stackqual.core.stack import Stack
from stackqual.core.walk import judge, walk
from stackqual.db import qualifications
from stackqual.db.blobs import StoredBlob
from stackqual.db.columns import database_now
from stackqual.db.database import Database
from stackqual.db.qualifications import SEEN, UNSETTLED
from stackqual.db.saved_folders import trim_caches
from stackqual.db.tables import (
    DecisionRow,
    DeliveryRow,
    FindingRow,
    JobRow,
    NeededJobRow,
    ObservationRow,
    OperatorLinkRow,
    OutputRequestRow,
    PullRow,
    QualificationRow,
    ReferenceRow,
    RepositoryRow,
    SessionRow,
    TimingRow,
    VerdictRow,
)
from stackqual.qualifications.advance import facts_of
from stackqual.qualifications.item_results import gate_contexts
from stackqual.qualifications.remake import remove_request

log = logging.getLogger(__name__)
RETENTION_SECONDS = 6 * 3600
"""How often the service runs ``retain``."""
BLOB_GRACE = timedelta(hours=1)
"""An unreferenced blob is kept this long, since its record comes later and clocks can differ."""
_QUALIFICATIONS_AT_ONCE, _ROWS_AT_ONCE, _BLOBS_AT_ONCE = 20, 1000, 8
_TRIM_SECONDS = 600
"""How often ``check`` compares the stored outputs with their budget."""
_FOR_EVER_DAYS = 100_000
_T = TypeVar("_T")
_ROW, _NEWER = QualificationRow, aliased(QualificationRow)
_FOLLOWS = _NEWER.pull_id == _ROW.pull_id, _NEWER.id > _ROW.id
_IS_NEWEST = ~exists().where(*_FOLLOWS)
_IS_LAST_OF_HEAD = ~exists().where(*_FOLLOWS, _NEWER.head == _ROW.head)


@dataclass
class Collected:
    """How much was removed, or would be removed in a dry run."""

    qualifications: int = 0
    observations: int = 0
    deliveries: int = 0
    timings: int = 0
    sessions: int = 0
    blobs: int = 0
    blob_bytes: int = 0
    outputs: int = 0
    """The blobs of outputs that were over the budget. `blobs` does not count them."""
    output_bytes: int = 0
    output_requests: int = 0
    cache_bytes: int = 0
    """The bytes of this machine's build caches and saved incremental builds."""
    recent_blobs: int = 0
    """Unreferenced blobs that were kept, because a record may be about to refer to them."""
    postponed: bool = False
    """Whether observations were left alone, because running work might still need any of them."""


def collect(
    context: Context, *, dry_run: bool = False, waiting: Callable[[], object] = lambda: None
) -> Collected:
    """Runs ``stackqual gc``. ``waiting`` is called if other maintenance has to finish first."""
    check_blobs_were_moved(context.settings)
    with maintenance_lock(context, waiting):
        collection = _Collection(context, dry_run)
        collection.remove_history()
        collection.remove_evidence()
        collection.remove_caches()
    return collection.found


def retain(context: Context) -> None:
    """Runs the periodic retention, which looks for unneeded evidence if it removed history."""
    with maintenance_lock(context):
        collection = _Collection(context, dry_run=False)
        collection.remove_history()
        if collection.found.qualifications or collection.found.output_requests:
            collection.remove_evidence()
        else:
            collection.trim_outputs()
        collection.remove_caches()
    counts = asdict(collection.found)
    del counts["recent_blobs"], counts["postponed"]
    if removed := [f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items() if n]:
        log.info("Retention removed: %s", ", ".join(removed), extra=counts)


def trim_after_check(context: Context) -> None:
    """Keeps the outputs within their budget in a home where no service runs retention.

    It never waits for other maintenance, and never fails the check.
    """
    stamp = context.settings.home / "outputs.trimmed"
    if stamp.exists() and 0 <= time.time() - stamp.stat().st_mtime < _TRIM_SECONDS:
        return

    def give_up() -> None:
        raise BlockingIOError

    try:
        with maintenance_lock(context, give_up):
            stamp.touch()
            _Collection(context, dry_run=False).trim_outputs()
    except BlockingIOError:
        pass
    except (MachineFaultError, OSError) as error:
        log.warning("Old outputs could not be removed: %s", error)


@contextmanager
def maintenance_lock(
    context: Context, waiting: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Keeps retention, backups and restores apart, so that none removes what another needs.

    All three run in the service's home folder. ``waiting`` is called if the lock is taken.
    """
    with (context.settings.home / "upkeep.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class _Expired:
    id: int
    head: str
    run: str
    is_newest: bool
    is_last_of_head: bool


class OldQualifications:
    """Finds and removes the expired qualifications that nothing depends on.

    ``removable`` has their ids. It only shrinks, as new qualifications and references come to
    depend on them.
    """

    def __init__(self, session: Session, cutoff: datetime) -> None:
        self._cutoff = cutoff
        self._by_pull: dict[str, list[_Expired]] = defaultdict(list)
        self._seen_qualification = self._seen_reference = 0
        fields = _ROW.id, _ROW.head, _ROW.run, _IS_NEWEST, _IS_LAST_OF_HEAD
        query = select(RepositoryRow.key + PullRow.key, *fields).select_from(_ROW)
        query = query.join(PullRow).join(RepositoryRow).where(*_has_expired(cutoff))
        for name, id, head, run, is_newest, is_last in session.execute(query):
            self._by_pull[name.lower()].append(_Expired(id, head, run, is_newest, is_last))
        self.removable = {one.id for expired in self._by_pull.values() for one in expired}
        if self.removable:
            self._catch_up(session)

    def remove(self, session: Session, ids: Collection[int]) -> int:
        """Removes those of ``ids`` that are still removable. Call it under the write lock."""
        query = select(_ROW.id).join(PullRow).join(RepositoryRow).where(_ROW.id.in_(ids))
        revived = set(ids) - set(session.scalars(query.where(*_has_expired(self._cutoff))))
        self._keep(session, revived & self.removable)
        self._catch_up(session)
        removable = self.removable.intersection(ids)
        qualifications.remove(session, removable)
        self.removable -= removable
        return len(removable)

    def _catch_up(self, session: Session) -> None:
        kept = set[int]()
        for id in session.scalars(select(_ROW.id).where(_ROW.id > self._seen_qualification)):
            self._seen_qualification = max(self._seen_qualification, id)
            if id not in self.removable:
                kept.add(id)
        frozen = select(ReferenceRow.id, ReferenceRow.document)
        for id, document in session.execute(frozen.where(ReferenceRow.id > self._seen_reference)):
            self._seen_reference = max(self._seen_reference, id)
            kept.update(filter(None, [document.id]))
        self._keep(session, kept)

    def _keep(self, session: Session, ids: set[int]) -> None:
        """Keeps these qualifications, and everything that they depend on."""
        self.removable -= ids
        waiting = list(ids)
        while waiting and self.removable:
            batch, waiting[-500:] = waiting[-500:], []
            query = select(_ROW.inputs, _ROW.run).where(_ROW.id.in_(batch))
            for inputs, run in session.execute(query):
                needed = self.removable.intersection(self._depended_on(inputs.stack, run))
                self.removable -= needed
                waiting += needed

    def _depended_on(self, stack: Stack, run: str) -> Iterable[int]:
        """Yields the expired qualifications that a qualification of this stack depends on.

        The stack's own pull counts too, so that an older verdict is never mistaken for its last
        one.
        """
        heads: list[tuple[str, str | None]] = [(stack.pull, stack.head)]
        heads += ((below.pull, below.head) for below in stack.prerequisites)
        heads += ((name, None) for name in stack.members)
        for name, head in heads:
            for one in self._by_pull.get(name.lower(), ()):
                of_same_check = run and one.run == run
                if one.is_newest or (one.head == head and (one.is_last_of_head or of_same_check)):
                    yield one.id


def _has_expired(cutoff: datetime) -> tuple[ColumnElement[bool], ...]:
    replaced = exists().where(*_FOLLOWS, _NEWER.created_at < cutoff)
    touched_at = func.coalesce(PullRow.updated_at, _ROW.created_at)
    closed = (PullRow.state != "open") & (touched_at < cutoff)
    decided = exists().where(DecisionRow.pull_id == _ROW.pull_id, DecisionRow.head == _ROW.head)
    return (
        _ROW.created_at < cutoff,
        replaced | closed | RepositoryRow.local,
        ~UNSETTLED,
        ~exists().where(NeededJobRow.qualification_id == _ROW.id),
        ~exists().where(OutputRequestRow.qualification_id == _ROW.id, ~_is_old_request(cutoff)),
        ~exists().where(VerdictRow.qualification_id == _ROW.id, VerdictRow.reached_at >= cutoff),
        # The fix for a finding may be verified against any revision of the pull.
        ~exists().where(FindingRow.pull_id == _ROW.pull_id),
        ~(decided.correlate(_ROW) & _IS_LAST_OF_HEAD),
        # The newest row stays, because SQLite would reuse its id and old links would then mislead.
        _ROW.id < select(func.max(_NEWER.id)).correlate(None).scalar_subquery(),
    )


def _is_old_request(cutoff: datetime) -> ColumnElement[bool]:
    return (OutputRequestRow.requested_at < cutoff) & OutputRequestRow.outcome.is_not(None)


class NeededRecipes:
    """Finds the recipes that are still needed, by judging qualifications and noting their reads."""

    def __init__(self, context: Context, ignored: Collection[int]) -> None:
        self.recipes: set[str] = set()
        self.is_partial = False
        """Whether ``recipes`` may be incomplete.

        A running qualification that waits for a new environment fingerprint reads none of its
        results, although it may still need them.
        """
        self._context, self._ignored = context, ignored
        self._seen_qualification = self._seen_verdict = 0
        self._running: dict[int, int] = {}

    def changed(self, session: Session) -> list[int]:
        """Returns the qualifications that may read more than last time. Pass each to ``add``."""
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
        self.recipes.update(*session.scalars(select(OutputRequestRow.recipes)))
        return sorted(found.difference(self._ignored))

    def add(self, session: Session, qualification: int) -> None:
        row = session.get_one(QualificationRow, qualification)
        try:
            facts = facts_of(self._context, session, row)
            jobs = _read_all_evidence(
                replace(facts, evidence=_TrackingEvidence(facts.evidence, self.recipes))
            )
            if any(needed_job.job.recipe.action == "survey" for needed_job in jobs):
                self.is_partial |= _has_started(session, row)
        except SQLAlchemyError:
            raise
        except Exception as error:
            # If judging failed in the same way originally, the qualification reads nothing more.
            had_error = any(reason.code is Code.INFRASTRUCTURE for reason in row.judgement.reasons)
            if not had_error or isinstance(error, MachineFaultError | OSError):
                raise MachineFaultError(
                    f"The evidence that qualification {row.id} of {row.inputs.stack.pull} needs "
                    f"cannot be determined, so no more evidence is removed: {error}"
                ) from error


def _has_started(session: Session, row: QualificationRow) -> bool:
    ran = exists().where(TimingRow.qualification_id == row.id, TimingRow.purpose != "environment")
    begun = row.requests.resurveys or session.scalar(select(ran))
    return bool(begun) and not row.judgement.state.settled


def _read_all_evidence(facts: Facts) -> list[NeededJob]:
    """Judges a qualification, and returns the jobs that it still needs.

    It also reads the evidence that would matter if the waivers and findings were removed, or if the
    deferred gates were allowed to run.
    """
    jobs, judgement = walk(facts)
    if facts.reviewed.waivers or facts.reviewed.blocking:
        facts = replace(facts, reviewed=replace(facts.reviewed, waivers=(), blocking=()))
        judgement = judge(facts)
    deferred = {gate.name for gate in judgement.gates if not gate.runs}
    for name, gate_context in gate_contexts(facts).items():
        if name in deferred and (gate_context.items or not gate_context.gate.corpus_name):
            gate_context.gate.assess(gate_context)
    return jobs


class _TrackingEvidence:
    """Wraps the evidence, and notes each recipe whose observations are read."""

    def __init__(self, evidence: Evidence, recipes: set[str]) -> None:
        self._evidence, self._recipes = evidence, recipes

    def observations(self, recipe: str) -> Mapping[str, Attempts]:
        self._recipes.add(recipe)
        return self._evidence.observations(recipe)

    def items(self, listing: str) -> Sequence[Item]:
        return self._evidence.items(listing)

    def text(self, blob: str) -> bytes | None:
        return None  # Retention needs no messages.


class _Collection:
    """One run of retention, in short transactions between which the service keeps working."""

    def __init__(self, context: Context, dry_run: bool) -> None:
        self.found = Collected()
        self._context, self._database, self._dry_run = context, context.database, dry_run
        with self._database.read() as session:
            self._now = database_now(session)
        self._cutoff = self._now - timedelta(min(context.settings.retention_days, _FOR_EVER_DAYS))
        self._output_budget = context.settings.outputs_gb * 1e9
        # A dry run removes nothing, and notes here what a real run would have removed.
        self._removed = IgnoredRecords()

    def remove_history(self) -> None:
        found, cutoff = self.found, self._cutoff
        found.deliveries = self._delete_rows(DeliveryRow.id, DeliveryRow.received_at < cutoff)
        is_over = TimingRow.qualification_id.not_in(select(QualificationRow.id).where(UNSETTLED))
        found.timings = self._delete_rows(TimingRow.id, is_over & (TimingRow.ended_at < cutoff))
        for row in (SessionRow, OperatorLinkRow):
            found.sessions += self._delete_rows(row.sha256, row.expires_at <= self._now)
        self._remove_requests()
        with self._database.read(patient=True) as session:
            history = OldQualifications(session, cutoff)
        if self._dry_run:
            self._removed.qualifications = history.removable
            found.qualifications = len(history.removable)
            return
        # The oldest go first, so that an earlier verdict never becomes a pull's last one.
        for batch in self._batches(sorted(history.removable), _QUALIFICATIONS_AT_ONCE):
            with self._database.write() as session:
                found.qualifications += history.remove(session, batch)

    def remove_evidence(self) -> None:
        with self._database.read() as session:
            if session.scalar(select(QualificationRow.id).limit(1)) is None:
                return  # The blob store may belong to another database, whose URL is not set.
        self._collect_observations()
        if not self._context.stopping.is_set():
            self._collect_blobs()

    def trim_outputs(self) -> None:
        """Removes only the outputs that are over the budget. A small store needs no scan for it."""
        horizon, stored = self._stored_blobs()
        if sum(blob.size for blob in stored.values()) > self._output_budget:
            outputs = spare_blobs(self._context, stored, self._removed).outputs
            self._trim([stored[digest] for digest in outputs], horizon)

    def remove_caches(self) -> None:
        since = time.time() - (self._now - self._cutoff).total_seconds()
        self.found.cache_bytes = trim_caches(self._context.settings, since, dry_run=self._dry_run)

    def _delete_rows(self, key: InstrumentedAttribute[Any], is_old: ColumnElement[bool]) -> int:
        with self._database.read() as session:
            keys = session.scalars(select(key).where(is_old)).all()
        for batch in () if self._dry_run else self._batches(keys, _ROWS_AT_ONCE):
            with self._database.write() as session:
                session.execute(delete(key.class_).where(key.in_(batch), is_old))
        return len(keys)

    def _remove_requests(self) -> None:
        old = select(OutputRequestRow).where(_is_old_request(self._cutoff))
        with self._database.read() as session:
            requests = session.scalars(old).all()
        self.found.output_requests = len(requests)
        if self._dry_run:
            self._removed.recipes.update(*(request.recipes for request in requests))
            return
        for (request,) in self._batches(requests, 1):
            with self._database.write() as session:
                if row := session.get(OutputRequestRow, request.token):
                    remove_request(session, row)

    def _collect_observations(self) -> None:
        needed = NeededRecipes(self._context, self._removed.qualifications)
        self._catch_up(needed)
        if needed.is_partial:
            self.found.postponed = True
            return
        for recipe in stored_recipes(self._database):
            if self._context.stopping.is_set():
                return
            if recipe in needed.recipes:
                continue
            with self._database.read() as session:
                items = _removable_items(session, recipe)
            if self._dry_run:
                self._removed.items[recipe] = set(items)
                self.found.observations += len(items)
            elif items:
                self._remove_unless_needed(needed, recipe, items)

    def _remove_unless_needed(self, needed: NeededRecipes, recipe: str, items: list[str]) -> None:
        """Removes a recipe's observations, unless a qualification has come to need them.

        That can happen at any time, so the final check is made under the write lock.
        """
        self._catch_up(needed)  # This leaves little to do under the write lock.
        for batch in self._batches(items, _ROWS_AT_ONCE):
            with self._database.write() as session:
                for qualification in needed.changed(session):
                    needed.add(session, qualification)
                if recipe in needed.recipes:
                    return
                self.found.observations += _remove_observations(session, recipe, list(batch))

    def _catch_up(self, needed: NeededRecipes) -> None:
        with self._database.read() as session:
            changed = needed.changed(session)
        for batch in self._batches(changed, 1):
            with self._database.read(patient=True) as session:
                needed.add(session, batch[0])

    def _stored_blobs(self) -> tuple[datetime, dict[str, StoredBlob]]:
        """Returns the time before which a blob must have been put to be removed, and every blob.

        A job can store a blob when it starts, and record the reference only when it ends.
        """
        with self._database.read() as session:
            began = session.scalar(select(func.min(JobRow.started_at)))
            horizon = min(filter(None, [began, database_now(session)])) - BLOB_GRACE
        return horizon, {blob.digest: blob for blob in self._context.blobs.listing()}

    def _collect_blobs(self) -> None:
        horizon, stored = self._stored_blobs()
        spare = spare_blobs(self._context, stored, self._removed)
        old = [digest for digest in spare.unused if stored[digest].put_at < horizon]
        if not self._dry_run:
            self._context.blobs.clear_partial(horizon)
            old = list(self._delete_blobs(old, horizon))
        self.found.blobs, self.found.recent_blobs = len(old), len(spare.unused) - len(old)
        self.found.blob_bytes = sum(stored[digest].size for digest in old)
        self._trim([stored[digest] for digest in spare.outputs], horizon)

    def _trim(self, outputs: list[StoredBlob], horizon: datetime) -> None:
        """Removes the outputs that were put longest ago, and those of references last.

        Recent ones stay even over the budget, because a gate may be about to compare them.
        """
        if (excess := sum(blob.size for blob in outputs) - self._output_budget) <= 0:
            return
        with self._database.read(patient=True) as session:
            frozen = frozen_outputs(session)
        sizes: dict[str, int] = {}
        for blob in sorted(outputs, key=lambda one: (one.digest in frozen, one.put_at, one.digest)):
            if excess <= 0:
                break
            # A recent output counts as gone, so that a burst of work costs a reference nothing.
            excess -= blob.size
            if blob.put_at < horizon:
                sizes[blob.digest] = blob.size
        removed = list(sizes if self._dry_run else self._delete_blobs(list(sizes), horizon))
        self.found.outputs, self.found.output_bytes = (
            len(removed),
            sum(map(sizes.__getitem__, removed)),
        )

    def _delete_blobs(self, digests: list[str], horizon: datetime) -> Iterator[str]:
        delete_one = partial(self._context.blobs.delete, unless_put_since=horizon)
        with ThreadPoolExecutor(_BLOBS_AT_ONCE) as pool:
            for batch in self._batches(digests, 10 * _BLOBS_AT_ONCE):
                yield from compress(batch, pool.map(delete_one, batch))

    def _batches(self, things: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
        """Yields batches until the process starts to stop. No step removes anything after that."""
        for start in range(0, len(things), size):
            if self._context.stopping.is_set():
                return
            yield things[start : start + size]


def stored_recipes(database: Database) -> Iterator[str]:
    """Yields each recipe that has observations, with one index seek however many it has."""
    last = ""
    while True:
        query = select(ObservationRow.recipe).where(ObservationRow.recipe > last)
        with database.read() as session:
            found = session.scalar(query.order_by(ObservationRow.recipe).limit(1))
        if found is None:
            return
        yield (last := found)


def _removable_items(session: Session, recipe: str) -> list[str]:
    known = qualifications.observations(session, recipe)
    return sorted(item for item, attempts in known.items() if _is_removable(attempts))


def _remove_observations(session: Session, recipe: str, items: list[str]) -> int:
    """Removes those of ``items`` that are still removable. Call it under the write lock."""
    known = qualifications.observations(session, recipe, items)
    removable = [item for item in items if _is_removable(known.get(item, {}))]
    row = ObservationRow
    session.execute(delete(row).where(row.recipe == recipe, row.item.in_(removable)))
    return len(removable)


def _is_removable(attempts: Attempts) -> bool:
    """Whether an item's observations can go once no qualification needs them.

    Failures stay, and so does an item that was run twice unless it always gave the same output.
    The same inputs may be judged again, and a new run of a flaky or noisy item might pass. The
    record of a corpus's past items also stays, so that their loss is still noticed.
    """
    if (first := attempts.get(1)) is None or SEEN in first.blobs:
        return False
    if len(attempts) == 1:
        return first.status in (Status.OK, Status.REFUSED)
    return first.output is not None and all(
        run.ok and not run.defects and (run.output, run.detail) == (first.output, first.detail)
        for run in attempts.values()
    )
