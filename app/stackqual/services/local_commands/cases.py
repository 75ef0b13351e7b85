"""Finds the failure that a person means, from their words and the pull's last qualification."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy.orm import Session

from stackqual.domain.cases import Case, Finding, Showing
from stackqual.domain.errors import NotFoundError, PolicyError, StackqualError
from stackqual.domain.facts import Inputs
from stackqual.domain.gate import Gate
from stackqual.domain.observations import Status
from stackqual.domain.policy import Policy
from stackqual.domain.pulls import pull_number
from stackqual.domain.reports import Outcome
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import listed, suggestion
from stackqual.gates.items import ItemGate
from stackqual.services.context import Context
from stackqual.services.judging.inputs import freeze
from stackqual.services.judging.policies import policy_of, read_policy
from stackqual.services.judging.reruns import check_gates
from stackqual.services.local_commands.local import LocalStacks
from stackqual.services.lookup import find_pull
from stackqual.store import pulls, qualifications
from stackqual.store.tables import QualificationRow

_GRAVITY = list(Transition)
_TROUBLED = (Outcome.FAIL, Outcome.INCONCLUSIVE)


@dataclass(frozen=True)
class Subject:
    """A pull, and what its last qualification found."""

    inputs: Inputs
    qualified: str | None = None
    """The head that was qualified last."""
    failures: list[Case] = field(default_factory=list)
    """Gravest first."""
    listed: list[Case] = field(default_factory=list)
    """Every item that it lists, whether or not it troubles its gate."""

    @property
    def policy(self) -> Policy:
        if (policy := policy_of(self.inputs.policy)) is None:
            raise PolicyError(self.inputs.policy.error)
        return policy


def local_subject(stacks: LocalStacks, policy: Path | None) -> Subject:
    """The pull as it is now, so that a mended branch can be tried on its old failure."""
    pull = stacks.wanted()
    inputs = freeze(stacks.context, stacks.resolve(pull), read_policy(policy) if policy else None)
    with stacks.context.database.read() as session:
        row = pulls.find(session, stacks.repository_id, pull.key)
        last = qualifications.latest(session, row.id) if row else None
        return _subject(session, inputs, last) if last else Subject(inputs)


def served_subject(context: Context, name: str, wanted: str, policy: Path | None) -> Subject:
    """The pull as the service qualified it last."""
    with context.database.read() as session:
        row = find_pull(session, name, pull_number(name, wanted) or 0)
        if (last := qualifications.latest(session, row.id)) is None:
            raise NotFoundError(f"The service has not qualified {row.pull.name} yet.")
        inputs = freeze(context, last.inputs.stack, read_policy(policy)) if policy else last.inputs
        return _subject(session, inputs, last)


def _subject(session: Session, inputs: Inputs, last: QualificationRow) -> Subject:
    judgement, listing = last.judgement, []
    failures = [
        Case(build=build.name)
        for build in judgement.builds
        if build.side == "candidate" and build.status not in (Status.OK, None)
    ]
    for gate in sorted(
        judgement.gates, key=lambda g: (g.outcome is not Outcome.FAIL, not g.required)
    ):
        items = [
            Case(gate=gate.name, item=item.path, cell=item.cell, was=item.transition)
            for item in qualifications.items(session, last.id, gate.name, limit=sys.maxsize)
        ]
        items.sort(key=lambda case: _GRAVITY.index(case.was or Transition.SAME))
        listing += items
        if gate.outcome in _TROUBLED:
            failing = [c for c in items if c.was not in (Transition.FIXED, Transition.CHANGED)]
            failures += failing or [Case(gate=gate.name)] * (gate.outcome is Outcome.FAIL)
    return Subject(inputs, last.head, failures, listing)


def choose(subject: Subject, gate: str | None, item: str | None, cells: Sequence[str]) -> Case:
    """Whatever is not named is taken from the gravest failure that fits what is."""
    policy, cell = subject.policy, _read_cell(cells)
    check_gates(() if gate is None else (gate,), list(policy.gates))
    if gate is not None:
        _check_cell(gate, policy.gates[gate], cell)
    if item and all(case.item != item for case in subject.listed):  # It may name a test program.
        item = next((c.item for c in subject.failures if str(c.item).startswith(f"{item}::")), item)
    for case in subject.failures if item is None else [*subject.failures, *subject.listed]:
        if case.gate is None:
            needed = {policy.build_of(g) for n, g in policy.gates.items() if gate in (n, None)}
            if item is None and not cell and case.build in needed:
                return case
        elif (
            case.gate in policy.gates
            and gate in (case.gate, None)
            and item in (case.item, None)
            and cell.items() <= case.cell.items()
        ):
            return _completed(policy, case)
    if gate is None:
        gate = _only_gate(subject, item, cell)
    return _completed(policy, Case(gate=gate, item=item, cell=cell))


def check_known(subject: Subject, case: Case, finding: Finding) -> None:
    """A gate with no corpus does not list what passes, so a wrong name would seem to pass."""
    if case.gate and case.item and not subject.policy.gates[case.gate].corpus_name:
        known = {c.item for c in subject.listed if c.gate == case.gate and c.item}
        if finding.showing is Showing.WORKS and not finding.item and case.item not in known:
            hint = f" {suggestion(case.item, known)}" if known else ""
            raise NotFoundError(
                f"Gate {case.gate} reports nothing about {case.item!r}: "
                f"it passes on both sides, or does not exist.{hint}"
            )


def _only_gate(subject: Subject, item: str | None, cell: dict[str, str]) -> str:
    pull, gates = subject.inputs.stack.pull, subject.policy.gates
    if item is None:
        if subject.qualified is None:
            why = f"{pull} has not been qualified here. Run `stackqual check`, or"
        else:
            where = " in that cell" if cell else ""
            why = f"The last qualification of {pull} has no failure{where}. To run one anyway,"
        raise NotFoundError(f"{why} name a --gate and an --item.")
    fitting = [name for name, gate in gates.items() if gate.corpus_name] or list(gates)
    if len(fitting) == 1:
        return fitting[0]
    known = {case.item for case in subject.failures if case.item}
    hint = f" {suggestion(item, known)}" if known else ""
    raise NotFoundError(
        f"No failure of {pull} is named {item!r}.{hint} "
        f"To run it anyway, add --gate {listed(fitting, 30, 'or')}."
    )


def _completed(policy: Policy, case: Case) -> Case:
    assert case.gate is not None
    gate = policy.gates[case.gate]
    _check_cell(case.gate, gate, case.cell)
    if gate.corpus_name is None:
        whole = case.item is not None and case.is_whole(case.item)
        return case.model_copy(update={"item": None}) if whole else case
    if case.item is None:
        raise NotFoundError(f"No item is known to fail gate {case.gate}; name one with --item.")
    return case.model_copy(update={"cell": dict(_whole_cell(case, gate))})


def _whole_cell(case: Case, gate: Gate) -> Iterator[tuple[str, str]]:
    for axis, values in _matrix(gate).items():
        if axis not in case.cell and len(set(values)) > 1:
            options = listed((f"{axis}={value}" for value in values), last="or")
            raise StackqualError(f"Gate {case.gate} has a matrix; add --cell {options}.")
        yield axis, case.cell.get(axis, values[0])


def _read_cell(words: Sequence[str]) -> dict[str, str]:
    cell: dict[str, str] = {}
    for word in words:
        axis, equals, value = word.partition("=")
        if not equals:
            raise StackqualError(f"--cell takes AXIS=VALUE, not {word!r}.")
        if cell.setdefault(axis, value) != value:
            raise StackqualError(f"--cell gives {axis} two values; run one cell at a time.")
    return cell


def _check_cell(name: str, gate: Gate, cell: dict[str, str]) -> None:
    matrix = _matrix(gate)
    for axis, value in cell.items():
        if axis not in matrix:
            raise NotFoundError(f"Gate {name} has no axis {axis!r}. {suggestion(axis, matrix)}")
        if value not in matrix[axis]:
            hint = suggestion(value, matrix[axis])
            raise NotFoundError(f"Axis {axis} of gate {name} has no value {value!r}. {hint}")


def _matrix(gate: Gate) -> dict[str, tuple[str, ...]]:
    return gate.matrix if isinstance(gate, ItemGate) else {}
