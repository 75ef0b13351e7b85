"""Freezes a qualification's inputs: its stack, its policy, and what the policy names in git."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wcmatch import glob

from stackqual.domain.decisions import Leave
from stackqual.domain.errors import PolicyError
from stackqual.domain.facts import Inputs, OwnPolicy, PolicyFile
from stackqual.domain.globs import path_matcher
from stackqual.domain.policy import POLICY_FILE, Policy
from stackqual.domain.pulls import Pull
from stackqual.domain.stack import Stack
from stackqual.domain.wording import listed
from stackqual.gates.policy_file import SIZE_LIMIT, parse_policy, policy_text
from stackqual.git import trees
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable
from stackqual.services.approvals import outsiders
from stackqual.services.context import Context
from stackqual.services.elsewhere import candidates_elsewhere

ELSEWHERE = ".prerequisites"
_MISNAMED = re.compile(r"\.?stackqual\.toml(\.txt|\.toml)?", re.IGNORECASE)


def read_policy(path: Path) -> PolicyFile:
    """The operator's file, which stands in for the target's."""
    try:
        with path.open("rb") as file:
            return _checked(file.read(SIZE_LIMIT + 1), str(path))
    except OSError as error:
        return PolicyFile(name=str(path), error=f"{path} cannot be read: {error.strerror}.")


def policy_of(file: PolicyFile) -> Policy | None:
    return None if file.error else parse_policy(file.text, file.name)


def freeze(
    context: Context,
    stack: Stack,
    operators: PolicyFile | None,
    *,
    served: bool = False,
    leave: Leave | None = None,
    meddlers: Sequence[str] = (),
) -> Inputs:
    """Only the service asks who wrote a pull: ``check`` runs what its user names.

    ``meddlers`` are the prerequisites that change the policy and have no leave of their own.
    """
    mirror = context.mirror(stack.repo)
    others = candidates_elsewhere(context, stack, served=served)
    elsewhere, obstacles = others.trees, others.obstacles
    if served:
        layers = [*others.layers, *stack.layers]
        stack = stack.model_copy(update={"outsiders": outsiders(context, layers)})
    if obstacles:
        unusable = {"baseline": None, "candidate": None, "reasons": (*obstacles, *stack.reasons)}
        stack = stack.model_copy(update=unusable)
    sides = [side.tree for side in (stack.baseline, stack.candidate) if side and elsewhere]
    base_tree = mirror.tree_of(stack.base)
    file = operators or _targets_policy(mirror, stack.target, base_tree)
    own = None
    if leave and stack.candidate:
        usual = policy_of(file) or Policy()
        kept = {"approvals": usual.approvals, "requalify": usual.requalify}
        own = OwnPolicy.model_validate({"leave": leave, "operators": bool(operators), **kept})
        file = operators or _own_policy(mirror, stack.pull, stack.candidate.tree, meddlers)
    inputs = Inputs(
        stack=stack,
        base_tree=base_tree,
        policy=file,
        own_policy=own,
        elsewhere=elsewhere,
        grafted={tree: with_elsewhere(mirror, tree, elsewhere) for tree in sides},
    )
    if (policy := policy_of(file)) is None or stack.candidate is None:
        return inputs
    overlays = {
        name: _overlaid(mirror, inputs.trees[1], inputs.trees[2], gate.overlay)
        for name, gate in policy.gates.items()
        if gate.overlay
    }
    built = {*inputs.trees, *overlays.values()}
    sources = {
        name: {tree: sources_of(mirror, tree, build.inputs) for tree in built}
        for name, build in policy.builds.items()
        if build.inputs
    }
    folders = {}
    for name, corpus in policy.corpora.items():
        if not corpus.on_workers:
            holders = [inputs.reference_tree] if own else inputs.trees
            found = (trees.folder_id(mirror, tree, corpus.path) for tree in holders)
            folders[name] = tuple(dict.fromkeys(filter(None, found)))
    return inputs.model_copy(update={"sources": sources, "folders": folders, "overlays": overlays})


def is_from_target(mirror: Mirror, operators: PolicyFile | None, pull: Pull) -> bool:
    """Whether the policy on the pull's own branch names that branch in ``targets``.

    Anyone may open a pull from a release branch. Those into it must not then be judged elsewhere.
    """
    if not (operators or mirror.has_commit(pull.head)):
        return False
    file = operators or _targets_policy(mirror, pull.head_branch, mirror.tree_of(pull.head))
    policy = policy_of(file)
    named = [pattern for pattern in (policy and policy.targets) or () if pattern.strip("*/")]
    return bool(named) and glob.globmatch(pull.head_branch, named, flags=glob.GLOBSTAR)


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


def misnamed_policy(mirror: Mirror, tree: str) -> str | None:
    names = readable(git(mirror.path, "ls-tree", "--name-only", "-z", tree)).split("\0")
    return next((n for n in names if n != POLICY_FILE and _MISNAMED.fullmatch(n)), None)


def _targets_policy(mirror: Mirror, target: str, tree: str) -> PolicyFile:
    name = f"{POLICY_FILE} on {target}"
    content = trees.read_file(mirror, tree, POLICY_FILE)
    if content is None:
        error = f"{target} has no {POLICY_FILE}; commit one there. `stackqual init` writes one."
        if other := misnamed_policy(mirror, tree):
            error = f"{target} has {other} but no {POLICY_FILE}; rename it."
        return PolicyFile(name=name, error=error)
    return _checked(content, name)


def _own_policy(mirror: Mirror, pull: str, tree: str, meddlers: Sequence[str]) -> PolicyFile:
    name = f"{POLICY_FILE} of {pull}"
    content = trees.read_file(mirror, tree, POLICY_FILE)
    if content is None:
        return PolicyFile(name=name, error=f"{pull} has no {POLICY_FILE} to be judged by.")
    if meddlers:
        error = (
            f"Its {POLICY_FILE} holds changes by {listed(meddlers)}, which no maintainer has "
            "allowed. Give that leave too, or merge it first."
        )
        return PolicyFile(name=name, error=error)
    return _checked(content, name)


def _checked(content: bytes, name: str) -> PolicyFile:
    try:
        text = policy_text(content, name)
        parse_policy(text, name)
    except PolicyError as error:
        return PolicyFile(name=name, error=str(error))
    return PolicyFile(name=name, text=text)
