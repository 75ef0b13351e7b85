"""The graph of a pull's prerequisites, and the order in which they apply."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from stackqual.domain.declarations import overlong_range
from stackqual.domain.edges import BaseBranches, edges_of
from stackqual.domain.pulls import MOST_PULLS, Pull, split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Prerequisite, Source

Standing = Literal["unmerged", "merged", "abandoned", "unknown", "elsewhere"]
"""``elsewhere`` is a pull of another repository."""

_HOW_TO_CHANGE: dict[Source, str] = {
    "base_branch": "change the base branch",
    "native_stack": "change the GitHub stack",
    "text": "edit the text",
    "stack_list": "update the stack list",
    "comment": "edit the comments",
    "maintainer": "have a maintainer change the edges",
}


@dataclass(frozen=True)
class Node:
    name: str
    pull: Pull | None
    standing: Standing
    source: Source = "text"
    """Of the edge nearest the top, as is the quote."""
    quote: str = ""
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
                quote=node.quote,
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
    """Follow every edge. What a merged pull once needed no longer matters."""
    nodes = {top.name.lower(): Node(top.name, top, "unmerged")}
    queue = list(nodes.values())
    for node in queue:
        if node.pull is None or node.standing != "unmerged":
            continue
        if quote := overlong_range(node.pull):
            return _alone(top, _range_too_long(node.name, quote))
        for edge in edges_of(branches, node.pull, has_landed):
            name = edge.pull
            if name.lower() not in nodes:
                if len(nodes) == MOST_PULLS:
                    return _alone(top, _too_large())
                pull = branches.pulls.named(name)
                standing = _standing(name, pull, top.repo, has_landed)
                nodes[name.lower()] = Node(
                    pull.name if pull else name, pull, standing, edge.source, edge.quote
                )
                queue.append(nodes[name.lower()])
            if (needed := nodes[name.lower()].name) not in node.needs:
                node.needs.append(needed)
    graph = Graph(top.name, {node.name: node for node in queue}).ordered()
    return replace(graph, reasons=(*_cycle(queue), *_unusable(graph)))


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


def _alone(top: Pull, reason: Reason) -> Graph:
    return Graph(top.name, {top.name: Node(top.name, top, "unmerged")}, (reason,))


def _range_too_long(pull: str, quote: str) -> Reason:
    return Reason(
        code=Code.STACK_TOO_LARGE,
        message=f"{pull} says “{quote}”, which is more than the {MOST_PULLS} pulls of a stack.",
        next_step="Correct the range, or name the pulls that are needed one by one.",
        pulls=(pull,),
    )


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
                next_step=f"Correct the number: {_HOW_TO_CHANGE[node.source]} of {needer}.",
                pulls=(node.name,),
            )
        else:
            how = _HOW_TO_CHANGE[node.source]
            step = f"Reopen {node.name}, or {how} of {needer} to do without it."
            if node.source == "base_branch" and node.pull:
                step += (
                    f" If {node.pull.head_branch} is long-lived, name it in the policy's `targets`."
                )
            yield Reason(
                code=Code.ABANDONED_PREREQUISITE,
                message=f"{needer} depends on {node.name}, which was closed without merging.",
                next_step=step,
                pulls=(node.name,),
            )
