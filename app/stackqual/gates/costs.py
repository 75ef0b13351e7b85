"""Which of a gate's items took the most time and memory."""

from heapq import nlargest

from stackqual.domain.observations import Observation
from stackqual.domain.reports import Cost, ItemCost

_SHOWN = 5
Costed = tuple[str, dict[str, str], Observation | None, Observation]
"""An item's path and cell, with its first run on the baseline and on the candidate."""


def costliest(runs: list[Costed]) -> tuple[ItemCost, ...]:
    """The slowest on the candidate, and then the largest."""
    slowest = nlargest(_SHOWN, runs, key=lambda run: run[3].seconds)
    largest = nlargest(_SHOWN, runs, key=lambda run: run[3].peak_memory)
    return tuple(
        ItemCost(path=path, cell=cell, baseline=before and _cost(before), candidate=_cost(after))
        for path, cell, before, after in [*slowest, *(r for r in largest if r not in slowest)]
    )


def _cost(run: Observation) -> Cost:
    return Cost(seconds=run.seconds, peak_memory=run.peak_memory)
