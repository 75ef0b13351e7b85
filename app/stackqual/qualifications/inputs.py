"""Freezes a qualification's inputs: its stack, its policy, and the trees that the policy names.

The inputs include the candidates of prerequisites in other registered repositories. Those are
grafted into the baseline and the candidate, so that the gates can read them.
"""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.corpora import Sides
from stackqual.core.errors import NotFoundError
from stackqual.core.facts import Inputs, OwnPolicy, PolicyFile
from stackqual.core.patterns import path_matcher
from stackqual.core.policy import Policy
from stackqual.core.reasons import Code, Reason
from stackqual.core.reviews import OwnPolicyPermission
from stackqual.core.stack import Layer, Stack
from stackqual.core.text import listed, split_name
from stackqual.db import repositories
from stackqual.db.tables import RepositoryRow
from stackqual.git import trees
from stackqual.git.checkout import corpus_tree
from stackqual.git.compose import compose
from stackqual.git.expansion import UnavailableError
from stackqual.git.mirror import Mirror, write_commit
from stackqual.stacks.checkouts import (
    CheckedOut,
    Upstream,
    check_out,
    lower_layers,
    without_candidate,
)
from stackqual.stacks.policies import policy_of, pulls_policy, read_policy, targets_policy
from stackqual.stacks.run_approvals import outsiders, outsiders_in
from stackqual.stacks.stored import StoredStacks

_PREREQUISITES_FOLDER = ".prerequisites"


@dataclass
class _OtherRepositories:
    """What a stack needs from other repositories, and why any of it is unavailable."""

    trees: dict[str, str] = field(default_factory=dict)
    """Each repository's candidate tree, already fetched into the stack's own mirror."""
    layers: list[Layer] = field(default_factory=list)
    obstacles: list[Reason] = field(default_factory=list)


def freeze_inputs(
    context: Context,
    stack: Stack,
    operator_file: PolicyFile | None,
    *,
    served: bool = False,
    permission: OwnPolicyPermission | None = None,
    policy_editors: Sequence[str] = (),
    upstream: Upstream | None = None,
) -> Inputs:
    """Choose the policy for a resolved stack, and look up every tree that its jobs will need.

    ``operator_file`` is the operator's policy file, which replaces the repository's. ``served``
    is true in the service, which checks who wrote each pull; ``check`` runs whatever its user
    names. ``permission`` lets the pull be judged by its own policy. ``policy_editors`` are the
    prerequisites that change the policy without such a permission of their own.
    """
    mirror = context.mirror(stack.repo)
    upstream = upstream or Upstream(context, stack.repo, served=served)
    others = _other_repositories(context, stack, served=served)
    elsewhere, obstacles = others.trees, others.obstacles
    if served:
        stack = stack.model_copy(update={"outsiders": outsiders_in(context, stack, others.layers)})
    if obstacles:
        stack = without_candidate(stack, obstacles)
    base_tree = mirror.tree_of(stack.base)
    file = operator_file or targets_policy(mirror, stack.target, base_tree)
    own = None
    if permission and stack.candidate:
        usual = policy_of(file) or Policy()
        # A pull's own policy cannot change the rules about approvals and requalification.
        unchanged = {"approvals": usual.approvals, "requalify": usual.requalify}
        own = OwnPolicy.model_validate(
            {"leave": permission, "operators": bool(operator_file), **unchanged}
        )
        file = operator_file or pulls_policy(
            mirror, stack.pull, stack.candidate.tree, policy_editors
        )
    policy = policy_of(file)
    checked = check_out(upstream, stack, policy) if policy else CheckedOut(stack)
    stack = checked.stack
    sides = (side.tree for side in (stack.baseline, stack.candidate) if side)
    complete = {
        t: with_other_repositories(mirror, checked.trees.get(t, t), elsewhere) for t in sides
    }
    inputs = Inputs(
        stack=stack,
        base_tree=checked.trees.get(base_tree, base_tree),
        policy=file,
        own_policy=own,
        elsewhere=elsewhere,
        grafted={tree: grafted for tree, grafted in complete.items() if grafted != tree},
        version=upstream.version(stack.base),
    )
    if policy is None or stack.candidate is None:
        return inputs
    overlays = {
        name: _overlaid(mirror, inputs.trees[1], inputs.trees[2], gate.overlay)
        for name, gate in policy.gates.items()
        if gate.overlay
    }
    if any(build.incremental or build.caches for build in policy.builds.values()):
        lower = lower_layers(upstream, stack, policy)
        below = (tree and with_other_repositories(mirror, tree, elsewhere) for tree in lower)
        inputs = inputs.model_copy(update={"layer_trees": (*below, *inputs.trees[1:])})
    built = {*inputs.trees, *overlays.values(), *filter(None, inputs.layer_trees)}
    sources = {
        name: {tree: sources_of(mirror, tree, build.inputs) for tree in built}
        for name, build in policy.builds.items()
        if build.inputs
    }
    corpora = {}
    for name, corpus in policy.corpora.items():
        if not corpus.on_workers:
            searched = [inputs.reference_tree] if own else inputs.trees
            corpora[name] = Sides.of([corpus_tree(mirror, tree, corpus.path) for tree in searched])
    return inputs.model_copy(update={"sources": sources, "corpora": corpora, "overlays": overlays})


def with_other_repositories(mirror: Mirror, tree: str, elsewhere: Mapping[str, str]) -> str:
    """The tree with the other repositories' trees grafted in.

    As part of the tree, their files affect the evidence keys just as the tree's own files do.
    """
    for repo, other in elsewhere.items():
        tree = trees.graft(mirror, tree, f"{_PREREQUISITES_FOLDER}/{repo}", other)
    return tree


def sources_of(mirror: Mirror, tree: str, patterns: tuple[str, ...]) -> str:
    """The tree, reduced to the files that match a build's ``inputs``."""
    with tempfile.TemporaryDirectory() as folder:
        return trees.cut_down(mirror, tree, path_matcher(patterns), Path(folder, "index"))


def _overlaid(mirror: Mirror, under: str, over: str, patterns: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return trees.overlay(mirror, under, over, path_matcher(patterns), Path(folder, "index"))


def _other_repositories(context: Context, stack: Stack, *, served: bool) -> _OtherRepositories:
    named = defaultdict(list)
    for prerequisite in stack.prerequisites:
        if (repo := split_name(prerequisite.pull)[0].lower()) != stack.repo.lower():
            named[repo].append(prerequisite.pull)
    elsewhere = _OtherRepositories()
    with context.database.read() as session:
        viewer = repositories.find(session, stack.repo) if served else None
        for repo, names in named.items():
            if (repository := repositories.find(session, repo)) is None:
                continue
            if viewer and not repositories.may_read(viewer, repository):
                # Only a sibling may learn that it exists. To others it must look unregistered.
                if repositories.is_sibling(repo, viewer):
                    elsewhere.obstacles.append(_not_shared(repository, viewer, names))
                continue
            found = _compose_pulls(context, session, repository, names)
            if isinstance(found, Reason):
                elsewhere.obstacles.append(found)
            else:
                base, tree, layers = found
                elsewhere.layers += layers
                approved = not served or all(o.approved_by for o in outsiders(context, layers))
                try:
                    commit = _expanded_commit(context, repository, base, tree, approved=approved)
                except UnavailableError as error:
                    elsewhere.obstacles += [
                        why.model_copy(update={"message": f"In {repository.name}: {why.message}"})
                        for why in error.reasons
                    ]
                    continue
                mirror = context.mirror(stack.repo)
                mirror.fetch_commits(str(context.mirror(repo).path), [commit])
                elsewhere.trees[repository.name] = mirror.tree_of(commit)
    return elsewhere


def _compose_pulls(
    context: Context, session: Session, repository: RepositoryRow, names: list[str]
) -> tuple[str, str, list[Layer]] | Reason:
    """Compose the unmerged pulls among ``names``, and their prerequisites, on their target.

    It returns the base commit, the composed tree and the layers, or the reason why that failed.
    """

    def reason(code: Code, problem: str) -> Reason:
        message = f"{listed(names)} cannot be checked out for the gates: {problem}"
        step = f"Fix that in {repository.name}, or correct the declaration."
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


def _expanded_commit(
    context: Context, repository: RepositoryRow, base: str, tree: str, *, approved: bool
) -> str:
    """A commit of the tree with its submodules and Git LFS files, by its repository's policy."""
    upstream, path = Upstream(context, repository.name, served=True), repository.policy_path
    mirror = upstream.mirror
    policy = policy_of(read_policy(path) if path else targets_policy(mirror, base, base))
    skip = (policy and policy.skip_checkout) or ()
    expanded = upstream.expand(tree, base, skip, approved=approved)
    mirror.pin(commit := write_commit(mirror, expanded.tree))
    return commit


def _not_shared(repository: RepositoryRow, viewer: RepositoryRow, names: list[str]) -> Reason:
    """The reason for a prerequisite in a private repository that is not shared.

    No gate may run without that code, because it could fail and the pull would be blamed.
    """
    return Reason(
        code=Code.UNKNOWN_PREREQUISITE,
        message=f"{listed(names)} cannot be checked out for the gates: {repository.name} is "
        f"private, and its code would be visible to everyone who can read {viewer.name}.",
        next_step="If they may all see it, have the operator run "
        f"`stackqual repo share {repository.name} --reader {viewer.name}`. "
        "Otherwise remove the declaration once that pull has merged.",
        pulls=tuple(names),
    )
