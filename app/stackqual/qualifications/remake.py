"""Makes outputs again on request, for an item's diff or for the comparison of a whole gate.

A request is a row with jobs of its own. They never mark the qualification for another walk, so its
verdict and checks stay as they are. The ADVANCE task takes a request one step further whenever its
jobs have finished.

A request fingerprints the environment afresh, because the workers' software may have changed since
an old qualification ran. An output is used only if it has the digest that was recorded back then.
"""

import logging
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.changes import ChangeReport, ChangeSummary
from stackqual.core.errors import MachineFaultError, NotFoundError, OutageError, StackqualError
from stackqual.core.facts import Facts, Requests
from stackqual.core.gate_context import GateContext, context_for
from stackqual.core.jobs import WHOLE, NeededJob, Task
from stackqual.core.observations import Observation, Runs, Transition
from stackqual.core.packing import unpacked_chunks
from stackqual.core.policy import Gate
from stackqual.core.preparation import Preparation
from stackqual.core.records import digest
from stackqual.core.references import ItemResults, Place, place
from stackqual.core.remake import NOT_STORED, Availability, RemakeOutcome, Subject
from stackqual.core.reports import GateReport, ItemReport
from stackqual.core.stack import Stack
from stackqual.core.text import cell_name, command_line, counted, option_words
from stackqual.db import audit, qualifications, references, repositories
from stackqual.db.database import DatabaseFaultError
from stackqual.db.qualifications import SERVICE, ItemSelection, StoredEvidence, new_token
from stackqual.db.tables import FaultRow, NeededJobRow, OutputRequestRow, QualificationRow
from stackqual.gates.changes.noise import OutputPair
from stackqual.gates.remaking import Remaking, Source, has_outputs
from stackqual.qualifications.experiment import RunRequest
from stackqual.qualifications.item_results import ItemResultReader
from stackqual.qualifications.layers import find_qualification
from stackqual.qualifications.outputs import shown_outputs
from stackqual.qualifications.status import without_private_output
from stackqual.queue import jobs
from stackqual.stacks.policies import policy_of

log = logging.getLogger(__name__)
Sides = tuple[tuple[Observation, ...], tuple[Observation, ...]]
"""The runs of the older side, and of the candidate."""
Execute = Callable[[Sequence[RunRequest]], Sequence[tuple[Task, int, Observation]]]
"""Runs some tasks of one recipe, and returns each with its attempt's number and its result."""


# What can be shown now


class ItemOutputs(NamedTuple):
    """The runs of one item, with the outputs that were made again."""

    sides: Sides
    gate: Gate | None
    availability: Availability


def availability(context: Context, id: int, subject: Subject) -> Availability:
    """Whether the subject's outputs can be compared now."""
    return (gate_outputs if subject.item is None else item_outputs)(context, id, subject)[-1]


def item_outputs(context: Context, id: int, subject: Subject) -> ItemOutputs:
    with context.database.read() as session:
        subject, sides = _Comparison(context, session, id, subject).item()
    return _with_remade(context, id, subject, sides)


def gate_outputs(context: Context, id: int, subject: Subject) -> tuple[GateReport, Availability]:
    """The gate's report, whose ``changes`` compare the two sides that the subject names."""
    with context.database.read() as session:
        comparison = _Comparison(context, session, id, subject)
    return _with_analysis(context, id, comparison.report, comparison.subject)


def with_outputs(
    context: Context, id: int, gate: str, item: ItemReport
) -> tuple[ItemReport, Availability]:
    """A listed item, with the outputs that were made again in its runs."""
    subject = Subject(gate=gate, item=item.path, cell=item.cell)
    (old, new), _, found = _with_remade(context, id, subject, (item.baseline, item.candidate))
    return item.model_copy(update={"baseline": old, "candidate": new}), found


def with_analysis(context: Context, id: int, report: GateReport) -> tuple[GateReport, Availability]:
    """A gate's report, with the ``changes`` that a request found in place of its own."""
    return _with_analysis(context, id, report, Subject(gate=report.name))


def _with_analysis(
    context: Context, id: int, report: GateReport, subject: Subject
) -> tuple[GateReport, Availability]:
    own = None if subject.reference else report.changes
    if subject.reference and (report.outcome.pending or not report.counts.total):
        message = f"Gate {report.name} of qualification {id} has no results to compare."
        unjudged = Availability(subject=subject, state="missing", message=message)
        return report.model_copy(update={"changes": None}), unjudged
    with context.database.read() as session:
        request = _find_request(session, id, subject)
        if request is None and not (subject.reference or _is_incomplete(context, report)):
            return report, Availability(subject=subject)
        row = find_qualification(session, id)
    outcome = request and request.outcome
    summary = outcome.summary if outcome else None
    if summary:
        summary = summary.model_copy(update={"noisy": own.noisy if own else 0})
    report = report.model_copy(update={"changes": summary or own})
    if (outcome and outcome.state == "stored") or not has_outputs(_gate(row, report.name)):
        return report, Availability(subject=subject)
    missing = (
        f"The outputs of {counted(own.unread, 'changed item')} have not been compared."
        if own
        else "The outputs that differ have not been compared function by function."
    )
    return report, _unavailable(row, subject, request, missing)


def remade_as(session: Session, id: int, blob: str) -> Literal["output", "program"] | None:
    """What a blob is, if a request for the qualification's own two sides stored it."""
    rows = session.scalars(select(OutputRequestRow).filter_by(qualification_id=id))
    recipes = [recipe for row in rows if not row.subject.reference for recipe in row.recipes]
    for key, run in qualifications.runs_under(session, recipes):
        if blob in run.blobs.values():
            return "program" if key == WHOLE.key else "output"
    return None


def _is_incomplete(context: Context, report: GateReport) -> bool:
    """Whether the gate's own comparison left out outputs that could be made again."""
    summary = report.changes or ChangeSummary(unread=report.counts.changed)
    if report.outcome.pending or not summary.unread:
        return False
    if (blob := context.blobs.find(summary.report or "")) is None:
        return True
    content = b"".join(unpacked_chunks(blob))
    return any(
        one.why == NOT_STORED for one in ChangeReport.model_validate_json(content).unread_items
    )


def _with_remade(context: Context, id: int, subject: Subject, sides: Sides) -> ItemOutputs:
    with context.database.read() as session:
        row = find_qualification(session, id)
    gate, blobs = _gate(row, subject.gate), context.blobs
    if not (has_outputs(gate) and shown_outputs(blobs, *sides, gate).missing):
        return ItemOutputs(sides, gate, Availability(subject=subject))
    with context.database.read() as session:
        request = _find_request(session, id, subject)
        asked = filter(None, [request, _find_request(session, id, subject.whole_gate)])
        keys = {WHOLE.key, *(run.output for runs in sides for run in runs if run.output)}
        made = list(qualifications.runs_under(session, [r for a in asked for r in a.recipes], keys))
    programs = [run.blobs for key, run in made if key == WHOLE.key]

    def with_blobs(run: Observation) -> Observation:
        forms = (run, *(again for key, again in made if key == again.output == run.output))
        stored = next((one for one in forms if blobs.find(one.blobs.get("output", ""))), run)
        read = (some.get(stored.blobs.get("output", ""), "") for some in programs)
        program = next(filter(blobs.find, read), None)
        return replace(
            run, blobs={**run.blobs, **stored.blobs} | ({"program": program} if program else {})
        )

    sides = tuple(map(with_blobs, sides[0])), tuple(map(with_blobs, sides[1]))
    shown, found = shown_outputs(blobs, *sides, gate), Availability(subject=subject)
    if shown.missing and all("output" in run.blobs for runs in shown.runs for run in runs):
        found = _unavailable(row, subject, request, "The outputs have not been disassembled.")
    elif shown.missing:
        found = _unavailable(
            row, subject, request, "The outputs differ, but at least one is not stored."
        )
    return ItemOutputs(sides, gate, found)


def _unavailable(
    row: QualificationRow, subject: Subject, request: OutputRequestRow | None, missing: str
) -> Availability:
    found = Availability(
        subject=subject, state="missing", message=missing, can_ask=row.run == SERVICE
    )
    if request and request.outcome is None:
        message = "A worker is making the outputs again and comparing them."
        return Availability(subject=subject, state="making", message=message)
    if request and request.outcome and request.outcome.state != "stored":
        return found.model_copy(update=request.outcome.model_dump(include={"state", "message"}))
    if found.can_ask:
        return found
    # The service's workers run only the code that the service itself has admitted.
    if subject.reference:
        why = "The service does not run the code of a local check."
        return found.model_copy(update={"message": f"{missing} {why}"})
    words = option_words({"--gate": subject.gate, "--item": subject.item})
    words += (word for pair in subject.cell.items() for word in ("--cell", "=".join(pair)))
    step = f"Run this in the checked branch: `{command_line(['stackqual', 'diff', *words])}`"
    return found.model_copy(update={"message": f"{missing} {step}"})


# Requests


def request_outputs(context: Context, id: int, subject: Subject, by: str) -> Availability:
    """Have the service's workers make the outputs, unless they are stored or are being made."""
    found = availability(context, id, subject)
    if not found.can_ask:
        if found.state in ("stored", "making"):
            return found
        raise StackqualError(found.message)
    subject = found.subject
    with context.database.write() as session:
        earlier = _find_request(session, id, subject)
        if earlier is None or earlier.outcome:
            _add_request(session, id, subject, new_token())
            what = (subject.gate, subject.item, cell_name(subject.cell), subject.reference)
            detail = f"qualification {id}: {', '.join(filter(None, what))}"
            pull = find_qualification(session, id).inputs.stack.pull
            audit.record(session, by, "request_outputs", pull, detail)
    context.send(TaskName.ADVANCE)
    return availability(context, id, subject)


def due_requests(session: Session) -> list[str]:
    """The tokens of the unfinished requests that are not waiting for a job."""
    row = OutputRequestRow
    is_due = row.outcome.is_(None), ~exists().where(NeededJobRow.request == row.token)
    return list(session.scalars(select(row.token).where(*is_due).order_by(row.requested_at)))


def advance_requests(context: Context) -> None:
    """Queue the next jobs of each request that is due, or store its outcome."""
    with context.database.read() as session:
        tokens = due_requests(session)
    for token in tokens:
        with context.database.read(patient=True) as session:
            if (request := session.get(OutputRequestRow, token)) is None:
                continue
            id, faults = request.qualification_id, jobs.faults(session, request.qualification_id)
            if fault := next(filter(None, map(faults.get, request.jobs)), None):
                step = _failed(f"The outputs could not be made: {fault.message}")
            else:
                step = _next_step(context, session, id, request.subject, token)
        with context.database.write() as session:
            if token not in due_requests(session):
                continue
            request = session.get_one(OutputRequestRow, token)
            request.outcome, request.recipes = (
                step.outcome,
                sorted({*request.recipes, *step.recipes}),
            )
            if step.stack:
                row, first = session.get_one(QualificationRow, id), request.subject.item is not None
                request.jobs = jobs.add_requested_jobs(
                    session, row, token, step.needed, step.stack, goes_first=first
                )
        if step.needed:
            context.send(TaskName.WORK)


def make_here(context: Context, id: int, subject: Subject, execute: Execute) -> None:
    """Carry out a request in this process, and store its results as a worker would."""
    token, recipes = new_token(), set[str]()
    while True:
        with context.database.read(patient=True) as session:
            step = _next_step(context, session, id, subject, token)
            trees = find_qualification(session, id).trees
        recipes |= step.recipes
        try:
            for needed in step.needed:
                _run_here(context, needed, trees, execute)
        except (MachineFaultError, OSError) as error:
            step = _failed(f"The outputs could not be made: {error}")
        if step.outcome:
            break
    with context.database.write() as session:
        request = _add_request(session, id, subject, token)
        request.outcome, request.recipes = step.outcome, sorted(recipes)


def remove_request(session: Session, request: OutputRequestRow) -> None:
    """Remove a request with its jobs, faults and runs. Retention later removes its blobs."""
    jobs.drop_requested_jobs(session, request.token)
    mine = FaultRow.qualification_id == request.qualification_id, FaultRow.job.in_(request.jobs)
    session.execute(delete(FaultRow).where(*mine))
    qualifications.remove_runs(session, request.recipes)
    session.delete(request)
    session.flush()


def _find_request(session: Session, id: int, subject: Subject) -> OutputRequestRow | None:
    query = select(OutputRequestRow).filter_by(qualification_id=id, key=digest(subject))
    return session.scalar(query)


def _add_request(session: Session, id: int, subject: Subject, token: str) -> OutputRequestRow:
    if earlier := _find_request(session, id, subject):
        remove_request(session, earlier)
    row = OutputRequestRow(token=token, qualification_id=id, key=digest(subject), subject=subject)
    session.add(row)
    return row


def _run_here(context: Context, needed: NeededJob, trees: Sequence[str], execute: Execute) -> None:
    job = needed.job
    if lacking := sorted(set(job.worker) - set(context.settings.labels)):
        raise MachineFaultError(f"this machine lacks the label {lacking[0]} in STACKQUAL_LABELS")
    with context.database.read() as session:
        known = qualifications.observations(session, job.recipe.key)
    requests = [
        RunRequest(job.recipe, task, attempt, {}, trees)
        for task in job.tasks
        if (attempt := job.goal.next_attempt(known.get(task.key, {})))
    ]
    results = [
        (task.key, attempt, replace(run, rerun=job.goal.rerun))
        for task, attempt, run in (execute(requests) if requests else ())
    ]
    with context.database.write() as session:
        qualifications.append_observations(session, job.recipe.key, results)


# The next step of a request


@dataclass(frozen=True)
class _Step:
    """Either the outcome of a request, or the jobs that it needs next."""

    outcome: RemakeOutcome | None
    recipes: set[str] = field(default_factory=set)
    needed: Collection[NeededJob] = ()
    stack: Stack | None = None
    """The stack that decides which workers may take the jobs."""


def _failed(message: str) -> _Step:
    return _Step(RemakeOutcome(state="failed", message=message.encode(errors="replace").decode()))


def _next_step(context: Context, session: Session, id: int, subject: Subject, token: str) -> _Step:
    try:
        return _Comparison(context, session, id, subject).next_step(token)
    except (OutageError, DatabaseFaultError):
        raise
    except Exception as error:
        # Any other error would recur for ever, and block the other requests.
        if not isinstance(error, StackqualError):
            log.exception("The outputs of qualification %d could not be made again", id)
        return _failed(str(error))


def _gate(row: QualificationRow, name: str) -> Gate | None:
    policy = policy_of(row.inputs.policy) if row.inputs.policy.text else None
    return policy.gates.get(name) if policy else None


class _Comparison:
    """The two sides that a subject names, read within one transaction."""

    def __init__(self, context: Context, session: Session, id: int, subject: Subject) -> None:
        self._context, self._session, self.subject = context, session, subject
        self._row = self._older = row = find_qualification(session, id)
        report = next((gate for gate in row.judgement.gates if gate.name == subject.gate), None)
        if report is None:
            raise NotFoundError(f"Qualification {id} has no gate {subject.gate!r}.")
        self.report = report
        self._frozen = self._frozen_results(subject.reference) if subject.reference else {}

    def item(self) -> tuple[Subject, Sides]:
        """The subject with the item's whole cell, and the item's runs."""
        subject, path = self.subject, self.subject.item or ""
        if subject.reference:
            at = place(path, subject.cell)
            old, new = self._frozen.get(at), self._results().get(at)
            if old or new:
                return subject, (old.runs if old else (), new.runs if new else ())
        for item in self._listed(self._row):
            if subject.cell.items() <= item.cell.items():
                return subject.model_copy(update={"cell": item.cell}), (
                    item.baseline,
                    item.candidate,
                )
        where = f" with {cell_name(subject.cell)}" if subject.cell else ""
        raise NotFoundError(f"Gate {subject.gate} has no such item as {path!r}{where}.")

    def next_step(self, token: str) -> _Step:
        needed: dict[str, NeededJob] = {}
        # The comparison reads what the code of both sides wrote.
        stacks = (row.inputs.stack for row in (self._row, self._older))
        outsiders = tuple(dict.fromkeys(one for stack in stacks for one in stack.outsiders))
        stack = self._row.inputs.stack.model_copy(update={"outsiders": outsiders})
        new = self._fresh_context(self._row, token, stack, needed)
        old = self._fresh_context(self._older, token, stack, needed) if self._frozen else new
        if needed or old is None or new is None:
            return _Step(None, set(), self._named(needed), stack)
        built = old.candidate if self._frozen else old.baseline
        name = "the reference" if self._frozen else "the baseline"
        sources = (
            Source(name, old, built, self._new_forms(self._older)),
            Source("the candidate", new, new.candidate, self._new_forms(self._row)),
        )
        if self.subject.item is None:
            remaking = Remaking(token, *sources, *self._pairs())
            outcome = remaking.whole_gate()
        else:
            subject, sides = self.item()
            old_runs, new_runs = shown_outputs(self._context.blobs, *sides, new.gate).runs
            pair = _pair((self.subject.item, subject.cell), old_runs, new_runs)
            remaking = Remaking(token, *sources, [pair])
            outcome = remaking.one_item()
        return _Step(outcome, remaking.recipes, self._named(needed), stack)

    def _named(self, needed: dict[str, NeededJob]) -> list[NeededJob]:
        return [replace(one, purpose=f"{one.purpose} (on request)") for one in needed.values()]

    def _fresh_context(
        self, row: QualificationRow, token: str, stack: Stack, needed: dict[str, NeededJob]
    ) -> GateContext | None:
        """The gate's context on the workers as they are now, or None while it needs a job."""
        name, policy, gate = (
            self.subject.gate,
            policy_of(row.inputs.policy),
            _gate(row, self.subject.gate),
        )
        if policy is None or gate is None or not has_outputs(gate):
            raise StackqualError(f"Gate {name} of qualification {row.id} has no outputs.")
        update = {"outsiders": stack.outsiders, **({"baseline": None} if self._frozen else {})}
        inputs = row.inputs.model_copy(update={"stack": row.inputs.stack.model_copy(update=update)})
        evidence = StoredEvidence(self._session, self._context.blobs)
        facts = Facts(inputs, policy, Requests(survey=token), evidence)
        prepare = Preparation(facts, policy, {name: gate}, needed)
        found = context_for(prepare, name)
        if found or needed:
            return found
        fault = prepare.environment(gate).fault
        why = fault.message if fault else "it does not build on the workers as they are now"
        raise StackqualError(f"Qualification {row.id} cannot be run again: {why}.")

    def _pairs(self) -> tuple[list[OutputPair], list[OutputPair]]:
        """The items whose outputs or metrics differ, and those that only count in the totals."""
        listed = self._listed(self._row)
        sides: dict[Place, tuple[Runs, Runs]] = {}
        for at, result in self._results(listed).items():
            older = self._frozen.get(at) if self._frozen else result
            sides[at] = older.runs if older else (), result.runs
        for item in () if self._frozen else listed:
            is_noisy = item.transition is Transition.NOISY
            sides[place(item.path, item.cell)] = () if is_noisy else item.baseline, item.candidate
        every = (_pair((path, dict(cell)), *runs) for (path, cell), runs in sides.items())
        pairs = [pair for pair in every if pair.baseline and pair.candidate]
        return [pair for pair in pairs if pair.differs], [p for p in pairs if not p.differs]

    def _results(self, listed: Sequence[ItemReport] | None = None) -> ItemResults:
        reader = ItemResultReader(self._context, self._session, self._row)
        return reader.of(self.report, listed) or {}

    def _listed(self, row: QualificationRow) -> list[ItemReport]:
        gate, path = self.subject.gate, self.subject.item
        if path is None:
            return qualifications.gate_items(self._session, row.id, gate, limit=sys.maxsize)
        return qualifications.items_named(self._session, ItemSelection(row.id, gate), path)

    def _new_forms(self, row: QualificationRow) -> set[Place]:
        return {place(item.path, item.cell) for item in self._listed(row) if item.form == "new"}

    def _frozen_results(self, name: str) -> ItemResults:
        session, repo = self._session, self._row.inputs.stack.repo
        repository = repositories.find(session, repo)
        found = references.find_reference(session, repository.id, name) if repository else None
        if repository is None or found is None or found.document.id is None:
            raise NotFoundError(f"{repo} has no reference {name[:64]!r}.")
        # The outputs may quote the code of a repository that is no longer shared.
        is_visible = without_private_output(session, repository, found.document) is found.document
        results = references.frozen_results(session, found.id, self.subject.gate)
        if not (results and is_visible):
            raise NotFoundError(f"Reference {found.name} has no items of gate {self.subject.gate}.")
        self._older = find_qualification(session, found.document.id)
        self.subject = self.subject.model_copy(update={"reference": found.name})
        return results


def _pair(at: tuple[str, dict[str, str]], old: Runs, new: Runs) -> OutputPair:
    return OutputPair(*at, WHOLE, old, new, is_decisive=False)
