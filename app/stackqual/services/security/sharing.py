"""The operator's word that all who can read one private repository may see another's code."""

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import check_repo_name
from stackqual.domain.roles import OPERATOR
from stackqual.services.context import Context, TaskName
from stackqual.store import audit, pulls, repositories


def share(context: Context, name: str, reader: str) -> None:
    """``name`` need not be registered, since it may be a submodule's repository."""
    key = check_repo_name(name).lower()
    with context.database.write() as session:
        row = repositories.registered(session, reader)
        if not row.private:
            raise StackqualError(f"{row.name} is public, so everyone would see the code of {name}.")
        if key not in (row.may_read or ()):
            row.may_read = sorted([*(row.may_read or ()), key])
            pulls.mark_open_stale(session, row)
            audit.record(session, OPERATOR.actor, "share", row.name, name)
    context.send(TaskName.REFRESH)


def unshare(context: Context, name: str, reader: str) -> None:
    with context.database.write() as session:
        row = repositories.registered(session, reader)
        if name.lower() not in (shared := row.may_read or []):
            raise NotFoundError(f"{name} is not shared with {row.name}; see `stackqual repo list`.")
        row.may_read = [key for key in shared if key != name.lower()] or None
        pulls.mark_open_stale(session, row)
        audit.record(session, OPERATOR.actor, "unshare", row.name, name)
    context.send(TaskName.REFRESH)
