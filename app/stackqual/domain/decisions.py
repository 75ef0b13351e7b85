"""Approvals, waivers and leave, which last while a pull's own change is identical."""

from collections.abc import Callable, Iterable
from typing import Literal

from wcmatch import glob

from stackqual.domain.globs import path_matcher
from stackqual.domain.records import Record

Kind = Literal["approval", "waiver", "own_policy"]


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
