"""Verifies a repair from stored evidence: its test failed before the repair, and is ok after it.

``Verifier`` reads the test's results on the reviewed revision, on the repaired revision and at the
current head. ``verify`` judges those three, without any I/O.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.builds import Built
from stackqual.core.gate_context import GateContext
from stackqual.core.old_tests import RestoreRecipe
from stackqual.core.records import Record, digest
from stackqual.core.reviews import Repair
from stackqual.core.text import listed
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import PullRow, QualificationRow
from stackqual.gates.kind import NamedTest, Showed, as_kind
from stackqual.gates.tests.restore.paths import looks_like_test
from stackqual.git.diffs import difference
from stackqual.qualifications.advance import facts_of
from stackqual.qualifications.item_results import gate_contexts
from stackqual.qualifications.old_tests import edits_of_tests

VerificationCode = Literal[
    "verified",
    "no_test",
    "not_later",
    "running",
    "not_run_on_repair",
    "still_fails",
    "not_run_on_reviewed",
    "passed_on_reviewed",
    "unsteady_on_reviewed",
    "fails_again",
    "not_run_on_head",
    "test_changed",
]
_MOST_QUALIFICATIONS = 5
"""How many of a revision's qualifications are searched for a result, newest first."""
_MISSING = "it is missing there, or is not the same"
_ADDED_LATER = (
    "it was added or changed later. To show the defect, push it alone on top of that revision, "
    "let it fail, and then push the repair"
)


@dataclass(frozen=True)
class GateCell:
    """A gate, in one cell of its matrix."""

    gate: str
    cell: str = ""
    settings: str = ""
    """The digest of the gate's settings. With other settings, it counts as another test."""

    def __str__(self) -> str:
        return f"{self.gate} ({self.cell})" if self.cell else self.gate


@dataclass(frozen=True)
class RevisionEvidence:
    """The test's results on one revision's candidate."""

    head: str
    cells: Mapping[GateCell, Showed] = field(default_factory=dict)
    qualification: int | None = None
    running: bool = False
    why_not: str = "it has not been qualified"
    """The explanation to give for any cell that has no result."""

    def where(self, *showed: Showed) -> list[GateCell]:
        return [cell for cell, one in self.cells.items() if one in showed]

    @property
    def has_result(self) -> bool:
        return bool(self.where(Showed.OK, Showed.FAILS, Showed.UNSTEADY))


class Verification(Record):
    verified: bool
    code: VerificationCode
    message: str
    before: int | None = None
    """The id of the qualification that was read for the reviewed revision."""
    after: int | None = None
    """The id of the qualification that was read for the repaired revision."""


@dataclass
class _RepairTest(NamedTest):
    gate: str | None = None
    """The only gate to look in, if the repair names one."""


class Verifier:
    """Verifies the repairs of one pull, within one database session.

    It reads the observations themselves. An item that a gate does not list is never assumed to
    pass.
    """

    def __init__(self, context: Context, session: Session, pull: PullRow) -> None:
        self._context, self._session, self._pull = context, session, pull
        self._qualifications = cache(self._find_qualifications)
        self._gate_contexts = cache(self._find_gate_contexts)

    def check(self, reviewed: str, repair: Repair) -> Verification:
        if repair.test is None:
            message = "The repair names no test or item."
            return Verification(verified=False, code="no_test", message=message)
        head, heads = self._pull.pull.head, [revision.head for revision in self._pull.revisions]
        later = heads[heads.index(reviewed) + 1 :] if reviewed in heads else heads
        later = [*(one for one in later if one != head), *[head] * (head != reviewed)]
        containing = [one for one in later if self._contains(one, repair.commit)]
        if not containing:
            message = f"No revision after the reviewed one contains commit {repair.commit[:10]}."
            return Verification(verified=False, code="not_later", message=message)
        # The repaired revision is read first, so it decides which test the name refers to.
        named = _RepairTest(repair.test, gate=repair.gate)
        for revision in containing:  # A revision that was replaced at once has no result.
            if (after := self._read(revision, named)).has_result:
                break
        before = self._read(reviewed, named)
        if not before.has_result or self._edited_files(before, after, named):
            between = later[: later.index(after.head)]
            before = self._test_only_revision(reviewed, between[::-1], named) or before
            if before.why_not == _MISSING:
                before = replace(before, why_not=_ADDED_LATER)
        current = after if after.head == head else self._read(head, named)
        return verify(repair.test, before, after, current, self._edited_files(before, after, named))

    def _edited_files(
        self, before: RevisionEvidence, after: RevisionEvidence, named: _RepairTest
    ) -> list[str]:
        """The test's files that the repair edits, unless the reviewed version is seen to pass."""
        if not (before.qualification and after.qualification):
            return []
        edited = []
        for name in dict.fromkeys(cell.gate for cell in before.where(Showed.FAILS)):
            old, new = (
                self._gate_contexts(id).get(name)
                for id in (before.qualification, after.qualification)
            )
            # A corpus item's evidence is keyed by its content, so an edit cannot go unnoticed.
            if old and new and new.gate.corpus_name is None:
                test = named.tests.get(name)
                files = self._edits(new, old.candidate, new.candidate, test)
                # The gate has run the baseline's version, which may be the reviewed version.
                is_seen = (
                    files
                    and test
                    and new.baseline
                    and self._old_version_passed(after.qualification, new, test)
                    and not self._edits(new, old.candidate, new.baseline, test)
                )
                edited += [] if is_seen else files
        return list(dict.fromkeys(edited))

    def _edits(
        self, gate_context: GateContext, old: Built, new: Built, test: str | None
    ) -> list[str]:
        """Which of the test's own file, test data and test helpers differ between two trees."""
        mirror = self._context.mirror(self._pull.repository.name)
        before, after = old.checkout.tree, new.checkout.tree
        changes = difference(mirror, before, after).changes
        files = as_kind(gate_context.gate).changed_test_files(gate_context, changes, test)
        if files is None:
            return []
        recipe = RestoreRecipe(
            token="",
            repo=gate_context.stack.repo,
            baseline=before,
            candidate=after,
            tests=files.tests,
            mixed=files.mixed,
            command=files.command,
        )
        edited = edits_of_tests(mirror, recipe).edited
        return [path for path in edited if path not in files.of_other_tests]

    def _old_version_passed(self, qualification: int, gate_context: GateContext, test: str) -> bool:
        judgement = self._session.get_one(QualificationRow, qualification).judgement
        report = next(one for one in judgement.gates if one.name == gate_context.name)
        return as_kind(gate_context.gate).old_version_passed(report, test)

    def _contains(self, head: str, commit: str) -> bool:
        rows = self._qualifications(head)
        return commit == head or any(commit in row.inputs.stack.own_commits for row in rows)

    def _test_only_revision(
        self, reviewed: str, between: Iterable[str], named: _RepairTest
    ) -> RevisionEvidence | None:
        """A failing revision that differs from the reviewed one only in test files.

        Such a revision can stand in for the reviewed one. A run without the pull's whole change
        could not, because that is the baseline and not the code that was reviewed.
        """
        mirror = self._context.mirror(self._pull.repository.name)
        stacks = [row.inputs.stack for row in self._qualifications(reviewed)]
        for head in between:
            evidence = self._read(head, named)
            if not (evidence.qualification and evidence.where(Showed.FAILS)):
                continue
            new = self._session.get_one(QualificationRow, evidence.qualification).inputs.stack
            for old in stacks:
                if old.candidate and new.candidate:
                    changed = difference(mirror, old.candidate.tree, new.candidate.tree).paths
                    if all(path in named.files or looks_like_test(path) for path in changed):
                        return evidence
        return None

    def _read(self, head: str, named: _RepairTest) -> RevisionEvidence:
        """The evidence of a head's newest qualification that has a result or is still running."""
        newest = None
        for row in self._qualifications(head):
            evidence = self._read_one(row, named)
            if evidence.has_result or evidence.running:
                return evidence
            newest = newest or evidence
        is_coming = head == self._pull.pull.head and self._pull.state == "open"
        return newest or RevisionEvidence(head, running=is_coming)

    def _read_one(self, row: QualificationRow, named: _RepairTest) -> RevisionEvidence:
        cells: dict[GateCell, Showed] = {}
        for name, gate_context in self._gate_contexts(row.id).items():
            if named.gate in (name, None):
                gate = as_kind(gate_context.gate)
                settings = digest(gate.keyed())
                for cell, showed in gate.look_up(gate_context, named):
                    cells[GateCell(name, cell, settings)] = showed
        running = not row.judgement.state.settled
        return RevisionEvidence(row.head, cells, row.id, running, _why_no_result(row, named, cells))

    def _find_qualifications(self, head: str) -> Sequence[QualificationRow]:
        query = select(QualificationRow).filter_by(pull_id=self._pull.id, run=SERVICE, head=head)
        newest = query.order_by(QualificationRow.id.desc()).limit(_MOST_QUALIFICATIONS)
        return self._session.scalars(newest).all()

    def _find_gate_contexts(self, id: int) -> dict[str, GateContext]:
        row = self._session.get_one(QualificationRow, id)
        return gate_contexts(facts_of(self._context, self._session, row))


def verify(
    test: str,
    before: RevisionEvidence,
    after: RevisionEvidence,
    head: RevisionEvidence,
    edited: Sequence[str] = (),
) -> Verification:
    """Judge a repair. ``edited`` are the test's files that changed from ``before`` to ``after``."""
    code, message = _judge(before, after, head)
    if code == "verified" and edited:
        code = "test_changed"
        message = (
            f"fails on {before.head[:10]} and is ok on {after.head[:10]}, but the repair also "
            f"edits {listed(edited, 4)}, so the test may only have been weakened. Push the edit of "
            "the test alone on top of the reviewed revision, let it fail, and then push the repair"
        )
    return Verification(
        verified=code == "verified",
        code=code,
        message=f"{test} {message}.",
        before=before.qualification,
        after=after.qualification,
    )


def _judge(
    before: RevisionEvidence, after: RevisionEvidence, head: RevisionEvidence
) -> tuple[VerificationCode, str]:
    reviewed, repaired = f"the reviewed revision {before.head[:10]}", after.head[:10]
    failed = before.where(Showed.FAILS)
    if bad := after.where(Showed.FAILS, Showed.UNSTEADY):
        how = "" if after.where(Showed.FAILS) else " some of the time"
        return "still_fails", f"still fails{how} on {repaired}, in {_cell_names(bad)}"
    if not after.has_result or _not_ok(after, failed):
        if after.running:
            return "running", f"has no result yet on {repaired}, which is still running"
        return "not_run_on_repair", f"did not run on {repaired}{_why_not_ok(after, failed)}"
    if bad := head.where(Showed.FAILS, Showed.UNSTEADY):
        return "fails_again", (
            f"fails again at the current head {head.head[:10]}, in {_cell_names(bad)}"
        )
    if not failed:
        if before.running and (not before.has_result or before.where(Showed.NOTHING)):
            return "running", f"has no result yet on {reviewed}, which is still running"
        if before.where(Showed.UNSTEADY):
            return "unsteady_on_reviewed", f"failed only some of the time on {reviewed}"
        if before.has_result:
            return "passed_on_reviewed", f"passed on {reviewed} too, so it does not show the defect"
        return "not_run_on_reviewed", (
            f"is ok on {repaired}, but did not run on {reviewed}: {before.why_not}"
        )
    if _not_ok(head, failed) and not head.running:
        return "not_run_on_head", (
            f"was ok on {repaired}, but did not run at the current head "
            f"{head.head[:10]}{_why_not_ok(head, failed)}"
        )
    return "verified", (
        f"fails on {before.head[:10]}, in {_cell_names(failed)}, and is ok on {repaired}"
        + "; the current head is still running" * bool(_not_ok(head, failed))
    )


def _not_ok(evidence: RevisionEvidence, failed: list[GateCell]) -> list[GateCell]:
    """The cells that are not ok. Every cell of a gate in which the test failed must be ok."""
    gates = {cell.gate for cell in failed}
    needed = dict.fromkeys([*failed, *(cell for cell in evidence.cells if cell.gate in gates)])
    return [cell for cell in needed if evidence.cells.get(cell) is not Showed.OK]


def _why_not_ok(evidence: RevisionEvidence, failed: list[GateCell]) -> str:
    not_ok = _not_ok(evidence, failed)
    if evidence.has_result and not evidence.where(Showed.NOTHING):
        return f" as it had before, in {_cell_names(not_ok)}: the gate or its settings have changed"
    where = f" in {_cell_names(not_ok)}" if not_ok else ""
    return f"{where}: {evidence.why_not}"


def _cell_names(cells: list[GateCell]) -> str:
    return listed(map(str, cells), 4)


def _why_no_result(row: QualificationRow, named: _RepairTest, cells: dict[GateCell, Showed]) -> str:
    known = {*named.items, *named.tests} or {cell.gate for cell in cells}
    gates = [g for g in row.judgement.gates if g.name in known or named.gate == g.name]
    if named.gate and not gates:
        return f"its policy has no gate {named.gate}"
    for gate in gates or row.judgement.gates:
        if gate.outcome in ("not_run", "not_applicable"):
            return f"gate {gate.name} was not run. {gate.summary.rstrip('.')}"
    if any(cell.gate in named.tests for cell in cells):
        return "it was skipped, or is expected to fail"
    if not known:
        return "no gate has exactly one test or item of that name"
    return _MISSING
