"""The service's context, and the roles that people have through GitHub."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING

from stackqual.context import Context
from stackqual.core.errors import StackqualError
from stackqual.core.roles import Role
from stackqual.db.columns import now
from stackqual.db.tables import PermissionRow, RepositoryRow
from stackqual.git.program import Login
from stackqual.settings import Settings, origin

if TYPE_CHECKING:
    from stackqual.github.client import GitHub


ROLE_CACHE_TIME = timedelta(minutes=1)
"""How long a person's role is cached."""
_LOGIN = re.compile(r"[\w-]{1,100}(\[bot\])?", re.ASCII)


class ServiceContext(Context):
    """A ``Context`` with the GitHub client. Code that never uses the client takes a ``Context``."""

    def __init__(self, settings: Settings, *, worker: bool = False) -> None:
        super().__init__(settings, worker=worker)
        self.github: GitHub | None = None
        """The client. It is None without credentials, and on a fleet's worker."""
        has_credentials = (
            settings.github_token or settings.github_app_id or settings.github_private_key_file
        )
        if has_credentials and not worker:
            from stackqual.github import client  # httpx is slow to import.

            try:
                self.github = client.GitHub(settings)
            except StackqualError:
                self.database.close()
                raise

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self.github:
            self.github.close()

    @property
    def has_github(self) -> bool:
        return self.github is not None

    def login(self, repo: str, url: str, refused: str | None) -> Login | None:
        if self.github is None or origin(url) != self.github.web_url:
            return None
        return Login(self.github.web_url, self.github.token(repo, refused))

    def can_write(self, repository: RepositoryRow, login: str, *, fresh: bool = False) -> bool:
        role = role_of(self, repository, login, fresh=fresh)
        return role is not None and role.includes(Role.REVIEWER)


def role_of(
    context: ServiceContext, repository: RepositoryRow, login: str, *, fresh: bool = False
) -> Role | None:
    """Returns a person's role, or None if they have no access or there are no credentials.

    ``fresh`` bypasses the cache. Raises GitHubError if GitHub must be asked and is down.
    """
    if context.github is None or not _LOGIN.fullmatch(login):
        return None
    key = repository.id, login.lower()
    with context.database.read() as session:
        cached = session.get(PermissionRow, key)
    if cached and not fresh and now() - cached.asked_at < ROLE_CACHE_TIME:
        return Role(cached.role) if cached.role else None
    asked_at = now()
    role = context.github.role(repository.name, login)
    with context.database.write() as session:
        session.merge(
            PermissionRow(repository_id=key[0], login=key[1], role=role, asked_at=asked_at)
        )
    return role
