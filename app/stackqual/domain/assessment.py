"""Takes a qualification's gates through their builds and stages, as far as the evidence goes."""

from collections.abc import Iterator
from typing import Literal

from stackqual.domain.builds import Built
from stackqual.domain.facts import Facts
from stackqual.domain.gate import Gate
from stackqual.domain.joins import against_the_target, rests_on_a_join
from stackqual.domain.ledger import Want
from stackqual.domain.observations import Observation, Status
from stackqual.domain.policy import Policy, touches
from stackqual.domain.preparation import Answer, Preparation
from stackqual.domain.reasons import FAILING, Code, Reason
from stackqual.domain.reports import BuildReport, Outcome
from stackqual.domain.stack import Composed
from stackqual.domain.trial import Result, fault_reason, faulted, inconclusive, trial_of
from stackqual.domain.waivers import must_pass, without_gate, without_items
from stackqual.domain.wording import listed, on_both_sides

Side = Literal["base", "baseline", "candidate"]


class Assessment:
    def __init__(
        self, facts: Facts, policy: Policy, baseline: Composed, candidate: Composed
    ) -> None:
        self.facts = facts
        self.policy = policy
        self.stack = facts.inputs.stack
        self.trees: dict[Side, str] = {
            "base": facts.inputs.reference_tree,
            "baseline": facts.inputs.checked_out(baseline.tree),
            "candidate": facts.inputs.checked_out(candidate.tree),
        }
        self.gates = policy.gates_for(self.stack.changes)
        self.wants: dict[str, Want] = {}
        self.prepare = Preparation(facts, policy, self.gates, self.wants)
        self.builds: dict[tuple[str | None, Side], Answer[Built]] = {}
        self.results: dict[str, Result] = {}
        self.runs: dict[str, int] = {}
        self.waived = {waiver.gate for waiver in facts.reviewed.waivers if not waiver.items}

        for name, gate in self.gates.items():
            if gate.stage == "focused":
                self.results[name] = self._result(name, gate)
        hold = self._hold()
        for name, gate in self.gates.items():
            if gate.stage == "full":
                # Holding a gate saves work, and a lab's result costs none.
                held = None if gate.attested else self._main_build_hold(gate) or hold
                self.results[name] = held or self._result(name, gate)

    def build_reports(self) -> list[BuildReport]:
        return [
            BuildReport(
                name=name,
                side=side,
                status=run.status,
                message=run.message,
                log=run.log,
                artifacts=run.detail.get("artifacts"),
            )
            if (run := made.run)
            else BuildReport(name=name, side=side, status=None)
            for (name, side), made in self.builds.items()
            if name is not None
        ]

    def broken_builds(self) -> Iterator[tuple[str, Observation, Reason]]:
        """The builds that a required gate needs and that only the candidate fails."""
        needed = {self.policy.build_of(gate) for gate in self.gates.values() if gate.required}
        for (name, side), made in self.builds.items():
            broken = made.failure if side == "candidate" and name in needed else None
            if name and broken and self.builds[name, "baseline"].value:
                yield name, broken, _build_failed(name, broken)

    def builds_well(self) -> bool:
        return all(made.value for (_, side), made in self.builds.items() if side == "candidate")

    def _hold(self) -> Result | None:
        """What keeps the full gates from starting."""
        if self.stack.reasons:
            codes = listed(dict.fromkeys(r.code.replace("_", " ") for r in self.stack.reasons))
            return Result(Outcome.NOT_RUN, f"Held by the audit: {codes}.")
        focused = {name: got for name, got in self.results.items() if self.gates[name].required}
        if failed := [n for n, got in focused.items() if {r.code for r in got.reasons} & FAILING]:
            return Result(Outcome.NOT_RUN, f"Held by {listed(failed)}, which did not pass.")
        if waiting := [name for name, got in focused.items() if got.outcome.pending]:
            return Result(Outcome.QUEUED, f"Waiting for {listed(waiting)}.")
        return None

    def _main_build_hold(self, gate: Gate) -> Result | None:
        """Whether the pull builds is wanted even while its full gates are held.

        Further builds, such as a sanitizer's, wait with their gates.
        """
        main = self.policy.main_build(self.gates.values())
        return self._build_hold(main) if self.policy.build_of(gate) == main else None

    def _result(self, name: str, gate: Gate) -> Result:
        """A waived gate runs only if the verdict needs it; otherwise it shows what is known."""
        if name not in self.waived:
            return self._unstarted(name, gate) or self._started(name, gate)
        if held := self._build_hold(self.policy.build_of(gate)):
            return held
        result = self._unstarted(name, gate)
        if result is None and self._is_needed(name, gate):
            result = self._started(name, gate)
        result = result or self._known(name, gate) or Result(Outcome.NOT_RUN, "Not waited for.")
        return without_gate(name, gate, result)

    def _is_needed(self, name: str, gate: Gate) -> bool:
        """Whether the verdict may turn on this gate's result, though it is waived."""
        demands = [one for one in self.policy.require if touches(self.stack.changes, one.paths)]
        return (
            bool(must_pass(gate) or self.stack.expectations)
            or any(one.names(name, gate) for one in demands)
            or all(n in self.waived or not other.required for n, other in self.gates.items())
        )

    def _started(self, name: str, gate: Gate) -> Result:
        """Assess it, unless a blocking finding holds a gate with ``start = "ready"``."""
        requests = self.facts.requests
        free = gate.attested or name in requests.started or name in requests.begun
        found = any(finding.number for finding in self.facts.reviewed.blocking)
        if free or gate.start != "ready" or not found:
            return self._assess(name, gate)
        waiting = Result(Outcome.NOT_RUN, "It waits until no P0 or P1 finding is open.")
        return self._main_build_hold(gate) or self._known(name, gate) or waiting

    def _known(self, name: str, gate: Gate) -> Result | None:
        """The gate's result, if that takes no more than a look at the workers and the corpus."""
        wanted, builds = set(self.wants), dict(self.builds)
        if not (result := self._assess(name, gate)).outcome.pending:
            return result
        for digest in self.wants.keys() - wanted:
            if self.wants[digest].job.recipe.action not in ("survey", "list", "restore"):
                del self.wants[digest]
        self.builds = builds
        self.runs.pop(name, None)
        return None

    def _unstarted(self, name: str, gate: Gate) -> Result | None:
        if name in self.facts.requests.started or gate.start == "auto" or gate.attested:
            return None
        if gate.start == "ready" and not self.stack.draft:
            return None
        why, step = {
            "ready": ("waits until the pull is no longer a draft", "Mark the pull as ready."),
            "manual": (
                "starts only by hand",
                f"Start it with --start {name}, in the API, or with `/stackqual run-full`.",
            ),
        }[gate.start]
        reason = Reason(
            code=Code.INCOMPLETE, message=f"Gate {name} {why}.", next_step=step, gate=name
        )
        return Result(Outcome.NOT_RUN, f"It {why}.", [reason])

    def _build(self, name: str | None, side: Side) -> Answer[Built]:
        if (name, side) not in self.builds:
            self.builds[name, side] = self.prepare.build(name, self.trees[side])
        return self.builds[name, side]

    def _build_hold(self, name: str | None) -> Result | None:
        baseline, candidate = self._build(name, "baseline"), self._build(name, "candidate")
        if baseline.pending or candidate.pending:
            return Result(Outcome.QUEUED, f"Waiting for build {name}.")
        if fault := candidate.fault or baseline.fault:
            reason = fault_reason(fault, f"Build {name}")
            return Result(Outcome.NOT_RUN, f"Build {name} could not run.", [reason])
        if not candidate.failure:
            return None
        if baseline.failure:
            why = on_both_sides(baseline.failure.message, candidate.failure.message)
            reason = Reason(
                code=Code.BASELINE_BROKEN,
                message=f"Build {name} fails on both sides: {why}",
                next_step="Repair the target or the prerequisites, or the build in the policy.",
            )
        else:
            reason = _build_failed(name, candidate.failure)
        return Result(Outcome.NOT_RUN, f"Held by build {name}, which failed.", [reason])

    def _assess(self, name: str, gate: Gate) -> Result:
        build = self.policy.build_of(gate)
        environment = self.prepare.environment(gate)
        base = self._build(build, "base") if gate.needs_base else None
        corpus = self.prepare.items(gate.corpus_name, gate.worker) if gate.corpus_name else None
        if held := self._build_hold(build):
            return held
        answers = [answer for answer in (environment, base, corpus) if answer]
        if any(answer.pending for answer in answers):
            return Result(Outcome.QUEUED, "Preparing.")
        if faults := [answer.fault for answer in answers if answer.fault]:
            return faulted(name, faults[0])
        if base and base.failure:
            message = f"Gate {name} needs the target, which does not build: {base.failure.message}"
            return _stopped(name, Code.BASELINE_BROKEN, message, "Repair the target's build.")
        if corpus and corpus.failure and corpus.failure.status is Status.WRONG:
            message = f"Gate {name} was not run: {corpus.failure.message}"
            step = (
                "Restore the items, or correct the manifest."
                if self.policy.corpora[gate.corpus_name or ""].manifest
                else "Restore the items. If they were taken out on purpose, list them as `removed` "
                f"in [corpora.{gate.corpus_name}]."
            )
            return _stopped(name, Code.EVIDENCE_MISSING, message, step)
        if corpus and corpus.failure:
            step = f"Check path and glob in [corpora.{gate.corpus_name}]."
            message = f"Gate {name} has nothing to run on: {corpus.failure.message}"
            return _stopped(name, Code.NO_EVIDENCE, message, step)

        trial = trial_of(self.prepare, name)
        assert trial is not None
        if rests_on_a_join(trial, result := gate.assess(trial)):
            target = self.prepare.build(build, self.facts.inputs.base_tree)
            result = against_the_target(trial, result, target)
        self.runs[name] = trial.ledger.asked
        return without_items(result)


def _build_failed(name: str | None, failure: Observation) -> Reason:
    return Reason(
        code=Code.BUILD_FAILED,
        message=f"Build {name} breaks with this change: {failure.message}",
        next_step="Read the build's log, mend the change and push.",
    )


def _stopped(name: str, code: Code, message: str, next_step: str) -> Result:
    return inconclusive(Reason(code=code, message=message, next_step=next_step, gate=name))
