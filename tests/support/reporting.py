"""The outbox in this process, against the fake GitHub. The tests give the verdicts."""

from contextlib import contextmanager
from datetime import timedelta

from stackqual.core.checks import MERGE_ORDER, QUALIFICATION
from stackqual.core.facts import Rerun
from stackqual.core.reasons import Reason
from stackqual.core.reports import Judgement
from stackqual.db import qualifications
from stackqual.db.columns import now
from stackqual.db.lookup import find_pull
from stackqual.github import outbox, report_queue, reporting
from stackqual.qualifications import advance
from stackqual.qualifications.refresh import refresh
from stackqual.qualifications.requalification import request_rerun
from tests.support.github import on_github
from tests.support.project import NAME

GREEN, WAITING = ("success", "success"), ("in_progress", "in_progress")


def judgement(verdict, message="It is so."):
    if verdict == "out_of_scope":
        return Judgement(state=verdict)
    code = {"fail": "gate_failed", "inconclusive": "flaky"}.get(verdict)
    reasons = [Reason(code=code, message=message, next_step="Mend it.")] if code else []
    return Judgement(state="finished", verdict=verdict, reasons=reasons)


class Office:
    def __init__(self, github, context):
        self.github, self.context = github, context

    def hear(self):
        self.github.deliver(self.context)
        refresh(self.context)

    def judge(self, number, verdict, message="It is so."):
        with self.context.database.write() as session:
            row = qualifications.latest(session, find_pull(session, NAME, number).id)
            advance.store_judgement(session, row, judgement(verdict, message))

    def opened(self, number, verdict, files=..., *arguments, **fields):
        """Open a pull and judge it, but report nothing yet."""
        files = {f"own{number}": "1\n"} if files is ... else files
        head = self.github.open(number, files, *arguments, **fields)
        self.hear()
        if verdict:
            self.judge(number, verdict)
        return head

    def rerun(self, number):
        request_rerun(self.context, NAME, number, Rerun(everything=True), "reviewer")

    def report(self, after=0):
        """Gives what was written, ``after`` so many seconds."""
        self.github.clock.sleep(after)
        before = len(self.github.timeline)
        outbox.send_reports(self.context)
        return self.github.timeline[before:]

    def due(self):
        with self.context.database.read() as session:
            return outbox.has_reports_to_send(self.context, session)

    def checks(self, of):
        shown = self.github.checks_on(self.github.head(of) if isinstance(of, int) else of)
        return shown.get(QUALIFICATION), shown.get(MERGE_ORDER)

    def waits_for(self, number):
        return self.github.check_run(self.github.head(number), MERGE_ORDER)["output"]["title"]

    def comments(self, number):
        return [one["body"] for one in self.github.comments_on(number, self.github.login)]


@contextmanager
def office_for(project, monkeypatch, **options):
    """The outbox keeps the fake's time."""
    with on_github(project, **options) as (github, context):
        for module in (outbox, report_queue, reporting):
            monkeypatch.setattr(module, "now", lambda: now() + timedelta(0, github.clock.ahead))
        yield Office(github, context)
