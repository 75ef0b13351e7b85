"""Prepares what a gate needs before it can start: its environment, its builds and its corpus.

A stack with incremental or cached builds is built from the bottom up, so that each layer can reuse
the work of the layer below.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from stackqual.core.builds import (
    Artifacts,
    Build,
    Built,
    CacheScope,
    Checkout,
    Environment,
    Toolchain,
)
from stackqual.core.commands import Command, paths_set_by, programs
from stackqual.core.corpora import Item
from stackqual.core.facts import Facts, Fault, Inputs
from stackqual.core.jobs import (
    CONFIRMED,
    BuildRecipe,
    FingerprintRecipe,
    Ledger,
    ListRecipe,
    NeededJob,
)
from stackqual.core.observations import Observation, Status
from stackqual.core.policy import Gate, Policy
from stackqual.core.policy_fields import Limits
from stackqual.core.reasons import Code
from stackqual.core.records import digest
from stackqual.core.reports import EnvironmentReport
from stackqual.core.text import listed

T = TypeVar("T")
_MOST_SEEDS = 32
"""A job contains its whole chain of seeds, so a longer chain starts again from the target."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    """The state of something that was asked for.

    On success it has a ``value``. If the run failed, it has only ``run``, and if the job was
    abandoned, only ``fault``. With none of the three, the job is still pending.
    """

    value: T | None = None
    run: Observation | None = None
    fault: Fault | None = None

    @property
    def pending(self) -> bool:
        return self.value is None and self.run is None and self.fault is None

    @property
    def failure(self) -> Observation | None:
        return self.run if self.value is None else None


@dataclass(frozen=True)
class _BuildStep:
    """One tree in the sequence of builds that leads to a pull's tree."""

    tree: str
    sources: str
    scope: CacheScope


class Preparation:
    """Asks for environments, builds and corpora, and records the jobs that they still need."""

    def __init__(
        self,
        facts: Facts,
        policy: Policy,
        gates: Mapping[str, Gate],
        needed_jobs: dict[str, NeededJob],
    ) -> None:
        self.facts = facts
        self.policy = policy
        self.gates = gates
        self.needed_jobs = needed_jobs
        self._reports: dict[str, EnvironmentReport] = {}
        self._environments: dict[str, Environment] = {}
        self._finished: dict[tuple[str, _BuildStep], Answer[Built]] = {}
        self._hosts: dict[str, set[str]] = defaultdict(set)

    @property
    def environments(self) -> tuple[EnvironmentReport, ...]:
        """The environments that were asked for and have been fingerprinted."""
        return tuple(
            report.model_copy(update={"hosts": tuple(sorted(self._hosts[id])) or report.hosts})
            for id, report in self._reports.items()
        )

    @property
    def sandboxed(self) -> bool | None:
        """Whether all of those environments are sandboxed, or None if there are none yet."""
        return all(report.sandboxed for report in self._reports.values()) if self._reports else None

    def hosts(self, environment: Environment) -> set[str]:
        """The hosts that produced this environment's results. Ledgers add to the set."""
        return self._hosts[environment.id]

    def environment(self, gate: Gate) -> Answer[Environment]:
        if gate.attested:  # No worker runs this gate, so there is nothing to fingerprint.
            nowhere = self._gate_toolchain(gate)
            return Answer(Environment(toolchain=nowhere, fingerprint="", sandboxed=False))
        return self._fingerprint(self._gate_toolchain(gate))

    def build(self, name: str | None, tree: str, sources: str | None = None) -> Answer[Built]:
        """Ask for a build of ``tree``, after any lower layers whose work it reuses.

        With no ``name``, the tree is used as it is. ``sources`` is the tree cut down to the build's
        ``inputs``, for a tree that the qualification's inputs do not list.
        """
        stack, version = self.facts.inputs.stack, self.facts.inputs.version
        if name is None:
            unbuilt = Checkout(repo=stack.repo, tree=tree, sources=tree, version=version)
            return Answer(Built(checkout=unbuilt))
        build = self.policy.builds[name]
        environment = self._fingerprint(self._build_toolchains[name])
        if environment.value is None:
            return Answer(fault=environment.fault)
        sources = sources or self.facts.inputs.sources.get(name, {}).get(tree, tree)

        def build_tree(tree: str, sources: str, **more: Any) -> Answer[Built]:
            how = {"build": build, "environment": environment.value, "version": version, **more}
            checkout = Checkout(repo=stack.repo, tree=tree, sources=sources, **how)
            return self._build_checkout(name, build, checkout)

        if not (build.incremental or build.caches):
            return build_tree(tree, sources)
        seeds: list[Checkout] = []
        for step in steps_to(self.facts.inputs, name, tree, sources):
            answer = self._finished.get((name, step)) or build_tree(
                step.tree,
                step.sources,
                seed=seeds[-1] if seeds and build.incremental else None,
                cache=step.scope if build.caches else None,
            )
            # If a lower layer has a fault, a build that only uses its cache can continue without
            # it, and just takes longer.
            fault = answer.fault
            if answer.pending or (fault and (build.incremental or fault.code is Code.NO_WORKER)):
                break
            self._finished[name, step] = answer
            if answer.value:
                seeds = [*seeds, answer.value.checkout] if len(seeds) < _MOST_SEEDS else seeds[:1]
        return answer

    def items(self, name: str, worker: tuple[str, ...]) -> Answer[Sequence[Item]]:
        """Ask for the list of a corpus's items."""
        corpus = self.policy.corpora[name]
        on_disk = corpus.paths_on_workers
        recipe = ListRecipe(
            repo=self.facts.inputs.stack.repo,
            corpus=corpus,
            sides=self.facts.inputs.corpora.get(name),
            folders=self.facts.inputs.folders.get(name, ()),
            target=self.facts.inputs.reference_tree if corpus.manifest else None,
            token=self.facts.requests.survey if on_disk else None,
            worker=worker if on_disk else (),
        )
        listing = Ledger(self.facts, self.needed_jobs, f"corpus {name}", recipe.worker).gather(
            recipe
        )
        if not listing.whole:
            return Answer(fault=listing.fault)
        run = listing.whole[-1]
        return Answer(self.facts.evidence.items(run.blobs["items"]) if run.ok else None, run)

    def _build_checkout(self, name: str, build: Build, checkout: Checkout) -> Answer[Built]:
        recipe = BuildRecipe(checkout=checkout)
        ledger = Ledger(self.facts, self.needed_jobs, f"build {name}", build.worker)
        assert checkout.environment is not None
        ledger.hosts = self.hosts(checkout.environment)
        runs = ledger.gather(recipe)
        if runs.whole and not runs.whole[-1].ok:
            # A compile error counts at once. A time-out or a crash may be the machine's fault,
            # so it must happen twice.
            if runs.whole[-1].status is not Status.FAILED:
                runs = ledger.gather(recipe, goal=CONFIRMED)
            if runs.whole and not runs.whole[-1].ok and self.facts.requests.rebuild:
                ledger.rerun = self.facts.requests.rebuild
                runs = ledger.gather(recipe)
        if not runs.whole:
            return Answer(fault=runs.fault)
        run = runs.whole[-1]
        if not run.ok:
            return Answer(run=run)
        artifacts = None
        if build.artifacts:
            artifacts = Artifacts(key=run.detail["artifacts"], manifest=run.blobs["artifacts"])
        return Answer(Built(checkout=checkout, artifacts=artifacts), run)

    def _fingerprint(self, toolchain: Toolchain) -> Answer[Environment]:
        """Ask for the toolchain's environment.

        One job fingerprints all the toolchains that have the same fingerprint commands and labels.
        """
        if known := self._environments.get(toolchain.key):
            return Answer(known)
        alike = {
            other.key: other
            for other in self._toolchains
            if (other.worker, other.fingerprints) == (toolchain.worker, toolchain.fingerprints)
        }
        requests, outsiders = self.facts.requests, self.facts.inputs.stack.outsiders
        retry = next((one for one in reversed(requests.resurveys) if one.toolchain in alike), None)
        recipe = FingerprintRecipe(
            token=requests.survey + (retry.token if retry else ""),
            toolchains=tuple(alike[key] for key in sorted(alike)),
            repo=self.facts.inputs.stack.repo,
            outsiders=bool(outsiders),
        )
        ledger = Ledger(self.facts, self.needed_jobs, "environment", toolchain.worker)
        ledger.pinned = retry.worker if retry else None
        gathered = ledger.gather(recipe)
        if not gathered.whole:
            return Answer(fault=gathered.fault)
        found = gathered.whole[0].detail
        report = EnvironmentReport.model_validate(found["reports"][toolchain.key])
        self._reports[report.id] = report
        if not report.sandboxed and outsiders:
            message = (
                f"the code of {listed([outsider.pull for outsider in outsiders])} is from outside "
                "the team and runs only in a sandbox, but the worker is not sandboxed"
            )
            return Answer(
                fault=Fault(message=": ".join(filter(None, [message, report.unsandboxed_because])))
            )
        environment = self._environments[toolchain.key] = Environment(
            toolchain=toolchain,
            fingerprint=found[toolchain.key],
            sandboxed=report.sandboxed,
            found=tuple(tool.name for tool in report.tools),
        )
        return Answer(environment)

    @cached_property
    def _toolchains(self) -> list[Toolchain]:
        """The toolchains of all the gates that workers run, and of their builds."""
        names = {self.policy.build_of(gate) for gate in self.gates.values()}
        gates = (gate for gate in self.gates.values() if not gate.attested)
        builds = (self._build_toolchains[name] for name in names if name)
        return [*builds, *map(self._gate_toolchain, gates)]

    @cached_property
    def _build_toolchains(self) -> dict[str, Toolchain]:
        return {name: _toolchain(build, [build.run]) for name, build in self.policy.builds.items()}

    def _gate_toolchain(self, gate: Gate) -> Toolchain:
        name = self.policy.build_of(gate)
        return _toolchain(gate, gate.commands.values(), self.policy.builds[name] if name else None)


def steps_to(inputs: Inputs, build: str, tree: str, sources: str) -> list[_BuildStep]:
    """The builds in order: the target, each layer that changes the sources, and then ``tree``."""
    cut_down = inputs.sources.get(build, {})
    steps: dict[str, _BuildStep] = {}
    for depth, layer in enumerate((inputs.base_tree, *inputs.layer_trees)):
        if layer is not None and (layer_sources := cut_down.get(layer, layer)) not in steps:
            if layer_sources == sources:
                return [*steps.values(), _BuildStep(tree, sources, _scope(inputs, depth))]
            steps[layer_sources] = _BuildStep(layer, layer_sources, _scope(inputs, depth))
    # A probe's tree may add pulls or lack some of these, so it starts from the target.
    full = _scope(inputs, len(inputs.stack.layers) + 1)
    unsaved = CacheScope(target=full.target, pulls=full.pulls, tips=full.pulls, kept=False)
    return [next(iter(steps.values())), _BuildStep(tree, sources, unsaved)]


def _scope(inputs: Inputs, depth: int) -> CacheScope:
    """The cache scope at a depth of the stack.

    Depth 0 is the target, depth 1 adds other repositories, and each further depth adds a layer.
    """
    stack = inputs.stack
    others = [digest(inputs.elsewhere)] if depth and inputs.elsewhere else []
    pulls = [layer.pull for layer in stack.layers[: max(depth - 1, 0)]]
    applied = set(pulls)
    needed = {one.pull for one in stack.prerequisites if not applied.isdisjoint(one.needed_by)}
    tips = [pull for pull in pulls if pull not in needed]
    return CacheScope(target=stack.target, pulls=(*others, *pulls), tips=(*others, *tips))


def _toolchain(
    limits: Limits, commands: Iterable[Command], build: Build | None = None
) -> Toolchain:
    """The toolchain of a build, or of a gate that runs on ``build``."""
    of_build = build.fingerprint if build else None
    commands = [*commands]
    names = sorted({name for command in commands for name in programs(command)})
    return Toolchain(
        fingerprints=tuple(filter(None, [of_build, limits.fingerprint])),
        programs=tuple(names),
        inline=tuple(sorted({pair for command in commands for pair in paths_set_by(command)})),
        env=limits.env,
        worker=limits.worker,
        network=limits.network,
        borrowed=bool(build and of_build and set(build.worker) != set(limits.worker)),
    )
