"""The base classes of gate kinds: what a kind must supply, and what it may."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Self

from pydantic import model_validator

from stackqual.core.commands import Command, check_placeholders
from stackqual.core.corpora import Item
from stackqual.core.gate_context import AssessableGate, GateContext
from stackqual.core.jobs import WHOLE, GateRecipe, Task
from stackqual.core.observations import Observation
from stackqual.core.policy import Gate
from stackqual.core.policy_fields import Regex, Run
from stackqual.core.references import ItemResults, Place
from stackqual.core.reports import GateReport, ItemReport
from stackqual.core.stack import Change
from stackqual.gates.task import TaskContext


@dataclass(frozen=True)
class KindDescription:
    """The words that pages and reports use for a kind."""

    title: str
    pass_shows: str
    """What a pass shows. Gates compare with the baseline, so claim only that nothing is worse."""
    covers: str | None = None
    """The subject that the kind checks, such as "performance". Set it only if readers should be
    told when the policy has no gate for that subject.
    """
    does_not_show: Mapping[str, str] = field(default_factory=dict)
    """Conclusions that a reader might wrongly draw from a pass. Each is keyed by the subject of the
    gate that would really show it.
    """
    changed: str = "different from the baseline, but not a failure"
    """What it means when an item of this kind is ``changed``."""
    items_are_lines: bool = False
    """Whether items are named ``file:line``, so that a reason can link to the diff."""
    stylesheet: str | None = None
    """A static file that the kind's templates need."""


@dataclass(frozen=True)
class DeferredRun:
    """A run whose last check is deferred, because that check is far cheaper in a batch."""

    observation: Observation
    files: dict[str, Path]
    """The files to check. The worker moves them out of the task's scratch folder, so that they last
    until ``GateKind.review``.
    """


class Showed(StrEnum):
    """What all stored attempts together showed about one test or item."""

    OK = "ok"
    FAILS = "fails"
    UNSTEADY = "unsteady"
    NOTHING = "nothing"

    @classmethod
    def by(cls, runs: Sequence[Observation]) -> "Showed":
        outcomes = {run.ok for run in runs}
        if len(outcomes) != 1:
            return cls.UNSTEADY if outcomes else cls.NOTHING
        return cls.OK if True in outcomes else cls.FAILS


@dataclass
class NamedTest:
    """The test or item that a person named, as in a repair, and what the gates resolved it to.

    A gate resolves the name in the first revision that has it, and records the answer here, so
    that the name means the same test in every other revision.
    """

    name: str
    items: dict[str, Item] = field(default_factory=dict)
    """The corpus item, by the name of the gate that has it."""
    tests: dict[str, str] = field(default_factory=dict)
    """The test's full name, by the name of the gate that has it."""
    files: set[str] = field(default_factory=set)
    """The files that contain it."""


@dataclass(frozen=True)
class ChangedTestFiles:
    """The changed files that may alter a test. The first three fields are a ``RestoreRecipe``'s."""

    tests: tuple[str, ...]
    mixed: tuple[str, ...]
    command: str
    of_other_tests: frozenset[str] = frozenset()
    """Files that are known to contain only other tests."""


class GateKind(AssessableGate):
    """The base class of every kind.

    A kind sets ``about``, and implements ``execute`` and ``assess``. Its class docstring and the
    docstrings of its fields are published in the policy's schema.

    Most kinds start from a subclass: ``RunningGate`` has a command, ``command.CommandGate`` also
    judges it, and ``items.ItemGate`` runs it on each item of a corpus.
    """

    about: ClassVar[KindDescription]
    unused_keys: ClassVar[frozenset[str]] = frozenset()
    """Inherited keys that would have no effect on this kind. A policy may not set them."""

    @classmethod
    def policy_keys(cls) -> list[str]:
        """The keys that a policy may set on a gate of this kind."""
        keys = (field.alias or name for name, field in cls.model_fields.items())
        return [key for key in keys if key not in cls.unused_keys]

    @classmethod
    def coverage(cls, report: GateReport) -> str:
        """The sentence at the top of the gate's page."""
        return report.summary

    @classmethod
    def cell_notes(cls, report: GateReport) -> dict[str, str]:
        """Short notes to show in the cells of the gate's matrix, by cell name."""
        return {}

    def carry_out(
        self, recipe: GateRecipe, task: Task, context: TaskContext
    ) -> Observation | DeferredRun:
        """What a worker calls for each task. A base class may handle some roles itself."""
        return self.execute(recipe, task, context)

    @abstractmethod
    def execute(
        self, recipe: GateRecipe, task: Task, context: TaskContext
    ) -> Observation | DeferredRun:
        """Run one task on one side, and return what was observed.

        Raise ``MachineFaultError`` if the machine, and not the change, is to blame for a failure.
        """

    def review(
        self, recipe: GateRecipe, deferred: Sequence[DeferredRun], context: TaskContext
    ) -> list[Observation]:
        """Finish checking the runs that ``execute`` deferred, and return them in the same order."""
        return [run.observation for run in deferred]

    # The remaining methods read stored evidence after the gate was judged. They request no runs.

    def item_results(
        self, context: GateContext, report: GateReport, listed: Mapping[Place, ItemReport]
    ) -> ItemResults | None:
        """The candidate's result for every item or test, or None if the kind has neither.

        ``listed`` has the items that the report lists, with the attempts that counted. Every
        other item behaved alike in all attempts that counted, so its first attempt is its result.
        """
        return None

    def look_up(self, context: GateContext, named: NamedTest) -> Iterator[tuple[str, Showed]]:
        """Yield each cell's name, and what the candidate showed there of a named test or item."""
        return iter(())

    def changed_test_files(
        self, context: GateContext, changes: Sequence[Change], test: str | None
    ) -> ChangedTestFiles | None:
        """The files among ``changes`` that may alter ``test``, or any test if none is named.

        None if an edited test cannot be mistaken for the original, as with a corpus item.
        """
        return None

    def old_version_passed(self, report: GateReport, test: str) -> bool:
        """Whether the report shows that the test's baseline version passes on the candidate."""
        return False


class RunningGate(GateKind):
    """A kind that runs a command from the policy."""

    offers: ClassVar[tuple[str, ...]] = ("tree", "base")
    """The placeholders that the kind's commands may use."""

    run: Run
    """The command to run: a list of arguments, or a string for `sh -c`."""
    fail_on: Regex | None = None
    """A regex. If the command's output matches it, the run fails even if it exits 0."""

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        for key, command in self.commands.items():
            check_placeholders(command, self.offered_to(key), key)
        return self

    def offered_to(self, key: str) -> tuple[str, ...]:
        """The placeholders that the command under this policy key may use."""
        return self.offers

    @property
    def commands(self) -> dict[str, Command]:
        return {"run": self.run}


def as_kind(gate: Gate) -> GateKind:
    """Narrow the type of a policy's gate. Every gate that is read from a policy has a kind."""
    assert isinstance(gate, GateKind)
    return gate


def stored_runs(
    context: GateContext, recipe: GateRecipe, task: str = WHOLE.key
) -> list[Observation]:
    """The stored attempts of one task, in order. Unlike ``Ledger.gather``, this requests none."""
    attempts = context.ledger.facts.evidence.observations(recipe.key).get(task, {})
    return [attempts[number] for number in sorted(attempts)]
