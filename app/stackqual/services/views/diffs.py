"""The three diffs of a pull: its own change, one own commit, and one revision against another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.records import Record
from stackqual.git import diffs, replay
from stackqual.git.diffs import LARGE, Pair, Version
from stackqual.git.merges import Merge, apply_change
from stackqual.git.mirror import Mirror
from stackqual.services.context import Context
from stackqual.services.lookup import find_pull
from stackqual.services.views.layers import Layer, find_qualification, last_layer
from stackqual.services.views.own_changes import (
    OwnChange,
    Revision,
    named_commit,
    named_revision,
    own_change,
    revisions_of,
)
from stackqual.services.views.paging import Page, Window
from stackqual.store.tables import PullRow

Status = Literal["added", "deleted", "renamed", "modified", "unchanged"]


@dataclass(frozen=True)
class Choice:
    """A revision is named by its number or its head."""

    to: str = ""
    since: str = ""
    commit: str = ""


class OwnCommit(Record):
    id: str
    message: str
    author: str
    authored_at: datetime
    is_merge: bool


class ChangedFile(Record):
    path: str
    """Bytes outside UTF-8 are escaped. A name that then comes twice gets a number."""
    old_path: str | None
    status: Status
    old_mode: str | None
    mode: str | None
    """As git writes it: 120000 is a symbolic link and 160000 a submodule."""
    old_size: int | None
    size: int | None
    added: int | None
    removed: int | None
    """Null for a binary or large file."""
    large: bool
    conflict: bool
    """Git's merge failed here, so the old side is that merge's result, markers included."""


class DiffSummary(Record):
    to: Revision
    since: Revision | None
    commit: OwnCommit | None
    merge_base: str
    """Where the own change of ``to`` starts."""
    own_commits: tuple[str, ...]
    carried: tuple[str, ...]
    """Undeclared pulls whose commits the branch holds. They are left out."""
    estimated: bool
    """No qualification resolved a revision's stack, so its own change was worked out just now."""
    rebased: bool
    """The two revisions stand on different trees."""
    clean: bool
    """False if the old side comes from a merge that conflicts."""
    added: int
    removed: int
    files: Page[ChangedFile]


@dataclass(frozen=True)
class Diff:
    """It holds a mirror, and so stays in the thread that made it."""

    mirror: Mirror
    revisions: list[Revision]
    to: Revision
    own: OwnChange
    old: Merge
    since: Revision | None = None
    commit: OwnCommit | None = None
    estimated: bool = False
    rebased: bool = False

    @property
    def new(self) -> str:
        return self.commit.id if self.commit else self.to.head

    @cached_property
    def pairs(self) -> dict[str, Pair]:
        named: dict[str, Pair] = {}
        for pair in sorted(self._pairs(), key=lambda pair: pair.path.rpartition("/")[::2]):
            name, number = pair.path, 1
            while name in named:
                name = f"{pair.path} ({(number := number + 1)})"
            named[name] = pair
        return named

    @cached_property
    def counts(self) -> tuple[int, int]:
        counted = [pair.counts for pair in self.pairs.values() if pair.counts]
        return sum(added for added, _ in counted), sum(removed for _, removed in counted)

    def files(self, window: Window, containing: str = "") -> Page[ChangedFile]:
        names = [name for name in self.pairs if containing.lower() in name.lower()]
        some = [self.describe(name, self.pairs[name]) for name in window.part(names)]
        return window.holding(some, len(names))

    def find(self, path: str) -> tuple[str, Pair]:
        """By its name on either side. A file that is not changed can be read too."""
        if path in self.pairs:
            return path, self.pairs[path]
        for name, pair in self.pairs.items():
            if pair.old and pair.old.path == path:
                return name, pair
        if version := diffs.version_at(self.mirror, self.new, path):
            return path, Pair(version, version)
        raise NotFoundError(f"Neither this diff nor commit {self.new[:10]} has a file {path!r}.")

    def describe(self, name: str, pair: Pair) -> ChangedFile:
        old, new = pair.old, pair.new
        sides = [side for side in (old, new) if side]
        return ChangedFile(
            path=name,
            old_path=old.path if old else None,
            status=_status(old, new),
            old_mode=old.mode if old else None,
            mode=new.mode if new else None,
            old_size=old.size if old else None,
            size=new.size if new else None,
            added=pair.counts[0] if pair.counts else None,
            removed=pair.counts[1] if pair.counts else None,
            large=any(side.size > LARGE for side in sides),
            conflict=any(side.path in self.old.conflicts for side in sides),
        )

    def summary(self, window: Window, containing: str = "") -> DiffSummary:
        return DiffSummary(
            to=self.to,
            since=self.since,
            commit=self.commit,
            merge_base=self.own.ground,
            own_commits=self.own.commits,
            carried=self.own.carried,
            estimated=self.estimated,
            rebased=self.rebased,
            clean=self.old.clean,
            added=self.counts[0],
            removed=self.counts[1],
            files=self.files(window, containing),
        )

    def own_commit(self, id: str) -> OwnCommit:
        return OwnCommit(id=id, **vars(replay.described(self.mirror, id)))

    def _pairs(self) -> Iterator[Pair]:
        found = diffs.pairs(self.mirror, self.old.tree, self.mirror.tree_of(self.new))
        yield from found
        # A conflict over a binary or deleted file has no markers, and may leave no difference.
        listed = {side.path for pair in found for side in (pair.old, pair.new) if side}
        for path in set(self.old.conflicts) - listed:
            version = diffs.version_at(self.mirror, self.new, path) or diffs.absent(path)
            yield Pair(version, version)


def revisions(context: Context, repo: str, number: int, window: Window) -> Page[Revision]:
    with context.database.read() as session:
        found = revisions_of(session, find_pull(session, repo, number))[::-1]
    return window.holding(window.part(found), len(found))


def layer_of_pull(context: Context, repo: str, number: int) -> Layer:
    """A closed pull's revisions can be read though its last head was never qualified."""
    with context.database.read() as session:
        return last_layer(session, find_pull(session, repo, number))


def of_pull(context: Context, repo: str, number: int, choice: Choice) -> Diff:
    if choice.since and choice.commit:
        raise StackqualError("Ask for one commit or for the change since a revision, not both.")
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        mirror, every = context.mirror(pull.repository.name), revisions_of(session, pull)
        to = named_revision(every, choice.to or pull.pull.head)
        if choice.commit:
            # With no revision named, a link to a commit outlives the next push.
            others = [] if choice.to else [other for other in every[::-1] if other != to]
            return _of_commit(context, session, pull, every, [to, *others], choice.commit)
        diff = _own(context, session, pull, every, to)
        if not choice.since:
            return diff
        since = named_revision(every, choice.since)
        was, own = own_change(context, session, pull, since), diff.own
    return replace(
        diff,
        since=since,
        old=apply_change(mirror, own.ground, was.ground, was.head),
        estimated=own.estimated or was.estimated,
        rebased=mirror.tree_of(own.ground) != mirror.tree_of(was.ground),
    )


def of_qualification(context: Context, id: int, commit: str = "") -> Diff:
    with context.database.read() as session:
        row = find_qualification(session, id)
        pull = row.pull
        to = named_revision(revisions_of(session, pull), row.head)
        to = to.model_copy(update={"qualification": id, "verdict": row.judgement.verdict})
        if commit:
            return _of_commit(context, session, pull, [to], [to], commit)
        return _own(context, session, pull, [to], to)


def _own(
    context: Context, session: Session, pull: PullRow, every: list[Revision], to: Revision
) -> Diff:
    mirror, own = context.mirror(pull.repository.name), own_change(context, session, pull, to)
    return Diff(mirror, every, to, own, Merge(mirror.tree_of(own.ground)), estimated=own.estimated)


def _of_commit(
    context: Context,
    session: Session,
    pull: PullRow,
    every: list[Revision],
    among: list[Revision],
    name: str,
) -> Diff:
    for to in among:
        try:
            diff = _own(context, session, pull, every, to)
        except NotFoundError:
            if len(among) == 1:
                raise
            continue
        if commit := named_commit(diff.own.commits, name):
            old = replay.before(diff.mirror, commit)
            return replace(diff, commit=diff.own_commit(commit), old=old)
    whose = "this pull" if len(among) > 1 else f"revision {among[0].number}"
    raise NotFoundError(f"{name!r} is not an own commit of {whose}.")


def _status(old: Version | None, new: Version | None) -> Status:
    if old is None or new is None:
        return "deleted" if old else "added"
    if old.path != new.path:
        return "renamed"
    return "unchanged" if old == new else "modified"
