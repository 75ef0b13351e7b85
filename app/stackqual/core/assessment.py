"""Takes a qualification's gates through their builds and stages, as far as the evidence goes.

This module decides whether each gate may start, and what a waiver does to its result. The gate's
own ``assess`` decides what its runs show.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from stackqual.core.builds import Built
from stackqual.core.facts import Facts
from stackqual.core.gate_context import (
    GateContext,
    GateResult,
    context_for,
    fault_reason,
    fault_result,
    inconclusive_result,
)
from stackqual.core.jobs import NeededJob
from stackqual.core.observations import WORSE, Observation, Status, Transition
from stackqual.core.policy import Gate, Policy, touches
from stackqual.core.preparation import Answer, Preparation
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import BuildReport, Outcome
from stackqual.core.stack import ComposedCommit, Stack
from stackqual.core.text import listed, on_both_sides

Side = Literal["base", "baseline", "candidate"]


class Assessment:
    """The result of every gate that applies to the pull, and the jobs that they still need.

    The constructor does the work: it assesses the focused gates, and then the full ones.
    """

    def __init__(
        self, facts: Facts, policy: Policy, baseline: ComposedCommit, candidate: ComposedCommit
    ) -> None:
        self.facts = facts
        self.policy = policy
        self.stack = facts.inputs.stack
        self.gates = policy.gates_for(self.stack.changes)
        self.main_build = policy.main_build(self.gates.values())
        self.needed_jobs: dict[str, NeededJob] = {}
        self.prepare = Preparation(facts, policy, self.gates, self.needed_jobs)
        self.builds: dict[tuple[str | None, Side], Answer[Built]] = {}
        self.results: dict[str, GateResult] = {}
        self.runs: dict[str, int] = {}
        """How many runs each gate has asked for."""
        self._trees: dict[Side, str] = {
            "base": facts.inputs.reference_tree,
            "baseline": facts.inputs.checked_out(baseline.tree),
            "candidate": facts.inputs.checked_out(candidate.tree),
        }
        self._waived = {waiver.gate for waiver in facts.reviewed.waivers if not waiver.items}

        only = facts.requests.only
        to_run = {name: gate for name, gate in self.gates.items() if name in only or not only}
        self.results |= {name: _left_out(name) for name in self.gates if name not in to_run}
        for name, gate in to_run.items():
            if gate.stage == "focused":
                self.results[name] = self._result(name, gate)
        focused = {name: got for name, got in self.results.items() if self.gates[name].required}
        for name, gate in to_run.items():
            if gate.stage == "full":
                stage_blocker = self._full_stage_blocker(name, focused)
                # Gates are blocked to save work. A lab's gate costs none, so it is never blocked.
                blocker = None if gate.attested else self._main_build_blocker(gate) or stage_blocker
                self.results[name] = blocker or self._result(name, gate)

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
            if (run := built.run)
            else BuildReport(name=name, side=side, status=None)
            for (name, side), built in self.builds.items()
            if name is not None
        ]

    def broken_builds(self) -> Iterator[tuple[str, Observation, Reason]]:
        """Each build that a required gate needs and that fails only on the candidate."""
        needed = {self.policy.build_of(gate) for gate in self.gates.values() if gate.required}
        for (name, side), built in self.builds.items():
            failure = built.failure if side == "candidate" and name in needed else None
            if name and failure and self.builds[name, "baseline"].value:
                yield name, failure, _build_failed(name, failure)

    def candidate_builds(self) -> bool:
        """Whether every build of the candidate that was asked for has succeeded."""
        return all(built.value for (_, side), built in self.builds.items() if side == "candidate")

    def _result(self, name: str, gate: Gate) -> GateResult:
        if name not in self._waived:
            return self._start_blocker(name, gate) or self._assess_unless_findings(name, gate)
        if blocker := self._build_blocker(self.policy.build_of(gate)):
            return blocker
        # A waived gate runs only if the verdict needs it. Otherwise it shows what is known already.
        result = self._start_blocker(name, gate)
        if result is None and self._is_needed_though_waived(name, gate):
            result = self._assess_unless_findings(name, gate)
        skipped = GateResult(Outcome.NOT_RUN, "The gate is waived, so it was not run.")
        return _with_gate_waived(name, gate, result or self._known_result(name, gate) or skipped)

    def _is_needed_though_waived(self, name: str, gate: Gate) -> bool:
        requirements = [r for r in self.policy.require if touches(self.stack.changes, r.paths)]
        return (
            bool(_must_pass(gate) or self.stack.expectations)
            or any(requirement.names(name, gate) for requirement in requirements)
            or all(n in self._waived or not other.required for n, other in self.gates.items())
        )

    def _assess_unless_findings(self, name: str, gate: Gate) -> GateResult:
        """Assess the gate, unless it has ``start = "ready"`` and a blocking finding is open."""
        requests = self.facts.requests
        exempt = gate.attested or name in requests.started or name in requests.begun
        has_findings = any(finding.number for finding in self.facts.reviewed.blocking)
        if exempt or gate.start != "ready" or not has_findings:
            return self._assess(name, gate)
        waiting = GateResult(Outcome.NOT_RUN, "The gate waits until no P0 or P1 finding is open.")
        return self._main_build_blocker(gate) or self._known_result(name, gate) or waiting

    def _known_result(self, name: str, gate: Gate) -> GateResult | None:
        """The gate's result, if its runs are stored already.

        It starts no build and no run, only the cheap jobs that are needed to look results up.
        """
        needed_before, builds_before = set(self.needed_jobs), dict(self.builds)
        if not (result := self._assess(name, gate)).outcome.pending:
            return result
        for digest in self.needed_jobs.keys() - needed_before:
            if self.needed_jobs[digest].job.recipe.action not in ("survey", "list", "restore"):
                del self.needed_jobs[digest]
        self.builds = builds_before
        self.runs.pop(name, None)
        return None

    def _assess(self, name: str, gate: Gate) -> GateResult:
        if blocker := self._preparation_blocker(name, gate):
            return blocker
        context = context_for(self.prepare, name)
        assert context is not None
        result = context.gate.assess(context)
        if _is_excused_by_a_join(context, result):
            target = self.prepare.build(self.policy.build_of(gate), self.facts.inputs.base_tree)
            result = _compare_join_with_target(context, result, target)
        self.runs[name] = context.ledger.asked
        return _with_items_waived(result)

    def _build(self, name: str | None, side: Side) -> Answer[Built]:
        if (name, side) not in self.builds:
            self.builds[name, side] = self.prepare.build(name, self._trees[side])
        return self.builds[name, side]

    # Each blocker below returns the result of a gate that cannot run yet, or None if it can.

    def _full_stage_blocker(self, name: str, focused: dict[str, GateResult]) -> GateResult | None:
        """A full gate waits for a clean audit, and for the required focused gates.

        A gate that someone asked for by name does not wait for the focused gates, because its
        outputs may explain why they fail.
        """
        if self.stack.reasons:
            codes = listed(dict.fromkeys(r.code.replace("_", " ") for r in self.stack.reasons))
            return GateResult(Outcome.NOT_RUN, f"Blocked by the audit: {codes}.")
        if name in self.facts.requests.named:
            return None
        if failed := [n for n, got in focused.items() if any(r.code.fails for r in got.reasons)]:
            summary = (
                f"Blocked by {listed(failed)}, which did not pass. To run it anyway, use "
                f"`--start {name}` or `/stackqual rerun {name}`."
            )
            if self.gates[name].corpus_name:
                summary += " In a clone, `stackqual diff` runs it and shows what changed."
            return GateResult(Outcome.NOT_RUN, summary)
        if waiting := [n for n, got in focused.items() if got.outcome.pending]:
            return GateResult(Outcome.QUEUED, f"Waiting for {listed(waiting)}.")
        return None

    def _start_blocker(self, name: str, gate: Gate) -> GateResult | None:
        """A manual gate waits for a request, and a ``ready`` one until the pull is no draft."""
        if name in self.facts.requests.started or gate.start == "auto" or gate.attested:
            return None
        if gate.start == "manual":
            why = "starts only by hand"
            step = f"Start it with --start {name}, in the API, or with `/stackqual run-full`."
        elif self.stack.draft:
            why, step = "waits until the pull is no longer a draft", "Mark the pull as ready."
        else:
            return None
        reason = Reason(
            code=Code.INCOMPLETE, message=f"Gate {name} {why}.", next_step=step, gate=name
        )
        return GateResult(Outcome.NOT_RUN, f"The gate {why}.", [reason])

    def _main_build_blocker(self, gate: Gate) -> GateResult | None:
        """Ask for the main build even if the gate is blocked, so that a broken build is reported.

        Other builds, such as a sanitizer's, wait with their gates.
        """
        uses_main = self.policy.build_of(gate) == self.main_build
        return self._build_blocker(self.main_build) if uses_main else None

    def _build_blocker(self, name: str | None) -> GateResult | None:
        """A gate waits until both sides are built, and needs the candidate's build to succeed."""
        baseline, candidate = self._build(name, "baseline"), self._build(name, "candidate")
        if baseline.pending or candidate.pending:
            return GateResult(Outcome.QUEUED, f"Waiting for build {name}.")
        if fault := candidate.fault or baseline.fault:
            reason = fault_reason(fault, f"Build {name}")
            return GateResult(Outcome.NOT_RUN, f"Build {name} could not run.", [reason])
        if not candidate.failure:
            return None
        if baseline.failure:
            why = on_both_sides(baseline.failure.message, candidate.failure.message)
            reason = Reason(
                code=Code.BASELINE_BROKEN,
                message=f"Build {name} fails on both sides: {why}",
                next_step="Fix the target, the prerequisites, or the build in the policy.",
            )
        else:
            reason = _build_failed(name, candidate.failure)
        return GateResult(Outcome.NOT_RUN, f"Blocked by build {name}, which failed.", [reason])

    def _preparation_blocker(self, name: str, gate: Gate) -> GateResult | None:
        """A gate needs its environment and its builds, and may need the target and a corpus."""
        # Ask for everything before looking at any answer, so that the jobs run side by side.
        build = self.policy.build_of(gate)
        environment = self.prepare.environment(gate)
        base = self._build(build, "base") if gate.needs_base else None
        corpus = self.prepare.items(gate.corpus_name, gate.worker) if gate.corpus_name else None
        if blocker := self._build_blocker(build):
            return blocker
        answers = [answer for answer in (environment, base, corpus) if answer]
        if any(answer.pending for answer in answers):
            return GateResult(Outcome.QUEUED, "Preparing.")
        if faults := [answer.fault for answer in answers if answer.fault]:
            return fault_result(name, faults[0])
        if base and base.failure:
            code, step = Code.BASELINE_BROKEN, "Fix the target's build."
            message = f"Gate {name} needs the target, which does not build: {base.failure.message}"
        elif corpus and corpus.failure and corpus.failure.status is Status.WRONG:
            code = Code.EVIDENCE_MISSING
            message = f"Gate {name} was not run: {corpus.failure.message}"
            step = (
                "Restore the items, or correct the manifest."
                if self.policy.corpora[gate.corpus_name or ""].manifest
                else "Restore the items. If they were taken out on purpose, list them as `removed` "
                f"in [corpora.{gate.corpus_name}]."
            )
        elif corpus and corpus.failure:
            code, step = Code.NO_EVIDENCE, f"Check path and glob in [corpora.{gate.corpus_name}]."
            message = f"Gate {name} has nothing to run on: {corpus.failure.message}"
        else:
            return None
        return inconclusive_result(Reason(code=code, message=message, next_step=step, gate=name))


def _left_out(name: str) -> GateResult:
    reason = Reason(
        code=Code.INCOMPLETE,
        message=f"Gate {name} was not among the gates that were asked for.",
        next_step="Run `stackqual check`.",
        gate=name,
    )
    return GateResult(Outcome.NOT_RUN, "The gate was not asked for.", [reason])


def _build_failed(name: str | None, failure: Observation) -> Reason:
    return Reason(
        code=Code.BUILD_FAILED,
        message=f"Build {name} breaks with this change: {failure.message}",
        next_step="Read the build's log, fix the change and push.",
    )


def _must_pass(gate: Gate) -> tuple[str, ...]:
    """The patterns of the items that no waiver excuses. Only gates over a corpus have this key."""
    return getattr(gate, "must_pass", ())


def _with_items_waived(result: GateResult) -> GateResult:
    """Turn a pass into ``waived`` if the gate passes only because a waiver excuses some items."""
    if result.outcome is not Outcome.PASS or not result.excused:
        return replace(result, others_pass=False)
    return replace(result, outcome=Outcome.WAIVED, confirmed=set())


def _with_gate_waived(name: str, gate: Gate, result: GateResult) -> GateResult:
    """Drop the reasons of a waived gate that did not pass.

    The waiver does not cover the gate's ``must_pass`` items, or a claim that the gate refutes.
    """
    if result.outcome is Outcome.PASS or result.outcome.pending:
        return result
    reasons = []
    if _must_pass(gate) and not result.shows_must_pass:
        reasons.append(
            Reason(
                code=Code.EVIDENCE_MISSING,
                message=f"Gate {name} must pass {listed(_must_pass(gate))}, waived or not.",
                next_step="Make those items run and work in every cell.",
                gate=name,
            )
        )
    return replace(result, outcome=Outcome.WAIVED, reasons=reasons, confirmed=set())


def _is_excused_by_a_join(context: GateContext, result: GateResult) -> bool:
    """Whether the gate passes only because a baseline that joins several pulls fails too.

    In a chain, each baseline is the candidate of the pull below, and so has its own verdict. A
    baseline that joins independent prerequisites has none. They may break something together that
    each passes alone, so a failure on that baseline must be compared with the target.
    """
    is_excused = result.outcome is Outcome.PASS and result.counts.still_failing > 0
    depends_on_tree_alone = not (context.gate.measures_time or context.gate.uses("changed"))
    return (
        is_excused
        and depends_on_tree_alone
        and context.baseline is not None
        and len(_joined_pulls(context.stack)) > 1
    )


def _compare_join_with_target(
    context: GateContext, result: GateResult, target: Answer[Built]
) -> GateResult:
    """Return ``result``, unless something that fails on both sides works on the target."""
    if target.pending:
        return GateResult(Outcome.RUNNING, "Building the target.")
    if target.fault:
        return fault_result(context.name, target.fault)
    if target.value is None or context.baseline is None:
        return result  # A prerequisite fixes the build, so nothing worked on the target.
    failing = {item.path for item in result.items if item.transition is Transition.STILL_FAILING}
    one_step_down = replace(
        context,
        baseline=target.value,
        candidate=context.baseline,
        items=[replace(i, edited=None, removed=False) for i in context.items if i.path in failing],
        stack=context.stack.model_copy(update={"changes": (), "expectations": ()}),
    )
    if (joined := context.gate.assess(one_step_down)).outcome.pending:
        return joined
    if context.ledger.faults:
        return fault_result(context.name, context.ledger.faults[0])
    if not (broken := [i for i in joined.items if i.transition in WORSE and i.path in failing]):
        return result
    pulls = _joined_pulls(context.stack)
    reason = Reason(
        code=Code.BASELINE_BROKEN,
        message=f"In gate {context.name}, {listed(pulls)} together break what works on the target: "
        f"{listed(dict.fromkeys(item.path for item in broken))}. Cause: {broken[0].message}",
        next_step="If each of them passes alone, make one depend on the other, and fix it there.",
        gate=context.name,
        pulls=tuple(pulls),
    )
    return replace(result, outcome=Outcome.INCONCLUSIVE, reasons=[reason])


def _joined_pulls(stack: Stack) -> list[str]:
    """The open prerequisites that no other open prerequisite depends on."""
    below = {one.pull for one in stack.prerequisites if not one.merged}
    return [
        p.pull for p in stack.prerequisites if p.pull in below and below.isdisjoint(p.needed_by)
    ]
