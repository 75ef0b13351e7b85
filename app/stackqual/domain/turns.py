"""Who acts next on a pull."""

from enum import StrEnum

from stackqual.domain.decisions import Approvals
from stackqual.domain.document import Qualification
from stackqual.domain.reasons import FAILING, Code, Reason
from stackqual.domain.records import Record
from stackqual.domain.reports import Outcome, State, Verdict
from stackqual.domain.stack import Composed, Prerequisite, Stack


class Turn(StrEnum):
    """In the order of the inbox."""

    READY = "ready"
    REVIEWER = "reviewer"
    MAINTAINER = "maintainer"
    AUTHOR = "author"
    LAB = "lab"
    OPERATOR = "operator"
    PREREQUISITE = "prerequisite"
    STACKQUAL = "stackqual"
    NOBODY = "nobody"


class _Gate(Record):
    name: str
    outcome: Outcome
    attested: bool = False


class Brief(Record):
    """The part of a document that decides the turn, which is quick to read for thousands."""

    pull: str = ""
    draft: bool = False
    unresolved: bool = False
    baseline: Composed | None = None
    candidate: Composed | None = None
    prerequisites: tuple[Prerequisite, ...] = ()
    state: State = State.QUEUED
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    gates: tuple[_Gate, ...] = ()
    approvals: Approvals = Approvals()
    ready: bool = False


# A push undoes what the others would do, so the author comes before them.
_PRECEDENCE = (
    *(Turn.NOBODY, Turn.AUTHOR, Turn.OPERATOR, Turn.LAB),
    *(Turn.MAINTAINER, Turn.PREREQUISITE, Turn.REVIEWER),
)


def turn_of(found: Qualification | Brief) -> Turn:
    """For an open pull that the document still speaks for."""
    if found.ready:
        return Turn.READY
    turns = {_turn_for(reason, found) for reason in found.reasons}
    if not found.state.settled:
        turns &= {Turn.AUTHOR, Turn.OPERATOR}
    if turns:
        turn = min(turns, key=_PRECEDENCE.index)
        return Turn.AUTHOR if found.draft and turn is Turn.REVIEWER and _may_run(found) else turn
    if not found.state.settled:
        return Turn.STACKQUAL
    if found.state is State.OUT_OF_SCOPE:
        return Turn.NOBODY
    if found.draft or found.unresolved or found.verdict is not Verdict.PASS:
        return Turn.AUTHOR
    if found.approvals.lacking:
        return Turn.REVIEWER
    return Turn.PREREQUISITE if unmerged(found) else Turn.STACKQUAL


def unmerged(found: Stack | Brief) -> list[str]:
    """The prerequisites that it rests on directly, and that are still to merge."""
    return [p.pull for p in found.prerequisites if not p.merged and found.pull in p.needed_by]


def _may_run(found: Qualification | Brief) -> bool:
    return all(reason.code is not Code.APPROVAL_NEEDED for reason in found.reasons)


def _turn_for(reason: Reason, found: Qualification | Brief) -> Turn:
    gate = next((gate for gate in found.gates if gate.name == reason.gate), None)
    is_own = found.pull.lower() in map(str.lower, reason.pulls)
    is_empty = bool(
        found.baseline and found.candidate and found.baseline.tree == found.candidate.tree
    )
    match reason.code:
        case code if code in FAILING:
            return Turn.AUTHOR
        case Code.INFRASTRUCTURE | Code.NO_WORKER | Code.MISSING_COMMIT:
            return Turn.OPERATOR
        case Code.BASELINE_BROKEN:
            return Turn.PREREQUISITE if unmerged(found) else Turn.MAINTAINER
        case Code.EVIDENCE_MISSING | Code.INCOMPLETE if gate and gate.attested:
            return Turn.LAB
        case Code.REFERENCE_ONLY if is_own:
            return Turn.NOBODY
        case Code.APPROVAL_NEEDED:
            return Turn.REVIEWER if is_own else Turn.PREREQUISITE
        case Code.FINDING_OPEN if reason.repaired:
            return Turn.REVIEWER
        case Code.CONFLICT if found.baseline is None and unmerged(found):
            return Turn.PREREQUISITE
        case Code.INCOMPLETE if gate and gate.outcome is Outcome.NOT_RUN:
            return Turn.REVIEWER  # It starts by hand.
        case Code.NO_EVIDENCE if not is_empty:
            return Turn.MAINTAINER
        case Code.EVIDENCE_MISSING if gate is None or gate.outcome is Outcome.NOT_RUN:
            return Turn.MAINTAINER
        case Code.POLICY_INVALID:
            return Turn.MAINTAINER
    return Turn.AUTHOR
