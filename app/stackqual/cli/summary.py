"""What ``check``, ``stack``, ``status``, ``repro`` and ``bisect`` print for a person to read.

This covers stacks, verdicts, excerpts of logs, and progress while a qualification runs.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ByteSize
from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from stackqual.cli.terminal import Trimmed, console, plain, short_name
from stackqual.core.change_phrases import summary_lines
from stackqual.core.document import Qualification
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.observations import Observation, Transition
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import WHOLE_RUN, FailureGroup, GateReport, ItemReport, Outcome, Verdict
from stackqual.core.signatures import signature
from stackqual.core.stack import Stack
from stackqual.core.text import cell_name, command_line, counted, cut, listed, option_words
from stackqual.qualifications.item_results import without_harmless
from stackqual.qualifications.logs import LogExcerpt, excerpt, excerpt_of_part
from stackqual.qualifications.progress import Progress

if TYPE_CHECKING:
    from stackqual.cli.remote import ApiClient
    from stackqual.db.blobs import BlobStore
    from stackqual.qualifications.bisect import Bisection, BisectStep
    from stackqual.qualifications.repro import Reproduction


_ITEMS_SHOWN, _EXCERPTS_SHOWN, _OLD_CAUSES_SHOWN = 10, 3, 3
_NOTES_FOR_REVIEWERS = (Code.EXPECTED_BREAK, Code.CHANGED_EXPECTATIONS)
_GENERIC_MESSAGE = re.compile(r"exit(?:ed)? \d|\d|failed$|still running")
_CONTEXT_WIDTH = 200
"""The most characters of a log line near the cause. A compiler's command can fill the screen."""
_NAME_WIDTH = 100
"""The most characters of a name or title that comes from an output."""
_NOT_PASSING = (Outcome.FAIL, Outcome.INCONCLUSIVE)
_UNREPORTED_OUTCOMES = (Outcome.NOT_APPLICABLE, Outcome.NOT_RUN)
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_REPRO_HEADLINES = {
    True: ("Reproduced", "bold red"),
    False: ("Not reproduced", "bold green"),
    None: ("Inconclusive", "bold yellow"),
}

_Row = tuple[Text, Text, Text] | list[str] | Text
"""Three columns, a command's words, or a line of text. Only the columns are wrapped."""


@dataclass(frozen=True)
class EvidenceSource:
    """Reads evidence from a home folder or from a service.

    Each function takes a qualification's id as its first argument.
    """

    items: Callable[[int, str, int], list[ItemReport]]
    """Returns a gate's worst items, up to the given number."""
    log: Callable[[int, str], object]
    """Returns the path or address of a log, given its blob."""
    excerpt: Callable[[int, str, str], LogExcerpt | None]
    """Returns an excerpt of a log, given its blob and the message of the run that wrote it."""
    gate: Callable[[int, str], str] | None = None
    """Returns the address of a gate's page. It is None if there is no service."""
    pull_options: Sequence[str] = ()
    """The options to append to a suggested command, if there is no service."""


@dataclass(frozen=True)
class _LogQuoter:
    """Makes the rows that quote one qualification's logs, and quotes each cause only once."""

    source: EvidenceSource
    id: int
    """The qualification's id. A document that has no id has no builds or gates either."""
    quoted: set[str]
    """The causes that are already quoted. Every layer above a broken one repeats its cause."""

    def rows(self, blob: str, message: str) -> Iterator[_Row]:
        # A bare exit status or a count does not show that two logs have the same cause.
        key = blob if _GENERIC_MESSAGE.match(message) else message
        if key not in self.quoted:
            self.quoted.add(key)
            yield from _excerpt_lines(self.source.excerpt(self.id, blob, message))
        yield self.location(blob)

    def location(self, blob: str, label: str = "log") -> Text:
        return plain(f"{label}: {self.source.log(self.id, blob)}", "dim")


@dataclass(frozen=True)
class _Entry:
    """A line under a gate, about one item or about a group of items with the same cause."""

    transition: Transition
    text: str
    item: ItemReport | None

    @property
    def failure(self) -> Observation | None:
        runs = reversed(self.item.candidate) if self.item else ()
        return next((run for run in runs if run.log and not run.ok), None)


class _LogPart(BaseModel):
    text: str
    first_line: int
    marked: int | None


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
    console: Console,
    source: EvidenceSource,
    documents: Sequence[Qualification],
    why_unsettled: str | None = None,
    readiness: str | None = None,
) -> None:
    """Print a stack's result. The last document is the pull that was asked about.

    That pull is printed in full. So is any prerequisite that did not pass, or whose pass a reviewer
    should look at, such as one with a waiver. ``why_unsettled`` explains why the verdict may still
    change, and ``readiness`` says whether the pull can merge.
    """
    top, quoted = documents[-1], set[str]()
    for document in documents:
        excused = document.waivers or any(gate.attested for gate in document.gates)
        excused = excused or any(note.code in _NOTES_FOR_REVIEWERS for note in document.notes)
        if document is top or excused or document.verdict not in (Verdict.PASS, None):
            _print_layer(console, _LogQuoter(source, document.id or 0, quoted), document)
    if len(documents) > 1:
        console.print(_layer_table(documents))
        console.print()
    _print_unsandboxed(console, documents)
    if readiness:
        console.print(plain(readiness))
    verdict = _badge(top.stack_verdict or top.state)
    if why_unsettled:
        console.print(plain(why_unsettled, "yellow"))
        if top.stack_verdict is None:
            verdict = _badge("none_yet")
        elif top.stack_verdict is Verdict.PASS:
            verdict = Text("out of date", "bold yellow")
    scope = "Stack" if len(documents) > 1 else "Verdict"
    console.print(Text(f"{scope}:", "bold"), verdict)


def print_verdicts(console: Console, documents: list[Qualification]) -> None:
    console.print()
    console.print(_layer_table(documents))
    for document in documents:
        if document.reasons:
            console.print()
            console.print(_heading(document))
            _print_reasons(console, document.reasons, ())
    console.print()
    _print_unsandboxed(console, documents)


def print_reproduction(console: Console, result: "Reproduction") -> None:
    from stackqual.qualifications.experiment import Showing

    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right", "right"):
        table.add_column(no_wrap=True, justify=justify)
    table.add_column(overflow="fold")
    for run in sorted(result.runs, key=lambda run: run.folder):
        table.add_row(
            plain(Path(run.folder).name),
            Text(run.status, "green" if run.status == "ok" else "red"),
            f"{run.seconds:.3f} s",
            ByteSize(run.peak_memory).human_readable(separator=" "),
            plain(run.message),
        )
    lines = [Text()]
    if result.folder:
        console.print()
        console.print(Trimmed(table))
        runs = sorted(
            result.runs, key=lambda r: (r.side != "candidate", r.other_form, r.status == "ok")
        )
        if runs[0].status != "ok":
            quoted = list(_excerpt_lines(_saved_run_excerpt(Path(runs[0].folder), runs[0].message)))
            lines += [*quoted, Text()] if quoted else []
        lines.append(plain(f"The files of each run are saved under {result.folder}"))
        if (script := Path(runs[0].folder, "run.sh")).exists():
            lines.append(
                Text("To run it yourself, use this script. To debug it, append `gdb --args`:")
            )
            lines.append(Text(f"  {command_line([str(script)])}"))
        lines.append(Text())
    outcome = ": ".join(filter(None, [(result.transition or "").replace("_", " "), result.message]))
    headline, style = _REPRO_HEADLINES[result.reproduced]
    lines.append(Text.assemble((headline, style), plain(f", {outcome}" if outcome else ".")))
    if result.showing is Showing.FAILS_ALREADY:
        lines.append(Text("It fails on the baseline too."))
    elif result.showing is Showing.FLAKY:
        lines.append(Text("It fails only some of the time."))
    if result.news:
        lines.append(Text("The pull's last qualification does not have this failure."))
        lines.append(Text("To update its verdict, run `stackqual check --rerun`."))
    for line in lines:
        console.print(line, soft_wrap=True)


def print_bisect_step(console: Console, step: "BisectStep") -> None:
    from stackqual.qualifications.experiment import Showing

    word, style = {
        Showing.FAILS: ("fails", "red"),
        Showing.WORKS: ("works", "green"),
        Showing.FAILS_ALREADY: ("as before", "green"),
        Showing.FLAKY: ("flaky", "yellow"),
        Showing.UNKNOWN: ("skipped", "yellow"),
        Showing.FAULT: ("no result", "yellow"),
    }[step.showing]
    label = Text(f"{word}{' again' * step.confirming}".ljust(15), style)
    line = Text.assemble(f"  {step.commit.id[:10]}  ", label, " ", plain(step.commit.subject))
    if step.message and not step.confirming:
        line.append_text(plain(f": {step.message}", "dim"))
    console.print(line, soft_wrap=True)


def print_bisection(console: Console, result: "Bisection") -> None:
    lines = ["", result.summary]
    if commit := result.culprit:
        lines += [f"  commit   {commit.id}", f"  author   {commit.author}"]
        lines.append(f"  subject  {commit.subject}")
    lines += [f"  {c.id[:10]}  {c.subject} ({c.author})" for c in result.suspects]
    for line in lines:
        console.print(plain(line), soft_wrap=True)


def follow_progress(
    read_progress: Callable[[], list[Progress]], advanced: threading.Event
) -> list[Qualification]:
    """Show progress until every qualification has settled, and return their documents.

    A terminal gets progress bars. Anything else gets one line for each finished gate.
    """
    errors, printed = console(stderr=True), set[str]()
    # Two samples are needed, because the first read is slow while it compiles its queries.
    costs = deque([0.0], maxlen=2)
    with Live(console=errors, transient=True, auto_refresh=False) as live:
        while True:
            advanced.clear()
            began = time.thread_time()
            layers = read_progress()
            costs.append(time.thread_time() - began)
            if errors.is_terminal:
                live.update(_progress_bars(layers), refresh=True)
            else:
                for line in _finished_gates(layers):
                    if line not in printed:
                        printed.add(line)
                        errors.print(plain(line), soft_wrap=True)
            if all(layer.document.state.settled for layer in layers):
                return [layer.document for layer in layers]
            # Results arrive in bursts. Sleep in proportion to the cost of a read, so that following
            # many pulls does not slow the work.
            time.sleep(min(1, max(0.03, 10 * min(costs))))
            advanced.wait(0.5 if errors.is_terminal else 1)


def blob_excerpt(
    blobs: "BlobStore", _qualification: int, blob: str, message: str
) -> LogExcerpt | None:
    return excerpt(path, blob, message) if (path := blobs.find(blob)) else None


def service_excerpt(
    remote: "ApiClient", qualification: int, blob: str, _message: str
) -> LogExcerpt | None:
    """Fetch an excerpt from the service.

    An error gives None, so that a missing log does not stop the verdict from being printed.
    """
    try:
        part = remote.read(_LogPart, f"/qualifications/{qualification}/logs/{blob}")
    except (StackqualError, MachineFaultError):
        return None
    return excerpt_of_part(part.text, part.first_line, part.marked, blob)


def _print_unsandboxed(console: Console, documents: Sequence[Qualification]) -> None:
    causes = (seen.unsandboxed_because for d in documents for seen in d.environments)
    for cause in dict.fromkeys(filter(None, causes)):
        console.print(plain(f"Commands were not sandboxed: {cause}.", "yellow"))


def _print_layer(console: Console, logs: _LogQuoter, document: Qualification) -> None:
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
    # Leave out the notes that would repeat the rows and reasons above.
    few = [g.name for g in document.gates if 0 < g.counts.still_failing <= _OLD_CAUSES_SHOWN]
    covered = {*few, *(one.gate for one in document.reasons if one.code is Code.MOSTLY_FAILING)}
    notes = [
        note
        for note in document.notes
        if not (
            note.code is Code.WAIVED or (note.code is Code.STILL_FAILING and note.gate in covered)
        )
    ]
    _print_reasons(console, document.reasons, notes)
    console.print()


def _build_rows(logs: _LogQuoter, document: Qualification) -> Iterator[_Row]:
    """Rows for the failed builds. Sides that fail with an identical log share a row."""
    sides: dict[tuple[str, str, str, str], list[str]] = {}
    for build in document.builds:
        if build.log and build.message:
            failure = (build.name, build.status or "", build.log, build.message)
            sides.setdefault(failure, []).append(f"the {build.side}")
    for (name, status, log, message), where in sides.items():
        yield plain(f"build {name}"), _badge(status), plain(f"on {listed(where)}")
        yield from logs.rows(log, message)


def _gate_rows(logs: _LogQuoter, document: Qualification, gate: GateReport) -> Iterator[_Row]:
    source = logs.source
    marks = ["optional"] * (not gate.required) + ["attested"] * gate.attested
    name = plain(f"{gate.name} ({', '.join(marks)})" if marks else gate.name)
    yield name, _badge(gate.outcome), plain(gate.summary)
    has_failures = gate.outcome in _NOT_PASSING or gate.counts.still_failing
    if has_failures:
        yield from _failure_rows(logs, document, gate)
    for label, entries in summary_lines(gate, partial(cut, most=_NAME_WIDTH), _ITEMS_SHOWN):
        yield from ((Text(), Text(label, "dim"), plain(entry)) for entry in entries)
    if source.gate and (has_failures or gate.changes):
        yield plain(f"see: {source.gate(logs.id, gate.name)}", "dim")
    elif gate.changes:
        yield [*_command("diff", document, gate), *source.pull_options]


def _failure_rows(logs: _LogQuoter, document: Qualification, gate: GateReport) -> Iterator[_Row]:
    source, did_not_pass = logs.source, gate.outcome in _NOT_PASSING
    worst = source.items(logs.id, gate.name, _ITEMS_SHOWN + 1)
    items = _items_to_list(without_harmless(document, gate.name, worst)) if did_not_pass else []
    entries = _entries(gate, items)
    yield from _entry_rows(logs, entries[:_ITEMS_SHOWN], _EXCERPTS_SHOWN)
    if len(entries) > _ITEMS_SHOWN:
        more = "and more" if source.gate else "and more; `stackqual serve` shows them all"
        yield Text(), Text(), plain(more, "dim")
    if not any(item.transition is Transition.STILL_FAILING for item in items):
        yield from _still_failing_rows(logs, gate, worst, most_logs=0 if items else 1)
    own_logs = {run.log for entry in entries if (run := entry.failure)}
    if did_not_pass and gate.log and gate.log not in own_logs:
        location = [logs.location(gate.log, "gate's log")]
        yield from location if own_logs else logs.rows(gate.log, gate.summary)
    repeatable = gate.outcome is Outcome.FAIL or (items and items[0].transition == "flaky")
    if repeatable and not (source.gate or gate.attested):
        yield [*_repro_command(document, gate, items), *source.pull_options]


def _entry_rows(logs: _LogQuoter, entries: Sequence[_Entry], most_logs: int) -> Iterator[_Row]:
    """Rows for the entries.

    The first entry of each cause quotes its log, for up to ``most_logs`` causes.
    """
    causes = set[str]()
    for entry in entries:
        yield Text(), plain(entry.transition, "dim"), plain(entry.text)
        if entry.item and (run := entry.failure) and run.log and len(causes) < most_logs:
            cause = entry.item.signature or signature(run.message, "")
            if cause not in causes:
                causes.add(cause)
                yield from logs.rows(run.log, run.message)


def _still_failing_rows(
    logs: _LogQuoter, gate: GateReport, worst: Sequence[ItemReport], most_logs: int
) -> Iterator[_Row]:
    """Rows for the items that fail on both sides.

    These items do not affect the verdict, but they may show that the gate's command is wrong.
    """
    groups = [group for group in gate.groups if group.transition is Transition.STILL_FAILING]
    del groups[_OLD_CAUSES_SHOWN:]
    unexplained = [item for item in worst if not item.expected]
    yield from _entry_rows(logs, [_group_entry(group, unexplained) for group in groups], most_logs)
    rest = gate.counts.still_failing - sum(group.count for group in groups)
    if groups and rest > 0:
        yield Text(), Text(), plain(f"and {rest:,} more that fail on both sides", "dim")


def _item_entry(item: ItemReport) -> _Entry:
    where = " ".join(filter(None, [item.path, cell_name(item.cell), "(waived)" * item.waived]))
    return _Entry(item.transition, f"{where}: {item.message}", item)


def _group_entry(group: FailureGroup, known: Sequence[ItemReport]) -> _Entry:
    members = (item for item in known if item.transition is group.transition)
    example = next((item for item in members if item.path == group.paths[0]), None)
    if example and group.count == 1:
        return _item_entry(example)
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


def _items_to_list(failing: list[ItemReport]) -> list[ItemReport]:
    """The new failures, or the old ones if there are no new ones. Waived items come last."""
    new = [i for i in failing if i.transition is not Transition.STILL_FAILING]
    return sorted(new or failing, key=lambda item: item.waived)


def _entries(gate: GateReport, items: Sequence[ItemReport]) -> list[_Entry]:
    """One entry for each item if there are few, and otherwise one for each cause."""
    if len(items) > _ITEMS_SHOWN:
        old = Transition.STILL_FAILING
        groups = [g for g in gate.groups if (g.transition is old) == (items[0].transition is old)]
        if groups:
            return [_group_entry(group, items) for group in groups]
    return [
        _Entry(item.transition, item.path, item)
        if item.path == WHOLE_RUN and item.message in gate.summary
        else _item_entry(item)
        for item in (items if gate.counts.total else ())
    ]


def _command(name: str, document: Qualification, gate: GateReport) -> list[str]:
    pull = str(document.number or short_name(document.pull))
    return ["stackqual", name, pull, *option_words({"--gate": gate.name})]


def _repro_command(
    document: Qualification, gate: GateReport, items: Sequence[ItemReport]
) -> list[str]:
    words = _command("repro", document, gate)
    if items and gate.counts.total:
        words += option_words({"--item": items[0].path})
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


def _layer_table(documents: Sequence[Qualification]) -> Trimmed:
    table = _grid(columns=3)
    for document in documents:
        name = plain(short_name(document.pull), "bold")
        table.add_row(name, _badge(document.verdict or document.state), plain(document.title))
    return Trimmed(table)


def _heading(stack: Stack) -> Text:
    name = stack.pull if stack.number else short_name(stack.pull)
    parts = [plain(name, "bold"), plain(stack.title + " (draft)" * stack.draft)]
    if isinstance(stack, Qualification):
        parts.insert(0, _badge(stack.verdict or stack.state))
    return Text("  ").join(parts)


def _grid(columns: int = 2) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(columns - 1):
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table


def _indented(content: RenderableType) -> Trimmed:
    return Trimmed(Padding(content, (0, 0, 0, 2), expand=False))


def _badge(state: str) -> Text:
    """A state as a word. The three verdicts are in capitals, so they stand out without colour."""
    if state in _VERDICT_STYLES:
        return Text(state.upper(), _VERDICT_STYLES[state])
    return Text(state.replace("_", " "), "dim")


def _saved_run_excerpt(folder: Path, message: str) -> LogExcerpt | None:
    """An excerpt of the last non-empty log in the folder of a run that ``repro`` saved."""
    logs = [path for path in sorted(folder.glob("*.log")) if path.is_file() and path.stat().st_size]
    return excerpt(logs[-1], "", message) if logs else None


def _excerpt_lines(quote: LogExcerpt | None) -> Iterator[Text]:
    """The excerpt's lines, numbered so that none can be mistaken for stackqual's own output."""
    lines = [line for line in quote.printed if line.text.strip()] if quote else []
    for line in lines:
        is_cause = quote is not None and line.number == quote.telling
        margin = f"{'>' if is_cause else ' '} {line.number:>{len(str(lines[-1].number))}} | "
        text = line.text.expandtabs(4).rstrip()
        body = plain(text, "bold") if is_cause else plain(cut(text, _CONTEXT_WIDTH))
        yield Text.assemble((margin, "red" if is_cause else "dim"), body)


def _finished_gates(layers: list[Progress]) -> Iterator[str]:
    for layer in layers:
        for gate in layer.document.gates:
            if not gate.outcome.pending and gate.outcome not in _UNREPORTED_OUTCOMES:
                yield f"{short_name(layer.document.pull)} {gate.name}: {gate.outcome}"


def _progress_bars(layers: list[Progress]) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(no_wrap=True, overflow="ellipsis")
    for layer in layers:
        document, name = layer.document, plain(short_name(layer.document.pull), "bold")
        if document.state.settled:
            table.add_row(name, _badge(document.verdict or document.state))
            continue
        runs = {gate.name: gate.runs for gate in document.gates}
        for purpose, left in layer.remaining.items() or [("waiting", 0)]:
            total = runs.get(purpose)
            done = max(0, total - left) if total else 0
            count = f"{done:,}/{total:,}" if total else ""
            table.add_row(name, plain(purpose), ProgressBar(total, done, width=28), count)
            name = plain("")
    return table
