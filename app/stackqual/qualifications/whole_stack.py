"""The whole stack around a pull: its prerequisites, and all pulls that depend on any of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.changes import ChangeSummary
from stackqual.core.merge_blockers import NOT_QUALIFIED, Mergeable
from stackqual.core.reasons import Actor, Code
from stackqual.core.records import Record
from stackqual.core.reports import Outcome, State, Verdict
from stackqual.core.stack import Source
from stackqual.core.text import split_name
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.lookup import find_pull
from stackqual.db.tables import LinkRow, PullRow, QualificationRow, RepositoryRow
from stackqual.qualifications.inbox import sorted_stacks
from stackqual.qualifications.layers import (
    QualifiedPull,
    find_qualification,
    layer_of,
    layer_or_placeholder,
)
from stackqual.qualifications.status import document_without_chain
from stackqual.qualifications.summaries import ListedPull, listed_pulls

MOST_PULLS = 300


class StackEdge(Record):
    pull: str
    needs: str
    kind: Literal["declared", "carried", "probe"]
    """An edge that is not declared was either carried in the branch or found by the probe."""
    source: Source | None = None
    """Where the edge was declared."""


class MemberGate(Record):
    name: str
    outcome: Outcome
    attested: bool
    required: bool
    summary: str
    changes: ChangeSummary | None = None
    """What this layer changed in the gate's outputs, compared with its own baseline."""


class StackMember(Mergeable):
    pull: str
    pull_state: Literal["open", "merged", "closed", "unknown"]
    """A pull is ``unknown`` if it does not exist or is hidden from the reader."""
    title: str = ""
    qualification: int | None = None
    """The id of the qualification that ``gates`` come from."""
    state: State | None = None
    verdict: Verdict | None = None
    stale: bool = False
    """``gates`` and ``verdict`` come from an earlier revision, or a requalification is due."""
    turn: Actor | None = None
    """Who acts next."""
    gates: tuple[MemberGate, ...] = ()


class WholeStack(Record):
    pull: str
    members: list[StackMember]
    """Bottom first. Each pull comes after its prerequisites, unless there is a cycle."""
    edges: list[StackEdge]
    truncated: bool
    """The stack has more than 300 pulls, and the farthest are left out."""


_CanRead = Callable[[RepositoryRow], bool]


def stack_of_pull(
    context: Context, can_read: _CanRead, repo: str, number: int
) -> tuple[WholeStack, dict[str, QualifiedPull]]:
    """Return the stack, and the layer of each member that the reader may see.

    Only the pull's own layer is sure to have ``stack_verdict`` and ``fresh``.
    """
    with context.database.read() as session:
        return _StackWalk(session, can_read, find_pull(session, repo, number)).run()


def stack_of_qualification(
    context: Context, can_read: _CanRead, id: int
) -> tuple[WholeStack, dict[str, QualifiedPull]]:
    with context.database.read() as session:
        return _StackWalk(session, can_read, find_qualification(session, id).pull).run()


class _StackWalk:
    """Follows the edges down and up from one pull."""

    def __init__(self, session: Session, can_read: _CanRead, start: PullRow) -> None:
        self.session, self.can_read, self.start = session, can_read, start
        self.members: dict[str, StackMember] = {}
        self.layers: dict[str, QualifiedPull] = {}
        self.edges: list[StackEdge] = []
        self.probed = self._probed_dependents()
        self.rows = _StackRows(session, start)

    def run(self) -> tuple[WholeStack, dict[str, QualifiedPull]]:
        # Visit prerequisites before dependents, so that the limit cuts off dependents first.
        below, above, seen = [self.start.pull.name], list[str](), set[str]()
        self.rows.load(below)
        while (below or above) and len(self.members) < MOST_PULLS:
            name = (below or above).pop(0)
            if name not in self.members:
                if name not in self.rows:
                    self.rows.load([name, *below, *above][:MOST_PULLS])
                needed, dependents = self._visit(name)
                below += [other for other in needed if other not in self.members]
                above += sorted(dependents - seen, key=_by_number)
                seen |= dependents
        edges = [edge for edge in dict.fromkeys(self.edges) if edge.needs in self.members]
        needs = {name: set[str]() for name in sorted(self.members, key=_by_number)}
        for edge in edges:
            needs[edge.pull].add(edge.needs)
        order = [name for stack in sorted_stacks(needs) for name in stack]
        return WholeStack(
            pull=self.start.pull.name,
            members=[self.members[name] for name in order],
            edges=edges,
            truncated=bool({*below, *above} - self.members.keys()),
        ), self.layers

    def _visit(self, name: str) -> tuple[list[str], set[str]]:
        """Add a pull to the stack, and return its prerequisites and its dependents."""
        pull = self._find(name)
        if pull is None:
            self.members[name] = StackMember(
                pull=name, pull_state="unknown", merge_blockers=(NOT_QUALIFIED,)
            )
            return [], set()
        row = self.rows.latest(pull)
        judged = None if pull is self.start else self.rows.layer_without_chain(pull)
        judged = judged or (layer_of(self.session, row) if row else None)
        layer = judged if judged and not pull.stale else layer_or_placeholder(self.session, pull)
        self.layers[name], self.members[name] = layer, _member(name, layer, judged or layer)
        # The walk ends at a merged pull, because every later pull depends on it.
        is_end = pull.state == "merged" or pull.repository_id != self.start.repository_id
        if is_end and pull is not self.start:
            return [], set()
        if row and pull is self.start:
            self.rows.load([one.pull for one in row.inputs.stack.prerequisites][-MOST_PULLS:])
        edges = list(_edges(row)) if row else self._edges_from_start(name)
        self.edges += edges
        dependents = self.rows.dependents_of(name) | self.probed.get(name, set())
        return [edge.needs for edge in edges], dependents

    def _edges_from_start(self, name: str) -> list[StackEdge]:
        """Return the edges of a pull with no qualification, as the starting pull knows them."""
        stack = self.layers[self.start.pull.name].document
        below = [one for one in stack.prerequisites if name in one.needed_by]
        return [StackEdge(pull=name, needs=one.pull, kind="declared") for one in below]

    def _find(self, name: str) -> PullRow | None:
        repo, key = split_name(name)
        here = self.start.repository
        if repo.lower() == here.key:
            return self.rows.find(key)
        other = repositories.find_readable(self.session, here, repo)
        if other is None or not self.can_read(other):
            return None
        return pulls.find(self.session, other.id, key)

    def _probed_dependents(self) -> dict[str, set[str]]:
        """Map each pull to those that the probe found to need it. These edges have no LinkRow."""
        row = QualificationRow
        mentions = type_coerce(row.judgement, Text).contains(Code.MISSING_PREREQUISITES.value)
        query = select(row).join(PullRow).where(PullRow.repository_id == self.start.repository_id)
        query = query.where(PullRow.state == "open", ~row.superseded, row.verdict != Verdict.PASS)
        found: dict[str, set[str]] = {}
        for one in self.session.scalars(query.where(mentions)):
            if one is qualifications.latest(self.session, one.pull_id):
                for edge in _edges(one):
                    found.setdefault(edge.needs, set()).add(edge.pull)
        return found


def _edges(row: QualificationRow) -> Iterator[StackEdge]:
    stack = row.inputs.stack
    for below in stack.prerequisites:
        if stack.pull in below.needed_by:
            yield StackEdge(pull=stack.pull, needs=below.pull, kind="declared", source=below.source)
    for name in stack.carried:
        yield StackEdge(pull=stack.pull, needs=name, kind="carried")
    for reason in row.judgement.reasons:
        if reason.code is Code.MISSING_PREREQUISITES:
            yield from (
                StackEdge(pull=stack.pull, needs=name, kind="probe") for name in reason.pulls
            )


def _member(name: str, layer: QualifiedPull, judged: QualifiedPull) -> StackMember:
    """While a pull is being resolved again, ``judged`` is the layer that it had before."""
    found, is_open = judged.document, layer.pull.state == "open"
    return StackMember(
        pull=name,
        pull_state=layer.pull.state,
        title=layer.pull.title,
        qualification=found.id,
        state=found.state if found.id else None,
        verdict=found.verdict,
        merge_blockers=layer.document.merge_blockers,
        stale=is_open and bool(found.id) and (judged.superseded or found.requalification_due),
        turn=layer.next_actor,
        gates=tuple(MemberGate(**dict(gate)) for gate in found.gates),
    )


def _by_number(name: str) -> tuple[int, str]:
    return len(name), name


class _StackRows:
    """The rows of a stack's pulls in one repository, fetched many at a time."""

    def __init__(self, session: Session, start: PullRow) -> None:
        self._session, self._start = session, start
        self._asked: set[str] = set()
        self._pulls: dict[str, PullRow] = {}
        self._listed: dict[int, ListedPull] = {}
        self._judged: dict[int, QualificationRow] = {}
        self._above = defaultdict[str, set[str]](set)

    def __contains__(self, name: str) -> bool:
        return name in self._asked

    def load(self, names: Iterable[str]) -> None:
        """Fetch the rows of these pulls, skipping pulls of other repositories."""
        new, session, here = set(names) - self._asked, self._session, self._start.repository
        self._asked |= new
        keys = [key for repo, key in map(split_name, new) if repo.lower() == here.key]
        if not keys:
            return
        is_here, is_named = PullRow.repository_id == here.id, PullRow.key.in_(keys)
        self._pulls |= {p.key: p for p in session.scalars(select(PullRow).where(is_here, is_named))}
        found = listed_pulls(session, [here.id], None, is_named)
        self._listed |= {one.id: one for one in found}
        newest = QualificationRow.id.in_([one.qualification for one in found])
        judged = session.scalars(select(QualificationRow).where(newest))
        self._judged |= {row.pull_id: row for row in judged}
        linked = LinkRow.link.in_([f"pull:{here.key}{key.lower()}" for key in keys])
        query = select(LinkRow.link, PullRow.key, PullRow.repository_id).join(PullRow)
        query, repo = query.where(linked, PullRow.state == "open"), self._start.pull.repo
        # Filter by repository here. In the query, it would make SQLite scan all of its pulls.
        for link, key, repository in session.execute(query):
            if repository == here.id and key.startswith("#"):
                self._above[link].add(repo + key)

    def find(self, key: str) -> PullRow | None:
        return self._pulls.get(key)

    def latest(self, pull: PullRow) -> QualificationRow | None:
        if pull.id in self._listed:
            return self._judged.get(pull.id)
        return qualifications.latest(self._session, pull.id)

    def dependents_of(self, name: str) -> set[str]:
        return self._above[f"pull:{name.lower()}"]

    def layer_without_chain(self, pull: PullRow) -> QualifiedPull | None:
        """Return the pull's layer if it is current, without reading the layers below it.

        Reading the chain of every layer would take time quadratic in the stack's depth.
        """
        one = self._listed.get(pull.id)
        if one is None or one.status is None:
            return None
        row = self._judged[pull.id]
        found = document_without_chain(self._session, row, one.status)
        return QualifiedPull(pull.pull, found, one.local, created_at=row.created_at)
