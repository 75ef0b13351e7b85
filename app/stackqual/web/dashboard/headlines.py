"""The one sentence that says whether a pull can merge, and what qualifies that sentence."""

from collections import Counter
from dataclasses import dataclass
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
    found = layer.document
    if layer.pull.state != "open" or layer.superseded:
        answer = "Superseded" if layer.pull.state == "open" else layer.pull.state.capitalize()
        past = _PAST[found.verdict] if found.verdict else "gave no verdict"
        return Headline("superseded", answer, f"this qualification {past}, and no longer counts")
    if any(reason.code in FAILING for reason in found.reasons) or found.verdict is Verdict.FAIL:
        return Headline("fail", "Cannot merge", _causes(found))
    if not found.state.settled:
        doing = "its gates are running" if found.state is State.RUNNING else "it is queued"
        return Headline("running", "No verdict yet", doing)
    if found.verdict is Verdict.INCONCLUSIVE:
        return Headline("inconclusive", "Cannot merge yet", _causes(found))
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
    parts = [f"{counted(len(found.gates), 'gate')}: {', '.join(gates)}"] if gates else []
    if total := sum(gate.counts.total for gate in found.gates):
        numbers = {kind: sum(getattr(g.counts, kind) for g in found.gates) for kind in _NOT_OK}
        items = [f"{n:,} {words(k)}" for k, n in numbers.items() if n or k is Transition.UNKNOWN]
        so_far = "" if found.state.settled else " so far"
        parts.append(f"{counted(total, 'item result')}{so_far}: {', '.join(items)}")
    return parts


def _causes(found: Qualification) -> str:
    reasons = found.reasons
    failed = dict.fromkeys(r.gate for r in reasons if r.code is Code.GATE_FAILED and r.gate)
    causes = [_cause(r, found) for r in reasons if r.gate not in failed]
    if failed:
        subject, verb = ("gate", "fails") if len(failed) == 1 else ("gates", "fail")
        causes.insert(0, f"{subject} {listed(failed, 3)} {verb} with this change")
    return listed(dict.fromkeys(causes), 2)


def _cause(reason: Reason, found: Qualification) -> str:
    others = [short_name(pull, found.repo) for pull in reason.pulls if pull != found.pull]
    if reason.code is Code.APPROVAL_NEEDED and others and found.pull not in reason.pulls:
        return f"the code of {listed(others, 3)} must be approved before it runs"
    return _CAUSES.get(reason.code, words(reason.code))


def _reservation(found: Qualification) -> str:
    """Optional gates do not decide the verdict, but a reviewer should hear of them."""
    content = (Outcome.PASS, Outcome.NOT_APPLICABLE)
    names = [gate.name for gate in found.gates if gate.outcome not in content]
    return f", though {listed(names, 3)} did not pass" if names else ""


def _waits(found: Qualification) -> str:
    below = [short_name(p.pull, found.repo) for p in found.prerequisites if not p.merged]
    waits = {
        f"{listed(below, 3)} must merge first": bool(below),
        "it is a draft": found.draft,
        f"{found.target} has moved since": found.requalification_due,
    }
    return listed(wait for wait, holds in waits.items() if holds)
