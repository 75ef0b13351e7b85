"""Checks whether Make had tests left to run when a recipe failed.

The failed recipes come from the run's log. The rules come from Make's own listing (``make -p``), in
which includes and conditionals are already resolved.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from stackqual.gates.formats.test_reports.tree import Tree
from stackqual.gates.tests.completion.runners import RecipeFailure, RunRecord
from stackqual.gates.tests.completion.scripts import script_gaps
from stackqual.gates.tests.completion.shell import ASSIGNMENT, Flow, ScriptStep, flow_of

_VARIABLE = re.compile(
    r"^([^\s:#=]+) :{0,2}= ?(.*)|^define (\S+)\n((?s:.*?))\nendef$", re.MULTILINE
)
_RULE = re.compile(
    r"^(?P<target>[^\s#:=][^:=\n]*)::?(?!=)(?P<needs>[^=\n]*)\n(?P<notes>(?:#.*\n)+)"
    r"(?P<recipe>(?:\t(?:.*\\\n)*.*\n)*)",
    re.MULTILINE,
)
_SOURCE = re.compile(r"(?:recipe|commands) to execute \(from ['`](.*)', line (\d+)\)")
_LINE = re.compile(r"\t((?:.*\\\n)*.*)\n")
_REFERENCE = re.compile(r"\$(?:[({]|.)")
_MAX_EXPANSION = 1 << 16

_OF_AUTOMAKE = re.compile(r"(?:^|/)test-suite\.log$|^check(?:-TESTS|-am|-recursive)?$")
_KEEP_GOING_OPTION = re.compile(r"-[a-zA-Z]*k[a-zA-Z0-9]*|--keep-going")
_CONTINUED = "not remade because of errors"
_MAX_READ, _MAX_FAILURES = 30, 500


@dataclass
class _MakeRule:
    target: str
    needs: list[str]
    file: str
    line: int
    recipe: list[str]
    phony: bool

    def fits(self, target: str) -> bool:
        head, percent, tail = self.target.partition("%")
        name = target if "/" in self.target else posixpath.basename(target)
        return bool(percent) and name.startswith(head) and name.endswith(tail)


@dataclass
class _Makefile:
    folder: str
    rules: dict[str, list[_MakeRule]] = field(default_factory=dict)
    patterns: list[_MakeRule] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    _values: dict[tuple[str, str, int], str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: str, options: Sequence[str], tree: Tree) -> "_Makefile":
        """Asks Make for its rules. ``.DEFAULT`` has no recipe, so Make only prints them."""
        command = ["env", "LC_ALL=C", "make", "-npqr", *options, ".DEFAULT"]
        listing = tree.ask(command, posixpath.join(tree.inside, folder))
        variables, _, rules = listing.partition("\n# Implicit Rules\n")
        makefile = cls(folder)
        for name, value, long_name, long_value in _VARIABLE.findall(variables):
            makefile.variables[name or long_name] = value or long_value
        makefile.variables["MAKE"] = "make"
        for found in _RULE.finditer(rules):
            source = _SOURCE.search(found["notes"])
            rule = _MakeRule(
                found["target"],
                [word for word in found["needs"].split() if word != "|"],
                source[1] if source else "",
                int(source[2]) if source else 0,
                _LINE.findall(found["recipe"]),
                "Phony target" in found["notes"],
            )
            if "%" in rule.target:
                makefile.patterns.append(rule)
            else:
                makefile.rules.setdefault(rule.target, []).append(rule)
        return makefile

    def rules_of(self, target: str) -> list[_MakeRule]:
        """Returns the target's rules that have a recipe, or else the matching pattern rules."""
        own = [rule for rule in self.rules.get(target, ()) if rule.recipe]
        is_phony = any(rule.phony for rule in self.rules.get(target, ()))
        return own if own or is_phony else [r for r in self.patterns if r.recipe and r.fits(target)]

    def needs(self, target: str) -> list[str]:
        return [need for rule in self.rules.get(target, ()) for need in rule.needs]

    def order(self, goals: Sequence[str]) -> list[str]:
        """Returns the goals and their prerequisites, in the order in which Make builds them."""
        order, seen = [], set()
        stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(goals))]
        while stack:
            need = next((need for need in stack[-1][1] if need not in seen), None)
            if need is not None:
                seen.add(need)
                stack.append((need, iter(self.needs(need))))
            elif (done := stack.pop()[0]) is not None:
                order.append(done)
        return order

    def script(self, line: str, target: str) -> str:
        """Expands a line of a recipe into the script that the shell gets.

        The lines of a multi-line variable are joined with ``&&``, because Make stops between them
        too.
        """
        text = self._expanded(line, target, 0)[:_MAX_EXPANSION].replace("\\\n", " ")
        lines = [part for one in text.split("\n") if (part := one.lstrip("@+- \t"))]
        return " && ".join(f"({one}\n)" for one in lines) if lines[1:] else "".join(lines)

    def _expanded(self, text: str, target: str, depth: int) -> str:
        parts, at, size = [], 0, 0
        while (found := _REFERENCE.search(text, at)) and size < _MAX_EXPANSION:
            end = _closing(text, found.end()) if found[0][1] in "({" else found.end()
            name = text[found.end() : end - 1] if found[0][1] in "({" else found[0][1]
            if (key := (name, target, depth)) not in self._values:
                self._values[key] = self._value(*key)[:_MAX_EXPANSION]
            parts += [text[at : found.start()], self._values[key]]
            at, size = end, size + len(parts[-1]) + 1
        return "".join([*parts, text[at:]])

    def _value(self, name: str, target: str, depth: int) -> str:
        function, _, arguments = name.partition(" ")
        if name in ("$", "@"):
            return target if name == "@" else "$"
        # Two iterations are enough to show whether a failure skips the next one.
        if depth < 6 and function == "foreach":
            return f"{self._expanded(arguments.split(',', 2)[-1], target, depth + 1)} " * 2
        name = arguments.partition(",")[0].strip() if function == "call" else name
        if depth < 6 and name in self.variables and name[0] not in "<^*?%+|":
            return self._expanded(self.variables[name], target, depth + 1)
        # An unset variable is most often a place for the user's options or for a wrapper program.
        return "" if re.fullmatch(r"[A-Z_]{2,}", name) and depth < 6 else "$unknown"


@dataclass
class MakeCheck:
    """Checks what Make left out after each failed recipe."""

    record: RunRecord
    failures: Sequence[RecipeFailure]
    steps: list[ScriptStep]
    """The commands that are known to have started. ``check`` adds those of the failed recipes."""
    gaps: list[str] = field(default_factory=list)
    failed: list[RecipeFailure] = field(default_factory=list)
    """The failed recipes that may have run a test, and did not only relay a sub-make's error."""
    _read: dict[tuple[str, ...], _Makefile] = field(default_factory=dict)

    def check(self) -> None:
        """Fills in ``gaps`` and ``failed``.

        It starts with the outermost Make, because a recipe names the goals of the Make that it
        starts.
        """
        has_automake = "check-TESTS" in self.record.log or "Testsuite summary" in self.record.log
        for number, failure in reversed([*enumerate(self.failures)]):
            if has_automake and _OF_AUTOMAKE.search(failure.target):
                # Automake's recipes run every test of a folder, and with -k those of every folder.
                if failure.target == "check-recursive" and _CONTINUED not in self.record.log:
                    self.gaps.append(f"Make left out later folders: {failure.message}; use make -k")
                continue
            passed_up = number and self.failures[number - 1].level > failure.level
            is_test = (
                self._check_failure(failure)
                if number < _MAX_FAILURES
                else self._add_unknown_rest_gap(failure)
            )
            if is_test and not (passed_up and not self.failures[number - 1].ignored):
                self.failed.append(failure)
        stopping = [failure for failure in self.failed if not failure.ignored]
        if len(stopping) > len(self.record.failing):
            self.gaps.append(
                f"a recipe failed that reported no failing test: {stopping[0].message}"
            )

    def _add_unknown_rest_gap(self, failure: RecipeFailure) -> bool:
        if not failure.ignored:
            self.gaps.append(f"the rest of a recipe may not have run: {failure.message}")
        return True

    def _check_failure(self, failure: RecipeFailure) -> bool:
        """Checks one failed recipe, and returns whether its failed line may be a test."""
        found = next(self._rules_at(failure), None) if failure.file else None
        if found is None:
            return self._add_unknown_rest_gap(failure)
        makefile, rule = found
        at = failure.line - rule.line
        flow = self._flow(makefile, rule.recipe[at], failure.target)
        rest = rule.recipe[at + 1 :]
        if ".ONESHELL" in makefile.rules:
            script = "\n".join(makefile.script(line, failure.target) for line in rule.recipe)
            flow, rest = self._shell(makefile, script), []
        self.steps += flow.steps
        inner = [one for one in self.failures if one.level == failure.level + 1 and not one.ignored]
        if self.record.failing:
            self.gaps += script_gaps(flow, self.record, True, inner)
        if not failure.ignored:
            self._check_rest(failure, makefile, rest)
        return not failure.ignored or any(s.may_test or _compares(s) for s in flow.steps)

    def _check_rest(self, failure: RecipeFailure, makefile: _Makefile, rest: list[str]) -> None:
        """Looks for a test in the rest of the recipe, and in the targets after it."""
        stopped = f"Make stopped at the failure of {failure.target}"
        if step := self._test_in(makefile, rest, failure.target):
            self.gaps.append(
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
            self._add_unknown_rest_gap(failure)
        # Prefer the calls that may test: in `make && make check`, the first call did not fail.
        for call, order in [one for one in calls if one[0].may_test] or calls:
            keeps_going = _CONTINUED in self.record.log or any(
                map(_KEEP_GOING_OPTION.fullmatch, call.argv)
            )
            blocked = {failure.target}
            for target in order[order.index(failure.target) + 1 :]:
                if waits := not blocked.isdisjoint(makefile.needs(target)):
                    blocked.add(target)
                if (waits or not keeps_going) and self._is_test(makefile, target, waits):
                    remedy = "let it run without that prerequisite" if waits else "use make -k"
                    self.gaps.append(f"{stopped} and left out {target}; {remedy}")
                    return

    def _is_test(self, makefile: _Makefile, target: str, waits: bool) -> bool:
        rules = makefile.rules_of(target)
        is_there = posixpath.join(makefile.folder, target) in self.record.tree.paths
        if is_there and not waits and not any(rule.phony for rule in rules):
            return False
        has_run = any(failure.target == target for failure in self.failures)
        return not has_run and any(self._test_in(makefile, r.recipe, target) for r in rules)

    def _test_in(self, makefile: _Makefile, lines: Sequence[str], target: str) -> ScriptStep | None:
        steps = (step for line in lines for step in self._flow(makefile, line, target).steps)
        return next((step for step in steps if step.may_test), None)

    def _flow(self, makefile: _Makefile, line: str, target: str) -> Flow:
        return self._shell(makefile, makefile.script(line, target))

    def _shell(self, makefile: _Makefile, script: str) -> Flow:
        flags = " ".join(makefile.variables.get(name, "") for name in ("SHELL", ".SHELLFLAGS"))
        errexit = bool(re.search(r"(?:^| )-[a-z]*e", flags))
        return flow_of(script, makefile.folder, self.record.tree, errexit=errexit)

    def _rules_at(self, failure: RecipeFailure) -> Iterator[tuple[_Makefile, _MakeRule]]:
        """Yields each rule that contains the failed line, with its makefile."""
        for folder, *options in self._calls(failure):
            key = folder, *options
            if key not in self._read and len(self._read) < _MAX_READ:
                self._read[key] = _Makefile.read(folder, options, self.record.tree)
            makefile = self._read.get(key, _Makefile(folder))
            for rule in makefile.rules_of(failure.target):
                if rule.file == failure.file and 0 <= failure.line - rule.line < len(rule.recipe):
                    yield makefile, rule

    def _calls(self, failure: RecipeFailure) -> Iterator[tuple[str, ...]]:
        """Yields each folder in which the failed Make may have run, followed by Make's options."""
        tree = self.record.tree
        calls = [_call(step, tree.inside) for step in reversed(self.steps) if step.is_make]
        for path, *options in calls:
            folder = failure.folder if failure.folder is not None else tree.relative(path)
            if folder is not None:
                yield folder, *options
        makefiles = [p for p in tree.paths if f"/{p}".endswith(f"/{failure.file}")]
        folders = sorted((path[: -len(failure.file)].rstrip("/") for path in makefiles), key=len)
        for folder in folders[:5] if failure.folder is None else [failure.folder]:
            yield (folder,)
            yield folder, "-f", failure.file


def _closing(text: str, start: int) -> int:
    depth = 1
    for at in range(start, len(text)):
        depth += (text[at] in "({") - (text[at] in ")}")
        if not depth:
            return at + 1
    return len(text)


def _call(step: ScriptStep, root: str) -> tuple[str, ...]:
    """Returns the folder of a ``make`` command, followed by the options that affect its rules."""
    folder, options = posixpath.join(root, step.folder), []
    for before, word in pairwise(step.argv):
        if before in ("-C", "--directory") or re.match(r"-C.", word):
            folder = posixpath.join(folder, word.removeprefix("-C"))
        elif before in ("-f", "--file"):
            options += ["-f", word]
        elif ASSIGNMENT.match(word) and "$" not in word:
            options.append(word)
    return posixpath.normpath(folder), *options


def _compares(step: ScriptStep) -> bool:
    return step.program in ("grep", "test", "[", "false", "exit")
