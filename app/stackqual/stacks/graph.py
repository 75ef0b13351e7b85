"""The graph of a pull's prerequisites: where each edge comes from, and the order of the pulls.

An edge comes from a base branch, one of GitHub's own stacks, the pull's text or a maintainer.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from stackqual.core.pulls import MOST_PULLS, PrivateBase, Pull, Pulls
from stackqual.core.reasons import Code, Reason
from stackqual.core.stack import Prerequisite, Source
from stackqual.core.text import split_name
from stackqual.stacks.declarations.mentions import Certainty
from stackqual.stacks.declarations.reader import declared_by, overlong_range, unresolved_mentions

_REVIEW_SITES = ("app.graphite.com", "app.graphite.dev", "reviewstack.dev")
"""Sites that show GitHub's pulls at their own URLs."""


NodeState = Literal["unmerged", "merged", "abandoned", "unknown", "elsewhere"]
"""``elsewhere`` means that the pull is in another repository."""

_HOW_TO_CHANGE: dict[Source, str] = {
    "base_branch": "change the base branch",
    "native_stack": "change the GitHub stack",
    "text": "edit the text",
    "stack_list": "update the stack list",
    "comment": "edit the comments",
    "maintainer": "have a maintainer change the edges",
}


@dataclass(frozen=True)
class Edge:
    """A dependency on ``pull``, with the source and the quote that it came from."""

    pull: str
    source: Source
    quote: str
    in_range: bool = False
    """See ``Declaration.in_range``."""


@dataclass(frozen=True)
class Placement:
    """Where a pull belongs when its base branch is private to a stacking tool."""

    private: PrivateBase
    target: str | None
    """None if the target cannot be determined."""
    tip: str | None
    """The base branch's commit. None if the branch was deleted, or the pull is not open."""
    below: Pull | None = None
    """The pull that the base branch is a copy of, if one was found."""


@dataclass(frozen=True)
class BaseBranches:
    """Follows base branches from a pull down to its target.

    ``Bases`` supplies the callbacks, which need git. Their defaults use only what the pulls record.
    """

    pulls: Pulls
    default_branch: str
    branch_continued: Callable[[Pull], bool] = lambda pull: False
    """Whether the branch of a merged or closed pull has received further commits."""
    is_target: Callable[[Pull, Sequence[Pull]], bool] = lambda above, found: False
    """Whether the first pull's base branch is a target, although the other pulls come from it."""
    placement: Callable[[Pull], Placement | None] = lambda pull: None
    is_issue: Callable[[str], bool] = lambda name: False
    """Whether the number in a name is known not to be a pull's."""
    _below: dict[str, Pull | None] = field(default_factory=dict, init=False)

    def pull_below(self, pull: Pull) -> Pull | None:
        """The pull whose head branch is this pull's base branch, unless that branch is a target."""
        if pull.name not in self._below:
            self._below[pull.name] = self._find_pull_below(pull)
        return self._below[pull.name]

    def chain(self, pull: Pull) -> list[Pull]:
        """The pull and the pulls below it, down to the bottom or until one would repeat."""
        chain = {pull.name: pull}
        while (below := self.pull_below(pull)) and below.name not in chain:
            chain[below.name] = pull = below
        return list(chain.values())

    def target(self, pull: Pull) -> str:
        """The branch that the bottom pull merges into. For a cycle, it is the default branch."""
        bottom = self.chain(pull)[-1]
        if placed := self.placement(bottom):
            return placed.target or self.default_branch
        return self.default_branch if self.pull_below(bottom) else bottom.base_branch

    def declared_edges(self, pull: Pull) -> list[Edge]:
        """The pull's written edges, without any issues that lie inside a range of pulls."""
        return [e for e in written_edges(pull) if not (e.in_range and self.is_issue(e.pull))]

    def from_branch(self, branch: str, above: Pull) -> list[Pull]:
        found = self.pulls.from_branch(branch)
        found = [other for other in found if not other.from_fork and other.name != above.name]
        return [] if found and self.is_target(above, found) else found

    def _find_pull_below(self, pull: Pull) -> Pull | None:
        if pull.base_branch == self.default_branch or self.placement(pull):
            return None
        found = self.from_branch(pull.base_branch, pull)
        below = min(found, key=lambda other: other.state != "open", default=None)
        # If a maintainer removed the edge, the branch is the target, because a merge would land
        # there.
        if below is None or pull.edits.removes(below.name):
            return None
        return below if below.state == "open" or not self.branch_continued(below) else None


@dataclass(frozen=True)
class Node:
    """A pull in the graph. ``pull`` is None if no pull of that name is known."""

    name: str
    pull: Pull | None
    state: NodeState
    source: Source = "text"
    """The source of the edge that is nearest the top. ``quote`` comes from the same edge."""
    quote: str = ""
    needs: list[str] = field(default_factory=list)

    @property
    def merged(self) -> bool:
        if self.state == "elsewhere":
            return self.pull is not None and self.pull.state == "merged"
        return self.state == "merged"


@dataclass(frozen=True)
class Graph:
    """The pull named ``top``, and all its direct and indirect prerequisites."""

    top: str
    nodes: Mapping[str, Node]
    """Each pull comes after its prerequisites, unless there is a cycle. The top comes last."""
    reasons: tuple[Reason, ...] = ()
    """Why no candidate can be composed. Empty if the graph is usable."""

    def below(self, name: str) -> list[Node]:
        """All the direct and indirect prerequisites of a pull, in order."""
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

    def ordered(self, preferably_after: Mapping[str, Collection[str]] | None = None) -> "Graph":
        """Sort the nodes by their edges, then by ``preferably_after``, then by lowest number."""
        waiting = sorted(self.nodes.keys() - {self.top}, key=lambda name: (len(name), name))
        left = set(waiting)
        order = []
        while waiting:
            free = [name for name in waiting if left.isdisjoint(self.nodes[name].needs)]
            best = [
                name for name in free if left.isdisjoint((preferably_after or {}).get(name, ()))
            ]
            order.append((best or free or waiting)[0])
            waiting.remove(order[-1])
            left.remove(order[-1])
        return replace(self, nodes={name: self.nodes[name] for name in (*order, self.top)})


def build_graph(branches: BaseBranches, top: Pull, has_landed: Callable[[Pull], bool]) -> Graph:
    """Follow every edge from ``top``. The prerequisites of a merged pull are not followed."""
    nodes = {top.name.lower(): Node(top.name, top, "unmerged")}
    queue = list(nodes.values())
    for node in queue:
        if node.pull is None or node.state != "unmerged":
            continue
        if quote := overlong_range(node.pull):
            return _failed_graph(top, _range_too_long(node.name, quote))
        for edge in edges_of(branches, node.pull, has_landed):
            name = edge.pull
            if name.lower() not in nodes:
                if len(nodes) == MOST_PULLS:
                    return _failed_graph(top, _too_large())
                pull = branches.pulls.named(name)
                state = _node_state(name, pull, top.repo, has_landed)
                nodes[name.lower()] = Node(
                    pull.name if pull else name, pull, state, edge.source, edge.quote
                )
                queue.append(nodes[name.lower()])
            if (needed := nodes[name.lower()].name) not in node.needs:
                node.needs.append(needed)
    graph = Graph(top.name, {node.name: node for node in queue}).ordered()
    return replace(graph, reasons=(*_cycle(queue), *_unusable_prerequisites(graph)))


def edges_of(branches: BaseBranches, pull: Pull, has_landed: Callable[[Pull], bool]) -> list[Edge]:
    """All the pull's edges. If a prerequisite has several, the first is the one to show."""
    found = [
        *_native_edge(branches.pulls, pull),
        *_base_edge(branches, pull),
        *branches.declared_edges(pull),
        *_private_base_edge(branches, pull),
        *_earlier_base_edges(branches, pull, has_landed),
    ]
    return [edge for edge in found if not pull.edits.removes(edge.pull)]


def written_edges(pull: Pull) -> Iterator[Edge]:
    """The edges that the pull's text declares, and those that a maintainer added."""
    for declaration in declared_by(pull):
        yield Edge(declaration.pull, declaration.source, declaration.quote, declaration.in_range)
    for edit in pull.edits.edges:
        if edit.action == "add":
            yield Edge(edit.pull, "maintainer", _with_reason(f"Added by {edit.by}", edit.reason))


def depends_on(upper: Pull, lower: Pull) -> bool:
    """Whether ``upper`` depends directly on ``lower``, judging only by the two pulls."""
    if upper.edits.removes(lower.name):
        return False
    is_based = upper.base_branch == lower.head_branch and not lower.from_fork
    return is_based or declares(upper, lower)


def declares(upper: Pull, lower: Pull) -> bool:
    """Whether something other than a base branch says that ``upper`` depends on ``lower``."""
    high, low = upper.native_stack, lower.native_stack
    if high and low and high.id == low.id and high.position > low.position:
        return True
    return any(edge.pull.lower() == lower.name.lower() for edge in written_edges(upper))


def unresolved_notes(
    pulls: Pulls, pull: Pull, hosts: Collection[str], least: Certainty
) -> Iterator[Reason]:
    """Yield a note for each dependency that the pull mentions but that did not become an edge.

    ``hosts`` are the hosts that serve the repository's own pulls.
    """
    ours = {*hosts, *_REVIEW_SITES}
    foreign = (d for d in declared_by(pull) if d.host and _bare_host(d.host) not in ours)
    # On another host, the same repository name and number refer to a different pull.
    same_name = [d.quote for d in foreign if split_name(d.pull)[0] == pull.repo]
    definite = {*unresolved_mentions(pull, Certainty.LIKELY), *same_name}
    for mention in dict.fromkeys([*unresolved_mentions(pull, least), *same_name]):
        step = "If it means a pull, write `Depends on #N` in its place."
        if mention in definite:
            message = f"“{mention}” declares a dependency that stackqual cannot follow."
            step += " Otherwise delete it or strike it out once the dependency is met."
        else:
            message = f"“{mention}” may describe a dependency. Nothing waits for it."
        yield Reason(code=Code.UNRESOLVED_DEPENDENCY, message=message, next_step=step)
    native = pull.native_stack
    if (
        native
        and native.position > 1
        and native.position - 1 not in _native_layers(pulls, native.id)
    ):
        yield Reason(
            code=Code.UNRESOLVED_DEPENDENCY,
            message=f"GitHub places the pull at position {native.position} of a stack, "
            f"but no pull at position {native.position - 1} is known.",
            next_step="Redeliver that pull's webhook, or add `Depends on #N` to the description.",
        )


def removal_notes(pull: Pull) -> Iterator[Reason]:
    """Yield a note for each edge that a maintainer removed."""
    for edit in pull.edits.edges:
        if edit.action == "remove":
            removed = f"The maintainer {edit.by} removed the dependency on {edit.pull}"
            yield Reason(
                code=Code.ASSUMED,
                message=_with_reason(removed, edit.reason).removesuffix(".") + ".",
                next_step="If the pull needs it after all, ask a maintainer to undo that.",
                pulls=(edit.pull,),
            )


def _with_reason(text: str, reason: str) -> str:
    return f"{text}: {reason}" if reason else text


def _native_layers(pulls: Pulls, stack: int) -> dict[int, Pull]:
    """The pulls of a GitHub stack by position.

    If several were last seen at one position, prefer an open pull, then a merged one, then the
    newest.
    """
    members = sorted(
        pulls.in_native_stack(stack),
        key=lambda pull: (pull.state == "open", pull.state == "merged", pull.number or 0),
    )
    return {pull.native_stack.position: pull for pull in members if pull.native_stack}


def _native_edge(pulls: Pulls, pull: Pull) -> Iterator[Edge]:
    if (native := pull.native_stack) is None:
        return
    layers = _native_layers(pulls, native.id)
    lower = [at for at, other in layers.items() if at < native.position and other.state != "closed"]
    if lower:
        quote = f"Position {max(lower)} of GitHub's stack, below position {native.position}"
        yield Edge(layers[max(lower)].name, "native_stack", quote)


def _base_edge(branches: BaseBranches, pull: Pull) -> Iterator[Edge]:
    if below := branches.pull_below(pull):
        yield Edge(below.name, "base_branch", f"Base branch: {pull.base_branch}")


def _private_base_edge(branches: BaseBranches, pull: Pull) -> Iterator[Edge]:
    if (placed := branches.placement(pull)) and placed.below:
        quote = f"Base branch: {pull.base_branch}, a copy of {placed.below.head_branch}"
        yield Edge(placed.below.name, "base_branch", quote)


def _earlier_base_edges(
    branches: BaseBranches, pull: Pull, has_landed: Callable[[Pull], bool]
) -> Iterator[Edge]:
    """Yield edges to the merged pulls whose branches this pull was once based on.

    GitHub retargets a child when its parent merges, but the child keeps the parent's commits.
    """
    for branch in pull.earlier_bases:
        if branch == branches.default_branch:
            continue
        merged = [other for other in branches.from_branch(branch, pull) if other.state == "merged"]
        # Branch names are reused. Take the nearest number, as a stack's pulls are opened at about
        # one time.
        parent = min(merged, key=lambda p: abs((p.number or 0) - (pull.number or 0)), default=None)
        # A parent that was merged somewhere else must not be brought into the baseline.
        if parent and (parent.base_branch == pull.base_branch or has_landed(parent)):
            yield Edge(parent.name, "base_branch", f"Earlier base branch: {branch}")


def _node_state(
    name: str, pull: Pull | None, repo: str, has_landed: Callable[[Pull], bool]
) -> NodeState:
    if split_name(name)[0].lower() != repo.lower():
        return "elsewhere"
    if pull is None:
        return "unknown"
    if pull.state != "open" and has_landed(pull):
        return "merged"
    return "abandoned" if pull.state == "closed" else "unmerged"


def _failed_graph(top: Pull, reason: Reason) -> Graph:
    return Graph(top.name, {top.name: Node(top.name, top, "unmerged")}, (reason,))


def _range_too_long(pull: str, quote: str) -> Reason:
    return Reason(
        code=Code.STACK_TOO_LARGE,
        message=f"{pull} says “{quote}”, but a stack can have at most {MOST_PULLS} pulls.",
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
        cycle = error.args[1][:0:-1]
        start = cycle.index(next(node.name for node in nearest_first if node.name in cycle))
        cycle = cycle[start:] + cycle[:start]
        yield Reason(
            code=Code.CYCLE,
            message=f"The prerequisites form a cycle: {' → '.join([*cycle, cycle[0]])}.",
            next_step="Remove one of these declarations, or change one of the base branches.",
            pulls=tuple(cycle),
        )


def _unusable_prerequisites(graph: Graph) -> Iterator[Reason]:
    for node in graph.nodes.values():
        if node.state not in ("unknown", "abandoned"):
            continue
        dependant = graph.needed_by(node.name)[-1]
        if node.state == "unknown":
            yield Reason(
                code=Code.UNKNOWN_PREREQUISITE,
                message=f"{dependant} depends on {node.name}, which is not a known pull.",
                next_step=f"Correct the number: {_HOW_TO_CHANGE[node.source]} of {dependant}.",
                pulls=(node.name,),
            )
        else:
            how = _HOW_TO_CHANGE[node.source]
            step = f"Reopen {node.name}, or {how} of {dependant} so that it is not needed."
            if node.source == "base_branch" and node.pull:
                step += (
                    f" If {node.pull.head_branch} is long-lived, add it to the policy's `targets`."
                )
            yield Reason(
                code=Code.ABANDONED_PREREQUISITE,
                message=f"{dependant} depends on {node.name}, which was closed without merging.",
                next_step=step,
                pulls=(node.name,),
            )


def _bare_host(host: str) -> str:
    return host.removeprefix("www.").partition(":")[0]
