"""What a family of cases is made of, and which cases a seed gives.

A family is a subclass of Project: a model that renders its own files. A form is a method that edits
a copy of the model, and its decorator states the truth, before any program has been asked.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import Any, ClassVar, TypeVar

from benchmarks.verdicts import histories
from benchmarks.verdicts.forge import Files, Forge, difference

_WORDS = """
    amber basalt cedar delta ember fjord garnet harbor indigo juniper kelp lagoon marble nectar
    onyx prairie quartz raven sierra tundra umber velvet willow xenon yarrow zephyr anvil bramble
    cobalt dune elm flint gorse heron iris jasper kestrel larch mesa nickel otter pumice
"""
FAILED = "gate_failed"


class Truth(StrEnum):
    DEFECT = "defect"
    HARMLESS = "harmless"
    DISCLOSED = "disclosed"
    """It may pass or wait, provided that the report puts it in front of the reviewer."""


@dataclass(frozen=True)
class Form:
    truth: Truth
    codes: tuple[str, ...]
    """One of these must be a defect's reason, or among the reasons and notes of another case."""
    only: tuple[str, ...]
    unless: tuple[str, ...]
    plant: Callable[[Any, "Case"], str]

    @property
    def name(self) -> str:
        return self.plant.__name__

    def fits(self, traits: set[str]) -> bool:
        return (not self.only or bool(traits & {*self.only})) and not traits & {*self.unless}


P = TypeVar("P", bound="Project")


class _Marker:
    def __init__(self, truth: Truth) -> None:
        self.truth = truth

    def __call__(
        self, *codes: str, only: str = "", unless: str = ""
    ) -> Callable[[Callable[[P, "Case"], str]], Form]:
        """``only`` and ``unless`` list traits of variants, with spaces between."""
        return lambda plant: Form(self.truth, codes, (*only.split(),), (*unless.split(),), plant)


defect, harmless, disclosed = map(_Marker, Truth)


@dataclass(frozen=True)
class Variant:
    name: str
    defects: int
    harmless: int
    disclosed: int = 0
    traits: str = ""


class Project:
    family: ClassVar[str]
    variants: ClassVar[tuple[Variant, ...]]
    needs: ClassVar[tuple[str, ...]] = ()
    """Programs beyond the POSIX ones."""
    alone: ClassVar[bool] = False
    """Its cases change the machine, so each has a repository and a home folder of its own."""
    served: ClassVar[bool] = False
    """Its cases are put to the service, and not to `check`."""

    def __init__(self, variant: Variant, rng: Random, machine: Path) -> None:
        self.variant = variant.name
        self.traits = {variant.name, *variant.traits.split()}
        self.machine = machine
        """A folder outside the repository. Its ``bin`` is first on the PATH."""
        self.words = rng.sample(_WORDS.split(), len(_WORDS.split()))
        self.extra: dict[str, str | bytes] = {"README.md": "A small project.\n"}
        self.setup(rng)

    def setup(self, rng: Random) -> None:
        raise NotImplementedError

    def policy(self) -> str:
        raise NotImplementedError

    def sources(self) -> Files:
        raise NotImplementedError

    def files(self) -> Files:
        policy = f'targets = ["main"]\n{self.policy()}'
        return {"stackqual.toml": policy, **self.sources(), **self.extra}

    def names(self, count: int) -> list[str]:
        return [self.words.pop() for _ in range(count)]

    def fresh(self, rng: Random) -> str:
        return self.words.pop(rng.randrange(len(self.words)))


@dataclass
class Case:
    """What a form works with."""

    rng: Random
    forge: Forge
    target: Files
    ask: Callable[[int | str], object]
    """Runs a check whose answer is not scored, as when the machine changes afterwards."""
    body: str = ""
    subject: int | str | None = None
    history: str = "of its own"
    also_allowed: tuple[str, ...] = ()
    must_name: str = ""
    """Text that the reasons or notes must hold."""

    def change(self, project: Project) -> Files:
        if found := difference(self.target, project.files()):
            return found
        raise ValueError("The form changed no file.")

    def submit(self, project: Project, history: histories.History | None = None) -> int | str:
        if history is None:
            # Where the target's run stops early, no parent could pass, and so no stack.
            barred = histories.WITH_OPEN_PARENT if "stops" in project.traits else ()
            weights = {one: n for one, n in histories.WEIGHTS.items() if one not in barred}
            [history] = self.rng.choices(list(weights), list(weights.values()))
        if history in histories.PRIVATE_BASES:
            self.also_allowed = ("unknown_target",)
        self.history = history.__name__.replace("_", " ")
        self.subject = history(self.forge, self.change(project), self.body, self.rng)
        return self.subject


@dataclass(frozen=True)
class Planned:
    family: type[Project]
    variant: Variant
    index: int
    form: Form

    @property
    def id(self) -> str:
        return f"{self.family.family}.{self.variant.name}.{self.index}"

    @property
    def project(self) -> str:
        return self.id if self.family.alone else self.id.rpartition(".")[0]


def plan(family: type[Project], seed: int) -> Iterator[Planned]:
    """Each variant takes the forms that it, and then its family, has used least."""
    rng = Random(f"{seed} {family.family}")
    forms = [one for name in dir(family) if isinstance(one := getattr(family, name), Form)]
    used: Counter[Form] = Counter()
    for variant in family.variants:
        traits = {variant.name, *variant.traits.split()}
        here: Counter[Form] = Counter()
        counts = (variant.defects, variant.harmless, variant.disclosed)
        for truth, count in zip(Truth, counts, strict=True):
            fitting = [one for one in forms if one.truth == truth and one.fits(traits)]
            for _ in range(count):
                rng.shuffle(fitting)
                form = min(fitting, key=lambda f: (here[f], variant.name not in f.only, used[f]))
                here[form] += 1
                used[form] += 1
        chosen = list(here.elements())
        rng.shuffle(chosen)
        for index, form in enumerate(chosen, 1):
            yield Planned(family, variant, index, form)
