"""What must be known before a gate can start: the environment, the builds and the corpus."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from stackqual.domain.build_order import Step, steps_to
from stackqual.domain.builds import Artifacts, Build, Built, Checkout, Environment, Toolchain
from stackqual.domain.commands import Command, paths_set_by, programs
from stackqual.domain.corpora import Item
from stackqual.domain.facts import Facts, Fault
from stackqual.domain.fields import Limits
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import BuildRecipe, ListRecipe, SurveyRecipe
from stackqual.domain.ledger import CONFIRMED, Ledger, Want
from stackqual.domain.observations import Observation, Status
from stackqual.domain.policy import Policy
from stackqual.domain.reasons import Code
from stackqual.domain.reports import EnvironmentReport
from stackqual.domain.wording import listed

T = TypeVar("T")
_MOST_SEEDS = 32
"""A job holds its whole chain of seeds, so a deeper stack starts from the target again."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    """A value; or a run that failed to give one; or a fault; or, with none of them, not yet."""

    value: T | None = None
    run: Observation | None = None
    fault: Fault | None = None

    @property
    def pending(self) -> bool:
        return self.value is None and self.run is None and self.fault is None

    @property
    def failure(self) -> Observation | None:
        return self.run if self.value is None else None


class Preparation:
    def __init__(
        self, facts: Facts, policy: Policy, gates: Mapping[str, Gate], wants: dict[str, Want]
    ) -> None:
        self.facts = facts
        self.policy = policy
        self.gates = gates
        self.wants = wants
        self._surveyed: dict[str, EnvironmentReport] = {}
        self._finished: dict[tuple[str, Step], Answer[Built]] = {}
        self._hosts: dict[str, set[str]] = defaultdict(set)

    @property
    def environments(self) -> tuple[EnvironmentReport, ...]:
        """The environments that were asked about and have been surveyed."""
        return tuple(
            seen.model_copy(update={"hosts": tuple(sorted(self._hosts[id])) or seen.hosts})
            for id, seen in self._surveyed.items()
        )

    @property
    def sandboxed(self) -> bool | None:
        return all(seen.sandboxed for seen in self._surveyed.values()) if self._surveyed else None

    def hosts(self, environment: Environment) -> set[str]:
        """Where this environment's results came from. Ledgers add to the set."""
        return self._hosts[environment.id]

    def environment(self, gate: Gate) -> Answer[Environment]:
        if gate.attested:  # It runs nowhere.
            nowhere = self._gate_toolchain(gate)
            return Answer(Environment(toolchain=nowhere, fingerprint="", sandboxed=False))
        return self._survey(self._gate_toolchain(gate))

    def build(self, name: str | None, tree: str, sources: str | None = None) -> Answer[Built]:
        stack, version = self.facts.inputs.stack, self.facts.inputs.version
        if name is None:
            unbuilt = Checkout(repo=stack.repo, tree=tree, sources=tree, version=version)
            return Answer(Built(checkout=unbuilt))
        build = self.policy.builds[name]
        environment = self._survey(_build_toolchain(build))
        if environment.value is None:
            return Answer(fault=environment.fault)
        sources = sources or self.facts.inputs.sources.get(name, {}).get(tree, tree)

        def made(tree: str, sources: str, **more: Any) -> Answer[Built]:
            how = {"build": build, "environment": environment.value, "version": version, **more}
            checkout = Checkout(repo=stack.repo, tree=tree, sources=sources, **how)
            return self._made(name, build, checkout)

        if not (build.incremental or build.caches):
            return made(tree, sources)
        seeds: list[Checkout] = []
        for step in steps_to(self.facts.inputs, name, tree, sources):
            answer = self._finished.get((name, step)) or made(
                step.tree,
                step.sources,
                seed=seeds[-1] if seeds and build.incremental else None,
                cache=step.scope if build.caches else None,
            )
            # Without the cache of a layer below, a build only takes longer.
            fault = answer.fault
            if answer.pending or (fault and (build.incremental or fault.code is Code.NO_WORKER)):
                break
            self._finished[name, step] = answer
            if answer.value:
                seeds = [*seeds, answer.value.checkout] if len(seeds) < _MOST_SEEDS else seeds[:1]
        return answer

    def items(self, name: str, worker: tuple[str, ...]) -> Answer[Sequence[Item]]:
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
        listing = Ledger(self.facts, self.wants, f"corpus {name}", recipe.worker).gather(recipe)
        if not listing.whole:
            return Answer(fault=listing.fault)
        run = listing.whole[-1]
        return Answer(self.facts.evidence.items(run.blobs["items"]) if run.ok else None, run)

    def _made(self, name: str, build: Build, checkout: Checkout) -> Answer[Built]:
        recipe = BuildRecipe(checkout=checkout)
        ledger = Ledger(self.facts, self.wants, f"build {name}", build.worker)
        assert checkout.environment is not None
        ledger.hosts = self.hosts(checkout.environment)
        made = ledger.gather(recipe)
        if made.whole and not made.whole[-1].ok:
            # A compile error is taken at its word; a time-out or a crash may be the machine's.
            if made.whole[-1].status is not Status.FAILED:
                made = ledger.gather(recipe, goal=CONFIRMED)
            if made.whole and not made.whole[-1].ok and self.facts.requests.rebuild:
                ledger.rerun = self.facts.requests.rebuild
                made = ledger.gather(recipe)
        if not made.whole:
            return Answer(fault=made.fault)
        run = made.whole[-1]
        if not run.ok:
            return Answer(run=run)
        artifacts = None
        if build.artifacts:
            artifacts = Artifacts(key=run.detail["artifacts"], manifest=run.blobs["artifacts"])
        return Answer(Built(checkout=checkout, artifacts=artifacts), run)

    def _survey(self, toolchain: Toolchain) -> Answer[Environment]:
        """One job looks at every toolchain that shares a fingerprint command and a worker."""
        builds = {self.policy.build_of(gate) for gate in self.gates.values()}
        every = [_build_toolchain(self.policy.builds[name]) for name in builds if name]
        every += (self._gate_toolchain(gate) for gate in self.gates.values() if not gate.attested)
        alike = {
            other.key: other
            for other in every
            if (other.worker, other.fingerprints) == (toolchain.worker, toolchain.fingerprints)
        }
        requests, outsiders = self.facts.requests, self.facts.inputs.stack.outsiders
        anew = next((one for one in reversed(requests.resurveys) if one.toolchain in alike), None)
        recipe = SurveyRecipe(
            token=requests.survey + (anew.token if anew else ""),
            toolchains=tuple(alike[key] for key in sorted(alike)),
            repo=self.facts.inputs.stack.repo,
            outsiders=bool(outsiders),
        )
        ledger = Ledger(self.facts, self.wants, "environment", toolchain.worker)
        ledger.pinned = anew.worker if anew else None
        survey = ledger.gather(recipe)
        if not survey.whole:
            return Answer(fault=survey.fault)
        found = survey.whole[0].detail
        seen = EnvironmentReport.model_validate(found["reports"][toolchain.key])
        self._surveyed[seen.id] = seen
        if not seen.sandboxed and outsiders:
            message = (
                f"the code of {listed([outsider.pull for outsider in outsiders])} is from outside "
                "the team and runs only in a sandbox, but the worker is not sandboxed"
            )
            return Answer(
                fault=Fault(message=": ".join(filter(None, [message, seen.unsandboxed_because])))
            )
        return Answer(
            Environment(
                toolchain=toolchain,
                fingerprint=found[toolchain.key],
                sandboxed=seen.sandboxed,
                found=tuple(tool.name for tool in seen.tools),
            )
        )

    def _gate_toolchain(self, gate: Gate) -> Toolchain:
        name = self.policy.build_of(gate)
        return _toolchain(gate, gate.commands.values(), self.policy.builds[name] if name else None)


def _build_toolchain(build: Build) -> Toolchain:
    return _toolchain(build, [build.run], None)


def _toolchain(limits: Limits, commands: Iterable[Command], build: Build | None) -> Toolchain:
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
