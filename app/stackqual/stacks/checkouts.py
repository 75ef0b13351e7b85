"""Gives each side of a stack the tags, submodules and Git LFS content that a checkout would have.

This module decides where they are fetched from, and with whose credentials.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from stackqual.context import Context
from stackqual.core.errors import NotFoundError
from stackqual.core.patterns import path_matcher
from stackqual.core.policy import Policy
from stackqual.core.reasons import Reason
from stackqual.core.stack import Change, Stack
from stackqual.db import repositories
from stackqual.git import expansion
from stackqual.git.checkout import differently_converted
from stackqual.git.clone import Clone, with_full_history
from stackqual.git.compose import compose
from stackqual.git.diffs import difference
from stackqual.git.expansion import Expanded, Expander, UnavailableError
from stackqual.git.history import has_ancestor, version_tags
from stackqual.git.program import Connection
from stackqual.git.remote import Address
from stackqual.git.submodules import LocalCopy, absolute_url, read_gitmodules
from stackqual.git.trees import has_path
from stackqual.settings import origin, repository_at, web_url

_ANONYMOUS = Connection(anonymous=True, indirect=True)


class Upstream:
    """The source of a repository's tags, submodules and Git LFS content.

    It caches every answer, so use it for just one ``check`` or one refresh of the service.
    """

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
        """Expand the tree as a checkout would. Only the URLs in the commit ``base`` are trusted.

        Nothing is fetched from a URL that only the pull names until its code is ``approved`` to
        run.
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
        """Choose the URL and the credentials for fetching a repository. None means "do not try"."""
        web = web_url(self._context.settings)
        name = repository_at(url, web)
        if not trusted:
            # The only kind of repository that a pull's author can certainly read is a public one on
            # GitHub.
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
        if self._context.has_github and (name or origin(url) == web):
            # Use the web URL, because the service has a token but no SSH key.
            url = url if origin(url) == web else f"{web}/{name}.git"
            if not (name and self._may_read(name, on_default)):
                return Address(url, connection=_ANONYMOUS)
        is_local = Address(self._row.url).folder is not None
        return Address(url, logins, Connection(indirect=True, files=is_local))

    def _may_read(self, name: str, on_default: bool) -> bool:
        """Whether the service may use its token to fetch the named repository.

        The token must not bring private code into logs that more people can read.
        """
        assert self._row is not None
        with self._context.database.read() as session:
            other = repositories.find(session, name)
        if repositories.is_shared(name, self._row) or (
            other and repositories.may_read(self._row, other)
        ):
            return True
        # Trust only the default branch here. Anyone with write access can push another branch that
        # names a repository, and open a pull into it.
        return repositories.is_sibling(name, self._row) and (
            on_default or name.lower() in self._named_by_default_branch
        )

    def _is_on_default_branch(self, base: str) -> bool:
        """Whether the default branch contains ``base``.

        This matters only if the service's token could fetch a private submodule. In every other
        case the answer is False, which saves a fetch.
        """
        if not (self._context.has_github and self._row and self._row.private):
            return False
        has_submodules = has_path(self.mirror, self.mirror.tree_of(base), ".gitmodules")
        return has_submodules and has_ancestor(self.mirror.path, self._default_tip, base)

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
        with suppress(NotFoundError):  # The clone may have moved since it was checked.
            if self._row and self._row.local:
                logins = partial(self._context.login, self._row.name)
                return with_full_history(Clone(Path(self._row.url)), self.mirror, logins)
        return None

    @cached_property
    def _tags(self) -> dict[str, str]:
        with suppress(NotFoundError):
            if self._clone:
                return self._clone.tags(self.mirror)
            return self.mirror.remote(self._row.url).tags() if self._row else {}
        return {}


@dataclass(frozen=True)
class CheckedOut:
    stack: Stack
    """The stack, with the changes, reasons and notes that its submodules add."""
    trees: dict[str, str] = field(default_factory=dict)
    """The expanded tree for the target's tree and for each side's tree."""


def check_out(upstream: Upstream, stack: Stack, policy: Policy) -> CheckedOut:
    """Expand the target's tree, the baseline and the candidate."""
    mirror, skip = upstream.mirror, policy.skip_checkout or ()
    sides = [side.tree for side in (stack.baseline, stack.candidate) if side]
    approved = all(outsider.approved_by for outsider in stack.outsiders)
    trees: dict[str, str] = {}
    try:
        for tree in (mirror.tree_of(stack.base), *sides):
            expanded = upstream.expand(tree, stack.base, skip, approved=approved)
            trees[tree] = expanded.tree
    except UnavailableError as error:
        return CheckedOut(without_candidate(stack, error.reasons), trees)
    if stack.baseline is None or stack.candidate is None:
        return CheckedOut(stack, trees)

    changed = difference(mirror, trees[stack.baseline.tree], expanded.tree)
    unseen = [path for path in changed.submodules if not (skip and path_matcher(skip)(path))]
    reasons = [expansion.unseen_submodule_change(unseen)] if unseen else []
    notes = [expansion.unconfirmed_urls(expanded.unconfirmed)] if expanded.unconfirmed else []
    files = list(changed.changes)
    if any(map(_is_attributes, changed.paths)):
        converted = differently_converted(mirror, trees[stack.baseline.tree], expanded.tree)
        files += [Change(path=path, status="modified") for path in converted]
    update = {
        "changes": _with_inner_changes(stack.changes, files),
        # A stored stack already has these reasons and notes, so drop the duplicates.
        "reasons": tuple(dict.fromkeys([*stack.reasons, *reasons])),
        "notes": tuple(dict.fromkeys([*stack.notes, *notes])),
    }
    return CheckedOut(stack.model_copy(update=update), trees)


def lower_layers(upstream: Upstream, stack: Stack, policy: Policy) -> list[str | None]:
    """The expanded trees that lead up to the baseline, starting with the target's.

    An entry is None if that tree cannot be composed or expanded.
    """
    approved = all(outsider.approved_by for outsider in stack.outsiders)
    trees: list[str | None] = [None] * (len(stack.layers) - 1)
    steps = compose(upstream.mirror, stack.base, stack.layers[:-2]).steps
    for depth, step in enumerate(steps[: len(trees)]):
        # A later layer may fix a submodule that is unavailable in this one.
        with suppress(UnavailableError):
            skip = policy.skip_checkout or ()
            trees[depth] = upstream.expand(step.tree, stack.base, skip, approved=approved).tree
    return trees


def without_candidate(stack: Stack, reasons: Sequence[Reason]) -> Stack:
    """The stack without its baseline and candidate, so that no gate runs.

    A gate could pass or fail merely because part of the tree is missing.
    """
    update = {"baseline": None, "candidate": None, "reasons": (*reasons, *stack.reasons)}
    return stack.model_copy(update=update)


def _with_inner_changes(own: Sequence[Change], checked_out: Sequence[Change]) -> tuple[Change, ...]:
    """Attach each file that differs only in the checkout to the change that causes it.

    The cause is the submodule that contains the file, or else an attribute file.
    """
    paths, inside = {change.path for change in own}, defaultdict(list)
    attributes = min(filter(_is_attributes, paths), default="")
    for change in checked_out:
        if (folder := change.path) not in paths:
            while folder and folder not in paths:
                folder = folder.rpartition("/")[0]
            inside[folder or attributes].append(change)
    return tuple(
        change.model_copy(update={"inside": tuple(inside[change.path])})
        if change.path in inside
        else change
        for change in own
    )


def _is_attributes(path: str) -> bool:
    return path.rpartition("/")[2] == ".gitattributes"
