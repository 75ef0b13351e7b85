"""The ``restack`` command: builds a clean branch for a pull, and writes it only to the mirror."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from stackqual.context import Context
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.pulls import Pull, Pulls, private_base, pull_number
from stackqual.core.reasons import Code
from stackqual.core.records import Record
from stackqual.core.reports import State
from stackqual.core.stack import Stack
from stackqual.core.text import split_name
from stackqual.db import repositories
from stackqual.db.tables import PullRow, QualificationRow, RepositoryRow
from stackqual.git.mirror import Mirror
from stackqual.git.restack import merge_heads, publish_ref, replay_commits
from stackqual.stacks.local import ListedPulls, LocalStacks
from stackqual.stacks.stored import StoredStacks


class RestackError(StackqualError):
    """The request was valid, but no clean branch can be built for this stack."""


class Restacked(Record):
    """The branch that ``restack`` built, and how to fetch it."""

    pull: str
    target: str
    base: str
    chain: tuple[str, ...]
    """The unmerged pulls that the branch is built on, in order."""
    added: tuple[str, ...]
    """The prerequisites that the pull does not declare yet."""
    left_out: tuple[str, ...]
    """The pulls that the old branch carried and the new one does not."""
    old_head: str
    head: str
    tree: str
    own_commits: tuple[str, ...]
    """The rewritten own commits, oldest first."""
    settled_files: tuple[str, ...]
    """The files that take their final content in the first commit that conflicted in them."""
    mirror: str
    ref: str
    branch: str
    """The local branch that ``fetch`` creates."""
    fetch: str
    depends_on: str | None
    """The line to put in the pull's description. Null if none is needed."""


def restack_local(stacks: LocalStacks, others: Sequence[LocalStacks]) -> Restacked:
    """Restack a pull of a clone. Each of ``others`` selects a prerequisite to add."""
    pull = stacks.requested_pull()
    if pull.number is None:
        # A local branch's stack lists only the branches below it, so add the others that it needs.
        missing = _missing_prerequisites(stacks.context, pull)
        found = [p for p in stacks.neighbours if p.name in missing] if missing else []
        listed = [p for one in (*others, stacks) for p in one.listed]
        known = {p.name: p for p in (*found, *listed)}.values()
        stacks.pulls = ListedPulls(known, stacks.mirror.tip_patches(p.head for p in known))
    restacker = _Restacker(stacks.context, stacks.mirror, stacks.pulls, stacks.resolve)
    return restacker.restack(pull, [other.requested_pull() for other in others])


def restack_served(
    context: Context, name: str, requested: str, others: Sequence[str], base: str | None
) -> Restacked:
    """Restack a pull of a registered repository, using the pulls that the service has stored."""
    with context.database.read() as session:
        repository = repositories.registered(session, name)
        stacks = StoredStacks(context, session, repository)

        def named(word: str) -> Pull:
            if pull := stacks.pulls.named(f"{repository.name}#{pull_number(name, word)}"):
                return pull
            raise NotFoundError(f"The service knows no pull {word!r} of {repository.name}.")

        resolve = partial(stacks.resolve, target=base)
        restacker = _Restacker(context, stacks.mirror, stacks.pulls, resolve)
        return restacker.restack(named(requested), [named(word) for word in others])


@dataclass(frozen=True)
class _Restacker:
    context: Context
    mirror: Mirror
    pulls: Pulls
    resolve: Callable[[Pull], Stack]

    def restack(self, pull: Pull, others: Sequence[Pull]) -> Restacked:
        if any(other.name == pull.name for other in others):
            raise StackqualError(f"{pull.name} cannot be its own prerequisite.")
        before = self.resolve(pull)
        if private := private_base(pull, before.target):
            raise RestackError(
                f"{private.tool} writes the branches of {pull.name}. "
                f"Rebase your own commits, and run `{private.submit}`."
            )
        declared = [p.pull for p in before.prerequisites if pull.name in p.needed_by]
        missing = _missing_prerequisites(self.context, pull)
        needed = [*declared, *(other.name for other in others), *missing]
        stack = self.resolve(_declaring(pull, needed))
        if stack.baseline is None or stack.candidate is None:
            raise RestackError(f"{pull.name} cannot be restacked: {_first_reason(stack)}")
        if ignored := [name for name in needed if pull.edits.removes(name)]:
            raise RestackError(
                f"{pull.name} cannot depend on {ignored[0]}, because a maintainer removed "
                "that edge."
            )

        below = {layer.pull: layer.head for layer in stack.layers[:-1]}
        start = merge_heads(self.mirror, {stack.target: stack.base, **below})
        if start is None or self.mirror.tree_of(start) != stack.baseline.tree:
            raise self._cannot_restack(stack, "Its prerequisites do not merge as they were pushed.")
        copy = replay_commits(self.mirror, start, stack.own_commits, stack.candidate.tree)
        if not copy.commits:
            raise RestackError(f"{pull.name} has no commits of its own to restack.")

        # Offer the branch only if the audit accepts it.
        head = copy.commits[-1]
        direct = [p.pull for p in stack.prerequisites if pull.name in p.needed_by and not p.merged]
        earlier = tuple(old for old in pull.heads if old != head)
        pushed = pull.model_copy(update={"head": head, "earlier_heads": earlier})
        after = self.resolve(_declaring(pushed, direct))
        if reason := _first_reason(after):
            raise self._cannot_restack(stack, reason)
        if after.candidate is None or after.candidate.tree != stack.candidate.tree:
            raise self._cannot_restack(stack, "The new branch would compose to another candidate.")

        ref = publish_ref(self.mirror, head)
        branch = f"restacked-{pull.number or pull.head_branch}-{head[:7]}"
        known = {p.pull for p in before.prerequisites}
        return Restacked(
            pull=pull.name,
            target=stack.target,
            base=stack.base,
            chain=tuple(below),
            added=tuple(name for name in below if name not in known),
            left_out=stack.carried,
            old_head=pull.head,
            head=head,
            tree=stack.candidate.tree,
            own_commits=copy.commits,
            settled_files=copy.settled,
            mirror=str(self.mirror.path),
            ref=ref,
            branch=branch,
            fetch=shlex.join(["git", "fetch", str(self.mirror.path), f"{ref}:{branch}"]),
            depends_on=_depends_on_line(pull.repo, direct) if pull.number and direct else None,
        )

    def _cannot_restack(self, stack: Stack, otherwise: str) -> RestackError:
        """The error to raise. It names the first prerequisite that has a problem of its own.

        A branch inherits whatever is wrong with the heads that it is built on.
        """
        for layer in stack.layers[:-1]:
            below = self.pulls.named(layer.pull)
            if below and (reason := _first_reason(self.resolve(below), Code.PIN_MISMATCH)):
                return RestackError(f"Restack {layer.pull} before {stack.pull}: {reason}")
        return RestackError(f"{stack.pull} cannot be restacked: {otherwise}")


def _missing_prerequisites(context: Context, pull: Pull) -> list[str]:
    """The prerequisites that the newest finished qualification of this head found missing.

    Both local checks and the service's qualifications count.
    """
    row = QualificationRow
    query = (
        select(row.judgement)
        .join(PullRow, PullRow.id == row.pull_id)
        .join(RepositoryRow, RepositoryRow.id == PullRow.repository_id)
        .where(RepositoryRow.key == pull.repo.lower(), PullRow.key == pull.key)
        .where(row.head == pull.head, row.state == State.FINISHED)
    )
    with context.database.read() as session:
        judgement = session.scalar(query.order_by(row.id.desc()).limit(1))
    reasons = judgement.reasons if judgement else ()
    return [name for r in reasons if r.code is Code.MISSING_PREREQUISITES for name in r.pulls]


def _first_reason(stack: Stack, *ignored: Code) -> str | None:
    return next((r.message for r in stack.reasons if r.code not in ignored), None)


def _declaring(pull: Pull, names: Sequence[str]) -> Pull:
    """A copy of the pull whose description declares exactly these prerequisites."""
    body = "\n".join(f"Depends on {name}" for name in dict.fromkeys(names))
    return pull.model_copy(update={"body": body})


def _depends_on_line(repo: str, names: Sequence[str]) -> str:
    parts = map(split_name, names)
    return "Depends on " + ", ".join(
        key if owner_and_name == repo else owner_and_name + key for owner_and_name, key in parts
    )
