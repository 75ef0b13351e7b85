"""Findings: what a reviewer holds against a pull, and the steps by which one is closed."""

from enum import StrEnum
from typing import Literal, get_args

from stackqual.domain.decisions import person
from stackqual.domain.records import Record

Severity = Literal["P0", "P1", "P2", "P3"]
Origin = Literal["stackqual", "comment", "review", "thread", "reply"]
SEVERITIES = get_args(Severity)
BLOCKING = ("P0", "P1")
LONGEST_TITLE = 200


class FindingState(StrEnum):
    OPEN = "open"
    REPAIRED = "repaired"
    """So it is claimed, and a reviewer is next."""
    RESOLVED = "resolved"
    ACCEPTED = "accepted"
    """As a known limit."""
    WITHDRAWN = "withdrawn"
    """It did not block, and its comment on GitHub no longer holds it."""


UNCLOSED = (FindingState.OPEN, FindingState.REPAIRED)


class Statement(Record):
    """What a finding says, and of which code."""

    title: str
    body: str = ""
    author: str
    head: str
    """The head that it was raised on."""
    file: str | None = None
    line: int | None = None
    """In that head's file."""


class Repair(Record):
    commit: str
    test: str | None = None
    """A test, an item or a command gate that is said to show it."""
    gate: str | None = None
    """Null for every gate that has such a test or item."""


Action = Literal["replied", "repaired", "resolved", "reopened", "accepted", "withdrawn", "noted"]


class Step(Record):
    """One entry of a finding's history."""

    action: Action
    """``noted`` is what happened on GitHub and changed no state."""
    by: str
    """Empty where GitHub does not tell."""
    body: str = ""
    repair: Repair | None = None
    link: str | None = None
    """Where an accepted limit is tracked."""
    on_github: bool = False


LEADS_TO: dict[Action, FindingState] = {
    "repaired": FindingState.REPAIRED,
    "resolved": FindingState.RESOLVED,
    "reopened": FindingState.OPEN,
    "accepted": FindingState.ACCEPTED,
    "withdrawn": FindingState.WITHDRAWN,
}


def blocks(severity: str | None, state: str) -> bool:
    return severity in BLOCKING and state in UNCLOSED


def same_person(one: str, other: str) -> bool:
    """Deleted accounts have no name, and are not one person."""
    return person(one) == person(other) != ""


def may_close(who: str, raised_by: str, pull_author: str) -> bool:
    """For a reviewer. Nobody rules on what another holds against their own pull."""
    return not same_person(who, pull_author) or same_person(who, raised_by)
