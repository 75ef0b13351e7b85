"""CTest's results as it prints them, and the cases inside its tests."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from stackqual.gates.checks.case_faults import faults_of_program
from stackqual.gates.checks.case_programs import cases_inside
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.case_tries import after_tries
from stackqual.gates.checks.cases import MAX_TEXT, Case, Report, State

STOPPED = "CTest stopped before it had run every test"

_MAX_TRIES = 10
_RESULT = re.compile(
    r"^ *(?:\d+/(?P<total>\d{1,9}) )?Test +#(?P<number>\d+): (?P<name>.{1,2000}?) \.*"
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
    failed_tries: tuple[str, ...] = ()
    """The output of each earlier try that failed, under ``--repeat``."""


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
        if end is None or _lacks_tests(results):
            report.gaps.append(STOPPED)
        for found in latest.values():
            report.add(_case(found["name"], _ending(found)))
    if len(rest) > 1:
        open_programs(report, text, tree)
    return "\n".join(rest)


def stopped_early(console: str) -> bool:
    """Its report and its summary count only the tests that it ran."""
    return any(_lacks_tests([*_RESULT.finditer(part)]) for part in _END.split(console))


def _lacks_tests(results: list[re.Match[str]]) -> bool:
    planned = max((int(found["total"] or 0) for found in results), default=0)
    return len({found["number"] for found in results}) < planned


def _ending(found: re.Match[str]) -> str:
    return " ".join((found["ending"] or "").replace("***", " ").replace("Exception:", "").split())


def _case(name: str, ending: str) -> Case:
    if ending in ("Skipped", "Not Run (Disabled)"):
        return Case(name, State.SKIPPED)
    state = State.FAILED if ending else State.PASSED
    return Case(name, state, ending * (ending != "Failed"), unfinished=ending == "Not Run")


def open_programs(report: Report, console: str, tree: Tree) -> None:
    """Puts its cases in the place of each of CTest's tests that has some."""
    logged, endings, retried = _logged(tree), {}, set()
    for part in _END.split(console):
        failed = set()
        for found in _RESULT.finditer(part):
            if found["number"] in failed:
                retried.add(found["name"])
            if ending := _ending(found):
                failed.add(found["number"])
            endings[found["name"]] = ending
    if not logged and not endings:
        return
    cases, report.cases = report.cases, []
    namesakes = Counter(case.name for case in cases)
    commands = Counter(tuple(entry.command) for entry in logged.values())
    for listed in cases:
        name = listed.name.removeprefix(f"{listed.suite}::")
        is_logged = name in logged and not listed.hints and namesakes[listed.name] == 1
        case = _steady(listed, logged[name].command) if is_logged else listed
        ran = case.state in (State.PASSED, State.FAILED) and not case.unfinished
        ending = endings.get(name, "")
        ending = "" if ending == "Failed" else ending
        if not (ran and is_logged):
            if case.state is State.PASSED and name in retried:
                case = replace(case, state=State.RETRIED)
            elif case.state is State.FAILED and name in endings:
                case = replace(case, faults=faults_of_program(case.text, ending))
            elif case.state is State.SKIPPED and is_logged and not case.message:
                case = replace(case, message=logged[name].output.strip().rpartition("\n")[2])
            report.add(case)
            continue
        command, folder, output, failed_tries = logged[name]
        whole, inner = case, cases_inside(output, tree, command, folder)
        if case.state is State.FAILED:
            faults = {**(case.faults or {}), **faults_of_program(output, ending)}
            whole = replace(case, text=output[-MAX_TEXT:], faults=faults)
        if inner is None and commands[tuple(command)] == 1:
            whole = replace(whole, hints=tree.hint_for_program(command))
        has_cases = inner is not None and not inner.singled_out
        earlier = (cases_inside(text, tree, command, folder) for text in failed_tries)
        is_explained = inner and has_cases and after_tries(inner, [*filter(None, earlier)])
        if failed_tries and case.state is State.PASSED and not is_explained:
            hints = inner.cases[0].hints if inner and inner.cases and not has_cases else whole.hints
            text = failed_tries[0][-MAX_TEXT:]
            report.add(replace(whole, state=State.RETRIED, text=text, hints=hints))
            if not has_cases:
                continue
        report.add_program(whole, inner, ending)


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
        failed: dict[str, tuple[str, ...]] = {}
        parts = _LOGGED.split(tree.text(path) if path.endswith(".log") else "")[1:]
        for name, command, folder, rest in zip(*[iter(parts)] * 4, strict=True):
            output, marker, verdict = rest.rpartition("<end of output>\n")
            tries = failed.get(name, ())
            logged[name] = _Logged(command.split('" "'), folder, output if marker else rest, tries)
            if "\nTest Failed.\n" in verdict:
                failed[name] = (*tries[-_MAX_TRIES:], output)
        logs.update(set(parts[::4]))
    return {name: entry for name, entry in logged.items() if logs[name] == 1}
