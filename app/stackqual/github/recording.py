"""Stores the pulls, comments and reviews that GitHub reports, whether delivered or read.

Versions arrive late, twice and in any order, and GitHub's times have whole seconds. Each function
here therefore decides whether its version is newer than the stored one. Within one second, a read
wins over a delivery, unless a delivery arrived while the read was under way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.pulls import Comment, Pull, listed_trunk
from stackqual.db import audit, intake, pulls, qualifications, repositories, reviews
from stackqual.db.tables import (
    CommandRow,
    CommentRow,
    PullPollRow,
    PullRow,
    RepositoryRow,
    ReviewCommentRow,
    ReviewRow,
    ThreadRow,
)
from stackqual.github import finding_import
from stackqual.github.command_syntax import command_lines
from stackqual.github.payloads import (
    IssueComment,
    IssueCommentEvent,
    PullRequest,
    PullRequestEvent,
    RepositoryPayload,
    ReviewCommentPayload,
    ReviewingEvent,
    ReviewPayload,
    ThreadEvent,
)
from stackqual.qualifications import status
from stackqual.qualifications.advance import supersede
from stackqual.stacks.declarations.reader import (
    declared_by,
    listed_with,
    unresolved_mentions,
    with_comments,
)

_NO_COMMIT = "0" * 40


@dataclass(frozen=True)
class ApiRead:
    """The source of a version that was read from the API. A delivery's source is its event."""

    pull_request: PullRequest
    overtaken: bool
    """Whether a delivery about the pull arrived during the read, and so may be newer."""
    is_first: bool
    """Whether the pull has never been read before."""

    # A read has no counterpart to these fields of an event.
    action = "read"
    body_before = None


@contextmanager
def recording(
    context: Context, session: Session, repository: RepositoryRow, number: int
) -> Iterator["PullRecorder"]:
    """Yields a recorder for one pull, and then updates the pull's declarations and findings."""
    with finding_import.importing(context, session, repository.id, number):
        recorder = PullRecorder(context, session, repository, number)
        yield recorder
        recorder.apply_comments()


class PullRecorder:
    """Records one pull and the conversation on it. A comment may arrive before its pull does."""

    def __init__(
        self, context: Context, session: Session, repository: RepositoryRow, number: int
    ) -> None:
        self._context, self._session = context, session
        self._repository, self._number = repository, number
        self._key = repository.id, number
        self._saved_comments = False

    def record_pull(self, source: PullRequestEvent | ApiRead) -> None:
        """Stores a version of the pull, and marks the pull as stale if that changes its stack."""
        session, sent, row = self._session, source.pull_request, self._find_pull()
        pull, poll = sent.as_pull(self._repository.name), session.get(PullPollRow, self._key)
        heads: list[str] = []
        if isinstance(source, ApiRead):
            assert poll is not None
            if _is_outdated_read(source, row, poll):
                return
            is_newest, has_newest_stack = True, sent.reports_stack
            poll.updated_at, poll.with_stack = sent.updated_at, sent.reports_stack
        else:
            is_newest, has_newest_stack = _rank_delivery(source, row, poll)
            # Even a late delivery shows heads and a base branch that the pull once had.
            heads = [head for head in (source.before, pull.head) if head and head != _NO_COMMIT]

        if row and is_newest:
            pull = pull.succeeding(row.pull)
        elif row:
            pull = row.pull.once_based_on(pull.base_branch)
        if isinstance(source, PullRequestEvent) and source.base_before:
            pull = pull.once_based_on(source.base_before)
        stack = sent.native_stack if has_newest_stack else row and row.pull.native_stack
        row = self._save_pull(row, pull.model_copy(update={"native_stack": stack}), heads)

        if is_newest or row.fork_owner is None:
            _set_fork_owner(row, sent)
        # The pull's row has the times of the newest deliveries, and ``poll`` those of reads.
        if isinstance(source, PullRequestEvent):
            row.updated_at = sent.updated_at if is_newest else row.updated_at
            row.stacked_at = sent.updated_at if has_newest_stack else row.stacked_at
        status.release_verdict(session, row, sent.updated_at)

    def record_deleted_pull(self) -> None:
        """Closes a pull that no longer exists on GitHub."""
        if (row := self._find_pull()) and row.state == "open":
            self._save_pull(row, row.pull.model_copy(update={"state": "closed"}))

    def record_comment(self, sent: IssueComment, source: IssueCommentEvent | ApiRead) -> None:
        """Stores a version of a comment on the whole pull, with its findings and commands."""
        key = *self._key, sent.id
        is_original = keep_stored = source.action == "created"
        if isinstance(source, ApiRead):
            row = self._session.get(CommentRow, key)
            is_original = row is None and sent.created_at == sent.updated_at
            keep_stored = source.overtaken and row is not None and row.updated_at == sent.updated_at
        comment = None if source.action == "deleted" else sent.as_comment()
        intake.save_comment(self._session, key, comment, sent.updated_at, created=keep_stored)
        self._saved_comments = True
        self._save_findings(sent, sent.updated_at, source.body_before)
        if is_original and self._context.has_github:
            self._save_commands(sent)

    def record_deleted_comment(self, comment_id: int) -> None:
        intake.save_comment(self._session, (*self._key, comment_id), None, None, created=False)
        self._saved_comments = True

    def record_review(self, sent: ReviewPayload, source: ReviewingEvent | ApiRead) -> None:
        """Stores a version of a review, with its findings."""
        # GitHub does not say when a review was edited, so the pull's time stands in for that.
        review, at = sent.as_review(), source.pull_request.updated_at
        row = self._session.get(ReviewRow, (*self._key, sent.id))
        state_before = row.review.state if row else None
        if row is None:
            row = ReviewRow(**self._columns(sent.id), review=review, updated_at=at)
            self._session.add(row)
        elif _may_replace(source) and at >= row.updated_at:
            row.review, row.updated_at = review, at
        if "dismissed" in (state_before, review.state):  # A dismissal cannot be undone.
            row.review = row.review.model_copy(update={"state": "dismissed"})
        if row.review.state != state_before:
            reviews.note_review(self._session, *self._key)

        if isinstance(source, ApiRead):
            written_at = sent.submitted_at if source.is_first else at
        else:
            written_at = sent.submitted_at if source.is_original and sent.submitted_at else at
        self._save_findings(sent, written_at, source.body_before)

    def record_review_comment(
        self, sent: ReviewCommentPayload, source: ReviewingEvent | ApiRead
    ) -> None:
        """Stores a version of a comment on a line, with its findings. A deletion is final."""
        comment, at = None if source.action == "deleted" else sent.as_comment(), sent.updated_at
        row = self._session.get(ReviewCommentRow, (*self._key, sent.id))
        if row is None:
            row = ReviewCommentRow(**self._columns(sent.id), comment=comment, updated_at=at)
            self._session.add(row)
        elif row.comment and (comment is None or (_may_replace(source) and at >= row.updated_at)):
            row.comment, row.updated_at = comment, at
        self._save_findings(sent, at, source.body_before)

    def record_deleted_review_comment(self, comment_id: int, at: datetime) -> None:
        """Marks a stored comment on a line as deleted."""
        row = self._session.get_one(ReviewCommentRow, (*self._key, comment_id))
        if row.comment:
            row.comment, row.updated_at = None, at

    def record_thread(self, event: ThreadEvent) -> None:
        """Stores whether a thread is resolved. If two versions tie, the thread stays open."""
        if not event.thread.comments:
            return
        for sent in event.thread.comments:
            self.record_review_comment(sent, event)
        root = min(sent.in_reply_to_id or sent.id for sent in event.thread.comments)
        resolved, at = event.action == "resolved", event.updated_at or event.pull_request.updated_at
        row = self._session.get(ThreadRow, key := (*self._key, root))
        if row is None:
            self._session.add(ThreadRow(**self._columns(root), resolved=resolved, updated_at=at))
        elif at > row.updated_at or (at == row.updated_at and not resolved):
            row.resolved, row.updated_at = resolved, at
        by = event.sender.login if event.sender else ""
        finding_import.save_resolution(self._context, self._session, key, by, at, resolved)

    def apply_comments(self) -> None:
        """Updates the pull from its stored comments, since they can declare prerequisites."""
        if self._saved_comments and (row := self._find_pull()):
            before, row.pull = row.pull, self._with_comments(row.pull)
            if _changes_stack(before, row.pull):
                pulls.mark_changed(self._session, row)

    def _save_pull(self, row: PullRow | None, pull: Pull, heads: Sequence[str] = ()) -> PullRow:
        session, repository_id = self._session, self._repository.id
        before, revisions = (row.pull, len(row.revisions)) if row else (None, 0)
        pull = self._with_comments(pull)
        row = row or pulls.save(session, repository_id, None, pull)
        for head in heads:
            pulls.add_revision(row, head)
        pulls.save(session, repository_id, row, pull)
        if before and not _changes_stack(before, pull) and len(row.revisions) == revisions:
            return row

        # A merge moves the target, whether or not the delivery of that push arrives.
        target = repositories.target(session, repository_id, pull.base_branch)
        if target and row.state == "merged":
            repositories.note_push(target)
        pulls.mark_changed(session, row)
        current = qualifications.latest(session, row.id)
        if current and row.state != "open":
            supersede(session, current, f"the pull was {row.state}")
        elif current and current.head != pull.head:
            supersede(session, current, "a new revision was pushed")
        return row

    def _save_commands(self, sent: IssueComment) -> None:
        """Queues a comment's commands once, unless they predate the repository's registration."""
        repository, written_at = self._repository, sent.created_at or sent.updated_at
        if written_at is None or written_at < repository.added_at.replace(microsecond=0):
            return
        key = {"repository_id": repository.id, "comment_id": sent.id}
        is_queued = select(exists(select(CommandRow).filter_by(**key)))
        if (lines := command_lines(sent.body or "")) and not self._session.scalar(is_queued):
            commands = Comment(author=sent.author, body="\n".join(lines))
            self._session.add(CommandRow(**key, number=self._number, said=commands))

    def _save_findings(
        self, sent: finding_import.CommentPayload, at: datetime | None, body_before: str | None
    ) -> None:
        finding_import.save_versions(self._context, self._session, self._key, sent, at, body_before)

    def _find_pull(self) -> PullRow | None:
        return pulls.find(self._session, self._repository.id, f"#{self._number}")

    def _with_comments(self, pull: Pull) -> Pull:
        comments = intake.comments_on(self._session, *self._key)
        return with_comments(pull, comments, self._context.settings.bots)

    def _columns(self, github_id: int) -> dict[str, int]:
        return {"repository_id": self._repository.id, "number": self._number, "id": github_id}


def record_delivered_visibility(
    context: Context, session: Session, row: RepositoryRow, sent: RepositoryPayload
) -> None:
    """Stores whether a delivery calls the repository private. If sources disagree, it is."""
    if sent.private is None:
        return
    poll = intake.lock_poll(session, row.id)
    if context.has_github:
        # The delivery may be late, so only a read can make the repository public.
        if sent.private != row.private and not poll.kept_private:
            intake.poll_soon(session, row.id)
        if sent.private:
            poll.said_private += 1
            _set_private(session, row, True)
        return
    at, last = sent.updated_at, poll.visibility_at
    if not (at and last) or at > last or (at == last and sent.private):
        poll.visibility_at = at or last
        _set_private(session, row, sent.private or poll.kept_private)


def record_read_visibility(
    session: Session, row: RepositoryRow, private: bool, private_deliveries: int
) -> None:
    """Stores whether the API calls the repository private.

    ``private_deliveries`` is ``PollRow.said_private`` from before the read. If that count has
    grown, a delivery overtook the read, and the repository stays private.
    """
    poll = intake.lock_poll(session, row.id)
    if private or poll.said_private == private_deliveries:
        _set_private(session, row, private or poll.kept_private)


def _set_private(session: Session, row: RepositoryRow, private: bool) -> None:
    if row.private != private:
        row.private = private
        pulls.mark_cross_repository_stale(session, row)
        audit.record(session, "github", "make_private" if private else "make_public", row.name)


def _is_outdated_read(read: ApiRead, row: PullRow | None, poll: PullPollRow) -> bool:
    if row is None:
        return False
    at = read.pull_request.updated_at
    stored_times = filter(None, (row.updated_at, poll.updated_at))
    return any(at < stored or (read.overtaken and at == stored) for stored in stored_times)


def _rank_delivery(
    event: PullRequestEvent, row: PullRow | None, poll: PullPollRow | None
) -> tuple[bool, bool]:
    """Returns whether the event has the newest version of the pull, and of its GitHub stack.

    The two are ranked separately, because not every payload reports the stack.
    """
    is_newest, has_newest_stack = _is_newest_delivery(event, row), _has_newest_stack(event, row)
    if poll and poll.updated_at and poll.updated_at >= event.pull_request.updated_at:
        return row is None, has_newest_stack and not poll.with_stack
    return is_newest, has_newest_stack


def _is_newest_delivery(event: PullRequestEvent, row: PullRow | None) -> bool:
    sent = event.pull_request
    if row is None or row.updated_at is None:
        return True
    if sent.updated_at != row.updated_at:
        return sent.updated_at > row.updated_at
    # Within one second, never go back to a state or a head that is known to be in the past.
    if row.state == "merged":
        return sent.is_merged
    is_past_head = sent.head.sha in pulls.with_history(row).earlier_heads
    return not is_past_head or event.before == row.pull.head


def _has_newest_stack(event: PullRequestEvent, row: PullRow | None) -> bool:
    if not event.pull_request.reports_stack:
        return False
    if row is None or row.stacked_at is None:
        return True
    if row.stacked_at == event.pull_request.updated_at:
        return event.action != "opened"
    return event.pull_request.updated_at > row.stacked_at


def _may_replace(source: ReviewingEvent | ApiRead) -> bool:
    """Whether a review or its comment may replace a stored version that is no newer."""
    return not (source.overtaken if isinstance(source, ApiRead) else source.is_original)


def _set_fork_owner(row: PullRow, sent: PullRequest) -> None:
    if sent.head.repo and sent.as_pull(row.pull.repo).from_fork:
        row.fork_owner = sent.head.repo.full_name.partition("/")[0]


def _changes_stack(before: Pull, after: Pull) -> bool:
    return before != after and _stack_inputs(before) != _stack_inputs(after)


def _stack_inputs(pull: Pull) -> object:
    """The parts of a pull that its stack depends on. Comments count only for what they declare."""
    declared = {(one.pull, one.commit, one.host, one.in_range) for one in declared_by(pull)}
    rest = pull.model_copy(update={"title": "", "author": "", "comments": ()})
    return rest, declared, set(unresolved_mentions(pull)), listed_with(pull), listed_trunk(pull)
