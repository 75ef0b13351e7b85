"""The inbox: pulls searched, filtered, grouped by who acts next, and ordered by stack."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, StringConstraints
from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.pulls import PullState
from stackqual.core.reasons import Actor
from stackqual.core.reports import State
from stackqual.db.paging import Window
from stackqual.db.tables import PullRow, QualificationRow, RepositoryRow, TargetRow
from stackqual.qualifications.layers import QualifiedPull, layer_or_placeholder
from stackqual.qualifications.status import qualification_document
from stackqual.qualifications.summaries import ListedPull, listed_pulls

# A form sends an empty value for "any".
_OR_ANY = BeforeValidator(lambda value: value or None)
_Text = Annotated[str, StringConstraints(max_length=200)]
_Verdict = Literal["pass", "fail", "inconclusive", "pending", "out_of_scope"]
_Edges = Mapping[str, set[str]]


@dataclass(frozen=True)
class PullFilter:
    q: _Text = ""
    author: _Text = ""
    turn: Annotated[Actor | None, _OR_ANY] = None
    verdict: Annotated[_Verdict | None, _OR_ANY] = None
    draft: Annotated[bool | None, _OR_ANY] = None
    state: Literal[PullState, "all"] = "open"

    @property
    def in_state(self) -> PullState | None:
        return None if self.state == "all" else self.state

    @property
    def narrows(self) -> bool:
        """Whether the filter asks for more than a state."""
        return self != PullFilter(state=self.state)

    def admits(self, one: ListedPull) -> bool:
        pull, is_pending = one.pull, one.verdict in (State.QUEUED, State.RUNNING)
        text = f"{pull.title}\n{pull.head_branch}\n{pull.author}".casefold()
        return (
            all(_matches_word(word, text, one) for word in self.q.casefold().split())
            and self.author.strip().removeprefix("@").casefold() in ("", pull.author.casefold())
            and self.turn in (None, one.next_actor)
            and self.verdict in (None, "pending" if is_pending else one.verdict)
            and self.draft in (None, pull.draft)
        )


@dataclass(frozen=True)
class InboxRow:
    layer: QualifiedPull
    next_actor: Actor
    below: tuple[str, ...]
    stack_size: int
    """The number of pulls in its stack that are in the listed state, including itself."""


@dataclass(frozen=True)
class Inbox:
    rows: list[InboxRow]
    counts: dict[Actor, int]
    """The number of pulls for each actor, on all pages, before filtering by actor."""
    total: int
    merge_groups: int
    """How many of the total are merge groups."""
    page: int
    pages: int
    repositories: list[RepositoryRow]
    """All the repositories that the reader may see."""


def inbox(
    context: Context, readable: list[int], shown: list[int], filters: PullFilter, window: Window
) -> Inbox:
    """Return one page of the inbox.

    ``readable`` has the ids of the repositories that the reader may see, and ``shown`` has the ids
    of those whose pulls are listed.
    """
    with context.database.read() as session:
        every = [one for one in listed_pulls(session, shown, filters.in_state) if one.known]
        positions, any_actor = _positions(every), replace(filters, turn=None)
        admitted = list(filter(any_actor.admits, every)) if any_actor.narrows else every
        found = [one for one in admitted if filters.turn in (None, one.next_actor)]
        ranks = {actor: rank for rank, actor in enumerate(Actor)}
        found.sort(key=lambda one: (ranks[one.next_actor], positions[one.id]))
        listed = window.part(found)
        rows = [
            InboxRow(layer, one.next_actor, one.below, positions[one.id][2])
            for one, layer in zip(listed, _layers(session, listed), strict=True)
        ]
        query = select(RepositoryRow).where(RepositoryRow.id.in_(readable))
        counts = Counter(one.next_actor for one in admitted)
        return Inbox(
            rows=rows,
            counts={actor: counts[actor] for actor in Actor},
            total=len(found),
            merge_groups=sum(one.pull.number is None and not one.local for one in found),
            page=window.page,
            pages=window.page_of([], len(found)).pages,
            repositories=list(session.scalars(query.order_by(RepositoryRow.key))),
        )


def _matches_word(word: str, text: str, one: ListedPull) -> bool:
    number = one.pull.number
    if word in (str(number), f"#{number}", one.name.casefold()) and number:
        return True
    return word in text or (len(word) >= 7 and one.pull.head.startswith(word))


def _layers(session: Session, listed: list[ListedPull]) -> list[QualifiedPull]:
    # Keep these rows referenced. Otherwise the session forgets them, and fetches them one by one.
    loaded = [
        session.scalars(query).all()
        for query in (
            select(PullRow).where(PullRow.id.in_([one.id for one in listed])),
            select(QualificationRow).where(
                QualificationRow.id.in_([o.qualification for o in listed])
            ),
            select(TargetRow).where(TargetRow.repository_id.in_({o.repository_id for o in listed})),
        )
    ]
    layers = [
        _current_layer(session, one)
        or layer_or_placeholder(session, session.get_one(PullRow, one.id))
        for one in listed
    ]
    del loaded
    return layers


def _current_layer(session: Session, one: ListedPull) -> QualifiedPull | None:
    """Return the pull's layer with fewer queries, if its summary shows that it is current."""
    if one.status is None:
        return None
    row = session.get_one(QualificationRow, one.qualification)
    return QualifiedPull(
        row.pull.pull, qualification_document(session, row), one.local, created_at=row.created_at
    )


def _positions(every: list[ListedPull]) -> dict[int, tuple[int, int, int]]:
    """Map each pull's id to the rank of its stack, its position in it, and the stack's size."""
    # The key includes the repository's id, as a local check has the same name as its pull.
    keyed = {f"{one.repository_id} {one.name}": one for one in every}
    below = {
        key: {f"{one.repository_id} {p}" for p in (*one.below, *one.undeclared)}
        for key, one in keyed.items()
    }
    return {
        keyed[key].id: (rank, position, len(stack))
        for rank, stack in enumerate(sorted_stacks(below))
        for position, key in enumerate(stack, 1)
    }


def sorted_stacks(below: _Edges) -> list[list[str]]:
    """Group pulls into stacks, with the newest stack first and each from its bottom up.

    ``below`` maps each pull, oldest first, to its direct prerequisites.
    """
    age = {pull: number for number, pull in enumerate(below)}
    known = {pull: {p for p in under if p in age and p != pull} for pull, under in below.items()}
    above = defaultdict[str, set[str]](set)
    for pull, under in known.items():
        for prerequisite in under:
            above[prerequisite].add(pull)

    found, seen = [], set[str]()
    for pull in reversed(age):
        members, edge = set[str](), {pull} - seen
        while edge:
            members |= edge
            edge = {other for one in edge for other in known[one] | above[one]} - members
        seen |= members
        if members:
            waiting = {one: set(known[one]) for one in sorted(members, key=age.__getitem__)}
            found.append(list(_bottom_up(waiting, above, age)))
    return found


def _bottom_up(
    waiting: dict[str, set[str]], above: _Edges, age: Mapping[str, int]
) -> Iterator[str]:
    """Yield each pull after its prerequisites. Going depth first keeps a chain together."""
    while waiting:
        todo = [
            next((pull for pull in waiting if not waiting[pull]), None) or _pull_on_cycle(waiting)
        ]
        del waiting[todo[0]]
        while todo:
            yield (pull := todo.pop())
            dependents = [child for child in above[pull] if child in waiting]
            for child in sorted(dependents, key=age.__getitem__, reverse=True):
                waiting[child].remove(pull)
                if not waiting[child]:
                    del waiting[child]
                    todo.append(child)


def _pull_on_cycle(waiting: _Edges) -> str:
    """Pick a pull to start from, since a cycle has no bottom."""
    pull, met = next(iter(waiting)), set[str]()
    while pull not in met:
        met.add(pull)
        pull = min(waiting[pull])
    return pull
