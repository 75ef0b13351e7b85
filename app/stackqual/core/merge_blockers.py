"""Decides whether a pull is ready to merge, and if it is not, why not and who acts next.

``merge_blockers`` is the only place that decides this. A pull is ready exactly when the list is
empty. The merge-order check, the inbox, the pages, the reports and the API all show that list.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pydantic import computed_field

from stackqual.core.pulls import PullState
from stackqual.core.reasons import Actor, Code, Reason
from stackqual.core.records import Record
from stackqual.core.reports import Judgement, Outcome, State, Verdict
from stackqual.core.reviews import Approvals
from stackqual.core.stack import Stack
from stackqual.core.text import counted, listed, split_name


class BlockerCode(StrEnum):
    # The qualification does not count for the pull. A list with one of these has no other blocker.
    CLOSED = "closed"
    NOT_QUALIFIED = "not_qualified"
    SUPERSEDED = "superseded"
    FROZEN = "frozen"

    # The verdict is not PASS.
    NO_VERDICT = "no_verdict"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    OUT_OF_SCOPE = "out_of_scope"

    # Something other than the verdict is in the way.
    DRAFT = "draft"
    UNRESOLVED_DEPENDENCY = "unresolved_dependency"
    APPROVALS_MISSING = "approvals_missing"
    UNMERGED_PREREQUISITES = "unmerged_prerequisites"
    REQUALIFICATION_DUE = "requalification_due"


class MergeBlocker(Record):
    """One thing that keeps a pull from being ready to merge."""

    code: BlockerCode
    message: str
    """A clause in plain words, such as "it needs 2 approvals". The wording may change."""
    actor: Actor
    """Who can remove this blocker."""
    pulls: tuple[str, ...] = ()
    """The other pulls that the blocker concerns, such as the prerequisites that must merge."""
    reason: Code | None = None
    """The code of the reasons behind a ``failed`` or ``inconclusive`` blocker."""


def _drop_read_only(schema: dict[str, Any]) -> None:
    schema.pop("readOnly", None)


class Mergeable(Record):
    """The base of the records that report whether a pull is ready."""

    merge_blockers: tuple[MergeBlocker, ...]
    """Everything that keeps the pull from being ready. The first blocker's actor acts next."""

    # The released API describes `ready` as an ordinary field, without pydantic's `readOnly`.
    @computed_field(json_schema_extra=_drop_read_only)  # type: ignore[prop-decorator]
    @property
    def ready(self) -> bool:
        """The pull is ready to merge, which means that ``merge_blockers`` is empty."""
        return not self.merge_blockers

    def blocker(self, *codes: BlockerCode) -> MergeBlocker | None:
        """Return the first blocker that has one of these codes."""
        return next((one for one in self.merge_blockers if one.code in codes), None)


@dataclass(frozen=True)
class PullStatus:
    """The facts that decide whether a pull can merge, other than its stack and its judgement.

    They change without a new qualification, so they are read each time and never stored.
    """

    state: PullState = "open"
    qualified: bool = True
    """The pull has a qualification, or is about to get one."""
    superseded: bool = False
    local: bool = False
    """``stackqual check`` made the qualification, so the service will not replace it."""
    requalification_due: bool = False
    approvals: Approvals = field(default_factory=Approvals)


class _BriefGate(Record):
    name: str
    outcome: Outcome
    attested: bool = False


class BriefJudgement(Record):
    """The part of a judgement that ``merge_blockers`` reads. Lists parse it for speed."""

    state: State
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    gates: tuple[_BriefGate, ...] = ()


FROZEN = MergeBlocker(
    code=BlockerCode.FROZEN,
    message="it is frozen as a reference, and qualifies no pull",
    actor=Actor.NOBODY,
)
NOT_QUALIFIED = MergeBlocker(
    code=BlockerCode.NOT_QUALIFIED, message="it was never qualified", actor=Actor.NOBODY
)

# Who acts first when a pull has several reasons. Nothing needs doing for a snapshot. Otherwise
# the author comes first, because a push would waste the work of everyone else.
_PRECEDENCE = (
    *(Actor.NOBODY, Actor.AUTHOR, Actor.OPERATOR, Actor.LAB),
    *(Actor.MAINTAINER, Actor.PREREQUISITE, Actor.REVIEWER),
)


def merge_blockers(
    stack: Stack, judgement: Judgement | BriefJudgement, status: PullStatus
) -> tuple[MergeBlocker, ...]:
    """Return everything that keeps the pull from being ready, starting with what comes next."""
    if void := void_blocker(status):
        return (void,)
    verdict = _verdict_blockers(stack, judgement)
    others = list(_other_blockers(stack, judgement.state, status))
    # On a draft the author acts before a reviewer, unless the reviewer must approve that its code
    # runs. The draft's blocker is the first of `others`.
    awaits_run_approval = any(one.reason is Code.APPROVAL_NEEDED for one in verdict)
    if stack.draft and verdict and verdict[0].actor is Actor.REVIEWER and not awaits_run_approval:
        return (*others[:1], *verdict, *others[1:])
    return (*verdict, *others)


def void_blocker(status: PullStatus) -> MergeBlocker | None:
    """Return the sole blocker of a closed, unqualified or superseded pull, or else None."""
    if status.state != "open":
        message = f"it is {status.state}"
        return MergeBlocker(code=BlockerCode.CLOSED, message=message, actor=Actor.NOBODY)
    if not status.qualified:
        return NOT_QUALIFIED
    if status.superseded:
        return MergeBlocker(
            code=BlockerCode.SUPERSEDED,
            message="this qualification is superseded, and no longer counts",
            actor=Actor.AUTHOR if status.local else Actor.STACKQUAL,
        )
    return None


def next_actor(blockers: Sequence[MergeBlocker]) -> Actor:
    return blockers[0].actor if blockers else Actor.READY


def readiness_sentence(blockers: Sequence[MergeBlocker]) -> str:
    """Return one sentence of plain text that lists every blocker."""
    if not blockers:
        return "Ready to merge."
    is_out_of_scope = blockers[0].code is BlockerCode.OUT_OF_SCOPE
    answer = "Out of scope" if is_out_of_scope else "Not ready to merge"
    return f"{answer}: {'; '.join(one.message for one in blockers)}."


def direct_prerequisites(stack: Stack) -> list[str]:
    """Return the unmerged pulls that this pull depends on directly."""
    return [p.pull for p in stack.prerequisites if not p.merged and stack.pull in p.needed_by]


def _verdict_blockers(stack: Stack, judgement: Judgement | BriefJudgement) -> list[MergeBlocker]:
    """Return why the verdict is not PASS. Only a finished PASS gives an empty list."""
    blockers = list(dict.fromkeys(_reason_blockers(stack, judgement)))
    blockers.sort(key=lambda one: _PRECEDENCE.index(one.actor))
    if not judgement.state.settled:
        doing = "its gates are running" if judgement.state is State.RUNNING else "it is queued"
        running = MergeBlocker(code=BlockerCode.NO_VERDICT, message=doing, actor=Actor.STACKQUAL)
        # The author and the operator can act at once. Everyone else waits for the verdict.
        ordered = [running, *blockers]
        return sorted(ordered, key=lambda one: one.actor not in (Actor.AUTHOR, Actor.OPERATOR))
    if judgement.state is State.OUT_OF_SCOPE:
        message = "the policy does not cover it"
        return [MergeBlocker(code=BlockerCode.OUT_OF_SCOPE, message=message, actor=Actor.NOBODY)]
    if blockers or judgement.verdict is Verdict.PASS:
        return blockers
    code = BlockerCode.FAILED if judgement.verdict is Verdict.FAIL else BlockerCode.INCONCLUSIVE
    return [MergeBlocker(code=code, message="it did not pass", actor=Actor.AUTHOR)]


def _other_blockers(stack: Stack, state: State, status: PullStatus) -> Iterator[MergeBlocker]:
    """Yield the blockers that apply whatever the verdict is, in the order of their actors."""
    in_scope, approvals = state is not State.OUT_OF_SCOPE, status.approvals
    if stack.draft and in_scope:
        yield MergeBlocker(code=BlockerCode.DRAFT, message="it is a draft", actor=Actor.AUTHOR)
    if stack.unresolved:
        yield MergeBlocker(
            code=BlockerCode.UNRESOLVED_DEPENDENCY,
            message="a dependency that it declares is not known to be met",
            actor=Actor.AUTHOR,
        )
    if approvals.lacking:
        lacking = counted(approvals.lacking, "more approval" if approvals.by else "approval")
        yield MergeBlocker(
            code=BlockerCode.APPROVALS_MISSING,
            message=f"{'one of its pulls' if stack.members else 'it'} needs {lacking}",
            actor=Actor.REVIEWER,
            pulls=stack.members,
        )
    if unmerged := tuple(p.pull for p in stack.prerequisites if not p.merged):
        must = "must merge first" if in_scope else "must have passed or merged"
        yield MergeBlocker(
            code=BlockerCode.UNMERGED_PREREQUISITES,
            message=f"{short_names(unmerged, stack.repo)} {must}",
            # If only pulls beneath a merged one are left, the stack has to be resolved again.
            actor=Actor.PREREQUISITE if direct_prerequisites(stack) else Actor.STACKQUAL,
            pulls=unmerged,
        )
    if status.requalification_due:
        yield MergeBlocker(
            code=BlockerCode.REQUALIFICATION_DUE,
            message=f"{stack.target} has moved since it was qualified",
            actor=Actor.STACKQUAL,
        )


def _reason_blockers(stack: Stack, judgement: Judgement | BriefJudgement) -> Iterator[MergeBlocker]:
    """Yield one blocker for all the gates that fail, and one for each other reason."""
    reasons = judgement.reasons
    failed = dict.fromkeys(r.gate for r in reasons if r.code is Code.GATE_FAILED and r.gate)
    if failed:
        subject, verb = ("gate", "fails") if len(failed) == 1 else ("gates", "fail")
        yield MergeBlocker(
            code=BlockerCode.FAILED,
            message=f"{subject} {listed(failed, 3)} {verb} with this change",
            actor=Code.GATE_FAILED.actor,
            reason=Code.GATE_FAILED,
        )
    for reason in reasons:
        if reason.gate not in failed:
            others = tuple(pull for pull in reason.pulls if pull.lower() != stack.pull.lower())
            actor = _actor_for(reason, stack, judgement, is_own=others != reason.pulls)
            yield MergeBlocker(
                code=BlockerCode.FAILED if reason.code.fails else BlockerCode.INCONCLUSIVE,
                message=_message_for(reason, actor, short_names(others, stack.repo), reasons),
                actor=actor,
                pulls=others,
                reason=reason.code,
            )


def _actor_for(
    reason: Reason, stack: Stack, judgement: Judgement | BriefJudgement, *, is_own: bool
) -> Actor:
    """Return who acts on a reason. ``is_own`` means that the reason names this very pull."""
    gate = next((gate for gate in judgement.gates if gate.name == reason.gate), None)
    baseline, candidate = stack.baseline, stack.candidate
    match reason.code:
        case Code.BASELINE_BROKEN if direct_prerequisites(stack):
            return Actor.PREREQUISITE
        case Code.CONFLICT if baseline is None and direct_prerequisites(stack):
            return Actor.PREREQUISITE  # The prerequisites conflict without this pull.
        case Code.APPROVAL_NEEDED if not is_own:
            return Actor.PREREQUISITE
        case Code.REFERENCE_ONLY if is_own:
            return Actor.NOBODY
        case Code.FINDING_OPEN if reason.repaired:
            return Actor.REVIEWER
        case Code.EVIDENCE_MISSING | Code.INCOMPLETE if gate and gate.attested:
            return Actor.LAB
        case Code.INCOMPLETE if gate and gate.outcome is Outcome.NOT_RUN:
            return Actor.REVIEWER  # The gate has to be started by hand.
        case Code.EVIDENCE_MISSING if gate is None or gate.outcome is Outcome.NOT_RUN:
            return Actor.MAINTAINER
        case Code.NO_EVIDENCE if baseline and candidate and baseline.tree == candidate.tree:
            return Actor.AUTHOR  # The pull changes nothing.
    return reason.code.actor


def _message_for(reason: Reason, actor: Actor, others: str, reasons: Sequence[Reason]) -> str:
    """Sum up a reason in a clause. ``others`` lists the other pulls that the reason names."""
    match reason.code:
        case Code.APPROVAL_NEEDED if others and actor is Actor.PREREQUISITE:
            return f"the code of {others} must be approved before it runs"
        case Code.BASELINE_BROKEN | Code.NO_EVIDENCE if others:
            return f"{others} below it {'fail' if reason.pulls[1:] else 'fails'}"
        case Code.REFERENCE_ONLY if actor is Actor.NOBODY:
            return "it is a snapshot, kept as a reference"
        case Code.REFERENCE_ONLY if others:
            return f"it depends on the snapshot {others}"
        case Code.EVIDENCE_MISSING if actor is Actor.LAB:
            return f"gate {reason.gate} awaits a lab's result"
        case Code.FINDING_OPEN:
            alike = sum(r.code is reason.code and r.repaired == reason.repaired for r in reasons)
            findings = counted(alike, "blocking finding")
            if reason.repaired:
                return f"the repair of {findings} awaits review"
            return f"{findings} {'is' if alike == 1 else 'are'} open"
    return reason.code.cause


def short_names(pulls: Sequence[str], repo: str) -> str:
    """List the first few pulls, leaving the repository out of the names of those in ``repo``."""
    names = list(pulls)
    for index, (owner, key) in enumerate(map(split_name, pulls[:3])):
        if owner.lower() == repo.lower():
            names[index] = key.removeprefix("@")
    return listed(names, 3)
