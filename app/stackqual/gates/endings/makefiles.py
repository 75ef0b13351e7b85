"""Make's rules, as Make itself lists them, and the recipes that its log shows to have failed."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stackqual.gates.checks.case_tree import Tree

_EVENT = re.compile(
    r"\bg?make(?:\[(?P<level>\d{1,3})\])?: (?:(?P<move>Entering|Leaving) directory "
    r"['`](?P<folder>.*)'"
    r"|(?:\*\*\* )?\[(?:(?P<file>[^:\n]{1,999}):(?P<line>\d{1,9}): |<builtin>: )?"
    r"(?P<target>.{1,999}?)\] (?!Deleting)[A-Z].{0,80}?(?P<ignored> \(ignored\))?"
    r"|\*\*\* (?!Waiting|Deleting|\[).*)$",
    re.MULTILINE,
)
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


@dataclass(frozen=True)
class Failure:
    said: str
    level: int
    folder: str | None
    """None if Make did not say."""
    target: str
    """Empty if no recipe failed, as when there is no rule for a target."""
    file: str
    line: int
    ignored: bool


def failures_in(log: str, tree: Tree) -> list[Failure]:
    failures, folders = [], dict[int, str | None]()
    for found in _EVENT.finditer(log) if "make" in log else ():
        level = int(found["level"] or 0)
        if found["move"]:
            folders[level] = tree.relative(found["folder"]) if found["move"] == "Entering" else None
            continue
        place = found["target"] or "", found["file"] or "", int(found["line"] or 0)
        failures.append(
            Failure(found[0], level, folders.get(level), *place, bool(found["ignored"]))
        )
    return failures


@dataclass
class Rule:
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
class Makefile:
    folder: str
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    patterns: list[Rule] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    _values: dict[tuple[str, str, int], str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: str, options: Sequence[str], tree: Tree) -> "Makefile":
        """Asked for a goal that has no recipe, Make prints its rules and runs none."""
        command = ["env", "LC_ALL=C", "make", "-npqr", *options, ".DEFAULT"]
        listing = tree.ask(command, posixpath.join(tree.inside, folder))
        variables, _, rules = listing.partition("\n# Implicit Rules\n")
        makefile = cls(folder)
        for name, value, long_name, long_value in _VARIABLE.findall(variables):
            makefile.variables[name or long_name] = value or long_value
        makefile.variables["MAKE"] = "make"
        for found in _RULE.finditer(rules):
            source = _SOURCE.search(found["notes"])
            rule = Rule(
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

    def rules_of(self, target: str) -> list[Rule]:
        """Those with a recipe."""
        own = [rule for rule in self.rules.get(target, ()) if rule.recipe]
        is_phony = any(rule.phony for rule in self.rules.get(target, ()))
        return own if own or is_phony else [r for r in self.patterns if r.recipe and r.fits(target)]

    def needs(self, target: str) -> list[str]:
        return [need for rule in self.rules.get(target, ()) for need in rule.needs]

    def order(self, goals: Sequence[str]) -> list[str]:
        """The targets that the goals need, as Make comes to them."""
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
        """A recipe's line as the shell gets it. Make stops between the lines of a variable too."""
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
        if depth < 6 and function == "foreach":  # Two rounds show what one does to the next.
            return f"{self._expanded(arguments.split(',', 2)[-1], target, depth + 1)} " * 2
        name = arguments.partition(",")[0].strip() if function == "call" else name
        if depth < 6 and name in self.variables and name[0] not in "<^*?%+|":
            return self._expanded(self.variables[name], target, depth + 1)
        # A variable that is not set is most often a place for the user's options or wrapper.
        return "" if re.fullmatch(r"[A-Z_]{2,}", name) and depth < 6 else "$unknown"


def _closing(text: str, start: int) -> int:
    depth = 1
    for at in range(start, len(text)):
        depth += (text[at] in "({") - (text[at] in ")}")
        if not depth:
            return at + 1
    return len(text)
