"""Holds each function of a changed output to the gate's ``limits``.

Whatever could hide a function that got worse makes the item unchecked, and never lets it pass.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from stackqual.core.text import cut
from stackqual.gates.changes.metrics import (
    BUILT_IN,
    OCCUPANCY,
    OF_ALL_CODE,
    SPILLS,
    Move,
    OutputFigures,
)
from stackqual.gates.changes.programs import Part, PartPair, Program

_PERCENTAGE = r"^[0-9]*\.?[0-9]+ ?%$"
_REPETITION = re.compile(rb"^\.(?:rept|irpc?)\b", re.MULTILINE | re.IGNORECASE)


def _limit(value: object) -> object:
    if isinstance(value, str) and re.match(_PERCENTAGE, value):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e18:
        return value
    raise ValueError('should be a number that is not negative, or a percentage such as "5%"')


Limit = Annotated[
    int | float | str,
    BeforeValidator(_limit),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": _PERCENTAGE}]}
    ),
]


def over_limit(limits: Mapping[str, Limit], moves: Sequence[Move]) -> dict[str, str]:
    """A message about the worst function, for each metric that got worse than its limit allows."""
    over = (move for move in moves if move.metric in limits and _exceeds(move, limits[move.metric]))
    worst = {move.metric: move for move in sorted(over, key=lambda move: move.amount)}
    return {
        name: f"{worst[name]}, and the limit is {limits[name]}" for name in limits if name in worst
    }


def unreadable_figures(limits: Mapping[str, Limit], figures: OutputFigures) -> Iterator[str]:
    """Yield the reasons why these figures do not show that every function is within the limits."""
    for name, limit in limits.items():
        for function, old, new in figures.both:
            if name in old and name not in new:
                of = f" of {cut(function, 100)}" if function else ""
                yield f"the candidate no longer shows the {name}{of}"
            elif name in BUILT_IN and name in new and name not in old:
                yield f"the baseline does not show the {name} of {cut(function, 100)}"
        if not all(isfinite(one.get(name, 0)) for one in figures.every_function()):
            yield f"a match of the metric {name} is not a number"
        yield from _possible_renames(name, limit, figures)


def unreadable_code(
    limits: Mapping[str, Limit], old: Program, new: Program, pairs: Sequence[PartPair]
) -> Iterator[str]:
    """Yield the reasons why the built-in metrics may miss something in two outputs that differ."""
    functions = [(before, after) for before, after in pairs if after and after.kind == "function"]
    changed = [after for before, after in functions if not before or before.body != after.body]
    for name in filter(limits.__contains__, BUILT_IN):
        if problem := new.problem or old.problem:
            yield problem
        if {old.language, new.language} & {"text", "binary"}:
            yield f"the output is not code, so it has no {name}"
        lacking = [after for _, after in functions if name not in after.figures]
        if name in OF_ALL_CODE:
            yield from (
                f"the output does not show the {name} of {cut(p.name, 100)}" for p in lacking
            )
            for part in changed:
                if part.has_no_symbol:
                    yield "code changed that has no symbols, so its functions cannot be told apart"
                if _REPETITION.search(part.body):
                    yield f"the assembler repeats some of the instructions of {cut(part.name, 100)}"
        elif lacking and new.language == "amdgpu":
            if len(lacking) == len(functions):
                yield f"the output does not show the {name} of any function"
            if name in SPILLS:
                yield from _possible_spills(name, functions)


def _possible_spills(name: str, functions: Sequence[tuple[Part | None, Part]]) -> Iterator[str]:
    """Only kernels report their spills. Those of the functions that they call show as scratch."""
    none_uses_scratch = {after.figures.get("scratch") for _, after in functions} - {None} == {0}
    for before, after in functions:
        if name in after.figures or (before and before.body == after.body):
            continue
        had, has = before.figures.get("scratch", 0) if before else 0, after.figures.get("scratch")
        if not (none_uses_scratch if has is None else has <= had):
            yield f"{cut(after.name, 100)} may spill, and only kernels report their spills"


def _possible_renames(name: str, limit: Limit, figures: OutputFigures) -> Iterator[str]:
    """Check each new function as if it were a function that is gone, matching them by rank.

    Otherwise a function that is both renamed and changed would be out of the limit's reach.
    """
    gone, new = (
        sorted(
            ((one[name], function) for function, one in side.items() if name in one),
            reverse=name == OCCUPANCY,
        )
        for side in (figures.removed, figures.added)
    )
    for rank, (after, function) in enumerate(new if gone else ()):
        before, was = gone[min(rank, len(gone) - 1)]
        if _exceeds(move := Move(name, function, before, after), limit):
            yield f"if {cut(function, 100)} is {cut(was, 100)} under a new name, the {move}"


def _exceeds(move: Move, limit: Limit) -> bool:
    allowed = abs(move.before) * float(limit[:-1]) / 100 if isinstance(limit, str) else limit
    # A change of exactly the limit must not fail by rounding.
    return move.is_hurt and move.amount > allowed + 1e-12 * max(abs(move.before), abs(move.after))
