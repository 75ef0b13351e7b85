"""The probe: finds which other pulls a change needs in order to build, and which it does not.

The code is written as if each answer came at once. When an answer is missing, the probe records the
job and stops with ``_WaitingError``. The next walk starts it again from the stored answers.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TypeVar

from stackqual.core.facts import Fault
from stackqual.core.gate_context import fault_reason
from stackqual.core.jobs import ComposeRecipe, FindCandidatesRecipe, Ledger, Recipe
from stackqual.core.observations import Observation
from stackqual.core.preparation import Preparation
from stackqual.core.reasons import Code, Reason
from stackqual.core.records import Record
from stackqual.core.reports import ProbeReport
from stackqual.core.stack import Layer
from stackqual.core.text import command_line, counted, listed, split_name

T = TypeVar("T")
_FEW = 3
"""With at most this many pulls to choose from, every subset of them is tried."""
_MOST_SETS = 200
"""The limit on the sets of pulls to try.

A set that does not apply costs no build, so the limit on builds alone might not end the search.
"""


class Neighbour(Record):
    """Another open pull that the probe may add."""

    pull: str
    layers: tuple[Layer, ...]
    """The pull and those of its prerequisites that the baseline lacks, in order."""
    depth: int
    """How many pulls it needs or carries."""

    @property
    def names(self) -> set[str]:
        return {layer.pull for layer in self.layers}


class FoundCandidates(Record):
    """The result of a ``FindCandidatesRecipe``."""

    hinted: tuple[Neighbour, ...] = ()
    blamed: tuple[str, ...] = ()
    """The pulls that were already tried, and whose own files the log's errors name."""


class _WaitingError(Exception):
    """The probe needs a job that has not finished, or that was abandoned."""

    def __init__(self, fault: Fault | None) -> None:
        self.reason = fault_reason(fault, "The probe") if fault else None


class _OutOfBuildsError(Exception):
    pass


@dataclass
class Probe:
    """The search for one build's prerequisites.

    ``tried`` records each set of pulls that it tried.
    """

    prepare: Preparation
    build: str | None
    """The build that must succeed. With None, it is enough that the change applies."""
    tried: dict[tuple[Layer, ...], ProbeReport] = field(default_factory=dict)
    _trees: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.facts = self.prepare.facts
        self.stack = self.facts.inputs.stack
        self.ledger = Ledger(self.facts, self.prepare.needed_jobs, "probe")

    def missing(self, failure: Observation | None) -> Reason | None:
        """Search for undeclared prerequisites, and return a reason to replace ``build_failed``.

        ``failure`` is the failed build, or None if the change has a conflict.
        """
        try:
            pulls = self._search(failure)
        except _WaitingError as waiting:
            return waiting.reason
        except _OutOfBuildsError:
            if working := [report.added for report in self.tried.values() if report.works]:
                return self._missing_reason(min(working, key=len), minimal=False)
            return Reason(
                code=Code.INCOMPLETE,
                message=f"The pull does not {self._verb} as declared, and the probe used up its "
                f"{counted(self.prepare.policy.probe.builds, 'build')} before it found out why.",
                next_step="Read the build's log. Declare the prerequisites, or raise probe.builds.",
            )
        return self._missing_reason(pulls, minimal=True) if pulls else None

    def unneeded(self) -> Reason | None:
        """Return a note about the declared prerequisites that the pull builds without.

        It leaves out one direct prerequisite at a time, along with the pulls that only that one
        needs.
        """
        below = {layer.pull for layer in self.stack.layers[:-1]}
        needed_by = {p.pull: set(p.needed_by) for p in self.stack.prerequisites if p.pull in below}
        dropped: set[str] = set()
        unneeded: list[str] = []
        try:
            for name in reversed(needed_by):
                if needed_by[name] - dropped != {self.stack.pull}:
                    continue
                without = dropped | {name}
                for lower in reversed(needed_by):
                    if needed_by[lower] <= without:
                        without.add(lower)
                if self._try([], without).works:
                    dropped = without
                    unneeded.insert(0, name)
        except _WaitingError as waiting:
            return waiting.reason
        except _OutOfBuildsError:
            pass
        if not unneeded:
            return None
        return Reason(
            code=Code.UNNEEDED_PREREQUISITES,
            message=f"The pull would also {self._verb} without {listed(unneeded)}.",
            next_step="Drop the declaration, unless the change needs it to behave correctly.",
            pulls=tuple(unneeded),
        )

    @property
    def _verb(self) -> str:
        return "build" if self.build else "apply"

    def _search(self, failure: Observation | None) -> tuple[str, ...]:
        """The fewest pulls that make the change work, or none if no such set is found."""
        pool: dict[str, Neighbour] = {}
        last: ProbeReport | None = None
        # A compiler stops at the first missing header, so each new log may name one more pull.
        while True:
            latest = last or failure
            found = self._find_candidates(latest.log if latest else None, pool)
            new = {n.pull: n for n in found.hinted if n.pull not in pool}
            if not new and self.facts.requests.probe:
                everyone = self._find_candidates(None, pool, everyone=True).hinted
                new = {n.pull: n for n in everyone if n.pull not in pool}
            if not new:
                break
            pool |= new
            if (last := self._try(pool.values())).works:
                return self._shrunk(pool.values())
        if last is None:
            return ()
        unblamed = [n for n in pool.values() if not n.names & set(found.blamed)]
        if 0 < len(unblamed) < len(pool) and self._try(unblamed).works:
            return self._shrunk(unblamed)
        # If adding all of them leaves the failure unchanged, no subset will do better.
        if len(pool) <= _FEW or (failure and last.message != failure.message):
            for subset in _subsets(_in_order(pool.values())):
                if self._try(subset).works:
                    return self._shrunk(subset)
        return ()

    def _shrunk(self, enough: Iterable[Neighbour]) -> tuple[str, ...]:
        return self._try(shrink(_in_order(enough), lambda some: self._try(some).works)).added

    def _find_candidates(
        self, log: str | None, tried: Iterable[str], *, everyone: bool = False
    ) -> FoundCandidates:
        recipe = FindCandidatesRecipe(
            token=self.facts.requests.survey,
            stack=self.stack,
            log=log,
            tried=() if everyone else tuple(sorted(tried)),
            everyone=everyone,
        )
        return FoundCandidates.model_validate(self._observe(recipe).detail)

    def _try(self, added: Iterable[Neighbour], without: Iterable[str] = ()) -> ProbeReport:
        """Try the own change with some pulls added and some prerequisites left out."""
        *below, own = self.stack.layers
        left_out = sorted(without)
        kept = tuple(layer for layer in below if layer.pull not in left_out)
        extra = tuple(dict.fromkeys(layer for n in _in_order(added) for layer in n.layers))
        if (key := kept + extra) not in self.tried:
            if len(self.tried) >= _MOST_SETS:
                raise _OutOfBuildsError
            build = self.prepare.policy.builds[self.build] if self.build else None
            recipe = ComposeRecipe(
                repo=self.stack.repo,
                base=self.stack.base,
                below=kept,
                added=extra,
                own=own,
                elsewhere=self.facts.inputs.elsewhere,
                inputs=build.inputs if build else None,
                skip_checkout=self.prepare.policy.skip_checkout or (),
            )
            composed = self._observe(recipe)
            run = self._built(composed) if composed.ok and build else composed
            self.tried[key] = ProbeReport(
                added=tuple(composed.detail.get("added", [layer.pull for layer in extra])),
                without=tuple(left_out),
                works=run.ok,
                message=run.message or ("builds" if build else "applies"),
                log=run.log,
            )
        return self.tried[key]

    def _built(self, composed: Observation) -> Observation:
        self._trees.add(composed.detail["sources"])
        if len(self._trees) > self.prepare.policy.probe.builds:
            raise _OutOfBuildsError
        made = self.prepare.build(self.build, composed.detail["tree"], composed.detail["sources"])
        if made.run is None:
            raise _WaitingError(made.fault)
        return made.run

    def _observe(self, recipe: Recipe) -> Observation:
        gathered = self.ledger.gather(recipe)
        if not gathered.whole:
            raise _WaitingError(gathered.fault)
        return gathered.whole[0]

    def _missing_reason(self, pulls: Sequence[str], *, minimal: bool) -> Reason:
        caveat = "" if minimal else " The probe ran out of builds, so fewer pulls may be enough."
        return Reason(
            code=Code.MISSING_PREREQUISITES,
            message=f"The pull does not {self._verb} as declared, but does with "
            f"{listed(pulls, 20)} added.{caveat}",
            next_step=self._how_to_declare([split_name(pull)[1] for pull in pulls]),
            pulls=tuple(pulls),
        )

    def _how_to_declare(self, keys: Sequence[str]) -> str:
        if not keys[0].startswith("@"):
            return (
                f"Add this line to the description: `Depends on {', '.join(keys)}`. "
                "`stackqual restack` then writes a clean branch."
            )
        # A local branch has no description. It depends on the branches that it is built on.
        words = ["stackqual", "restack", split_name(self.stack.pull)[1][1:]]
        words += [word for key in keys for word in ("--with", key[1:])]
        command = command_line([*words, "--base", self.stack.target])
        return f"Build the branch on top of {'it' if len(keys) == 1 else 'them'}: `{command}`."


def with_one_remedy(reasons: Sequence[Reason]) -> list[Reason]:
    """Make the audit's next step agree with what the probe found.

    The audit suggests declaring every pull that the branch contains, but the probe may have shown
    that only some of them are needed.
    """
    needed = {pull for r in reasons if r.code is Code.MISSING_PREREQUISITES for pull in r.pulls}

    def agreeing(reason: Reason) -> Reason:
        if not (needed and reason.code is Code.UNDECLARED_COMMITS and reason.pulls):
            return reason
        step = "Add only the missing prerequisites"
        if others := [pull for pull in reason.pulls if pull not in needed]:
            step += f", and leave out the commits of {listed(others)}"
        return reason.model_copy(update={"next_step": f"{step}."})

    return list(map(agreeing, reasons))


def shrink(enough: Sequence[T], works: Callable[[list[T]], bool]) -> list[T]:
    """A minimal subset of ``enough`` that works, found with log n attempts for each member.

    The caller knows that all of ``enough`` works, and that the empty set does not.
    """
    needed: list[T] = []
    rest = list(enough)

    def works_with_first(size: int) -> bool:
        return works(rest[:size] + needed)

    # A second member is likely, so search for it directly. A third is unlikely, so first spend one
    # attempt on ruling it out.
    while rest and not (len(needed) > 1 and works(needed)):
        least = 0 if len(needed) == 1 else 1
        size = bisect_left(range(len(rest)), True, least, key=works_with_first)
        if size == 0:
            break
        needed.insert(0, rest[size - 1])
        rest = rest[: size - 1]
    return needed


def _in_order(neighbours: Iterable[Neighbour]) -> list[Neighbour]:
    """Sort each pull after its prerequisites, so that a prefix never brings in a later pull."""
    return sorted(neighbours, key=lambda n: (n.depth, len(n.pull), n.pull))


def _subsets(pool: Sequence[T]) -> Iterator[list[T]]:
    """Every proper subset, smallest first. One may work if a pull in the pool breaks the build."""
    for size in range(1, len(pool)):
        yield from map(list, combinations(pool, size))
