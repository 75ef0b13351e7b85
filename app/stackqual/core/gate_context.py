"""How a gate judges: the context that it is given, and the result that it returns."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stackqual.core.builds import Built, Environment
from stackqual.core.changes import ChangeSummary
from stackqual.core.commands import placeholders
from stackqual.core.corpora import Item
from stackqual.core.errors import PatternError
from stackqual.core.facts import Fault
from stackqual.core.jobs import GateRecipe, Ledger, RunRole
from stackqual.core.policy import Gate
from stackqual.core.preparation import Answer, Preparation
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import CellReport, ItemCost, ItemCounts, ItemReport, Outcome
from stackqual.core.reviews import waived_items
from stackqual.core.stack import Expectation, Stack


class AssessableGate(Gate):
    """A gate's settings together with the rule by which it judges. Every gate kind is one."""

    @abstractmethod
    def assess(self, context: "GateContext", /) -> "GateResult":
        """Ask ``context.ledger`` for the runs that this gate needs, and judge those it has."""


@dataclass(frozen=True)
class GateContext:
    """Everything that one gate needs in order to ask for its runs and judge them."""

    name: str
    """The gate's name in the policy."""
    gate: AssessableGate
    ledger: Ledger
    environment: Environment
    candidate: Built
    baseline: Built | None
    """None when the baseline does not build."""
    base: Built | None
    """The built target, if the gate needs it."""
    items: Sequence[Item]
    changed: tuple[str, ...]
    """The paths of the own change that the gate applies to."""
    stack: Stack
    overlaid: Callable[[], Answer[Built]]
    """Asks for the build of the gate's ``overlay`` tree."""
    is_waived: Callable[[str], bool] = lambda path: False
    """Whether a waiver names this item."""
    build: Callable[[str, str], Answer[Built]] = lambda tree, sources: Answer()
    """Asks for the build of another tree. It takes the tree, and the same tree cut down to the
    build's ``inputs``."""

    def recipe(
        self,
        side: Built,
        cell: Mapping[str, str] | None = None,
        role: RunRole = "run",
        *,
        rival: Built | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> GateRecipe:
        """The recipe that runs the gate on one side, in one matrix cell.

        An item gate sees only the build's artifacts, if the build names any. The recipe leaves out
        whatever its commands do not use, so that more results can be reused.
        """
        commands = self.gate.commands
        unused = [key for key in commands if (key == "reference") != (role == "reference")]
        used = {name for key in commands.keys() - unused for name in placeholders(commands[key])}
        sees_artifacts = self.gate.corpus_name is not None and role != "reference"
        return GateRecipe(
            settings=self.gate.settings(),
            keyed=self.gate.keyed(leave_out=unused),
            role=role,
            repo=side.checkout.repo,
            tree=(side.artifacts if sees_artifacts else None) or side.checkout,
            base=self.base.checkout if self.base and "base" in used else None,
            environment=self.environment,
            cell=dict(cell or {}),
            changed=self.changed if "changed" in used else (),
            rival=rival.checkout if rival else None,
            given=dict(given or {}),
        )

    def reason(self, code: Code, message: str, next_step: str) -> Reason:
        return Reason(code=code, message=message, next_step=next_step, gate=self.name)


@dataclass
class GateResult:
    """What a gate found. The walk turns it into a ``GateReport`` and the verdict's reasons."""

    outcome: Outcome
    summary: str
    reasons: list[Reason] = field(default_factory=list)
    counts: ItemCounts = field(default_factory=ItemCounts)
    cells: list[CellReport] = field(default_factory=list)
    items: list[ItemReport] = field(default_factory=list)
    costliest: tuple[ItemCost, ...] = ()
    log: str | None = None
    notes: list[Reason] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)
    changes: ChangeSummary | None = None
    confirmed: set[Expectation] = field(default_factory=set)
    """The pull's claims that the gate confirms."""
    unmet: dict[Expectation, Reason] = field(default_factory=dict)
    """The claims that the gate refutes or leaves open. They decide the verdict even if the gate is
    optional."""
    excused: int = 0
    """How many items would have given a reason if a waiver did not name them."""
    others_pass: bool = False
    """Whether the gate passes on the items that no waiver names, and at least one of them is ok."""
    shows_must_pass: bool = False
    """Whether every item of ``must_pass`` exists and is ok."""


def context_for(prepare: Preparation, name: str) -> GateContext | None:
    """The gate's context, or None while its environment or a build that it needs is missing."""
    facts, gate = prepare.facts, prepare.gates[name]
    assert isinstance(gate, AssessableGate)
    inputs, stack, build = facts.inputs, facts.inputs.stack, prepare.policy.build_of(gate)
    baseline, candidate = (
        prepare.build(build, inputs.checked_out(side.tree)).value if side else None
        for side in (stack.baseline, stack.candidate)
    )
    environment = prepare.environment(gate).value
    base = prepare.build(build, inputs.reference_tree).value if gate.needs_base else None
    if not (environment and candidate) or (gate.needs_base and not base):
        return None
    items = prepare.items(gate.corpus_name, gate.worker).value if gate.corpus_name else None
    rerun = facts.requests.reruns.get(name)
    ledger = Ledger(facts, prepare.needed_jobs, name, gate.worker, rerun, gate.stage == "full")
    ledger.alone, ledger.hosts = gate.measures_time, prepare.hosts(environment)
    return GateContext(
        name=name,
        gate=gate,
        ledger=ledger,
        environment=environment,
        candidate=candidate,
        baseline=baseline,
        base=base,
        items=items or (),
        changed=tuple(change.path for change in gate.touched(stack.changes)),
        stack=stack,
        overlaid=lambda: prepare.build(build, inputs.overlays[name]),
        is_waived=waived_items(facts.reviewed.waivers, name),
        build=partial(prepare.build, build),
    )


def inconclusive_result(reason: Reason) -> GateResult:
    return GateResult(Outcome.INCONCLUSIVE, reason.message, [reason])


def fault_result(gate: str, fault: Fault) -> GateResult:
    """The result of a gate that could not run because of a fault."""
    return inconclusive_result(fault_reason(fault, f"Gate {gate}", gate))


def outcome_of(reasons: Sequence[Reason]) -> Outcome:
    """The outcome of a finished gate that has these reasons."""
    if any(reason.code.fails for reason in reasons):
        return Outcome.FAIL
    return Outcome.INCONCLUSIVE if reasons else Outcome.PASS


def fault_reason(fault: Fault, what: str, gate: str | None = None) -> Reason:
    """The reason to report for a fault. ``what`` names what could not run, as in "Gate unit"."""
    next_step = (
        "Start a worker that can take the job. The service then continues by itself, but "
        "`stackqual check` must be run again."
        if fault.code is Code.NO_WORKER
        else "Fix the machine, then rerun. The results so far are saved."
    )
    if fault.code is Code.POLICY_INVALID:
        next_step = PatternError.next_step
    message = f"{what} could not run: {fault.message}"
    return Reason(code=fault.code, message=message, next_step=next_step, gate=gate)
