"""The conclusions and titles of the two checks that stackqual puts on a pull's head.

The qualification check reports the pull's own verdict. The merge-order check reports its merge
blockers.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from stackqual.core.document import Qualification
from stackqual.core.merge_blockers import BlockerCode, MergeBlocker, short_names
from stackqual.core.records import Record
from stackqual.core.reports import State, Verdict
from stackqual.core.text import counted

QUALIFICATION = "stackqual/qualification"
MERGE_ORDER = "stackqual/merge-order"
NO_VERDICT = "No verdict yet"
"""The title while queued or running. Showing progress would use up GitHub's limit on writes."""


class Signal(StrEnum):
    """A check's conclusion, from best to worst. Only ``SUCCESS`` lets a pull merge."""

    SUCCESS = "success"
    PENDING = "pending"
    CANCELLED = "cancelled"
    INCONCLUSIVE = "inconclusive"
    FAILURE = "failure"


class CheckReport(Record):
    """The content of a check or of a comment."""

    pull: str
    signal: Signal
    title: str
    """Plain text."""
    body: str = ""
    """Markdown."""
    url: str | None = None

    @property
    def green(self) -> bool:
        return self.signal is Signal.SUCCESS


_SIGNALS = {
    Verdict.PASS: Signal.SUCCESS,
    Verdict.INCONCLUSIVE: Signal.INCONCLUSIVE,
    Verdict.FAIL: Signal.FAILURE,
}


def qualification_check(document: Qualification) -> CheckReport:
    if document.state is State.OUT_OF_SCOPE:
        title = "Out of scope: the policy does not cover this pull"
        return CheckReport(pull=document.pull, signal=Signal.SUCCESS, title=title)
    if document.state is not State.FINISHED or document.verdict is None:
        return CheckReport(pull=document.pull, signal=Signal.PENDING, title=NO_VERDICT)
    title = document.verdict.upper()
    if document.reasons:
        title += f": {document.reasons[0].message[:300]}"
    elif document.base:
        title += f" on {document.target} at {document.base[:10]}"
    return CheckReport(pull=document.pull, signal=_SIGNALS[document.verdict], title=title)


def merge_order_check(document: Qualification, awaited: Sequence[MergeBlocker]) -> CheckReport:
    """Return the merge-order check, given the document's ``awaited_blockers``."""
    own, is_group = qualification_check(document), document.number is None
    if own.green and awaited:
        title = f"Waiting for {_awaited_in_words(document, awaited)}"
        return CheckReport(pull=document.pull, signal=Signal.PENDING, title=title)
    if is_group or own.signal is Signal.PENDING or document.state is State.OUT_OF_SCOPE:
        return own
    if own.green:
        return own.model_copy(update={"title": "Ready to merge"})
    title = f"Waiting for this pull to pass; its verdict is {str(document.verdict).upper()}"
    return own.model_copy(update={"title": title})


def awaited_blockers(document: Qualification, cleared: Iterable[str] = ()) -> list[MergeBlocker]:
    """Return the merge blockers that keep the merge-order check from succeeding.

    That is all of them, with two exceptions:

    - A pull that is out of scope is never ready, but that alone does not block the check. It does
      not wait for the prerequisites in ``cleared``, which may land together with it.
    - A merge group does not wait for a requalification, because GitHub's queue makes a new group
      when the target moves.
    """
    awaited, cleared = [], set(cleared)
    for blocker in document.merge_blockers:
        match blocker.code:
            case BlockerCode.OUT_OF_SCOPE:
                pass
            case BlockerCode.REQUALIFICATION_DUE if document.number is None:
                pass
            case BlockerCode.UNMERGED_PREREQUISITES if document.state is State.OUT_OF_SCOPE:
                if left := tuple(pull for pull in blocker.pulls if pull not in cleared):
                    awaited.append(blocker.model_copy(update={"pulls": left}))
            case _:
                awaited.append(blocker)
    return awaited


def abandoned_check(pull: str) -> CheckReport:
    title = "No open pull has this head any more"
    return CheckReport(pull=pull, signal=Signal.CANCELLED, title=title)


def worst(reports: Iterable[CheckReport]) -> CheckReport:
    """Return the worst report. GitHub stores checks by commit, so pulls at one head share one."""
    return max(reports, key=lambda report: list(Signal).index(report.signal))


def _awaited_in_words(document: Qualification, awaited: Sequence[MergeBlocker]) -> str:
    """Name one blocker. Unmerged prerequisites come first, because they usually last longest."""
    blocker = min(awaited, key=lambda one: one.code is not BlockerCode.UNMERGED_PREREQUISITES)
    match blocker.code:
        case BlockerCode.UNMERGED_PREREQUISITES if document.state is State.OUT_OF_SCOPE:
            return f"{short_names(blocker.pulls, document.repo)} to pass or merge"
        case BlockerCode.UNMERGED_PREREQUISITES:
            return f"{short_names(blocker.pulls, document.repo)} to merge"
        case BlockerCode.DRAFT:
            return "this draft to be marked as ready"
        case BlockerCode.UNRESOLVED_DEPENDENCY:
            return "a declared dependency that is not known to be met; see the notes"
        case BlockerCode.APPROVALS_MISSING:
            approvals = document.approvals
            whose = "the change" if document.number else "a pull in this group"
            has = f"it has {len(approvals.by)} of {approvals.required}"
            return f"{counted(approvals.lacking, 'approval')} of {whose}; {has}"
        case BlockerCode.REQUALIFICATION_DUE:
            return f"a new qualification, since {document.target} has moved"
    return f"a new qualification: {blocker.message}"
