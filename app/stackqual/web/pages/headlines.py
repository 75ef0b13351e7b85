"""Puts a pull's merge blockers into words: its headline, and who acts next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackqual.core.document import Qualification
from stackqual.core.merge_blockers import (
    BlockerCode,
    MergeBlocker,
    direct_prerequisites,
    short_names,
)
from stackqual.core.observations import Transition
from stackqual.core.reasons import Actor, Code
from stackqual.core.reports import Outcome, Verdict
from stackqual.core.text import counted, listed
from stackqual.qualifications.layers import QualifiedPull
from stackqual.web.pages.text import words

Tone = Literal["pass", "fail", "inconclusive", "waiting", "running", "not_applicable", "superseded"]

_OUTCOMES = {Outcome.PASS: "passed", Outcome.FAIL: "failed"}
_PAST = {Verdict.PASS: "passed", Verdict.FAIL: "failed", Verdict.INCONCLUSIVE: "was inconclusive"}
_NOT_OK = [kind for kind in Transition if kind not in ("fixed", "changed", "same")]


@dataclass(frozen=True)
class Headline:
    """The one sentence that says whether a pull can merge."""

    tone: Tone
    """Only a pull that is ready has the tone ``pass``."""
    answer: str
    cause: str

    @property
    def sentence(self) -> str:
        return f"{self.answer}: {self.cause}."


@dataclass(frozen=True)
class ActorLabels:
    title: str
    """The heading of the actor's group in the inbox."""
    icon: str
    who: str
    """The entry in the "Acts next" column of the stack page."""
    hint: str


ACTOR_LABELS = {
    Actor.READY: ActorLabels("Ready to merge", "pass", "Merge it", "Nothing blocks these pulls"),
    Actor.REVIEWER: ActorLabels(
        "Needs a reviewer", "person", "Reviewer", "To approve, check a repair, or let code run"
    ),
    Actor.MAINTAINER: ActorLabels(
        "Needs a maintainer", "waived", "Maintainer", "To fix the policy or the target"
    ),
    Actor.AUTHOR: ActorLabels(
        "Needs its author", "edit", "Author", "To fix it, finish it, or declare a prerequisite"
    ),
    Actor.LAB: ActorLabels("Needs a lab", "flask", "Lab", "To post a result for the candidate"),
    Actor.OPERATOR: ActorLabels(
        "Needs the operator", "machine", "Operator", "A machine failed, or no worker fits"
    ),
    Actor.PREREQUISITE: ActorLabels(
        "Waits for a prerequisite", "waiting", "Prerequisite", "A pull below it goes first"
    ),
    Actor.STACKQUAL: ActorLabels(
        "stackqual is working", "queued", "stackqual", "Nobody needs to act yet"
    ),
    Actor.NOBODY: ActorLabels(
        "Nothing to do", "not_applicable", "Nobody", "Out of scope, a snapshot, merged or closed"
    ),
}


def headline(layer: QualifiedPull) -> Headline:
    plain, exceptions = _plain_headline(layer), _exceptions(layer.document)
    return replace(plain, cause=f"{plain.cause}; {exceptions}") if exceptions else plain


def further_blockers(layer: QualifiedPull) -> list[str]:
    """Return the merge blockers that the headline leaves out, since it leads with the verdict."""
    shown = headline(layer)
    if shown.tone in ("superseded", "not_applicable"):
        return []
    return [one.message for one in layer.document.merge_blockers if one.message not in shown.cause]


def next_move(layer: QualifiedPull) -> tuple[str, str] | None:
    """Return who acts next and what they do, as the two halves of a sentence."""
    document = layer.document
    reasons = {blocker.reason for blocker in document.merge_blockers} - {None}
    match Actor.NOBODY if layer.superseded else layer.next_actor:
        case Actor.READY:
            return "GitHub's queue" if layer.is_merge_group else "Anyone who may merge", "merges it"
        case Actor.AUTHOR:
            who = f"{layer.pull.author}, the author," if layer.pull.author else "The author"
            is_unfinished = document.blocker(BlockerCode.DRAFT) and reasons <= {Code.INCOMPLETE}
            return who, "marks it ready for review" if is_unfinished else "takes the steps below"
        case Actor.REVIEWER if Code.APPROVAL_NEEDED in reasons:
            return "A reviewer", "reads the code and lets it run"
        case Actor.REVIEWER if Code.FINDING_OPEN in reasons:
            return "A reviewer", "checks the repair"
        case Actor.REVIEWER:
            return "A reviewer", "starts the waiting gates" if reasons else "approves it"
        case Actor.PREREQUISITE:
            below = short_names(direct_prerequisites(document), document.repo)
            return below or "A prerequisite", "must pass and merge first"
        case Actor.STACKQUAL if document.blocker(BlockerCode.NO_VERDICT):
            return "stackqual", "finishes its run"
        case Actor.STACKQUAL:
            return "stackqual", "qualifies it again"
        case Actor.MAINTAINER:
            return "A maintainer", "fixes the policy or the target"
        case Actor.LAB:
            return "A lab", "posts its result"
        case Actor.OPERATOR:
            return "The operator", "fixes the machines"
        case Actor.NOBODY:
            return None


def coverage(document: Qualification) -> list[str]:
    """Count the gates by outcome and the items that are not ok, to show beside the verdict."""
    gates, outcomes = document.gates, Counter(gate.outcome for gate in document.gates)
    counts = [f"{outcomes[o]} {_OUTCOMES.get(o, words(o))}" for o in Outcome if outcomes[o]]
    if attested := sum(gate.attested and gate.outcome is Outcome.PASS for gate in gates):
        counts[0] += f" ({attested} by attestation)"
    parts = [f"{counted(len(gates), 'gate')}: {', '.join(counts)}"] if counts else []
    if total := sum(gate.counts.total for gate in gates):
        numbers = {kind: sum(getattr(gate.counts, kind) for gate in gates) for kind in _NOT_OK}
        # A noisy output is ok unless its gate judges the outputs, and then the gate does not pass.
        numbers[Transition.NOISY] -= sum(g.counts.noisy for g in gates if g.outcome is Outcome.PASS)
        items = [f"{n:,} {words(k)}" for k, n in numbers.items() if n or k is Transition.UNKNOWN]
        so_far = "" if document.state.settled else " so far"
        parts.append(f"{counted(total, 'item result')}{so_far}: {', '.join(items)}")
    return parts


def _plain_headline(layer: QualifiedPull) -> Headline:
    document, blockers = layer.document, layer.document.merge_blockers
    if not blockers:
        return Headline("pass", "Ready to merge", _why_ready(layer))
    if document.blocker(BlockerCode.CLOSED, BlockerCode.NOT_QUALIFIED, BlockerCode.SUPERSEDED):
        state = layer.pull.state.capitalize()
        if document.id is None:
            return Headline("superseded", state, "it was never qualified")
        answer = "Superseded" if layer.pull.state == "open" else state
        past = _PAST[document.verdict] if document.verdict else "gave no verdict"
        return Headline("superseded", answer, f"this qualification {past}, and no longer counts")
    if document.blocker(BlockerCode.OUT_OF_SCOPE):
        what = "merge group" if layer.is_merge_group else "pull"
        return Headline("not_applicable", "Out of scope", f"the policy does not cover this {what}")

    failed = [one for one in blockers if one.code is BlockerCode.FAILED]
    verdict = [b for b in blockers if b.code in (BlockerCode.FAILED, BlockerCode.INCONCLUSIVE)]
    if snapshot := [one for one in verdict if one.actor is Actor.NOBODY]:
        tone: Tone = "fail" if failed else "not_applicable"
        return Headline(tone, "Not to be merged", _causes([*snapshot, *failed]))
    if failed:
        return Headline("fail", "Cannot merge", _causes(verdict))
    if running := document.blocker(BlockerCode.NO_VERDICT):
        return Headline("running", "No verdict yet", running.message)
    if verdict:
        return Headline("inconclusive", "Cannot merge yet", _causes(verdict))

    if document.stack_verdict is Verdict.FAIL:
        return Headline("fail", "Cannot merge", "this change passes, but a prerequisite fails")
    if document.stack_verdict is Verdict.INCONCLUSIVE:
        cause = "this change passes, but a prerequisite is inconclusive"
        return Headline("inconclusive", "Cannot merge yet", cause)
    waits = listed(one.message for one in blockers)
    return Headline("waiting", "Not ready yet", f"this change passes, but {waits}")


def _why_ready(layer: QualifiedPull) -> str:
    document, target = layer.document, layer.document.target
    if not document.fresh:
        base = f"an earlier {target}, and the policy asks for no new run"
    elif layer.local:  # No webhook reports that a clone's target has moved.
        base = f"{target} as it was checked"
    else:
        base = f"the current {target}"
    # Optional gates do not decide the verdict, but a reviewer should know that they did not pass.
    fine = (Outcome.PASS, Outcome.NOT_APPLICABLE, Outcome.WAIVED)
    names = [gate.name for gate in document.gates if gate.outcome not in fine]
    return f"it passes on {base}" + (f", though {listed(names, 3)} did not pass" if names else "")


def _causes(blockers: Sequence[MergeBlocker]) -> str:
    """Join the messages of the first two blockers, and count the rest."""
    causes = list(dict.fromkeys(one.message for one in blockers))
    if causes[2:]:
        causes[2:] = [f"it has {counted(len(causes) - 2, 'other problem')}"]
    return ", and ".join(filter(None, [", ".join(causes[:-1]), *causes[-1:]]))


def _exceptions(document: Qualification) -> str:
    """List the exceptions that were made for the pull. No headline may leave them out."""
    waivers, notes = document.waivers, document.notes
    whole = dict.fromkeys(waiver.gate for waiver in waivers if not waiver.items)
    partly = dict.fromkeys(waiver.gate for waiver in waivers if waiver.gate not in whole)
    subject, verb = ("gate", "is") if len(whole) == 1 else ("gates", "are")
    exceptions = {
        f"{subject} {listed(whole, 3)} {verb} waived": bool(whole),
        f"items of {listed(partly, 3)} are waived": bool(partly),
        "it breaks items on purpose": any(n.code is Code.EXPECTED_BREAK and n.files for n in notes),
        "it changes what tests expect": any(n.code is Code.CHANGED_EXPECTATIONS for n in notes),
        "it is judged by its own policy": any(n.code is Code.OWN_POLICY for n in notes),
    }
    return listed(exception for exception, applies in exceptions.items() if applies)
