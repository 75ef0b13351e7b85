"""What ``stackqual diff`` prints for a person to read: patterns, metrics, items and diffs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from stackqual.cli.terminal import Trimmed, plain, short_name
from stackqual.core.change_phrases import (
    NOT_CODE,
    extent,
    figure,
    function_name,
    headline,
    item_name,
    movement,
    percent_change,
    whereabouts,
)
from stackqual.core.changes import FIRST_PATTERNS, ChangedFunction, ChangedItem, Metric, Pattern
from stackqual.core.document import Qualification
from stackqual.core.observations import Transition
from stackqual.core.remake import NOT_STORED
from stackqual.core.reports import GateReport, ItemReport
from stackqual.core.text import command_line, counted, cut, listed, option_words
from stackqual.gates.changes.line_diffs import marked_hunks
from stackqual.qualifications.changes import GateChanges

_NAME_WIDTH, _TAB_WIDTH, _LINES_AT_ONCE = 120, 8, 2000
_FILE_HEADING = re.compile(r"# |(?:---|\+\+\+) [a-z-]+/")
_LINE_STYLES = {"-": "red", "+": "green", "@": "cyan"}


@dataclass(frozen=True)
class _Limits:
    """How many entries of each list are printed. None means all."""

    common: int | None = None
    rare: int | None = None
    examples: int | None = None
    example_lines: int | None = None
    worst: int | None = None
    left_out: int | None = None
    items: int | None = None


_BRIEF = _Limits(FIRST_PATTERNS, 10, examples=5, example_lines=14, worst=3, left_out=3, items=20)


@dataclass(frozen=True)
class DiffCommand:
    """Makes the ``diff`` commands that the screen suggests."""

    pull: str
    gate: str
    options: Sequence[str]

    def __call__(self, *words: str) -> str:
        start = ["stackqual", "diff", self.pull, *option_words({"--gate": self.gate})]
        return command_line([*start, *words, *self.options])

    def for_item(self, one: ChangedItem) -> str:
        cell = (word for axis, value in one.cell.items() for word in ("--cell", f"{axis}={value}"))
        return self(*option_words({"--item": one.item}), *cell)


@dataclass(frozen=True)
class GateScreen:
    """Prints the changes of one gate."""

    console: Console
    gate: GateReport
    changes: GateChanges
    others: Sequence[ItemReport]
    """The items that are noisy, or whose result changed."""
    noise_step: str
    """What to do about the noisy items, with the regex that would mask the noise."""
    command: DiffCommand

    def print(self, *, everything: bool) -> None:
        changes, limits = self.changes, _Limits() if everything else _BRIEF
        title = Text.assemble(plain(changes.name, "bold"), f": {headline(changes)}")
        noisy = [one for one in self.others if one.transition is Transition.NOISY]
        results = [one for one in self.others if one.transition is not Transition.NOISY]
        if results and not changes.changed:
            title.append(" in the items that have one on both sides")
        self.console.print(title, soft_wrap=True)
        self._indented(plain(self.gate.summary, "dim"))
        self._common([one for one in changes.patterns if not one.rare], limits)
        self._rare([one for one in changes.patterns if one.rare], limits)
        self._metrics(limits)
        whys = [
            (_place(one), f"{one.transition}, {one.message}") for one in results[: limits.left_out]
        ]
        self._items_with_causes("Items whose result changed", len(results), whys)
        whys = [(_place(one), one.message) for one in noisy[: limits.left_out]]
        self._items_with_causes("Noisy items", changes.noisy, whys)
        if noisy and self.noise_step:
            self._lines([Text.assemble(("  Next: ", "cyan"), plain(self.noise_step))])
        unread = [(one, one.why) for one in changes.unread_items[: limits.left_out]]
        self._items_with_causes("Items that were not compared by function", changes.unread, unread)
        self._items(limits)
        self._next_steps(everything=everything)

    def print_pattern(self, pattern: Pattern, functions: Sequence[ChangedFunction]) -> None:
        self.console.print(self._title(pattern, "bold"), soft_wrap=True)
        self._indented(
            plain(
                f"{'A rare pattern' if pattern.rare else 'A pattern'} of gate "
                f"{self.changes.name}, in {extent(pattern)}.",
                "dim",
            )
        )
        if pattern.example.diff:
            self._heading(f"Example: {function_name(pattern.example, _name)}")
            _print_hunks(self.console, pattern.example.diff.split("\n"), indent=2)
        self._heading("Where, the smallest first")
        self._lines(plain(f"  {function_name(one)}") for one in functions)
        if functions:
            self._advice("To see an item's whole diff:", self.command.for_item(functions[0]))

    def _common(self, patterns: Sequence[Pattern], limits: _Limits) -> None:
        if not patterns:
            return
        self._heading("Patterns", len(patterns))
        table = _table("id", ">functions", ">items", "what happened")
        for one in patterns[: limits.common]:
            table.add_row(
                Text(one.id, "dim"),
                "" if one.kind in NOT_CODE else f"{one.functions:,}",
                f"{one.items:,}",
                self._title(one),
            )
        self._indented(table)
        self._rest(len(patterns), limits.common)
        changes = self.changes
        if len(changes.patterns) > FIRST_PATTERNS and changes.changed_functions:
            share = 100 * changes.explained // changes.changed_functions
            self._indented(
                Text(
                    f"The {FIRST_PATTERNS} commonest wholly explain {share}% of the functions.",
                    "dim",
                )
            )

    def _rare(self, patterns: Sequence[Pattern], limits: _Limits) -> None:
        if not patterns:
            return
        self._heading("Rare patterns, the most suspect first", len(patterns))
        examples = len(patterns[: limits.examples])
        for index, one in enumerate(patterns[: limits.rare]):
            if 0 < index <= examples:
                self.console.print()
            row = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
            where = plain(f" — {whereabouts(one, _name)}")
            row.add_row(Text(one.id, "dim"), self._title(one, "bold yellow") + where)
            self._indented(row)
            lines = one.example.diff.rstrip("\n").split("\n") if index < examples else []
            if any(lines):
                _print_hunks(self.console, lines[: limits.example_lines], indent=4)
                self._rest(len(lines), limits.example_lines, "  ")
        self._rest(len(patterns), limits.rare)

    def _metrics(self, limits: _Limits) -> None:
        changes = self.changes
        if not (changes.metrics or changes.steady):
            return
        self._heading("Metrics")
        table = _table(
            "metric", ">baseline", ">candidate", ">change", ">in affected", ">helped", ">hurt"
        )
        for one in changes.metrics:
            table.add_row(
                plain(one.name),
                figure(one.baseline),
                figure(one.candidate),
                percent_change(one.baseline, one.candidate),
                percent_change(one.affected_baseline, one.affected_candidate),
                Text(f"{one.helped:,}", "green" if one.helped else "dim"),
                Text(f"{one.hurt:,}", "red" if one.hurt else "dim"),
            )
        if changes.metrics:
            self._indented(table)
        if changes.steady:
            where = " in the items that were compared" if changes.unread else ""
            self._indented(plain(f"Unchanged{where}: {listed(changes.steady, 20)}.", "dim"))
        if changes.unmeasured:
            items = counted(changes.unmeasured, "unchanged item")
            self._indented(Text(f"The totals leave out {items} that could not be measured.", "dim"))
        if hurt := [metric for metric in changes.metrics if metric.worst]:
            self._heading("Hurt most")
            self._indented(_worst_table(hurt, limits.worst))

    def _items_with_causes(
        self, title: str, total: int, shown: Sequence[tuple[ChangedItem, str]]
    ) -> None:
        if total:
            self._heading(title, total)
            for one, why in shown:
                self._indented(plain(f"{item_name(one)}: {why}"))
            if shown:
                self._rest(total, len(shown))

    def _items(self, limits: _Limits) -> None:
        if not (items := self.changes.items):
            return
        self._heading("Changed items", len(items))
        if limits.items is None:
            self._lines(plain(f"  {item_name(one)}") for one in items)
        else:
            self._indented(plain(listed(map(item_name, items), limits.items)))

    def _next_steps(self, *, everything: bool) -> None:
        changes = self.changes
        patterns = sorted(changes.patterns, key=lambda one: not one.rare)
        is_partial = any(one.why == NOT_STORED for one in changes.unread_items)
        is_cut = (
            is_partial
            or len(changes.items) > (_BRIEF.items or 0)
            or changes.common_patterns > (_BRIEF.common or 0)
            or changes.rare_patterns > (_BRIEF.examples or 0)
            or max(len(self.others), changes.unread) > (_BRIEF.left_out or 0)
        )
        examples = [
            *(one.example for one in patterns[:1]),
            *changes.items[:1],
            *map(_place, self.others[:1]),
        ]
        if examples:
            self.console.print()
        if is_cut and not everything:
            purpose = "To compare and list everything:" if is_partial else "To list everything:"
            self._advice(purpose, self.command("--all"), gap=False)
        if shared := next((one for one in patterns if one.functions > 1), None):
            # A clone does not keep what `--all` made again, and the pattern may depend on that.
            command = self.command("--pattern", shared.id, *["--all"] * everything)
            self._advice("To list a pattern's functions:", command, gap=False)
        if examples:
            self._advice("To see an item's diff:", self.command.for_item(examples[0]), gap=False)

    def _title(self, pattern: Pattern, style: str = "") -> Text:
        title = Text.assemble(plain(cut(pattern.title, 2 * _NAME_WIDTH), style))
        if pattern.new and self.changes.since:
            title.append(" (new)", "magenta")
        return title

    def _heading(self, title: str, count: int | None = None) -> None:
        self.console.print()
        self.console.print(
            plain(f"{title} ({count:,})" if count else title, "bold"), soft_wrap=True
        )

    def _advice(self, purpose: str, command: str, *, gap: bool = True) -> None:
        self._lines([*[Text()] * gap, Text(purpose), Text(f"  {command}", "cyan")])

    def _rest(self, total: int, shown: int | None, indent: str = "") -> None:
        if shown is not None and total > shown:
            self._indented(Text(f"{indent}… and {total - shown:,} more", "dim"))

    def _indented(self, content: RenderableType) -> None:
        self.console.print(Trimmed(Padding(content, (0, 0, 0, 2), expand=False)))

    def _lines(self, lines: Iterable[Text]) -> None:
        self.console.print(Text("\n").join(lines), soft_wrap=True)


def print_compared(console: Console, document: Qualification) -> None:
    """Say which two commits the changes lie between."""
    name = document.pull if document.number else short_name(document.pull)
    below = [short_name(one.pull) for one in document.prerequisites if not one.merged]
    baseline = listed([f"{document.target} at {document.base or '':.10}", *below])
    console.print(plain(name, "bold") + plain(f"  {document.title}"), soft_wrap=True)
    console.print(plain(f"  head {document.head[:10]} against {baseline}", "dim"), soft_wrap=True)


def print_item_diff(console: Console, gate: str, item: ItemReport, lines: Iterable[str]) -> None:
    """Print an item's unified diff. Only a terminal gets colours, and long lines cut short."""
    name = item_name(_place(item))
    about = f"# {name} in gate {gate}: {item.transition.replace('_', ' ')}, {item.message}"
    console.print(plain(about.replace("\n", " "), "dim"), soft_wrap=True)
    if not console.is_terminal:
        console.file.writelines(lines)
        return
    for is_heading, group in groupby(lines, lambda line: bool(_FILE_HEADING.match(line))):
        while batch := [line.removesuffix("\n") for line in islice(group, _LINES_AT_ONCE)]:
            if is_heading:
                console.print(plain("\n".join(batch), "bold"), soft_wrap=True)
            else:
                _print_hunks(console, batch)


def _print_hunks(console: Console, lines: Sequence[str], indent: int = 0) -> None:
    """Print the lines of a unified diff in colour, with their changed words marked."""
    shown = []
    for line in marked_hunks("\n".join(lines)):
        style = _LINE_STYLES.get(line.mark, "")
        text = Text(line.text, style)
        for start, end in line.changed:
            text.stylize("reverse", start, end)
        text.expand_tabs(_TAB_WIDTH)
        shown.append(Text.assemble(" " * indent, (line.mark.strip("@"), style), text))
    console.print(Text("\n").join(shown), soft_wrap=True)


def _table(*headings: str) -> Table:
    """A table whose last column may wrap. A heading that starts with ``>`` is right-aligned."""
    columns = [
        Column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold")
        for name in headings
    ]
    for column in columns[:-1]:
        column.no_wrap = True
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _worst_table(metrics: Sequence[Metric], most: int | None) -> Table:
    table = _table("metric", "change", "function")
    for metric in metrics:
        limit = f" (limit {metric.limit})" if metric.limit else ""
        for index, one in enumerate(metric.worst[:most]):
            name = plain("" if index else metric.name + limit)
            table.add_row(
                name, movement(one.baseline, one.candidate), plain(function_name(one, _name))
            )
    return table


def _place(item: ItemReport) -> ChangedItem:
    return ChangedItem(item=item.path, cell=item.cell)


def _name(text: str) -> str:
    return cut(text, _NAME_WIDTH)
