"""The registered repositories, as their operator sees them."""

from sqlalchemy import select

from stackqual.domain.records import Record
from stackqual.services.context import Context
from stackqual.services.views.repositories import Repository
from stackqual.store.tables import RepositoryRow


class Registered(Record):
    name: str
    url: str
    """Without its credentials."""
    default_branch: str
    private: bool
    policy: str | None
    """The operator's file, if one stands in for the target's."""
    may_read: tuple[str, ...]
    """The private repositories that are shared with it."""


def registered(context: Context) -> list[Registered]:
    query = select(RepositoryRow).filter_by(local=False).order_by(RepositoryRow.key)
    with context.database.read() as session:
        return [
            Registered(
                name=row.name,
                url=Repository.of(row).url,
                default_branch=row.default_branch,
                private=row.private,
                policy=row.policy_path,
                may_read=tuple(row.may_read or ()),
            )
            for row in session.scalars(query)
        ]
