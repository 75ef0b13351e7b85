"""Approvals, waivers and leave, which last while a pull's own change is identical."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints
from wcmatch import glob

from stackqual.domain.globs import path_matcher
from stackqual.domain.records import Record

Kind = Literal["approval", "waiver", "own_policy"]
MOST_ITEMS, MOST_STARS = 200, 6
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")


def _commit(text: str) -> str:
    # A prefix would not do: a commit with the same first digits takes seconds to make.
    if not re.fullmatch(r"[0-9a-f]{40}", text := text.lower()):
        raise ValueError("give all 40 hex digits of the head that you have read")
    return text


def _line(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("it holds a control character")
    return " ".join(text.split())


def _reason(text: str) -> str:
    if not (text := _line(text)):
        raise ValueError("say why; the verdict will show it")
    return text


def _item(text: str) -> str:
    _line(text)
    if not text.strip():
        raise ValueError("an item's name is empty")
    if len(re.findall(r"\*+", text)) > MOST_STARS:
        raise ValueError(f"a pattern has more than {MOST_STARS} wildcards")
    return text


_Reason = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_reason)]
_Item = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_item)]


class Looked(Record):
    model_config = ConfigDict(extra="forbid")

    head: Annotated[str, StringConstraints(max_length=100), AfterValidator(_commit)]
    """The full id of the revision that you have read."""
    change: Annotated[str, StringConstraints(max_length=64)] | None = None
    """Its qualification's ``change``. Needed only if that head has had more than one."""


class ApprovalRequest(Looked):
    reason: Annotated[str, StringConstraints(max_length=1000), AfterValidator(_line)] = ""


class WaiverRequest(Looked):
    gate: Annotated[str, StringConstraints(max_length=64)]
    items: tuple[_Item, ...] = Field((), max_length=MOST_ITEMS)
    """Paths or test names, in which only ``*`` is a wildcard. With none, the whole gate."""
    reason: _Reason


class OwnPolicyRequest(Looked):
    reason: _Reason


class Decision(Record):
    id: int
    kind: Kind
    state: Literal["holds", "lapsed", "withdrawn"]
    """``lapsed`` while the own change is not the one that it was made for."""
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
    """How it was withdrawn."""
    withdrawn_at: datetime | None


class Waiver(Record):
    id: int
    gate: str
    items: tuple[str, ...] = ()
    """With none, the whole gate."""
    reason: str
    by: str


class Leave(Record):
    """A maintainer lets the pull be judged by its own policy, expectations and reference."""

    id: int
    reason: str
    by: str


class Approvals(Record):
    required: int = 0
    """How many the policy asks for before the pull is ready."""
    by: tuple[str, ...] = ()
    """Who approves of this own change."""

    @property
    def lacking(self) -> int:
        return max(0, self.required - len(self.by))


def person(actor: str) -> str:
    """A token that is named after a login speaks for that person, and is no second one."""
    return actor.lower().removeprefix("token:").removeprefix("github:")


def waived_items(waivers: Iterable[Waiver], gate: str) -> Callable[[str], bool]:
    """Only ``*`` is a wildcard: as a glob, the test ``add[12]`` would excuse ``add1`` too."""
    names = {name for waiver in waivers if waiver.gate == gate for name in waiver.items}
    if not names:
        return lambda path: False
    wild = sorted("*".join(map(glob.escape, name.split("*"))) for name in names if "*" in name)
    matchers = [path_matcher((pattern,)) for pattern in wild]
    folders = tuple(f"{name.rstrip('/')}/" for name in names)
    return lambda path: (
        path in names or path.startswith(folders) or any(matches(path) for matches in matchers)
    )
