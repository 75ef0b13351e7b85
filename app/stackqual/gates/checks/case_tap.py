"""The Test Anything Protocol, versions 12 to 14."""

import re
from dataclasses import dataclass, field, replace

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Inner, Report, State

UNNAMED = "(no description)"

_POINT = re.compile(r"(not )?ok(?: +(\d{1,9}))?(?:[ \t]+(.*))?")
_PLAN = re.compile(r"1\.\.(\d{1,9})(?:\s*#.*)?")
_IS_TAP = re.compile(r"^(?:TAP version 1\d|1\.\.\d+(?:[ \t]*#.*)?)[ \t]*$", re.MULTILINE)
_HAS_POINT = re.compile(r"^(?:(?:not )?ok\b|TAP version 1\d|Bail out!)", re.MULTILINE)
_PROVE = re.compile(r"(\S+) \.{2,}")
_DIRECTIVE = re.compile(r"(?:^|(?<=\s))#\s*(?:(skip)\S*|(todo)\b|time=\S*)(.*)", re.IGNORECASE)
# These differ from run to run, and would make each run's tests look new.
_FLEETING = re.compile(r"/tmp/\S+|\b0x[0-9a-f]{8,}\b|(?<=\bin )\d+(?:\.\d+)? ?m?s(?:ec)?$")
_MAX_DEPTH = 20


def point(description: str, state: State, line: str) -> Case:
    """A test's number is left out of its name, since one new test shifts all that follow."""
    directive = _DIRECTIVE.search(description)
    name = description[: directive.start() if directive else None].strip()
    name = _FLEETING.sub("…", name.removeprefix("-").strip().replace("\\#", "#")) or UNNAMED
    if directive and directive[1] and state is State.PASSED:
        return Case(name, State.SKIPPED, directive[3].strip())
    if directive and directive[2] and state is State.FAILED:
        return Case(name, State.EXPECTED_FAILURE, directive[3].strip())
    return Case(name, state, "" if state is State.PASSED else line, faults={})


@dataclass
class _Stream:
    """One program's tests, or the subtests of one test."""

    report: Report = field(default_factory=Report)
    planned: int | None = None
    numbers: set[int] = field(default_factory=set)
    points: int = 0
    bailed: str = ""

    def closed(self) -> Inner:
        unfinished = self.bailed
        if not unfinished and self.planned is None:
            unfinished = "its TAP has no plan, such as 1..5"
        elif not unfinished and {self.points, len(self.numbers)} != {self.planned}:
            unfinished = f"its TAP plans {self.planned:,} tests and reports {len(self.numbers):,}"
            if len(self.numbers) == self.planned:
                unfinished = "its TAP reports a test twice"
        return Inner(self.report.cases, unfinished, self.report.programs)


class _Reader:
    def __init__(self) -> None:
        self.done: list[tuple[str, Inner]] = []
        self._program = ""
        self._levels = [_Stream()]
        self._said: list[str] = []
        self._in_yaml: str | None = None
        self._failed: Report | None = None

    def take(self, line: str) -> None:
        text = line.lstrip(" ")
        indent = line[: len(line) - len(text)]
        depth, top = len(indent) // 4, self._levels[0]
        if self._in_yaml is not None and (line.startswith(self._in_yaml) or not line):
            self._in_yaml = None if line == f"{self._in_yaml}..." else self._in_yaml
            self._said.append(text)
            return
        self._in_yaml = indent if indent and text == "---" else None
        if len(indent) % 4 or depth > _MAX_DEPTH or text.startswith("#"):
            self._said.append(text)
        elif text.startswith("Bail out!"):
            top.bailed = text
        elif not indent and (text.startswith("TAP version ") or _PROVE.fullmatch(text)):
            if top.points or top.planned is not None or not text.startswith("TAP version "):
                self.close()
                self._program = "" if text.startswith("TAP version ") else text.split()[0]
        elif found := _PLAN.fullmatch(text):
            if not depth and top.planned is not None:
                self.close()
            self._level(depth).planned = int(found[1])
        elif found := _POINT.fullmatch(text):
            self._point(found, depth)

    def _level(self, depth: int) -> _Stream:
        self._levels += [_Stream() for _ in range(depth + 1 - len(self._levels))]
        return self._levels[depth]

    def _point(self, found: re.Match[str], depth: int) -> None:
        top = self._levels[0]
        if not depth and not found[2] and not found[1] and top.points == top.planned:
            return  # prove, or a script, says "ok" of the program as a whole.
        if not depth and found[2] == "1" and top.points and 1 in top.numbers:
            subtests = self._levels[1:]
            self.close()
            self._levels += subtests
        self._explain()
        stream = self._level(depth)
        stream.points += 1
        number = int(found[2] or stream.points)
        if stream.planned is None or 1 <= number <= stream.planned:
            stream.numbers.add(number)
        case = point(found[3] or "", State.FAILED if found[1] else State.PASSED, found[0])
        inner = self._levels[depth + 1].closed() if self._levels[depth + 1 :] else None
        del self._levels[depth + 1 :]
        stream.report.add_program(case, inner)
        self._failed = stream.report if case.state is State.FAILED and not inner else None

    def _explain(self) -> None:
        """The diagnostics of a failure follow its line."""
        if self._failed and self._said:
            case = self._failed.cases[-1]
            self._failed.cases[-1] = replace(
                case, text="\n".join([case.message, *self._said])[:MAX_TEXT]
            )
        self._failed, self._said = None, []

    def close(self) -> None:
        self._explain()
        top = self._levels[0]
        if top.points or top.planned or top.bailed:
            self.done.append((self._program, top.closed()))
        self._levels = [_Stream()]


def with_files(tap: Inner | None, tree: Tree | None) -> Inner | None:
    """TAP names no file, but a test's description usually stands in its source."""
    if tap and tree:
        for number, case in enumerate(tap.cases):
            if not case.hints:
                files = tree.quoting_files.get(case.name.rpartition("::")[2], set())
                tap.cases[number] = replace(case, hints=tree.hint_at(files))
    return tap


def read_tap(text: str, *, declared: bool = False) -> Inner | None:
    """Several programs may have printed in turn. ``declared`` says that the text must be TAP."""
    if not declared and not (_IS_TAP.search(text) and _HAS_POINT.search(text)):
        return None
    reader, report, unfinished = _Reader(), Report(), ""
    for line in text.split("\n"):
        reader.take(line.rstrip())
    reader.close()
    for program, inner in reader.done:
        if program:
            fails = inner.unfinished or any(case.state is State.FAILED for case in inner.cases)
            whole = Case(program, State.FAILED if fails else State.PASSED, hints=(program,))
            report.add_program(whole, inner)
        else:
            report.extend(inner)
            unfinished = unfinished or inner.unfinished
    if not reader.done and not _IS_TAP.search(text):
        unfinished = "its TAP has no plan, such as 1..5"
    return Inner(report.cases, unfinished, report.programs)
