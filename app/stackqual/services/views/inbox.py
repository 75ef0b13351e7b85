"""Pulls by who acts next, searched and filtered."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, StringConstraints
from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.pulls import PullState
from stackqual.domain.reports import State
from stackqual.domain.turns import Turn
from stackqual.services.context import Context
from stackqual.services.judging.documents import document
from stackqual.services.views import outline
from stackqual.services.views.glances import Glance, glances
from stackqual.services.views.layers import Layer, standing_layer
from stackqual.services.views.paging import Window
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow

# A form sends an empty value for "any".
_OR_ANY = BeforeValidator(lambda value: value or None)
_Text = Annotated[str, StringConstraints(max_length=200)]
_Verdict = Literal["pass", "fail", "inconclusive", "pending", "out_of_scope"]


@dataclass(frozen=True)
class PullFilter:
    q: _Text = ""
    author: _Text = ""
    turn: Annotated[Turn | None, _OR_ANY] = None
    verdict: Annotated[_Verdict | None, _OR_ANY] = None
    draft: Annotated[bool | None, _OR_ANY] = None
    state: Literal[PullState, "all"] = "open"

    @property
    def in_state(self) -> PullState | None:
        return None if self.state == "all" else self.state

    @property
    def narrows(self) -> bool:
        """Whether it asks for more than a state."""
        return self != PullFilter(state=self.state)

    def admits(self, one: Glance) -> bool:
        pull, is_pending = one.pull, one.verdict in (State.QUEUED, State.RUNNING)
        text = f"{pull.title}\n{pull.head_branch}\n{pull.author}".casefold()
        return (
            all(_mentions(word, text, one) for word in self.q.casefold().split())
            and self.author.strip().removeprefix("@").casefold() in ("", pull.author.casefold())
            and self.turn in (None, one.turn)
            and self.verdict in (None, "pending" if is_pending else one.verdict)
            and self.draft in (None, pull.draft)
        )


def _mentions(word: str, text: str, one: Glance) -> bool:
    number = one.pull.number
    if word in (str(number), f"#{number}", one.name.casefold()) and number:
        return True
    return word in text or (len(word) >= 7 and one.pull.head.startswith(word))


@dataclass(frozen=True)
class Row:
    layer: Layer
    turn: Turn
    below: tuple[str, ...]
    stack_size: int
    """How many of the listed state are connected to it, itself included."""


@dataclass(frozen=True)
class Inbox:
    rows: list[Row]
    counts: dict[Turn, int]
    """Of all that the other filters admit, on all pages together."""
    total: int
    merge_groups: int
    """How many of the total are."""
    page: int
    pages: int
    repositories: list[RepositoryRow]
    """All that the reader may see."""


def inbox(
    context: Context, readable: list[int], shown: list[int], wanted: PullFilter, window: Window
) -> Inbox:
    with context.database.read() as session:
        every = [one for one in glances(session, shown, wanted.in_state) if one.known]
        positions, any_turn = _positions(every), replace(wanted, turn=None)
        admitted = list(filter(any_turn.admits, every)) if any_turn.narrows else every
        found = [one for one in admitted if wanted.turn in (None, one.turn)]
        ranks = {turn: rank for rank, turn in enumerate(Turn)}
        found.sort(key=lambda one: (ranks[one.turn], positions[one.id]))
        listed = window.part(found)
        rows = [
            Row(layer, one.turn, one.below, positions[one.id][2])
            for one, layer in zip(listed, _layers(session, listed), strict=True)
        ]
        query = select(RepositoryRow).where(RepositoryRow.id.in_(readable))
        counts = Counter(one.turn for one in admitted)
        return Inbox(
            rows=rows,
            counts={turn: counts[turn] for turn in Turn},
            total=len(found),
            merge_groups=sum(one.pull.number is None and not one.local for one in found),
            page=window.page,
            pages=window.holding([], len(found)).pages,
            repositories=list(session.scalars(query.order_by(RepositoryRow.key))),
        )


def _layers(session: Session, listed: list[Glance]) -> list[Layer]:
    # The session forgets a row that nothing holds, and would fetch it again for each layer.
    held = [
        session.scalars(query).all()
        for query in (
            select(PullRow).where(PullRow.id.in_([one.id for one in listed])),
            select(QualificationRow).where(QualificationRow.id.in_([o.judged for o in listed])),
            select(TargetRow).where(TargetRow.repository_id.in_({o.repository_id for o in listed})),
        )
    ]
    layers = [
        _present(session, one) or standing_layer(session, session.get_one(PullRow, one.id))
        for one in listed
    ]
    del held
    return layers


def _present(session: Session, one: Glance) -> Layer | None:
    """Spares the look-ups that the glance has made already."""
    if one.position is None:
        return None
    row = session.get_one(QualificationRow, one.judged)
    return Layer(row.pull.pull, document(session, row), one.local, created_at=row.created_at)


def _positions(every: list[Glance]) -> dict[int, tuple[int, int, int]]:
    """Each pull's stack, newest first, its position there, and the stack's size."""
    # A local check has the name of the pull that it checks.
    keyed = {f"{one.repository_id} {one.name}": one for one in every}
    below = {
        key: {f"{one.repository_id} {p}" for p in (*one.below, *one.undeclared)}
        for key, one in keyed.items()
    }
    return {
        keyed[key].id: (rank, position, len(stack))
        for rank, stack in enumerate(outline.stacks(below))
        for position, key in enumerate(stack, 1)
    }
