"""The REFRESH task, which turns stale pulls into qualifications.

A webhook or a poll only marks a pull as stale. For each stale pull, this task

1. fetches its head into the mirror;
2. resolves its stack, which composes the baseline and the candidate;
3. freezes its inputs;
4. opens a qualification, unless the current one has equivalent inputs; and
5. sends ADVANCE, which continues in ``advance``.

It then handles the target branches that moved, and the approving reviews that arrived.

Git is slow, so it runs outside any write transaction. ``PullRow.stale`` counts events: if it has
changed by the time the result is written, the result is dropped and the pull stays stale.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName, log_failure, retry_delay
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Code
from stackqual.core.stack import Stack
from stackqual.db import intake, pulls, qualifications, repositories, reviews
from stackqual.db.columns import now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.qualifications import SERVICE, new_token
from stackqual.db.tables import PullRow, RepositoryRow, TargetRow
from stackqual.qualifications import merge_groups, requalification, review_approvals, status
from stackqual.qualifications.advance import requests_for, supersede
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.qualifications.requalification import requalify
from stackqual.stacks.change_ids import unpermitted_policy_changes, with_change_id
from stackqual.stacks.checkouts import Upstream
from stackqual.stacks.policies import read_policy
from stackqual.stacks.stored import StoredStacks

log = logging.getLogger(__name__)
_FIRST_PAUSE_SECONDS = 0.5


def refresh(context: Context) -> None:
    """Do the REFRESH task for every repository that needs it."""
    with context.database.read() as session:
        waiting = repositories_to_refresh(session)
    for repository in waiting:
        _RepositoryRefresh(context, repository).run()


def repositories_to_refresh(session: Session) -> list[RepositoryRow]:
    """The repositories with a stale pull, a moved target, a due requalification or a new review."""
    moved = select(TargetRow.repository_id).where(or_(_is_pushed_and_due(), TargetRow.unweighed))
    stale = select(PullRow.repository_id).where(*_is_stale_and_due())
    startable = select(PullRow.repository_id).where(*requalification.requalification_can_start())
    reviewed = review_approvals.pulls_with_new_reviews().with_only_columns(PullRow.repository_id)
    row = RepositoryRow
    waiting = or_(*(row.id.in_(ids) for ids in (moved, stale, startable, reviewed)))
    return list(session.scalars(select(row).where(~row.local, waiting)))


class _RepositoryRefresh:
    """One pass over a repository. It fetches each base branch at most once for its stale pulls."""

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
        requalification.start_requalifications(self.context, self.repository)
        for row in self._stale_pulls(PullRow.unfetched.is_(True)):
            with self._retrying_later(row):
                self._fetch(row)
        # Bases are fetched only from here on, so that none is older than the event that made a pull
        # stale. Merge groups come after pulls, because a group is made from its pulls' stacks.
        for which in (pulls.IS_PULL, ~pulls.IS_PULL):
            for row in self._stale_pulls(PullRow.unfetched.is_(False) & which):
                with self._retrying_later(row):
                    self._resolve(row)
        with self.database.read() as session:
            pushed = TargetRow.repository_id == self.repository.id, _is_pushed_and_due()
            branches = list(session.scalars(select(TargetRow.branch).where(*pushed)))
        for branch in branches:
            try:
                self._fetch_target(branch)
            except (StackqualError, MachineFaultError) as error:
                log_failure(log, self.repository.name, error)
                self._retry_target(branch)
        requalification.check_target_moves(self.context, self.repository)
        review_approvals.record_approvals(self.context, self.repository, self._stack_at)

    def _stale_pulls(self, condition: ColumnElement[bool]) -> list[PullRow]:
        with self.database.read() as session:
            return pulls.select_pulls(session, self.repository.id, condition, *_is_stale_and_due())

    @contextmanager
    def _retrying_later(self, seen: PullRow) -> Iterator[None]:
        """Record an error on its pull and schedule a retry, so that the other pulls continue."""
        try:
            yield
        except DatabaseFaultError:
            raise  # The pull is not to blame, so this does not count as an attempt.
        except Exception as error:
            log_failure(log, seen.pull.name, error)
            with self.database.write() as session:
                row = session.get_one(PullRow, seen.id)
                if status.is_withheld(row):
                    status.stop_resolving(row)
                    return
                row.problem = str(error)
                _back_off(row)
                if seen.pull.number is None and self.context.has_github:
                    # A merge group may be waiting for the group ahead of it, which a poll finds.
                    intake.poll_soon(session, self.repository.id)

    def _fetch(self, seen: PullRow) -> None:
        """Fetch the pull's revisions, and mark the pulls that depend on it as stale."""
        pull, url = pulls.with_history(seen), self.repository.url
        if pull.number is not None and not self.mirror.has_commit(pull.head):
            self.mirror.fetch_pull(url, pull.number)
        self.mirror.fetch_commits(url, pull.heads)
        if pull.state == "open" and not self.mirror.has_commit(pull.head):
            ref = f"refs/pull/{pull.number}/head" if pull.number else pull.head_branch
            raise MachineFaultError(f"{ref} does not contain commit {pull.head[:10]} yet.")
        patches = self.mirror.tip_patches(r.head for r in seen.revisions if r.tip_patch is None)
        with self.database.write() as session:
            row = session.get_one(PullRow, seen.id)
            for revision in row.revisions:
                revision.tip_patch = revision.tip_patch or patches.get(revision.head)
            row.unfetched = pulls.with_history(row).heads != pull.heads
            pulls.mark_above_stale(session, row)

    def _resolve(self, seen: PullRow) -> None:
        """Resolve the pull's stack, open its qualification, and clear its stale mark."""
        inputs = self._inputs(seen) if seen.state == "open" else None
        patches = self.mirror.tip_patches(inputs.stack.own_commits) if inputs else {}
        with self.database.write() as session:
            row = session.get_one(PullRow, seen.id)
            if row.stale != seen.stale:  # Another event arrived, so the pull stays stale.
                return
            if inputs and status.is_withheld(row):
                status.stop_resolving(row)
                return
            if inputs:
                pulls.set_links(session, row, inputs.stack, patches.values())
                if self._has_outdated_prerequisite(session, inputs.stack):
                    return
                _open_qualification(session, row, inputs, self.token)
            elif row.state == "merged":
                pulls.link_base(session, row)
            row.stale, row.tries, row.rerun, row.problem, row.retry_at = 0, 0, None, None, None
        self.context.send(TaskName.ADVANCE)

    def _inputs(self, row: PullRow) -> Inputs:
        path = self.repository.policy_path
        operator_file = read_policy(path) if path else None
        stack = self._stack(row, pulls.with_history(row))
        with self.database.read() as session:
            permission = reviews.own_policy_permission(session, stack.change)
            editors = (
                unpermitted_policy_changes(session, self.mirror, row, stack) if permission else ()
            )
        return freeze_inputs(
            self.context,
            stack,
            operator_file,
            served=True,
            permission=permission,
            policy_editors=editors,
            upstream=self.upstream,
        )

    def _stack_at(self, row: PullRow, head: str) -> Stack | None:
        """The pull's stack at a reviewed head that was never qualified, as after an import."""
        self.mirror.fetch_commits(self.repository.url, [head])
        if not self.mirror.has_commit(head):
            return None
        return self._stack(row, row.pull.model_copy(update={"head": head}))

    def _stack(self, row: PullRow, pull: Pull) -> Stack:
        if pull.number is None:
            stack = merge_groups.stack_of(self.mirror, pull, self._base_of(pull.base_branch))
        else:
            with self.database.read(patient=True) as session:  # Resolving may fetch a base.
                stacks = StoredStacks(
                    self.context, session, self.repository, self._base_of, self._tip_of
                )
                stack = stacks.resolve(pull)
        with self.database.read() as session:
            return with_change_id(session, self.mirror, row, stack)

    def _base_of(self, branch: str) -> str:
        return self.bases.get(branch) or self._fetch_target(branch)

    def _has_outdated_prerequisite(self, session: Session, stack: Stack) -> bool:
        """Whether a prerequisite was pushed to, or needs fetching, since the stack was resolved."""
        heads = {p.pull.removeprefix(stack.repo): p.head for p in stack.prerequisites}
        return any(
            row.pull.head != heads[row.key] or (row.unfetched and not row.tries)
            for row in pulls.select_pulls(session, self.repository.id, PullRow.key.in_(heads))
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
        """Retry a failed fetch later, or forget the branch if no pull depends on it.

        Until the branch is fetched, no qualification that depends on it counts as fresh.
        """
        with self.database.write() as session:
            target = session.get_one(TargetRow, (self.repository.id, branch))
            if requalification.is_target_of_open_pull(session, self.repository, branch):
                _back_off(target)
            else:
                session.delete(target)


def _open_qualification(session: Session, row: PullRow, inputs: Inputs, token: str) -> None:
    """Open a qualification, unless the current one is equivalent and no rerun was requested."""
    current = qualifications.latest(session, row.id)
    is_equivalent = current and not current.superseded and _equivalent(current.inputs, inputs)
    if is_equivalent and row.rerun is None:
        return
    started, begun = merge_groups.gates_to_start(inputs), frozenset[str]()
    named = frozenset[str]()
    if current:
        if is_equivalent or _same_candidate(current.inputs.stack, inputs.stack):
            started, begun = started | current.requests.started, current.requests.begun
            named = current.requests.named
        supersede(session, current, "a newer qualification took its place")
    requests = requests_for(inputs, token, row.rerun, started, named)
    requests = requests.model_copy(update={"begun": begun})
    qualifications.add(session, row, SERVICE, inputs, requests)
    if inputs.stack.number:
        pulls.record_own_change(session, row.id, inputs.stack)
        pulls.update_groups(session, row, current.inputs.stack if current else None, inputs.stack)
        # Check the reviews again: no webhook reports that a reviewer's access has changed.
        reviews.note_review(session, row.repository_id, inputs.stack.number)
    row.requalify_at = None
    _requalify_lower_layers(session, row.repository_id, inputs.stack)


def _requalify_lower_layers(session: Session, repository_id: int, stack: Stack) -> None:
    """Requalify the lower layers that were judged on another base.

    The stack's verdict needs every layer to be judged on the same base. A layer that is still
    running is allowed to finish first.
    """
    keys = [layer.pull.removeprefix(stack.repo) for layer in stack.layers[:-1]]
    for row in pulls.select_pulls(
        session, repository_id, PullRow.key.in_(keys), PullRow.state == "open"
    ):
        judged = qualifications.latest(session, row.id)
        if judged and judged.judgement.state.settled:
            theirs = judged.inputs.stack
            if theirs.target == stack.target and theirs.base != stack.base:
                requalify(row)


def _same_candidate(old: Stack, new: Stack) -> bool:
    """Whether both stacks have the same candidate tree, so that started gates stay started.

    That is so when a draft is marked as ready, or when a prerequisite lands.
    """
    return bool(old.candidate and new.candidate and old.candidate.tree == new.candidate.tree)


def _equivalent(old: Inputs, new: Inputs) -> bool:
    """Whether the inputs are the same, apart from the effects of a moved target.

    ``requalification`` decides whether such a move calls for a new qualification.
    """

    def significant(inputs: Inputs) -> object:
        stack = inputs.stack
        reasons = [(reason.code, reason.pulls) for reason in stack.reasons]
        unresolved = [note for note in stack.notes if note.code is Code.UNRESOLVED_DEPENDENCY]
        chain = stack.declared, unresolved, stack.prerequisites, stack.carried, stack.own_commits
        return (
            stack.head,
            stack.draft,
            stack.unresolved,
            stack.expectations,
            stack.outsiders,
            stack.target,
            chain,
            reasons,
            inputs.elsewhere,
            inputs.policy,
            inputs.own_policy,
            stack.change,
            stack.members,
        )

    if significant(old) != significant(new):
        return False
    if old.stack.base != new.stack.base:
        return True
    return (old.stack.candidate, old.stack.notes) == (new.stack.candidate, new.stack.notes)


def _is_stale_and_due() -> tuple[ColumnElement[bool], ...]:
    return PullRow.stale > 0, or_(PullRow.retry_at.is_(None), PullRow.retry_at <= now())


def _is_pushed_and_due() -> ColumnElement[bool]:
    row = TargetRow
    return and_(row.pushes > 0, or_(row.retry_at.is_(None), row.retry_at <= now()))


def _back_off(row: PullRow | TargetRow) -> None:
    row.retry_at = now() + retry_delay(row.tries, _FIRST_PAUSE_SECONDS)
    row.tries += 1
