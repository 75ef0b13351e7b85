"""Reads what a pull's revisions showed of one test or item, from the observations themselves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.builds import Built
from stackqual.domain.corpora import Item
from stackqual.domain.findings import Repair
from stackqual.domain.jobs import WHOLE, GateRecipe
from stackqual.domain.observations import Observation
from stackqual.domain.old_tests.paths import looks_like_test
from stackqual.domain.old_tests.records import RestoreRecipe
from stackqual.domain.records import digest
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Trial
from stackqual.domain.verification import Reading, Shown, Spot, Verification, unverified, verify
from stackqual.domain.wording import cell_name
from stackqual.gates.checks.cases import State
from stackqual.gates.command import CommandGate
from stackqual.gates.items import ItemGate
from stackqual.gates.suites.gone_wording import may_have_changed
from stackqual.gates.suites.items import label
from stackqual.gates.suites.old_form import changed_tests
from stackqual.gates.suites.runs import attempt_of
from stackqual.gates.tests import TestsGate
from stackqual.git.changes import difference
from stackqual.git.old_tests import edits_of_tests
from stackqual.services.context import Context
from stackqual.services.judging.advance import facts_of
from stackqual.services.judging.trials import trials
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow

_MOST_QUALIFICATIONS = 5
"""Of one revision, newest first, until one has a result."""
_FAILING = {State.FAILED, State.TIMEOUT}
_MISSING = "it is missing there, or is not the same"
_NEW = (
    "it was added or changed later. To show the defect, push it alone on top of that revision, "
    "let it fail, and then push the repair"
)


@dataclass
class _Sought:
    """The repaired revision is read first and says what the name means."""

    name: str
    gate: str | None
    items: dict[str, Item] = field(default_factory=dict)
    tests: dict[str, str] = field(default_factory=dict)
    """Both by gate."""
    files: set[str] = field(default_factory=set)


class Verifier:
    """For one pull and one read. Absence from a gate's listed items is never taken for a pass."""

    def __init__(self, context: Context, session: Session, pull: PullRow) -> None:
        self._context, self._session, self._pull = context, session, pull
        self._qualifications = cache(self._find_qualifications)
        self._trials = cache(self._find_trials)

    def check(self, reviewed: str, repair: Repair) -> Verification:
        if repair.test is None:
            return unverified("no_test", "The repair names no test or item.")
        head, heads = self._pull.pull.head, [revision.head for revision in self._pull.revisions]
        later = heads[heads.index(reviewed) + 1 :] if reviewed in heads else heads
        later = [*(one for one in later if one != head), *[head] * (head != reviewed)]
        holders = [one for one in later if self._holds(one, repair.commit)]
        if not holders:
            message = f"No revision after the reviewed one holds commit {repair.commit[:10]}."
            return unverified("not_later", message)
        sought = _Sought(repair.test, repair.gate)
        for holder in holders:  # One that was pushed over at once never ran.
            if (after := self._read(holder, sought)).has_result:
                break
        before = self._read(reviewed, sought)
        if not before.has_result or self._edited(before, after, sought):
            between = later[: later.index(after.head)]
            before = self._test_alone(reviewed, between[::-1], sought) or before
            if before.why_not == _MISSING:
                before = replace(before, why_not=_NEW)
        present = after if after.head == head else self._read(head, sought)
        return verify(repair.test, before, after, present, self._edited(before, after, sought))

    def _edited(self, before: Reading, after: Reading, sought: _Sought) -> list[str]:
        """The test's files that the repair edits, unless its earlier form is seen to pass."""
        if not (before.qualification and after.qualification):
            return []
        edited = []
        for name in dict.fromkeys(spot.gate for spot in before.where(Shown.FAILS)):
            old, new = (
                self._trials(id).get(name) for id in (before.qualification, after.qualification)
            )
            if old and new and not isinstance(new.gate, ItemGate):
                test = sought.tests.get(name)
                files = self._edits(new, old.candidate, new.candidate, test)
                # The gate itself has run the baseline's form, which may be the reviewed one.
                is_seen = (
                    files
                    and test
                    and new.baseline
                    and self._old_form_passed(after.qualification, name, test)
                    and not self._edits(new, old.candidate, new.baseline, test)
                )
                edited += [] if is_seen else files
        return list(dict.fromkeys(edited))

    def _edits(self, trial: Trial, old: Built, new: Built, test: str | None) -> list[str]:
        """Of the test's own file, and of data and helpers, which any test may use."""
        mirror = self._context.mirror(self._pull.repository.name)
        trees = old.checkout.tree, new.checkout.tree
        runs = _attempts(trial, trial.recipe(trial.candidate), WHOLE.key) if test else []
        files = attempt_of(runs[0]).results.files if runs else {}
        reported = set(files.values())
        found = changed_tests(trial, difference(mirror, *trees).changes, reported)
        recipe = RestoreRecipe(
            token="", repo=trial.stack.repo, baseline=trees[0], candidate=trees[1], **vars(found)
        )
        others = reported - {files[test]} if test in files else set()
        return [path for path in edits_of_tests(mirror, recipe).edited if path not in others]

    def _old_form_passed(self, qualification: int, gate: str, test: str) -> bool:
        judgement = self._session.get_one(QualificationRow, qualification).judgement
        report = next(one for one in judgement.gates if one.name == gate)
        return report.outcome is Outcome.PASS and not may_have_changed(report, test)

    def _holds(self, head: str, commit: str) -> bool:
        rows = self._qualifications(head)
        return commit == head or any(commit in row.inputs.stack.own_commits for row in rows)

    def _test_alone(self, reviewed: str, between: Iterable[str], sought: _Sought) -> Reading | None:
        """A revision that is the reviewed one but for files of tests stands in for it.

        A run without the pull's whole change would not: that is the baseline, not what was read.
        """
        mirror = self._context.mirror(self._pull.repository.name)
        stacks = [row.inputs.stack for row in self._qualifications(reviewed)]
        for head in between:
            reading = self._read(head, sought)
            if not (reading.qualification and reading.where(Shown.FAILS)):
                continue
            new = self._session.get_one(QualificationRow, reading.qualification).inputs.stack
            for old in stacks:
                if old.candidate and new.candidate:
                    changed = difference(mirror, old.candidate.tree, new.candidate.tree).paths
                    if all(path in sought.files or looks_like_test(path) for path in changed):
                        return reading
        return None

    def _read(self, head: str, sought: _Sought) -> Reading:
        newest = None
        for row in self._qualifications(head):
            reading = self._read_one(row, sought)
            if reading.has_result or reading.running:
                return reading
            newest = newest or reading
        is_coming = head == self._pull.pull.head and self._pull.state == "open"
        return newest or Reading(head, running=is_coming)

    def _read_one(self, row: QualificationRow, sought: _Sought) -> Reading:
        spots: dict[Spot, Shown] = {}
        for name, trial in self._trials(row.id).items():
            if sought.gate in (name, None):
                settings = digest(trial.gate.keyed())
                spots |= {Spot(name, cell, settings): shown for cell, shown in _runs(trial, sought)}
        running = not row.judgement.state.settled
        return Reading(row.head, spots, row.id, running, _why_not(row, sought, spots))

    def _find_qualifications(self, head: str) -> Sequence[QualificationRow]:
        query = select(QualificationRow).filter_by(pull_id=self._pull.id, run=SERVICE, head=head)
        newest = query.order_by(QualificationRow.id.desc()).limit(_MOST_QUALIFICATIONS)
        return self._session.scalars(newest).all()

    def _find_trials(self, id: int) -> dict[str, Trial]:
        row = self._session.get_one(QualificationRow, id)
        return trials(facts_of(self._context, self._session, row))


def _runs(trial: Trial, sought: _Sought) -> Iterator[tuple[str, Shown]]:
    """Each cell of the gate, if it has the test or item."""
    gate = trial.gate
    if isinstance(gate, ItemGate):
        yield from _item_runs(trial, gate, sought)
    elif isinstance(gate, TestsGate):
        yield from _test_runs(trial, sought)
    elif isinstance(gate, CommandGate) and sought.name == trial.name:
        yield "", _shown(_attempts(trial, gate.recipe(trial, trial.candidate), WHOLE.key))


def _item_runs(trial: Trial, gate: ItemGate, sought: _Sought) -> Iterator[tuple[str, Shown]]:
    """Evidence goes by content, so an item that was edited to pass has none from before."""
    item = sought.items.get(trial.name)
    if item is None:
        if not (item := next((one for one in trial.items if one.path == sought.name), None)):
            return
        sought.items[trial.name] = item
        assert trial.ledger.facts.policy is not None
        folder = trial.ledger.facts.policy.corpora[gate.corpus].path.strip("/")
        sought.files |= {item.path, f"{folder}/{item.path}"}
    for cell in gate.cells():
        tasks = gate.tasks(trial, cell, [item])
        task = tasks.ready.get(item.key) if tasks else None
        runs = _attempts(trial, trial.recipe(trial.candidate, cell), task.key) if task else []
        yield cell_name(cell), _shown(runs)


def _test_runs(trial: Trial, sought: _Sought) -> Iterator[tuple[str, Shown]]:
    attempts = list(map(attempt_of, _attempts(trial, trial.recipe(trial.candidate), WHOLE.key)))
    known = {name for attempt in attempts for name in attempt.results.states}
    known.update(*(attempt.results.programs for attempt in attempts))
    if trial.name not in sought.tests:
        ends = tuple(f"{separator}{sought.name}" for separator in ("::", "/", ".", " "))
        fitting = [name for name in known if label(name) == sought.name]
        fitting = fitting or [name for name in known if label(name).endswith(ends)]
        if len(fitting) != 1:
            return
        sought.tests[trial.name] = fitting[0]
        sought.files.update(filter(None, (one.results.files.get(fitting[0]) for one in attempts)))
    if (name := sought.tests[trial.name]) not in known:
        return
    states = {attempt.overall(name) for attempt in attempts}
    if states == {State.PASSED}:
        yield "", Shown.OK
    elif states <= _FAILING:
        yield "", Shown.FAILS
    else:
        yield "", Shown.UNSTEADY if states & {*_FAILING, State.RETRIED} else Shown.NOTHING


def _attempts(trial: Trial, recipe: GateRecipe, task: str) -> list[Observation]:
    return list(trial.ledger.facts.evidence.observations(recipe.key).get(task, {}).values())


def _shown(runs: Sequence[Observation]) -> Shown:
    outcomes = {run.ok for run in runs}
    if len(outcomes) != 1:
        return Shown.UNSTEADY if outcomes else Shown.NOTHING
    return Shown.OK if True in outcomes else Shown.FAILS


def _why_not(row: QualificationRow, sought: _Sought, spots: dict[Spot, Shown]) -> str:
    known = {*sought.items, *sought.tests} or {spot.gate for spot in spots}
    gates = [g for g in row.judgement.gates if g.name in known or sought.gate == g.name]
    if sought.gate and not gates:
        return f"its policy has no gate {sought.gate}"
    for gate in gates or row.judgement.gates:
        if gate.outcome in ("not_run", "not_applicable"):
            return f"gate {gate.name} was not run. {gate.summary.rstrip('.')}"
    if any(spot.gate in sought.tests for spot in spots):
        return "it was skipped, or is expected to fail"
    if not known:
        return "no gate has exactly one test or item of that name"
    return _MISSING
