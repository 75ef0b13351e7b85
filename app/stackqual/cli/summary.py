"""Stacks and verdicts as a person reads them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stackqual.cli import excerpts
from stackqual.cli.labels import badge, short_name
from stackqual.cli.terminal import Trimmed, plain
from stackqual.domain.document import Qualification
from stackqual.domain.observations import Observation
from stackqual.domain.pasting import command_line, options
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import WHOLE_RUN, GateReport, Group, ItemReport, Outcome, Verdict
from stackqual.domain.signatures import signature
from stackqual.domain.stack import Stack
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import cell_name, counted, listed
from stackqual.services.views.log_text import Excerpt

_ITEMS_SHOWN, _EXCERPTS_SHOWN, _OLD_CAUSES_SHOWN = 10, 3, 3
_FOR_REVIEW = (Code.EXPECTED_BREAK, Code.CHANGED_EXPECTATIONS)
_NO_CAUSE = re.compile(r"exit(?:ed)? \d|\d|failed$|still running")
_Row = tuple[Text, Text, Text] | list[str] | Text
"""Three columns; or the words of a command, or a place to look, which must stay on one line."""


@dataclass(frozen=True)
class Source:
    """Where the evidence is: in a home folder, or at a service. Each takes a qualification's id."""

    items: Callable[[int, str, int], list[ItemReport]]
    """So many of a gate's gravest."""
    log: Callable[[int, str], object]
    excerpt: Callable[[int, str, str], Excerpt | None]
    """Of a log, given the message of the run that left it."""
    gate: Callable[[int, str], str] | None = None
    """The address of a gate's page, if there is a service."""
    given: Sequence[str] = ()
    """If there is none, the options that ``repro`` needs."""


@dataclass(frozen=True)
class _Logs:
    source: Source
    id: int
    """The qualification's. One with no id has no builds or gates either."""
    quoted: set[str]
    """The causes whose lines have been shown. Every layer above a broken one has the same."""

    def rows(self, blob: str, message: str) -> Iterator[_Row]:
        # A bare exit status or a count says nothing of whether two logs are alike.
        key = blob if _NO_CAUSE.match(message) else message
        if key not in self.quoted:
            self.quoted.add(key)
            yield from excerpts.shown(self.source.excerpt(self.id, blob, message))
        yield self.place(blob)

    def place(self, blob: str, label: str = "log") -> Text:
        return plain(f"{label}: {self.source.log(self.id, blob)}", "dim")


@dataclass(frozen=True)
class _Entry:
    """A line under a gate, about one item or about a group with one cause."""

    transition: Transition
    text: str
    item: ItemReport | None

    @property
    def failure(self) -> Observation | None:
        runs = reversed(self.item.candidate) if self.item else ()
        return next((run for run in runs if run.log and not run.ok), None)


def print_stack(console: Console, stack: Stack) -> None:
    console.print(_heading(stack))
    table = _grid()
    table.add_row("target", plain(f"{stack.target} at {stack.base[:10]}"))
    for index, below in enumerate(stack.prerequisites):
        facts = [f"at {below.head[:10]}"] if below.head else []
        facts += ["merged"] * below.merged + [f"from {below.source.replace('_', ' ')}"]
        table.add_row("" if index else "needs", plain(f"{below.pull} ({', '.join(facts)})"))
        if below.quote and below.source != "base_branch":
            table.add_row("", plain(f"  {below.quote}", "dim"))
    if stack.baseline and stack.candidate:
        own = f"{counted(len(stack.own_commits), 'commit')}, {counted(len(stack.changes), 'file')}"
        table.add_row("own change", f"{own}, head {stack.head[:10]}")
        table.add_row("baseline", stack.baseline.commit)
        table.add_row("candidate", stack.candidate.commit)
    console.print(_indented(table))
    _print_reasons(console, stack.reasons, stack.notes)
    console.print()


def print_check(
    console: Console, source: Source, documents: Sequence[Qualification], doubt: str | None = None
) -> None:
    """The pull in full, and so any prerequisite that did not pass, or passed by a decision.

    ``doubt`` says why the verdict is not the last word.
    """
    top, quoted = documents[-1], set[str]()
    for document in documents:
        excused = document.waivers or any(gate.attested for gate in document.gates)
        excused = excused or any(note.code in _FOR_REVIEW for note in document.notes)
        if document is top or excused or document.verdict not in (Verdict.PASS, None):
            _print_layer(console, _Logs(source, document.id or 0, quoted), document)
    if len(documents) > 1:
        console.print(_layers(documents))
        console.print()
    _print_unsandboxed(console, documents)
    verdict = badge(top.stack_verdict or top.state)
    if doubt:
        console.print(plain(doubt, "yellow"))
        if top.stack_verdict is None:
            verdict = badge("none_yet")
        elif top.stack_verdict is Verdict.PASS:
            verdict = Text("out of date", "bold yellow")
    scope = "Stack" if len(documents) > 1 else "Verdict"
    console.print(Text(f"{scope}:", "bold"), verdict)


def print_verdicts(console: Console, documents: list[Qualification]) -> None:
    console.print()
    console.print(_layers(documents))
    for document in documents:
        if document.reasons:
            console.print()
            console.print(_heading(document))
            _print_reasons(console, document.reasons, ())
    console.print()
    _print_unsandboxed(console, documents)


def _print_unsandboxed(console: Console, documents: Sequence[Qualification]) -> None:
    causes = (seen.unsandboxed_because for d in documents for seen in d.environments)
    for cause in dict.fromkeys(filter(None, causes)):
        console.print(plain(f"Commands were not sandboxed: {cause}.", "yellow"))


def _print_layer(console: Console, logs: _Logs, document: Qualification) -> None:
    console.print(_heading(document))
    commits = f"head {document.head[:10]}"
    if document.base:
        commits += f" on {document.target} at {document.base[:10]}"
    if document.candidate:
        commits += f", candidate {document.candidate.commit[:10]}"
    console.print(_indented(plain(commits, "dim")))
    rows = list(_build_rows(logs, document))
    for gate in document.gates:
        rows += _gate_rows(logs, document, gate)
    for index, tried in enumerate(document.probe):
        change = (
            f"with {listed(map(short_name, tried.added))}"
            if tried.added
            else f"without {listed(map(short_name, tried.without))}"
        )
        result = Text("works", "green") if tried.works else Text("fails", "red")
        rows.append((Text("" if index else "probe"), result, plain(f"{change}: {tried.message}")))
    if rows:
        console.print()
        _print_rows(console, rows)
    if decided := list(_decisions(document)):
        console.print()
        for kind, text in decided:
            console.print(_indented(Text.assemble((f"{kind}: ", "bold"), plain(text))))
    # These notes would say again what the rows and the reasons say.
    few = [g.name for g in document.gates if 0 < g.counts.still_failing <= _OLD_CAUSES_SHOWN]
    told = {*few, *(one.gate for one in document.reasons if one.code is Code.MOSTLY_FAILING)}
    notes = [
        note
        for note in document.notes
        if not (note.code is Code.WAIVED or (note.code is Code.STILL_FAILING and note.gate in told))
    ]
    _print_reasons(console, document.reasons, notes)
    console.print()


def _build_rows(logs: _Logs, document: Qualification) -> Iterator[_Row]:
    """Sides that fail with the very same log share a row."""
    sides: dict[tuple[str, str, str, str], list[str]] = {}
    for build in document.builds:
        if build.log and build.message:
            failure = (build.name, build.status or "", build.log, build.message)
            sides.setdefault(failure, []).append(f"the {build.side}")
    for (name, status, log, message), where in sides.items():
        yield plain(f"build {name}"), badge(status), plain(f"on {listed(where)}")
        yield from logs.rows(log, message)


def _gate_rows(logs: _Logs, document: Qualification, gate: GateReport) -> Iterator[_Row]:
    source, troubled = logs.source, gate.outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE)
    marks = ["optional"] * (not gate.required) + ["attested"] * gate.attested
    name = plain(f"{gate.name} ({', '.join(marks)})" if marks else gate.name)
    yield name, badge(gate.outcome), plain(gate.summary)
    if not troubled and not gate.counts.still_failing:
        return
    gravest = source.items(logs.id, gate.name, _ITEMS_SHOWN + 1)
    items = _troubled(gravest) if troubled else []
    entries = _troubles(gate, items)
    yield from _entry_rows(logs, entries[:_ITEMS_SHOWN], _EXCERPTS_SHOWN)
    if len(entries) > _ITEMS_SHOWN:
        more = "and more" if source.gate else "and more; `stackqual serve` shows them all"
        yield Text(), Text(), plain(more, "dim")
    if not any(item.transition is Transition.STILL_FAILING for item in items):
        yield from _old_failures(logs, gate, gravest, most_logs=0 if items else 1)
    own_logs = {run.log for entry in entries if (run := entry.failure)}
    if troubled and gate.log and gate.log not in own_logs:
        whole = [logs.place(gate.log, "gate's log")]
        yield from whole if own_logs else logs.rows(gate.log, gate.summary)
    repeatable = gate.outcome is Outcome.FAIL or (items and items[0].transition == "flaky")
    if source.gate:
        yield plain(f"see: {source.gate(logs.id, gate.name)}", "dim")
    elif repeatable and not gate.attested:
        yield [*_repro(document, gate, items), *source.given]


def _entry_rows(logs: _Logs, entries: Sequence[_Entry], most_logs: int) -> Iterator[_Row]:
    """With lines of the log under the first entry of each cause, for so many causes."""
    causes = set[str]()
    for entry in entries:
        yield Text(), plain(entry.transition, "dim"), plain(entry.text)
        if entry.item and (run := entry.failure) and run.log and len(causes) < most_logs:
            cause = entry.item.signature or signature(run.message, "")
            if cause not in causes:
                causes.add(cause)
                yield from logs.rows(run.log, run.message)


def _old_failures(
    logs: _Logs, gate: GateReport, gravest: Sequence[ItemReport], most_logs: int
) -> Iterator[_Row]:
    """They decide nothing, but they may show that the gate's command is run wrongly."""
    groups = [group for group in gate.groups if group.transition is Transition.STILL_FAILING]
    del groups[_OLD_CAUSES_SHOWN:]
    unexplained = [item for item in gravest if not item.expected]
    yield from _entry_rows(logs, [_of_group(group, unexplained) for group in groups], most_logs)
    rest = gate.counts.still_failing - sum(group.count for group in groups)
    if groups and rest > 0:
        yield Text(), Text(), plain(f"and {rest:,} more that fail on both sides", "dim")


def _of_item(item: ItemReport) -> _Entry:
    where = " ".join(filter(None, [item.path, cell_name(item.cell), "(waived)" * item.waived]))
    return _Entry(item.transition, f"{where}: {item.message}", item)


def _of_group(group: Group, known: Sequence[ItemReport]) -> _Entry:
    members = (item for item in known if item.transition is group.transition)
    example = next((item for item in members if item.path == group.paths[0]), None)
    if example and group.count == 1:
        return _of_item(example)
    count = counted(group.count, "item")
    which = f"{count}, such as {listed(group.paths)}" if group.count > 1 else group.paths[0]
    return _Entry(group.transition, f"{which}: {group.signature}", example)


def _decisions(document: Qualification) -> Iterator[tuple[str, str]]:
    for waiver in document.waivers:
        what = f"{listed(waiver.items)} in gate" if waiver.items else "gate"
        yield "waived", f"{what} {waiver.gate}, by {waiver.by}: {waiver.reason}"
    approvals = document.approvals
    if approvals.lacking:
        given = f" ({listed(approvals.by)})" if approvals.by else ""
        yield "approvals", f"{len(approvals.by)} of the {approvals.required} needed to merge{given}"
    elif approvals.by:
        yield "approved", f"by {listed(approvals.by)}"


def _troubled(items: list[ItemReport]) -> list[ItemReport]:
    """Those that were failing anyway only if there is no other."""
    failing = [i for i in items if i.transition not in (Transition.FIXED, Transition.CHANGED)]
    new = [i for i in failing if i.transition is not Transition.STILL_FAILING]
    return sorted(new or failing, key=lambda item: item.waived)


def _troubles(gate: GateReport, items: Sequence[ItemReport]) -> list[_Entry]:
    """The items one by one if they are few, and otherwise by what their messages share."""
    if len(items) > _ITEMS_SHOWN and gate.groups:
        old = Transition.STILL_FAILING
        groups = [g for g in gate.groups if (g.transition is old) == (items[0].transition is old)]
        return [_of_group(group, items) for group in groups]
    return [
        _Entry(item.transition, item.path, item)
        if item.path == WHOLE_RUN and item.message in gate.summary
        else _of_item(item)
        for item in (items if gate.counts.total else ())
    ]


def _repro(document: Qualification, gate: GateReport, items: Sequence[ItemReport]) -> list[str]:
    pull = str(document.number or short_name(document.pull))
    words = ["stackqual", "repro", pull, *options({"--gate": gate.name})]
    if items and gate.counts.total:
        words += options({"--item": items[0].path})
        for axis, value in items[0].cell.items():
            words += ["--cell", f"{axis}={value}"]
    return words


def _print_rows(console: Console, rows: Sequence[_Row]) -> None:
    widths = [max(row[n].cell_len for row in rows if isinstance(row, tuple)) for n in (0, 1)]
    for row in rows:
        if not isinstance(row, tuple):
            line = Text(command_line(row), "cyan") if isinstance(row, list) else row
            console.print(Text("    ") + line, soft_wrap=True)
            continue
        table = _grid(columns=3)
        for cell, width in zip(row, widths, strict=False):
            cell.align("left", width)
        table.add_row(*row)
        console.print(_indented(table))


def _print_reasons(console: Console, reasons: Sequence[Reason], notes: Sequence[Reason]) -> None:
    for reason in (*reasons, *notes):
        label = reason.code.value if reason in reasons else f"note, {reason.code}"
        console.print()
        console.print(_indented(Text.assemble((f"{label}: ", "bold"), plain(reason.message))))
        console.print(_indented(Text.assemble(("Next: ", "cyan"), plain(reason.next_step))))


def _layers(documents: Sequence[Qualification]) -> Trimmed:
    table = _grid(columns=3)
    for document in documents:
        name = plain(short_name(document.pull), "bold")
        table.add_row(name, badge(document.verdict or document.state), plain(document.title))
    return Trimmed(table)


def _heading(stack: Stack) -> Text:
    name = stack.pull if stack.number else short_name(stack.pull)
    parts = [plain(name, "bold"), plain(stack.title + " (draft)" * stack.draft)]
    if isinstance(stack, Qualification):
        parts.insert(0, badge(stack.verdict or stack.state))
    return Text("  ").join(parts)


def _grid(columns: int = 2) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(columns - 1):
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table


def _indented(content: RenderableType) -> Trimmed:
    return Trimmed(Padding(content, (0, 0, 0, 2), expand=False))
