"""For each pull that an event touched: fetch it, resolve its stack and open its qualification.

Git is slow, so it runs outside any write. A pull stays stale if another event came meanwhile.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import Pull
from stackqual.domain.stack import Stack
from stackqual.services.context import Context, TaskName
from stackqual.services.events import withholding
from stackqual.services.judging import requalification
from stackqual.services.judging.advance import new_token
from stackqual.services.judging.inputs import freeze
from stackqual.services.judging.opening import open_qualification
from stackqual.services.judging.policies import read_policy
from stackqual.services.judging.upstream import Upstream
from stackqual.services.retries import log_failure, pause
from stackqual.services.reviews import review_approvals
from stackqual.services.stacks import merge_groups
from stackqual.services.stacks.own_changes import meddlers, named
from stackqual.services.stacks.stored_stacks import StoredStacks
from stackqual.store import (
    decisions,
    polls,
    pulls,
    repositories,
)
from stackqual.store.columns import now
from stackqual.store.database import DatabaseFaultError
from stackqual.store.tables import PullRow, RepositoryRow, TargetRow

log = logging.getLogger(__name__)
_FIRST_PAUSE_SECONDS = 0.5


def due(session: Session) -> list[RepositoryRow]:
    moved = select(TargetRow.repository_id).where(or_(_is_pushed(), TargetRow.unweighed))
    stale = select(PullRow.repository_id).where(*_is_due())
    ripe = select(PullRow.repository_id).where(*requalification.is_ripe())
    reviewed = review_approvals.due().with_only_columns(PullRow.repository_id)
    row = RepositoryRow
    waiting = or_(*(row.id.in_(ids) for ids in (moved, stale, ripe, reviewed)))
    return list(session.scalars(select(row).where(~row.local, waiting)))


def refresh(context: Context) -> None:
    with context.database.read() as session:
        waiting = due(session)
    for repository in waiting:
        _Refresh(context, repository).run()


def _is_due() -> tuple[ColumnElement[bool], ...]:
    return PullRow.stale > 0, or_(PullRow.retry_at.is_(None), PullRow.retry_at <= now())


def _is_pushed() -> ColumnElement[bool]:
    row = TargetRow
    return and_(row.pushes > 0, or_(row.retry_at.is_(None), row.retry_at <= now()))


def _put_off(row: PullRow | TargetRow) -> None:
    row.retry_at = now() + pause(row.tries, _FIRST_PAUSE_SECONDS)
    row.tries += 1


class _Refresh:
    def __init__(self, context: Context, repository: RepositoryRow) -> None:
        self.context = context
        self.database = context.database
        self.repository = repository
        self.mirror = context.mirror(repository.name)
        self.upstream = Upstream(context, repository.name, served=True)
        self.token = new_token()
        self.bases: dict[str, str] = {}
        self._tip_of = cache(partial(self.mirror.fetch_branch, repository.url))

    def run(self) -> None:
        requalification.start_ripe(self.context, self.repository)
        for row in self._due(PullRow.unfetched.is_(True)):
            with self._retrying(row):
                self._fetch(row)
        # Bases are fetched only from here on, so that none is older than an event it serves.
        for kind in (pulls.IS_PULL, ~pulls.IS_PULL):  # A group is made of its pulls' stacks.
            for row in self._due(PullRow.unfetched.is_(False) & kind):
                with self._retrying(row):
                    self._resolve(row)
        with self.database.read() as session:
            pushed = TargetRow.repository_id == self.repository.id, _is_pushed()
            branches = list(session.scalars(select(TargetRow.branch).where(*pushed)))
        for branch in branches:
            try:
                self._fetch_target(branch)
            except (StackqualError, MachineFaultError) as error:
                log_failure(log, self.repository.name, error)
                self._retry_target(branch)
        requalification.weigh_moves(self.context, self.repository)
        review_approvals.weigh(self.context, self.repository, self._stack_at)

    def _due(self, condition: ColumnElement[bool]) -> list[PullRow]:
        with self.database.read() as session:
            return pulls.every(session, self.repository.id, condition, *_is_due())

    @contextmanager
    def _retrying(self, seen: PullRow) -> Iterator[None]:
        try:
            yield
        except DatabaseFaultError:
            raise  # It is no try of this pull's.
        except Exception as error:
            log_failure(log, seen.pull.name, error)
            with self.database.write() as session:
                row = session.get_one(PullRow, seen.id)
                if withholding.is_withheld(row):
                    withholding.put_aside(row)
                    return
                row.problem = str(error)
                _put_off(row)
                if seen.pull.number is None and self.context.github:
                    polls.look_soon(session, self.repository.id)  # For the group ahead of it.

    def _fetch(self, seen: PullRow) -> None:
        pull, url = pulls.with_history(seen), self.repository.url
        if pull.number is not None and not self.mirror.has_commit(pull.head):
            self.mirror.fetch_pull(url, pull.number)
        self.mirror.fetch_commits(url, pull.heads)
        if pull.state == "open" and not self.mirror.has_commit(pull.head):
            ref = f"refs/pull/{pull.number}/head" if pull.number else pull.head_branch
            raise MachineFaultError(f"{ref} does not hold commit {pull.head[:10]} yet.")
        patches = self.mirror.tip_patches(r.head for r in seen.revisions if r.tip_patch is None)
        with self.database.write() as session:
            row = session.get_one(PullRow, seen.id)
            for revision in row.revisions:
                revision.tip_patch = revision.tip_patch or patches.get(revision.head)
            row.unfetched = pulls.with_history(row).heads != pull.heads
            pulls.mark_above_stale(session, row)

    def _resolve(self, seen: PullRow) -> None:
        inputs = self._inputs(seen) if seen.state == "open" else None
        patches = self.mirror.tip_patches(inputs.stack.own_commits) if inputs else {}
        with self.database.write() as session:
            row = session.get_one(PullRow, seen.id)
            if row.stale != seen.stale:
                return
            if inputs and withholding.is_withheld(row):
                withholding.put_aside(row)
                return
            if inputs:
                pulls.set_links(session, row, inputs.stack, patches.values())
                if self._overtaken(session, inputs.stack):
                    return
                open_qualification(session, row, inputs, self.token)
            elif row.state == "merged":
                pulls.link_base(session, row)
            row.stale, row.tries, row.rerun, row.problem, row.retry_at = 0, 0, None, None, None
        self.context.send(TaskName.ADVANCE)

    def _inputs(self, row: PullRow) -> Inputs:
        path = self.repository.policy_path
        operators = read_policy(path) if path else None
        stack = self._stack(row, pulls.with_history(row))
        with self.database.read() as session:
            leave = decisions.leave(session, stack.change)
            unallowed = meddlers(session, self.mirror, row, stack) if leave else ()
        return freeze(
            self.context,
            stack,
            operators,
            served=True,
            leave=leave,
            meddlers=unallowed,
            upstream=self.upstream,
        )

    def _stack_at(self, row: PullRow, head: str) -> Stack | None:
        """For a review of a revision that was never qualified, as at an import."""
        self.mirror.fetch_commits(self.repository.url, [head])
        if not self.mirror.has_commit(head):
            return None
        return self._stack(row, row.pull.model_copy(update={"head": head}))

    def _stack(self, row: PullRow, pull: Pull) -> Stack:
        if pull.number is None:
            stack = merge_groups.stack_of(self.mirror, pull, self._base_of(pull.base_branch))
        else:
            with self.database.read(patient=True) as session:  # It may fetch a base.
                stacks = StoredStacks(
                    self.context, session, self.repository, self._base_of, self._tip_of
                )
                stack = stacks.resolve(pull)
        with self.database.read() as session:
            return named(session, self.mirror, row, stack)

    def _base_of(self, branch: str) -> str:
        return self.bases.get(branch) or self._fetch_target(branch)

    def _overtaken(self, session: Session, stack: Stack) -> bool:
        """Whether a prerequisite was pushed to, or is still to be fetched, since it was read."""
        keys = {p.pull.removeprefix(stack.repo): p.head for p in stack.prerequisites}
        return any(
            row.pull.head != keys[row.key] or (row.unfetched and not row.tries)
            for row in pulls.every(session, self.repository.id, PullRow.key.in_(keys))
        )

    def _fetch_target(self, branch: str) -> str:
        with self.database.read() as session:
            target = repositories.target(session, self.repository.id, branch)
        commit = self.bases[branch] = self.mirror.fetch_branch(self.repository.url, branch)
        with self.database.write() as session:
            pushes = target.pushes if target else 0
            repositories.set_target(session, self.repository.id, branch, commit, pushes)
        return commit

    def _retry_target(self, branch: str) -> None:
        """Until it is fetched, nothing that rests on the branch counts as fresh."""
        with self.database.write() as session:
            target = session.get_one(TargetRow, (self.repository.id, branch))
            if requalification.rests_on(session, self.repository, branch):
                _put_off(target)
            else:
                session.delete(target)
