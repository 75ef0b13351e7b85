"""The one sentence that says whether a pull can merge, and what qualifies that sentence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackqual.domain.document import Qualification
from stackqual.domain.reasons import FAILING, Code, Reason
from stackqual.domain.reports import Outcome, State, Verdict
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import counted, listed
from stackqual.services.views.layers import Layer
from stackqual.web.dashboard.text import short_name, words

Tone = Literal["pass", "fail", "inconclusive", "waiting", "running", "not_applicable", "superseded"]

_CAUSES = {
    Code.BUILD_FAILED: "this change breaks the build",
    Code.CYCLE: "its prerequisites form a cycle",
    Code.UNKNOWN_PREREQUISITE: "a prerequisite is unknown",
    Code.ABANDONED_PREREQUISITE: "a prerequisite was closed without merging",
    Code.CONFLICT: "its stack has a conflict",
    Code.STACK_TOO_LARGE: "its stack is too large to compose",
    Code.MISSING_COMMIT: "a commit could not be fetched",
    Code.PIN_MISMATCH: "a prerequisite has moved from its pinned commit",
    Code.UNDECLARED_COMMITS: "its branch carries undeclared pulls",
    Code.NEEDS_REBASE: "it needs a rebase",
    Code.MISSING_PREREQUISITES: "it needs more prerequisites",
    Code.BASELINE_BROKEN: "the baseline is broken",
    Code.NO_EVIDENCE: "there is no evidence that it works",
    Code.FLAKY: "some results do not repeat",
    Code.INCOMPLETE: "the evidence is incomplete",
    Code.INFRASTRUCTURE: "a machine fault got in the way",
    Code.NO_WORKER: "no worker can run a gate",
    Code.POLICY_INVALID: "the policy is invalid",
    Code.EVIDENCE_MISSING: "evidence that the policy requires is missing",
    Code.APPROVAL_NEEDED: "its code must be approved before it runs",
    Code.NOT_EXERCISED: "no item shows the change",
    Code.UNEXPECTED_BREAK: "it breaks the old form of an item that it edits",
    Code.EXPECTATION_UNMET: "what it claims was not shown",
}
_OUTCOMES = {Outcome.PASS: "passed", Outcome.FAIL: "failed"}
_PAST = {Verdict.PASS: "passed", Verdict.FAIL: "failed", Verdict.INCONCLUSIVE: "was inconclusive"}
_NOT_OK = [kind for kind in Transition if kind not in ("fixed", "changed", "same")]


@dataclass(frozen=True)
class Headline:
    tone: Tone
    """``pass`` is kept for a pull that can merge now."""
    answer: str
    cause: str

    @property
    def sentence(self) -> str:
        return f"{self.answer}: {self.cause}."


def headline(layer: Layer) -> Headline:
    said, excuses = _plain_headline(layer), _excuses(layer.document)
    return replace(said, cause=f"{said.cause}; {excuses}") if excuses else said


def _plain_headline(layer: Layer) -> Headline:
    found = layer.document
    if layer.superseded and found.id is None:
        return Headline("superseded", layer.pull.state.capitalize(), "it was never qualified")
    if layer.pull.state != "open" or layer.superseded:
        answer = "Superseded" if layer.pull.state == "open" else layer.pull.state.capitalize()
        past = _PAST[found.verdict] if found.verdict else "gave no verdict"
        return Headline("superseded", answer, f"this qualification {past}, and no longer counts")
    if any(r.code is Code.REFERENCE_ONLY and found.pull in r.pulls for r in found.reasons):
        failing = [reason for reason in found.reasons if reason.code in FAILING]
        also = f", and {_causes(found, failing)}" if failing else ""
        tone: Tone = "fail" if failing else "not_applicable"
        return Headline(tone, "Not to be merged", f"it is a snapshot, kept as a reference{also}")
    if any(reason.code in FAILING for reason in found.reasons) or found.verdict is Verdict.FAIL:
        return Headline("fail", "Cannot merge", _causes(found, found.reasons))
    if not found.state.settled:
        doing = "its gates are running" if found.state is State.RUNNING else "it is queued"
        return Headline("running", "No verdict yet", doing)
    if found.verdict is Verdict.INCONCLUSIVE:
        return Headline("inconclusive", "Cannot merge yet", _causes(found, found.reasons))
    if found.state is State.OUT_OF_SCOPE:
        what = "merge group" if layer.is_merge_group else "pull"
        return Headline("not_applicable", "Out of scope", f"the policy does not cover this {what}")
    if found.ready:
        # No webhook tells of a clone's target moving, so "present" would claim too much.
        on = f"{found.target} as it was checked" if layer.local else f"the present {found.target}"
        if not found.fresh:
            on = f"an earlier {found.target}, and the policy asks for no new run"
        return Headline("pass", "Ready to merge", f"it passes on {on}{_reservation(found)}")
    if found.stack_verdict is Verdict.FAIL:
        return Headline("fail", "Cannot merge", "this change passes, but a prerequisite fails")
    if found.stack_verdict is Verdict.INCONCLUSIVE:
        cause = "this change passes, but a prerequisite is inconclusive"
        return Headline("inconclusive", "Cannot merge yet", cause)
    return Headline("waiting", "Not ready yet", f"this change passes, but {_waits(found)}")


def coverage(found: Qualification) -> list[str]:
    """Every gate and every item that is not ok, so that no verdict hides what is unknown."""
    outcomes = Counter(gate.outcome for gate in found.gates)
    gates = [f"{outcomes[o]} {_OUTCOMES.get(o, words(o))}" for o in Outcome if outcomes[o]]
    if attested := sum(gate.attested and gate.outcome is Outcome.PASS for gate in found.gates):
        gates[0] += f" ({attested} by attestation)"
    parts = [f"{counted(len(found.gates), 'gate')}: {', '.join(gates)}"] if gates else []
    if total := sum(gate.counts.total for gate in found.gates):
        numbers = {kind: sum(getattr(g.counts, kind) for g in found.gates) for kind in _NOT_OK}
        items = [f"{n:,} {words(k)}" for k, n in numbers.items() if n or k is Transition.UNKNOWN]
        so_far = "" if found.state.settled else " so far"
        parts.append(f"{counted(total, 'item result')}{so_far}: {', '.join(items)}")
    return parts


def _causes(found: Qualification, reasons: Sequence[Reason]) -> str:
    failed = dict.fromkeys(r.gate for r in reasons if r.code is Code.GATE_FAILED and r.gate)
    causes = [_cause(r, found) for r in reasons if r.gate not in failed]
    if failed:
        subject, verb = ("gate", "fails") if len(failed) == 1 else ("gates", "fail")
        causes.insert(0, f"{subject} {listed(failed, 3)} {verb} with this change")
    distinct = list(dict.fromkeys(causes))
    if distinct[2:]:
        distinct[2:] = [f"it has {counted(len(distinct) - 2, 'other problem')}"]
    return ", and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def _cause(reason: Reason, found: Qualification) -> str:
    others = [short_name(pull, found.repo) for pull in reason.pulls if pull != found.pull]
    if reason.code is Code.APPROVAL_NEEDED and others and found.pull not in reason.pulls:
        return f"the code of {listed(others, 3)} must be approved before it runs"
    if reason.code in (Code.BASELINE_BROKEN, Code.NO_EVIDENCE) and others:
        return f"{listed(others, 3)} below it {'fail' if others[1:] else 'fails'}"
    if reason.code is Code.FINDING_OPEN:
        alike = sum(r.code is reason.code and r.repaired == reason.repaired for r in found.reasons)
        if reason.repaired:
            return f"the repair of {counted(alike, 'blocking finding')} awaits review"
        return f"{counted(alike, 'blocking finding')} {'is' if alike == 1 else 'are'} open"
    if reason.code is Code.REFERENCE_ONLY:
        return f"it rests on the snapshot {listed(others, 3)}"
    is_attested = any(gate.attested and gate.name == reason.gate for gate in found.gates)
    if is_attested and reason.code is Code.EVIDENCE_MISSING:
        return f"gate {reason.gate} awaits a lab's result"
    return _CAUSES.get(reason.code, words(reason.code))


def _excuses(found: Qualification) -> str:
    """No sentence about a pull leaves out what it was let off."""
    whole = dict.fromkeys(waiver.gate for waiver in found.waivers if not waiver.items)
    partly = dict.fromkeys(waiver.gate for waiver in found.waivers if waiver.gate not in whole)
    subject, verb = ("gate", "is") if len(whole) == 1 else ("gates", "are")
    excuses = {
        f"{subject} {listed(whole, 3)} {verb} waived": bool(whole),
        f"items of {listed(partly, 3)} are waived": bool(partly),
        "it breaks items on purpose": any(
            note.code is Code.EXPECTED_BREAK and note.files for note in found.notes
        ),
        "it changes what tests expect": any(
            note.code is Code.CHANGED_EXPECTATIONS for note in found.notes
        ),
        "it is judged by its own policy": any(n.code is Code.OWN_POLICY for n in found.notes),
    }
    return listed(excuse for excuse, holds in excuses.items() if holds)


def _reservation(found: Qualification) -> str:
    """Optional gates do not decide the verdict, but a reviewer should hear of them."""
    content = (Outcome.PASS, Outcome.NOT_APPLICABLE, Outcome.WAIVED)
    names = [gate.name for gate in found.gates if gate.outcome not in content]
    return f", though {listed(names, 3)} did not pass" if names else ""


def _waits(found: Qualification) -> str:
    below = [short_name(p.pull, found.repo) for p in found.prerequisites if not p.merged]
    lacking = counted(
        found.approvals.lacking, "more approval" if found.approvals.by else "approval"
    )
    waits = {
        f"it needs {lacking}": found.approvals.lacking > 0,
        f"{listed(below, 3)} must merge first": bool(below),
        "it is a draft": found.draft,
        "a dependency that it declares is not known to be met": found.unresolved,
        f"{found.target} has moved since": found.requalification_due,
    }
    return listed(wait for wait, holds in waits.items() if holds)
