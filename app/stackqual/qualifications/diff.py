"""``stackqual diff``: finds the qualification, the gates and the item whose changes are shown."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from stackqual.context import Context, TaskName
from stackqual.core.document import Qualification
from stackqual.core.errors import NotFoundError, PolicyError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.observations import Status, Transition
from stackqual.core.policy import Policy
from stackqual.core.pulls import pull_number
from stackqual.core.reasons import Code
from stackqual.core.reports import GateReport, ItemReport, Outcome
from stackqual.core.text import listed, sentence, split_name, suggestion
from stackqual.db import pulls, qualifications
from stackqual.db.lookup import find_pull
from stackqual.db.qualifications import ItemSelection
from stackqual.db.tables import OutputRequestRow
from stackqual.qualifications.advance import requests_for
from stackqual.qualifications.item_results import ItemResultReader
from stackqual.qualifications.layers import find_qualification
from stackqual.qualifications.remake import remove_request
from stackqual.qualifications.repro import check_cell
from stackqual.qualifications.status import pull_document
from stackqual.stacks.local import LocalStacks
from stackqual.stacks.policies import policy_of

_FAULTS = (Code.INFRASTRUCTURE, Code.NO_WORKER)


class CannotShowError(Exception):
    """The changes cannot be shown, although the command was used correctly."""


@dataclass(frozen=True)
class FoundItem:
    gate: str
    listed: list[ItemReport]
    """The item in each matching cell in which it is not the same on both sides."""


@dataclass(frozen=True)
class DiffSubject:
    """A qualification of a pull's current head, and the gates whose changes were asked for."""

    context: Context
    document: Qualification
    policy: Policy
    names: Sequence[str]

    @property
    def id(self) -> int:
        assert self.document.id is not None
        return self.document.id

    @property
    def gates(self) -> list[GateReport]:
        return [gate for gate in self.document.gates if gate.name in self.names]

    @property
    def has_no_change(self) -> bool:
        baseline, candidate = self.document.baseline, self.document.candidate
        return bool(baseline and candidate and baseline.tree == candidate.tree)

    def why_not_compared(self, gate: GateReport) -> str | None:
        """Why a gate compared no outputs, so that an empty list of changes would mislead."""
        document, counts = self.document, gate.counts
        if gate.outcome is Outcome.NOT_APPLICABLE or self.has_no_change:
            return None
        if gate.outcome.pending:
            return f"Gate {gate.name} has not finished yet."
        build = self.policy.build_of(self.policy.gates[gate.name])
        for one in document.builds:
            if one.name == build and one.side != "base" and one.status not in (Status.OK, None):
                return (
                    f"Gate {gate.name} has nothing to compare, because build {build} fails on the "
                    f"{one.side}: {one.message}"
                )
        if counts.total > counts.still_failing + counts.unknown or gate.changes:
            return None
        own = [one for one in (*document.reasons, *document.notes) if one.gate == gate.name]
        if gate.outcome is not Outcome.NOT_RUN and own:
            return f"{sentence(own[0].message)} {own[0].next_step}"
        causes = [
            f"{sentence(one.message)} {one.next_step}"
            for one in document.reasons
            if one.gate is None
        ]
        return " ".join(
            [f"Gate {gate.name} compared nothing.", sentence(gate.summary), *causes[:1]]
        )

    def fault(self, gate: GateReport) -> str | None:
        """A failure of the machine that left a gate's changes incomplete."""
        about = (*self.document.reasons, *self.document.notes)
        return next((r.message for r in about if r.gate == gate.name and r.code in _FAULTS), None)

    def other_items(self, gate: GateReport) -> list[ItemReport]:
        """The items that are noisy, or whose result and not only whose output may differ."""
        with self.context.database.read() as session:
            return [
                item
                for kind in Transition
                if kind not in (Transition.STILL_FAILING, Transition.CHANGED, Transition.SAME)
                for item in qualifications.gate_items(
                    session, self.id, gate.name, transition=kind, limit=sys.maxsize
                )
            ]

    def noise_step(self, gate: GateReport) -> str:
        """What to do about a gate's noisy items, which includes a regex for ``ignore``."""
        about = (
            one for one in (*self.document.reasons, *self.document.notes) if one.gate == gate.name
        )
        steps = (one.next_step for one in about if one.code in (Code.NOISY, Code.FLAKY))
        return next((step for step in steps if "ignore" in step), "")

    def find_item(self, path: str, cell: Mapping[str, str]) -> FoundItem:
        """Find an item in the one gate in which it differs, or else in any gate that has it."""
        with self.context.database.read() as session:
            differing = [
                FoundItem(gate.name, items)
                for gate in self.gates
                if (
                    items := [
                        item
                        for item in qualifications.items_named(
                            session, ItemSelection(self.id, gate.name), path
                        )
                        if cell.items() <= item.cell.items()
                    ]
                )
            ]
            if len(differing) == 1:
                return differing[0]
            if differing:
                names = listed((one.gate for one in differing), 30, "or")
                raise StackqualError(f"{path} differs in several gates; add --gate {names}.")
            reader = ItemResultReader(self.context, session, find_qualification(session, self.id))
            known = {gate.name: {at[0] for at in reader.of(gate) or ()} for gate in self.gates}
        for gate in self.gates:  # A gate that compared nothing may be the one that has the item.
            if why := self.why_not_compared(gate) or self.fault(gate):
                raise CannotShowError(why)
        if having := [name for name, paths in known.items() if path in paths or self.has_no_change]:
            return FoundItem(listed(having), [])
        if not (paths := set[str]().union(*known.values())):
            raise NotFoundError(
                f"No item of gate {listed(self.names, last='or')} was run, because the pull "
                "changes nothing that it depends on."
            )
        same_name = [
            one
            for one in sorted(paths)
            if f"/{one}".endswith(f"/{path}") or path.endswith(f"/{one}")
        ]
        hint = f"Did you mean {same_name[0]}?" if same_name else suggestion(path, paths)
        raise NotFoundError(f"Gate {listed(self.names, last='or')} has no item {path!r}. {hint}")


def chosen_gates(
    inputs: Inputs, gate: str | None, cell: dict[str, str]
) -> tuple[Policy, list[str]]:
    """The policy, and the names of its gates over a corpus that the options select."""
    if (policy := policy_of(inputs.policy)) is None:
        raise PolicyError(inputs.policy.error)
    over_corpus = [name for name, one in policy.gates.items() if one.corpus_name]
    if not over_corpus:
        raise NotFoundError(
            "The policy has no gate over a corpus, so there are no outputs to compare."
        )
    if gate is not None:
        if gate not in over_corpus:
            hint = suggestion(gate, over_corpus)
            if gate in policy.gates:
                raise NotFoundError(
                    f"Gate {gate} has no corpus, and so no outputs to compare. {hint}"
                )
            raise NotFoundError(f"The policy has no gate {gate!r}. {hint}")
        over_corpus = [gate]
    with_axes = [name for name in over_corpus if cell.keys() <= policy.gates[name].axes.keys()]
    with_cell = [
        name
        for name in with_axes
        if all(value in policy.gates[name].axes[axis] for axis, value in cell.items())
    ]
    if not with_cell:
        name = (with_axes or over_corpus)[0]
        check_cell(name, policy.gates[name], cell)
    return policy, with_cell


def gates_to_start(policy: Policy, names: Sequence[str]) -> list[str]:
    """A manual gate may need scarce hardware, so it starts only if no other gate is left."""
    return [name for name in names if policy.gates[name].start != "manual"] or list(names)


def open_for_diff(stacks: LocalStacks, inputs: Inputs, run: str, gates: Sequence[str]) -> int:
    """Open a qualification that runs only the given gates, and return its id."""
    requests = requests_for(inputs, run, None, named=frozenset(gates))
    requests = requests.model_copy(update={"only": requests.named})
    with stacks.context.database.write() as session:
        pull = pulls.find(session, stacks.repository_id, split_name(inputs.stack.pull)[1])
        assert pull is not None
        id = qualifications.add(session, pull, run, inputs, requests).id
    stacks.context.send(TaskName.ADVANCE)
    return id


def discard(context: Context, id: int) -> None:
    """Remove a qualification that ``open_for_diff`` opened. Its observations stay, for reuse.

    It lacks some gates, so it must not replace the last ``check`` as the pull's latest result.
    """
    with context.database.write() as session:
        for request in session.scalars(
            select(OutputRequestRow).filter_by(qualification_id=id)
        ).all():
            remove_request(session, request)
        qualifications.remove(session, [id])


def served_subject(
    context: Context, name: str, pull_name: str, gate: str | None, cell: dict[str, str]
) -> DiffSubject:
    """The service's qualification of a pull's current head."""
    with context.database.read() as session:
        row = find_pull(session, name, pull_number(name, pull_name) or 0)
        try:
            document = pull_document(session, row)
        except NotFoundError as error:
            raise CannotShowError(str(error)) from error
        if document.id is None:
            raise CannotShowError(
                f"The service has not yet qualified {document.pull} as it is now."
            )
        policy, names = chosen_gates(find_qualification(session, document.id).inputs, gate, cell)
    if gate is None:
        ran = {one.name for one in document.gates if one.outcome is not Outcome.NOT_RUN}
        names = [name for name in names if name in ran or name in gates_to_start(policy, names)]
    return DiffSubject(context, document, policy, names)
