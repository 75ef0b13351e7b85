"""Polls GitHub for changes, so that a lost or late webhook delivery only causes a delay.

A full round runs every ``STACKQUAL_POLL_SECONDS``, and the first one imports the repository.
Between rounds, a pull is read shortly after each delivery about it, to confirm that the delivery
was the newest.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import Select, or_, select, update
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName, log_failure, retry_delay_after
from stackqual.core.errors import GitHubError
from stackqual.core.pulls import MERGE_QUEUE_PREFIX, pull_number
from stackqual.core.records import digest
from stackqual.core.roles import Role
from stackqual.db import intake, pulls, qualifications, repositories
from stackqual.db.columns import now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.tables import (
    CommentRow,
    LinkRow,
    PermissionRow,
    PollRow,
    PullLookupRow,
    PullRow,
    RepositoryRow,
    TargetRow,
)
from stackqual.github import finding_import
from stackqual.github.context import ServiceContext, role_of
from stackqual.github.payloads import (
    IssueComment,
    PullRequest,
    RepositoryDetails,
    ReviewCommentPayload,
    ReviewPayload,
)
from stackqual.github.recording import ApiRead, PullRecorder, record_read_visibility, recording
from stackqual.qualifications import merge_groups
from stackqual.stacks.declarations.reader import with_comments
from stackqual.stacks.graph import written_edges
from stackqual.stacks.policies import read_policy

log = logging.getLogger(__name__)
_OVERLAP = timedelta(minutes=1)
"""How far each listing reaches back before the last, since GitHub can list a change late."""
_BATCH = 25
RECENTLY_CLOSED = 100
"""How many closed pulls the import of a repository looks at."""
_REREADS = 20
_LOOKUPS, _LOOKUPS_AT_IMPORT = 20, 1000
_NEWEST_FIRST = {"sort": "updated", "direction": "desc"}
_ACCESS_CHECK_PERIOD = timedelta(minutes=10)
_ACCESS_CHECKS = 20
"""The most authors whose access is checked in one round."""
_WRITERS = [role for role in Role if role.includes(Role.REVIEWER)]
_MOST_FROM_BRANCH = 5
"""The most closed pulls to read from one branch."""
_Model = TypeVar("_Model", bound=BaseModel)


@dataclass
class _PullSnapshot:
    """A pull and its conversation, as one read found them."""

    number: int
    pull: PullRequest | None
    """None if GitHub has no such pull."""
    comments: list[IssueComment] = field(default_factory=list)
    deleted_comments: list[int] = field(default_factory=list)
    reviews: list[ReviewPayload] = field(default_factory=list)
    review_comments: list[ReviewCommentPayload] = field(default_factory=list)
    deleted_review_comments: list[int] = field(default_factory=list)


class PullReader:
    """Reads pulls of one repository, with their comments and reviews, and records them.

    Create the reader before the first request. It notes how many deliveries each pull has had, so
    that it can tell later whether another delivery arrived during a read.
    """

    def __init__(self, context: ServiceContext, repository: RepositoryRow) -> None:
        assert context.github is not None
        self.context, self.github, self.repository = context, context.github, repository
        with context.database.read() as session:
            self.polls = intake.pull_polls(session, repository.id)

    def find(self, path: str) -> Any:
        """Returns the API's answer for a path, or None if that does not exist or was deleted."""
        try:
            return self.github.find(self.repository.name, path)
        except GitHubError as error:
            if error.status == 410:
                return None
            raise

    def pages(self, path: str, **query: str) -> Iterable[Any]:
        return self.github.pages(self.repository.name, path, None, **query)

    def last_read_version(self, number: int) -> datetime | None:
        """Returns the pull's ``updated_at`` as of its last read, or None if it was never read."""
        return self.polls[number].updated_at if number in self.polls else None

    def read(self, number: int, listed: PullRequest | None = None) -> _PullSnapshot:
        """Reads a pull. ``listed`` saves one request if a listing has already returned it."""
        sent = listed or self.find(f"pulls/{number}")
        if sent is None:
            return _PullSnapshot(number, None)
        pull = PullRequest.model_validate(sent)
        found = _PullSnapshot(number, pull)
        with self.context.database.read() as session:
            key = self.repository.id, number
            stored = set(intake.comments_by_id(session, *key))
            stored_on_lines = _ids(finding_import.line_comments_on_pull(session, *key))
        found.comments = self._list(IssueComment, f"issues/{number}/comments")
        found.deleted_comments = self._confirm_deleted("issues", stored - _ids(found.comments))
        if self._may_have_new_reviews(pull):
            reviews = self._list(ReviewPayload, f"pulls/{number}/reviews")
            found.reviews = [one for one in reviews if one.state.lower() != "pending"]
            if found.reviews or stored_on_lines:  # Every comment on a line belongs to a review.
                found.review_comments = self._list(ReviewCommentPayload, f"pulls/{number}/comments")
                missing = stored_on_lines - _ids(found.review_comments)
                found.deleted_review_comments = self._confirm_deleted("pulls", missing)
        return found

    def store(self, batch: Iterable[_PullSnapshot]) -> None:
        """Records the pulls in one transaction."""
        with self.context.database.write() as session:
            for found in batch:
                with recording(self.context, session, self.repository, found.number) as recorder:
                    self._record(session, recorder, found)
        self.context.send(TaskName.REFRESH)

    def _may_have_new_reviews(self, pull: PullRequest) -> bool:
        before = self.polls.get(pull.number)
        if before is None or before.updated_at is None:
            return pull.state == "open"
        return before.updated_at != pull.updated_at or before.heard > before.answered

    def _list(self, model: type[_Model], path: str) -> list[_Model]:
        try:
            return [model.model_validate(sent) for sent in self.pages(path)]
        except GitHubError as error:
            if error.status in (404, 410):  # The pull was deleted just now.
                return []
            raise

    def _confirm_deleted(self, kind: str, missing: Iterable[int]) -> list[int]:
        """Returns those of the missing comments that really are deleted.

        A comment can slip between two pages of a listing, and a recorded deletion is final.
        """
        return [id for id in missing if self.find(f"{kind}/comments/{id}") is None]

    def _record(self, session: Session, recorder: PullRecorder, found: _PullSnapshot) -> None:
        number = found.number
        deliveries = self.polls[number].heard if number in self.polls else 0
        poll = intake.lock_pull_poll(session, self.repository.id, number)
        overtaken = poll.heard != deliveries
        poll.answered, poll.read_at = max(poll.answered, deliveries), now()
        if found.pull is None:
            if not overtaken:
                recorder.record_deleted_pull()
            return
        source = ApiRead(found.pull, overtaken, is_first=self.last_read_version(number) is None)
        for comment in found.comments:
            recorder.record_comment(comment, source)
        for id in found.deleted_comments:
            recorder.record_deleted_comment(id)
        recorder.record_pull(source)
        for review in found.reviews:
            recorder.record_review(review, source)
        for line_comment in found.review_comments:
            recorder.record_review_comment(line_comment, source)
        for id in found.deleted_review_comments:
            recorder.record_deleted_review_comment(id, found.pull.updated_at)


class PullLoader:
    """Reads pulls together with their prerequisites, which may have closed long ago.

    A prerequisite is named by a key: ``#N`` for a pull, or ``@branch`` for the pulls from a branch.
    """

    def __init__(
        self, reader: PullReader, listed: Mapping[int, PullRequest], requests: int
    ) -> None:
        """``listed`` has the pulls that a listing has already returned, by number.

        ``requests`` limits the look-ups, because anyone can write a text that names thousands of
        pulls.
        """
        self.reader, self.listed, self.requests = reader, listed, requests
        self.repository, self.database = reader.repository, reader.context.database
        self.branches = {
            sent.head.ref: sent
            for sent in listed.values()
            if not sent.as_pull(self.repository.name).from_fork
        }
        self.done: set[int] = set()
        here = {"repository_id": self.repository.id}
        with self.database.read() as session:
            self.known = set(session.scalars(select(PullRow.key).filter_by(**here)))
            self.known |= set(session.scalars(select(PullLookupRow.key).filter_by(**here)))
        self.known.add(f"@{self.repository.default_branch}")

    def linked_keys(self) -> list[str]:
        """Returns the keys of everything in this repository that a resolved stack depends on.

        That includes the edges from other repositories, and those that maintainers have added.
        """
        prefixes = {f"pull:{self.repository.key}#": "#", f"branch:{self.repository.id}:": "@"}
        links = select(LinkRow.link).join(PullRow).where(PullRow.state == "open").distinct()
        with self.database.read() as session:
            return [
                sign + link.removeprefix(prefix)
                for prefix, sign in prefixes.items()
                for link in session.scalars(
                    links.where(LinkRow.link.startswith(prefix, autoescape=True))
                )
            ]

    def load(self, numbers: Iterable[int], keys: Iterable[str] = ()) -> None:
        """Reads and records the pulls, the ``keys``, and all their unknown prerequisites.

        They are recorded in one transaction, so that no stack is resolved without them.
        """
        batch = [self._read(n, self.listed.get(n)) for n in numbers if n not in self.done]
        waiting = deque(keys)
        waiting += (key for found in batch for key in self._prerequisite_keys(found))
        looked_up = []
        while waiting:
            if (key := waiting.popleft()) in self.known:
                continue
            number = pull_number("", key)
            sent = self.listed.get(number) if number else self.branches.get(key[1:])
            if sent:
                more = [] if f"#{sent.number}" in self.known else [self._read(sent.number, sent)]
            elif self.requests > 0:
                self.requests -= 1
                looked_up.append(key)
                more = self._look_up(key, number)
            else:
                continue
            self.known.add(key)
            batch += more
            waiting += (key for found in more for key in self._prerequisite_keys(found))
        if batch:
            self.reader.store(batch)
        if looked_up:
            with self.database.write() as session:
                for key in looked_up:
                    session.merge(PullLookupRow(repository_id=self.repository.id, key=key))

    def _read(self, number: int, sent: PullRequest | None) -> _PullSnapshot:
        self.done.add(number)
        found = self.reader.read(number, sent)
        self.known.add(f"#{number}")
        return found

    def _look_up(self, key: str, number: int | None) -> list[_PullSnapshot]:
        if key.startswith("#"):
            return [self._read(number, None)] if number and number < 2**31 else []
        head = f"{self.repository.name.partition('/')[0]}:{key[1:]}"
        listing = self.reader.github.get(self.repository.name, "pulls", state="closed", head=head)
        found = [p for p in map(PullRequest.model_validate, listing) if p.head.ref == key[1:]]
        new = [p for p in found[:_MOST_FROM_BRANCH] if f"#{p.number}" not in self.known]
        return [self._read(p.number, p) for p in new]

    def _prerequisite_keys(self, found: _PullSnapshot) -> Iterator[str]:
        if found.pull is None:
            return
        pull = found.pull.as_pull(self.repository.name)
        if pull.state != "open" and pull.base_branch == self.repository.default_branch:
            return
        yield f"@{pull.base_branch}"
        comments = (comment.as_comment() for comment in found.comments)
        for edge in written_edges(with_comments(pull, comments, self.reader.context.settings.bots)):
            if number := pull_number(pull.repo, edge.pull):
                yield f"#{number}"


def has_due_work(context: Context, session: Session) -> bool:
    """Whether any repository is due to be polled."""
    return session.scalar(_due_repositories().limit(1)) is not None


def poll_due_repositories(context: ServiceContext) -> None:
    """Polls each repository that is due. A failure pauses only that repository."""
    with context.database.read() as session:
        waiting = list(session.scalars(_due_repositories()))
    for id in waiting:
        try:
            _poll(context, id)
        except DatabaseFaultError:
            raise
        except Exception as error:
            _back_off(context, id, error)


def _due_repositories() -> Select[int]:
    is_due = or_(PollRow.round_at.is_(None), PollRow.round_at <= now(), PollRow.look_at <= now())
    is_not_paused = or_(PollRow.paused_until.is_(None), PollRow.paused_until <= now())
    return (
        select(RepositoryRow.id)
        .outerjoin(PollRow)
        .where(~RepositoryRow.local, is_due, is_not_paused)
    )


def _poll(context: ServiceContext, repository_id: int) -> None:
    """Runs a full round if one is due, and otherwise reads only the pulls that had deliveries."""
    period = timedelta(seconds=context.settings.poll_seconds)
    with context.database.write() as session:
        poll = intake.lock_poll(session, repository_id)
        if is_full_round := poll.round_at <= now():
            poll.round_at = now() + period  # This keeps other processes from starting a round.
        poll.look_at = None
        _notice_policy_edit(session, poll)
    reader = PullReader(context, _read_repository(context, poll))
    if is_full_round:
        _full_round(reader, poll)
    else:
        _load_in_batches(PullLoader(reader, {}, _LOOKUPS), _unconfirmed(reader))
    with context.database.write() as session:
        poll = intake.lock_poll(session, repository_id)
        poll.tries, poll.problem, poll.paused_until = 0, None, None
        if is_full_round:
            poll.finished_at, poll.round_at = now(), now() + period
    context.send(TaskName.REFRESH)


def _back_off(context: Context, repository_id: int, error: Exception) -> None:
    with context.database.write() as session:
        poll = intake.lock_poll(session, repository_id)
        if poll.problem != str(error):
            name = session.get_one(RepositoryRow, repository_id).name
            log_failure(log, f"{name} cannot be read", error)
        poll.round_at, poll.paused_until = now(), now() + retry_delay_after(error, poll.tries)
        poll.tries, poll.problem = poll.tries + 1, str(error)


def _read_repository(context: ServiceContext, poll: PollRow) -> RepositoryRow:
    """Reads and records the repository's visibility and default branch."""
    assert context.github is not None
    with context.database.read() as session:
        name = session.get_one(RepositoryRow, poll.repository_id).name
    answer = context.github.find(name)
    details = RepositoryDetails.model_validate(answer) if answer else None
    with context.database.write() as session:
        row = session.get_one(RepositoryRow, poll.repository_id)
        # If the repository has become private, GitHub may answer that it does not exist.
        record_read_visibility(session, row, details is None or details.private, poll.said_private)
        if details and details.default_branch != row.default_branch:
            row.default_branch = details.default_branch
            _mark_all_stale(session, row.id)
    if details is None:
        raise GitHubError(f"GitHub shows no repository {name} to these credentials.", 404)
    return row


def _notice_policy_edit(session: Session, poll: PollRow) -> None:
    """Requalifies the open pulls if the operator's policy file changed, which no push reports."""
    path = session.get_one(RepositoryRow, poll.repository_id).policy_path
    seen = digest(read_policy(path)) if path else None
    if seen != poll.policy_digest:
        poll.policy_digest = seen
        _mark_all_stale(session, poll.repository_id)


def _mark_all_stale(session: Session, repository_id: int) -> None:
    affected = update(PullRow).filter_by(repository_id=repository_id, state="open")
    session.execute(affected.values(stale=PullRow.stale + 1, tries=0, retry_at=None))


def _full_round(reader: PullReader, poll: PollRow) -> None:
    """Compares GitHub's listings with the database, and reads every pull that differs."""
    repository, database = reader.repository, reader.context.database
    _read_refs(reader)
    closed, closed_since = _recently_closed(reader, poll)
    # With the oldest first, a new pull changes only the last page, and the others stay cached.
    listing = reader.pages("pulls", state="open", sort="created", direction="asc")
    listed = {sent.number: sent for sent in map(PullRequest.model_validate, listing)}
    listed = {sent.number: sent for sent in closed} | listed
    with database.read() as session:
        rows = session.scalars(
            select(PullRow.pull).filter_by(repository_id=repository.id, state="open")
        )
        stored = {pull.number: pull for pull in rows if pull.number}
    # A pull that the listing lacks may have slipped between two pages, so it is read by number.
    to_read = _unconfirmed(reader) | (stored.keys() - listed.keys())
    for number, sent in listed.items():
        pull, stored_pull = sent.as_pull(repository.name), stored.get(number)
        if stored_pull:
            stack = sent.native_stack if sent.reports_stack else stored_pull.native_stack
            unlisted = {"comments": stored_pull.comments, "native_stack": stack}
            same = stored_pull == pull.succeeding(stored_pull).model_copy(update=unlisted)
        else:
            same = pull.state != "open"
        if not same or sent.updated_at != reader.last_read_version(number):
            to_read.add(number)
    commented, comments_since = _with_changed_comments(reader, poll)
    to_read |= commented & (stored.keys() | listed.keys())
    # No listing shows a deleted comment, so each round rereads some of the pulls whose comments
    # can declare prerequisites.
    rereadable = [n for n, pull in stored.items() if pull.comments and n not in to_read]
    read_at = {n: read.read_at for n, read in reader.polls.items() if read.read_at}
    to_read.update(sorted(rereadable, key=lambda n: read_at.get(n, repository.added_at))[:_REREADS])

    loader = PullLoader(reader, listed, _LOOKUPS if poll.finished_at else _LOOKUPS_AT_IMPORT)
    _load_in_batches(loader, to_read & {sent.number for sent in closed})
    _load_in_batches(loader, to_read)
    loader.load((), loader.linked_keys())
    _notice_lost_access(reader.context, repository, (poll.finished_at or now()) - _OVERLAP)
    with database.write() as session:
        row = intake.lock_poll(session, repository.id)
        row.closed_since, row.comments_since = closed_since, comments_since


def _unconfirmed(reader: PullReader) -> set[int]:
    """Returns the pulls that have had a delivery since they were last read."""
    return {number for number, read in reader.polls.items() if read.heard > read.answered}


def _load_in_batches(loader: PullLoader, numbers: set[int]) -> None:
    """Records the pulls in batches, so that an import keeps its progress at a rate limit."""
    ordered = sorted(numbers)
    for start in range(0, len(ordered), _BATCH):
        loader.load(ordered[start : start + _BATCH])


def _recently_closed(reader: PullReader, poll: PollRow) -> tuple[list[PullRequest], datetime]:
    """Returns the pulls that closed since the last round, and the time to continue from."""
    since = poll.closed_since or reader.repository.added_at
    listing = map(
        PullRequest.model_validate, reader.pages("pulls", state="closed", **_NEWEST_FIRST)
    )
    # The import also takes recently merged pulls, since an open pull may still contain the
    # commits of a parent that was squashed.
    first = list(islice(listing, RECENTLY_CLOSED)) if poll.closed_since is None else []
    found = [sent for sent in first if sent.merged_at or sent.updated_at >= since - _OVERLAP]
    if not first or first[-1].updated_at >= since - _OVERLAP:
        found += takewhile(lambda sent: sent.updated_at >= since - _OVERLAP, listing)
    return found, max([since, *(sent.updated_at for sent in found)])


def _with_changed_comments(reader: PullReader, poll: PollRow) -> tuple[set[int], datetime]:
    """Returns the pulls and issues with a new or edited comment, and the time to continue from."""
    since = poll.comments_since or reader.repository.added_at
    start = f"{since - _OVERLAP:%Y-%m-%dT%H:%M:%SZ}"
    listing = reader.pages("issues/comments", since=start, **_NEWEST_FIRST)
    found, numbers = list(map(IssueComment.model_validate, listing)), set()
    with reader.context.database.read() as session:
        for sent in found:
            number = int(sent.issue_url.rpartition("/")[2])
            row = session.get(CommentRow, (reader.repository.id, number, sent.id))
            if row is None or row.comment not in (None, sent.as_comment()):
                numbers.add(number)
    return numbers, max([since, *(sent.updated_at for sent in found if sent.updated_at)])


def _read_refs(reader: PullReader) -> None:
    """Notices targets that have moved, and merge groups that were created or removed."""
    repository, database = reader.repository, reader.context.database
    with database.read() as session:
        query = select(TargetRow).filter_by(repository_id=repository.id, pushes=0)
        targets = {target.branch: target.commit for target in session.scalars(query)}
        groups = [row.pull for row in merge_groups.open_groups(session, repository)]
    moved = []
    for branch, commit in targets.items():
        ref = reader.find(f"git/ref/heads/{branch.replace('%', '%25')}")
        if not ref or ref["object"]["sha"] != commit:
            moved.append(branch)
    refs = reader.pages(f"git/matching-refs/heads/{MERGE_QUEUE_PREFIX.rstrip('/')}")
    queued = {ref["ref"].removeprefix("refs/heads/"): ref["object"]["sha"] for ref in refs}
    with database.write() as session:
        for branch in moved:
            # The branch may have moved again, so only a fetch sets its commit.
            if target := repositories.target(session, repository.id, branch):
                repositories.note_push(target)
        for group in groups:
            if queued.get(branch := group.head_branch) != group.head:
                base = group.base_branch
                merge_groups.record_group(session, repository, branch, group.head, base, gone=True)
        for branch, head in queued.items():
            base = branch.removeprefix(MERGE_QUEUE_PREFIX).rpartition("/")[0]
            if base and branch.startswith(MERGE_QUEUE_PREFIX):
                merge_groups.record_group(
                    session, repository, branch, head, base, gone=False, read=True
                )


def _notice_lost_access(
    context: ServiceContext, repository: RepositoryRow, since: datetime
) -> None:
    """Marks a pull as stale if its author has lost write access, which no delivery reports.

    The pull then needs a run approval, like any outsider's. ``since`` is a time before the last
    round, because a sign-in may have noticed the loss in between.
    """
    here = select(PermissionRow.login).filter_by(repository_id=repository.id)
    is_writer = PermissionRow.role.in_(_WRITERS)
    with context.database.read() as session:
        overdue = here.where(is_writer, PermissionRow.asked_at <= now() - _ACCESS_CHECK_PERIOD)
        writers = session.scalars(overdue.order_by(PermissionRow.asked_at)).all()
        opened = select(PullRow).filter_by(repository_id=repository.id, state="open")
        pulls_of = defaultdict(set)
        for row in session.scalars(opened.where(pulls.IS_PULL)):
            for login in (row.pull.author, row.fork_owner or row.pull.author):
                pulls_of[login.lower()].add(row.id)
    for login in [login for login in writers if login in pulls_of][:_ACCESS_CHECKS]:
        role_of(context, repository, login, fresh=True)
    with context.database.read() as session:
        lost = here.where(PermissionRow.asked_at >= since, is_writer.is_not(True))
        ids = {id for login in session.scalars(lost) for id in pulls_of.get(login, ())}
        judged = (qualifications.latest(session, id, qualifications.SERVICE) for id in ids)
        trusted = [
            row.pull_id
            for row in judged
            if row
            and row.inputs.stack.layers
            and all(one.pull != row.inputs.stack.pull for one in row.inputs.stack.outsiders)
        ]
    if trusted:
        with context.database.write() as session:
            for row in pulls.select_pulls(session, repository.id, PullRow.id.in_(trusted)):
                pulls.mark_changed(session, row)


def _ids(things: Iterable[Any]) -> set[int]:
    return {thing.id for thing in things}
