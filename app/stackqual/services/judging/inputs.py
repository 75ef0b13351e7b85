"""Freezes a qualification's inputs: its stack, its policy, and what the policy names in git."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from stackqual.domain.corpora import Sides
from stackqual.domain.decisions import Leave
from stackqual.domain.facts import Inputs, OwnPolicy, PolicyFile
from stackqual.domain.globs import path_matcher
from stackqual.domain.policy import Policy
from stackqual.domain.stack import Stack
from stackqual.git import trees
from stackqual.git.corpus_trees import corpus_tree
from stackqual.git.mirror import Mirror
from stackqual.services.context import Context
from stackqual.services.judging.checked_out import CheckedOut, check_out, lower_layers, unusable
from stackqual.services.judging.policies import policy_of, pulls_policy, targets_policy
from stackqual.services.judging.upstream import Upstream
from stackqual.services.security.approvals import outsiders_in
from stackqual.services.stacks.elsewhere import candidates_elsewhere

ELSEWHERE = ".prerequisites"


def freeze(
    context: Context,
    stack: Stack,
    operators: PolicyFile | None,
    *,
    served: bool = False,
    leave: Leave | None = None,
    meddlers: Sequence[str] = (),
    upstream: Upstream | None = None,
) -> Inputs:
    """Only the service asks who wrote a pull: ``check`` runs what its user names.

    ``meddlers`` are the prerequisites that change the policy and have no leave of their own.
    """
    mirror = context.mirror(stack.repo)
    upstream = upstream or Upstream(context, stack.repo, served=served)
    others = candidates_elsewhere(context, stack, served=served)
    elsewhere, obstacles = others.trees, others.obstacles
    if served:
        stack = stack.model_copy(update={"outsiders": outsiders_in(context, stack, others.layers)})
    if obstacles:
        stack = unusable(stack, obstacles)
    base_tree = mirror.tree_of(stack.base)
    file = operators or targets_policy(mirror, stack.target, base_tree)
    own = None
    if leave and stack.candidate:
        usual = policy_of(file) or Policy()
        kept = {"approvals": usual.approvals, "requalify": usual.requalify}
        own = OwnPolicy.model_validate({"leave": leave, "operators": bool(operators), **kept})
        file = operators or pulls_policy(mirror, stack.pull, stack.candidate.tree, meddlers)
    policy = policy_of(file)
    checked = check_out(upstream, stack, policy) if policy else CheckedOut(stack)
    stack = checked.stack
    sides = (side.tree for side in (stack.baseline, stack.candidate) if side)
    whole = {t: with_elsewhere(mirror, checked.trees.get(t, t), elsewhere) for t in sides}
    inputs = Inputs(
        stack=stack,
        base_tree=checked.trees.get(base_tree, base_tree),
        policy=file,
        own_policy=own,
        elsewhere=elsewhere,
        grafted={tree: grafted for tree, grafted in whole.items() if grafted != tree},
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
        below = (tree and with_elsewhere(mirror, tree, elsewhere) for tree in lower)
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
            holders = [inputs.reference_tree] if own else inputs.trees
            corpora[name] = Sides.of([corpus_tree(mirror, tree, corpus.path) for tree in holders])
    return inputs.model_copy(update={"sources": sources, "corpora": corpora, "overlays": overlays})


def with_elsewhere(mirror: Mirror, tree: str, elsewhere: Mapping[str, str]) -> str:
    """As part of the tree, other repositories key the evidence just as its own files do."""
    for repo, other in elsewhere.items():
        tree = trees.graft(mirror, tree, f"{ELSEWHERE}/{repo}", other)
    return tree


def sources_of(mirror: Mirror, tree: str, patterns: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return trees.cut_down(mirror, tree, path_matcher(patterns), Path(folder, "index"))


def _overlaid(mirror: Mirror, under: str, over: str, patterns: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return trees.overlay(mirror, under, over, path_matcher(patterns), Path(folder, "index"))
