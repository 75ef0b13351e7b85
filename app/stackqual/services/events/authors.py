"""Notices that the author of an open pull has lost write access, which no delivery tells."""

from collections import defaultdict
from datetime import datetime, timedelta

from sqlalchemy import select

from stackqual.domain.roles import Role
from stackqual.services.context import Context
from stackqual.services.security.permissions import role_of
from stackqual.store import pulls, qualifications
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, RepositoryRow
from stackqual.store.tables.access import PermissionRow

ASKED_EVERY = timedelta(minutes=10)
MOST_ASKED = 20
"""In one round."""
_WRITERS = [role for role in Role if role.includes(Role.REVIEWER)]


def follow_access(context: Context, repository: RepositoryRow, since: datetime) -> None:
    """Such a pull is resolved again, and then waits for a run approval like any outsider's.

    ``since`` is before the last round: a sign-in, too, may have brought the news meanwhile.
    """
    here = select(PermissionRow.login).filter_by(repository_id=repository.id)
    is_writer = PermissionRow.role.in_(_WRITERS)
    with context.database.read() as session:
        writers = session.scalars(
            here.where(is_writer, PermissionRow.asked_at <= now() - ASKED_EVERY).order_by(
                PermissionRow.asked_at
            )
        ).all()
        opened = select(PullRow).filter_by(repository_id=repository.id, state="open")
        pulls_of = defaultdict(set)
        for row in session.scalars(opened.where(pulls.IS_PULL)):
            for login in (row.pull.author, row.fork_owner or row.pull.author):
                pulls_of[login.lower()].add(row.id)
    for login in [login for login in writers if login in pulls_of][:MOST_ASKED]:
        role_of(context, repository, login, fresh=True)
    with context.database.read() as session:
        lost = here.where(PermissionRow.asked_at >= since, is_writer.is_not(True))
        ids = {id for login in session.scalars(lost) for id in pulls_of.get(login, ())}
        judged = (qualifications.latest(session, id, qualifications.SERVICE) for id in ids)
        trusted = [
            row.pull_id
            for row in judged
            if row
            and row.inputs.stack.layers
            and all(one.pull != row.inputs.stack.pull for one in row.inputs.stack.outsiders)
        ]
    if trusted:
        with context.database.write() as session:
            for row in pulls.every(session, repository.id, PullRow.id.in_(trusted)):
                pulls.mark_changed(session, row)
