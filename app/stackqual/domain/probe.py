"""The probe: which other pulls a change needs in order to build, and which it does not.

It is written as if each answer came at once. A missing one leaves its job wanted and ends the
walk, which starts over from the stored answers when the next result is in.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stackqual.domain.facts import Fault
from stackqual.domain.jobs import ComposeRecipe, Recipe, ScoutRecipe
from stackqual.domain.ledger import Ledger
from stackqual.domain.neighbours import Neighbour, Scouted
from stackqual.domain.observations import Observation
from stackqual.domain.pasting import command_line
from stackqual.domain.preparation import Preparation
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import ProbeReport
from stackqual.domain.search import shrink, subsets
from stackqual.domain.stack import Layer
from stackqual.domain.trial import fault_reason
from stackqual.domain.wording import counted, listed

_FEW = 3
_MOST_TRIES = 200
"""A set that does not even apply costs no build, so the budget alone would not end the search."""


class _WaitingError(Exception):
    def __init__(self, fault: Fault | None) -> None:
        self.reason = fault_reason(fault, "The probe") if fault else None


class _OutOfBuildsError(Exception):
    pass


@dataclass
class Probe:
    prepare: Preparation
    build: str | None
    """With none, it is enough that the change applies."""
    tried: dict[tuple[Layer, ...], ProbeReport] = field(default_factory=dict)
    _trees: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.facts = self.prepare.facts
        self.stack = self.facts.inputs.stack
        self.ledger = Ledger(self.facts, self.prepare.wants, "probe")

    def missing(self, failure: Observation | None) -> Reason | None:
        """What stands in for ``build_failed``, if anything. No failure means a conflict."""
        try:
            pulls = self._search(failure)
        except _WaitingError as waiting:
            return waiting.reason
        except _OutOfBuildsError:
            if working := [report.added for report in self.tried.values() if report.works]:
                return self._found(min(working, key=len), minimal=False)
            return Reason(
                code=Code.INCOMPLETE,
                message=f"It does not {self._verb} as declared, and the probe used up its "
                f"{counted(self.prepare.policy.probe.builds, 'build')} before it could tell why.",
                next_step="Read the build's log; declare what it needs, or raise probe.builds.",
            )
        return self._found(pulls, minimal=True) if pulls else None

    def unneeded(self) -> Reason | None:
        """Leave out each direct prerequisite in turn, with all that only it brings in."""
        below = {layer.pull for layer in self.stack.layers[:-1]}
        needers = {p.pull: set(p.needed_by) for p in self.stack.prerequisites if p.pull in below}
        gone: set[str] = set()
        unneeded: list[str] = []
        try:
            for name in reversed(needers):
                if needers[name] - gone != {self.stack.pull}:
                    continue
                without = gone | {name}
                for lower in reversed(needers):
                    if needers[lower] <= without:
                        without.add(lower)
                if self._try([], without).works:
                    gone = without
                    unneeded.insert(0, name)
        except _WaitingError as waiting:
            return waiting.reason
        except _OutOfBuildsError:
            pass
        if not unneeded:
            return None
        return Reason(
            code=Code.UNNEEDED_PREREQUISITES,
            message=f"It would also {self._verb} without {listed(unneeded)}.",
            next_step="Drop the declaration, unless the change needs it to behave correctly.",
            pulls=tuple(unneeded),
        )

    @property
    def _verb(self) -> str:
        return "build" if self.build else "apply"

    def _search(self, failure: Observation | None) -> tuple[str, ...]:
        pool: dict[str, Neighbour] = {}
        last: ProbeReport | None = None
        # A compiler stops at the first missing header, so each new log may name one more pull.
        while True:
            latest = last or failure
            scouted = self._scout(latest.log if latest else None, pool)
            new = {n.pull: n for n in scouted.hinted if n.pull not in pool}
            if not new and self.facts.requests.probe:
                everyone = self._scout(None, pool, everyone=True).hinted
                new = {n.pull: n for n in everyone if n.pull not in pool}
            if not new:
                break
            pool |= new
            if (last := self._try(pool.values())).works:
                return self._shrunk(pool.values())
        if last is None:
            return ()
        innocent = [n for n in pool.values() if not n.names & set(scouted.blamed)]
        if 0 < len(innocent) < len(pool) and self._try(innocent).works:
            return self._shrunk(innocent)
        # If all of them together fail just as none did, no part of them will do better.
        if len(pool) <= _FEW or (failure and last.message != failure.message):
            for subset in subsets(_in_order(pool.values())):
                if self._try(subset).works:
                    return self._shrunk(subset)
        return ()

    def _shrunk(self, enough: Iterable[Neighbour]) -> tuple[str, ...]:
        return self._try(shrink(_in_order(enough), lambda some: self._try(some).works)).added

    def _scout(self, log: str | None, tried: Iterable[str], *, everyone: bool = False) -> Scouted:
        recipe = ScoutRecipe(
            token=self.facts.requests.survey,
            stack=self.stack,
            log=log,
            tried=() if everyone else tuple(sorted(tried)),
            everyone=everyone,
        )
        return Scouted.model_validate(self._observe(recipe).detail)

    def _try(self, added: Iterable[Neighbour], without: Iterable[str] = ()) -> ProbeReport:
        *below, own = self.stack.layers
        left_out = sorted(without)
        kept = tuple(layer for layer in below if layer.pull not in left_out)
        extra = tuple(dict.fromkeys(layer for n in _in_order(added) for layer in n.layers))
        if (key := kept + extra) not in self.tried:
            if len(self.tried) >= _MOST_TRIES:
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

    def _found(self, pulls: Sequence[str], *, minimal: bool) -> Reason:
        doubt = "" if minimal else " The probe ran out of builds, so fewer may do."
        return Reason(
            code=Code.MISSING_PREREQUISITES,
            message=f"It does not {self._verb} as declared, and does with {listed(pulls, 20)} "
            f"added.{doubt}",
            next_step=self._way_to_declare([split_name(pull)[1] for pull in pulls]),
            pulls=tuple(pulls),
        )

    def _way_to_declare(self, keys: Sequence[str]) -> str:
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


def _in_order(neighbours: Iterable[Neighbour]) -> list[Neighbour]:
    """Each after those that it stands on, so that a shorter list never brings in a later one."""
    return sorted(neighbours, key=lambda n: (n.depth, len(n.pull), n.pull))
