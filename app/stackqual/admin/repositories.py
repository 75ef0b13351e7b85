"""Registers repositories, shares private ones with each other, and lists them and their pulls."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.errors import GitHubError, NotFoundError, PolicyError, StackqualError
from stackqual.core.facts import Rerun
from stackqual.core.merge_blockers import MergeBlocker
from stackqual.core.pulls import PullState, check_repo_name
from stackqual.core.reasons import Actor
from stackqual.core.records import Record
from stackqual.core.reports import State, Verdict
from stackqual.core.roles import OPERATOR
from stackqual.db import audit, intake, repositories
from stackqual.db.columns import now
from stackqual.db.lookup import find_repository
from stackqual.db.paging import Page, Window, count
from stackqual.db.pulls import mark_cross_repository_stale, mark_open_stale
from stackqual.db.tables import PullRow, RepositoryRow
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, without_credentials
from stackqual.github.context import ServiceContext
from stackqual.qualifications.inbox import PullFilter
from stackqual.qualifications.layers import layer_or_placeholder
from stackqual.qualifications.summaries import listed_pulls
from stackqual.stacks.policies import read_policy


class Repository(Record):
    name: str
    url: str
    """The URL, without its credentials."""
    default_branch: str
    local: bool
    """Whether the repository was stored by ``stackqual check``, and not registered."""
    private: bool

    @classmethod
    def of(cls, row: RepositoryRow) -> Self:
        # The query can contain a token too.
        url = without_credentials(row.url).partition("?")[0]
        return cls(
            name=row.name,
            url=url,
            default_branch=row.default_branch,
            local=row.local,
            private=row.private,
        )


class RegisteredRepository(Record):
    """A registered repository, with the details that only the operator sees."""

    name: str
    url: str
    """The URL, without its credentials."""
    default_branch: str
    private: bool
    policy: str | None
    """The operator's policy file, if one replaces the policy on the target."""
    may_read: tuple[str, ...]
    """The private repositories that are shared with this one."""


class QualificationSummary(Record):
    id: int | None
    state: State
    verdict: Verdict | None
    stack_verdict: Verdict | None
    ready: bool
    fresh: bool


class PullSummary(Record):
    number: int | None
    """Null for a local branch or a merge group."""
    merge_group: bool
    title: str
    author: str
    state: PullState
    draft: bool
    base_branch: str
    head_branch: str
    head: str
    merge_blockers: tuple[MergeBlocker, ...]
    """Everything that keeps the pull from being ready. The first blocker's actor acts next."""
    turn: Actor
    """Who acts next."""
    qualification: QualificationSummary | None
    """Null if the pull's current head was never qualified."""


def register(
    context: ServiceContext,
    name: str,
    url: str,
    policy: Path | None = None,
    *,
    private: bool | None = None,
    by: str = "operator",
) -> RepositoryRow:
    """Adds a repository, or changes its URL and policy.

    ``private=True`` keeps the repository private whatever GitHub says. If the service has
    credentials, only GitHub can make it public.
    """
    if os.path.exists(url):
        url = str(Path(url).resolve())
    if policy and (error := read_policy(policy).error):
        raise PolicyError(error)
    try:
        default_branch = _default_branch(context.mirror(name), url)
    except GitError as error:
        raise StackqualError(f"The repository cannot be reached: {error}") from error
    policy_path = str(policy.resolve()) if policy else None
    private_on_github = True  # This is the safe assumption if GitHub does not answer.
    if context.github:
        with suppress(GitHubError):
            private_on_github = context.github.repository(name).private
    with context.database.write() as session:
        before = repositories.find(session, name)
        if before and (policy or (before.url, before.policy_path) != (url, None)):
            session.execute(
                update(PullRow)
                .where(PullRow.repository_id == before.id, PullRow.state == "open")
                .values(stale=PullRow.stale + 1, rerun=Rerun(), tries=0, retry_at=None)
            )
        row = repositories.save(
            session,
            name,
            local=False,
            url=url,
            default_branch=default_branch,
            policy_path=policy_path,
        )
        poll, was_private = intake.lock_poll(session, row.id), row.private
        poll.round_at, poll.paused_until, poll.tries = now(), None, 0
        if private is not None:
            poll.kept_private = private
        if context.github:
            # Only polling makes a private repository public, because polling notices whether a
            # delivery has overtaken its read.
            row.private = poll.kept_private or private_on_github or bool(before and before.private)
        elif private is not None:
            row.private = private
        if before and row.private != was_private:
            mark_cross_repository_stale(session, row)
        audit.record(session, by, "register", row.name, without_credentials(url).partition("?")[0])
    context.send(TaskName.REFRESH)
    context.send(TaskName.RECONCILE)
    return row


def share(context: Context, name: str, reader: str) -> None:
    """Lets the private repository ``reader``, and so everyone who can read it, see ``name``'s code.

    ``name`` need not be registered, since it may be a submodule's repository.
    """
    key = check_repo_name(name).lower()
    with context.database.write() as session:
        row = repositories.registered(session, reader)
        if not row.private:
            raise StackqualError(f"{row.name} is public, so everyone would see the code of {name}.")
        if key not in (row.may_read or ()):
            row.may_read = sorted([*(row.may_read or ()), key])
            mark_open_stale(session, row)
            audit.record(session, OPERATOR.actor, "share", row.name, name)
    context.send(TaskName.REFRESH)


def unshare(context: Context, name: str, reader: str) -> None:
    with context.database.write() as session:
        row = repositories.registered(session, reader)
        if name.lower() not in (shared := row.may_read or []):
            raise NotFoundError(f"{name} is not shared with {row.name}; see `stackqual repo list`.")
        row.may_read = [key for key in shared if key != name.lower()] or None
        mark_open_stale(session, row)
        audit.record(session, OPERATOR.actor, "unshare", row.name, name)
    context.send(TaskName.REFRESH)


def is_registered(context: Context, name: str) -> bool:
    with context.database.read() as session:
        return repositories.find(session, name) is not None


def operators_policy(context: Context, repo: str) -> Path | None:
    with context.database.read() as session:
        row = repositories.find(session, repo)
        return Path(row.policy_path) if row and row.policy_path else None


def list_registered(context: Context) -> list[RegisteredRepository]:
    query = select(RepositoryRow).filter_by(local=False).order_by(RepositoryRow.key)
    with context.database.read() as session:
        return [
            RegisteredRepository(
                name=row.name,
                url=Repository.of(row).url,
                default_branch=row.default_branch,
                private=row.private,
                policy=row.policy_path,
                may_read=tuple(row.may_read or ()),
            )
            for row in session.scalars(query)
        ]


def list_repositories(context: Context, readable: list[int], window: Window) -> Page[Repository]:
    """Lists the repositories whose ids are in ``readable``, starting with the registered ones."""
    query = select(RepositoryRow).order_by(RepositoryRow.local, RepositoryRow.key)
    query = query.where(RepositoryRow.id.in_(readable))
    with context.database.read() as session:
        found = [Repository.of(row) for row in session.scalars(window.cut(query))]
        return window.page_of(found, count(session, query))


def list_pulls(
    context: Context, repo: str, filters: PullFilter, window: Window
) -> Page[PullSummary]:
    """Lists the pulls of a repository that match the filter, newest first."""
    with context.database.read() as session:
        repository, state = find_repository(session, repo).id, filters.in_state
        if filters.narrows:
            ids = [
                one.id for one in listed_pulls(session, [repository], state) if filters.admits(one)
            ]
            shown, total = window.part(ids[::-1]), len(ids)
        else:
            query = select(PullRow.id).filter_by(repository_id=repository)
            query = query.filter_by(state=state) if state else query
            shown = list(session.scalars(window.cut(query.order_by(PullRow.id.desc()))))
            total = count(session, query)
        return window.page_of([_summary(session, id) for id in shown], total)


def _default_branch(mirror: Mirror, url: str) -> str:
    try:
        return mirror.default_branch(url)
    except NotFoundError:
        # A bare repository's HEAD often names a branch that was never pushed.
        with suppress(NotFoundError):
            mirror.fetch_branch(url, "main")
            return "main"
        raise


def _summary(session: Session, id: int) -> PullSummary:
    layer = layer_or_placeholder(session, session.get_one(PullRow, id))
    found = layer.document
    is_current = found.head == layer.pull.head and (found.id or not layer.superseded)
    return PullSummary(
        **dict(layer.pull),
        merge_group=layer.is_merge_group,
        merge_blockers=found.merge_blockers,
        turn=layer.next_actor,
        qualification=QualificationSummary.model_validate(found, from_attributes=True)
        if is_current
        else None,
    )
