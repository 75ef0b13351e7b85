"""What automake's test harnesses print: the parallel one, its TAP driver, and the serial one."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace

from stackqual.gates.checks.case_faults import faults_of_program
from stackqual.gates.checks.case_programs import cases_inside
from stackqual.gates.checks.case_tap import point
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import FAILURES, MAX_TEXT, Case, Inner, Report, State

_STATES = {
    "PASS": State.PASSED,
    "SKIP": State.SKIPPED,
    "XFAIL": State.EXPECTED_FAILURE,
    "XPASS": State.UNEXPECTED_PASS,
    "FAIL": State.FAILED,
    "ERROR": State.FAILED,
}
_EVENT = re.compile(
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
"""The test's own name is last, since the build has made a file of that name."""


def read_automake(text: str, report: Report, tree: Tree) -> str:
    """Returns the text that is not the harness's."""
    if "check-TESTS" not in text and "Testsuite summary" not in text:
        return text
    folders, rest = [""], []
    lines: list[re.Match[str]] = []
    kept, start, replaying = 0, None, False
    for event in _EVENT.finditer(text):
        if event["total"] or (event["ran"] and not replaying):
            _add_suite(lines, event, folders[-1], report, tree)
            begin = lines[0].start() if lines else event.start()
            rest.append(text[kept : begin if start is None else start])
            lines, kept, start, replaying = [], event.end(), None, False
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
    return "\n".join([*rest, text[kept:]])


def _add_suite(
    lines: list[re.Match[str]], summary: re.Match[str], folder: str, report: Report, tree: Tree
) -> None:
    if summary["total"]:
        counts = re.findall(r"# (?:FAIL|XPASS|ERROR): +(\d{1,9})", summary["counts"])
        total, bad = int(summary["total"]), sum(map(int, counts))
    else:
        total, bad = int(summary["ran"]) + int(summary["idle"] or 0), int(summary["bad"] or 0)
    if len(lines) > total:  # The serial harness shows what tests print, which may look the same.
        own = [line for line in lines if not line["rest"]]
        files = [line for line in own if posixpath.join(folder, line["test"]) in tree.paths]
        lines = next((some for some in (own, files) if len(some) == total), lines)
    if len(lines) < total or sum(_STATES[line["word"]] in FAILURES for line in lines) < bad:
        report.gaps.append(f"automake counts more results than the {len(lines):,} it printed")
    tests = defaultdict(list)
    for line in lines:
        tests[posixpath.normpath(posixpath.join(folder, line["test"]))].append(line)
    for name, results in tests.items():
        log = tree.text(f"{name}.log") or tree.text(f"{posixpath.splitext(name)[0]}.log")
        log = log if summary["total"] else ""
        program = Case(name, State.PASSED, hints=tuple(name + suffix for suffix in _SOURCES))
        if any(line["rest"] for line in results):
            _add_tap(replace(program, text=log[-MAX_TEXT:]), results, report)
            continue
        for line in results:
            _add_plain(replace(program, state=_STATES[line["word"]]), log, report, tree)


def _add_plain(program: Case, log: str, report: Report, tree: Tree) -> None:
    status = int(found[1]) if (found := _EXIT.search(log)) else 0
    output = log[: found.start() if found else None]
    ending = f"exit status {status}" if status > 128 else ""
    if program.state in FAILURES:
        program = replace(
            program, text=output[-MAX_TEXT:], faults=faults_of_program(output, ending)
        )
    elif program.state is State.SKIPPED:
        program = replace(program, message=output.strip().rpartition("\n")[2])
    command = [f"{tree.inside}/{program.name}"]
    inner = cases_inside(output, tree, command, posixpath.dirname(command[0]))
    report.add_program(program, inner, ending)


def _add_tap(program: Case, results: list[re.Match[str]], report: Report) -> None:
    inner, ending, state = Inner(), "", State.PASSED
    for line in results:
        told, said = _STATES[line["word"]], line["rest"].removeprefix(" - ").strip()
        if told in FAILURES:
            state = State.FAILED
        if found := _POINT.fullmatch(line["rest"]):
            case = point(found[1] or "", told, line[0])
            inner.cases.append(replace(case, text=program.text) if told in FAILURES else case)
        elif exit := _TAP_EXIT.match(said):
            ending = said if int(exit[1]) > 128 else ending
        elif told in FAILURES:
            inner.unfinished = inner.unfinished or said
        else:
            state = told
    text = program.text if state is State.FAILED else ""
    whole = replace(program, state=state, text=text)
    report.add_program(whole, inner if inner.cases or inner.unfinished else None, ending)
