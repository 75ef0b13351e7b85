"""``stackqual bisect``: finds the first of a pull's own commits with which a case fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stackqual.context import Context
from stackqual.core.facts import Inputs
from stackqual.core.observations import Transition
from stackqual.core.records import Record
from stackqual.core.text import counted, listed
from stackqual.git.compose import Conflict, own_parents, stack_up_to
from stackqual.git.history import Commit, commit_summary
from stackqual.qualifications.experiment import Experiment, ReproCase, ReproOutcome, Showing
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.qualifications.repro import ReproSubject, check_known

_CONFIRMATIONS = ("second", "third")
_FAILS = {Showing.FAILS: True, Showing.WORKS: False, Showing.FAILS_ALREADY: False}
_NO_SEARCH = {
    Showing.WORKS: "It does not fail at the pull's head, so there is nothing to search for.",
    Showing.FAILS_ALREADY: "It fails on the baseline too, so no own commit causes it.",
    Showing.UNKNOWN: "It cannot be judged at the pull's head.",
}
_Parents = Mapping[str, Sequence[str]]
"""Each commit's parents among the searched commits. Every commit comes after its parents."""


class BisectStep(Record):
    commit: Commit
    showing: Showing
    """The result, compared with the baseline. The search skips a commit that is ``unknown``."""
    message: str
    confirming: bool


class Bisection(Record):
    pull: str
    case: ReproCase
    culprit: Commit | None = None
    suspects: tuple[Commit, ...] = ()
    """The possible culprits, oldest first, if skipped commits hide which one it is."""
    flaky: bool = False
    summary: str
    steps: tuple[BisectStep, ...]


class _StopError(Exception):
    def __init__(self, summary: str, *, flaky: bool = False) -> None:
        self.summary, self.flaky = summary, flaky


@dataclass
class Bisector:
    """Runs one case at the commits that ``suspects`` chooses, each composed on the baseline."""

    context: Context
    subject: ReproSubject
    case: ReproCase
    experiment: Experiment
    on_step: Callable[[BisectStep], None]
    _steps: list[BisectStep] = field(default_factory=list)
    _first_outcomes: dict[str, ReproOutcome] = field(default_factory=dict)

    def bisect(self) -> Bisection:
        stack, found = self.subject.inputs.stack, list[Commit]()
        mirror, flaky = self.context.mirror(stack.repo), False
        try:
            found = [commit_summary(mirror, commit) for commit in self._search()]
            summary = self._summary(found)
        except _StopError as stop:
            summary, flaky = stop.summary, stop.flaky
        return Bisection(
            pull=stack.pull,
            case=self.case,
            culprit=found[0] if len(found) == 1 else None,
            suspects=tuple(found) if len(found) > 1 else (),
            flaky=flaky,
            summary=summary,
            steps=tuple(self._steps),
        )

    def _search(self) -> list[str]:
        stack = self.subject.inputs.stack
        parents = own_parents(self.context.mirror(stack.repo), stack)
        if not parents:
            raise _StopError("The pull has no commits of its own.")
        # Every attempt compares a commit with the baseline, so trying the head tests both ends.
        *_, last = parents
        if (outcome := self._try(last)).showing is not Showing.FAILS:
            check_known(self.subject, self.case, outcome)
            raise _StopError(_NO_SEARCH[outcome.showing])
        found = suspects(parents, last, lambda commit: _FAILS.get(self._try(commit).showing))
        boundary = {parent for commit in found for parent in parents[commit]}.difference(found)
        working = [c for c in parents if c in boundary and self._fails(c) is False]
        # Confirm the result. For a build, one success is proof enough and another costs too much.
        for again in _CONFIRMATIONS if self.case.gate else _CONFIRMATIONS[:1]:
            for commit in [found[-1], *(working if self.case.gate else ())]:
                if _FAILS.get(self._try(commit, again).showing) != self._fails(commit):
                    raise _flaky_stop(commit)
        return found

    def _fails(self, commit: str) -> bool | None:
        return (
            _FAILS.get(self._first_outcomes[commit].showing)
            if commit in self._first_outcomes
            else None
        )

    def _try(self, commit: str, again: str | None = None) -> ReproOutcome:
        stack = self.subject.inputs.stack
        inputs = self._inputs(commit)
        outcome = (
            inputs if isinstance(inputs, ReproOutcome) else self.experiment.find(inputs, again)
        )
        self._first_outcomes.setdefault(commit, outcome)
        step = BisectStep(
            commit=commit_summary(self.context.mirror(stack.repo), commit),
            showing=outcome.showing,
            message=outcome.message,
            confirming=again is not None,
        )
        self._steps.append(step)
        self.on_step(step)
        if outcome.showing is Showing.FLAKY:
            raise _flaky_stop(commit)
        if outcome.showing is Showing.FAULT:
            raise _StopError("A machine fault stopped the search.")
        return outcome

    def _inputs(self, commit: str) -> Inputs | ReproOutcome:
        """The inputs for running the case at a commit, or the outcome if it needs no run."""
        head_inputs = self.subject.inputs
        stack = stack_up_to(self.context.mirror(head_inputs.stack.repo), head_inputs.stack, commit)
        if isinstance(stack, Conflict):
            message = f"It does not apply to the baseline in {listed(stack.files, 3)}."
            return ReproOutcome(showing=Showing.UNKNOWN, message=message)
        if stack == head_inputs.stack:
            return head_inputs
        if not stack.changes:
            return ReproOutcome(showing=Showing.WORKS, message="it equals the baseline")
        gate = self.subject.policy.gates[self.case.gate] if self.case.gate else None
        if gate and gate.needs_tree and not (gate.uses("changed") or gate.touched(stack.changes)):
            # The cause may lie outside the paths for which the gate runs.
            stack = stack.model_copy(update={"changes": head_inputs.stack.changes})
        inputs = freeze_inputs(self.context, stack, head_inputs.policy)
        if inputs.stack.candidate is None:
            return ReproOutcome(showing=Showing.UNKNOWN, message=inputs.stack.reasons[0].message)
        if inputs.elsewhere != head_inputs.elsewhere:
            raise _StopError("A prerequisite in another repository has moved; qualify it again.")
        from_head: dict[str, object] = {"version": head_inputs.version}
        # Use the head's corpus, so that an item which the pull adds exists at every commit. The
        # exception is an item that the pull's own edit breaks: it would fail at every commit, and
        # the first commit would be blamed.
        at_head = next(iter(self._first_outcomes.values()), None)
        if not (at_head and at_head.item and at_head.item.form == "new"):
            from_head |= {"corpora": head_inputs.corpora, "folders": head_inputs.folders}
        return inputs.model_copy(update=from_head)

    def _summary(self, found: list[Commit]) -> str:
        among = counted(len(self.subject.inputs.stack.own_commits), "own commit")
        if len(found) > 1:
            return (
                f"Skipped commits hide the cause. Of the pull's {among}, "
                f"one of these {len(found)} introduces the failure:"
            )
        culprit = f"Of the pull's {among}, this one introduces the failure:"
        if self.case.was is Transition.FLAKY:
            return f"The failure was flaky when qualified, but is steady here. {culprit}"
        return culprit


def _flaky_stop(commit: str) -> _StopError:
    message = (
        f"It is flaky: runs of {commit[:10]} or of the baseline disagree. No commit is blamed."
    )
    return _StopError(message, flaky=True)


def suspects(parents: _Parents, bad: str, fails: Callable[[str], bool | None]) -> list[str]:
    """Search a history with merges for a commit that fails while its parents do not.

    It returns that commit, or the commits that cannot be told apart, oldest first. ``bad`` is known
    to fail, and the code below all the commits is known to work. ``fails`` returns None for a
    commit that cannot be tried, and is called at most once for each commit.
    """
    bit = {commit: 1 << index for index, commit in enumerate(parents)}
    ancestors: dict[str, int] = {}
    for commit, its_parents in parents.items():
        ancestors[commit] = bit[commit]
        for parent in its_parents:
            ancestors[commit] |= ancestors[parent]
    known: dict[str, bool | None] = {bad: True}

    def nearest_tried(commit: str) -> Iterator[str]:
        """The commit's parents, with each one that cannot be tried replaced by its own parents."""
        pending = set(parents[commit])
        for other in reversed(list(parents)):
            if other in pending:
                if known.get(other, False) is not None:
                    yield other
                elif remaining & bit[other]:
                    pending.update(parents[other])

    while True:
        remaining = ancestors[bad]
        for commit, failed in known.items():
            if failed is False and ancestors[bad] & bit[commit]:
                remaining &= ~ancestors[commit]
        untried = [commit for commit in parents if remaining & bit[commit] and commit not in known]
        # A failure may come and go, so a later commit that works does not prove that a parent does.
        untried = untried or [commit for commit in nearest_tried(bad) if commit not in known]
        if not untried:
            return [commit for commit in parents if remaining & bit[commit]]
        size = remaining.bit_count()
        middle = min(untried, key=lambda c: abs(size - 2 * (ancestors[c] & remaining).bit_count()))
        known[middle] = fails(middle)
        if known[middle]:
            bad = middle
