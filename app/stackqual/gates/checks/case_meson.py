"""Meson's results.

Its JUnit XML shows a time-out, an unexpected pass and a TAP program's crash as passes. So the
results come from the JSON log beside it. The XML, which is written last, shows that the run ended.
"""

import json
import posixpath
import re
from pathlib import Path

from stackqual.gates.checks.case_faults import faults_of_program
from stackqual.gates.checks.case_junit import read_junit
from stackqual.gates.checks.case_programs import cases_inside
from stackqual.gates.checks.case_tap import read_tap
from stackqual.gates.checks.case_tree import Tree, plain
from stackqual.gates.checks.cases import FAILURES, MAX_TEXT, Case, Report, ReportError, State
from stackqual.gates.files import regular_size, same_bytes

_XML = ".junit.xml"
_STATES = {
    "OK": State.PASSED,
    "SKIP": State.SKIPPED,
    "IGNORED": State.SKIPPED,
    "EXPECTEDFAIL": State.EXPECTED_FAILURE,
    "UNEXPECTEDPASS": State.UNEXPECTED_PASS,
    "FAIL": State.FAILED,
    "ERROR": State.FAILED,
    "TIMEOUT": State.TIMEOUT,
}
_PROGRESS = re.compile(rf"^ *\d+/(\d{{1,9}}) .* (?:{'|'.join(_STATES)}) +[\d.]+s", re.MULTILINE)
_END = re.compile(r"^Full log written to (.*/meson-logs/.*)\.txt$", re.MULTILINE)
_STOPPED = "Meson stopped before it had run every test"


def read_meson(text: str, report: Report, tree: Tree) -> str:
    """Returns the text that is not Meson's."""
    rest, start = [], 0
    for end in _END.finditer(text):
        first = _PROGRESS.search(text, start, end.start())
        rest.append(text[start : (first or end).start()])
        start = end.end()
        base = tree.relative(end[1])
        if base is None:
            raise ReportError("Meson's build folder is outside the tree; move it inside")
        if read_log(base, report, tree) < (int(first[1]) if first else 0):
            report.gaps.append(_STOPPED)
    if _PROGRESS.search(text, start):
        report.gaps.append(_STOPPED)
    return "\n".join([*rest, text[start:]])


def log_behind(path: Path, tree: Tree) -> str | None:
    """If this report is Meson's JUnit XML or a copy of it, its path without the suffix."""
    for log in tree.new_logs:
        if (
            log.endswith(_XML)
            and regular_size(tree.root / log)
            and same_bytes(tree.root / log, path)
        ):
            return log.removesuffix(_XML)
    return None


def read_log(base: str, report: Report, tree: Tree) -> int:
    """Returns how many tests Meson ran."""
    for path in (base + _XML, f"{base}.json"):
        if path not in tree.new_logs or regular_size(tree.root / path) is None:
            raise ReportError(f"Meson did not write {path}")
    read_junit(tree.root / (base + _XML), listed := Report())
    # A suite of its own, named PROJECT.TEST, is the only sign that a test speaks TAP.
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
                failed += _STATES.get(result) in FAILURES
                folder = posixpath.join(tree.inside, posixpath.dirname(posixpath.dirname(base)))
                _add(test, [*map(str, command)], folder, name in tap, report, tree)
            case _:
                raise ReportError(f"line {number} of {base}.json is cut short, or is not Meson's")
    if not _covers(names, listed):
        report.gaps.append(f"{base}.json lacks tests that Meson ran")
    report.failed_programs += failed
    return len(lines)


def _covers(names: set[str], listed: Report) -> bool:
    """In the XML a test is a case, or its name stands between dots in that of a suite."""
    for case in listed.cases:
        words = case.suite.split(".")[:20]
        spans = (".".join(words[a:b]) for b in range(len(words) + 1) for a in range(1, b))
        if case.name.removeprefix(f"{case.suite}::") not in names and names.isdisjoint(spans):
            return False
    return True


def _add(
    test: dict[str, object],
    command: list[str],
    folder: str,
    is_tap: bool,
    report: Report,
    tree: Tree,
) -> None:
    result, status = str(test["result"]), test.get("returncode")
    state = _STATES.get(result, State.UNCLEAR)
    output, errors = (plain(str(test.get(key) or "")) for key in ("stdout", "stderr"))
    killed = isinstance(status, int) and status < 0
    ending = "timed out" if state is State.TIMEOUT else f"signal {status}".replace("-", "") * killed
    message = f"Meson says {result}" if state is State.UNCLEAR else ""
    text = f"{output}\n{errors}".strip()[-MAX_TEXT:] if state in FAILURES else ""
    inner = (
        read_tap(output, declared=True) if is_tap else cases_inside(output, tree, command, folder)
    )
    has_cases = inner and not inner.singled_out
    hints = _hints(command, folder) if has_cases else tree.hint_for_program(command)
    if state is State.SKIPPED:
        message = f"{output}\n{errors}".strip().rpartition("\n")[2]
    faults = faults_of_program(f"{output}\n{errors}", ending) if state in FAILURES else None
    program = Case(str(test["name"]), state, message, text, hints=hints, faults=faults)
    report.add_program(program, inner, ending)


def _hints(command: list[str], build: str) -> tuple[str, ...]:
    """A script in the sources, or the source that a program in the build folder is named after."""
    scripts = [
        word for word in command if word.startswith("/") and not word.startswith(build + "/")
    ]
    built = [word.removeprefix(f"{build}/") for word in command if word.startswith(f"{build}/")]
    return (
        *(word + suffix for word in built[:1] for suffix in (".c", ".cc", ".cpp")),
        *scripts[:2],
    )
