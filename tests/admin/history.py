"""A service with a past, made once by real gates. Each test gets a copy through a backup."""

import os
import re
from contextlib import contextmanager

from sqlalchemy import select

from stackqual.core.reviews import WaiverRequest
from stackqual.core.walk import walk
from stackqual.db.tables import QualificationRow
from stackqual.qualifications.advance import facts_of
from stackqual.reviews import decisions, findings
from stackqual.reviews.references import freeze_reference
from stackqual_workers.embedded import embedded_workers
from tests.support.desk import Desk
from tests.support.project import NAME, tool, wait_for

POLICY = """
[builds.default]
run = "mkdir -p bin && cp tool bin/tool && cksum tool"
inputs = ["tool"]
artifacts = ["bin/*"]

[corpora.items]
path = "corpus"

[gates.lint]
kind = "command"
run = "! test -e untidy"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/bin/tool", "{input}", "{output}"]
"""
BREAKS = 'grep -q beta "$1" && { echo "cannot do it: %s"; exit 1; }'
FAILS_ONCE = 'grep -q beta "$1" && mkdir $MARKS/once 2>/dev/null && { echo unlucky; exit 1; }'
PUSHED_OVER, ABOVE, FLAKY, FROZEN, REPAIRED, MERGED, ON_MERGED, HELD, ABANDONED = range(1, 10)


class Office(Desk):
    """A desk with workers."""

    @contextmanager
    def working(self):
        self.context.settings.sandbox = "off"
        with embedded_workers(self.context):
            yield
        self.context.send = lambda name: None
        self.context.stopping.clear()

    def verdict(self, number):
        return wait_for(lambda: (found := self.peek(number)).stack_verdict and found)

    def push(self, number, script, files=None, **more):
        self.project.pull(number, {"tool": tool(script), **(files or {})}, **more)
        self.announce(number)
        return self.verdict(number)

    def set_state(self, number, state):
        self.project.pulls[number]["state"] = state
        self.announce(number)

    def waive_lint(self):
        asked = WaiverRequest(head=self.peek(HELD).head, gate="lint", reason="Known.")
        return decisions.waive(self.context, NAME, HELD, asked, "maintainer")


def live_through(office):
    """Gives the ids of the qualifications that nothing rests on."""
    context, project = office.context, office.project
    with office.working():
        spare = [office.push(PUSHED_OVER, "# large" * 30_000).id]
        office.push(PUSHED_OVER, "# second")
        assert office.push(ABOVE, BREAKS % "above", start="pr1", base="pr1").verdict == "fail"

        spare.append((flaky := office.push(FLAKY, FAILS_ONCE)).id)
        assert [reason.code for reason in flaky.reasons] == ["flaky"]
        freeze_reference(
            context, NAME, "golden", office.push(FROZEN, "# frozen").id, "", "maintainer"
        )
        office.push(FROZEN, BREAKS % "after the freeze")

        office.push(REPAIRED, BREAKS % "before the repair")
        findings.raise_finding(context, NAME, REPAIRED, "reviewer", severity="P2", title="b fails")
        repair = office.push(REPAIRED, "# repaired").head
        which = NAME, REPAIRED, 1
        findings.mark_repaired(
            context, which, "author", is_reviewer=False, commit=repair, test="b.txt"
        )

        office.push(HELD, "# held", {"untidy": ""})
        waiver = office.waive_lint()
        assert office.verdict(HELD).verdict == "pass"
        decisions.withdraw(context, NAME, HELD, "waiver", waiver.id, "maintainer", maintains=True)
        assert office.verdict(HELD).gates[1].outcome == "not_run"

        spare.append(office.push(ABANDONED, "# abandoned").id)
        for number in (FLAKY, FROZEN, ABANDONED):
            office.set_state(number, "CLOSED")

        project.pull(MERGED, {"notes": "merged\n"})
        office.announce(MERGED)
        office.verdict(MERGED)
        project.squash(MERGED)
        office.announce(MERGED)
        assert office.push(ON_MERGED, "# on top", body=f"Depends on #{MERGED}").verdict == "pass"
    return spare


def judged_again(context):
    """Each qualification's wants and judgement, from the evidence as it is now."""
    with context.database.read() as session:
        rows = session.scalars(select(QualificationRow)).all()
        return {row.id: walk(facts_of(context, session, row)) for row in rows}


def stored_blobs(context):
    return {blob.digest: blob.size for blob in context.blobs.listing()}


def age_blobs(context):
    for digest in stored_blobs(context):
        os.utime(context.blobs.path(digest), (1, 1))


def digests_in(text):
    return set(re.findall(r"[0-9a-f]{64}", text))
