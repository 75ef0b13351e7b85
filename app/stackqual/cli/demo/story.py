"""Plays the demo: pushes the sample's pulls to the service, and acts out their review.

The pushes arrive as webhooks, as they would from GitHub. The reviewer, the authors and the
maintainer act through the same functions that the dashboard calls.
"""

import json
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import httpx

from stackqual.cli.demo.repository import (
    MAINTAINER,
    REPO,
    REVIEWER,
    Push,
    SampleFinding,
    SampleHistory,
    SamplePull,
    build_sample,
)
from stackqual.core.document import Qualification
from stackqual.core.errors import MachineFaultError
from stackqual.core.reasons import Code
from stackqual.core.records import digest
from stackqual.core.reports import GateReport
from stackqual.core.reviews import Action, ApprovalRequest
from stackqual.core.text import counted, listed
from stackqual.db import pulls
from stackqual.db.lookup import find_repository
from stackqual.db.paging import Window
from stackqual.db.references import find_reference
from stackqual.git.line_tracking import LineTracker
from stackqual.github.context import ServiceContext
from stackqual.github.payloads import signature
from stackqual.qualifications.layers import document_of_pull
from stackqual.qualifications.progress import Progress, pulls_progress
from stackqual.reviews import decisions, findings, references
from stackqual.reviews.findings import Finding

_ALL = Window(per_page=1000)


@dataclass(frozen=True)
class Story:
    context: ServiceContext
    history: SampleHistory
    deliver: Callable[[Push], None]
    wait: Callable[[list[int]], list[Qualification]]
    """Waits until the pulls with these numbers have verdicts, and returns their documents."""
    say: Callable[[str], None]

    def play(self, pushes: list[Push]) -> list[Qualification]:
        scripts = {pull.number: _ScriptedReview(self.context, pull) for pull in self.history.pulls}
        for push in _remaining_pushes(self.context, pushes):
            self.deliver(push)
            review = scripts[push.number]
            if push.action == "opened" and review.pull.findings:
                # Wait for this run, because repairs are verified against it and the next push would
                # cancel it.
                [first] = self.wait([push.number])
                review.raise_findings(push.head)
                self.say(
                    f"#{push.number} is {(first.verdict or first.state).upper()} at its first "
                    f"revision, and its reviewer has {counted(len(review.findings()), 'finding')}"
                    + ("; its author pushes again" if len(review.pull.revisions) > 1 else "")
                )
        self.wait(numbers := sorted(scripts))
        for review in scripts.values():
            review.conclude()
        return [pull.document for pull in pulls_progress(self.context, REPO, numbers)]

    def review_summary(self, documents: list[Qualification]) -> Iterator[str]:
        """Lines that describe the stored costs, findings, approvals and references."""
        for document in documents:
            for gate in _costly_gates(document):
                yield from _cost_lines(document, gate)
                yield ""
        for pull in self.history.pulls:
            if found := _ScriptedReview(self.context, pull).findings():
                yield f"Findings on #{pull.number}"
                for finding in found:
                    yield from _finding_lines(finding)
                yield ""
        if approved := [f"#{found.number}" for found in documents if found.approvals.by]:
            yield f"Approved: {listed(approved)}"
        for one in references.list_references(self.context, REPO, Window()).items:
            yield f"Reference {one.name}: {one.pull.removeprefix(REPO)}, frozen at {one.head[:10]}"

    def tour(self, url: str, documents: list[Qualification]) -> Iterator[tuple[str, str]]:
        """The label and address of each dashboard page that a visitor should see first."""
        yield "Who acts next", f"{url}/"
        for found in documents:
            if found.verdict == "fail":
                yield f"Why #{found.number} fails", f"{url}/{REPO}/pull/{found.number}"
            for gate in _costly_gates(found):
                gate_page = f"{url}/qualifications/{found.id}/gates/{gate.name}"
                yield f"What #{found.number} changed", gate_page
                yield f"The stack of #{found.number}", f"{url}/{REPO}/pull/{found.number}/stack"
        for pull in self.history.pulls:
            address = f"{url}/{REPO}/pull/{pull.number}"
            if pull.findings:
                yield f"The review of #{pull.number}", f"{address}/findings"
            if pull.draft:
                yield f"The stack of #{pull.number}", f"{address}/stack"
        yield "References", f"{url}/{REPO}/references"


def progress_reader(context: ServiceContext, numbers: list[int]) -> Callable[[], list[Progress]]:
    """A function that reads the pulls' progress. It skips settled pulls while others still run."""
    latest: dict[int, Progress] = {}

    def running() -> list[int]:
        return [number for number, one in latest.items() if not one.document.state.settled]

    def refresh(some: list[int]) -> None:
        latest.update(zip(some, pulls_progress(context, REPO, some), strict=True))

    def read() -> list[Progress]:
        refresh(running())
        if not running():  # A settled pull may have started again since it was read.
            refresh(numbers)
        return list(latest.values())

    return read


def _costly_gates(document: Qualification) -> list[GateReport]:
    """The gates of a passing pull in which a kernel starts to spill or loses occupancy."""
    costly = {note.gate for note in document.notes if note.code is Code.COST_GREW}
    return [gate for gate in document.gates if gate.name in costly and document.verdict == "pass"]


def _cost_lines(document: Qualification, gate: GateReport) -> Iterator[str]:
    yield f"#{document.number} passes, but its outputs in gate {gate.name} need a closer look"
    for pattern in gate.changes.patterns if gate.changes else ():
        if pattern.rare:
            yield f"  rare pattern: {pattern.title} (in {pattern.example.function})"
    for note in document.notes:
        if note.code is Code.COST_GREW and note.gate == gate.name:
            yield f"  {note.code}: {note.message}"


def _finding_lines(finding: Finding) -> Iterator[str]:
    awaits = ", awaits a reviewer" if finding.state in ("repaired", "verified") else ""
    state = "accepted as a known limit" if finding.state == "accepted" else finding.state
    yield f"  {finding.number}  {finding.severity}  {finding.title}: {state}{awaits}"
    if finding.verification and finding.verification.code != "no_test":
        yield f"         {finding.verification.message}"


def sample_repository(home: Path, source: Path) -> tuple[Path, list[Push]]:
    """Build the sample repository, and return its path and its pushes.

    Each version of the source gets its own folder, so that a visitor's changes are not overwritten.
    """
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        pushes = build_sample(built := Path(scratch, "sample"), source)
        path = home / f"hotswap-{digest([push.head for push in pushes])[:8]}"
        return (path if path.exists() else built.rename(path)), pushes


def _remaining_pushes(context: ServiceContext, pushes: list[Push]) -> list[Push]:
    """The pushes to deliver, without those that an earlier run has already superseded.

    Delivering one of those again would move its pull back to an old head.
    """
    with context.database.read() as session:
        rows = pulls.select_pulls(session, find_repository(session, REPO).id)
        known = {(row.pull.number, revision.head) for row in rows for revision in row.revisions}
    reached = {push.number: n for n, push in enumerate(pushes) if (push.number, push.head) in known}
    return [push for n, push in enumerate(pushes) if n >= reached.get(push.number, 0)]


def deliver(url: str, secret: str, push: Push) -> None:
    body = json.dumps(_payload(push)).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "pull_request",
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature-256": signature(secret, body),
    }
    address = f"{url}/webhooks/github"
    response = httpx.post(address, content=body, headers=headers, trust_env=False, timeout=60)
    if not response.is_success:
        raise MachineFaultError(f"The service refused a webhook: {response.text}")


def _payload(push: Push) -> dict[str, object]:
    repository = {"full_name": REPO}
    return {
        "action": push.action,
        "number": push.number,
        "repository": repository,
        "pull_request": {
            "number": push.number,
            "state": "open",
            "title": push.title,
            "body": push.body,
            "user": {"login": push.author},
            "draft": push.draft,
            "updated_at": datetime.now(UTC).isoformat(),
            "base": {"ref": push.base_branch, "repo": repository},
            "head": {"ref": push.head_branch, "sha": push.head, "repo": repository},
        },
    }


@dataclass(frozen=True)
class _ScriptedReview:
    """Acts out the review of one pull.

    Each step is taken only once in a home folder, so a later run repeats nothing, and does not undo
    what a visitor has done.
    """

    context: ServiceContext
    pull: SamplePull

    def findings(self) -> list[Finding]:
        found = findings.list_findings(self.context, REPO, self.pull.number, _ALL).items
        return sorted(found, key=lambda finding: finding.number)

    def raise_findings(self, head: str) -> None:
        """Raise the scripted findings, except any whose line was edited out of the sample."""
        raised = {finding.title for finding in self.findings()}
        follower = LineTracker(self.context.mirror(REPO))
        for scripted in self.pull.findings:
            lines = enumerate(follower.lines(head, scripted.file) or (), 1)
            line = next((number for number, text in lines if scripted.at.encode() in text), None)
            if line and scripted.title not in raised:
                fields = scripted.model_dump(include={"severity", "title", "body", "file"})
                findings.raise_finding(
                    *(self.context, REPO, self.pull.number, REVIEWER),
                    **fields,
                    head=head,
                    line=line,
                )

    def conclude(self) -> None:
        """Finish the review. Call this once the pull's last revision has its verdict."""
        raised = {finding.title: finding for finding in self.findings()}
        for scripted in self.pull.findings:
            if scripted.title in raised:
                self._answer(scripted, raised[scripted.title].number)
        if self.pull.approval is not None:
            self._approve(self.pull.approval)
        self._freeze()

    def _answer(self, scripted: SampleFinding, number: int) -> None:
        context, which = self.context, (REPO, self.pull.number, number)
        steps = findings.history(context, *which, _ALL).items
        taken: set[Action] = {step.action for step in steps}
        if taken - {"replied", "repaired"}:
            return
        if scripted.repair and "repaired" not in taken:
            head = document_of_pull(context, REPO, self.pull.number).head
            claim = scripted.repair.model_dump()
            by = self.pull.author
            findings.mark_repaired(context, which, by, is_reviewer=False, commit=head, **claim)
        if scripted.limit:
            findings.accept(context, which, REVIEWER, scripted.limit.reason, scripted.limit.link)
        elif scripted.resolution is not None:
            is_verified = findings.get_finding(context, *which).state == "verified"
            if is_verified or not (scripted.repair and scripted.repair.test):
                findings.resolve(context, which, REVIEWER, scripted.resolution)

    def _approve(self, comment: str) -> None:
        place = self.context, REPO, self.pull.number
        found = document_of_pull(*place)
        approvals = decisions.list_decisions(*place, _ALL, "approval").items
        if found.change and all(one.by != REVIEWER for one in approvals):
            request = ApprovalRequest(head=found.head, change=found.change, reason=comment)
            decisions.approve_change(*place, request, REVIEWER)

    def _freeze(self) -> None:
        if (snapshot := self.pull.snapshot) is None:
            return
        with self.context.database.read() as session:
            if find_reference(session, find_repository(session, REPO).id, snapshot.name):
                return
        place = self.context, REPO, self.pull.number
        references.mark_snapshot(*place, snapshot.reason, MAINTAINER)
        found = document_of_pull(*place)
        if found.id and not references.why_not_frozen(found.state, found):
            references.freeze_reference(
                *place[:2], snapshot.name, found.id, snapshot.note, MAINTAINER
            )
