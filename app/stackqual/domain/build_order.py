"""Which builds come before a tree's own, and whose caches each of them uses.

The layers of a stack are built from the bottom up, so that each finds the work of the one below.
"""

from dataclasses import dataclass

from stackqual.domain.builds import CacheScope
from stackqual.domain.facts import Inputs
from stackqual.domain.records import digest


@dataclass(frozen=True)
class Step:
    tree: str
    sources: str
    scope: CacheScope


def steps_to(inputs: Inputs, build: str, tree: str, sources: str) -> list[Step]:
    """The target, each layer that changes the build's sources, and last this tree."""
    cut_down = inputs.sources.get(build, {})
    steps: dict[str, Step] = {}
    for depth, layer in enumerate((inputs.base_tree, *inputs.layer_trees)):
        if layer is not None and (its := cut_down.get(layer, layer)) not in steps:
            if its == sources:
                return [*steps.values(), Step(tree, sources, _scope(inputs, depth))]
            steps[its] = Step(layer, its, _scope(inputs, depth))
    # A probe's tree may hold other pulls and lack some of these, so it starts from the target.
    whole = _scope(inputs, len(inputs.stack.layers) + 1)
    trial = CacheScope(target=whole.target, pulls=whole.pulls, tips=whole.pulls, kept=False)
    return [next(iter(steps.values())), Step(tree, sources, trial)]


def _scope(inputs: Inputs, depth: int) -> CacheScope:
    """Depth 0 is the target. Depth 1 adds other repositories, and each further one a layer."""
    stack = inputs.stack
    others = [digest(inputs.elsewhere)] if depth and inputs.elsewhere else []
    pulls = [layer.pull for layer in stack.layers[: max(depth - 1, 0)]]
    present = set(pulls)
    needed = {one.pull for one in stack.prerequisites if not present.isdisjoint(one.needed_by)}
    tips = [pull for pull in pulls if pull not in needed]
    return CacheScope(target=stack.target, pulls=(*others, *pulls), tips=(*others, *tips))
