"""CTest's results as it prints them, and the cases inside its tests."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from stackqual.gates.checks.case_programs import cases_inside
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Report, State

_RESULT = re.compile(
    r"^ *\d+/(?P<total>\d{1,9}) Test +#(?P<number>\d+): (?P<name>.{1,2000}?) \.*"
    r"(?:   Passed|(?P<ending>[\w ]{0,30}\*\*\*.{1,2000}?)) +[\d.]+ sec$",
    re.MULTILINE,
)
_END = re.compile(r"^\d+% tests passed(?:, \d+ tests failed)? out of \d+$", re.MULTILINE)
_LOGGED = re.compile(
    r"^\d+/\d+ Test: (?P<name>.*)\nCommand: \"(?P<command>.*)\"\nDirectory: (?P<folder>.*)\n"
    r".*\nOutput:\n-+\n",
    re.MULTILINE,
)
_ONE_VALUE = re.compile(r"--gtest_filter=([^:*]+/)(\w+)")
_ADDRESS = re.compile(r"-byte object <|0x[0-9a-f]{6}")


class _Logged(NamedTuple):
    command: list[str]
    folder: str
    output: str


def read_ctest(text: str, report: Report, tree: Tree) -> str:
    """Returns the text that is not CTest's."""
    rest, start = [], 0
    for end in [*(found.end() for found in _END.finditer(text)), None]:
        part, start = text[start:end], end or 0
        results = [*_RESULT.finditer(part)]
        rest.append(part[: results[0].start()] if results else part)
        if not results:
            continue
        latest = {found["number"]: found for found in results}
        if end is None or len(latest) < int(results[0]["total"]):
            report.gaps.append("CTest stopped before it had run every test")
        for found in latest.values():
            report.add(_case(found["name"], _ending(found)))
    if len(rest) > 1:
        open_programs(report, text, tree)
    return "\n".join(rest)


def _ending(found: re.Match[str]) -> str:
    return " ".join((found["ending"] or "").replace("***", " ").replace("Exception:", "").split())


def _case(name: str, ending: str) -> Case:
    if ending in ("Skipped", "Not Run (Disabled)"):
        return Case(name, State.SKIPPED)
    state = State.FAILED if ending else State.PASSED
    return Case(name, state, ending * (ending != "Failed"), unfinished=ending == "Not Run")


def open_programs(report: Report, console: str, tree: Tree) -> None:
    """Puts its cases in the place of each of CTest's tests that has some."""
    if not (logged := _logged(tree)):
        return
    endings = {found["name"]: _ending(found) for found in _RESULT.finditer(console)}
    cases, report.cases = report.cases, []
    namesakes = Counter(case.name for case in cases)
    commands = Counter(tuple(entry.command) for entry in logged.values())
    for listed in cases:
        name = listed.name.removeprefix(f"{listed.suite}::")
        is_logged = name in logged and not listed.hints and namesakes[listed.name] == 1
        case = _steady(listed, logged[name].command) if is_logged else listed
        ran = case.state in (State.PASSED, State.FAILED) and not case.unfinished
        if not (ran and is_logged):
            report.add(case)
            continue
        command, folder, output = logged[name]
        ending = endings.get(name, "")
        whole = replace(case, text=output[-MAX_TEXT:]) if case.state is State.FAILED else case
        inner = cases_inside(output, tree, command, folder)
        if inner is None and commands[tuple(command)] == 1:
            whole = replace(whole, hints=tree.hint_for_program(command))
        report.add_program(whole, inner, "" if ending == "Failed" else ending)


def _steady(case: Case, command: list[str]) -> Case:
    """gtest_discover_tests names a case after its parameter, whose addresses differ in each build.

    GoogleTest's own name has the parameter's number.
    """
    for found in filter(None, map(_ONE_VALUE.fullmatch, command)):
        head, stem, value = case.name.partition(found[1])
        if _ADDRESS.search(value):
            return replace(case, name=head + stem + found[2])
    return case


def _logged(tree: Tree) -> dict[str, _Logged]:
    """CTest's JUnit XML keeps only 1,024 bytes of the output of a test that passes."""
    logged: dict[str, _Logged] = {}
    logs = Counter[str]()
    for path in tree.new_logs:
        parts = _LOGGED.split(tree.text(path) if path.endswith(".log") else "")[1:]
        for name, command, folder, rest in zip(*[iter(parts)] * 4, strict=True):
            output = rest.rsplit("<end of output>\n", 1)[0]
            logged[name] = _Logged(command.split('" "'), folder, output)
        logs.update(set(parts[::4]))
    return {name: entry for name, entry in logged.items() if logs[name] == 1}
