"""Carries what happens in a thread on GitHub into its finding's history, each thing once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from stackqual.domain.findings import (
    BLOCKING,
    UNCLOSED,
    Action,
    FindingState,
    Step,
    may_close,
    same_person,
)
from stackqual.domain.reviews import ReviewComment
from stackqual.store import findings
from stackqual.store.tables import PullRow
from stackqual.store.tables.findings import FindingRow, RemarkRow, StepRow

STAYS = "It blocks until a reviewer closes it here."
SECOND = timedelta(seconds=1)
"""GitHub's times are rounded down to one."""
_DELETED = "*Deleted on GitHub.*"
_DECISIONS = ("resolved", "accepted", "reopened")


@dataclass(frozen=True)
class Trail:
    """An imported finding, with its history as it was before this import."""

    session: Session
    pull: PullRow
    row: FindingRow
    steps: Sequence[StepRow]

    @property
    def decided_here(self) -> StepRow | None:
        """The last time that a reviewer closed or reopened it in stackqual."""
        decisions = (one for one in reversed(self.steps) if one.action in _DECISIONS)
        return next((one for one in decisions if not one.step.on_github), None)

    def take(self, action: Action, body: str, by: str = "", key: str | None = None) -> None:
        if key is None or all(step.key != key for step in self.steps):
            step = Step(action=action, by=by, body=body, on_github=True)
            findings.take(self.session, self.pull, self.row, step, key)


def follow_replies(trail: Trail, replies: Sequence[ReviewComment]) -> None:
    known = {row.key: row for row in trail.steps if row.key and row.action == "replied"}
    for reply in replies:
        step = Step(action="replied", by=reply.author, body=reply.body, on_github=True)
        if row := known.pop(key := f"reply:{reply.id}", None):
            row.step = step
        else:
            findings.take(trail.session, trail.pull, trail.row, step, key, reply.written_at)
    for row in known.values():
        row.step = row.step.model_copy(update={"body": _DELETED})


def follow_resolution(
    trail: Trail, heard: Sequence[RemarkRow], grave_since: datetime | None
) -> None:
    """The newest word counts, there or here. Within one second, the thread stays open."""
    last = max(heard, key=lambda one: (one.at, not one.remark.resolved), default=None)
    row, here = trail.row, trail.decided_here
    if last is None or last.counts is None:
        return
    if here and here.at > min(last.heard_at, last.at + SECOND):
        return
    by, key = last.remark.author, f"thread:{last.digest}"
    refused = f"The thread was marked as resolved. {STAYS}"
    if not last.remark.resolved:
        if row.state == FindingState.RESOLVED:
            trail.take("reopened", "", by, key)
    elif row.severity not in BLOCKING or _may_resolve(trail, last, grave_since):
        if row.state in UNCLOSED:
            trail.take("resolved", "", by, key)
    elif row.state in UNCLOSED:
        trail.take("noted", refused, by, key)
    elif row.state == FindingState.RESOLVED and not (here and here.action == "resolved"):
        # It could be resolved a second time only because somebody had opened it again.
        trail.take("reopened", refused, by, key)


def _may_resolve(trail: Trail, resolution: RemarkRow, grave_since: datetime | None) -> bool:
    by, raised_by = resolution.remark.author, trail.row.statement.author
    # A workflow acts for whoever wrote it, who may be the pull's author.
    is_person = bool(by) and (not by.endswith("[bot]") or same_person(by, raised_by))
    in_time = grave_since is None or resolution.at >= grave_since
    allowed = may_close(by, raised_by, trail.pull.pull.author)
    return bool(resolution.counts) and is_person and in_time and allowed
