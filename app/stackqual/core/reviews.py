"""The records of a review: decisions, attestations, GitHub's reviews, and findings.

A decision is an approval, a waiver, or permission to use the pull's own policy. It lasts while the
pull's own change is identical. An attestation is a result that a lab reports and that stackqual did
not measure.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, get_args
from urllib.parse import quote

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints
from wcmatch import glob

from stackqual.core.patterns import path_matcher
from stackqual.core.pulls import MERGE_QUEUE_PREFIX
from stackqual.core.records import Record
from stackqual.core.stack import Stack

DecisionKind = Literal["approval", "waiver", "own_policy"]
_MOST_ITEMS, _MOST_STARS = 200, 6
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")


def _commit(text: str) -> str:
    # A prefix is not enough, because a commit with the same first digits takes seconds to make.
    if not re.fullmatch(r"[0-9a-f]{40}", text := text.lower()):
        raise ValueError("give all 40 hex digits of the head that you have read")
    return text


def _line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("it contains a control character")
    return " ".join(text.split())


def _reason(text: str) -> str:
    if not (text := _line(text)):
        raise ValueError("give a reason; the verdict will show it")
    return text


def _item(text: str) -> str:
    _line(text)
    if not text.strip():
        raise ValueError("an item's name is empty")
    if len(re.findall(r"\*+", text)) > _MOST_STARS:
        raise ValueError(f"a pattern has more than {_MOST_STARS} wildcards")
    return text


_Reason = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_reason)]
_Item = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_item)]


class ReviewedRevision(Record):
    """Names the revision that the person who makes a decision has read."""

    model_config = ConfigDict(extra="forbid")

    head: Annotated[str, StringConstraints(max_length=100), AfterValidator(_commit)]
    """The full id of the revision that you have read."""
    change: Annotated[str, StringConstraints(max_length=64)] | None = None
    """The `change` of that revision's qualification. It is needed only if the head has had more
    than one."""


class ApprovalRequest(ReviewedRevision):
    reason: Annotated[str, StringConstraints(max_length=1000), AfterValidator(_line)] = ""


class WaiverRequest(ReviewedRevision):
    gate: Annotated[str, StringConstraints(max_length=64)]
    items: tuple[_Item, ...] = Field((), max_length=_MOST_ITEMS)
    """Paths or test names, in which only `*` is a wildcard. If empty, the whole gate is waived."""
    reason: _Reason


class OwnPolicyRequest(ReviewedRevision):
    reason: _Reason


class Decision(Record):
    """An approval, a waiver, or permission to use the pull's own policy."""

    id: int
    kind: DecisionKind
    state: Literal["holds", "lapsed", "withdrawn"]
    """`lapsed` means that the own change differs from the one that the decision was made for."""
    by: str
    created_at: datetime
    head: str
    change: str | None
    gate: str | None
    items: tuple[str, ...]
    reason: str
    review: int | None
    """GitHub's id, for an approval that was given there."""
    withdrawal: str | None
    """How the decision was withdrawn."""
    withdrawn_at: datetime | None


class Waiver(Record):
    id: int
    gate: str
    items: tuple[str, ...] = ()
    """The waived items. If empty, the whole gate is waived."""
    reason: str
    by: str


class OwnPolicyPermission(Record):
    """A maintainer lets the pull be judged by its own policy, expectations and reference."""

    id: int
    reason: str
    by: str


class Approvals(Record):
    required: int = 0
    """How many approvals the policy requires before the pull is ready."""
    by: tuple[str, ...] = ()
    """Who has approved this own change."""

    @property
    def lacking(self) -> int:
        return max(0, self.required - len(self.by))


def person_of(actor: str) -> str:
    """The person behind an actor's name.

    A token that is named after a login counts as that person, not as a second one.
    """
    return actor.lower().removeprefix("token:").removeprefix("github:")


def waived_items(waivers: Iterable[Waiver], gate: str) -> Callable[[str], bool]:
    """Return a function that says whether a waiver of this gate names an item.

    Only ``*`` is a wildcard, because as a glob the test ``add[12]`` would excuse ``add1`` too.
    """
    names = {name for waiver in waivers if waiver.gate == gate for name in waiver.items}
    if not names:
        return lambda path: False
    wild = sorted("*".join(map(glob.escape, name.split("*"))) for name in names if "*" in name)
    matchers = [path_matcher((pattern,)) for pattern in wild]
    folders = tuple(f"{name.rstrip('/')}/" for name in names)
    return lambda path: (
        path in names or path.startswith(folders) or any(matches(path) for matches in matchers)
    )


# Attestations


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("should be one line of printable text")
    return text


def _web_address(text: str) -> str:
    scheme, _, rest = text.partition("://")
    if scheme not in ("http", "https") or not rest or " " in rest:
        raise ValueError("should be an address that starts with https:// or http://")
    return _printable(text)


_Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_printable),
]
_Id = Annotated[str, StringConstraints(max_length=100, to_lower=True)]


class AttestationRequest(Record):
    """A result that a lab posts."""

    model_config = ConfigDict(extra="forbid")

    gate: str = Field(max_length=64)
    commit: _Id
    """The candidate commit that was tested, with all 40 digits."""
    elsewhere: dict[_Label, _Id] = Field(default_factory=dict, max_length=100)
    """For each other repository that has a prerequisite, the tree that was tested."""
    outcome: Literal["pass", "fail", "inconclusive"]
    baseline: Literal["pass", "fail"] | None = None
    """The outcome of the same test on the baseline. A failure gives FAIL only if the baseline
    passed."""
    host: _Label
    device: _Label
    image: _Label
    summary: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
    link: Annotated[str, Field(max_length=1000), AfterValidator(_web_address)] | None = None
    log: str | None = Field(None, max_length=8000)
    """An excerpt of the log."""


class Attestation(AttestationRequest):
    model_config = ConfigDict(extra="ignore")

    id: int
    by: str
    created_at: datetime


def attestation_path(stack: Stack) -> str | None:
    """The API path to which labs post the candidate's results, or None for a local branch."""
    repo = f"/api/v1/repos/{quote(stack.repo)}"
    if stack.number is not None:
        return f"{repo}/pulls/{stack.number}/attestations"
    is_merge_group = f"@{MERGE_QUEUE_PREFIX}" in stack.pull
    return f"{repo}/merge-groups/attestations" if is_merge_group else None


# Reviews on GitHub


class Review(Record):
    id: int
    author: str
    state: str
    """``approved``, ``changes_requested``, ``commented`` or ``dismissed``."""
    commit: str | None
    body: str
    submitted_at: datetime | None


class ReviewComment(Record):
    id: int
    review: int | None
    author: str
    commit: str | None
    path: str
    line: int | None
    """The line in that commit. None for a whole file, or for a line that the pull removes."""
    body: str
    reply_to: int | None
    """The first comment of the thread, or None if this is the first."""
    written_at: datetime | None = None
    resolved: bool = False
    """Whether the thread is resolved."""


# Findings


Severity = Literal["P0", "P1", "P2", "P3"]
Origin = Literal["stackqual", "comment", "review", "thread", "reply"]
SEVERITIES = get_args(Severity)
BLOCKING = ("P0", "P1")
LONGEST_TITLE = 200


class FindingState(StrEnum):
    OPEN = "open"
    REPAIRED = "repaired"
    """The author says that it is repaired, and a reviewer acts next."""
    RESOLVED = "resolved"
    ACCEPTED = "accepted"
    """It was accepted as a known limit."""
    WITHDRAWN = "withdrawn"
    """It did not block, and it was removed from its comment on GitHub."""


UNCLOSED = (FindingState.OPEN, FindingState.REPAIRED)


class FindingText(Record):
    """What a finding says, and which code it is about."""

    title: str
    body: str = ""
    author: str
    head: str
    """The head that the finding was raised on."""
    file: str | None = None
    line: int | None = None
    """The line number in that head's version of the file."""


class Repair(Record):
    commit: str
    test: str | None = None
    """A test, an item or a command gate that is said to prove the repair."""
    gate: str | None = None
    """The gate of that test or item. If null, every gate that has one of that name."""


Action = Literal["replied", "repaired", "resolved", "reopened", "accepted", "withdrawn", "noted"]


class HistoryStep(Record):
    """One entry of a finding's history."""

    action: Action
    """``noted`` records something that happened on GitHub and did not change the state."""
    by: str
    """Who took the step. It is empty if GitHub does not say."""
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
"""The state that a finding has after each action that changes it."""


def is_blocking(severity: str | None, state: str) -> bool:
    return severity in BLOCKING and state in UNCLOSED


def same_person(one: str, other: str) -> bool:
    """Whether two actors are one person. Deleted accounts have no name, and never match."""
    return person_of(one) == person_of(other) != ""


def may_close(who: str, raised_by: str, pull_author: str) -> bool:
    """Whether a reviewer may close a finding.

    On their own pull, reviewers may close only the findings that they raised themselves.
    """
    return not same_person(who, pull_author) or same_person(who, raised_by)


# Comments on GitHub that may contain findings


CommentKind = Literal["comment", "review", "thread", "reply", "resolution"]


class ParsedFinding(Record):
    """One finding as it is written in a comment."""

    severity: Severity
    title: str
    body: str = ""
    file: str | None = None
    line: int | None = None


class ImportedComment(Record):
    """One version of a comment that may contain findings, or one change of a thread's state."""

    author: str
    text: str = ""
    points: tuple[ParsedFinding, ...] = ()
    """The findings that were parsed from ``text``."""
    commit: str | None = None
    file: str | None = None
    line: int | None = None
    resolved: bool = False
