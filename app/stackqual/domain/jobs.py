"""Jobs: immutable specs, named by their digests and shared by all who want them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import Field

from stackqual.domain.builds import Artifacts, Checkout, Environment, Toolchain
from stackqual.domain.corpora import Corpus, Item, Sides
from stackqual.domain.observations import Attempts
from stackqual.domain.old_tests.records import RestoreRecipe
from stackqual.domain.records import Record, digest
from stackqual.domain.stack import Layer, Stack

Role = Literal["run", "reference"]


class _KeyedOnAll(Record):
    @cached_property
    def key(self) -> str:
        return digest(self)


class SurveyRecipe(_KeyedOnAll):
    """Fingerprint a worker's environment. The token keeps an old answer from being reused."""

    action: Literal["survey"] = "survey"
    token: str
    toolchains: tuple[Toolchain, ...]
    repo: str = ""
    outsiders: bool = False
    """It goes to a worker with a sandbox, and so shares no answer with one that need not."""


class ListRecipe(_KeyedOnAll):
    """List a corpus: from its folder in each side's tree, or afresh from disk."""

    action: Literal["list"] = "list"
    repo: str
    corpus: Corpus
    sides: Sides | None = Field(None, exclude_if=lambda sides: sides is None)
    folders: tuple[str, ...] = ()
    """What a qualification that 0.1.0 stored has in place of ``sides``."""
    target: str | None = None
    """The target's tree, for a corpus with a manifest."""
    token: str | None = None
    worker: tuple[str, ...] = ()


class BuildRecipe(Record):
    action: Literal["build"] = "build"
    checkout: Checkout

    @property
    def key(self) -> str:
        return self.checkout.build_key


class GateRecipe(Record):
    """Run a gate on one side, in one matrix cell."""

    action: Literal["gate"] = "gate"
    settings: dict[str, Any]
    keyed: dict[str, Any]
    """The settings that can change what these runs show."""
    role: Role = "run"
    repo: str
    tree: Checkout | Artifacts
    base: Checkout | None
    environment: Environment
    cell: dict[str, str] = Field(default_factory=dict)
    changed: tuple[str, ...] = ()
    rival: Checkout | None = None
    """The other side, for runs that take turns with it."""
    given: dict[str, Any] = Field(default_factory=dict)
    """Whatever else the gate's kind tells its runs."""

    @cached_property
    def key(self) -> str:
        trees = [side and side.key for side in (self.tree, self.base, self.rival)]
        told = self.cell, self.changed, self.given
        return digest(self.role, self.keyed, self.repo, trees, self.environment, told)


class ScoutRecipe(_KeyedOnAll):
    """Find the open pulls that a log or the branch hints at, or all that could be tried."""

    action: Literal["scout"] = "scout"
    token: str
    stack: Stack
    log: str | None
    tried: tuple[str, ...]
    everyone: bool


class ComposeRecipe(_KeyedOnAll):
    """Compose the own change on other layers than those declared."""

    action: Literal["compose"] = "compose"
    repo: str
    base: str
    below: tuple[Layer, ...]
    added: tuple[Layer, ...]
    own: Layer
    elsewhere: dict[str, str]
    inputs: tuple[str, ...] | None
    skip_checkout: tuple[str, ...] = Field((), exclude_if=lambda skip: not skip)


Recipe = Annotated[
    SurveyRecipe
    | ListRecipe
    | BuildRecipe
    | GateRecipe
    | ScoutRecipe
    | ComposeRecipe
    | RestoreRecipe,
    Field(discriminator="action"),
]


@dataclass(frozen=True, slots=True)
class Task:
    """One thing to observe under a recipe."""

    key: str
    item: Item | None = None
    blobs: Mapping[str, str] = field(default_factory=dict)
    """Files from an earlier step that the run needs. The key covers them."""


WHOLE = Task("00")
"""The only task of a recipe that has no items."""


class Goal(Record):
    """When an item has been run often enough."""

    attempts: int = 1
    rerun: str | None = None

    def next_attempt(self, known: Attempts) -> int | None:
        """The number of the attempt still wanted. A gap in the numbers is wanted too."""
        enough = len(known) >= self.attempts and max(known) == len(known)
        if enough and (self.rerun is None or any(o.rerun == self.rerun for o in known.values())):
            return None
        return next(number for number in count(1) if number not in known)


class Job(Record):
    """Lists its whole shard, done or not, so that its name holds still as results arrive."""

    recipe: Recipe
    tasks: tuple[Task, ...]
    shard: int
    goal: Goal
    worker: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        return digest(self.recipe.key, [task.key for task in self.tasks], self.goal, self.worker)

    @property
    def environment(self) -> Environment | None:
        """The one that a worker must verify before it runs any task."""
        if isinstance(self.recipe, BuildRecipe):
            return self.recipe.checkout.environment
        return self.recipe.environment if isinstance(self.recipe, GateRecipe) else None

    @property
    def lane(self) -> str:
        """Jobs of one lane may share tasks, so they run in turn and the later ones skip those."""
        return f"{self.recipe.key}/{self.shard}"
