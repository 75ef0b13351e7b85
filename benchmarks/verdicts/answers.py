"""What a program said about a case."""

from dataclasses import dataclass
from typing import Any

BELOW = "prerequisite"
"""In place of a reason's code: the pull passes by itself, and its stack does not."""


@dataclass(frozen=True)
class Answer:
    verdict: str
    """``pass``, ``fail``, ``inconclusive``, or ``error`` if the program gave none."""
    reasons: tuple[str, ...] | None = ()
    """None if the program has no such thing as reasons."""
    notes: tuple[str, ...] = ()
    text: str = ""


def read_document(document: dict[str, Any]) -> Answer:
    """The stack's verdict counts, since that is the exit status. Out of scope is green."""
    green = document["state"] == "out_of_scope" and not document["reasons"]
    verdict = "pass" if green else document["stack_verdict"] or document["verdict"] or "error"
    reasons = [one["code"] for one in document["reasons"]]
    if verdict != (document["verdict"] or verdict):
        reasons.append(BELOW)
    said = document["reasons"] + document["notes"]
    text = " ".join(f"[{one['code']}] {one['message']}" for one in said)
    return Answer(verdict, tuple(reasons), tuple(one["code"] for one in document["notes"]), text)
