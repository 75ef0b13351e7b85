"""A pull's resolved, audited and composed stack."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, Field

from stackqual.domain.expectations import Expectation
from stackqual.domain.reasons import Reason
from stackqual.domain.records import Record

Source = Literal["base_branch", "native_stack", "text", "stack_list", "comment", "maintainer"]

_PUBLISHED_BY_ALIAS = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Composed(Record):
    commit: str
    tree: str


class Prerequisite(Record):
    pull: str
    head: str | None
    """Null when the pull is unknown."""
    source: Source
    """Where the edge came from. Of several edges to it, the one nearest the top."""
    quote: str = ""
    """The words, branch or position that made that edge."""
    merged: bool
    needed_by: tuple[str, ...] = ()
    """The pulls of this graph that depend on it directly."""


class Change(Record):
    """One file of the own change. A rename is a deletion and an addition."""

    path: str
    status: Literal["added", "modified", "deleted"]
    inside: tuple["Change", ...] = ()
    """The files that differ in a submodule, or that a `.gitattributes` checks out otherwise."""


def every_file(changes: Iterable[Change]) -> list[Change]:
    """The changes, and those inside submodules."""
    return [one for change in changes for one in (change, *change.inside)]


@dataclass(frozen=True)
class Layer:
    """A pull's own change, which leads from ``merge_base`` to ``head``."""

    pull: str
    head: str
    merge_base: str


class Outsider(Record):
    """A layer whose author lacks write access."""

    model_config = _PUBLISHED_BY_ALIAS

    pull: str
    head: str
    author: str
    approved_by: str | None = Field(alias="run_approved_by")
    """Who let this head run. That is no approval of the change."""


class Stack(Record):
    model_config = _PUBLISHED_BY_ALIAS

    repo: str
    number: int | None
    """Null for a local branch or a merge group."""
    pull: str
    title: str
    draft: bool
    head: str
    target: str
    base: str
    own_commits: tuple[str, ...] = ()
    """Oldest first."""
    baseline: Composed | None = None
    candidate: Composed | None = None
    """Null when no candidate can be composed; a reason says why."""
    changes: tuple[Change, ...] = Field((), alias="changed_files")
    """From baseline to candidate."""
    change: str | None = None
    """The service's name for the own change, which a rebase keeps if it leaves it identical."""
    members: tuple[str, ...] = ()
    """The pulls in a merge group."""
    declared: tuple[str, ...] = ()
    """What the pull's text and counted comments name."""
    prerequisites: tuple[Prerequisite, ...] = ()
    """The resolved graph, each pull after all that it depends on."""
    layers: tuple[Layer, ...] = ()
    """The own changes that are applied to base, in order. This pull's is the last."""
    carried: tuple[str, ...] = ()
    """Open pulls that the branch carries without declaring them."""
    unresolved: bool = Field(False, exclude_if=lambda unresolved: not unresolved)
    """It declares a dependency that nothing is known to meet, so it is not ready. See the notes."""
    outsiders: tuple[Outsider, ...] = ()
    """Nothing runs until each is approved, and then only in a sandbox."""
    expectations: tuple[Expectation, ...] = ()
    """What its text claims with ``Expect:``."""
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Reason, ...] = ()
