"""A pull's resolved, audited and composed stack."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, Field

from stackqual.core.reasons import Reason
from stackqual.core.records import Record

Source = Literal["base_branch", "native_stack", "text", "stack_list", "comment", "maintainer"]
_PUBLISHED_BY_ALIAS = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Expectation(Record):
    """A claim that a pull makes about itself, in a line such as `Expect: no-change`."""

    claim: Literal["no-change", "improvement", "speedup", "breaks", "unreadable"]
    quote: str
    name: str | None = None
    """The measurement that a speedup is claimed for, or the pattern of the items that break."""
    factor: float | None = None
    words: str | None = None
    """All the text after `breaks`, if it is longer than the pattern. A test's name may need all of
    it."""


class ComposedCommit(Record):
    commit: str
    tree: str


class Prerequisite(Record):
    pull: str
    head: str | None
    """Null when the pull is unknown."""
    source: Source
    """Where the dependency was declared. If several pulls declare it, the one nearest the top
    counts."""
    quote: str = ""
    """The words, branch or position that declared the dependency."""
    merged: bool
    needed_by: tuple[str, ...] = ()
    """The pulls of this graph that depend on it directly."""


class Change(Record):
    """One file of the own change. A rename is a deletion and an addition."""

    path: str
    status: Literal["added", "modified", "deleted"]
    inside: tuple["Change", ...] = ()
    """The files that differ inside a submodule, or that a `.gitattributes` checks out differently.
    """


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
    """Who allowed this head to run. That is not an approval of the change."""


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
    """The pull's own commits, oldest first."""
    baseline: ComposedCommit | None = None
    candidate: ComposedCommit | None = None
    """Null when no candidate can be composed; a reason says why."""
    changes: tuple[Change, ...] = Field((), alias="changed_files")
    """The files that differ between the baseline and the candidate."""
    change: str | None = None
    """The service's id for the own change. It stays the same after a rebase that leaves the change
    identical."""
    members: tuple[str, ...] = ()
    """The pulls in a merge group."""
    declared: tuple[str, ...] = ()
    """The prerequisites that the pull's description and trusted comments name."""
    prerequisites: tuple[Prerequisite, ...] = ()
    """The resolved graph. Each pull comes after all the pulls that it depends on."""
    layers: tuple[Layer, ...] = ()
    """The own changes that are applied to `base`, in order. The last is this pull's."""
    carried: tuple[str, ...] = ()
    """Open pulls that the branch carries without declaring them."""
    unresolved: bool = Field(False, exclude_if=lambda unresolved: not unresolved)
    """Whether the pull declares a dependency that no known pull meets. If so, it is not ready, and
    the notes say why."""
    outsiders: tuple[Outsider, ...] = ()
    """The layers whose authors lack write access. Nothing runs until each is approved, and then
    only in a sandbox."""
    expectations: tuple[Expectation, ...] = ()
    """What the pull claims in its `Expect:` lines."""
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Reason, ...] = ()


def every_file(changes: Iterable[Change]) -> list[Change]:
    """The changes, including those inside submodules."""
    return [one for change in changes for one in (change, *change.inside)]
