"""What people do with findings. Callers have checked the role that each step takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotYoursError, StackqualError
from stackqual.domain.findings import (
    BLOCKING,
    LONGEST_TITLE,
    SEVERITIES,
    UNCLOSED,
    FindingState,
    Repair,
    Severity,
    Statement,
    Step,
    may_close,
    same_person,
)
from stackqual.services.context import Context
from stackqual.services.judging.advance import rejudge, rejudging
from stackqual.services.judging.policies import policy_of
from stackqual.services.judging.reruns import check_gates
from stackqual.services.lookup import find_open_pull, find_pull
from stackqual.services.reviews.placing import Placer
from stackqual.services.security.exposure import is_web_address
from stackqual.store import findings, qualifications, repositories
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.findings import FindingRow

LONGEST_BODY = 65_536
LONGEST_NAME = 2000
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
Which = tuple[str, int, int]
"""The repository, the pull's number and the finding's."""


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
    """On the present head, unless an earlier one is named. It gives the finding's number."""
    if severity not in SEVERITIES:
        raise StackqualError("Choose a severity: P0, P1, P2 or P3.")
    title = _text("title", " ".join(title.split()), LONGEST_TITLE, needed=True)
    body, file = _text("body", body), _text("file", file or "", LONGEST_NAME) or None
    with context.database.read() as session:
        pull = find_open_pull(session, repo, number)
        head = _revision_of(pull, head)
        file = Placer(context, session, pull).checked_file(head, file, line)
    statement = Statement(title=title, body=body, author=by, head=head, file=file, line=line)
    with _changing(context, repo, number) as (session, pull):
        row = findings.add(session, pull, cast(Severity, severity), statement)
        _judge_again(context, session, pull, row)
    return row.number


def reply(context: Context, which: Which, by: str, body: str) -> None:
    step = Step(action="replied", by=by, body=_text("reply", body, needed=True))
    with _changing(context, *which[:2]) as (session, pull):
        findings.take(session, pull, findings.find(session, pull, which[2]), step)


def mark_repaired(
    context: Context,
    which: Which,
    by: str,
    *,
    is_reviewer: bool,
    commit: str,
    test: str | None = None,
    gate: str | None = None,
    body: str = "",
) -> None:
    """Doing so again replaces the claim."""
    test = _text("test", test or "", LONGEST_NAME) or None
    gate = _text("gate", gate or "", LONGEST_NAME) or None
    if gate and not test:
        raise StackqualError(f"Name the test or item of gate {gate} that shows the repair.")
    with _changing(context, *which[:2]) as (session, pull):
        row = findings.find(session, pull, which[2])
        if not (is_reviewer or same_person(by, pull.pull.author)):
            raise NotYoursError("Only the pull's author or a reviewer marks a finding repaired.")
        _require_open(row)
        latest = qualifications.latest(session, pull.id)
        if gate and latest and (policy := policy_of(latest.inputs.policy)):
            check_gates((gate,), list(policy.gates))
        known = _commits_of(session, pull)
        full = _one_of(known, commit, f"a revision or an own commit of {pull.pull.name}")
        repair = Repair(commit=full, test=test, gate=gate)
        step = Step(action="repaired", by=by, body=_text("note", body), repair=repair)
        findings.take(session, pull, row, step)
        _judge_again(context, session, pull, row)


def resolve(context: Context, which: Which, by: str, body: str = "") -> None:
    _close(context, which, Step(action="resolved", by=by, body=_text("note", body)))


def accept(context: Context, which: Which, by: str, reason: str, link: str) -> None:
    """Close it as a known limit."""
    reason = _text("reason", reason, needed=True)
    _close(context, which, Step(action="accepted", by=by, body=reason, link=_link(link)))


def reopen(context: Context, which: Which, by: str, body: str = "") -> None:
    """For a finding that is closed, or whose repair does not convince."""
    step = Step(action="reopened", by=by, body=_text("note", body))
    with _changing(context, *which[:2]) as (session, pull):
        row = findings.find(session, pull, which[2])
        if row.state == FindingState.OPEN:
            raise StackqualError(f"Finding {row.number} is open already.")
        findings.take(session, pull, row, step)
        _judge_again(context, session, pull, row)


def _revision_of(pull: PullRow, typed: str | None) -> str:
    if not typed:
        return pull.pull.head
    heads = {revision.head for revision in pull.revisions}
    return _one_of(heads, typed, f"a revision of {pull.pull.name}")


def _close(context: Context, which: Which, step: Step) -> None:
    with _changing(context, *which[:2]) as (session, pull):
        row = findings.find(session, pull, which[2])
        if not may_close(step.by, row.statement.author, pull.pull.author):
            raise NotYoursError(
                f"A pull's author cannot close what another raised on it. Mark finding "
                f"{row.number} repaired, and ask a reviewer."
            )
        _require_open(row)
        findings.take(session, pull, row, step)
        _judge_again(context, session, pull, row)


@contextmanager
def _changing(context: Context, repo: str, number: int) -> Iterator[tuple[Session, PullRow]]:
    with rejudging(context) as session:
        repositories.registered(session, repo)
        pull = find_pull(session, repo, number)
        findings.lock(session, pull)
        yield session, pull


def _judge_again(context: Context, session: Session, pull: PullRow, row: FindingRow) -> None:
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


def _one_of(commits: set[str], typed: str, what: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{7,40}", start := typed.strip().lower()):
        raise StackqualError("Give a commit as 7 to 40 hex digits.")
    found = [commit for commit in commits if commit.startswith(start)]
    if len(found) > 1:
        raise StackqualError(f"Several commits start with {start}; give more digits.")
    if not found:
        raise StackqualError(f"{start} is not {what}. If it was just pushed, try again shortly.")
    return found[0]


def _text(what: str, text: str, most: int = LONGEST_BODY, *, needed: bool = False) -> str:
    text = re.sub(r"\r\n?", "\n", text).rstrip().lstrip("\n" if most == LONGEST_BODY else None)
    if len(text) > most:
        raise StackqualError(f"The {what} is longer than {most:,} characters.")
    if _UNSTORABLE.search(text):
        raise StackqualError(f"The {what} holds a NUL or half of a surrogate pair.")
    if needed and not text:
        raise StackqualError(f"The {what} is empty.")
    return text


def _link(typed: str) -> str:
    link = _text("tracking link", typed, LONGEST_NAME, needed=True)
    if not is_web_address(link.lower()) or not link.isprintable() or " " in link:
        raise StackqualError("The tracking link must be an http:// or https:// address.")
    return link
