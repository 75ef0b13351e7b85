"""A service in this process whose gates really run, and the people who review on it."""

from stackqual.core.checks import MERGE_ORDER
from stackqual.db import repositories
from stackqual.github.reporting import pull_report
from stackqual.qualifications import merge_groups
from stackqual.qualifications.advance import advance_dirty
from stackqual.qualifications.refresh import refresh
from stackqual.qualifications.status import pull_document
from stackqual.queue.leases import trees_in_use
from stackqual_workers.job_loop import JobLoop, process_folder
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.bubblewrap import confinement
from tests.support.desk import Desk
from tests.support.project import CORPUS_GATE, NAME, tool
from tests.web.site import PULLS

REFUSES = tool('echo "$1" >> $MARKS/runs; case "$1" in *a.txt) exit 3;; esac')
POLICY = "approvals = 1\n" + CORPUS_GATE + "refused = { exit = 3 }\n"
EXPECTED = '[[gates.corpus.expected]]\npaths = ["a.txt"]\nstatus = "refused"\nreason = "Unsafe"\n'


class Team(Desk):
    def work(self):
        context = self.context
        refresh(context)
        with process_folder(context) as scratch:
            in_use, confined = lambda: trees_in_use(context), confinement(context.settings)
            machine = Machine(
                context.settings, confined, scratch, context.blobs, context.mirror, in_use, None
            )
            loop = JobLoop(context, machine, "", scratch.name)
            for _ in range(8):
                advance_dirty(context, "")
                loop.work()

    def push(self, number, files, **more):
        self.project.pull(number, files, **more)
        self.announce(number)
        self.work()
        return self.peek(number)

    def post(self, number, path, who="maintainer", **body):
        body = {"head": self.project.pulls[number]["headRefOid"], **body}
        return self.site.post(f"{PULLS}/{number}/{path}", json=body, headers=self.tokens[who])

    def delete(self, number, path, who="maintainer"):
        return self.site.client.delete(f"{PULLS}/{number}/{path}", headers=self.tokens[who])

    def standings(self, number):
        return [d["state"] for d in self.site.get(f"{PULLS}/{number}/decisions").json()["items"]]

    def queue(self, *numbers):
        branch = f"gh-readonly-queue/main/pr-{numbers[-1]}-0"
        self.project.git("checkout", "-q", "-B", branch, "main")
        for number in numbers:
            self.project.git("merge", "-q", "--squash", f"pr{number}")
            head = self.project.commit({}, f"Queue {number}")
        self.record(branch, head)

    def record(self, branch, head):
        with self.context.database.write() as session:
            repository = repositories.registered(session, NAME)
            merge_groups.record_group(session, repository, branch, head, "main", gone=False)
        self.work()

    def groups(self):
        with self.context.database.read() as session:
            rows = merge_groups.open_groups(session, repositories.registered(session, NAME))
            return [pull_document(session, row).verdict for row in rows]

    def group_checks(self):
        """What GitHub is to show as each group's merge-order check."""
        with self.context.database.read() as session:
            rows = merge_groups.open_groups(session, repositories.registered(session, NAME))
            return [pull_report(session, row, None).checks[MERGE_ORDER].signal for row in rows]

    def find(self, number):
        body = {"severity": "P1", "title": "Wrong bank"}
        return self.send(number, "findings", body)

    def send(self, number, path, body=None, method="POST"):
        address, by = f"{PULLS}/{number}/{path}", self.tokens["maintainer"]
        answer = self.site.client.request(method, address, json=body, headers=by)
        assert answer.is_success, answer.text
        return answer

    def codes(self, number):
        found = self.peek(number)
        return found.verdict, *(reason.code for reason in found.reasons)

    def on_target(self, files):
        self.project.git("checkout", "-q", "main")
        return self.project.commit(files)
