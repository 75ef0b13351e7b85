"""Works out what each commit's checks and each pull's comment should say, into the outbox."""

from sqlalchemy import ColumnElement, Select, select, update
from sqlalchemy.orm import Session

from stackqual.domain import checks
from stackqual.domain.checks import MERGE_ORDER, NO_VERDICT, QUALIFICATION, Report, Signal
from stackqual.github.reports import MOST_STATUSES
from stackqual.services.reporting import targets
from stackqual.services.reporting.standing import Standing, is_active, standing_of
from stackqual.store import outbox, pulls
from stackqual.store.outbox import COMMENT, Rank
from stackqual.store.tables import PullRow, RepositoryRow, RevisionRow
from stackqual.store.tables.outbox import ReportRow

_BATCH = 20
"""Pulls at a time, since other writers wait meanwhile."""
_SPARE_STATUSES = 10


def unreported() -> Select[PullRow]:
    return select(PullRow).join(RepositoryRow).where(PullRow.unreported > 0, ~RepositoryRow.local)


def _has_success() -> ColumnElement[bool]:
    green = select(ReportRow.subject).filter_by(green=True)
    return PullRow.id.in_(select(RevisionRow.pull_id).where(RevisionRow.head.in_(green)))


class Wanted:
    """For one write transaction."""

    def __init__(self, session: Session, public_url: str | None, is_app: bool) -> None:
        self._session, self._public_url, self._is_app = session, public_url, is_app
        self._standings: dict[int, Standing] = {}
        targets.follow(session)

    def catch_up(self) -> bool:
        """Take in some changed pulls. True if more may have a success to withdraw."""
        query = unreported().order_by(PullRow.stale.desc(), PullRow.id).where(_has_success())
        rows = list(self._session.scalars(query.limit(_BATCH + 1)))
        more = len(rows) > _BATCH
        if not more:
            query = unreported().order_by(PullRow.updated_at.desc().nulls_first(), PullRow.id)
            rows += self._session.scalars(query.limit(_BATCH))
        for row, seen in {row: row.unreported for row in rows}.items():
            for each in (row, *pulls.out_of_scope_above(self._session, row)):
                self._pull(each)
            done = update(PullRow).filter_by(id=row.id)
            self._session.execute(done.values(unreported=PullRow.unreported - seen))
        return more

    def commit(self, repository_id: int, head: str) -> None:
        holders = pulls.at_head(self._session, repository_id, head)
        sharing = {row.pull.name: row for row in holders if row.state == "open"}
        for name in (QUALIFICATION, MERGE_ORDER):
            report = outbox.find(self._session, repository_id, head, name)
            if sharing:
                self._check(report or outbox.add(self._session, repository_id, head, name), sharing)
            elif report and report.live:
                self._abandon(report, holders)

    def _pull(self, row: PullRow) -> None:
        heads = select(RevisionRow.head).filter_by(pull_id=row.id)
        reported = select(ReportRow.subject).filter_by(repository_id=row.repository_id, live=True)
        left = self._session.scalars(reported.where(ReportRow.subject.in_(heads)))
        for head in {row.pull.head, *left}:
            self.commit(row.repository_id, head)
        if row.pull.number is not None:
            self._comment(row)

    def _standing(self, row: PullRow) -> Standing:
        if row.id not in self._standings:
            self._standings[row.id] = standing_of(self._session, row, self._public_url)
        return self._standings[row.id]

    def _check(self, report: ReportRow, sharing: dict[str, PullRow]) -> None:
        standings = [self._standing(row) for row in sharing.values()]
        report.behind = any(standing.behind for standing in standings)
        if report.name == MERGE_ORDER and report.live and report.wanted and report.rank is None:
            open_questions = [s.undecided for s in standings if not s.checks[MERGE_ORDER].green]
            if open_questions and all(open_questions):
                return
        said = checks.worst(standing.checks[report.name] for standing in standings)
        urgency = self._urgency(sharing[said.pull], said)
        if len(sharing) > 1 and not said.green:
            title = f"{sharing[said.pull].key}, one of the pulls at this head: {said.title}"
            said = said.model_copy(update={"title": title})
        if not self._is_app:
            said = said.model_copy(update={"body": ""})
            if report.writes >= MOST_STATUSES - _SPARE_STATUSES:  # The last must not be a success.
                title = "GitHub takes no more statuses on this commit; push a new one"
                said = Report(pull=said.pull, signal=Signal.INCONCLUSIVE, title=title)
        outbox.want(report, said, urgency)

    def _abandon(self, report: ReportRow, holders: list[PullRow]) -> None:
        """What landed keeps its success as a record: a merge group's head is the target's now."""
        last = report.wanted
        assert last is not None
        landed = any(
            row.pull.name == last.pull and (row.state == "merged" or row.pull.number is None)
            for row in holders
        )
        unfinished = self._is_app and (report.remote_id or (report.writes and not report.sent))
        said = None
        if (report.green and not (landed and last.green)) or (unfinished and not report.green):
            said = checks.abandoned(last.pull)
        outbox.want(report, said, Rank.IDLE_NOTICE, live=False)

    def _comment(self, row: PullRow) -> None:
        report = outbox.find(self._session, row.repository_id, row.key, COMMENT)
        if row.state != "open":
            if report and not report.writes:
                outbox.want(report, None, Rank.IDLE_COMMENT, live=False)
            return
        standing = self._standing(row)
        if standing.judged:
            report = report or outbox.add(self._session, row.repository_id, row.key, COMMENT)
        if report:
            # A comment is begun only for a verdict, since each new one sends mail.
            said = standing.checks[QUALIFICATION] if standing.judged or report.writes else None
            active = is_active(self._session, row)
            outbox.want(report, said, Rank.COMMENT if active else Rank.IDLE_COMMENT)

    def _urgency(self, row: PullRow, said: Report) -> Rank:
        active = is_active(self._session, row)
        if said.title == NO_VERDICT:
            return Rank.NOTICE if active else Rank.IDLE_NOTICE
        if row.pull.number is None:
            return Rank.MERGE_GROUP
        return Rank.VERDICT if active else Rank.IDLE_VERDICT
