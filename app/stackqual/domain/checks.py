"""What the two checks say of a pull."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from stackqual.domain.document import Qualification
from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.domain.wording import listed

QUALIFICATION = "stackqual/qualification"
MERGE_ORDER = "stackqual/merge-order"


class Signal(StrEnum):
    """From best to worst. Only the first lets a pull merge."""

    SUCCESS = "success"
    PENDING = "pending"
    CANCELLED = "cancelled"
    INCONCLUSIVE = "inconclusive"
    FAILURE = "failure"


class Report(Record):
    """What a check or a comment should say."""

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


NO_VERDICT = "No verdict yet"
"""The same whether it is queued or running: progress is not worth a write."""
_SIGNALS = {
    Verdict.PASS: Signal.SUCCESS,
    Verdict.INCONCLUSIVE: Signal.INCONCLUSIVE,
    Verdict.FAIL: Signal.FAILURE,
}


def unjudged(pull: str) -> Report:
    return Report(pull=pull, signal=Signal.PENDING, title=NO_VERDICT)


def abandoned(pull: str) -> Report:
    return Report(pull=pull, signal=Signal.CANCELLED, title="No open pull has this head any more")


def qualification(found: Qualification) -> Report:
    if found.state is State.OUT_OF_SCOPE:
        title = "Out of scope: the policy does not cover this pull"
        return Report(pull=found.pull, signal=Signal.SUCCESS, title=title)
    if found.state is not State.FINISHED or found.verdict is None:
        return unjudged(found.pull)
    title = found.verdict.upper()
    if found.reasons:
        title += f": {found.reasons[0].message[:300]}"
    elif found.base:
        title += f" on {found.target} at {found.base[:10]}"
    return Report(pull=found.pull, signal=_SIGNALS[found.verdict], title=title)


def merge_order(found: Qualification, unsound: Sequence[str] = ()) -> Report:
    """``unsound`` names what a pull that is out of scope would land without a standing PASS."""
    own = qualification(found)
    if found.number is None or own.signal is Signal.PENDING:
        return own  # A merge group holds all that it lands, and the queue keeps the order.
    if not own.green:
        title = f"Waiting for this pull to pass; its verdict is {str(found.verdict).upper()}"
        return own.model_copy(update={"title": title})
    if found.ready:
        return own.model_copy(update={"title": "Ready to merge"})
    in_scope = found.state is State.FINISHED
    below = [p.pull for p in found.prerequisites if not p.merged] if in_scope else unsound
    if below:
        names = listed((_short(name, found.repo) for name in below), 3)
        wait = f"{names} to merge" if in_scope else f"{names}, beneath it, to pass or merge"
    elif found.unresolved:
        wait = "a declared dependency that is not known to be met; see the notes"
    elif in_scope and found.draft:
        wait = "this draft to be marked as ready"
    elif in_scope or found.requalification_due:
        wait = f"a new qualification, since {found.target} has moved"
    else:
        return own
    return Report(pull=found.pull, signal=Signal.PENDING, title=f"Waiting for {wait}")


def worst(reports: Iterable[Report]) -> Report:
    """GitHub keeps checks by commit, so pulls that share a head share them."""
    return max(reports, key=lambda report: list(Signal).index(report.signal))


def _short(pull: str, repo: str) -> str:
    return pull[len(repo) :] if pull.lower().startswith(f"{repo.lower()}#") else pull
