"""What ``repro`` and ``bisect`` found, as a person reads it."""

from pathlib import Path

from pydantic import ByteSize
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stackqual.cli import excerpts
from stackqual.cli.terminal import Trimmed, plain
from stackqual.domain.cases import Showing
from stackqual.domain.pasting import command_line
from stackqual.services.local_commands.bisect import Bisection, Step
from stackqual.services.local_commands.repro import Reproduction

_HEADLINES = {
    True: ("Reproduced", "bold red"),
    False: ("Not reproduced", "bold green"),
    None: ("Inconclusive", "bold yellow"),
}
_MEANINGS = {
    Showing.FAILS_ALREADY: "It fails on the baseline too.",
    Showing.FLAKY: "It fails only some of the time.",
}
_STEPS = {
    Showing.FAILS: ("fails", "red"),
    Showing.WORKS: ("works", "green"),
    Showing.FAILS_ALREADY: ("as before", "green"),
    Showing.FLAKY: ("flaky", "yellow"),
    Showing.UNKNOWN: ("skipped", "yellow"),
    Showing.FAULT: ("no result", "yellow"),
}


def print_reproduction(console: Console, result: Reproduction) -> None:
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
            quoted = list(excerpts.shown(excerpts.of_folder(Path(runs[0].folder), runs[0].message)))
            lines += [*quoted, Text()] if quoted else []
        lines.append(plain(f"Each run's files are in a folder of its name in {result.folder}"))
        if (script := Path(runs[0].folder, "run.sh")).exists():
            lines.append(Text("Run it by hand, perhaps with `gdb --args` after it:"))
            lines.append(Text(f"  {command_line([str(script)])}"))
        lines.append(Text())
    told = ": ".join(filter(None, [(result.transition or "").replace("_", " "), result.message]))
    headline, style = _HEADLINES[result.reproduced]
    lines.append(Text.assemble((headline, style), plain(f", {told}" if told else ".")))
    if meaning := _MEANINGS.get(result.showing):
        lines.append(Text(meaning))
    if result.news:
        lines.append(Text("The pull's verdict does not show this; run `stackqual check --rerun`."))
    for line in lines:
        console.print(line, soft_wrap=True)


def print_step(console: Console, step: Step) -> None:
    word, style = _STEPS[step.showing]
    shown = Text(f"{word}{' again' * step.confirming}".ljust(15), style)
    line = Text.assemble(f"  {step.commit.id[:10]}  ", shown, " ", plain(step.commit.subject))
    if step.message and not step.confirming:
        line.append_text(plain(f": {step.message}", "dim"))
    console.print(line, soft_wrap=True)


def print_bisection(console: Console, result: Bisection) -> None:
    lines = ["", result.summary]
    if commit := result.culprit:
        lines += [f"  commit   {commit.id}", f"  author   {commit.author}"]
        lines.append(f"  subject  {commit.subject}")
    lines += [f"  {c.id[:10]}  {c.subject} ({c.author})" for c in result.suspects]
    for line in lines:
        console.print(plain(line), soft_wrap=True)
