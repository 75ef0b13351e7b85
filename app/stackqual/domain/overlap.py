"""Which files of the target a qualification rests on, besides those of its stack."""

import posixpath
import re
from collections.abc import Callable, Iterator

from wcmatch.glob import escape

from stackqual.domain.gate import Gate
from stackqual.domain.policy import POLICY_FILE, Policy

_EVERYTHING = "**"
_WORD = re.compile(r"""(?:\{base\})?[^\s'";&|<>()={}]*""")


def footing(policy: Policy, gates: list[Gate], exists: Callable[[str], bool]) -> tuple[str, ...]:
    """Patterns for the policy and for these gates' build inputs, corpora and references."""
    patterns = [POLICY_FILE]
    for gate in gates:
        build = policy.builds.get(policy.build_of(gate) or "")
        patterns += (build and build.inputs) or ()
        if corpus := policy.corpora.get(gate.corpus_name or ""):
            paths = corpus.path, corpus.manifest
            patterns += [escape(path) for path in paths if path and not path.startswith("/")]
        for path, surely in _paths_in_base(gate):
            if exists(path):
                patterns += _beside(path)
            elif surely and build is None:
                # It is the start of a name, which a wildcard or a placeholder ends.
                folder = posixpath.dirname(path)
                patterns.append(escape(folder) if folder and exists(folder) else _EVERYTHING)
            elif surely and build and not build.inputs:
                patterns.append(_EVERYTHING)  # It is built, and nothing says from what.
    return tuple(dict.fromkeys(patterns))


def is_confined(policy: Policy, gate: Gate) -> bool:
    """Whether the gate can read nothing of the target's that ``footing`` leaves out."""
    build = policy.builds.get(policy.build_of(gate) or "")
    sees_artifacts = gate.corpus_name and build and build.inputs and build.artifacts
    return bool(sees_artifacts) and not gate.needs_base and "reference" not in gate.commands


def _beside(path: str) -> list[str]:
    """A script leans on the files in its folder; at the top, on those of its own type."""
    if folder := posixpath.dirname(path):
        return [escape(folder)]
    suffix = posixpath.splitext(path)[1]
    return [escape(path), f"*{escape(suffix)}"] if suffix else [escape(path)]


def _paths_in_base(gate: Gate) -> Iterator[tuple[str, bool]]:
    """Each word that may name a file of the target, and whether it surely does."""
    for key, command in gate.commands.items():
        for word in _WORD.findall(command if isinstance(command, str) else " ".join(command)):
            if word.startswith("{base}"):
                yield posixpath.normpath(word.removeprefix("{base}").lstrip("/")), True
            elif key == "reference" and word and not word.startswith(("/", "-")):
                yield posixpath.normpath(word), "/" in word  # It runs in the target's tree.
