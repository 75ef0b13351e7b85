"""A pull's findings: raising, repairing, closing and listing them, and locating their lines.

The caller checks that the person has the role for each action. This module checks only the rules
that depend on who wrote the pull or the finding.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Literal, cast

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.core.records import Record
from stackqual.core.reviews import (
    BLOCKING,
    LONGEST_TITLE,
    SEVERITIES,
    UNCLOSED,
    FindingState,
    FindingText,
    HistoryStep,
    Origin,
    Repair,
    Review,
    Severity,
    is_blocking,
    may_close,
    same_person,
)
from stackqual.core.text import is_web_address
from stackqual.db import qualifications, repositories, reviews
from stackqual.db.lookup import find_open_pull, find_pull
from stackqual.db.paging import Page, Window, count
from stackqual.db.reviews import BLOCKS, IS_OPEN
from stackqual.db.tables import FindingRow, PullRow, QualificationRow, ReviewRow, StepRow
from stackqual.git.line_tracking import LinePosition, LineTracker
from stackqual.git.program import readable
from stackqual.qualifications.advance import rejudge, rejudging
from stackqual.qualifications.layers import QualifiedPull, find_qualification, layer_or_placeholder
from stackqual.qualifications.requalification import check_gates
from stackqual.reviews.repairs import Verification, Verifier
from stackqual.settings import web_url
from stackqual.stacks.policies import policy_of

_CONTEXT_LINES, _LONGEST_LINE = 5, 400

LONGEST_BODY = 65_536
LONGEST_NAME = 2000
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
FindingAddress = tuple[str, int, int]
"""A finding's address: the repository, the pull's number and the finding's number."""
FindingFilter = Literal["all", "open", "blocking", "closed"]
_FILTERS: dict[FindingFilter, list[ColumnElement[bool]]] = {
    "all": [],
    "open": [IS_OPEN],
    "blocking": [BLOCKS],
    "closed": [~IS_OPEN],
}
_ANCHORS = {
    "comment": "issuecomment-",
    "review": "pullrequestreview-",
    "thread": "discussion_r",
    "reply": "discussion_r",
}


class FindingLocation(Record):
    """Where a finding's file and line are in some revision."""

    file: str
    line: int | None = None
    status: Literal["found", "line_changed", "file_gone", "unknown"]
    """``unknown`` means that a revision is not fetched, or that the file or line never existed."""


@dataclass(frozen=True)
class CodeExcerpt:
    revision: str
    file: str
    line: int
    lines: list[tuple[int, str]]


@dataclass(frozen=True)
class FindingCounts:
    open: int
    """The findings that are not closed, including those marked as repaired."""
    blocking: int
    awaiting_reviewer: int
    """The findings that are marked as repaired."""
    closed: int


@dataclass(frozen=True)
class LocatedFinding:
    """A finding with its location in one revision, for showing it in a diff."""

    number: int
    severity: Severity | None
    title: str
    state: str
    file: str | None
    """The file's name in that revision, or its original name if it was removed."""
    line: int | None
    """None if the finding names no line, or if the line was changed or removed."""
    blocking: bool


class Finding(FindingText):
    number: int
    severity: Severity | None
    """Null for a thread from GitHub that names no severity."""
    state: Literal["open", "repaired", "verified", "resolved", "accepted", "withdrawn"]
    """A ``repaired`` finding is shown as ``verified`` while the evidence supports the repair."""
    blocking: bool
    now: FindingLocation | None
    """The finding's location in the current head, if it names a file."""
    repair: Repair | None
    verification: Verification | None
    origin: Origin
    url: str | None
    """The address of the finding's comment on GitHub, if it came from there."""
    raised_at: datetime
    replies: int


class FindingStep(HistoryStep):
    created_at: datetime


@dataclass(frozen=True)
class FindingsOverview:
    """What the pages about findings show besides the findings themselves."""

    layer: QualifiedPull
    counts: FindingCounts
    revisions: list[str]
    """The pull's heads, oldest first."""
    unchecked_authors: dict[str, Severity]
    """The authors of blocking comments whose write access has not been checked yet."""


def raise_finding(
    context: Context,
    repo: str,
    number: int,
    by: str,
    *,
    severity: str,
    title: str,
    body: str = "",
    head: str | None = None,
    file: str | None = None,
    line: int | None = None,
) -> int:
    """Raise a finding on the current head, or on an earlier ``head``, and return its number."""
    if severity not in SEVERITIES:
        raise StackqualError("Choose a severity: P0, P1, P2 or P3.")
    title = _checked_text("title", " ".join(title.split()), LONGEST_TITLE, required=True)
    body, file = (
        _checked_text("body", body),
        _checked_text("file", file or "", LONGEST_NAME) or None,
    )
    with context.database.read() as session:
        pull = find_open_pull(session, repo, number)
        head = _revision_of(pull, head)
        file = _FindingLocator(context, session, pull).checked_file(head, file, line)
    statement = FindingText(title=title, body=body, author=by, head=head, file=file, line=line)
    with _locked_pull(context, repo, number) as (session, pull):
        row = reviews.add_finding(session, pull, cast(Severity, severity), statement)
        _rejudge_if_blocking(context, session, pull, row)
    return row.number


def reply(context: Context, which: FindingAddress, by: str, body: str) -> None:
    step = HistoryStep(action="replied", by=by, body=_checked_text("reply", body, required=True))
    with _locked_pull(context, *which[:2]) as (session, pull):
        reviews.add_step(session, pull, reviews.get_finding_row(session, pull, which[2]), step)


def mark_repaired(
    context: Context,
    which: FindingAddress,
    by: str,
    *,
    is_reviewer: bool,
    commit: str,
    test: str | None = None,
    gate: str | None = None,
    body: str = "",
) -> None:
    """Claim that a commit repairs a finding. A second claim replaces the first."""
    test = _checked_text("test", test or "", LONGEST_NAME) or None
    gate = _checked_text("gate", gate or "", LONGEST_NAME) or None
    if gate and not test:
        raise StackqualError(f"Name the test or item of gate {gate} that shows the repair.")
    with _locked_pull(context, *which[:2]) as (session, pull):
        row = reviews.get_finding_row(session, pull, which[2])
        if not (is_reviewer or same_person(by, pull.pull.author)):
            raise NotYoursError("Only the pull's author or a reviewer marks a finding repaired.")
        _require_open(row)
        latest = qualifications.latest(session, pull.id)
        if gate and latest and (policy := policy_of(latest.inputs.policy)):
            check_gates((gate,), list(policy.gates))
        known = _commits_of(session, pull)
        full = _full_commit(known, commit, f"a revision or an own commit of {pull.pull.name}")
        repair = Repair(commit=full, test=test, gate=gate)
        step = HistoryStep(
            action="repaired", by=by, body=_checked_text("note", body), repair=repair
        )
        reviews.add_step(session, pull, row, step)
        _rejudge_if_blocking(context, session, pull, row)


def resolve(context: Context, which: FindingAddress, by: str, body: str = "") -> None:
    _close(context, which, HistoryStep(action="resolved", by=by, body=_checked_text("note", body)))


def accept(context: Context, which: FindingAddress, by: str, reason: str, link: str) -> None:
    """Close a finding as a known limitation."""
    reason = _checked_text("reason", reason, required=True)
    _close(
        context, which, HistoryStep(action="accepted", by=by, body=reason, link=_checked_link(link))
    )


def reopen(context: Context, which: FindingAddress, by: str, body: str = "") -> None:
    """Reopen a finding that is closed, or reject its repair."""
    step = HistoryStep(action="reopened", by=by, body=_checked_text("note", body))
    with _locked_pull(context, *which[:2]) as (session, pull):
        row = reviews.get_finding_row(session, pull, which[2])
        if row.state == FindingState.OPEN:
            raise StackqualError(f"Finding {row.number} is open already.")
        reviews.add_step(session, pull, row, step)
        _rejudge_if_blocking(context, session, pull, row)


def list_findings(
    context: Context, repo: str, number: int, window: Window, which: FindingFilter = "all"
) -> Page[Finding]:
    """A pull's findings: the open ones first, and then by severity."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        query = select(FindingRow).filter_by(pull_id=pull.id).where(*_FILTERS[which])
        order = case((IS_OPEN, 0), else_=1), FindingRow.severity.nulls_last(), FindingRow.number
        rows = session.scalars(window.cut(query.order_by(*order))).all()
        return window.page_of(_as_findings(context, session, pull, rows), count(session, query))


def get_finding(context: Context, repo: str, number: int, finding: int) -> Finding:
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        return _as_findings(
            context, session, pull, [reviews.get_finding_row(session, pull, finding)]
        )[0]


def history(
    context: Context, repo: str, number: int, finding: int, window: Window
) -> Page[FindingStep]:
    """The steps that were taken on a finding, oldest first."""
    with context.database.read() as session:
        row = reviews.get_finding_row(session, find_pull(session, repo, number), finding)
        query = select(StepRow).filter_by(finding_id=row.id)
        steps = session.scalars(window.cut(query.order_by(StepRow.at, StepRow.id)))
        entries = [FindingStep(**dict(step.step), created_at=step.at) for step in steps]
        return window.page_of(entries, count(session, query))


def at_revision(context: Context, repo: str, number: int, head: str) -> list[LocatedFinding]:
    """The findings that are not withdrawn, located in ``head`` and ordered by number."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        locator, located = _FindingLocator(context, session, pull), []
        query = select(FindingRow).filter_by(pull_id=pull.id).order_by(FindingRow.number)
        for row in session.scalars(query.where(FindingRow.state != FindingState.WITHDRAWN)).all():
            at = locator.locate(row.statement, head)
            file, line = (at.file, at.line) if at else (None, None)
            title, blocking = row.statement.title, is_blocking(row.severity, row.state)
            located.append(
                LocatedFinding(row.number, row.severity, title, row.state, file, line, blocking)
            )
        return located


def counts(session: Session, pull_id: int) -> FindingCounts:
    kinds = (IS_OPEN, BLOCKS, FindingRow.state == FindingState.REPAIRED, ~IS_OPEN)
    query = select(*(func.count().filter(kind) for kind in kinds))
    numbers: Sequence[int] = session.execute(query.where(FindingRow.pull_id == pull_id)).one()
    return FindingCounts(*numbers)


def list_reviews(context: Context, repo: str, number: int, window: Window) -> Page[Review]:
    """A pull's reviews on GitHub, newest first, without the empty ones that wrap replies."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        query = select(ReviewRow.review).filter_by(repository_id=pull.repository_id, number=number)
        every = session.scalars(query.order_by(ReviewRow.id.desc()))
        shown = [review for review in every if review.body or review.state != "commented"]
    return window.page_of(window.part(shown), len(shown))


def findings_overview(context: Context, repo: str, number: int) -> FindingsOverview:
    with context.database.read() as session:
        row = find_pull(session, repo, number)
        heads = [revision.head for revision in row.revisions]
        layer = layer_or_placeholder(session, row)
        return FindingsOverview(
            layer, counts(session, row.id), heads, reviews.unchecked_authors(session, row)
        )


def code_excerpt(
    context: Context, repo: str, number: int, revision: str, file: str | None, line: int | None
) -> CodeExcerpt | None:
    with context.database.read() as session:
        locator = _FindingLocator(context, session, find_pull(session, repo, number))
        return locator.excerpt(revision, file, line)


def candidate_line_in_head(
    context: Context, layer: QualifiedPull, id: int, head: str, path: str, line: int | None
) -> LinePosition:
    """Translate a line in the candidate of qualification ``id`` to the same line in a head.

    Gates report the candidate's line numbers, while diffs and findings use those of the head.
    """
    with context.database.read() as session:
        row = find_qualification(session, id)
        is_own = row.pull.pull.name == layer.pull.name
        candidate = row.inputs.stack.candidate
    if not is_own or candidate is None:
        raise NotFoundError(f"There is no qualification {id}.")
    mirror = context.mirror(layer.pull.repo)
    if not (mirror.has_commit(candidate.commit) and mirror.has_commit(head)):
        return LinePosition(None)
    return LineTracker(mirror).follow(candidate.commit, head, path, line)


class _FindingLocator:
    """Locates the findings of one pull, within one database session."""

    def __init__(self, context: Context, session: Session, pull: PullRow) -> None:
        self._session, self._pull = session, pull
        self._mirror = context.mirror(pull.repository.name)
        self._tracker = LineTracker(self._mirror)
        self._changed = cache(self._find_changed)

    def locate(self, statement: FindingText, head: str) -> FindingLocation | None:
        """Where a finding is in ``head``, or None if it names no file."""
        if statement.file is None:
            return None
        path = self._full_path(statement.head, statement.file)
        if path is None or not self._mirror.has_commit(head):
            return FindingLocation(file=path or statement.file, status="unknown")
        if statement.line and statement.line > len(self._tracker.lines(statement.head, path) or ()):
            return FindingLocation(file=path, status="unknown")
        found = self._tracker.follow(statement.head, head, path, statement.line)
        if found.file is None:
            return FindingLocation(file=path, status="file_gone")
        lost = statement.line and not found.line
        status: Literal["found", "line_changed"] = "line_changed" if lost else "found"
        return FindingLocation(file=found.file, line=found.line, status=status)

    def _full_path(self, revision: str, file: str) -> str | None:
        """Complete a path. People often write just its end, which must match one changed file."""
        if self._tracker.has_file(revision, file):
            return file
        matching = [path for path in self._changed(revision) if f"/{path}".endswith(f"/{file}")]
        found = [path for path in matching if self._tracker.has_file(revision, path)]
        return found[0] if len(found) == 1 else None

    def checked_file(self, head: str, file: str | None, line: int | None) -> str | None:
        """The full path of a file that a person names. The file and the line must exist."""
        if line is not None and (file is None or line < 1):
            raise StackqualError("A line needs a file, and lines count from 1.")
        if file is None or not self._mirror.has_commit(head):
            return file
        file = file.removeprefix("./")
        if line is None and file in self._changed(head):  # The pull may delete it.
            return file
        if (path := self._full_path(head, file)) is None:
            raise StackqualError(f"Revision {head[:10]} has no file {file}.")
        if line is not None:
            if (lines := self._tracker.lines(head, path)) is None:
                raise StackqualError(f"{path} is binary or over 8 MiB; leave the line out.")
            if line > len(lines):
                raise StackqualError(f"{path} ends at line {len(lines):,} in revision {head[:10]}.")
        return path

    def excerpt(self, revision: str, file: str | None, line: int | None) -> CodeExcerpt | None:
        """The code around a line, or None if the revision has no such line."""
        path = self._full_path(revision, file) if file else None
        lines = self._tracker.lines(revision, path) if path else None
        if not (path and lines and line and 1 <= line <= len(lines)):
            return None
        first = max(1, line - _CONTEXT_LINES)
        shown = (
            readable(text[:_LONGEST_LINE]).rstrip()
            for text in lines[first - 1 : line + _CONTEXT_LINES]
        )
        return CodeExcerpt(revision, path, line, list(enumerate(shown, first)))

    def _find_changed(self, revision: str) -> list[str]:
        query = select(QualificationRow.inputs).filter_by(pull_id=self._pull.id, head=revision)
        inputs = self._session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
        return [change.path for change in inputs.stack.changes] if inputs else []


def _revision_of(pull: PullRow, typed: str | None) -> str:
    if not typed:
        return pull.pull.head
    heads = {revision.head for revision in pull.revisions}
    return _full_commit(heads, typed, f"a revision of {pull.pull.name}")


def _close(context: Context, which: FindingAddress, step: HistoryStep) -> None:
    with _locked_pull(context, *which[:2]) as (session, pull):
        row = reviews.get_finding_row(session, pull, which[2])
        if not may_close(step.by, row.statement.author, pull.pull.author):
            raise NotYoursError(
                f"A pull's author cannot close a finding that someone else raised. Mark finding "
                f"{row.number} repaired, and ask a reviewer."
            )
        _require_open(row)
        reviews.add_step(session, pull, row, step)
        _rejudge_if_blocking(context, session, pull, row)


@contextmanager
def _locked_pull(context: Context, repo: str, number: int) -> Iterator[tuple[Session, PullRow]]:
    with rejudging(context) as session:
        repositories.registered(session, repo)
        pull = find_pull(session, repo, number)
        reviews.lock_findings(session, pull)
        yield session, pull


def _rejudge_if_blocking(
    context: Context, session: Session, pull: PullRow, row: FindingRow
) -> None:
    if row.severity in BLOCKING:
        rejudge(context, session, pull)


def _require_open(row: FindingRow) -> None:
    if row.state not in UNCLOSED:
        raise StackqualError(f"Finding {row.number} is {row.state} already; reopen it first.")


def _commits_of(session: Session, pull: PullRow) -> set[str]:
    known = {revision.head for revision in pull.revisions}
    for inputs in session.scalars(select(QualificationRow.inputs).filter_by(pull_id=pull.id)):
        known.update(inputs.stack.own_commits)
    return known


def _full_commit(commits: set[str], typed: str, what: str) -> str:
    """The one commit that starts with the typed digits. ``what`` names them in an error."""
    if not re.fullmatch(r"[0-9a-f]{7,40}", start := typed.strip().lower()):
        raise StackqualError("Give a commit as 7 to 40 hex digits.")
    found = [commit for commit in commits if commit.startswith(start)]
    if len(found) > 1:
        raise StackqualError(f"Several commits start with {start}; give more digits.")
    if not found:
        raise StackqualError(f"{start} is not {what}. If it was just pushed, try again shortly.")
    return found[0]


def _checked_text(what: str, text: str, most: int = LONGEST_BODY, *, required: bool = False) -> str:
    text = re.sub(r"\r\n?", "\n", text).rstrip().lstrip("\n" if most == LONGEST_BODY else None)
    if len(text) > most:
        raise StackqualError(f"The {what} is longer than {most:,} characters.")
    if _UNSTORABLE.search(text):
        raise StackqualError(f"The {what} contains a NUL or half of a surrogate pair.")
    if required and not text:
        raise StackqualError(f"The {what} is empty.")
    return text


def _checked_link(typed: str) -> str:
    link = _checked_text("tracking link", typed, LONGEST_NAME, required=True)
    if not is_web_address(link.lower()) or not link.isprintable() or " " in link:
        raise StackqualError("The tracking link must be an http:// or https:// address.")
    return link


def _as_findings(
    context: Context, session: Session, pull: PullRow, rows: Collection[FindingRow]
) -> list[Finding]:
    locator, verifier = _FindingLocator(context, session, pull), Verifier(context, session, pull)
    query = select(StepRow.finding_id, func.count()).filter_by(action="replied")
    query = query.where(StepRow.finding_id.in_([row.id for row in rows]))
    replies = dict(session.execute(query.group_by(StepRow.finding_id)).all())
    on_github = f"{web_url(context.settings)}/{pull.pull.repo}/pull/{pull.pull.number}"
    findings = []
    for row in rows:
        checked = verifier.check(row.statement.head, row.repair) if row.repair else None
        verified = checked and checked.verified and row.state == FindingState.REPAIRED
        findings.append(
            Finding(
                **dict(row.statement),
                number=row.number,
                severity=row.severity,
                state="verified" if verified else row.state,
                blocking=is_blocking(row.severity, row.state),
                now=locator.locate(row.statement, pull.pull.head),
                repair=row.repair,
                verification=checked,
                origin=row.origin,
                url=f"{on_github}#{_ANCHORS[row.origin]}{row.source}" if row.source else None,
                raised_at=row.raised_at,
                replies=replies.get(row.id, 0),
            )
        )
    return findings
