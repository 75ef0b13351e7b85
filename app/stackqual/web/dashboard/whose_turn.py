"""Each turn in words."""

from dataclasses import dataclass

from stackqual.domain.reasons import Code
from stackqual.domain.turns import Turn, unmerged
from stackqual.domain.wording import listed
from stackqual.services.views.layers import Layer
from stackqual.web.dashboard.text import short_name


@dataclass(frozen=True)
class Wording:
    title: str
    icon: str
    who: str
    hint: str


TURNS = {
    Turn.READY: Wording("Ready to merge", "pass", "Merge it", "Nothing stands in the way"),
    Turn.REVIEWER: Wording(
        "Needs a reviewer", "person", "Reviewer", "To approve, check a repair, or let code run"
    ),
    Turn.MAINTAINER: Wording(
        "Needs a maintainer", "waived", "Maintainer", "The policy or the target stands in the way"
    ),
    Turn.AUTHOR: Wording("Needs its author", "edit", "Author", "To mend, declare or finish it"),
    Turn.LAB: Wording("Needs a lab", "flask", "Lab", "A result for the candidate is awaited"),
    Turn.OPERATOR: Wording(
        "Needs the operator", "machine", "Operator", "A machine failed, or no worker fits"
    ),
    Turn.PREREQUISITE: Wording(
        "Waits for a prerequisite", "waiting", "Prerequisite", "A pull below it goes first"
    ),
    Turn.STACKQUAL: Wording("stackqual is working", "queued", "stackqual", "Nobody need act yet"),
    Turn.NOBODY: Wording(
        "Nothing to do", "not_applicable", "Nobody", "Out of scope, a snapshot, merged or closed"
    ),
}


def next_move(layer: Layer) -> tuple[str, str] | None:
    """Who acts next, and what they do."""
    found, turn = layer.document, layer.turn
    if layer.superseded or turn is Turn.NOBODY:
        return None
    if turn is Turn.AUTHOR:
        who = f"{layer.pull.author}, the author," if layer.pull.author else "The author"
        is_unfinished = found.draft and all(r.code is Code.INCOMPLETE for r in found.reasons)
        return who, "marks it ready for review" if is_unfinished else "takes the steps below"
    if turn is Turn.REVIEWER:
        if any(reason.code is Code.APPROVAL_NEEDED for reason in found.reasons):
            return "A reviewer", "reads the code and lets it run"
        if any(reason.repaired for reason in found.reasons):
            return "A reviewer", "checks the repair"
        return "A reviewer", "starts the gates that wait" if found.reasons else "approves it"
    if turn is Turn.PREREQUISITE:
        below = [short_name(name, found.repo) for name in unmerged(found)]
        return listed(below, 3) or "A prerequisite", "must go first"
    if turn is Turn.STACKQUAL:
        return "stackqual", "qualifies it again" if found.state.settled else "finishes its run"
    if turn is Turn.READY:
        return ("GitHub's queue" if layer.is_merge_group else "Anyone who may merge"), "merges it"
    return {
        Turn.MAINTAINER: ("A maintainer", "mends the policy or the target"),
        Turn.LAB: ("A lab", "posts its result"),
        Turn.OPERATOR: ("The operator", "sees to the machines"),
    }[turn]
