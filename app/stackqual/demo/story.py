"""The demo from its first push to its last review, and what the terminal says of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stackqual.demo.history import History
from stackqual.demo.repository import REPO, Push
from stackqual.demo.review import Review
from stackqual.demo.run import still_to_push
from stackqual.domain.document import Qualification
from stackqual.domain.wording import counted, listed
from stackqual.services.context import Context
from stackqual.services.judging.progress import pulls_progress
from stackqual.services.views import references
from stackqual.services.views.findings import Finding
from stackqual.services.views.paging import Window


@dataclass(frozen=True)
class Story:
    context: Context
    history: History
    deliver: Callable[[Push], None]
    wait: Callable[[list[int]], list[Qualification]]
    """Until those pulls have their verdicts."""
    say: Callable[[str], None]

    def play(self, pushes: list[Push]) -> list[Qualification]:
        reviews = {pull.number: Review(self.context, pull) for pull in self.history.pulls}
        for push in still_to_push(self.context, pushes):
            self.deliver(push)
            review = reviews[push.number]
            if push.action == "opened" and review.pull.findings:
                # A repair is verified against this run, which the next push would cancel.
                [first] = self.wait([push.number])
                review.raise_findings(push.head)
                self.say(
                    f"#{push.number} is {(first.verdict or first.state).upper()} at its first "
                    f"revision, and its reviewer has {counted(len(review.findings()), 'finding')}"
                    + ("; its author pushes again" if len(review.pull.revisions) > 1 else "")
                )
        self.wait(numbers := sorted(reviews))
        for review in reviews.values():
            review.conclude()
        return [pull.document for pull in pulls_progress(self.context, REPO, numbers)]

    def records(self, documents: list[Qualification]) -> Iterator[str]:
        """The review records as they are stored now."""
        for pull in self.history.pulls:
            if found := Review(self.context, pull).findings():
                yield f"Findings on #{pull.number}"
                for finding in found:
                    yield from _described(finding)
                yield ""
        if approved := [f"#{found.number}" for found in documents if found.approvals.by]:
            yield f"Approved: {listed(approved)}"
        for one in references.every(self.context, REPO, Window()).items:
            yield f"Reference {one.name}: {one.pull.removeprefix(REPO)}, frozen at {one.head[:10]}"

    def tour(self, url: str, documents: list[Qualification]) -> Iterator[tuple[str, str]]:
        """Pages worth a first look."""
        yield "Who acts next", f"{url}/"
        for found in documents:
            if found.verdict == "fail":
                yield f"Why #{found.number} fails", f"{url}/{REPO}/pull/{found.number}"
        for pull in self.history.pulls:
            address = f"{url}/{REPO}/pull/{pull.number}"
            if pull.findings:
                yield f"The review of #{pull.number}", f"{address}/findings"
            if pull.draft:
                yield f"The stack of #{pull.number}", f"{address}/stack"
        yield "References", f"{url}/{REPO}/references"


def _described(finding: Finding) -> Iterator[str]:
    awaits = ", awaits a reviewer" if finding.state in ("repaired", "verified") else ""
    state = "accepted as a known limit" if finding.state == "accepted" else finding.state
    yield f"  {finding.number}  {finding.severity}  {finding.title}: {state}{awaits}"
    if finding.verification and finding.verification.code != "no_test":
        yield f"         {finding.verification.message}"
