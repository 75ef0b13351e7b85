"""The whole stack that a pull is in: all that it rests on, and all that rests on any of those."""

from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.reports import Outcome, State, Verdict
from stackqual.domain.stack import Source
from stackqual.domain.turns import Turn
from stackqual.services.lookup import find_pull
from stackqual.services.security.access import Access
from stackqual.services.views import outline
from stackqual.services.views.layers import Layer, find_qualification, layer_of, standing_layer
from stackqual.services.views.stack_rows import StackRows
from stackqual.store import pulls, qualifications, repositories
from stackqual.store.tables import PullRow, QualificationRow

MOST_PULLS = 300


class Edge(Record):
    pull: str
    needs: str
    kind: Literal["declared", "carried", "probe"]
    """Carried in the branch or found by the probe, and so not declared."""
    source: Source | None = None
    """Where it was declared."""


class GateCell(Record):
    name: str
    outcome: Outcome
    attested: bool
    required: bool
    summary: str


class Member(Record):
    pull: str
    pull_state: Literal["open", "merged", "closed", "unknown"]
    """A pull that is closed to the reader is ``unknown``, as one that does not exist is."""
    title: str = ""
    qualification: int | None = None
    """The one that ``gates`` are from."""
    state: State | None = None
    verdict: Verdict | None = None
    ready: bool = False
    stale: bool = False
    """``gates`` and ``verdict`` are of an earlier revision, or a requalification is due."""
    turn: Turn | None = None
    gates: tuple[GateCell, ...] = ()


class WholeStack(Record):
    pull: str
    members: list[Member]
    """Bottom first. Each comes after all that it needs, unless there is a cycle."""
    edges: list[Edge]
    truncated: bool
    """It has more than 300 pulls, and the farthest are left out."""


def of_pull(access: Access, repo: str, number: int) -> tuple[WholeStack, dict[str, Layer]]:
    """With it come the layers of those members that the reader may see.

    Only the pull's own is sure to have ``stack_verdict`` and ``fresh``."""
    with access.context.database.read() as session:
        return _Walk(session, access, find_pull(session, repo, number)).whole()


def of_qualification(access: Access, id: int) -> tuple[WholeStack, dict[str, Layer]]:
    with access.context.database.read() as session:
        return _Walk(session, access, find_qualification(session, id).pull).whole()


class _Walk:
    def __init__(self, session: Session, access: Access, start: PullRow) -> None:
        self.session, self.access, self.start = session, access, start
        self.members: dict[str, Member] = {}
        self.layers: dict[str, Layer] = {}
        self.edges: list[Edge] = []
        self.probed = self._probed()
        self.rows = StackRows(session, start)

    def whole(self) -> tuple[WholeStack, dict[str, Layer]]:
        # All that the pull itself needs comes first, so that the limit never cuts that.
        below, above, seen = [self.start.pull.name], list[str](), set[str]()
        self.rows.load(below)
        while (below or above) and len(self.members) < MOST_PULLS:
            name = (below or above).pop(0)
            if name not in self.members:
                if name not in self.rows:
                    self.rows.load([name, *below, *above][:MOST_PULLS])
                needed, resting = self._visit(name)
                below += [other for other in needed if other not in self.members]
                above += sorted(resting - seen, key=_by_number)
                seen |= resting
        edges = [edge for edge in dict.fromkeys(self.edges) if edge.needs in self.members]
        needs = {name: set[str]() for name in sorted(self.members, key=_by_number)}
        for edge in edges:
            needs[edge.pull].add(edge.needs)
        order = [name for stack in outline.stacks(needs) for name in stack]
        return WholeStack(
            pull=self.start.pull.name,
            members=[self.members[name] for name in order],
            edges=edges,
            truncated=bool({*below, *above} - self.members.keys()),
        ), self.layers

    def _visit(self, name: str) -> tuple[list[str], set[str]]:
        """Gives the pulls that it needs, and those that rest on it."""
        pull = self._find(name)
        if pull is None:
            self.members[name] = Member(pull=name, pull_state="unknown")
            return [], set()
        row = self.rows.latest(pull)
        judged = None if pull is self.start else self.rows.layer_alone(pull)
        judged = judged or (layer_of(self.session, row) if row else None)
        layer = judged if judged and not pull.stale else standing_layer(self.session, pull)
        self.layers[name], self.members[name] = layer, _member(name, layer, judged or layer)
        # What has merged joins nothing: every later pull rests on it.
        is_end = pull.state == "merged" or pull.repository_id != self.start.repository_id
        if is_end and pull is not self.start:
            return [], set()
        if row and pull is self.start:
            self.rows.load([one.pull for one in row.inputs.stack.prerequisites][-MOST_PULLS:])
        edges = list(_edges(row)) if row else self._said_of(name)
        self.edges += edges
        resting = self.rows.resting_on(name) | self.probed.get(name, set())
        return [edge.needs for edge in edges], resting

    def _said_of(self, name: str) -> list[Edge]:
        """A pull with no qualification of its own has its edges from the stack that named it."""
        stack = self.layers[self.start.pull.name].document
        below = [one for one in stack.prerequisites if name in one.needed_by]
        return [Edge(pull=name, needs=one.pull, kind="declared") for one in below]

    def _find(self, name: str) -> PullRow | None:
        repo, key = split_name(name)
        here = self.start.repository
        if repo.lower() == here.key:
            return self.rows.find(key)
        other = repositories.seen_from(self.session, here, repo)
        if other is None or not self.access.can_read(other):
            return None
        return pulls.find(self.session, other.id, key)

    def _probed(self) -> dict[str, set[str]]:
        """For each pull, those that the probe found to need it. No link records these."""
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


def _edges(row: QualificationRow) -> Iterator[Edge]:
    stack = row.inputs.stack
    for below in stack.prerequisites:
        if stack.pull in below.needed_by:
            yield Edge(pull=stack.pull, needs=below.pull, kind="declared", source=below.source)
    for name in stack.carried:
        yield Edge(pull=stack.pull, needs=name, kind="carried")
    for reason in row.judgement.reasons:
        if reason.code is Code.MISSING_PREREQUISITES:
            yield from (Edge(pull=stack.pull, needs=name, kind="probe") for name in reason.pulls)


def _member(name: str, layer: Layer, judged: Layer) -> Member:
    found, is_open = judged.document, layer.pull.state == "open"
    return Member(
        pull=name,
        pull_state=layer.pull.state,
        title=layer.pull.title,
        qualification=found.id,
        state=found.state if found.id else None,
        verdict=found.verdict,
        ready=layer.document.ready,
        stale=is_open and bool(found.id) and (judged.superseded or found.requalification_due),
        turn=layer.turn,
        gates=tuple(GateCell(**dict(gate)) for gate in found.gates),
    )


def _by_number(name: str) -> tuple[int, str]:
    return len(name), name
