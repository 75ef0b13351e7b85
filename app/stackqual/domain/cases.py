"""One failure, singled out for ``repro`` and ``bisect``, and what a new run of it shows."""

import re
from enum import StrEnum

from pydantic import Field

from stackqual.domain.builds import Built
from stackqual.domain.preparation import Answer
from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.reports import WHOLE_RUN, ItemReport, Outcome
from stackqual.domain.transitions import Transition
from stackqual.domain.trial import Result, fault_reason
from stackqual.domain.wording import cell_name

_LINE = re.compile(r":\d+$")
_MACHINES = (Code.INFRASTRUCTURE, Code.NO_WORKER)


class Case(Record):
    """A build, a whole gate, or one item of a gate in one cell."""

    build: str | None = None
    gate: str | None = None
    item: str | None = None
    cell: dict[str, str] = Field(default_factory=dict)
    was: Transition | None = None
    """What the pull's last qualification counted it as."""

    def is_whole(self, path: str) -> bool:
        """A gate with no corpus reports on its command as a whole under such a name."""
        return path in (self.gate, WHOLE_RUN)

    def __str__(self) -> str:
        if self.gate is None:
            return f"build {self.build}"
        parts = [f"gate {self.gate}", self.item and f"item {self.item}", cell_name(self.cell)]
        return ", ".join(filter(None, parts))


class Showing(StrEnum):
    FAILS = "fails"
    """And the baseline does not, or less badly."""
    WORKS = "works"
    FAILS_ALREADY = "fails_already"
    """No worse than on the baseline."""
    FLAKY = "flaky"
    UNKNOWN = "unknown"
    FAULT = "fault"
    """The machine's."""


class Finding(Record):
    showing: Showing
    message: str = ""
    item: ItemReport | None = None


_SHOWINGS = {
    Transition.REGRESSED: Showing.FAILS,
    Transition.WORSENED: Showing.FAILS,
    Transition.FLAKY: Showing.FLAKY,
    Transition.UNKNOWN: Showing.UNKNOWN,
    Transition.STILL_FAILING: Showing.FAILS_ALREADY,
}


def of_gate(case: Case, result: Result, seen: ItemReport | None = None) -> Finding:
    """``result`` is the gate's, narrowed to the case if it has a corpus and else whole.

    ``seen`` is the item as it failed at another commit.
    """
    why = result.reasons[0].message if result.reasons else result.summary
    if faults := [reason for reason in result.reasons if reason.code in _MACHINES]:
        return Finding(showing=Showing.FAULT, message=faults[0].message)
    whole = next((item for item in result.items if case.is_whole(item.path)), None)
    if case.item is None:
        if result.outcome is Outcome.FAIL:
            return Finding(showing=Showing.FAILS, message=result.summary, item=whole)
        if any(reason.code is Code.FLAKY for reason in result.reasons):
            return Finding(showing=Showing.FLAKY, message=why, item=whole)
    elif named := [item for item in result.items if _is_it(item, case.item, seen)]:
        whole = named[0]
    elif result.counts.total and not whole and not _is_cut(result):
        return Finding(showing=Showing.WORKS)  # Only items that are ok on both sides go unlisted.
    elif result.outcome is not Outcome.PASS:
        return Finding(showing=Showing.UNKNOWN, message=why)
    if whole:
        showing = _SHOWINGS.get(whole.transition, Showing.WORKS)
        return Finding(showing=showing, message=whole.message, item=whole)
    if result.outcome is Outcome.PASS:
        return Finding(showing=Showing.WORKS)
    return Finding(showing=Showing.UNKNOWN, message=why)


def _is_cut(result: Result) -> bool:
    """A gate lists only so many of its failures, and the item may be among the rest."""
    shown = sum(_SHOWINGS.get(item.transition) is Showing.FAILS for item in result.items)
    return shown < result.counts.regressed + result.counts.worsened


def _is_it(item: ItemReport, path: str, seen: ItemReport | None) -> bool:
    """A finding at ``file:line`` moves from commit to commit, so it goes by its words."""
    if seen and _LINE.search(path):
        return (_LINE.sub("", item.path), item.message) == (_LINE.sub("", path), seen.message)
    return item.path == path


def of_build(name: str, baseline: Answer[Built], candidate: Answer[Built]) -> Finding:
    if fault := candidate.fault or baseline.fault:
        return Finding(showing=Showing.FAULT, message=fault_reason(fault, f"Build {name}").message)
    if not candidate.failure:
        return Finding(showing=Showing.WORKS)
    showing = Showing.FAILS_ALREADY if baseline.failure else Showing.FAILS
    return Finding(showing=showing, message=candidate.failure.message)
