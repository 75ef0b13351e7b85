"""One item of a gate, with all the evidence for what it counts as."""

from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import basename, join

from stackqual.domain.commands import Command, expand
from stackqual.domain.decisions import Waiver
from stackqual.domain.errors import NotFoundError
from stackqual.domain.gate import Gate
from stackqual.domain.observations import Observation
from stackqual.domain.pasting import command_line, options
from stackqual.domain.records import Record
from stackqual.domain.reports import ItemReport
from stackqual.domain.stack import Stack
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import cell_name, listed
from stackqual.services.context import Context
from stackqual.services.judging.policies import policy_of
from stackqual.services.views import gates, outputs
from stackqual.services.views.layers import Layer, find_qualification, layer_of
from stackqual.services.views.log_text import Excerpt
from stackqual.services.views.outputs import Outputs
from stackqual.services.views.places import Places
from stackqual.store import items


class SideEvidence(Record):
    commands: dict[str, str]
    """By the policy's key, quoted for a shell. Each tree's folder goes by the tree's name."""
    excerpt: Excerpt | None
    """Of the last attempt that failed, or else of the last."""


class RelatedItem(Record):
    cell: dict[str, str]
    transition: Transition
    message: str


class ItemEvidence(Record):
    item: ItemReport
    waiver: Waiver | None
    baseline: SideEvidence
    candidate: SideEvidence
    outputs: Outputs | None
    """Null for a gate with no corpus."""
    others: list[RelatedItem]
    """What else the gate lists under this path, as in other cells."""
    repro: str | None
    """The command that runs it again on both sides."""


@dataclass(frozen=True)
class ItemView:
    layer: Layer
    report: gates.GateStanding
    places: Places
    evidence: ItemEvidence


def view(context: Context, id: int, name: str, path: str, cell: Mapping[str, str]) -> ItemView:
    """With only some of a cell's axes, or none, it takes the gravest item that fits."""
    with context.database.read() as session:
        row = find_qualification(session, id)
        report, inputs = gates.standing(session, row, name), row.inputs
        named = items.named(session, items.Selection(id, name), path)
        layer = layer_of(session, row)
    item = next((item for item in named if cell.items() <= item.cell.items()), None)
    if item is None:
        raise NotFoundError(_missing(name, path, cell, named))
    policy = policy_of(inputs.policy) if inputs.policy.text else None
    gate = policy.gates.get(name) if policy else None
    corpus = gate.corpus_name if gate else None
    folder = policy.corpora[corpus].folder if policy and corpus in inputs.corpora else ""

    def side(tree: str, runs: tuple[Observation, ...]) -> SideEvidence:
        commands = _commands(gate, item, folder, tree, inputs.stack) if gate and runs else {}
        return SideEvidence(
            commands=commands, excerpt=gates.excerpt_of(context, gates.telling_run(runs))
        )

    has_outputs = any(run.output for run in (*item.baseline, *item.candidate))
    evidence = ItemEvidence(
        item=item,
        waiver=report.waiver_of(item),
        baseline=side("baseline", item.baseline),
        candidate=side("candidate", item.candidate),
        outputs=outputs.compare(context.blobs, item.baseline, item.candidate)
        if has_outputs
        else None,
        others=[
            RelatedItem(cell=other.cell, transition=other.transition, message=other.message)
            for other in named
            if other is not item
        ],
        repro=None if layer.is_merge_group or report.attested else _repro(layer, name, item),
    )
    return ItemView(layer, report, Places.of(layer), evidence)


def _missing(gate: str, path: str, cell: Mapping[str, str], named: list[ItemReport]) -> str:
    where = f" with {cell_name(cell)}" if cell else ""
    others = [cell_name(item.cell) for item in named if item.cell]
    why = "Items that are the same on both sides are counted, not listed."
    hint = f" It is listed with {listed(others)}." if others else ""
    return f"Gate {gate} lists no item {path!r}{where}. {why}{hint}"


def _commands(gate: Gate, item: ItemReport, folder: str, tree: str, stack: Stack) -> dict[str, str]:
    """Worked out from the frozen policy, so that no observation has to carry them."""
    values = {**item.cell, "tree": tree, "base": "base", "output": "output"}
    if gate.corpus_name:
        written = gate.output_for(basename(item.path))
        values |= {"input": join("input", folder, item.path), "output": f"output/{written}"}
        values["magnitude"] = f"output/magnitude.{written.rpartition('.')[2]}"
    changed = [c.path for c in gate.touched(stack.changes)] if gate.uses("changed") else []
    return {key: _line(command, values, changed) for key, command in gate.commands.items()}


def _line(command: Command, values: Mapping[str, str], changed: list[str]) -> str:
    argv = expand(command, values, changed)
    if not isinstance(command, str):
        return command_line(argv)
    script, files = argv[2], argv[4:]
    return f"set -- {command_line(files)}; {script}" if files and "$@" in script else script


def _repro(layer: Layer, gate: str, item: ItemReport) -> str:
    pull = layer.pull
    words = ["stackqual", "repro", str(pull.number or pull.head_branch)]
    words += options({"--name": None if layer.local else pull.repo, "--gate": gate})
    words += options({"--item": item.path})
    for axis, value in item.cell.items():
        words += ["--cell", f"{axis}={value}"]
    return command_line(words)
