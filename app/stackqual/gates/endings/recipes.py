"""Whether Make had any test left to run when a recipe failed."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from stackqual.gates.endings.facts import Facts
from stackqual.gates.endings.makefiles import Failure, Makefile, Rule
from stackqual.gates.endings.scripts import unproven
from stackqual.gates.endings.shell_flow import Flow, flow_of
from stackqual.gates.endings.steps import ASSIGNMENT, Step

_OF_AUTOMAKE = re.compile(r"(?:^|/)test-suite\.log$|^check(?:-TESTS|-am|-recursive)?$")
_KEEPS_GOING = re.compile(r"-[a-zA-Z]*k[a-zA-Z0-9]*|--keep-going")
_KEPT_GOING = "not remade because of errors"
_MAX_READ, _MAX_FAILURES = 30, 500


@dataclass
class Recipes:
    facts: Facts
    failures: Sequence[Failure]
    steps: list[Step]
    """The commands that are known to have been started. Failed recipes add theirs."""
    doubts: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    """The recipes that failed by themselves, and that may have been running a test."""
    _read: dict[tuple[str, ...], Makefile] = field(default_factory=dict)

    def weigh(self) -> None:
        """From the outermost Make inwards, since a recipe holds the goals of the next one."""
        has_automake = "check-TESTS" in self.facts.log or "Testsuite summary" in self.facts.log
        for number, failure in reversed([*enumerate(self.failures)]):
            if has_automake and _OF_AUTOMAKE.search(failure.target):
                # Its own recipes run every test, and under -k in every folder.
                if failure.target == "check-recursive" and _KEPT_GOING not in self.facts.log:
                    self.doubts.append(f"Make left out later folders: {failure.said}; use make -k")
                continue
            passed_up = number and self.failures[number - 1].level > failure.level
            is_test = self._weigh(failure) if number < _MAX_FAILURES else self._unknown(failure)
            if is_test and not (passed_up and not self.failures[number - 1].ignored):
                self.failed.append(failure)
        stopping = [failure for failure in self.failed if not failure.ignored]
        if len(stopping) > len(self.facts.failing):
            self.doubts.append(f"a recipe failed that reported no failing test: {stopping[0].said}")

    def _unknown(self, failure: Failure) -> bool:
        if not failure.ignored:
            self.doubts.append(f"the rest of a recipe may not have run: {failure.said}")
        return True

    def _weigh(self, failure: Failure) -> bool:
        """Whether the line that failed may be a test."""
        found = next(self._places(failure), None) if failure.file else None
        if found is None:
            return self._unknown(failure)
        makefile, rule = found
        at = failure.line - rule.line
        flow = self._flow(makefile, rule.recipe[at], failure.target)
        rest = rule.recipe[at + 1 :]
        if ".ONESHELL" in makefile.rules:
            script = "\n".join(makefile.script(line, failure.target) for line in rule.recipe)
            flow, rest = self._shell(makefile, script), []
        self.steps += flow.steps
        inner = [one for one in self.failures if one.level == failure.level + 1 and not one.ignored]
        if self.facts.failing:
            self.doubts += unproven(flow, self.facts, True, inner)
        if not failure.ignored:
            self._weigh_the_rest(failure, makefile, rest)
        return not failure.ignored or any(s.may_test or _compares(s) for s in flow.steps)

    def _weigh_the_rest(self, failure: Failure, makefile: Makefile, rest: list[str]) -> None:
        stopped = f"Make stopped at the failure of {failure.target}"
        if step := self._test_in(makefile, rest, failure.target):
            self.doubts.append(
                f"{stopped} and left out {step}; give each suite a target of its own, "
                "and use make -k"
            )
            return
        calls = [
            (step, order)
            for step in self.steps
            if step.is_make
            for goals in [step.operands or [makefile.variables.get(".DEFAULT_GOAL", "")]]
            if failure.target in (order := makefile.order(goals))
        ]
        is_needed = any(failure.target in makefile.needs(target) for target in makefile.rules)
        if not calls and (is_needed or failure.target not in makefile.rules):
            self._unknown(failure)
        # A plain `make` before `make check` is not the one that failed.
        for call, order in [one for one in calls if one[0].may_test] or calls:
            keeps_going = _KEPT_GOING in self.facts.log or any(
                map(_KEEPS_GOING.fullmatch, call.argv)
            )
            blocked = {failure.target}
            for target in order[order.index(failure.target) + 1 :]:
                if waits := not blocked.isdisjoint(makefile.needs(target)):
                    blocked.add(target)
                if (waits or not keeps_going) and self._is_test(makefile, target, waits):
                    remedy = "let it run without that prerequisite" if waits else "use make -k"
                    self.doubts.append(f"{stopped} and left out {target}; {remedy}")
                    return

    def _is_test(self, makefile: Makefile, target: str, waits: bool) -> bool:
        rules = makefile.rules_of(target)
        is_there = posixpath.join(makefile.folder, target) in self.facts.tree.paths
        if is_there and not waits and not any(rule.phony for rule in rules):
            return False
        has_run = any(failure.target == target for failure in self.failures)
        return not has_run and any(self._test_in(makefile, r.recipe, target) for r in rules)

    def _test_in(self, makefile: Makefile, lines: Sequence[str], target: str) -> Step | None:
        steps = (step for line in lines for step in self._flow(makefile, line, target).steps)
        return next((step for step in steps if step.may_test), None)

    def _flow(self, makefile: Makefile, line: str, target: str) -> Flow:
        return self._shell(makefile, makefile.script(line, target))

    def _shell(self, makefile: Makefile, script: str) -> Flow:
        flags = " ".join(makefile.variables.get(name, "") for name in ("SHELL", ".SHELLFLAGS"))
        errexit = bool(re.search(r"(?:^| )-[a-z]*e", flags))
        return flow_of(script, makefile.folder, self.facts.tree, errexit=errexit)

    def _places(self, failure: Failure) -> Iterator[tuple[Makefile, Rule]]:
        for folder, *options in self._calls(failure):
            key = folder, *options
            if key not in self._read and len(self._read) < _MAX_READ:
                self._read[key] = Makefile.read(folder, options, self.facts.tree)
            makefile = self._read.get(key, Makefile(folder))
            for rule in makefile.rules_of(failure.target):
                if rule.file == failure.file and 0 <= failure.line - rule.line < len(rule.recipe):
                    yield makefile, rule

    def _calls(self, failure: Failure) -> Iterator[tuple[str, ...]]:
        """Each folder in which the Make that failed may have run, with its options."""
        tree = self.facts.tree
        calls = [_call(step, tree.inside) for step in reversed(self.steps) if step.is_make]
        for path, *options in calls:
            folder = failure.folder if failure.folder is not None else tree.relative(path)
            if folder is not None:
                yield folder, *options
        holders = [p for p in tree.paths if f"/{p}".endswith(f"/{failure.file}")]
        folders = sorted((path[: -len(failure.file)].rstrip("/") for path in holders), key=len)
        for folder in folders[:5] if failure.folder is None else [failure.folder]:
            yield (folder,)
            yield folder, "-f", failure.file


def _call(step: Step, root: str) -> tuple[str, ...]:
    folder, options = posixpath.join(root, step.folder), []
    for before, word in pairwise(step.argv):
        if before in ("-C", "--directory") or re.match(r"-C.", word):
            folder = posixpath.join(folder, word.removeprefix("-C"))
        elif before in ("-f", "--file"):
            options += ["-f", word]
        elif ASSIGNMENT.match(word) and "$" not in word:
            options.append(word)
    return posixpath.normpath(folder), *options


def _compares(step: Step) -> bool:
    return step.program in ("grep", "test", "[", "false", "exit")
