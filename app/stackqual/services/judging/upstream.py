"""Where a repository's tags, submodules and Git LFS content come from, and with whose access."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from stackqual.domain.errors import NotFoundError
from stackqual.git import trees
from stackqual.git.clone import Clone
from stackqual.git.environment import Connection
from stackqual.git.expansion import Expanded, Expander
from stackqual.git.history import holds
from stackqual.git.incomplete_clone import completed
from stackqual.git.remote import Address
from stackqual.git.submodules import LocalCopy, absolute_url, read_gitmodules
from stackqual.git.tags import version_tags
from stackqual.github.addresses import origin, repository_at, web_url
from stackqual.services.context import Context
from stackqual.store import repositories

_ANONYMOUS = Connection(anonymous=True, indirect=True)


class Upstream:
    """It remembers each answer, so it serves one ``check`` or one refresh of the service."""

    def __init__(self, context: Context, repo: str, *, served: bool) -> None:
        self._context, self.mirror = context, context.mirror(repo)
        with context.database.read() as session:
            local = None if served else repositories.find(session, repo, local=True)
            self._row = local or repositories.find(session, repo)
        self._versions: dict[str, str | None] = {}
        self._expanders: dict[tuple[bool, bool], Expander] = {}

    def version(self, commit: str) -> str | None:
        if commit not in self._versions:
            self._versions[commit] = version_tags(self.mirror, commit, self._tags)
        return self._versions[commit]

    def expand(
        self, tree: str, base: str, skip: tuple[str, ...] = (), *, approved: bool = True
    ) -> Expanded:
        """The tree as it is checked out. ``base`` is the commit whose URLs are trusted.

        Nothing is fetched from a pull's own URL until its code is ``approved`` to run.
        """
        if (key := (approved, self._is_on_default_branch(base))) not in self._expanders:
            clone, url = self._clone, self._row.url if self._row else ""
            self._expanders[key] = Expander(
                self.mirror,
                clone.upstream_url if clone else url,
                clone.local_copy() if clone else LocalCopy(),
                partial(self._locate, approved=approved, on_default=key[1]),
            )
        return self._expanders[key].expand(tree, self.mirror.tree_of(base), skip)

    def _locate(
        self, url: str, trusted: bool, *, approved: bool, on_default: bool
    ) -> Address | None:
        web = web_url(self._context.settings)
        name = repository_at(url, web)
        if not trusted:
            # A public repository on GitHub is all that a pull's author could be sure to read.
            public = Address(f"{web}/{name}.git", connection=_ANONYMOUS)
            return public if name and approved else None
        if self._row is None:
            return None
        logins = partial(self._context.login, name or self._row.name)
        if self._row.local:
            settings = self._clone.settings if self._clone else ()
            return Address(url, logins, Connection(settings, indirect=True, files=True))
        if url == self._row.url:
            return Address(url, partial(self._context.login, self._row.name))
        if self._context.github and (name or origin(url) == web):
            # The service has a token and no SSH key.
            url = url if origin(url) == web else f"{web}/{name}.git"
            if not (name and self._may_read(name, on_default)):
                return Address(url, connection=_ANONYMOUS)
        is_here = Address(self._row.url).folder is not None
        return Address(url, logins, Connection(indirect=True, files=is_here))

    def _may_read(self, name: str, on_default: bool) -> bool:
        """The service's token must not bring private code into logs that more people can read."""
        assert self._row is not None
        with self._context.database.read() as session:
            other = repositories.find(session, name)
        if repositories.is_shared(name, self._row) or (
            other and repositories.sees(self._row, other)
        ):
            return True
        # Any writer can push a branch that names a repository, and open a pull into that branch.
        return repositories.is_sibling(name, self._row) and (
            on_default or name.lower() in self._named_by_default_branch
        )

    def _is_on_default_branch(self, base: str) -> bool:
        """It matters only where the service's token could fetch a private submodule."""
        if not (self._context.github and self._row and self._row.private):
            return False
        has_submodules = trees.has_path(self.mirror, self.mirror.tree_of(base), ".gitmodules")
        return has_submodules and holds(self.mirror.path, self._default_tip, base)

    @cached_property
    def _default_tip(self) -> str:
        assert self._row is not None
        with self._context.database.read() as session:
            known = repositories.target(session, self._row.id, self._row.default_branch)
        if known and not known.pushes:
            return known.commit
        return self.mirror.fetch_branch(self._row.url, self._row.default_branch)

    @cached_property
    def _named_by_default_branch(self) -> set[str]:
        assert self._row is not None
        _, urls = read_gitmodules(self.mirror, self.mirror.tree_of(self._default_tip))
        web = web_url(self._context.settings)
        names = (repository_at(absolute_url(url, self._row.url), web) for url in urls)
        return {name.lower() for name in names if name}

    @cached_property
    def _clone(self) -> Clone | None:
        with suppress(NotFoundError):  # It may have been moved since it was checked.
            if self._row and self._row.local:
                logins = partial(self._context.login, self._row.name)
                return completed(Clone(Path(self._row.url)), self.mirror, logins)
        return None

    @cached_property
    def _tags(self) -> dict[str, str]:
        with suppress(NotFoundError):
            if self._clone:
                return self._clone.tags(self.mirror)
            return self.mirror.remote(self._row.url).tags() if self._row else {}
        return {}
