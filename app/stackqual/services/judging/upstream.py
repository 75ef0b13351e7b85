"""Where a repository's tags come from."""

from contextlib import suppress
from functools import cached_property

from stackqual.domain.errors import NotFoundError
from stackqual.git.tags import nearest_tag
from stackqual.services.context import Context
from stackqual.store import repositories


class Upstream:
    """It remembers each answer, so it serves one ``check`` or one refresh of the service."""

    def __init__(self, context: Context, repo: str, *, served: bool) -> None:
        self.mirror = context.mirror(repo)
        with context.database.read() as session:
            local = None if served else repositories.find(session, repo, local=True)
            self._row = local or repositories.find(session, repo)
        self._versions: dict[str, str | None] = {}

    def version(self, commit: str) -> str | None:
        if commit not in self._versions:
            self._versions[commit] = nearest_tag(self.mirror, commit, self._tags)
        return self._versions[commit]

    @cached_property
    def _tags(self) -> dict[str, str]:
        with suppress(NotFoundError):
            return self.mirror.remote(self._row.url).tags() if self._row else {}
        return {}
