"""Results that a lab reports, and that stackqual did not measure."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints

from stackqual.domain.records import Record
from stackqual.domain.stack import Stack

_MERGE_GROUP = "@gh-readonly-queue/"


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


class LabResult(Record):
    """What a lab posts."""

    model_config = ConfigDict(extra="forbid")

    gate: str = Field(max_length=64)
    commit: _Id
    """The candidate that was tested, in all 40 digits."""
    elsewhere: dict[_Label, _Id] = Field(default_factory=dict, max_length=100)
    """Only with prerequisites in other repositories: the tree of each that was tested."""
    outcome: Literal["pass", "fail", "inconclusive"]
    baseline: Literal["pass", "fail"] | None = None
    """What the same test did on the baseline. A failure is FAIL only if it passed there."""
    host: _Label
    device: _Label
    image: _Label
    summary: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
    link: Annotated[str, Field(max_length=1000), AfterValidator(_web_address)] | None = None
    log: str | None = Field(None, max_length=8000)
    """An excerpt."""


class Attestation(LabResult):
    model_config = ConfigDict(extra="ignore")

    id: int
    by: str
    created_at: datetime


def address(stack: Stack) -> str | None:
    """Where the candidate's results are posted. A local branch has no such place."""
    repo = f"/api/v1/repos/{quote(stack.repo)}"
    if stack.number is not None:
        return f"{repo}/pulls/{stack.number}/attestations"
    return f"{repo}/merge-groups/attestations" if _MERGE_GROUP in stack.pull else None
