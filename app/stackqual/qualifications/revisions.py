"""The heads that a pull has had, and how a request names one of them."""

import re
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.records import Record
from stackqual.core.reports import Verdict
from stackqual.db.tables import PullRow, QualificationRow

_SHORT_ID = re.compile(r"[0-9a-f]{7,40}")


class Revision(Record):
    """One head that a pull has had."""

    number: int
    """Revisions are numbered from 1, in the order in which their heads were seen."""
    head: str
    seen_at: datetime
    current: bool
    qualification: int | None
    """The id of the newest qualification of this head."""
    verdict: Verdict | None


def revisions_of(session: Session, pull: PullRow) -> list[Revision]:
    row = QualificationRow
    query = select(row.head, row.id, row.verdict).filter_by(pull_id=pull.id).order_by(row.id)
    newest = {head: (id, verdict) for head, id, verdict in session.execute(query)}
    found = []
    for number, revision in enumerate(pull.revisions, 1):
        id, verdict = newest.get(revision.head, (None, None))
        found.append(
            Revision(
                number=number,
                head=revision.head,
                seen_at=revision.seen_at,
                current=revision.head == pull.pull.head,
                qualification=id,
                verdict=Verdict(verdict) if verdict else None,
            )
        )
    return found


def named_revision(revisions: Sequence[Revision], name: str) -> Revision:
    by_number = {str(revision.number): revision for revision in revisions}
    by_head = {revision.head: revision for revision in revisions}
    if found := by_number.get(name) or by_head.get(named_commit(list(by_head), name) or ""):
        return found
    raise NotFoundError(f"This pull has no revision {name!r}; give its number or its head.")


def named_commit(commits: Sequence[str], name: str) -> str | None:
    if not _SHORT_ID.fullmatch(name := name.lower()):
        return None
    found = [commit for commit in commits if commit.startswith(name)]
    if len(found) > 1:
        raise StackqualError(f"More than one commit starts with {name}; give more of its id.")
    return found[0] if found else None
