"""Parses the results of Automake, CTest and Meson, which each run test programs.

A harness counts a program as one test. Where the program's own output is available, these parsers
replace it with the cases inside it, so that one old failure does not hide the other cases.
"""

import json
import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stackqual.gates.files import regular_size, same_bytes
from stackqual.gates.formats.test_reports.cases import (
    FAILURES,
    MAX_TEXT,
    Case,
    CaseState,
    ProgramCases,
    ReportError,
    SuiteReport,
    faults_of_program,
)
from stackqual.gates.formats.test_reports.junit import read_junit
from stackqual.gates.formats.test_reports.programs import cases_inside, read_tap, tap_case
from stackqual.gates.formats.test_reports.retries import mark_retried
from stackqual.gates.formats.test_reports.tree import Tree, plain

# Automake: the parallel harness, its TAP driver, and the serial harness


_AUTOMAKE_STATES = {
    "PASS": CaseState.PASSED,
    "SKIP": CaseState.SKIPPED,
    "XFAIL": CaseState.EXPECTED_FAILURE,
    "XPASS": CaseState.UNEXPECTED_PASS,
    "FAIL": CaseState.FAILED,
    "ERROR": CaseState.FAILED,
}
_AUTOMAKE_EVENT = re.compile(
    r"^\S*make(?:\[\d+\])?: (?P<move>Entering|Leaving) directory ['`](?P<folder>.*)'$"
    r"|^(?P<start>\S*make) .*\bcheck-TESTS\b.*"
    r"|(?P<word>X?PASS|X?FAIL|SKIP|ERROR): (?P<test>\S+)(?P<rest>.*)"
    r"|^(?P<replay>=+\n   .*: \S+\.log\n=+)$"
    r"|^Testsuite summary.*\n=+\n# TOTAL: +(?P<total>\d{1,9})\n(?P<counts>(?:# .*\n){6})=+$"
    r"(?:\n(?:See .*\n(?:[^=\n].*\n){0,8}=+\n)?\S*make\S*: \*\*\* \[.*\.log\] Error 1$)?"
    r"|^=+\n(?:All |(?P<bad>\d{1,9}) of )?(?P<ran>\d{1,9}) tests? (?:passed|failed|behaved|did not)"
    r".*\n(?:\((?P<idle>\d{1,9}) tests? w\w+ not run\)\n)?(?:Please .*\n)?=+$",
    re.MULTILINE,
)
_POINT = re.compile(r" \d+(?: (.*))?")
_EXIT = re.compile(r"^[A-Z]+ \S+ \(exit status: (\d{1,3})\)\n?\Z", re.MULTILINE)
_TAP_EXIT = re.compile(r"exited with status (\d{1,3})\b")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".in", "")
"""The suffixes of a test's source. No suffix comes last, because that may be the built program."""


def read_automake(text: str, report: SuiteReport, tree: Tree) -> str:
    """Adds Automake's results to the report, and returns the rest of the text."""
    if "check-TESTS" not in text and "Testsuite summary" not in text:
        return text
    folders, rest = [""], []
    lines: list[re.Match[str]] = []
    rest_from, start, replaying = 0, None, False
    for event in _AUTOMAKE_EVENT.finditer(text):
        if event["total"] or (event["ran"] and not replaying):
            _add_suite(lines, event, folders[-1], report, tree)
            begin = lines[0].start() if lines else event.start()
            rest.append(text[rest_from : begin if start is None else start])
            lines, rest_from, start, replaying = [], event.end(), None, False
        elif replaying or event["replay"]:
            replaying = True  # With VERBOSE=1 the logs are printed ahead of the summary.
        elif event["move"] == "Entering":
            folders.append(tree.relative(event["folder"]) or "")
        elif event["move"]:
            del folders[max(1, len(folders) - 1) :]
        elif event["start"]:
            if start is not None and lines:
                report.gaps.append("automake's harness stopped before its summary")
            lines, start = [], event.start()
        else:
            lines.append(event)
    if start is not None and lines:
        report.gaps.append("automake's harness stopped before its summary")
    return "\n".join([*rest, text[rest_from:]])


def _add_suite(
    lines: list[re.Match[str]], summary: re.Match[str], folder: str, report: SuiteReport, tree: Tree
) -> None:
    if summary["total"]:
        counts = re.findall(r"# (?:FAIL|XPASS|ERROR): +(\d{1,9})", summary["counts"])
        total, bad = int(summary["total"]), sum(map(int, counts))
    else:
        total, bad = int(summary["ran"]) + int(summary["idle"] or 0), int(summary["bad"] or 0)
    # The serial harness also shows the tests' own output, which may look like results.
    if len(lines) > total:
        own = [line for line in lines if not line["rest"]]
        files = [line for line in own if posixpath.join(folder, line["test"]) in tree.paths]
        lines = next((some for some in (own, files) if len(some) == total), lines)
    if (
        len(lines) < total
        or sum(_AUTOMAKE_STATES[line["word"]] in FAILURES for line in lines) < bad
    ):
        report.gaps.append(f"automake counts more results than the {len(lines):,} it printed")
    tests = defaultdict(list)
    for line in lines:
        tests[posixpath.normpath(posixpath.join(folder, line["test"]))].append(line)
    for name, results in tests.items():
        log = tree.text(f"{name}.log") or tree.text(f"{posixpath.splitext(name)[0]}.log")
        log = log if summary["total"] else ""
        program = Case(name, CaseState.PASSED, hints=tuple(name + suffix for suffix in _SOURCES))
        if any(line["rest"] for line in results):
            _add_tap(replace(program, text=log[-MAX_TEXT:]), results, report)
            continue
        for line in results:
            _add_plain(replace(program, state=_AUTOMAKE_STATES[line["word"]]), log, report, tree)


def _add_plain(program: Case, log: str, report: SuiteReport, tree: Tree) -> None:
    status = int(found[1]) if (found := _EXIT.search(log)) else 0
    output = log[: found.start() if found else None]
    ending = f"exit status {status}" if status > 128 else ""
    if program.state in FAILURES:
        program = replace(
            program, text=output[-MAX_TEXT:], faults=faults_of_program(output, ending)
        )
    elif program.state is CaseState.SKIPPED:
        program = replace(program, message=output.strip().rpartition("\n")[2])
    command = [f"{tree.inside}/{program.name}"]
    inner = cases_inside(output, tree, command, posixpath.dirname(command[0]))
    report.add_program(program, inner, ending)


def _add_tap(program: Case, results: list[re.Match[str]], report: SuiteReport) -> None:
    inner, ending, state = ProgramCases(), "", CaseState.PASSED
    for line in results:
        line_state, detail = (
            _AUTOMAKE_STATES[line["word"]],
            line["rest"].removeprefix(" - ").strip(),
        )
        if line_state in FAILURES:
            state = CaseState.FAILED
        if found := _POINT.fullmatch(line["rest"]):
            case = tap_case(found[1] or "", line_state, line[0])
            inner.cases.append(replace(case, text=program.text) if line_state in FAILURES else case)
        elif exit := _TAP_EXIT.match(detail):
            ending = detail if int(exit[1]) > 128 else ending
        elif line_state in FAILURES:
            inner.unfinished = inner.unfinished or detail
        else:
            state = line_state
    text = program.text if state is CaseState.FAILED else ""
    harness_case = replace(program, state=state, text=text)
    report.add_program(harness_case, inner if inner.cases or inner.unfinished else None, ending)


# CTest


CTEST_STOPPED = "CTest stopped before it had run every test"

_MAX_ATTEMPTS = 10
_CTEST_RESULT = re.compile(
    r"^ *(?:\d+/(?P<total>\d{1,9}) )?Test +#(?P<number>\d+): (?P<name>.{1,2000}?) \.*"
    r"(?:   Passed|(?P<ending>[\w ]{0,30}\*\*\*.{1,2000}?)) +[\d.]+ sec$",
    re.MULTILINE,
)
_CTEST_END = re.compile(r"^\d+% tests passed(?:, \d+ tests failed)? out of \d+$", re.MULTILINE)
_CTEST_LOG_ENTRY = re.compile(
    r"^\d+/\d+ Test: (?P<name>.*)\nCommand: \"(?P<command>.*)\"\nDirectory: (?P<folder>.*)\n"
    r".*\nOutput:\n-+\n",
    re.MULTILINE,
)
_ONE_VALUE = re.compile(r"--gtest_filter=([^:*]+/)(\w+)")
_ADDRESS = re.compile(r"-byte object <|0x[0-9a-f]{6}")


class _LogEntry(NamedTuple):
    """One test's entry in CTest's LastTest.log."""

    command: list[str]
    folder: str
    output: str
    failed_attempts: tuple[str, ...] = ()
    """The output of each earlier attempt that failed, under ``--repeat``."""


def read_ctest(text: str, report: SuiteReport, tree: Tree) -> str:
    """Adds CTest's results to the report, and returns the rest of the text."""
    rest, start = [], 0
    for end in [*(found.end() for found in _CTEST_END.finditer(text)), None]:
        part, start = text[start:end], end or 0
        results = [*_CTEST_RESULT.finditer(part)]
        rest.append(part[: results[0].start()] if results else part)
        if not results:
            continue
        latest = {found["number"]: found for found in results}
        if end is None or _lacks_tests(results):
            report.gaps.append(CTEST_STOPPED)
        for found in latest.values():
            report.add(_ctest_case(found["name"], _ctest_ending(found)))
    if len(rest) > 1:
        expand_ctest_programs(report, text, tree)
    return "\n".join(rest)


def ctest_stopped_early(console: str) -> bool:
    """Whether CTest ran fewer tests than it planned. Its report and summary do not show that."""
    return any(_lacks_tests([*_CTEST_RESULT.finditer(part)]) for part in _CTEST_END.split(console))


def _lacks_tests(results: list[re.Match[str]]) -> bool:
    planned = max((int(found["total"] or 0) for found in results), default=0)
    return len({found["number"] for found in results}) < planned


def _ctest_ending(found: re.Match[str]) -> str:
    return " ".join((found["ending"] or "").replace("***", " ").replace("Exception:", "").split())


def _ctest_case(name: str, ending: str) -> Case:
    if ending in ("Skipped", "Not Run (Disabled)"):
        return Case(name, CaseState.SKIPPED)
    state = CaseState.FAILED if ending else CaseState.PASSED
    return Case(name, state, ending * (ending != "Failed"), unfinished=ending == "Not Run")


def expand_ctest_programs(report: SuiteReport, console: str, tree: Tree) -> None:
    """Replaces each CTest test that has cases with those cases."""
    logged, endings, retried = _ctest_log(tree), {}, set()
    for part in _CTEST_END.split(console):
        failed = set()
        for found in _CTEST_RESULT.finditer(part):
            if found["number"] in failed:
                retried.add(found["name"])
            if ending := _ctest_ending(found):
                failed.add(found["number"])
            endings[found["name"]] = ending
    if not logged and not endings:
        return
    cases, report.cases = report.cases, []
    name_counts = Counter(case.name for case in cases)
    commands = Counter(tuple(entry.command) for entry in logged.values())
    for listed in cases:
        name = listed.name.removeprefix(f"{listed.suite}::")
        is_logged = name in logged and not listed.hints and name_counts[listed.name] == 1
        case = _with_stable_name(listed, logged[name].command) if is_logged else listed
        ran = case.state in (CaseState.PASSED, CaseState.FAILED) and not case.unfinished
        ending = endings.get(name, "")
        ending = "" if ending == "Failed" else ending
        if not (ran and is_logged):
            if case.state is CaseState.PASSED and name in retried:
                case = replace(case, state=CaseState.RETRIED)
            elif case.state is CaseState.FAILED and name in endings:
                case = replace(case, faults=faults_of_program(case.text, ending))
            elif case.state is CaseState.SKIPPED and is_logged and not case.message:
                case = replace(case, message=logged[name].output.strip().rpartition("\n")[2])
            report.add(case)
            continue
        command, folder, output, failed_attempts = logged[name]
        harness_case, inner = case, cases_inside(output, tree, command, folder)
        if case.state is CaseState.FAILED:
            faults = {**(case.faults or {}), **faults_of_program(output, ending)}
            harness_case = replace(case, text=output[-MAX_TEXT:], faults=faults)
        if inner is None and commands[tuple(command)] == 1:
            harness_case = replace(harness_case, hints=tree.hint_for_program(command))
        has_cases = inner is not None and not inner.singled_out
        earlier = (cases_inside(text, tree, command, folder) for text in failed_attempts)
        is_explained = inner and has_cases and mark_retried(inner, [*filter(None, earlier)])
        if failed_attempts and case.state is CaseState.PASSED and not is_explained:
            hints = (
                inner.cases[0].hints
                if inner and inner.cases and not has_cases
                else harness_case.hints
            )
            text = failed_attempts[0][-MAX_TEXT:]
            report.add(replace(harness_case, state=CaseState.RETRIED, text=text, hints=hints))
            if not has_cases:
                continue
        report.add_program(harness_case, inner, ending)


def _with_stable_name(case: Case, command: list[str]) -> Case:
    """Gives a parameterized GoogleTest case a name that is the same in every build.

    gtest_discover_tests names a case after its parameter, whose addresses differ in each build.
    GoogleTest's own name has the parameter's number instead.
    """
    for found in filter(None, map(_ONE_VALUE.fullmatch, command)):
        head, stem, value = case.name.partition(found[1])
        if _ADDRESS.search(value):
            return replace(case, name=head + stem + found[2])
    return case


def _ctest_log(tree: Tree) -> dict[str, _LogEntry]:
    """Reads each test's output from CTest's log.

    CTest's JUnit XML has only the first 1,024 bytes of the output of a passing test.
    """
    logged: dict[str, _LogEntry] = {}
    logs = Counter[str]()
    for path in tree.new_logs:
        failed: dict[str, tuple[str, ...]] = {}
        parts = _CTEST_LOG_ENTRY.split(tree.text(path) if path.endswith(".log") else "")[1:]
        for name, command, folder, rest in zip(*[iter(parts)] * 4, strict=True):
            output, marker, verdict = rest.rpartition("<end of output>\n")
            attempts = failed.get(name, ())
            logged[name] = _LogEntry(
                command.split('" "'), folder, output if marker else rest, attempts
            )
            if "\nTest Failed.\n" in verdict:
                failed[name] = (*attempts[-_MAX_ATTEMPTS:], output)
        logs.update(set(parts[::4]))
    return {name: entry for name, entry in logged.items() if logs[name] == 1}


# Meson


_MESON_XML = ".junit.xml"
_MESON_STATES = {
    "OK": CaseState.PASSED,
    "SKIP": CaseState.SKIPPED,
    "IGNORED": CaseState.SKIPPED,
    "EXPECTEDFAIL": CaseState.EXPECTED_FAILURE,
    "UNEXPECTEDPASS": CaseState.UNEXPECTED_PASS,
    "FAIL": CaseState.FAILED,
    "ERROR": CaseState.FAILED,
    "TIMEOUT": CaseState.TIMEOUT,
}
_MESON_PROGRESS = re.compile(
    rf"^ *\d+/(\d{{1,9}}) .* (?:{'|'.join(_MESON_STATES)}) +[\d.]+s", re.MULTILINE
)
_MESON_END = re.compile(r"^Full log written to (.*/meson-logs/.*)\.txt$", re.MULTILINE)
_MESON_STOPPED = "Meson stopped before it had run every test"


def read_meson(text: str, report: SuiteReport, tree: Tree) -> str:
    """Adds the results of the Meson runs in the text to the report, and returns the rest."""
    rest, start = [], 0
    for end in _MESON_END.finditer(text):
        first = _MESON_PROGRESS.search(text, start, end.start())
        rest.append(text[start : (first or end).start()])
        start = end.end()
        base = tree.relative(end[1])
        if base is None:
            raise ReportError("Meson's build folder is outside the tree; move it inside")
        if read_meson_log(base, report, tree) < (int(first[1]) if first else 0):
            report.gaps.append(_MESON_STOPPED)
    if _MESON_PROGRESS.search(text, start):
        report.gaps.append(_MESON_STOPPED)
    return "\n".join([*rest, text[start:]])


def meson_log_of(path: Path, tree: Tree) -> str | None:
    """If a report is Meson's JUnit XML or a copy of it, returns its log's path without suffix."""
    for log in tree.new_logs:
        if (
            log.endswith(_MESON_XML)
            and regular_size(tree.root / log)
            and same_bytes(tree.root / log, path)
        ):
            return log.removesuffix(_MESON_XML)
    return None


def read_meson_log(base: str, report: SuiteReport, tree: Tree) -> int:
    """Adds the results in Meson's JSON log to the report, and returns how many tests Meson ran.

    Meson's JUnit XML shows a time-out, an unexpected pass and a TAP program's crash as passes, so
    the results come from the JSON log. The XML is written last, and shows that the run ended.
    """
    for path in (base + _MESON_XML, f"{base}.json"):
        if path not in tree.new_logs or regular_size(tree.root / path) is None:
            raise ReportError(f"Meson did not write {path}")
    read_junit(tree.root / (base + _MESON_XML), listed := SuiteReport())
    # A suite named PROJECT.TEST is the only sign that a test uses TAP.
    suites = {case.suite for case in listed.cases}
    tap = {suite[dot.end() :] for suite in suites for dot in re.finditer(r"\.", suite)}
    lines = [line for line in tree.text(f"{base}.json").split("\n") if line.strip()]
    names, failed = set(), 0
    for number, line in enumerate(lines, 1):
        try:
            test = json.loads(line)
        except (ValueError, RecursionError):
            test = None
        match test:
            case {"name": str(name), "result": str(result), "command": list(command)}:
                names.add(name)
                failed += _MESON_STATES.get(result) in FAILURES
                folder = posixpath.join(tree.inside, posixpath.dirname(posixpath.dirname(base)))
                _add_meson_test(test, [*map(str, command)], folder, name in tap, report, tree)
            case _:
                raise ReportError(f"line {number} of {base}.json is cut short, or is not Meson's")
    if not _covers(names, listed):
        report.gaps.append(f"{base}.json lacks tests that Meson ran")
    report.failed_programs += failed
    return len(lines)


def _covers(names: set[str], listed: SuiteReport) -> bool:
    """Whether the JSON log has every test of the XML.

    In the XML, a test is either a case or a dot-separated part of a suite's name.
    """
    for case in listed.cases:
        words = case.suite.split(".")[:20]
        spans = (".".join(words[a:b]) for b in range(len(words) + 1) for a in range(1, b))
        if case.name.removeprefix(f"{case.suite}::") not in names and names.isdisjoint(spans):
            return False
    return True


def _add_meson_test(
    test: dict[str, object],
    command: list[str],
    folder: str,
    is_tap: bool,
    report: SuiteReport,
    tree: Tree,
) -> None:
    result, status = str(test["result"]), test.get("returncode")
    state = _MESON_STATES.get(result, CaseState.UNCLEAR)
    output, errors = (plain(str(test.get(key) or "")) for key in ("stdout", "stderr"))
    killed = isinstance(status, int) and status < 0
    ending = (
        "timed out" if state is CaseState.TIMEOUT else f"signal {status}".replace("-", "") * killed
    )
    message = f"Meson says {result}" if state is CaseState.UNCLEAR else ""
    text = f"{output}\n{errors}".strip()[-MAX_TEXT:] if state in FAILURES else ""
    inner = (
        read_tap(output, declared=True) if is_tap else cases_inside(output, tree, command, folder)
    )
    has_cases = inner and not inner.singled_out
    hints = _meson_hints(command, folder) if has_cases else tree.hint_for_program(command)
    if state is CaseState.SKIPPED:
        message = f"{output}\n{errors}".strip().rpartition("\n")[2]
    faults = faults_of_program(f"{output}\n{errors}", ending) if state in FAILURES else None
    program = Case(str(test["name"]), state, message, text, hints=hints, faults=faults)
    report.add_program(program, inner, ending)


def _meson_hints(command: list[str], build: str) -> tuple[str, ...]:
    """Returns a test's likely files: the source that its program is named after, or its script."""
    scripts = [
        word for word in command if word.startswith("/") and not word.startswith(build + "/")
    ]
    built = [word.removeprefix(f"{build}/") for word in command if word.startswith(f"{build}/")]
    return (
        *(word + suffix for word in built[:1] for suffix in (".c", ".cc", ".cpp")),
        *scripts[:2],
    )
