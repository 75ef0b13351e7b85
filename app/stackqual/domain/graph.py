"""The graph of a pull's prerequisites, and the order in which they apply."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from stackqual.domain.declarations import declared_by
from stackqual.domain.pulls import Pull, Pulls, split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Prerequisite, Source

MOST_PULLS = 250

Standing = Literal["unmerged", "merged", "abandoned", "unknown", "elsewhere"]
"""``elsewhere`` is a pull of another repository."""


@dataclass(frozen=True)
class BaseBranches:
    """Which base branches name a prerequisite, and which a target."""

    pulls: Pulls
    default_branch: str
    outlived: Callable[[Pull], bool] = lambda pull: False
    """Whether the branch of a pull that is no longer open went on without it."""
    _below: dict[str, Pull | None] = field(default_factory=dict, init=False)

    def pull_below(self, pull: Pull) -> Pull | None:
        if pull.name not in self._below:
            self._below[pull.name] = self._look_up(pull)
        return self._below[pull.name]

    def chain(self, pull: Pull) -> list[Pull]:
        """The pull and those under it, down to the bottom or until one would repeat."""
        chain = {pull.name: pull}
        while (below := self.pull_below(pull)) and below.name not in chain:
            chain[below.name] = pull = below
        return list(chain.values())

    def target(self, pull: Pull) -> str:
        """The branch that the bottom merges into. A cycle has no bottom, and takes the default."""
        bottom = self.chain(pull)[-1]
        return self.default_branch if self.pull_below(bottom) else bottom.base_branch

    def _look_up(self, pull: Pull) -> Pull | None:
        if pull.base_branch == self.default_branch:
            return None
        found = [
            other
            for other in self.pulls.from_branch(pull.base_branch)
            if not other.from_fork and other.name != pull.name
        ]
        if still_open := [other for other in found if other.state == "open"]:
            return still_open[0]
        return found[0] if found and not self.outlived(found[0]) else None


@dataclass(frozen=True)
class Node:
    name: str
    pull: Pull | None
    source: Source
    """Of the edge nearest the top."""
    standing: Standing
    needs: list[str] = field(default_factory=list)

    @property
    def merged(self) -> bool:
        if self.standing == "elsewhere":
            return self.pull is not None and self.pull.state == "merged"
        return self.standing == "merged"


@dataclass(frozen=True)
class Graph:
    top: str
    nodes: Mapping[str, Node]
    """Each after all that it needs, unless there is a cycle; the top comes last."""
    reasons: tuple[Reason, ...] = ()
    """With any, no candidate can be composed."""

    def below(self, name: str) -> list[Node]:
        """All that a pull needs, directly or not, in order."""
        found: set[str] = set()
        pending = [name]
        while pending:
            new = set(self.nodes[pending.pop()].needs) - found
            found |= new
            pending += new
        found.discard(name)
        return [node for node in self.nodes.values() if node.name in found]

    def needed_by(self, name: str) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes.values() if name in node.needs)

    def prerequisites(self) -> tuple[Prerequisite, ...]:
        return tuple(
            Prerequisite(
                pull=node.name,
                head=node.pull.head if node.pull else None,
                source=node.source,
                merged=node.merged,
                needed_by=self.needed_by(node.name),
            )
            for node in self.nodes.values()
            if node.name != self.top
        )

    def ordered(self, rather_after: Mapping[str, Collection[str]] | None = None) -> "Graph":
        """Lowest number first, as far as the edges and then ``rather_after`` allow."""
        waiting = sorted(self.nodes.keys() - {self.top}, key=lambda name: (len(name), name))
        left = set(waiting)
        order = []
        while waiting:
            free = [name for name in waiting if left.isdisjoint(self.nodes[name].needs)]
            best = [name for name in free if left.isdisjoint((rather_after or {}).get(name, ()))]
            order.append((best or free or waiting)[0])
            waiting.remove(order[-1])
            left.remove(order[-1])
        return replace(self, nodes={name: self.nodes[name] for name in (*order, self.top)})


def build_graph(branches: BaseBranches, top: Pull, has_landed: Callable[[Pull], bool]) -> Graph:
    """Follow base branches and declarations. What a merged pull once needed no longer matters."""
    nodes = {top.name.lower(): Node(top.name, top, "text", "unmerged")}
    queue = list(nodes.values())
    for node in queue:
        if node.pull is None or node.standing != "unmerged":
            continue
        for name, source in _edges(branches, node.pull):
            if name.lower() not in nodes:
                if len(nodes) == MOST_PULLS:
                    return Graph(top.name, {top.name: replace(queue[0], needs=[])}, (_too_large(),))
                pull = branches.pulls.named(name)
                standing = _standing(name, pull, top.repo, has_landed)
                nodes[name.lower()] = Node(pull.name if pull else name, pull, source, standing)
                queue.append(nodes[name.lower()])
            if (needed := nodes[name.lower()].name) not in node.needs:
                node.needs.append(needed)
    graph = Graph(top.name, {node.name: node for node in queue}).ordered()
    return replace(graph, reasons=(*_cycle(queue), *_unusable(graph)))


def _edges(branches: BaseBranches, pull: Pull) -> Iterator[tuple[str, Source]]:
    if below := branches.pull_below(pull):
        yield below.name, "base_branch"
    for declaration in declared_by(pull):
        yield declaration.pull, declaration.source


def _standing(
    name: str, pull: Pull | None, repo: str, has_landed: Callable[[Pull], bool]
) -> Standing:
    if split_name(name)[0].lower() != repo.lower():
        return "elsewhere"
    if pull is None:
        return "unknown"
    if pull.state != "open" and has_landed(pull):
        return "merged"
    return "abandoned" if pull.state == "closed" else "unmerged"


def _too_large() -> Reason:
    return Reason(
        code=Code.STACK_TOO_LARGE,
        message=f"The stack has more than {MOST_PULLS} pulls.",
        next_step="Merge the bottom of the stack, or remove declarations that are not needed.",
    )


def _cycle(nearest_first: list[Node]) -> Iterator[Reason]:
    try:
        TopologicalSorter({node.name: node.needs for node in nearest_first}).prepare()
    except CycleError as error:
        ring = error.args[1][:0:-1]
        start = ring.index(next(node.name for node in nearest_first if node.name in ring))
        ring = ring[start:] + ring[:start]
        yield Reason(
            code=Code.CYCLE,
            message=f"The prerequisites form a cycle: {' → '.join([*ring, ring[0]])}.",
            next_step="Remove one of these declarations, or change one of the base branches.",
            pulls=tuple(ring),
        )


def _unusable(graph: Graph) -> Iterator[Reason]:
    for node in graph.nodes.values():
        if node.standing not in ("unknown", "abandoned"):
            continue
        needer = graph.needed_by(node.name)[-1]
        if node.standing == "unknown":
            yield Reason(
                code=Code.UNKNOWN_PREREQUISITE,
                message=f"{needer} depends on {node.name}, which is not a known pull.",
                next_step=f"Correct the number in the description of {needer}, or remove it.",
                pulls=(node.name,),
            )
        else:
            edge = "change the base branch" if node.source == "base_branch" else "edit the text"
            yield Reason(
                code=Code.ABANDONED_PREREQUISITE,
                message=f"{needer} depends on {node.name}, which was closed without merging.",
                next_step=f"Reopen {node.name}, or {edge} of {needer} to do without it.",
                pulls=(node.name,),
            )
