"""The edges that lead from one pull to its prerequisites, and where each came from."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from stackqual.domain.branches import PrivateBase
from stackqual.domain.declarations import Certainty, declared_by, unresolved_mentions
from stackqual.domain.pulls import Pull, Pulls, split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Source

_REVIEW_SITES = ("app.graphite.com", "app.graphite.dev", "reviewstack.dev")
"""These show GitHub's pulls at addresses of their own."""


@dataclass(frozen=True)
class Edge:
    pull: str
    source: Source
    quote: str
    in_range: bool = False
    """See ``Declaration``."""


@dataclass(frozen=True)
class Placement:
    """Where a pull with a private base branch belongs."""

    private: PrivateBase
    target: str | None
    """None if it cannot be told."""
    tip: str | None
    """The base branch's commit. None if it is gone, or the pull is not open."""
    below: Pull | None = None
    """The pull that the base branch is a copy of, if one was found."""


@dataclass(frozen=True)
class BaseBranches:
    """Which base branches name a prerequisite, and which a target."""

    pulls: Pulls
    default_branch: str
    outlived: Callable[[Pull], bool] = lambda pull: False
    """Whether the branch of a pull that is no longer open went on without it."""
    is_target: Callable[[Pull, Sequence[Pull]], bool] = lambda above, found: False
    """Whether a base branch of the first pull is a target, though the others are from it."""
    placement: Callable[[Pull], Placement | None] = lambda pull: None
    is_issue: Callable[[str], bool] = lambda name: False
    """Whether the name's number is known to be no pull's."""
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
        if placed := self.placement(bottom):
            return placed.target or self.default_branch
        return self.default_branch if self.pull_below(bottom) else bottom.base_branch

    def written(self, pull: Pull) -> list[Edge]:
        """Issues and pulls are numbered together, so a range of pulls may have issues in it."""
        return [e for e in written_edges(pull) if not (e.in_range and self.is_issue(e.pull))]

    def from_branch(self, branch: str, above: Pull) -> list[Pull]:
        found = self.pulls.from_branch(branch)
        found = [other for other in found if not other.from_fork and other.name != above.name]
        return [] if found and self.is_target(above, found) else found

    def _look_up(self, pull: Pull) -> Pull | None:
        if pull.base_branch == self.default_branch or self.placement(pull):
            return None
        found = self.from_branch(pull.base_branch, pull)
        below = min(found, key=lambda other: other.state != "open", default=None)
        # With the edge removed, the branch is the target: merging would land there.
        if below is None or pull.edits.removes(below.name):
            return None
        return below if below.state == "open" or not self.outlived(below) else None


def edges_of(branches: BaseBranches, pull: Pull, has_landed: Callable[[Pull], bool]) -> list[Edge]:
    """A prerequisite may appear more than once. Its first edge is the one to show."""
    found = [
        *_native_edge(branches.pulls, pull),
        *_base_edge(branches, pull),
        *branches.written(pull),
        *_copied_edge(branches, pull),
        *_earlier_base_edges(branches, pull, has_landed),
    ]
    return [edge for edge in found if not pull.edits.removes(edge.pull)]


def written_edges(pull: Pull) -> Iterator[Edge]:
    for declaration in declared_by(pull):
        yield Edge(declaration.pull, declaration.source, declaration.quote, declaration.in_range)
    for edit in pull.edits.edges:
        if edit.action == "add":
            yield Edge(edit.pull, "maintainer", _with_reason(f"Added by {edit.by}", edit.reason))


def stands_on(upper: Pull, lower: Pull) -> bool:
    """Whether the two pulls alone show that one depends on the other."""
    if upper.edits.removes(lower.name):
        return False
    is_based = upper.base_branch == lower.head_branch and not lower.from_fork
    return is_based or declares(upper, lower)


def declares(upper: Pull, lower: Pull) -> bool:
    """Whether more than a base branch says that one depends on the other."""
    high, low = upper.native_stack, lower.native_stack
    if high and low and high.id == low.id and high.position > low.position:
        return True
    return any(edge.pull.lower() == lower.name.lower() for edge in written_edges(upper))


def unresolved(
    pulls: Pulls, pull: Pull, hosts: Collection[str], least: Certainty
) -> Iterator[Reason]:
    """Dependencies that the pull speaks of and that are no edge.

    ``hosts`` are where its repository's pulls are.
    """
    ours = {*hosts, *_REVIEW_SITES}
    foreign = (d for d in declared_by(pull) if d.host and _bare(d.host) not in ours)
    # On another host, the same name and number are another pull.
    namesakes = [d.quote for d in foreign if split_name(d.pull)[0] == pull.repo]
    meant = {*unresolved_mentions(pull, Certainty.LIKELY), *namesakes}
    for mention in dict.fromkeys([*unresolved_mentions(pull, least), *namesakes]):
        step = "If it means a pull, write `Depends on #N` in its place."
        if mention in meant:
            message = f"“{mention}” declares a dependency that stackqual cannot follow."
            step += " Otherwise delete it or strike it out once it is met."
        else:
            message = f"“{mention}” may speak of a dependency. Nothing waits for it."
        yield Reason(code=Code.UNRESOLVED_DEPENDENCY, message=message, next_step=step)
    place = pull.native_stack
    if place and place.position > 1 and place.position - 1 not in _layers(pulls, place.id):
        yield Reason(
            code=Code.UNRESOLVED_DEPENDENCY,
            message=f"GitHub has the pull at position {place.position} of a stack, "
            f"but no pull at position {place.position - 1} is known.",
            next_step="Send that pull's event again, or add `Depends on #N` to the description.",
        )


def _bare(host: str) -> str:
    return host.removeprefix("www.").partition(":")[0]


def removal_notes(pull: Pull) -> Iterator[Reason]:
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


def _layers(pulls: Pulls, stack: int) -> dict[int, Pull]:
    """By position. Of several that were last seen at one, an open pull, and then the newest."""
    members = sorted(
        pulls.in_native_stack(stack),
        key=lambda pull: (pull.state == "open", pull.state == "merged", pull.number or 0),
    )
    return {pull.native_stack.position: pull for pull in members if pull.native_stack}


def _native_edge(pulls: Pulls, pull: Pull) -> Iterator[Edge]:
    if (place := pull.native_stack) is None:
        return
    layers = _layers(pulls, place.id)
    lower = [at for at, other in layers.items() if at < place.position and other.state != "closed"]
    if lower:
        quote = f"Position {max(lower)} of GitHub's stack, below position {place.position}"
        yield Edge(layers[max(lower)].name, "native_stack", quote)


def _base_edge(branches: BaseBranches, pull: Pull) -> Iterator[Edge]:
    if below := branches.pull_below(pull):
        yield Edge(below.name, "base_branch", f"Base branch: {pull.base_branch}")


def _copied_edge(branches: BaseBranches, pull: Pull) -> Iterator[Edge]:
    if (placed := branches.placement(pull)) and placed.below:
        quote = f"Base branch: {pull.base_branch}, a copy of {placed.below.head_branch}"
        yield Edge(placed.below.name, "base_branch", quote)


def _earlier_base_edges(
    branches: BaseBranches, pull: Pull, has_landed: Callable[[Pull], bool]
) -> Iterator[Edge]:
    """GitHub retargets a child when its parent merges, and the child keeps the parent's commits."""
    for branch in pull.earlier_bases:
        if branch == branches.default_branch:
            continue
        merged = [other for other in branches.from_branch(branch, pull) if other.state == "merged"]
        # Branch names are used again, and the pulls of one stack are opened at about one time.
        parent = min(merged, key=lambda p: abs((p.number or 0) - (pull.number or 0)), default=None)
        # A parent that went somewhere else must not be brought into the baseline.
        if parent and (parent.base_branch == pull.base_branch or has_landed(parent)):
            yield Edge(parent.name, "base_branch", f"Earlier base branch: {branch}")
