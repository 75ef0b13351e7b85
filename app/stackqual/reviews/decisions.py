"""Decisions about a pull: approvals, waivers, and permission to be judged by its own policy.

A decision is bound to the own change that the person read. It lapses when the own change becomes a
different one, and applies again if that change returns. Repeating a request changes nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.reviews import (
    ApprovalRequest,
    Decision,
    DecisionKind,
    OwnPolicyRequest,
    ReviewedRevision,
    WaiverRequest,
    person_of,
)
from stackqual.core.text import listed
from stackqual.db import audit, pulls, qualifications, reviews
from stackqual.db.lookup import find_pull, lock_open_pull
from stackqual.db.paging import Page, Window, count
from stackqual.db.tables import DecisionRow, PullRow, QualificationRow
from stackqual.qualifications.advance import rejudge, rejudging
from stackqual.qualifications.requalification import check_gates
from stackqual.stacks.policies import policy_of

_MOST_WAIVERS = 50
_NOUNS = {"approval": "approval", "waiver": "waiver", "own_policy": "approval of its own policy"}
_AUDIT_ACTIONS = {"approval": "approve_change", "waiver": "waive", "own_policy": "allow_own_policy"}


def approve_change(
    context: Context, repo: str, number: int, request: ApprovalRequest, by: str
) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        if person_of(by) == person_of(pull.pull.author):
            raise NotYoursError(f"{by} wrote {pull.pull.name}, so someone else must approve it.")
        change = _reviewed_inputs(session, pull, request).stack.change
        existing = reviews.valid_decisions(session, "approval", change)
        row = next((one for one in existing if one.made_by == by and one.review is None), None)
        row = row or _add(context, session, pull, "approval", request, by, reason=request.reason)
        return _decision_of(row, change)


def waive(context: Context, repo: str, number: int, request: WaiverRequest, by: str) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        inputs = _reviewed_inputs(session, pull, request)
        if (policy := policy_of(inputs.policy)) is None:
            raise StackqualError("The policy cannot be read, so it has no gate to waive.")
        check_gates((request.gate,), list(policy.gates))
        if request.items and not (gate := policy.gates[request.gate]).waives_items:
            raise StackqualError(
                f"Gate {request.gate} is of kind {gate.kind}, which can only be waived as a whole."
            )
        existing, items = (
            reviews.valid_decisions(session, "waiver", inputs.stack.change),
            list(request.items),
        )
        fields = request.gate, items, request.reason, by
        row = next((w for w in existing if (w.gate, w.items, w.reason, w.made_by) == fields), None)
        if row is None and len(existing) >= _MOST_WAIVERS:
            raise StackqualError(f"A change takes at most {_MOST_WAIVERS} waivers; withdraw some.")
        row = row or _add(
            context, session, pull, "waiver", request, by, request.reason, request.gate, items
        )
        return _decision_of(row, inputs.stack.change)


def allow_own_policy(
    context: Context, repo: str, number: int, request: OwnPolicyRequest, by: str
) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        change = _reviewed_inputs(session, pull, request).stack.change
        if existing := reviews.valid_decisions(session, "own_policy", change):
            if (existing[0].made_by, existing[0].reason) == (by, request.reason):
                return _decision_of(existing[0], change)
            raise StackqualError(
                f"{existing[0].made_by} has already allowed this change to use its own policy."
            )
        row = _add(context, session, pull, "own_policy", request, by, request.reason)
        return _decision_of(row, change)


def withdraw(
    context: Context,
    repo: str,
    number: int,
    kind: DecisionKind,
    id: int,
    by: str,
    *,
    maintains: bool,
) -> Decision:
    """End a decision. A maintainer may withdraw any, and a reviewer only their own approval.

    A lapsed decision can be withdrawn too, because it would apply again if its change returned.
    """
    with _deciding(context, repo, number) as (session, pull):
        row = session.get(DecisionRow, id)
        if row is None or (row.pull_id, row.kind) != (pull.id, kind):
            raise NotFoundError(f"{pull.pull.name} has no {_NOUNS[kind]} {id}.")
        if row.review:
            raise StackqualError("That approval is a review on GitHub; dismiss it there.")
        if not maintains and (kind != "approval" or row.made_by != by):
            raise NotYoursError(f"Only {row.made_by} or a maintainer can withdraw that.")
        if row.ended is None:
            reviews.withdraw_decision(row, f"Withdrawn by {by}")
            audit.record(session, by, f"withdraw_{kind}", pull.pull.name, _audit_detail(row))
            _take_effect(context, session, pull, kind)
        judged = current_qualification(session, pull)
        return _decision_of(row, judged.inputs.stack.change if judged else None)


def list_decisions(
    context: Context, repo: str, number: int, window: Window, kind: DecisionKind | None = None
) -> Page[Decision]:
    with context.database.read() as session:
        return read_decisions(session, find_pull(session, repo, number), window, kind)


def read_decisions(
    session: Session, pull: PullRow, window: Window, kind: DecisionKind | None = None
) -> Page[Decision]:
    """A pull's decisions: first those that still apply, and within each group the newest first."""
    judged = current_qualification(session, pull)
    change = judged.inputs.stack.change if judged else None
    query = select(DecisionRow).filter_by(pull_id=pull.id, **({"kind": kind} if kind else {}))
    applies = (DecisionRow.change == (change or "")) & DecisionRow.ended.is_(None)
    ordered = query.order_by(case((applies, 0), else_=1), DecisionRow.id.desc())
    found = [_decision_of(row, change) for row in session.scalars(window.cut(ordered))]
    return window.page_of(found, count(session, query))


def current_qualification(session: Session, pull: PullRow) -> QualificationRow | None:
    """The service's newest qualification of the pull, if that is for the pull's current head."""
    row = qualifications.latest(session, pull.id, qualifications.SERVICE)
    return row if row and row.head == pull.pull.head else None


@contextmanager
def _deciding(context: Context, repo: str, number: int) -> Iterator[tuple[Session, PullRow]]:
    """A write transaction with the pull locked. Pulls that it makes stale are then refreshed."""
    with rejudging(context) as session:
        yield session, lock_open_pull(session, repo, number)
    context.send(TaskName.REFRESH)


def _reviewed_inputs(session: Session, pull: PullRow, reviewed: ReviewedRevision) -> Inputs:
    """The current qualification's inputs. It raises unless the person read that own change."""
    name, head = pull.pull.name, pull.pull.head
    if (judged := current_qualification(session, pull)) is None:
        raise StackqualError(f"Head {head[:10]} of {name} is not resolved yet; try again shortly.")
    if (change := judged.inputs.stack.change) is None:
        raise StackqualError(
            f"The own change of {name} is not known. Requalify it once its stack can be composed."
        )
    changes = {one.change for one in pulls.own_changes_at_head(session, pull.id, reviewed.head)}
    if not changes:
        raise StackqualError(
            f"{reviewed.head} is not a qualified head of {name}; its head is {head}."
        )
    if change not in changes or reviewed.change not in (None, change):
        raise StackqualError(
            f"The own change of {name} has changed since you read {reviewed.head[:10]}. "
            f"Read it at {head}, then decide."
        )
    if len(changes) > 1 and reviewed.change is None:
        raise StackqualError(
            f"Head {reviewed.head[:10]} has had several own changes, as its prerequisites changed. "
            "Also give the `change` of the qualification that you have read."
        )
    return judged.inputs


def _add(
    context: Context,
    session: Session,
    pull: PullRow,
    kind: DecisionKind,
    reviewed: ReviewedRevision,
    by: str,
    reason: str,
    gate: str | None = None,
    items: list[str] | None = None,
) -> DecisionRow:
    judged = current_qualification(session, pull)
    assert judged is not None
    row = DecisionRow(
        pull_id=pull.id,
        kind=kind,
        head=reviewed.head,
        change=judged.inputs.stack.change,
        gate=gate,
        items=items or [],
        reason=reason,
        made_by=by,
    )
    session.add(row)
    session.flush()
    audit.record(session, by, _AUDIT_ACTIONS[kind], pull.pull.name, _audit_detail(row))
    _take_effect(context, session, pull, kind)
    return row


def _take_effect(context: Context, session: Session, pull: PullRow, kind: DecisionKind) -> None:
    if kind == "waiver":
        rejudge(context, session, pull)
    elif kind == "own_policy":
        # The policy changes, so the pull and the merge groups need new qualifications. Marking them
        # as stale hides their verdicts from this transaction on.
        for row in (pull, *pulls.open_groups(session, pull.repository_id)):
            pulls.mark_stale(row)
        pulls.mark_above_stale(session, pull)
    reviews.note_approval_change(session, pull)


def _audit_detail(row: DecisionRow) -> str:
    what = f"{listed(row.items)} in gate " if row.items else "gate "
    subject = f"{what}{row.gate} at {row.head}" if row.gate else row.head
    return f"{subject}: {row.reason}" if row.reason else subject


def _decision_of(row: DecisionRow, change: str | None) -> Decision:
    applies = change is not None and row.change == change
    copied = ("id", "kind", "head", "change", "gate", "items", "reason", "review")
    return Decision.model_validate(
        {
            **{key: getattr(row, key) for key in copied},
            "state": "withdrawn" if row.ended else "holds" if applies else "lapsed",
            "by": row.made_by,
            "created_at": row.made_at,
            "withdrawal": row.ended,
            "withdrawn_at": row.ended_at,
        }
    )
