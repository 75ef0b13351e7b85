"""Finds and reads a policy: the operator's file, a target's, or a pull's own."""

import re
from collections.abc import Sequence
from pathlib import Path

from stackqual.core.errors import PolicyError
from stackqual.core.facts import PolicyFile
from stackqual.core.policy import POLICY_FILE, Policy
from stackqual.core.text import listed
from stackqual.gates.policy_file import SIZE_LIMIT, parse_policy, policy_text
from stackqual.git import trees
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

_MISNAMED = re.compile(r"\.?stackqual\.toml(\.txt|\.toml)?", re.IGNORECASE)


def read_policy(path: Path | str) -> PolicyFile:
    """Read the operator's policy file, which is used in place of the target's."""
    try:
        with open(path, "rb") as file:
            return _validated(file.read(SIZE_LIMIT + 1), str(path))
    except OSError as error:
        return PolicyFile(name=str(path), error=f"{path} cannot be read: {error.strerror}.")


def policy_of(file: PolicyFile) -> Policy | None:
    """The parsed policy, or None if the file has an error."""
    return None if file.error else parse_policy(file.text, file.name)


def targets_policy(mirror: Mirror, target: str, tree: str) -> PolicyFile:
    """Read the policy in the target's tree."""
    name = f"{POLICY_FILE} on {target}"
    content = trees.read_file(mirror, tree, POLICY_FILE)
    if content is None:
        error = f"{target} has no {POLICY_FILE}; commit one there. `stackqual init` writes one."
        if other := misnamed_policy(mirror, tree):
            error = f"{target} has {other} but no {POLICY_FILE}; rename it."
        return PolicyFile(name=name, error=error)
    return _validated(content, name)


def pulls_policy(mirror: Mirror, pull: str, tree: str, unpermitted: Sequence[str]) -> PolicyFile:
    """Read a pull's own policy.

    ``unpermitted`` are its prerequisites that change the policy without a maintainer's permission.
    """
    name = f"{POLICY_FILE} of {pull}"
    content = trees.read_file(mirror, tree, POLICY_FILE)
    if content is None:
        return PolicyFile(name=name, error=f"{pull} has no {POLICY_FILE} of its own to use.")
    if unpermitted:
        error = (
            f"The pull's {POLICY_FILE} includes changes by {listed(unpermitted)}, which no "
            "maintainer has allowed. Give permission for those changes too, or merge them first."
        )
        return PolicyFile(name=name, error=error)
    return _validated(content, name)


def misnamed_policy(mirror: Mirror, tree: str) -> str | None:
    """The name of a file at the tree's root that was probably meant to be the policy."""
    names = readable(git(mirror.path, "ls-tree", "--name-only", "-z", tree)).split("\0")
    return next((n for n in names if n != POLICY_FILE and _MISNAMED.fullmatch(n)), None)


def targets_at(
    mirror: Mirror, operator_policy: Path | str | None, commit: str
) -> Sequence[str] | None:
    """The ``targets`` of the operator's policy, or else of the policy at the commit."""
    if operator_policy:
        policy = policy_of(read_policy(operator_policy))
    elif mirror.has_commit(commit):
        content = trees.read_file(mirror, mirror.tree_of(commit), POLICY_FILE)
        policy = policy_of(_validated(content, POLICY_FILE)) if content else None
    else:
        return None
    return policy.targets if policy else None


def _validated(content: bytes, name: str) -> PolicyFile:
    try:
        text = policy_text(content, name)
        parse_policy(text, name)
    except PolicyError as error:
        return PolicyFile(name=name, error=str(error))
    return PolicyFile(name=name, text=text)
