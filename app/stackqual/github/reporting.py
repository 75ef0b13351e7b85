"""Decides what each commit's checks and each pull's comment should show, and queues that.

``outbox`` sends what is queued here.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

from sqlalchemy import Select, or_, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.core import checks
from stackqual.core.checks import MERGE_ORDER, NO_VERDICT, QUALIFICATION, CheckReport, Signal
from stackqual.core.document import Qualification
from stackqual.core.errors import NotFoundError
from stackqual.core.merge_blockers import BlockerCode, PullStatus
from stackqual.core.reports import Judgement, State, Verdict
from stackqual.core.text import split_name
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.columns import now
from stackqual.db.tables import (
    PullRow,
    QualificationRow,
    ReportedTargetRow,
    ReportRow,
    RepositoryRow,
    RevisionRow,
    TargetRow,
)
from stackqual.github.report_queue import COMMENT, Rank, add_report, find_report, set_content
from stackqual.github.reports import BODY_BYTES, MOST_STATUSES
from stackqual.qualifications.exports import ChangeLinks, as_markdown, awaited_markdown
from stackqual.qualifications.status import placeholder_document, pull_document

log = logging.getLogger(__name__)

_GRACE = timedelta(seconds=30)
"""How long the checks wait to learn whether a move of the target matters."""
_ACTIVE = timedelta(days=1)
_BATCH = 20
"""How many pulls are planned in one transaction, since other writers wait meanwhile."""
_SPARE_STATUSES = 10


@dataclass(frozen=True)
class _PullReport:
    """What GitHub should show for one open pull."""

    checks: dict[str, CheckReport]
    """The two checks, by name. The qualification check's body is also the comment."""
    judged: bool = False
    """There is a verdict, and so something to comment on."""
    behind: bool = False
    """A requalification is due, or may be."""
    undecided: bool = False
    """The merge-order check waits only for a move of the target that is still being checked."""


def pull_report(session: Session, row: PullRow, public_url: str | None) -> _PullReport:
    try:
        return _pull_report(session, row, public_url)
    except SQLAlchemyError:
        raise  # PostgreSQL cannot continue the transaction.
    except Exception:
        # Raising would delay every other report, and leave this pull's last success in place.
        log.exception("The report of %s could not be made", row.pull.name)
        title = "The report could not be made; see stackqual's own log"
        broken = CheckReport(
            pull=row.pull.name, signal=Signal.INCONCLUSIVE, title=title, body=title
        )
        return _PullReport({QUALIFICATION: broken, MERGE_ORDER: broken})


def _pull_report(session: Session, row: PullRow, public_url: str | None) -> _PullReport:
    document = _reported_document(session, row)
    page = f"/qualifications/{document.id}" if document.id else "/"
    if document.number:
        page = f"/{quote(document.repo)}/pull/{document.number}"
    url = public_url.rstrip("/") + page if public_url else None
    is_out_of_scope = document.state is State.OUT_OF_SCOPE
    cleared = _cleared_prerequisites(session, row, document) if is_out_of_scope else ()
    awaited = checks.awaited_blockers(document, cleared)
    own, order = checks.qualification_check(document), checks.merge_order_check(document, awaited)
    # The summary leaves out a move of the target. Otherwise each push to the target would cost two
    # writes for every pull that is blocked by something else anyway.
    others = [one for one in awaited if one.code is not BlockerCode.REQUALIFICATION_DUE]
    summary = awaited_markdown(others) if own.green and others[1:] else ""
    body = as_markdown(document, url, BODY_BYTES, ChangeLinks(public_url))
    return _PullReport(
        {
            QUALIFICATION: own.model_copy(update={"url": url, "body": body}),
            MERGE_ORDER: order.model_copy(update={"url": url, "body": summary}),
        },
        judged=document.verdict is not None,
        behind=document.requalification_due,
        undecided=bool(awaited)
        and not others
        and _is_move_being_checked(session, row.repository_id, document.target or ""),
    )


def _reported_document(session: Session, row: PullRow) -> Qualification:
    """Return an open pull's document, but hide progress and any verdict that no longer counts."""
    with suppress(NotFoundError):
        document = pull_document(session, row)
        if not document.blocker(BlockerCode.NO_VERDICT, BlockerCode.SUPERSEDED):
            return document
    return placeholder_document(row.pull, Judgement(state=State.QUEUED), PullStatus())


def _cleared_prerequisites(
    session: Session, row: PullRow, document: Qualification
) -> Iterator[str]:
    """Yield the prerequisites that may land together with a pull that is out of scope.

    Each must be open at the expected head, have the same target, and have nothing in its way
    except its own dependencies.
    """
    for prerequisite in (one for one in document.prerequisites if not one.merged):
        repo, key = split_name(prerequisite.pull)
        repository = repositories.find_readable(session, row.repository, repo)
        lower = pulls.find(session, repository.id, key) if repository else None
        if lower is None or (lower.state, lower.pull.head) != ("open", prerequisite.head):
            continue
        below = _reported_document(session, lower)
        if lower.repository_id == row.repository_id and below.target != document.target:
            continue
        harmless = {
            BlockerCode.OUT_OF_SCOPE,
            BlockerCode.UNMERGED_PREREQUISITES,
            BlockerCode.UNRESOLVED_DEPENDENCY,
        }
        # While a move of the target is being checked, only the upper pull waits for it.
        if document.requalification_due and _is_move_being_checked(
            session, lower.repository_id, below.target or ""
        ):
            harmless.add(BlockerCode.REQUALIFICATION_DUE)
        if all(blocker.code in harmless for blocker in below.merge_blockers):
            yield prerequisite.pull


def unreported() -> Select[PullRow]:
    """Select the pulls that have changed since their reports were planned."""
    return select(PullRow).join(RepositoryRow).where(PullRow.unreported > 0, ~RepositoryRow.local)


class ReportPlanner:
    """Queues the reports of the pulls that have changed. It lasts for one write transaction."""

    def __init__(self, session: Session, public_url: str | None, is_app: bool) -> None:
        self._session, self._public_url, self._is_app = session, public_url, is_app
        self._reports: dict[int, _PullReport] = {}
        _follow_targets(session)

    def plan_batch(self) -> bool:
        """Plan a batch of changed pulls, starting with those that show a success on GitHub.

        Return whether more such pulls are waiting, so that only withdrawals may be sent yet.
        """
        green = select(ReportRow.subject).filter_by(green=True)
        with_success = select(RevisionRow.pull_id).where(RevisionRow.head.in_(green))
        query = unreported().where(PullRow.id.in_(with_success))
        query = query.order_by(PullRow.stale.desc(), PullRow.id)
        rows = list(self._session.scalars(query.limit(_BATCH + 1)))
        more = len(rows) > _BATCH
        if not more:
            query = unreported().order_by(PullRow.updated_at.desc().nulls_first(), PullRow.id)
            rows += self._session.scalars(query.limit(_BATCH))
        for row, seen in {row: row.unreported for row in rows}.items():
            for each in (row, *pulls.out_of_scope_above(self._session, row)):
                self._plan_pull(each)
            done = update(PullRow).filter_by(id=row.id)
            self._session.execute(done.values(unreported=PullRow.unreported - seen))
        return more

    def plan_commit(self, repository_id: int, head: str) -> None:
        """Plan the two checks of a commit, from all the pulls that have it as their head."""
        at_head = pulls.at_head(self._session, repository_id, head)
        sharing = {row.pull.name: row for row in at_head if row.state == "open"}
        for name in (QUALIFICATION, MERGE_ORDER):
            report = find_report(self._session, repository_id, head, name)
            if sharing:
                report = report or add_report(self._session, repository_id, head, name)
                self._plan_check(report, sharing)
            elif report and report.live:
                self._abandon(report, at_head)

    def _plan_pull(self, row: PullRow) -> None:
        heads = select(RevisionRow.head).filter_by(pull_id=row.id)
        reported = select(ReportRow.subject).filter_by(repository_id=row.repository_id, live=True)
        earlier = self._session.scalars(reported.where(ReportRow.subject.in_(heads)))
        for head in {row.pull.head, *earlier}:
            self.plan_commit(row.repository_id, head)
        if row.pull.number is not None:
            self._plan_comment(row)

    def _plan_check(self, report: ReportRow, sharing: dict[str, PullRow]) -> None:
        of_pulls = [self._report_of(row) for row in sharing.values()]
        report.behind = any(one.behind for one in of_pulls)
        if report.name == MERGE_ORDER and report.live and report.wanted and report.rank is None:
            blocked = [one for one in of_pulls if not one.checks[MERGE_ORDER].green]
            if blocked and all(one.undecided for one in blocked):
                return  # What GitHub shows may stay until the move has been checked.
        check = checks.worst(one.checks[report.name] for one in of_pulls)
        urgency = self._urgency(sharing[check.pull], check)
        if len(sharing) > 1 and not check.green:
            title = f"{sharing[check.pull].key}, one of the pulls at this head: {check.title}"
            check = check.model_copy(update={"title": title})
        if not self._is_app:
            check = check.model_copy(update={"body": ""})
            # The last status that GitHub accepts stays for ever, so it must not be a success.
            if report.writes >= MOST_STATUSES - _SPARE_STATUSES:
                title = "GitHub takes no more statuses on this commit; push a new one"
                check = CheckReport(pull=check.pull, signal=Signal.INCONCLUSIVE, title=title)
        set_content(report, check, urgency)

    def _abandon(self, report: ReportRow, at_head: list[PullRow]) -> None:
        """Cancel a check on a commit that is no longer the head of an open pull.

        A commit that landed keeps its success as a record. So does a merge group's head, which
        may have become the target's head.
        """
        last = report.wanted
        assert last is not None
        landed = any(
            row.pull.name == last.pull and (row.state == "merged" or row.pull.number is None)
            for row in at_head
        )
        unfinished = self._is_app and (report.remote_id or (report.writes and not report.sent))
        check = None
        if (report.green and not (landed and last.green)) or (unfinished and not report.green):
            check = checks.abandoned_check(last.pull)
        set_content(report, check, Rank.IDLE_NOTICE, live=False)

    def _plan_comment(self, row: PullRow) -> None:
        report = find_report(self._session, row.repository_id, row.key, COMMENT)
        if row.state != "open":
            if report and not report.writes:
                set_content(report, None, Rank.IDLE_COMMENT, live=False)
            return
        of_pull = self._report_of(row)
        if of_pull.judged:
            report = report or add_report(self._session, row.repository_id, row.key, COMMENT)
        if report:
            # A new comment sends mail, so the first one waits for a verdict.
            comment = of_pull.checks[QUALIFICATION] if of_pull.judged or report.writes else None
            set_content(
                report, comment, Rank.COMMENT if self._is_active(row) else Rank.IDLE_COMMENT
            )

    def _report_of(self, row: PullRow) -> _PullReport:
        if row.id not in self._reports:
            self._reports[row.id] = pull_report(self._session, row, self._public_url)
        return self._reports[row.id]

    def _urgency(self, row: PullRow, check: CheckReport) -> Rank:
        if check.title == NO_VERDICT:
            return Rank.NOTICE if self._is_active(row) else Rank.IDLE_NOTICE
        if row.pull.number is None:
            return Rank.MERGE_GROUP
        return Rank.VERDICT if self._is_active(row) else Rank.IDLE_VERDICT

    def _is_active(self, row: PullRow) -> bool:
        """Return whether the pull changed or was rerun lately, so that someone may be waiting."""
        if row.updated_at is None or now() - row.updated_at < _ACTIVE:
            return True
        latest = qualifications.latest(self._session, row.id)
        if latest is None or now() - latest.created_at >= _ACTIVE:
            return False
        return bool(latest.requests.reruns or latest.requests.started or latest.requests.probe)


# Moves of a target
#
# From a push to a target until it has been fetched and checked, every document says that a
# requalification may be due. For most pulls it turns out not to be, so the checks wait for the
# answer, for at most _GRACE.


class _TargetChange(NamedTuple):
    repository_id: int
    branch: str
    target: TargetRow | None = None
    """None if the target was removed."""
    look: str | None = None
    """The target's commit and state, or None while the reports wait for a move to be checked."""
    moving_since: datetime | None = None


def targets_have_changed(session: Session) -> bool:
    return any(_target_changes(session))


def _is_move_being_checked(session: Session, repository_id: int, branch: str) -> bool:
    seen = session.get(ReportedTargetRow, (repository_id, branch))
    return seen is not None and seen.look is None


def _follow_targets(session: Session) -> None:
    """Record each change of a target, and have the pulls that it affects reported again."""
    for repository_id, branch, target, look, since in list(_target_changes(session)):
        seen = session.merge(
            ReportedTargetRow(
                repository_id=repository_id, branch=branch, look=look, moving_since=since
            )
        )
        if target is None:
            session.delete(seen)
        if target is None or look:
            tip = target.commit if target and not target.pushes else None
            _mark_affected_pulls(session, repository_id, branch, tip)
    session.flush()


def _target_changes(session: Session) -> Iterator[_TargetChange]:
    known = {(r.repository_id, r.branch): r for r in session.scalars(select(ReportedTargetRow))}
    for target in session.scalars(
        select(TargetRow).join(RepositoryRow).where(~RepositoryRow.local)
    ):
        key = target.repository_id, target.branch
        seen, since = known.pop(key, None), None
        if target.pushes or target.unweighed:
            since = (seen and seen.moving_since) or now()
        waiting = since is not None and now() - since < _GRACE and not target.tries
        look = None if waiting else f"{target.commit} {bool(target.pushes)} {target.unweighed}"
        if seen is None or (seen.look, seen.moving_since) != (look, since):
            yield _TargetChange(*key, target, look, since)
    for key in known:
        yield _TargetChange(*key)


def _mark_affected_pulls(
    session: Session, repository_id: int, branch: str, tip: str | None
) -> None:
    """Mark the pulls that could merge, except those that were up to date and still are."""
    judged = QualificationRow
    affected = select(judged.pull_id).where(
        judged.pull_id.in_(pulls.on_branch(repository_id, branch)),
        ~judged.superseded,
        or_(judged.verdict == Verdict.PASS, judged.state == State.OUT_OF_SCOPE),
    )
    if tip:
        behind = select(ReportRow.subject).filter_by(repository_id=repository_id, behind=True)
        moved = judged.stands_at.is_distinct_from(tip)
        affected = affected.where(or_(moved, judged.head.in_(behind)))
    pulls.mark_unreported(session, PullRow.id.in_(affected))
