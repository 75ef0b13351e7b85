"""What a gate is given to judge with, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stackqual.domain.builds import Built, Environment
from stackqual.domain.commands import placeholders
from stackqual.domain.corpora import Item
from stackqual.domain.decisions import waived_items
from stackqual.domain.errors import PatternError
from stackqual.domain.expectations import Expectation
from stackqual.domain.facts import Fault
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe, Role
from stackqual.domain.ledger import Ledger
from stackqual.domain.preparation import Answer, Preparation
from stackqual.domain.reasons import FAILING, Code, Reason
from stackqual.domain.reports import CellReport, Counts, ItemCost, ItemReport, Outcome
from stackqual.domain.stack import Stack


@dataclass(frozen=True)
class Trial:
    name: str
    gate: Gate
    ledger: Ledger
    environment: Environment
    candidate: Built
    baseline: Built | None
    """None when the baseline does not build."""
    base: Built | None
    """The built target, if the gate needs it."""
    items: Sequence[Item]
    changed: tuple[str, ...]
    stack: Stack
    overlaid: Callable[[], Answer[Built]]
    """Builds the gate's ``overlay``."""
    is_waived: Callable[[str], bool] = lambda path: False
    """Whether a waiver names this item."""
    build: Callable[[str, str], Answer[Built]] = lambda tree, sources: Answer()
    """Builds a further tree, given also as it is cut down to the build's ``inputs``."""

    def recipe(
        self,
        side: Built,
        cell: Mapping[str, str] | None = None,
        role: Role = "run",
        *,
        rival: Built | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> GateRecipe:
        """The gate on one side. Item gates see the artifacts alone, if the build names some."""
        commands = self.gate.commands
        others = [key for key in commands if (key == "reference") != (role == "reference")]
        used = {name for key in commands.keys() - others for name in placeholders(commands[key])}
        sees_artifacts = self.gate.corpus_name is not None and role == "run"
        return GateRecipe(
            settings=self.gate.settings(),
            keyed=self.gate.keyed(leave_out=others),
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


def trial_of(prepare: Preparation, name: str) -> Trial | None:
    """None without its environment, or a build that it cannot do without."""
    facts, gate = prepare.facts, prepare.gates[name]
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
    ledger = Ledger(facts, prepare.wants, name, gate.worker, rerun, gate.stage == "full")
    ledger.alone, ledger.hosts = gate.measures_time, prepare.hosts(environment)
    return Trial(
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


@dataclass
class Result:
    outcome: Outcome
    summary: str
    reasons: list[Reason] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    cells: list[CellReport] = field(default_factory=list)
    items: list[ItemReport] = field(default_factory=list)
    costliest: tuple[ItemCost, ...] = ()
    log: str | None = None
    notes: list[Reason] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)
    confirmed: set[Expectation] = field(default_factory=set)
    """The pull's claims that the gate bears out."""
    unmet: dict[Expectation, Reason] = field(default_factory=dict)
    """Those that it refutes or leaves open. They decide the verdict even if it is optional."""
    excused: int = 0
    """Items that would have given a reason, but for a waiver that names them."""
    others_pass: bool = False
    """It passes on the items that no waiver names, and one of those is ok."""
    shows_must_pass: bool = False
    """Every item of ``must_pass`` is there and ok."""


def inconclusive(reason: Reason) -> Result:
    return Result(Outcome.INCONCLUSIVE, reason.message, [reason])


def faulted(gate: str, fault: Fault) -> Result:
    return inconclusive(fault_reason(fault, f"Gate {gate}", gate))


def outcome_of(reasons: Sequence[Reason]) -> Outcome:
    if any(reason.code in FAILING for reason in reasons):
        return Outcome.FAIL
    return Outcome.INCONCLUSIVE if reasons else Outcome.PASS


def fault_reason(fault: Fault, what: str, gate: str | None = None) -> Reason:
    next_step = (
        "Start a worker that can take it. The service then goes on by itself; a check is run again."
        if fault.code is Code.NO_WORKER
        else "Mend the machine, then rerun. Results that were already in are kept."
    )
    if fault.code is Code.POLICY_INVALID:
        next_step = PatternError.next_step
    message = f"{what} could not run: {fault.message}"
    return Reason(code=fault.code, message=message, next_step=next_step, gate=gate)
