"""Approving a pull's own change, waiving its gates, and giving it leave to judge itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from stackqual.domain.decisions import (
    ApprovalRequest,
    Decision,
    Kind,
    Looked,
    OwnPolicyRequest,
    WaiverRequest,
    person,
)
from stackqual.domain.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.domain.facts import Inputs
from stackqual.domain.wording import listed
from stackqual.services.context import Context, TaskName
from stackqual.services.judging.advance import rejudge, rejudging
from stackqual.services.judging.policies import policy_of
from stackqual.services.judging.reruns import check_gates
from stackqual.services.lookup import lock_open_pull
from stackqual.services.views.decisions import decision_of, present
from stackqual.store import audit, decisions, groups, own_changes, pulls
from stackqual.store.tables import PullRow
from stackqual.store.tables.decisions import DecisionRow

MOST_WAIVERS = 50
_NOUNS = {"approval": "approval", "waiver": "waiver", "own_policy": "approval of its own policy"}
_MADE = {"approval": "approve_change", "waiver": "waive", "own_policy": "allow_own_policy"}


def approve_change(
    context: Context, repo: str, number: int, asked: ApprovalRequest, by: str
) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        if person(by) == person(pull.pull.author):
            raise NotYoursError(f"{by} wrote {pull.pull.name}, so someone else must approve it.")
        change = _looked_at(session, pull, asked).stack.change
        given = decisions.holding(session, "approval", change)
        row = next((one for one in given if one.made_by == by and one.review is None), None)
        row = row or _add(context, session, pull, "approval", asked, by, reason=asked.reason)
        return decision_of(row, change)


def waive(context: Context, repo: str, number: int, asked: WaiverRequest, by: str) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        inputs = _looked_at(session, pull, asked)
        if (policy := policy_of(inputs.policy)) is None:
            raise StackqualError("The policy cannot be read, so it has no gate to waive.")
        check_gates((asked.gate,), list(policy.gates))
        if asked.items and not (gate := policy.gates[asked.gate]).waives_items:
            raise StackqualError(
                f"Gate {asked.gate} is of kind {gate.kind}, which can only be waived as a whole."
            )
        given, items = decisions.holding(session, "waiver", inputs.stack.change), list(asked.items)
        said = asked.gate, items, asked.reason, by
        row = next((w for w in given if (w.gate, w.items, w.reason, w.made_by) == said), None)
        if row is None and len(given) >= MOST_WAIVERS:
            raise StackqualError(f"A change takes at most {MOST_WAIVERS} waivers; withdraw some.")
        row = row or _add(
            context, session, pull, "waiver", asked, by, asked.reason, asked.gate, items
        )
        return decision_of(row, inputs.stack.change)


def allow_own_policy(
    context: Context, repo: str, number: int, asked: OwnPolicyRequest, by: str
) -> Decision:
    with _deciding(context, repo, number) as (session, pull):
        change = _looked_at(session, pull, asked).stack.change
        if given := decisions.holding(session, "own_policy", change):
            if (given[0].made_by, given[0].reason) == (by, asked.reason):
                return decision_of(given[0], change)
            raise StackqualError(f"{given[0].made_by} has given this change leave already.")
        row = _add(context, session, pull, "own_policy", asked, by, asked.reason)
        return decision_of(row, change)


def withdraw(
    context: Context, repo: str, number: int, kind: Kind, id: int, by: str, *, maintains: bool
) -> Decision:
    """A lapsed one can be withdrawn too, or it would hold again if its change came back."""
    with _deciding(context, repo, number) as (session, pull):
        row = session.get(DecisionRow, id)
        if row is None or (row.pull_id, row.kind) != (pull.id, kind):
            raise NotFoundError(f"{pull.pull.name} has no {_NOUNS[kind]} {id}.")
        if row.review:
            raise StackqualError("That approval is a review on GitHub; dismiss it there.")
        if not maintains and (kind != "approval" or row.made_by != by):
            raise NotYoursError(f"Only {row.made_by} or a maintainer can withdraw that.")
        if row.ended is None:
            decisions.end(row, f"Withdrawn by {by}")
            audit.record(session, by, f"withdraw_{kind}", pull.pull.name, _described(row))
            _take_effect(context, session, pull, kind)
        judged = present(session, pull)
        return decision_of(row, judged.inputs.stack.change if judged else None)


@contextmanager
def _deciding(context: Context, repo: str, number: int) -> Iterator[tuple[Session, PullRow]]:
    with rejudging(context) as session:
        yield session, lock_open_pull(session, repo, number)
    context.send(TaskName.REFRESH)


def _looked_at(session: Session, pull: PullRow, looked: Looked) -> Inputs:
    """Those of the present qualification, if its own change is the one that the person saw."""
    name, head = pull.pull.name, pull.pull.head
    if (judged := present(session, pull)) is None:
        raise StackqualError(f"Head {head[:10]} of {name} is not resolved yet; try again shortly.")
    if (change := judged.inputs.stack.change) is None:
        raise StackqualError(
            f"The own change of {name} is not known. Requalify it once its stack can be composed."
        )
    had = {one.change for one in own_changes.at_head(session, pull.id, looked.head)}
    if not had:
        raise StackqualError(f"{looked.head} is no qualified head of {name}; its head is {head}.")
    if change not in had or looked.change not in (None, change):
        raise StackqualError(
            f"The own change of {name} has moved on since you read {looked.head[:10]}. "
            f"Read it at {head}, then decide."
        )
    if len(had) > 1 and looked.change is None:
        raise StackqualError(
            f"Head {looked.head[:10]} has had several own changes, as its prerequisites changed. "
            "Also give the `change` of the qualification that you have read."
        )
    return judged.inputs


def _add(
    context: Context,
    session: Session,
    pull: PullRow,
    kind: Kind,
    looked: Looked,
    by: str,
    reason: str,
    gate: str | None = None,
    items: list[str] | None = None,
) -> DecisionRow:
    judged = present(session, pull)
    assert judged is not None
    row = DecisionRow(
        pull_id=pull.id,
        kind=kind,
        head=looked.head,
        change=judged.inputs.stack.change,
        gate=gate,
        items=items or [],
        reason=reason,
        made_by=by,
    )
    session.add(row)
    session.flush()
    audit.record(session, by, _MADE[kind], pull.pull.name, _described(row))
    _take_effect(context, session, pull, kind)
    return row


def _take_effect(context: Context, session: Session, pull: PullRow, kind: Kind) -> None:
    if kind == "waiver":
        rejudge(context, session, pull)
    elif kind == "own_policy":
        # A stale pull has no verdict, from this very transaction until it is judged anew.
        for row in (pull, *groups.every_open(session, pull.repository_id)):
            pulls.mark_stale(row)
        pulls.mark_above_stale(session, pull)
    decisions.touch(session, pull)


def _described(row: DecisionRow) -> str:
    what = f"{listed(row.items)} in gate " if row.items else "gate "
    subject = f"{what}{row.gate} at {row.head}" if row.gate else row.head
    return f"{subject}: {row.reason}" if row.reason else subject
