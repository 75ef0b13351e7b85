"""Stacks and verdicts as a person reads them."""

from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stackqual.cli.labels import badge, short_name
from stackqual.cli.terminal import plain
from stackqual.domain.document import Qualification
from stackqual.domain.reasons import Reason
from stackqual.domain.reports import Outcome, Verdict
from stackqual.domain.stack import Stack
from stackqual.domain.wording import cell_name, counted, listed
from stackqual.services.context import Context
from stackqual.services.progress import troubled_items

_ITEMS_SHOWN = 10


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


def print_check(console: Console, context: Context, documents: list[Qualification]) -> None:
    """The pull in full, and so any prerequisite that did not pass."""
    top = documents[-1]
    for document in documents:
        if document is top or document.verdict not in (Verdict.PASS, None):
            _print_layer(console, context, document)
    if len(documents) > 1:
        console.print(_layers(documents))
        console.print()
    verdict = badge(top.stack_verdict or top.state)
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


def _print_layer(console: Console, context: Context, document: Qualification) -> None:
    console.print(_heading(document))
    commits = f"head {document.head[:10]} on {document.target} at {(document.base or '')[:10]}"
    if document.candidate:
        commits += f", candidate {document.candidate.commit[:10]}"
    console.print(_indented(plain(commits, "dim")))
    table = _grid(columns=3)
    for build in document.builds:
        if build.log and build.message:
            label = plain(f"build {build.name}")
            table.add_row(label, badge(build.status or ""), plain(f"on the {build.side}"))
            table.add_row("", "", _log(context, build.log))
    for gate in document.gates:
        name = plain(gate.name if gate.required else f"{gate.name} (optional)")
        table.add_row(name, badge(gate.outcome), plain(gate.summary))
        if gate.outcome not in (Outcome.FAIL, Outcome.INCONCLUSIVE) or document.id is None:
            continue
        items = troubled_items(context, document.id, gate.name, _ITEMS_SHOWN + 1)
        for item in items[:_ITEMS_SHOWN] if gate.counts.total else ():
            where = " ".join(filter(None, [item.path, cell_name(item.cell)]))
            table.add_row("", plain(item.transition, "dim"), plain(f"{where}: {item.message}"))
        if len(items) > _ITEMS_SHOWN:
            table.add_row("", "", plain("and more; `stackqual serve` shows them all", "dim"))
        if log := gate.log or next((r.log for i in items for r in i.candidate if r.log), None):
            table.add_row("", "", _log(context, log))
    for index, tried in enumerate(document.probe):
        change = (
            f"with {listed(map(short_name, tried.added))}"
            if tried.added
            else f"without {listed(map(short_name, tried.without))}"
        )
        result = Text("works", "green") if tried.works else Text("fails", "red")
        table.add_row("" if index else "probe", result, plain(f"{change}: {tried.message}"))
    if table.row_count:
        console.print()
        console.print(_indented(table))
    _print_reasons(console, document.reasons, document.notes)
    console.print()


def _print_reasons(console: Console, reasons: Sequence[Reason], notes: Sequence[Reason]) -> None:
    for reason in (*reasons, *notes):
        label = reason.code.value if reason in reasons else f"note, {reason.code}"
        console.print()
        console.print(_indented(Text.assemble((f"{label}: ", "bold"), plain(reason.message))))
        console.print(_indented(Text.assemble(("Next: ", "cyan"), plain(reason.next_step))))


def _layers(documents: list[Qualification]) -> Table:
    table = _grid(columns=3)
    for document in documents:
        name = plain(short_name(document.pull), "bold")
        table.add_row(name, badge(document.verdict or document.state), plain(document.title))
    return table


def _heading(stack: Stack) -> Text:
    name = stack.pull if stack.number else short_name(stack.pull)
    parts = [plain(name, "bold"), plain(stack.title + " (draft)" * stack.draft)]
    if isinstance(stack, Qualification):
        parts.insert(0, badge(stack.verdict or stack.state))
    return Text("  ").join(parts)


def _log(context: Context, blob: str) -> Text:
    return plain(f"log: {context.blobs.path(blob)}", "dim")


def _grid(columns: int = 2) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(columns - 1):
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table


def _indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)
