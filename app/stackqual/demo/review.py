"""Plays the sample's reviewer, authors and maintainer through the service's own use cases.

Each step is taken once in a home, so a later run repeats none and undoes nothing of a visitor's.
"""

from dataclasses import dataclass

from stackqual.demo.history import MAINTAINER, REVIEWER, SampleFinding, SamplePull
from stackqual.demo.repository import REPO
from stackqual.domain.decisions import ApprovalRequest
from stackqual.domain.findings import Action
from stackqual.git.following import Follower
from stackqual.services.context import Context
from stackqual.services.lookup import find_repository
from stackqual.services.reviews import decisions, findings, references
from stackqual.services.views import decisions as decision_views
from stackqual.services.views import findings as finding_views
from stackqual.services.views.findings import Finding
from stackqual.services.views.paging import Window
from stackqual.services.views.qualifications import of_pull
from stackqual.store import references as stored_references

_ALL = Window(per_page=1000)


@dataclass(frozen=True)
class Review:
    context: Context
    pull: SamplePull

    def findings(self) -> list[Finding]:
        found = finding_views.on_pull(self.context, REPO, self.pull.number, _ALL).items
        return sorted(found, key=lambda finding: finding.number)

    def raise_findings(self, head: str) -> None:
        """One whose text was edited out of the sample is not found, and so not raised."""
        raised = {finding.title for finding in self.findings()}
        follower = Follower(self.context.mirror(REPO))
        for said in self.pull.findings:
            lines = enumerate(follower.lines(head, said.file) or (), 1)
            line = next((number for number, text in lines if said.at.encode() in text), None)
            if line and said.title not in raised:
                fields = said.model_dump(include={"severity", "title", "body", "file"})
                findings.raise_finding(
                    *(self.context, REPO, self.pull.number, REVIEWER),
                    **fields,
                    head=head,
                    line=line,
                )

    def conclude(self) -> None:
        """Once the last revision has its verdict."""
        raised = {finding.title: finding for finding in self.findings()}
        for said in self.pull.findings:
            if said.title in raised:
                self._answer(said, raised[said.title].number)
        if self.pull.approval is not None:
            self._approve(self.pull.approval)
        self._freeze()

    def _answer(self, said: SampleFinding, number: int) -> None:
        context, which = self.context, (REPO, self.pull.number, number)
        steps = finding_views.history(context, *which, _ALL).items
        taken: set[Action] = {step.action for step in steps}
        if taken - {"replied", "repaired"}:
            return
        if said.repair and "repaired" not in taken:
            head = of_pull(context, REPO, self.pull.number).head
            claim = said.repair.model_dump()
            by = self.pull.author
            findings.mark_repaired(context, which, by, is_reviewer=False, commit=head, **claim)
        if said.limit:
            findings.accept(context, which, REVIEWER, said.limit.reason, said.limit.link)
        elif said.resolution is not None:
            is_verified = finding_views.one(context, *which).state == "verified"
            if is_verified or not (said.repair and said.repair.test):
                findings.resolve(context, which, REVIEWER, said.resolution)

    def _approve(self, comment: str) -> None:
        place = self.context, REPO, self.pull.number
        found, given = of_pull(*place), decision_views.of_pull(*place, _ALL, "approval").items
        if found.change and all(one.by != REVIEWER for one in given):
            asked = ApprovalRequest(head=found.head, change=found.change, reason=comment)
            decisions.approve_change(*place, asked, REVIEWER)

    def _freeze(self) -> None:
        if (snapshot := self.pull.snapshot) is None:
            return
        with self.context.database.read() as session:
            if stored_references.find(session, find_repository(session, REPO).id, snapshot.name):
                return
        place = self.context, REPO, self.pull.number
        references.mark_snapshot(*place, snapshot.reason, MAINTAINER)
        found = of_pull(*place)
        if found.id and not references.why_not_frozen(found.state, found):
            references.freeze(*place[:2], snapshot.name, found.id, snapshot.note, MAINTAINER)
