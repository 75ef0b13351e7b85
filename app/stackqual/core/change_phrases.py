"""The phrases with which the terminal, the Markdown and the pages say what changed in a corpus.

Titles and names come from a pull's outputs. Each function that uses one passes it through
``quote``, so that Markdown can put it in a code span.
"""

from collections.abc import Callable, Iterator
from posixpath import basename
from typing import NamedTuple, Protocol

from stackqual.core.changes import (
    ChangeCounts,
    ChangedItem,
    ChangeReport,
    ChangeSummary,
    Metric,
    Pattern,
)
from stackqual.core.reports import GateReport
from stackqual.core.text import cell_name, counted, listed

Quote = Callable[[str], str]
_MOST_METRICS = 4
NOT_CODE = ("data", "text", "numbers")
"""The kinds of pattern that are about an output's other parts, and not about functions."""


class InFunction(Protocol):
    """A record about one function of one item."""

    @property
    def item(self) -> str: ...
    @property
    def cell(self) -> dict[str, str]: ...
    @property
    def function(self) -> str: ...


class Line(NamedTuple):
    """One topic of a summary."""

    label: str
    entries: list[str]


def summary_lines(gate: GateReport, quote: Quote = str, most_items: int = 10) -> list[Line]:
    """What changed in a gate's outputs, in a few lines. It is empty if nothing did."""
    names = [item_name(one, quote) for one in gate.changed_items[:most_items]]
    # An item that regressed or was fixed has a changed output too, but is not among the names.
    total = max(gate.counts.changed, gate.changes.changed if gate.changes else 0)
    if names and (rest := total - len(names)) > 0:
        names.append(f"{rest:,} more")
    lines = [Line("changed", [listed(names, len(names))] if names else [])]
    if changes := gate.changes:
        lines += _change_lines(changes, quote)
    return [line for line in lines if line.entries]


def headline(counts: ChangeReport | ChangeSummary) -> str:
    """``300 outputs changed, in 5,012 functions``."""
    if not counts.changed:
        return "no steady output changed" if counts.noisy else "no output changed"
    outputs = f"{counted(counts.changed, 'output')} changed"
    if not (counts.functions and counts.changed_functions):
        return outputs
    number = counts.changed_functions
    parts = counted(number, "function")
    if number > counts.functions or any(one.kind in NOT_CODE for one in counts.patterns):
        parts += " or section" if number == 1 else " or sections"
    return f"{outputs}, in {'at least ' * bool(counts.unread)}{parts}"


def item_name(one: ChangedItem | InFunction, quote: Quote = str) -> str:
    """``k.ll``, or ``k.ll (cpu=gfx90a)``."""
    return f"{quote(one.item)} ({quote(cell_name(one.cell))})" if one.cell else quote(one.item)


def function_name(one: InFunction, quote: Quote = str) -> str:
    """``gemm in k.ll``, or only the item if it has no functions or is named after this one."""
    item, stem = item_name(one, quote), basename(one.item).partition(".")[0]
    return item if one.function in ("", stem) else f"{quote(one.function)} in {item}"


def extent(pattern: Pattern) -> str:
    """``12 functions in 3 items``, or ``3 items`` for a pattern that is not about code."""
    items = counted(pattern.items, "item")
    if pattern.kind in NOT_CODE:
        return items
    return f"{counted(pattern.functions, 'function')} in {items}"


def whereabouts(pattern: Pattern, quote: Quote = str) -> str:
    """The pattern's functions if they are few, or else its extent and an example."""
    names = [function_name(one, quote) for one in (pattern.example, *pattern.others)]
    is_all = len(names) == pattern.functions
    return listed(names) if is_all else f"{extent(pattern)}, such as {names[0]}"


def figure(value: float) -> str:
    """``1,204``, or ``0.25``."""
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1e5 else f"{value:,.6g}"


def percent_change(baseline: float, candidate: float) -> str:
    """``+4.2%``. It is empty if the baseline is 0 or the two are equal."""
    if not baseline or baseline == candidate:
        return ""
    share = 100 * (candidate - baseline) / abs(baseline)
    if abs(share) < 0.01:
        return "+<0.01%" if share > 0 else "-<0.01%"
    return f"{share:+,.{2 if abs(share) < 1 else 1 if abs(share) < 100 else 0}f}%"


def movement(baseline: float, candidate: float) -> str:
    """``120 → 125 (+4.2%)``."""
    both = f"{figure(baseline)} → {figure(candidate)}"
    return f"{both} ({share})" if (share := percent_change(baseline, candidate)) else both


def helped_and_hurt(metric: Metric) -> str:
    """``3 helped, 2 hurt``, without a count that is 0."""
    counts = ((metric.helped, "helped"), (metric.hurt, "hurt"))
    return ", ".join(f"{count:,} {word}" for count, word in counts if count)


def not_compared(counts: ChangeCounts) -> list[str]:
    """A phrase for each sort of item that the patterns and metrics leave out."""
    sorts = (
        (counts.noisy, "noisy item", ", whose output differs between two runs of one side"),
        (counts.unread, "changed item", " that could not be compared function by function"),
    )
    return [counted(count, noun) + why for count, noun, why in sorts if count]


def _change_lines(changes: ChangeSummary, quote: Quote) -> Iterator[Line]:
    common = [_pattern_entry(one, quote) for one in changes.patterns if not one.rare]
    rare = [_pattern_entry(one, quote) for one in changes.patterns if one.rare]
    yield Line("patterns", _with_rest(common, changes.common_patterns))
    yield Line("rare", _with_rest(rare, changes.rare_patterns))
    metrics = [_metric_entry(metric, quote) for metric in changes.metrics[:_MOST_METRICS]]
    if others := [quote(metric.name) for metric in changes.metrics[_MOST_METRICS:]]:
        metrics.append(f"also {listed(others)}")
    yield Line("metrics", metrics)
    yield Line("left out", not_compared(changes))


def _with_rest(entries: list[str], total: int) -> list[str]:
    return [*entries, f"and {total - len(entries):,} more"] if total > len(entries) else entries


def _pattern_entry(pattern: Pattern, quote: Quote) -> str:
    is_named = pattern.rare or pattern.functions == 1 + len(pattern.others)
    return (
        f"{quote(pattern.title)} — {whereabouts(pattern, quote) if is_named else extent(pattern)}"
    )


def _metric_entry(metric: Metric, quote: Quote) -> str:
    total = f"{quote(metric.name)} {movement(metric.baseline, metric.candidate)}"
    entry = ", ".join(filter(None, [total, helped_and_hurt(metric)]))
    for worst in metric.worst[:1]:
        figures = f"{figure(worst.baseline)} → {figure(worst.candidate)}"
        entry += f"; worst is {function_name(worst, quote)}, {figures}"
    return entry
