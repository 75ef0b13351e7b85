"""Stores a version of a pull or of a comment, whether it was delivered or read."""

from collections.abc import Collection

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.domain.branches import listed_trunk
from stackqual.domain.comments import with_comments
from stackqual.domain.declarations import declared_by, listed_with, unresolved_mentions
from stackqual.domain.orders import command_lines
from stackqual.domain.pulls import Comment, Pull
from stackqual.github.payloads import IssueComment, PullRequest, PullRequestEvent
from stackqual.services.events import withholding
from stackqual.services.judging.advance import supersede
from stackqual.store import comments, pulls, qualifications, repositories
from stackqual.store.tables import PullRow, RepositoryRow
from stackqual.store.tables.intake import CommandRow, ReadingRow

_NO_COMMIT = "0" * 40


def record_delivered(
    session: Session, repository: RepositoryRow, event: PullRequestEvent, bots: Collection[str]
) -> None:
    sent = event.pull_request
    pull = sent.as_pull(repository.name)
    row = pulls.find(session, repository.id, pull.key)
    read = session.get(ReadingRow, (repository.id, sent.number))
    outranked = bool(read and read.updated_at and read.updated_at >= sent.updated_at)
    # Even a late delivery shows a head and a base that the pull once had.
    heads = [head for head in (event.before, pull.head) if head and head != _NO_COMMIT]
    is_newest = row is None or (not outranked and _is_newest(row, event, pull))
    if row:
        pull = pull.succeeding(row.pull) if is_newest else row.pull.once_based_on(pull.base_branch)
    if event.base_before:
        pull = pull.once_based_on(event.base_before)
    placed = _is_newest_on_stack(row, event) and not (outranked and read and read.with_stack)
    row = _store(session, repository, row, _placed(pull, row, sent, placed), heads, bots)
    if is_newest or row.fork_owner is None:
        _note_fork(row, sent)
    if is_newest:
        row.updated_at = sent.updated_at
    if placed:
        row.stacked_at = sent.updated_at
    withholding.release(session, row, sent.updated_at)


def record_read(
    session: Session,
    repository: RepositoryRow,
    sent: PullRequest,
    bots: Collection[str],
    read: ReadingRow,
    *,
    overtaken: bool,
) -> None:
    """``overtaken``: a delivery came during the read, and within one second may be the newer."""
    pull = sent.as_pull(repository.name)
    row = pulls.find(session, repository.id, pull.key)
    newest = max(filter(None, (row.updated_at if row else None, read.updated_at)), default=None)
    if row and newest and (sent.updated_at < newest or (overtaken and sent.updated_at == newest)):
        return
    read.updated_at, read.with_stack = sent.updated_at, "stack" in sent.model_fields_set
    pull = pull.succeeding(row.pull) if row else pull
    row = _store(session, repository, row, _placed(pull, row, sent, read.with_stack), [], bots)
    _note_fork(row, sent)
    withholding.release(session, row, sent.updated_at)


def record_deleted(
    session: Session, repository: RepositoryRow, number: int, bots: Collection[str]
) -> None:
    row = pulls.find(session, repository.id, f"#{number}")
    if row and row.state == "open":
        _store(session, repository, row, row.pull.model_copy(update={"state": "closed"}), [], bots)


def recount_comments(
    session: Session, repository: RepositoryRow, number: int, bots: Collection[str]
) -> None:
    if row := pulls.find(session, repository.id, f"#{number}"):
        pull = with_comments(row.pull, comments.on_pull(session, repository.id, number), bots)
        before, row.pull = row.pull, pull
        if pull != before and _matters(pull) != _matters(before):
            pulls.mark_changed(session, row)


def record_commands(
    session: Session, repository: RepositoryRow, number: int, sent: IssueComment
) -> None:
    """Store a comment's commands once, as they were first written."""
    written = sent.created_at or sent.updated_at
    if written is None or written < repository.added_at.replace(microsecond=0):
        return
    comment = sent.as_comment()
    known = exists().where(CommandRow.repository_id == repository.id)
    if (lines := command_lines(comment.body)) and not session.scalar(
        select(known.where(CommandRow.comment_id == sent.id))
    ):
        said = Comment(author=comment.author, body="\n".join(lines))
        session.add(
            CommandRow(repository_id=repository.id, number=number, comment_id=sent.id, said=said)
        )


def _note_fork(row: PullRow, sent: PullRequest) -> None:
    if sent.head.repo and sent.as_pull(row.pull.repo).from_fork:
        row.fork_owner = sent.head.repo.full_name.partition("/")[0]


def _placed(pull: Pull, row: PullRow | None, sent: PullRequest, believed: bool) -> Pull:
    place = row.pull.native_stack if row else None
    if believed:
        place = sent.stack.as_native() if sent.stack else None
    return pull.model_copy(update={"native_stack": place})


def _store(
    session: Session,
    repository: RepositoryRow,
    row: PullRow | None,
    pull: Pull,
    heads: Collection[str],
    bots: Collection[str],
) -> PullRow:
    assert pull.number is not None
    before, revisions = (row.pull, len(row.revisions)) if row else (None, 0)
    pull = with_comments(pull, comments.on_pull(session, repository.id, pull.number), bots)
    row = row or pulls.save(session, repository.id, None, pull)
    for head in heads:
        pulls.add_revision(row, head)
    pulls.save(session, repository.id, row, pull)
    same = before and (before == pull or _matters(before) == _matters(pull))
    if same and len(row.revisions) == revisions:
        return row

    # A landing moves its target, whether or not the push's own delivery arrives.
    target = repositories.target(session, repository.id, pull.base_branch)
    if target and row.state == "merged":
        repositories.note_push(target)
    pulls.mark_changed(session, row)
    current = qualifications.latest(session, row.id)
    if current and row.state != "open":
        supersede(session, current, f"the pull was {row.state}")
    elif current and current.head != pull.head:
        supersede(session, current, "a new revision was pushed")
    return row


def _is_newest_on_stack(row: PullRow | None, event: PullRequestEvent) -> bool:
    if "stack" not in event.pull_request.model_fields_set:
        return False
    if row is None or row.stacked_at is None:
        return True
    if row.stacked_at == event.pull_request.updated_at:
        return event.action != "opened"
    return event.pull_request.updated_at > row.stacked_at


def _is_newest(row: PullRow, event: PullRequestEvent, pull: Pull) -> bool:
    if row.updated_at is None or event.pull_request.updated_at != row.updated_at:
        return row.updated_at is None or event.pull_request.updated_at > row.updated_at
    # GitHub's clock has whole seconds. Within one, never step back to what is known to be past.
    if row.state == "merged":
        return pull.state == "merged"
    past = pull.head in pulls.with_history(row).earlier_heads
    return not past or event.before == row.pull.head


def _matters(pull: Pull) -> object:
    """The part of a pull that its stack depends on. Of comments, that is what they declare."""
    declared = {(one.pull, one.commit, one.host, one.in_range) for one in declared_by(pull)}
    rest = pull.model_copy(update={"title": "", "author": "", "comments": ()})
    return rest, declared, set(unresolved_mentions(pull)), listed_with(pull), listed_trunk(pull)
