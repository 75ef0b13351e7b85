"""``source``: whitespace and patterns in the own change, read from git with nothing built."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import StrictBool, model_validator

from stackqual.domain.gate import Gate, Stage
from stackqual.domain.globs import path_matcher
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Counts, ItemReport
from stackqual.domain.sources import Sources, shown
from stackqual.domain.transitions import Transition
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed
from stackqual.gates.bench import Bench
from stackqual.gates.command import unsettled
from stackqual.gates.kind import About, GateKind
from stackqual.gates.source_patterns import OwnChange, Pattern, Violation, scope

_MOST_LISTED, _WIDTH = 100, 160
_FOR_COMMANDS = (
    *("build", "fingerprint", "infrastructure", "memory"),
    *("disk", "network", "output_limit", "processes", "sanitizers", "timeout"),
)


class SourceGate(GateKind):
    """Passes when the own change has no whitespace error or forbidden pattern."""

    about: ClassVar[About] = About(
        "Source", "The own change breaks no rule for the source.", items_are_lines=True
    )
    takes_no: ClassVar[frozenset[str]] = frozenset(_FOR_COMMANDS)
    unkeyed: ClassVar[frozenset[str]] = Gate.unkeyed - {"paths"}
    needs_tree: ClassVar[bool] = False

    stage: Stage = "focused"
    whitespace: StrictBool = True
    """Whether to look for what `git diff --check` finds."""
    patterns: tuple[Pattern, ...] = ()
    """Rules for the lines that a pull adds."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not self.whitespace and not self.patterns:
            raise ValueError("checks nothing; give it patterns, or leave whitespace on")
        return self

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        return self.inspect(bench.sources(), bench.folder, **recipe.given)

    def inspect(
        self, sources: Sources, scratch: Path, target: str, baseline: str, candidate: str
    ) -> Observation:
        change, rules = OwnChange(sources, baseline, candidate), []
        if self.whitespace:
            found = self._whitespace(sources, scratch, target, baseline, candidate)
            rules.append(_rule("whitespace", self.paths, None, found))
        for pattern in self.patterns:
            paths = pattern.paths or self.paths
            covers, search = scope(paths), change.forbidden if pattern.never else change.repeated
            rule = _rule(pattern.title, paths, pattern.reason, search(pattern, covers))
            rules.append(rule | {"covers_nothing": not any(map(covers, sources.paths(candidate)))})
        binary = [shown(path) for path in sorted(change.binary)]
        return Observation(
            Status.WRONG if any(rule["violations_total"] for rule in rules) else Status.OK,
            detail={"rules": rules, "binary": binary[:_MOST_LISTED], "binary_total": len(binary)},
        )

    def _whitespace(
        self, sources: Sources, scratch: Path, target: str, baseline: str, candidate: str
    ) -> Iterator[Violation]:
        covers = path_matcher(self.paths or ("**",))
        complaints = sources.whitespace(baseline, candidate, target, scratch)
        for path, about_it in groupby(complaints, lambda complaint: complaint.path):
            for _, content in sources.contents(candidate, [path] if covers(path) else []):
                lines = content.split(b"\n")
                for complaint in about_it:
                    text = lines[complaint.line - 1]
                    hint = " (a carriage return)" if text.endswith(b"\r") else ""
                    what = complaint.what.replace("whitespace", f"whitespace{hint}")
                    yield Violation(path, complaint.line, text, what)

    def assess(self, trial: Trial) -> Result:
        """The same trees always give the same violations, so nothing is rerun."""
        stack = trial.stack
        assert stack.baseline is not None
        assert stack.candidate is not None
        sides = {"baseline": stack.baseline.tree, "candidate": stack.candidate.tree}
        recipe = trial.recipe(trial.candidate, given={"target": stack.base, **sides})
        runs = trial.ledger.gather(recipe)
        if waiting := unsettled(trial, runs):
            return waiting
        detail = dict(runs.whole[-1].detail)
        rules = detail["rules"]
        reasons = [reason for rule in rules for reason in _reasons(trial, rule)]
        total = sum(rule["violations_total"] for rule in rules)
        summary = f"{counted(total, 'violation') if total else 'No violation'} of "
        summary += f"{counted(len(rules), 'rule')}."
        if detail["binary"]:
            summary += f" Not searched: {counted(detail['binary_total'], 'binary file')}."
        items = [_item(violation) for rule in rules for violation in rule["violations"]]
        counts = Counts(total=total, regressed=total)
        return Result(outcome_of(reasons), summary, reasons, counts, items=items, detail=detail)


def _rule(
    title: str, paths: tuple[str, ...] | None, reason: str | None, found: Iterable[Violation]
) -> dict[str, Any]:
    violations: list[dict[str, Any]] = []
    total = 0
    for violation in found:
        total += 1
        if total <= _MOST_LISTED:
            text = shown(violation.text[:_WIDTH]) + "..." * (len(violation.text) > _WIDTH)
            place = {"path": shown(violation.path), "line": violation.line}
            violations.append(place | {"what": violation.what, "text": text})
    about = {"name": title, "paths": list(paths or ()), "reason": reason}
    return about | {"covers_nothing": False, "violations_total": total, "violations": violations}


def _place(violation: dict[str, Any]) -> str:
    return f"{violation['path']}:{violation['line']}"


def _item(violation: dict[str, Any]) -> ItemReport:
    message = ": ".join(filter(None, [violation["what"], violation["text"].strip()]))
    return ItemReport(
        path=_place(violation),
        transition=Transition.REGRESSED,
        message=message,
        baseline=(Observation(Status.OK),),
        candidate=(Observation(Status.WRONG, message),),
    )


def _reasons(trial: Trial, rule: dict[str, Any]) -> Iterator[Reason]:
    if rule["covers_nothing"]:
        yield trial.reason(
            Code.NO_EVIDENCE,
            f"Gate {trial.name} has no file for {rule['name']}: "
            f"nothing matches {listed(rule['paths'] or ['**'], last='or')}.",
            "Correct the pattern's paths in the target's policy.",
        )
    if violations := rule["violations"]:
        others = rule["violations_total"] - 1
        more = f" and {others:,} more" if others else ""
        message = (
            f"Gate {trial.name} fails at {_place(violations[0])}{more}: {violations[0]['what']}."
        )
        reason = trial.reason(
            Code.GATE_FAILED, message, rule["reason"] or "Mend the lines and push."
        )
        files = tuple(dict.fromkeys(violation["path"] for violation in violations))
        yield reason.model_copy(update={"files": files})
