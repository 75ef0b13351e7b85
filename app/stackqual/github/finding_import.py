"""Turns the comments and reviews on a GitHub pull into findings.

``save_versions`` stores each version of a comment that contains findings. ``check_authors`` then
asks GitHub whether its author has write access, since only writers' findings count. After either
step, ``importing`` updates the pull's findings from all the stored versions. It reads only what is
stored, so the order in which events arrive does not matter.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from difflib import get_close_matches

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName, log_failure, retry_delay_after
from stackqual.core.records import digest
from stackqual.core.reviews import (
    BLOCKING,
    UNCLOSED,
    Action,
    CommentKind,
    FindingState,
    FindingText,
    HistoryStep,
    ImportedComment,
    Origin,
    ParsedFinding,
    Review,
    ReviewComment,
    Severity,
    is_blocking,
    may_close,
    same_person,
)
from stackqual.db import intake, pulls, reviews
from stackqual.db.columns import now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.tables import (
    FindingRow,
    ImportedCommentRow,
    PullRow,
    RepositoryRow,
    ReviewCommentRow,
    ReviewRow,
    StepRow,
    ThreadRow,
)
from stackqual.github.payloads import IssueComment, ReviewCommentPayload, ReviewPayload
from stackqual.github.reports import MARKER
from stackqual.qualifications.advance import rejudge
from stackqual.reviews.finding_parser import as_title, parse_findings, plain_text

log = logging.getLogger(__name__)

_STILL_BLOCKS = "It blocks until a reviewer closes it here."
_SECOND = timedelta(seconds=1)
"""GitHub rounds its times down to a whole second."""
_DELETED = "*Deleted on GitHub.*"
_DECISIONS = ("resolved", "accepted", "reopened")
CommentPayload = IssueComment | ReviewPayload | ReviewCommentPayload
_Versions = list[tuple[datetime, tuple[ParsedFinding, ...]]]
"""The time and the findings of each version of one comment, oldest first."""
_Key = tuple[int, int, int]
"""The repository's id, the pull's number and GitHub's id of a comment."""
_WRITER_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")
_JUST_BEFORE = timedelta(milliseconds=1)


@dataclass
class _Lineage:
    """One finding, followed through the versions of its comment."""

    finding: ParsedFinding
    since: datetime
    """When the finding got its current severity."""
    titles: set[str] = field(default_factory=set)
    in_comment: bool = True
    """Whether the latest version of the comment still contains the finding."""
    lowered_to: Severity | None = None
    """The lower severity that the comment has now, if that edit is being ignored."""


@dataclass(frozen=True)
class _History:
    """An imported finding, with its history as it was before this import."""

    session: Session
    pull: PullRow
    row: FindingRow
    steps: Sequence[StepRow]

    @property
    def last_local_decision(self) -> StepRow | None:
        """The last step in which a reviewer closed or reopened the finding in stackqual itself."""
        decisions = (one for one in reversed(self.steps) if one.action in _DECISIONS)
        return next((one for one in decisions if not one.step.on_github), None)

    def add_step(self, action: Action, body: str, by: str = "", key: str | None = None) -> None:
        """Appends a step to the history, unless a step with the same ``key`` is already there."""
        if key is None or all(step.key != key for step in self.steps):
            step = HistoryStep(action=action, by=by, body=body, on_github=True)
            reviews.add_step(self.session, self.pull, self.row, step, key)


@contextmanager
def importing(
    context: Context, session: Session, repository_id: int, number: int
) -> Iterator[None]:
    """Wraps code that stores a pull's comments or reviews, and then updates the findings.

    If that changes which findings block the pull, the pull is judged again.
    """
    pull = pulls.find(session, repository_id, f"#{number}")
    if pull:
        reviews.lock_findings(session, pull)
    before = reviews.blocking_findings(session, pull) if pull else ()
    yield
    if pull := pull or pulls.find(session, repository_id, f"#{number}"):
        _Importer(session, pull, number).run()
        if reviews.blocking_findings(session, pull) != before:
            rejudge(context, session, pull)


def save_versions(
    context: Context,
    session: Session,
    pull: tuple[int, int],
    sent: CommentPayload,
    at: datetime | None,
    body_before: str | None,
) -> None:
    """Stores this version of a comment or review, if it contains findings.

    ``body_before`` is the text that an edit replaced. It is stored too, because its own delivery
    may have been lost.
    """
    kind: CommentKind = "comment"
    comment = ImportedComment(author=sent.author)
    if isinstance(sent, ReviewPayload):
        kind, comment = "review", comment.model_copy(update={"commit": sent.commit_id})
    elif isinstance(sent, ReviewCommentPayload):
        kind, located = "reply" if sent.in_reply_to_id else "thread", sent.as_comment()
        comment = ImportedComment(
            author=comment.author, commit=located.commit, file=located.path, line=located.line
        )
    # Without credentials, only the signed payload can say whether the author has write access.
    counts = None if context.has_github else sent.author_association in _WRITER_ASSOCIATIONS
    at = at or now()
    for text, when in ((body_before, at - _JUST_BEFORE), (sent.body, at)):
        if text and not text.startswith(MARKER) and (findings := parse_findings(text)):
            version = comment.model_copy(update={"text": text, "points": findings})
            _save_version(session, (*pull, sent.id), kind, version, when, counts=counts)


def save_resolution(
    context: Context, session: Session, thread: _Key, by: str, at: datetime, resolved: bool
) -> None:
    """Stores who resolved or reopened a thread.

    GitHub lets only writers and the pull's author resolve a thread, so without credentials every
    resolution counts. Reopening always counts.
    """
    counts = None if context.has_github and resolved else True
    resolution = ImportedComment(author=by, resolved=resolved)
    _save_version(session, thread, "resolution", resolution, at, counts=counts)


def has_unchecked_authors(session: Session) -> bool:
    query = select(ImportedCommentRow.id).where(ImportedCommentRow.due_at <= now())
    return session.scalar(query.limit(1)) is not None


def check_authors(context: Context) -> None:
    """Asks GitHub which authors of stored findings and resolutions have write access.

    The check is retried for as long as GitHub is down. Meanwhile, an unchecked P0 or P1 finding
    blocks its pull.
    """
    waiting: dict[tuple[int, int], list[ImportedCommentRow]] = defaultdict(list)
    with context.database.read() as session:
        query = select(ImportedCommentRow).where(ImportedCommentRow.due_at <= now())
        for row in session.scalars(query.order_by(ImportedCommentRow.id)):
            waiting[row.repository_id, row.number].append(row)
    for (repository_id, number), rows in waiting.items():
        try:
            _check_authors_on_pull(context, repository_id, number, rows)
        except DatabaseFaultError:
            raise
        except Exception as error:
            log_failure(log, f"The authors of comments on pull {number} cannot be checked", error)
            with context.database.write() as session:
                for row in (session.get_one(ImportedCommentRow, seen.id) for seen in rows):
                    if row.counts is None:
                        row.due_at, row.tries = (
                            now() + retry_delay_after(error, row.tries),
                            row.tries + 1,
                        )
    if waiting:
        context.advanced.set()
        context.send(TaskName.WORK)


def reviews_on_pull(session: Session, repository_id: int, number: int) -> list[Review]:
    """Returns the pull's stored reviews, oldest first."""
    query = select(ReviewRow.review).filter_by(repository_id=repository_id, number=number)
    return list(session.scalars(query.order_by(ReviewRow.id)))


def line_comments_on_pull(session: Session, repository_id: int, number: int) -> list[ReviewComment]:
    """Returns the pull's stored comments on lines, oldest first, without the deleted ones."""
    pull = {"repository_id": repository_id, "number": number}
    resolved = set(session.scalars(select(ThreadRow.id).filter_by(**pull, resolved=True)))
    query = select(ReviewCommentRow.comment).filter_by(**pull).order_by(ReviewCommentRow.id)
    return [
        comment.model_copy(update={"resolved": (comment.reply_to or comment.id) in resolved})
        for comment in session.scalars(query)
        if comment
    ]


def _save_version(
    session: Session,
    key: _Key,
    kind: CommentKind,
    comment: ImportedComment,
    at: datetime,
    *,
    counts: bool | None,
) -> None:
    """Stores one version. The result is the same however often and in whatever order they arrive.

    ``counts`` says whether the author has write access, and None queues that check.
    """
    content = (at, comment.resolved) if kind == "resolution" else comment.text
    where = {
        "repository_id": key[0],
        "number": key[1],
        "kind": kind,
        "source": key[2],
        "digest": digest(content),
    }
    if row := session.scalar(select(ImportedCommentRow).filter_by(**where)):
        row.at = min(row.at, at)
    else:
        due_at = now() if counts is None else None
        session.add(
            ImportedCommentRow(**where, remark=comment, at=at, counts=counts, due_at=due_at)
        )


def _check_authors_on_pull(
    context: Context, repository_id: int, number: int, rows: list[ImportedCommentRow]
) -> None:
    with context.database.read() as session:
        repository = session.get_one(RepositoryRow, repository_id)
    logins = {row.remark.author for row in rows}
    # The answer is stored permanently, so it must not come from the cache.
    writers = {login for login in logins if context.can_write(repository, login, fresh=True)}
    with context.database.write() as session, importing(context, session, repository_id, number):
        for row in (session.get_one(ImportedCommentRow, seen.id) for seen in rows):
            if row.counts is None:
                row.counts, row.due_at = row.remark.author in writers, None


def _lineages(versions: Iterable[tuple[datetime, Iterable[ParsedFinding]]]) -> list[_Lineage]:
    """Follow each finding through a comment's versions, which are given oldest first.

    Anyone with write access can edit any comment, so an edit never makes a blocking finding
    non-blocking.
    """
    found: list[_Lineage] = []
    for at, findings in versions:
        unmatched: dict[str, list[_Lineage]] = {}
        for lineage in found:
            lineage.in_comment = False
            unmatched.setdefault(lineage.finding.title, []).append(lineage)
        reworded = []
        for finding in findings:
            if unmatched.get(finding.title):
                _follow_edit(unmatched[finding.title].pop(0), finding, at)
            else:
                reworded.append(finding)
        for finding in reworded:
            left = [title for title, waiting in unmatched.items() if waiting]
            if close := get_close_matches(finding.title, left, 1, 0.8):
                _follow_edit(unmatched[close[0]].pop(0), finding, at)
            else:
                found.append(_Lineage(finding, at, {finding.title}))
    return found


def _follow_edit(lineage: _Lineage, finding: ParsedFinding, at: datetime) -> None:
    """Update the lineage with the finding's text and severity in a later version of the comment."""
    severity = lineage.finding.severity
    lineage.in_comment, lineage.lowered_to = True, None
    lineage.titles.add(finding.title)
    if finding.severity < severity:
        lineage.since = at
    elif severity in BLOCKING and finding.severity not in BLOCKING:
        lineage.lowered_to, finding = (
            finding.severity,
            finding.model_copy(update={"severity": severity}),
        )
    lineage.finding = finding


class _Importer:
    """Updates a pull's findings from all of its stored comments, reviews and threads."""

    def __init__(self, session: Session, pull: PullRow, number: int) -> None:
        self.session, self.pull, self.key = session, pull, (pull.repository_id, number)
        self.versions_of: dict[tuple[str, int], list[ImportedCommentRow]] = defaultdict(list)
        query = select(ImportedCommentRow).filter_by(
            repository_id=pull.repository_id, number=number
        )
        for version in session.scalars(
            query.order_by(ImportedCommentRow.at, ImportedCommentRow.digest)
        ):
            self.versions_of[version.kind, version.source].append(version)
        self.line_comments = {one.id: one for one in line_comments_on_pull(session, *self.key)}
        self.rows: dict[tuple[str, int | None], list[FindingRow]] = defaultdict(list)
        self.steps: dict[int, list[StepRow]] = defaultdict(list)
        self.severe_since: dict[int, datetime] = {}

    def run(self) -> None:
        session = self.session
        imported = FindingRow.pull_id == self.pull.id, FindingRow.source.is_not(None)
        for row in session.scalars(select(FindingRow).where(*imported).order_by(FindingRow.number)):
            self.rows[row.origin, row.source].append(row)
        if not (self.versions_of or self.line_comments or self.rows):
            return
        for step in session.scalars(
            select(StepRow).join(FindingRow).where(*imported).order_by(StepRow.id)
        ):
            self.steps[step.finding_id].append(step)
        texts: dict[Origin, dict[int, str]] = {
            "comment": {
                id: one.body for id, one in intake.comments_by_id(session, *self.key).items()
            },
            "review": {one.id: one.body for one in reviews_on_pull(session, *self.key)},
            "reply": {id: one.body for id, one in self.line_comments.items()},
        }
        for origin, bodies in texts.items():
            for id in sorted(id for kind, id in self.versions_of if kind == origin):
                self._import_comment(origin, id, bodies.get(id))
        replies = defaultdict(list)
        for one in self.line_comments.values():
            replies[one.reply_to].append(one)
        roots = {one.id for one in replies[None]}
        roots |= {id for kind, id in (*self.versions_of, *self.rows) if kind == "thread" and id}
        for id in sorted(roots):
            if thread := self._import_thread(id):
                history = self._history(thread)
                _import_replies(history, replies[id])
                resolutions = self.versions_of.get(("resolution", id), [])
                _import_resolution(history, resolutions, self.severe_since.get(thread.id))

    def _versions(self, kind: str, id: int, text: str | None) -> _Versions | None:
        """Returns a comment's versions, ending with ``text``, which is its current one.

        Returns None while the author's write access is still unchecked.
        """
        stored = self.versions_of.get((kind, id), [])
        if any(row.counts is None for row in stored):
            return None
        stored = [row for row in stored if row.counts]
        if not stored:
            return []
        current = next((row.remark.points for row in stored if row.remark.text == text), ())
        return [*((row.at, row.remark.points) for row in stored), (stored[-1].at, current)]

    def _import_comment(self, origin: Origin, id: int, text: str | None) -> None:
        """Imports a comment, a review or a reply, each of which can contain many findings."""
        first, versions = self.versions_of[origin, id][0], self._versions(origin, id, text)
        comment = first.remark
        # The pull's author raises no findings: their answers often quote a reviewer's "1. P1: …".
        if not versions or same_person(comment.author, self.pull.pull.author):
            return
        unmatched = list(self.rows[origin, id])
        for lineage in _lineages(versions):
            finding = lineage.finding
            row = next((row for row in unmatched if row.statement.title in lineage.titles), None)
            revision = row.statement.head if row else comment.commit or self._head_at(first.at)
            statement = FindingText(
                title=finding.title,
                body=finding.body,
                author=comment.author,
                head=revision,
                file=finding.file or comment.file,
                line=finding.line if finding.file else comment.line,
            )
            if row:
                unmatched.remove(row)
                self._update(row, finding.severity, statement)
            else:
                row = reviews.add_finding(
                    self.session, self.pull, finding.severity, statement, origin, id, first.at
                )
            self._track_removal(row, lineage, lineage.in_comment, deleted=text is None)

    def _import_thread(self, id: int) -> FindingRow | None:
        """Imports a thread as one finding, with the highest severity in its first comment."""
        root, row = self.line_comments.get(id), next(iter(self.rows["thread", id]), None)
        if (versions := self._versions("thread", id, root.body if root else None)) is None:
            return None
        lineage = None
        for at, findings in versions:
            if finding := min(findings, key=lambda one: one.severity, default=None):
                lineage = lineage or _Lineage(finding, at)
                _follow_edit(lineage, finding, at)
            elif lineage:
                lineage.in_comment = False
        if lineage and (lineage.in_comment or lineage.finding.severity in BLOCKING):
            stored = self.versions_of["thread", id]
            comment = stored[-1].remark
            severity, title = lineage.finding.severity, lineage.finding.title
            body = root.body if root and lineage.in_comment else comment.text
            made = comment.author, comment.commit, comment.file, comment.line, stored[0].at
        elif root:
            lineage, severity, body = None, None, root.body
            title = as_title(plain_text(body.strip().partition("\n")[0][:1000])) or root.path
            made = root.author, root.commit, root.path, root.line, root.written_at or now()
        else:
            if row:
                self._track_removal(row, None, in_comment=False, deleted=True)
            return row
        author, commit, file, line, at = made
        revision = commit or (row.statement.head if row else self._head_at(at))
        statement = FindingText(
            title=title, body=body, author=author, head=revision, file=file, line=line
        )
        if row:
            self._update(row, severity, statement)
        else:
            row = reviews.add_finding(
                self.session, self.pull, severity, statement, "thread", id, at
            )
        self._track_removal(
            row, lineage, lineage.in_comment if lineage else True, deleted=root is None
        )
        if lineage:
            self.severe_since[row.id] = lineage.since
        return row

    def _update(self, row: FindingRow, severity: Severity | None, statement: FindingText) -> None:
        """Applies an edit to a finding. An edit never makes a blocking finding non-blocking."""
        was, old = row.severity, row.statement
        if was in BLOCKING and severity not in BLOCKING:
            severity = was
        if (severity, statement) == (was, old):
            return
        row.severity, row.statement = severity, statement
        quoted = "\n".join(f"> {line}" for line in f"{old.title}\n\n{old.body}".strip().split("\n"))
        self._history(row).add_step(
            "noted", f"Edited. It was {was or 'without a severity'}:\n\n{quoted}"
        )
        if severity in BLOCKING and was not in BLOCKING and row.state not in UNCLOSED:
            self._history(row).add_step("reopened", f"It was closed before it became {severity}.")

    def _track_removal(
        self, row: FindingRow, lineage: _Lineage | None, in_comment: bool, deleted: bool
    ) -> None:
        """Handles a finding that was removed from its comment, lowered in it, or put back.

        A blocking finding keeps blocking, because any writer can edit or delete any comment, and
        polling cannot tell who did.
        """
        gone = "Its comment was deleted." if deleted else "It was edited out of its comment."
        if in_comment and row.state == FindingState.WITHDRAWN:
            self._history(row).add_step("reopened", "Its comment contains it again.")
        elif not in_comment and is_blocking(row.severity, row.state):
            self._history(row).add_step("noted", f"{gone} {_STILL_BLOCKS}", key=f"gone:{deleted}")
        elif (
            not in_comment and row.state in UNCLOSED and not self._history(row).last_local_decision
        ):
            self._history(row).add_step("withdrawn", gone)
        elif lineage and lineage.lowered_to and is_blocking(row.severity, row.state):
            lowered = f"Its comment now says {lineage.lowered_to}. {_STILL_BLOCKS}"
            self._history(row).add_step("noted", lowered, key=f"lowered:{lineage.lowered_to}")

    def _history(self, row: FindingRow) -> _History:
        return _History(self.session, self.pull, row, self.steps[row.id])

    def _head_at(self, at: datetime) -> str:
        """Returns the pull's head at that time, for a comment that names no commit."""
        known = [revision for revision in self.pull.revisions if revision.seen_at <= at + _SECOND]
        if len(known) == len(self.pull.revisions):
            return self.pull.pull.head
        return (known[-1] if known else self.pull.revisions[0]).head


def _import_replies(history: _History, replies: Sequence[ReviewComment]) -> None:
    """Copies a thread's replies into its finding's history, including edits and deletions."""
    known = {row.key: row for row in history.steps if row.key and row.action == "replied"}
    for reply in replies:
        step = HistoryStep(action="replied", by=reply.author, body=reply.body, on_github=True)
        if row := known.pop(key := f"reply:{reply.id}", None):
            row.step = step
        else:
            reviews.add_step(
                history.session, history.pull, history.row, step, key, reply.written_at
            )
    for row in known.values():
        row.step = row.step.model_copy(update={"body": _DELETED})


def _import_resolution(
    history: _History, resolutions: Sequence[ImportedCommentRow], severe_since: datetime | None
) -> None:
    """Closes or reopens a finding to match its thread.

    The newest decision wins, whether it was made on GitHub or in stackqual. If the thread was
    resolved and reopened within one second, it stays open.
    """
    last = max(resolutions, key=lambda one: (one.at, not one.remark.resolved), default=None)
    row, decision = history.row, history.last_local_decision
    if last is None or last.counts is None:
        return
    if decision and decision.at > min(last.heard_at, last.at + _SECOND):
        return
    by, key = last.remark.author, f"thread:{last.digest}"
    refused = f"The thread was marked as resolved. {_STILL_BLOCKS}"
    if not last.remark.resolved:
        if row.state == FindingState.RESOLVED:
            history.add_step("reopened", "", by, key)
    elif row.severity not in BLOCKING or _may_resolve(history, last, severe_since):
        if row.state in UNCLOSED:
            history.add_step("resolved", "", by, key)
    elif row.state in UNCLOSED:
        history.add_step("noted", refused, by, key)
    elif row.state == FindingState.RESOLVED and not (decision and decision.action == "resolved"):
        # GitHub can report a second resolution only if somebody reopened the thread in between.
        history.add_step("reopened", refused, by, key)


def _may_resolve(
    history: _History, resolution: ImportedCommentRow, severe_since: datetime | None
) -> bool:
    """Whether this resolution may close a blocking finding."""
    by, raised_by = resolution.remark.author, history.row.statement.author
    # A bot does not count, because the pull's author may have written the workflow behind it.
    is_person = bool(by) and (not by.endswith("[bot]") or same_person(by, raised_by))
    in_time = severe_since is None or resolution.at >= severe_since
    allowed = may_close(by, raised_by, history.pull.pull.author)
    return bool(resolution.counts) and is_person and in_time and allowed
