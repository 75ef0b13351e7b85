"""Summarizes every pull of some repositories, using only a few queries.

Loading one document takes several queries. Lists therefore count, filter and sort with these
summaries, and load documents only for the page that they show. Both get the next actor from
``merge_blockers``.
"""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Text, case, func, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.core.document import is_requalification_due, is_superseded
from stackqual.core.facts import Inputs
from stackqual.core.merge_blockers import (
    BriefJudgement,
    PullStatus,
    direct_prerequisites,
    merge_blockers,
    next_actor,
    void_blocker,
)
from stackqual.core.pulls import PullState, pull_name
from stackqual.core.reasons import Actor, Code
from stackqual.core.records import Record
from stackqual.core.reports import State, Verdict
from stackqual.db import reviews
from stackqual.db.tables import PullRow, QualificationRow, RepositoryRow, TargetRow
from stackqual.qualifications.status import (
    MOST_RESOLVE_ATTEMPTS,
    own_approvals,
    qualification_document,
)

_MOST_CACHED = 20_000
_MOST_PARAMETERS = 5000


class BriefPull(Record):
    """The fields of a pull that lists search and filter on."""

    repo: str
    number: int | None
    title: str
    author: str
    draft: bool
    head_branch: str
    head: str


class ListedPull(NamedTuple):
    """What a list needs to know about a pull, without its whole document."""

    id: int
    repository_id: int
    pull: BriefPull
    name: str
    local: bool
    known: bool
    """The pull has a qualification or will get one. ``check`` stores many that it never judges."""
    qualification: int | None
    """The id of its newest qualification."""
    next_actor: Actor
    status: PullStatus | None
    """Set only for an open pull with a number, whose newest qualification is not superseded."""
    verdict: Verdict | State | None
    """The verdict at its current head, or the state if there is no verdict."""
    below: tuple[str, ...]
    """Its direct prerequisites that have not merged."""
    undeclared: tuple[str, ...]
    """The pulls that its branch carries, or that the probe found it to need."""


def listed_pulls(
    session: Session,
    repositories: Collection[int],
    state: PullState | None,
    *conditions: ColumnElement[bool],
) -> list[ListedPull]:
    """Return the pulls of these repositories, oldest first."""
    judged, is_open = QualificationRow, PullRow.state == "open"
    newest = select(func.max(judged.id)).where(judged.pull_id == PullRow.id).correlate(PullRow)
    query = (
        select(
            type_coerce(PullRow.pull, Text),
            case((is_open, type_coerce(judged.inputs, Text))),
            case((is_open, type_coerce(judged.judgement, Text))),
            *(PullRow.id, PullRow.repository_id, RepositoryRow.local, PullRow.stale, PullRow.tries),
            *(judged.id.label("judged"), judged.head, judged.state, judged.verdict),
            *(judged.superseded, judged.stands_at, PullRow.state.label("pull_state")),
        )
        .select_from(PullRow)
        .join(RepositoryRow, RepositoryRow.id == PullRow.repository_id)
        .outerjoin(judged, judged.id == newest.scalar_subquery())
        .where(PullRow.repository_id.in_(repositories), *conditions)
    )
    rows = session.execute(query.where(PullRow.state == state) if state else query).all()
    stored = [_StoredJson(*row[:3]) for row in rows]

    fetched = select(TargetRow).where(TargetRow.repository_id.in_(repositories))
    tips: dict[tuple[int, str | None], str] = {
        (target.repository_id, target.branch): target.commit
        for target in session.scalars(fetched.filter_by(pushes=0))
    }
    changes = [one.parsed.change for one in stored if one.parsed.change]
    approvers: dict[str, tuple[str, ...]] = {}
    for start in range(0, len(changes), _MOST_PARAMETERS):
        approvers |= reviews.approvers(session, changes[start:][:_MOST_PARAMETERS])

    pairs = zip(rows, stored, strict=True)
    found = (_listed_pull(session, row, json, tips, approvers) for row, json in pairs)
    # Sort here, because the database would copy all the JSON to sort it.
    return sorted(found, key=lambda one: one.id)


def _listed_pull(
    session: Session,
    row: Row[*tuple[Any, ...]],
    stored: "_StoredJson",
    tips: Mapping[tuple[int, str | None], str],
    approvers: Mapping[str, tuple[str, ...]],
) -> ListedPull:
    parsed, status = stored.parsed, None
    head, is_stale, pull_state, judged = (
        parsed.pull.head,
        bool(row.stale),
        row.pull_state,
        row.judged,
    )
    verdict: Verdict | State | None = None
    if row.head == head:
        verdict = Verdict(row.verdict) if row.verdict else State(row.state)
    superseded = is_superseded(
        replaced=bool(row.superseded), judged_head=row.head, pull_head=head, pull_is_stale=is_stale
    )
    if is_stale and pull_state == "open":  # `pull_document` gives a placeholder.
        is_stuck = row.tries >= MOST_RESOLVE_ATTEMPTS
        actor = Code.INFRASTRUCTURE.actor if is_stuck else Actor.STACKQUAL
        verdict = Verdict.INCONCLUSIVE if is_stuck else State.QUEUED
    elif void := _void_actor(pull_state, judged is not None, superseded, row.local):
        actor = void
    elif parsed.pull.number is None:  # A merge group's approvals are those of its pulls.
        found = qualification_document(session, session.get_one(QualificationRow, judged))
        actor = next_actor(found.merge_blockers)
    else:
        tip = tips.get((row.repository_id, parsed.target))
        due = is_requalification_due(tip, parsed.base, row.stands_at)
        status, actor = stored.status_and_actor(due, approvers.get(parsed.change or "", ()))
    return ListedPull(
        id=row.id,
        repository_id=row.repository_id,
        pull=parsed.pull,
        name=parsed.name,
        local=row.local,
        known=bool(judged or is_stale),
        qualification=judged,
        next_actor=actor,
        status=status,
        verdict=verdict,
        below=parsed.below,
        undeclared=parsed.undeclared,
    )


@cache
def _void_actor(state: PullState, qualified: bool, superseded: bool, local: bool) -> Actor | None:
    blocker = void_blocker(PullStatus(state, qualified, superseded, local))
    return blocker.actor if blocker else None


@dataclass(frozen=True)
class _Parsed:
    """The values that lists need from a pull's stored JSON."""

    pull: BriefPull
    name: str
    target: str | None = None
    base: str | None = None
    change: str | None = None
    below: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()


@dataclass
class _CacheEntry:
    parsed: _Parsed | None = None
    last: tuple[PullStatus, Actor] | None = None
    """The status at the last request, and the next actor for that status."""


@lru_cache(maxsize=_MOST_CACHED)
def _cache_entry(digest: bytes) -> _CacheEntry:
    return _CacheEntry()


class _StoredJson:
    """A pull's JSON and, if the pull is open, the JSON of its newest qualification.

    What is parsed from them is cached under their digest. Every request reads the JSON again, so
    the cache needs no invalidation and is never out of date, whichever process wrote last.
    """

    def __init__(self, pull: str, inputs: str | None, judgement: str | None) -> None:
        self._texts = pull, inputs or "", judgement or ""
        self._entry = _cache_entry(hashlib.sha256("\0".join(self._texts).encode()).digest())
        self.parsed = self._entry.parsed = self._entry.parsed or self._parse()

    def status_and_actor(self, due: bool, approvers: tuple[str, ...]) -> tuple[PullStatus, Actor]:
        last = self._entry.last
        if last is None or (last[0].requalification_due, last[0].approvals.by) != (due, approvers):
            approvals = own_approvals(self._inputs, self._judgement.state, approvers)
            status = PullStatus(requalification_due=due, approvals=approvals)
            blockers = merge_blockers(self._inputs.stack, self._judgement, status)
            last = self._entry.last = status, next_actor(blockers)
        return last

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs.model_validate_json(self._texts[1])

    @cached_property
    def _judgement(self) -> BriefJudgement:
        return BriefJudgement.model_validate_json(self._texts[2])

    def _parse(self) -> _Parsed:
        pull = BriefPull.model_validate_json(self._texts[0])
        name = pull_name(pull.repo, pull.number or pull.head_branch)
        if not self._texts[1]:
            return _Parsed(pull, name)
        stack, reasons = self._inputs.stack, self._judgement.reasons
        probed = (reason.pulls for reason in reasons if reason.code is Code.MISSING_PREREQUISITES)
        below, undeclared = tuple(direct_prerequisites(stack)), tuple(chain(stack.carried, *probed))
        return _Parsed(pull, name, stack.target, stack.base, stack.change, below, undeclared)
