"""A pull's decisions, and whether each still holds."""

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from stackqual.domain.decisions import Decision, Kind
from stackqual.services.context import Context
from stackqual.services.lookup import find_pull
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import qualifications
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.decisions import DecisionRow


def present(session: Session, pull: PullRow) -> QualificationRow | None:
    """The service's newest qualification, if it is of the pull's head."""
    row = qualifications.latest(session, pull.id, qualifications.SERVICE)
    return row if row and row.head == pull.pull.head else None


def decision_of(row: DecisionRow, change: str | None) -> Decision:
    holds = change is not None and row.change == change
    return Decision.model_validate(
        {
            **{key: getattr(row, key) for key in ("id", "kind", "head", "change", "gate", "items")},
            **{key: getattr(row, key) for key in ("reason", "review")},
            "state": "withdrawn" if row.ended else "holds" if holds else "lapsed",
            "by": row.made_by,
            "created_at": row.made_at,
            "withdrawal": row.ended,
            "withdrawn_at": row.ended_at,
        }
    )


def of_pull(
    context: Context, repo: str, number: int, window: Window, kind: Kind | None = None
) -> Page[Decision]:
    with context.database.read() as session:
        return listing(session, find_pull(session, repo, number), window, kind)


def listing(
    session: Session, pull: PullRow, window: Window, kind: Kind | None = None
) -> Page[Decision]:
    """Those that hold come first, and within each part the newest."""
    judged = present(session, pull)
    change = judged.inputs.stack.change if judged else None
    query = select(DecisionRow).filter_by(pull_id=pull.id, **({"kind": kind} if kind else {}))
    holds = (DecisionRow.change == (change or "")) & DecisionRow.ended.is_(None)
    ordered = query.order_by(case((holds, 0), else_=1), DecisionRow.id.desc())
    found = [decision_of(row, change) for row in session.scalars(window.cut(ordered))]
    return window.holding(found, count(session, query))
