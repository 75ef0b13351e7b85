"""``bisect``: the first of a pull's own commits with which a case fails."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stackqual.domain.bisection import suspects
from stackqual.domain.cases import Case, Finding, Showing
from stackqual.domain.facts import Inputs
from stackqual.domain.records import Record
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import counted, listed
from stackqual.git.compose import Conflict
from stackqual.git.partway import Commit, describe, own_parents, up_to
from stackqual.services.context import Context
from stackqual.services.judging.inputs import freeze
from stackqual.services.local_commands.cases import Subject, check_known
from stackqual.services.local_commands.experiment import Experiment

_CONFIRMATIONS = ("second", "third")
_FAILS = {Showing.FAILS: True, Showing.WORKS: False, Showing.FAILS_ALREADY: False}
_NO_SEARCH = {
    Showing.WORKS: "It does not fail at the pull's head, so there is nothing to search for.",
    Showing.FAILS_ALREADY: "It fails on the baseline too, so no own commit causes it.",
    Showing.UNKNOWN: "It cannot be judged at the pull's head.",
}


class Step(Record):
    commit: Commit
    showing: Showing
    """Against the baseline. The search skips a commit that is ``unknown``."""
    message: str
    confirming: bool


class Bisection(Record):
    pull: str
    case: Case
    culprit: Commit | None = None
    suspects: tuple[Commit, ...] = ()
    """If skipped commits hide the culprit, those that it may be, oldest first."""
    flaky: bool = False
    summary: str
    steps: tuple[Step, ...]


class _StopError(Exception):
    def __init__(self, summary: str, *, flaky: bool = False) -> None:
        self.summary, self.flaky = summary, flaky


@dataclass
class Bisector:
    context: Context
    subject: Subject
    case: Case
    experiment: Experiment
    on_step: Callable[[Step], None]
    _steps: list[Step] = field(default_factory=list)
    _first: dict[str, Finding] = field(default_factory=dict)

    def bisect(self) -> Bisection:
        stack, found = self.subject.inputs.stack, list[Commit]()
        mirror, flaky = self.context.mirror(stack.repo), False
        try:
            found = [describe(mirror, commit) for commit in self._search()]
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
        # Each finding compares a commit with the baseline, so this one tries both ends.
        *_, last = parents
        if (finding := self._try(last)).showing is not Showing.FAILS:
            check_known(self.subject, self.case, finding)
            raise _StopError(_NO_SEARCH[finding.showing])
        found = suspects(parents, last, lambda commit: _FAILS.get(self._try(commit).showing))
        edge = {parent for commit in found for parent in parents[commit]}.difference(found)
        working = [c for c in parents if c in edge and self._fails(c) is False]
        # A build that worked once is proof enough, and another costs too much.
        for again in _CONFIRMATIONS if self.case.gate else _CONFIRMATIONS[:1]:
            for commit in [found[-1], *(working if self.case.gate else ())]:
                if _FAILS.get(self._try(commit, again).showing) != self._fails(commit):
                    raise _flaky(commit)
        return found

    def _fails(self, commit: str) -> bool | None:
        return _FAILS.get(self._first[commit].showing) if commit in self._first else None

    def _try(self, commit: str, again: str | None = None) -> Finding:
        stack = self.subject.inputs.stack
        inputs = self._inputs(commit)
        finding = inputs if isinstance(inputs, Finding) else self.experiment.find(inputs, again)
        self._first.setdefault(commit, finding)
        step = Step(
            commit=describe(self.context.mirror(stack.repo), commit),
            showing=finding.showing,
            message=finding.message,
            confirming=again is not None,
        )
        self._steps.append(step)
        self.on_step(step)
        if finding.showing is Showing.FLAKY:
            raise _flaky(commit)
        if finding.showing is Showing.FAULT:
            raise _StopError("The machine kept the search from finishing.")
        return finding

    def _inputs(self, commit: str) -> Inputs | Finding:
        """What to run at that commit, unless the answer needs no run."""
        whole = self.subject.inputs
        stack = up_to(self.context.mirror(whole.stack.repo), whole.stack, commit)
        if isinstance(stack, Conflict):
            message = f"It does not apply to the baseline in {listed(stack.files, 3)}."
            return Finding(showing=Showing.UNKNOWN, message=message)
        if stack == whole.stack:
            return whole
        if not stack.changes:
            return Finding(showing=Showing.WORKS, message="it equals the baseline")
        gate = self.subject.policy.gates[self.case.gate] if self.case.gate else None
        if gate and gate.needs_tree and not (gate.uses("changed") or gate.touched(stack.changes)):
            # The cause may lie outside the paths for which the gate runs.
            stack = stack.model_copy(update={"changes": whole.stack.changes})
        inputs = freeze(self.context, stack, whole.policy)
        if inputs.stack.candidate is None:
            return Finding(showing=Showing.UNKNOWN, message=inputs.stack.reasons[0].message)
        if inputs.elsewhere != whole.elsewhere:
            raise _StopError("A prerequisite in another repository has moved; qualify it again.")
        kept: dict[str, object] = {"version": whole.version}
        # The corpus is the head's, so that an item which the pull adds is always there. But an
        # edit that spoils an item would then fail at every commit, and the first be blamed.
        at_head = next(iter(self._first.values()), None)
        if not (at_head and at_head.item and at_head.item.form == "new"):
            kept |= {"corpora": whole.corpora, "folders": whole.folders}
        return inputs.model_copy(update=kept)

    def _summary(self, found: list[Commit]) -> str:
        among = counted(len(self.subject.inputs.stack.own_commits), "own commit")
        if len(found) > 1:
            return f"Skipped commits hide the cause. Of {among}, it is one of these {len(found)}:"
        if self.case.was is Transition.FLAKY:
            return f"It was flaky when qualified, but held here. Of {among}, it fails first with:"
        return f"Of {among}, this is the first with which it fails:"


def _flaky(commit: str) -> _StopError:
    message = (
        f"It is flaky: runs of {commit[:10]} or of the baseline disagree. No commit is blamed."
    )
    return _StopError(message, flaky=True)
