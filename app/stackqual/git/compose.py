"""Composition: a base, and on it one three-way merge for each layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.domain.records import digest
from stackqual.domain.stack import Composed, Layer
from stackqual.git.merges import apply_change, write_commit
from stackqual.git.mirror import Mirror


@dataclass(frozen=True)
class Conflict:
    layer: Layer
    files: tuple[str, ...]


@dataclass(frozen=True)
class Composition:
    steps: tuple[Composed, ...]
    """The base, then the result after each layer, up to the first that does not apply."""
    conflict: Conflict | None = None


def compose(mirror: Mirror, base: str, layers: Sequence[Layer]) -> Composition:
    """The same base and layers give the same commits, on any machine and at any time."""
    steps = [Composed(commit=base, tree=mirror.tree_of(base))]
    for layer in layers:
        onto = steps[-1].commit
        # The ref both pins the commit and spares every pull above this layer the same merge.
        key = digest(onto, layer.pull, layer.head, mirror.tree_of(layer.merge_base))
        ref = f"refs/stackqual/composed/{key}"
        if known := mirror.repository.references.get(ref):
            commit = str(known.target)
        else:
            merge = apply_change(mirror, onto, layer.merge_base, layer.head)
            if not merge.clean:
                return Composition(tuple(steps), Conflict(layer, merge.conflicts))
            # With the head as second parent, git merges the next pull as it will once this landed.
            commit = write_commit(mirror, merge.tree, [onto, layer.head], f"Apply {layer.pull}\n")
            mirror.remember(ref, commit)
        steps.append(Composed(commit=commit, tree=mirror.tree_of(commit)))
    return Composition(tuple(steps))
