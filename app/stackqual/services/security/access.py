"""What one caller may read and do. What is closed to them answers as if it did not exist."""

import logging

from sqlalchemy import select

from stackqual.domain.errors import MachineFaultError, NotFoundError
from stackqual.domain.roles import Caller, Role
from stackqual.services.context import Context
from stackqual.services.lookup import find_repository
from stackqual.services.security.permissions import role_of
from stackqual.store import repositories
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow

log = logging.getLogger(__name__)


def unknown_repository(name: str) -> NotFoundError:
    return NotFoundError(f"{name} is not registered; add it with `stackqual repo add`.")


class Access:
    """Made anew for each request."""

    def __init__(self, context: Context, caller: Caller) -> None:
        self.context, self.caller = context, caller
        self._github_is_down = False

    def role_in(self, repository: RepositoryRow, *, fresh: bool = False) -> Role | None:
        """It raises if GitHub must be asked and cannot be."""
        caller = self.caller
        if caller.kind != "person":
            return caller.role if caller.scope in (None, repository.id) else None
        if repository.local:  # Its name is only what `check` was told.
            return None
        return role_of(self.context, repository, caller.name, fresh=fresh)

    def has(self, role: Role, repository: RepositoryRow) -> bool:
        """False while GitHub is down, since an error would show that the repository exists."""
        if self._github_is_down:
            return False
        try:
            held = self.role_in(repository)
        except MachineFaultError as error:
            log.warning("%s is taken to have no access: %s", self.caller.name, error)
            self._github_is_down = True
            return False
        return held is not None and held.includes(role)

    def can_read(self, repository: RepositoryRow) -> bool:
        if repository.local:  # Nothing says that the clone, or any branch of it, is public.
            return self.caller.runs_the_service
        return not repository.private or self.has(Role.VIEWER, repository)

    def readable(self, name: str | None = None) -> list[int]:
        """The ids of all that it can read, or of those of one name."""
        query = select(RepositoryRow)
        with self.context.database.read() as session:
            rows = session.scalars(query.filter_by(key=name.lower()) if name else query).all()
        ids = [row.id for row in rows if self.can_read(row)]
        if name and not ids:
            raise unknown_repository(name)
        return ids

    def repository(self, name: str) -> RepositoryRow:
        """The registered one, or else what ``check`` has stored under that name."""
        with self.context.database.read() as session:
            row = find_repository(session, name)
        if not self.can_read(row):
            raise unknown_repository(name)
        return row

    def fetchable(self, name: str) -> RepositoryRow:
        """Only a registered one is served over git, to its readers and its workers."""
        with self.context.database.read() as session:
            row = repositories.find(session, name)
        if row is None or not (self.works_for(row) or self.can_read(row)):
            raise unknown_repository(name)
        return row

    def works_for(self, repository: RepositoryRow) -> bool:
        return self.caller.role is Role.WORKER and self.has(Role.WORKER, repository)

    def repository_of(self, qualification: int) -> RepositoryRow:
        """Its logs may hold the code of prerequisites that its repository may no longer see."""
        query = select(RepositoryRow, QualificationRow.inputs).select_from(QualificationRow)
        query = query.join(PullRow).join(RepositoryRow).where(QualificationRow.id == qualification)
        with self.context.database.read() as session:
            row, inputs = session.execute(query).first() or (None, None)
            hidden = repositories.hidden(session, row, inputs.elsewhere) if row and inputs else []
        if row is None or not all(map(self.can_read, (row, *hidden))):
            raise NotFoundError(f"There is no qualification {qualification}.")
        return row
