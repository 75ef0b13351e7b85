"""Brings a pull's findings in line with all that has been heard from GitHub.

It reads what is stored and never an event, so the order of events does not matter.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.findings import (
    BLOCKING,
    UNCLOSED,
    FindingState,
    Origin,
    Severity,
    Statement,
    blocks,
    same_person,
)
from stackqual.domain.point_words import plain, shortened
from stackqual.domain.remarks import Lineage, Point, follow, lineages
from stackqual.services.context import Context
from stackqual.services.judging.advance import rejudge
from stackqual.services.reviews.threads import (
    SECOND,
    STAYS,
    Trail,
    follow_replies,
    follow_resolution,
)
from stackqual.store import comments, findings, pulls, remarks, reviews
from stackqual.store.columns import now
from stackqual.store.tables import PullRow
from stackqual.store.tables.findings import FindingRow, RemarkRow, StepRow

Versions = list[tuple[datetime, tuple[Point, ...]]]


@contextmanager
def importing(
    context: Context, session: Session, repository_id: int, number: int
) -> Iterator[None]:
    """Around whatever stores a pull's comments, reviews or remarks."""
    pull = pulls.find(session, repository_id, f"#{number}")
    if pull:
        findings.lock(session, pull)
    before = findings.blocking_on(session, pull) if pull else ()
    yield
    if pull := pull or pulls.find(session, repository_id, f"#{number}"):
        _Import(session, pull, number).run()
        if findings.blocking_on(session, pull) != before:
            rejudge(context, session, pull)


class _Import:
    def __init__(self, session: Session, pull: PullRow, number: int) -> None:
        self.session, self.pull, self.key = session, pull, (pull.repository_id, number)
        self.heard: dict[tuple[str, int], list[RemarkRow]] = defaultdict(list)
        for remark in remarks.on_pull(session, *self.key):
            self.heard[remark.kind, remark.source].append(remark)
        self.on_lines = {one.id: one for one in reviews.comments_on_pull(session, *self.key)}
        self.rows: dict[tuple[str, int | None], list[FindingRow]] = defaultdict(list)
        self.steps: dict[int, list[StepRow]] = defaultdict(list)
        self.grave_since: dict[int, datetime] = {}

    def run(self) -> None:
        session = self.session
        mine = FindingRow.pull_id == self.pull.id, FindingRow.source.is_not(None)
        for row in session.scalars(select(FindingRow).where(*mine).order_by(FindingRow.number)):
            self.rows[row.origin, row.source].append(row)
        if not (self.heard or self.on_lines or self.rows):
            return
        for step in session.scalars(
            select(StepRow).join(FindingRow).where(*mine).order_by(StepRow.id)
        ):
            self.steps[step.finding_id].append(step)
        texts: dict[Origin, dict[int, str]] = {
            "comment": {id: one.body for id, one in comments.by_id(session, *self.key).items()},
            "review": {one.id: one.body for one in reviews.on_pull(session, *self.key)},
            "reply": {id: one.body for id, one in self.on_lines.items()},
        }
        for origin, present in texts.items():
            for id in sorted(id for kind, id in self.heard if kind == origin):
                self._points(origin, id, present.get(id))
        replies = defaultdict(list)
        for one in self.on_lines.values():
            replies[one.reply_to].append(one)
        roots = {one.id for one in replies[None]}
        roots |= {id for kind, id in (*self.heard, *self.rows) if kind == "thread" and id}
        for id in sorted(roots):
            if thread := self._thread(id):
                trail = self._trail(thread)
                follow_replies(trail, replies[id])
                resolutions = self.heard.get(("resolution", id), [])
                follow_resolution(trail, resolutions, self.grave_since.get(thread.id))

    def _versions(self, kind: str, id: int, text: str | None) -> Versions | None:
        """Ending with the text as it is now. None while a look-up is awaited."""
        heard = self.heard.get((kind, id), [])
        if any(row.counts is None for row in heard):
            return None
        heard = [row for row in heard if row.counts]
        if not heard:
            return []
        present = next((row.remark.points for row in heard if row.remark.text == text), ())
        return [*((row.at, row.remark.points) for row in heard), (heard[-1].at, present)]

    def _points(self, origin: Origin, id: int, text: str | None) -> None:
        """Of a comment, a review or a reply, each of which may make many."""
        first, versions = self.heard[origin, id][0], self._versions(origin, id, text)
        said = first.remark
        # The pull's author answers with the reviewer's own "1. P1: …".
        if not versions or same_person(said.author, self.pull.pull.author):
            return
        free = list(self.rows[origin, id])
        for lineage in lineages(versions):
            point = lineage.point
            row = next((row for row in free if row.statement.title in lineage.titles), None)
            revision = row.statement.head if row else said.commit or self._head_at(first.at)
            statement = Statement(
                title=point.title,
                body=point.body,
                author=said.author,
                head=revision,
                file=point.file or said.file,
                line=point.line if point.file else said.line,
            )
            if row:
                free.remove(row)
                self._update(row, point.severity, statement)
            else:
                row = self._add(point.severity, statement, origin, id, first.at)
            self._mark(row, lineage, lineage.present, deleted=text is None)

    def _thread(self, id: int) -> FindingRow | None:
        """One finding, as grave as its first comment's gravest point."""
        root, row = self.on_lines.get(id), next(iter(self.rows["thread", id]), None)
        if (versions := self._versions("thread", id, root.body if root else None)) is None:
            return None
        lineage = None
        for at, points in versions:
            if point := min(points, key=lambda point: point.severity, default=None):
                lineage = lineage or Lineage(point, at)
                follow(lineage, point, at)
            elif lineage:
                lineage.present = False
        if lineage and (lineage.present or lineage.point.severity in BLOCKING):
            heard = self.heard["thread", id]
            said, severity, title = heard[-1].remark, lineage.point.severity, lineage.point.title
            body = root.body if root and lineage.present else said.text
            made = said.author, said.commit, said.file, said.line, heard[0].at
        elif root:
            lineage, severity, body = None, None, root.body
            title = shortened(plain(body.strip().partition("\n")[0][:1000])) or root.path
            made = root.author, root.commit, root.path, root.line, root.written_at or now()
        else:
            if row:
                self._mark(row, None, present=False, deleted=True)
            return row
        author, commit, file, line, at = made
        revision = commit or (row.statement.head if row else self._head_at(at))
        statement = Statement(
            title=title, body=body, author=author, head=revision, file=file, line=line
        )
        if row:
            self._update(row, severity, statement)
        else:
            row = self._add(severity, statement, "thread", id, at)
        self._mark(row, lineage, lineage.present if lineage else True, deleted=root is None)
        if lineage:
            self.grave_since[row.id] = lineage.since
        return row

    def _add(
        self, severity: Severity | None, said: Statement, origin: Origin, id: int, at: datetime
    ) -> FindingRow:
        return findings.add(self.session, self.pull, severity, said, origin, id, at)

    def _update(self, row: FindingRow, severity: Severity | None, statement: Statement) -> None:
        was, old = row.severity, row.statement
        if was in BLOCKING and severity not in BLOCKING:
            severity = was
        if (severity, statement) == (was, old):
            return
        row.severity, row.statement = severity, statement
        quoted = "\n".join(f"> {line}" for line in f"{old.title}\n\n{old.body}".strip().split("\n"))
        self._trail(row).take("noted", f"Edited. It was {was or 'without a severity'}:\n\n{quoted}")
        if severity in BLOCKING and was not in BLOCKING and row.state not in UNCLOSED:
            self._trail(row).take("reopened", f"It was closed before it became {severity}.")

    def _mark(self, row: FindingRow, lineage: Lineage | None, present: bool, deleted: bool) -> None:
        """Any writer can edit or delete any comment, and polling does not tell who did."""
        gone = "Its comment was deleted." if deleted else "It was edited out of its comment."
        if present and row.state == FindingState.WITHDRAWN:
            self._trail(row).take("reopened", "Its comment holds it again.")
        elif not present and blocks(row.severity, row.state):
            self._trail(row).take("noted", f"{gone} {STAYS}", key=f"gone:{deleted}")
        elif not present and row.state in UNCLOSED and not self._trail(row).decided_here:
            self._trail(row).take("withdrawn", gone)
        elif lineage and lineage.lowered_to and blocks(row.severity, row.state):
            lowered = f"Its comment now says {lineage.lowered_to}. {STAYS}"
            self._trail(row).take("noted", lowered, key=f"lowered:{lineage.lowered_to}")

    def _trail(self, row: FindingRow) -> Trail:
        return Trail(self.session, self.pull, row, self.steps[row.id])

    def _head_at(self, at: datetime) -> str:
        """A comment on the whole pull names no commit."""
        known = [revision for revision in self.pull.revisions if revision.seen_at <= at + SECOND]
        if len(known) == len(self.pull.revisions):
            return self.pull.pull.head
        return (known[-1] if known else self.pull.revisions[0]).head
