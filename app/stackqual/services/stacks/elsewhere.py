"""Prerequisites in other registered repositories, whose candidates the gates get to see."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Layer, Stack
from stackqual.domain.wording import listed
from stackqual.git.compose import compose
from stackqual.git.expansion import UnavailableError
from stackqual.git.merges import write_commit
from stackqual.services.context import Context
from stackqual.services.judging.policies import policy_of, read_policy, targets_policy
from stackqual.services.judging.upstream import Upstream
from stackqual.services.security.approvals import outsiders
from stackqual.services.stacks.stored_stacks import StoredStacks
from stackqual.store import repositories
from stackqual.store.tables import RepositoryRow


@dataclass
class Elsewhere:
    trees: dict[str, str] = field(default_factory=dict)
    """By repository, and fetched into this one's mirror."""
    layers: list[Layer] = field(default_factory=list)
    obstacles: list[Reason] = field(default_factory=list)


def candidates_elsewhere(context: Context, stack: Stack, *, served: bool) -> Elsewhere:
    named = defaultdict(list)
    for prerequisite in stack.prerequisites:
        if (repo := split_name(prerequisite.pull)[0].lower()) != stack.repo.lower():
            named[repo].append(prerequisite.pull)
    elsewhere = Elsewhere()
    with context.database.read() as session:
        viewer = repositories.find(session, stack.repo) if served else None
        for repo, names in named.items():
            if (repository := repositories.find(session, repo)) is None:
                continue
            if viewer and not repositories.sees(viewer, repository):
                # To any other, it must look like a repository that is not registered.
                if repositories.is_sibling(repo, viewer):
                    elsewhere.obstacles.append(_not_shared(repository, viewer, names))
                continue
            found = _candidate(context, session, repository, names)
            if isinstance(found, Reason):
                elsewhere.obstacles.append(found)
            else:
                base, tree, layers = found
                elsewhere.layers += layers
                approved = not served or all(o.approved_by for o in outsiders(context, layers))
                try:
                    commit = _checked_out(context, repository, base, tree, approved=approved)
                except UnavailableError as error:
                    elsewhere.obstacles += [_in(repository, reason) for reason in error.reasons]
                    continue
                mirror = context.mirror(stack.repo)
                mirror.fetch_commits(str(context.mirror(repo).path), [commit])
                elsewhere.trees[repository.name] = mirror.tree_of(commit)
    return elsewhere


def _not_shared(repository: RepositoryRow, viewer: RepositoryRow, names: list[str]) -> Reason:
    """Without that code the gates could fail, and the pull would be blamed."""
    return Reason(
        code=Code.UNKNOWN_PREREQUISITE,
        message=f"{listed(names)} cannot be checked out for the gates: {repository.name} is "
        f"private, and its code would show to everyone who can read {viewer.name}.",
        next_step="If they may all see it, have the operator run "
        f"`stackqual repo share {repository.name} --reader {viewer.name}`. "
        "Otherwise remove the declaration once that pull has merged.",
        pulls=tuple(names),
    )


def _checked_out(
    context: Context, repository: RepositoryRow, base: str, tree: str, *, approved: bool
) -> str:
    """A commit of the tree with its submodules and Git LFS content, by that repository's rules."""
    upstream, path = Upstream(context, repository.name, served=True), repository.policy_path
    mirror = upstream.mirror
    policy = policy_of(read_policy(path) if path else targets_policy(mirror, base, base))
    skip = (policy and policy.skip_checkout) or ()
    whole = upstream.expand(tree, base, skip, approved=approved)
    mirror.pin(commit := write_commit(mirror, whole.tree))
    return commit


def _in(repository: RepositoryRow, reason: Reason) -> Reason:
    return reason.model_copy(update={"message": f"In {repository.name}: {reason.message}"})


def _candidate(
    context: Context, session: Session, repository: RepositoryRow, names: list[str]
) -> tuple[str, str, list[Layer]] | Reason:
    """Its target, and the tree with the unmerged ones of these pulls and all that they need."""

    def reason(code: Code, problem: str) -> Reason:
        message = f"{listed(names)} cannot be checked out for the gates: {problem}"
        step = f"Mend that in {repository.name}, or correct the declaration."
        return Reason(code=code, message=message, next_step=step, pulls=tuple(names))

    stacks = StoredStacks(context, session, repository)
    base, layers = "", dict[str, Layer]()
    for name in names:
        if (pull := stacks.pulls.named(name)) is None:
            return reason(Code.UNKNOWN_PREREQUISITE, f"{name} is not a known pull.")
        if pull.state == "closed":
            return reason(Code.ABANDONED_PREREQUISITE, f"{name} was closed without merging.")
        stacks.mirror.fetch_commits(repository.url, [pull.head])
        try:
            stack = stacks.resolve(pull)
        except NotFoundError as error:
            return reason(Code.UNKNOWN_PREREQUISITE, str(error))
        base = stack.base
        if pull.state == "open":
            if stack.candidate is None:
                return reason(stack.reasons[0].code, stack.reasons[0].message)
            layers |= {layer.pull: layer for layer in stack.layers}
    composition = compose(stacks.mirror, base, list(layers.values()))
    if composition.conflict:
        return reason(Code.CONFLICT, f"they clash in {listed(composition.conflict.files)}.")
    return base, composition.steps[-1].tree, list(layers.values())
