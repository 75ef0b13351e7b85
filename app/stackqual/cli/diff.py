"""``stackqual diff``, which shows what a pull changed in the outputs of its corpora."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import (
    INCONCLUSIVE,
    Base,
    Home,
    Json,
    PolicyPath,
    PullArgument,
    PullSelection,
    PullsPath,
    RepoName,
    RepoPath,
)
from stackqual.cli.terminal import console, plain, print_error, print_json, print_notice, short_name
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.text import cell_name, listed

if TYPE_CHECKING:
    from stackqual.cli.changes import GateScreen
    from stackqual.core.remake import Availability
    from stackqual.core.reports import GateReport, ItemReport
    from stackqual.github.context import ServiceContext
    from stackqual.qualifications.changes import GateChanges
    from stackqual.qualifications.diff import DiffSubject


def diff(
    pull: PullArgument = None,
    gate: Annotated[
        str | None,
        typer.Option(
            "--gate",
            metavar="GATE",
            help="The gate to show, even if it is manual. The default is every gate over a corpus.",
        ),
    ] = None,
    item: Annotated[
        str | None, typer.Option("--item", metavar="ITEM", help="Print this item's diff.")
    ] = None,
    cell: Annotated[
        list[str] | None,
        typer.Option(
            "--cell",
            metavar="AXIS=VALUE",
            help="List only the items of this matrix cell. Patterns and metrics cover every cell.",
        ),
    ] = None,
    pattern: Annotated[
        str | None,
        typer.Option("--pattern", metavar="ID", help="List the functions that have this pattern."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all",
            help="List every pattern and item, and first make again any output that is not stored.",
        ),
    ] = False,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="With --item, save both outputs: in this folder if it is new or empty, and "
            "otherwise in a new folder inside it.",
        ),
    ] = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Show what a pull changed in the outputs of a corpus.

    This groups the changed functions into common and rare patterns, and shows which metrics were
    helped or hurt. In a clone, it first runs the gates over a corpus on the pull's current head,
    reusing stored results, even if a focused gate fails. No verdict changes.

    The exit code is 0 if the changes could be shown, whatever the verdict. It is 3 if they could
    not, and 2 for wrong use.

    Examples:
      stackqual diff
      # Print one item's diff, and save its two outputs.
      stackqual diff my-branch --gate asm --item 251.c --keep out
      # Use the service's records instead of a clone.
      stackqual diff 14 --name acme/widgets --json
    """
    from stackqual.qualifications.diff import CannotShowError
    from stackqual.qualifications.repro import parse_cell

    if item is not None and pattern is not None:
        raise StackqualError("Give either --item or --pattern, not both.")
    if keep and item is None:
        raise StackqualError("--keep saves the outputs of one item; name it with --item.")
    selection, axes = PullSelection(pull, repo, name, base, pulls, policy), parse_cell(cell or [])
    try:
        with (
            selection.open(home, allow_service=True) as context,
            _subject_and_forks(context, selection, gate, axes) as (subject, forks),
        ):
            view = _View(context, subject, forks, axes, selection.options(home), as_json)
            if item is not None:
                view.show_item(item, keep)
            elif pattern is not None:
                view.show_pattern(pattern, everything=everything)
            else:
                view.show_gates(everything=everything)
    except CannotShowError as error:
        print_error(str(error))
        raise typer.Exit(INCONCLUSIVE) from error


@contextmanager
def _subject_and_forks(
    context: "ServiceContext", selection: PullSelection, gate: str | None, cell: dict[str, str]
) -> Iterator[tuple["DiffSubject", list[str]]]:
    """Yield the pull's qualification, and the pulls from forks in its stack."""
    from stackqual.cli.summary import follow_progress
    from stackqual.qualifications import diff
    from stackqual.qualifications.local_check import chain_inputs, forks_in, local_fields
    from stackqual.qualifications.progress import check_progress
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.sandbox.bubblewrap import confinement

    if served := selection.service_pull(context):
        if selection.base or selection.policy:
            raise StackqualError(
                "--base and --policy need a clone: the service has already chosen both."
            )
        yield diff.served_subject(context, *served, gate, cell), []
        return
    stacks = selection.stacks(context)
    inputs = chain_inputs(stacks, selection.policy)[-1]
    policy, names = diff.chosen_gates(inputs, gate, cell)
    started, forks = diff.gates_to_start(policy, names), forks_in(stacks, inputs.stack)
    if manual := [name for name in names if name not in started]:
        print_notice(
            f"A manual gate runs only if --gate names it, so this leaves out {listed(manual)}."
        )
    confined = confinement(context.settings, forks)
    fields = local_fields(stacks, forks=confined.sandboxed or context.settings.sandbox == "off")
    with ExitStack() as afterwards:
        with embedded_workers(context, fields, confined) as run:
            id = diff.open_for_diff(stacks, inputs, run, started)
            afterwards.callback(diff.discard, context, id)
            (document,) = follow_progress(lambda: check_progress(context, [id]), context.advanced)
        yield diff.DiffSubject(context, document, policy, started), forks


@dataclass(frozen=True)
class _View:
    """Prints the part of a qualification's changes that was asked for."""

    context: "ServiceContext"
    subject: "DiffSubject"
    forks: list[str]
    cell: dict[str, str]
    options: list[str]
    as_json: bool

    def show_gates(self, *, everything: bool) -> None:
        from stackqual.cli.changes import print_compared
        from stackqual.qualifications.changes import Changes
        from stackqual.qualifications.diff import CannotShowError

        subject, gates = self.subject, self._compared_gates()
        problems = [
            why
            for gate in subject.gates
            if (why := subject.why_not_compared(gate) or subject.fault(gate))
        ]
        if everything:
            self._compare_all(gates)
        found = [self._changes(gate) for gate in gates]
        if self.as_json:
            print_json(Changes(qualification=subject.id, gates=found))
        else:
            print_compared(console(), subject.document)
            for gate, changes in zip(gates, found, strict=True):
                console().print()
                self._screen(gate, changes).print(everything=everything)
        if problems:
            raise CannotShowError("\n".join(problems))

    def show_pattern(self, id: str, *, everything: bool) -> None:
        from stackqual.db.paging import Window
        from stackqual.qualifications.changes import functions_of
        from stackqual.qualifications.remake import with_analysis

        compared = self._compared_gates()
        if everything:
            self._compare_all(compared)
        gates = [(gate, self._changes(gate)) for gate in compared]
        patterns = [(gate, changes, one) for gate, changes in gates for one in changes.patterns]
        if not (matching := [entry for entry in patterns if entry[2].id == id]):
            hint = (
                "Run `stackqual diff` without --pattern to see their ids."
                if patterns
                else "It has none."
            )
            raise NotFoundError(f"The pull's changes have no pattern {id!r}. {hint}")
        if matching[1:]:
            names = listed((gate.name for gate, _, _ in matching), 30, "or")
            raise StackqualError(f"Several gates have pattern {id}; add --gate {names}.")
        gate, changes, pattern = matching[0]
        summary = with_analysis(self.context, self.subject.id, gate)[0].changes
        every = functions_of(self.context, summary, id, Window(per_page=pattern.functions)).items
        functions = [one for one in every if self.cell.items() <= one.cell.items()]
        if self.as_json:
            print_json({"gate": gate.name, "pattern": pattern, "functions": functions})
        else:
            self._screen(gate, changes).print_pattern(pattern, functions)

    def show_item(self, path: str, keep: Path | None) -> None:
        from stackqual.cli.changes import print_item_diff
        from stackqual.qualifications.diff import CannotShowError
        from stackqual.qualifications.evidence import item_diff, item_view
        from stackqual.qualifications.remake import with_outputs

        context, id = self.context, self.subject.id
        found = self.subject.find_item(path, self.cell)
        if not found.listed:
            self._show_unchanged(found.gate, path)
            if keep:
                print_notice("Nothing is saved. `stackqual repro` saves the files of any item.")
        if found.listed[1:] and (keep or self.as_json):
            cells = listed((cell_name(item.cell) for item in found.listed), last="or")
            raise StackqualError(f"{path} differs in several cells; use --cell to choose {cells}.")
        problems = []
        for listed_item in found.listed:
            self._make_again(with_outputs(context, id, found.gate, listed_item)[1])
            item, availability = with_outputs(context, id, found.gate, listed_item)
            problems += [availability.message] * (availability.state != "stored")
            if self.as_json:
                print_json(item_view(context, id, found.gate, path, item.cell).evidence)
            else:
                lines = item_diff(context, id, found.gate, path, item.cell)
                print_item_diff(console(), found.gate, item, lines)
            if keep:
                self._save_outputs(found.gate, item, keep)
        if problems:
            raise CannotShowError("\n".join(dict.fromkeys(problems)))

    def _show_unchanged(self, gate: str, path: str) -> None:
        where = f" with {cell_name(self.cell)}" if self.cell else ""
        message = f"{path} is unchanged in gate {gate}{where}: both sides give the same output."
        if self.as_json:
            print_notice(message)
            print_json(
                {"item": {"path": path, "cell": self.cell, "transition": "same"}, "outputs": None}
            )
        else:
            console().print(plain(message), soft_wrap=True)

    def _compared_gates(self) -> list["GateReport"]:
        """The gates that have changes to show, even none. It raises if there is no such gate."""
        from stackqual.qualifications.diff import CannotShowError

        subject = self.subject
        whys = [subject.why_not_compared(gate) for gate in subject.gates]
        if gates := [gate for gate, why in zip(subject.gates, whys, strict=True) if not why]:
            return gates
        about = (*subject.document.reasons, *subject.document.notes)
        cause = about[0].message if about else "The service has not started its gates yet."
        raise CannotShowError("\n".join(filter(None, whys)) or f"No gate was run. {cause}")

    def _changes(self, gate: "GateReport") -> "GateChanges":
        from stackqual.qualifications.changes import changes_of

        (changes,) = changes_of(self.context, self.subject.id, gate.name).gates
        items = tuple(one for one in changes.items if self.cell.items() <= one.cell.items())
        return changes.model_copy(update={"items": items})

    def _screen(self, gate: "GateReport", changes: "GateChanges") -> "GateScreen":
        from stackqual.cli.changes import DiffCommand, GateScreen

        subject, document = self.subject, self.subject.document
        command = DiffCommand(
            str(document.number or short_name(document.pull)), gate.name, self.options
        )
        others = [one for one in subject.other_items(gate) if self.cell.items() <= one.cell.items()]
        return GateScreen(console(), gate, changes, others, subject.noise_step(gate), command)

    def _compare_all(self, gates: list["GateReport"]) -> None:
        from stackqual.qualifications.remake import with_analysis

        for gate in gates:
            self._make_again(with_analysis(self.context, self.subject.id, gate)[1])

    def _make_again(self, outputs: "Availability") -> None:
        from stackqual.qualifications.remake import make_here
        from stackqual_workers.repro import repro_runner

        if outputs.state not in ("stored", "noisy"):
            print_notice("Some outputs are not stored, so they are being made again.")
            with repro_runner(self.context, self.forks) as worker:
                make_here(self.context, self.subject.id, outputs.subject, worker.carry_out_all)

    def _save_outputs(self, gate: str, item: "ItemReport", asked: Path) -> None:
        from stackqual.core.packing import unpacked_chunks
        from stackqual.qualifications.outputs import compare_outputs
        from stackqual.qualifications.repro import new_repro_folder

        found = compare_outputs(self.context.blobs, item.baseline, item.candidate, None)
        name = self.subject.policy.gates[gate].output_for(basename(item.path))
        folder = new_repro_folder(self.context, asked, "diff")
        for side, output in (("baseline", found.baseline), ("candidate", found.candidate)):
            if output and output.blob:
                (folder / side).mkdir()
                with (saved := folder / side / name).open("xb") as file:
                    file.writelines(unpacked_chunks(self.context.blobs.path(output.blob)))
                print_notice(f"The {side}'s output is saved as {saved}")
