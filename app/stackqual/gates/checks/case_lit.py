"""lit's JSON report, as ``lit -o`` writes it, and what its xunit output leaves out."""

import json
import re
from dataclasses import replace
from pathlib import Path

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Report, ReportError, State

_CODES = {
    "PASS": State.PASSED,
    "FLAKYPASS": State.RETRIED,
    "XFAIL": State.EXPECTED_FAILURE,
    "UNSUPPORTED": State.UNSUPPORTED,
    "SKIPPED": State.SKIPPED,
    "EXCLUDED": State.SKIPPED,
    "XPASS": State.UNEXPECTED_PASS,
    "FAIL": State.FAILED,
    "UNRESOLVED": State.FAILED,
    "FIXED": State.FAILED,  # It passed only once lit had rewritten it.
    "TIMEOUT": State.TIMEOUT,
}
SHOW_HIDDEN = "--show-xfail --show-flakypass"
"""With these options lit names the tests that its xunit output shows as plain passes."""
_HIDDEN = {"Expectedly Failed": "XFAIL", "Passed With Retry": "FLAKYPASS"}
_RESULT = re.compile(r"^(XFAIL|FLAKYPASS): (.+ :: .+) \(\d+ of \d+.*\)$", re.MULTILINE)
_GROUP = re.compile(rf"^({'|'.join(_HIDDEN)}) Tests \(\d+\):\n((?:  .+\n)+)", re.MULTILINE)
_TOTAL = re.compile(rf"^  ({'|'.join(_HIDDEN)}) *: +(\d{{1,9}})\b", re.MULTILINE)
_ALWAYS_FAILS = re.compile(r"\bXFAIL: *\* *$", re.MULTILINE)


def read_lit(path: Path, report: Report) -> None:
    try:
        tests = json.loads(path.read_text("utf-8-sig")).get("tests")
    except UnicodeDecodeError as error:
        raise ReportError(f"it is not UTF-8 (at byte {error.start})") from error
    except (ValueError, RecursionError) as error:
        raise ReportError(f"its JSON is broken or cut short: {error}") from error
    if not isinstance(tests, list):
        raise ReportError('it is JSON with no list of "tests" as lit writes; ask for JUnit XML')
    for number, test in enumerate(tests, 1):
        match test:
            case {"name": str(name), "code": str(code)} if name:
                report.add(_case(name, code.strip().upper(), str(test.get("output") or "")))
            case _:
                raise ReportError(f'its test number {number} lacks a "name" or a "code"')


def add_what_lit_printed(report: Report, console: str) -> None:
    codes = {name: code for code, name in _RESULT.findall(console)}
    for label, names in _GROUP.findall(console):
        codes |= dict.fromkeys(map(str.strip, names.splitlines()), _HIDDEN[label])
    in_xunit = {_xunit_name(name): _CODES[code] for name, code in codes.items()}
    for number, case in enumerate(report.cases if in_xunit else ()):
        if case.state is State.PASSED and case.name in in_xunit:
            report.cases[number] = replace(case, state=in_xunit[case.name])
    for label, count in _TOTAL.findall(console):
        code = _HIDDEN[label]
        named = max(
            [*codes.values()].count(code), sum(c.state is _CODES[code] for c in report.cases)
        )
        if int(count) > named:
            report.gaps.append(
                f"lit counts {code} results that its xunit output shows as passes; "
                "use lit -o {output}"
            )


def mark_expected_failures(cases: list[Case], files: list[str | None], tree: Tree) -> None:
    """For a run whose console is not at hand. Such a test cannot pass: it would be an XPASS."""
    for number, (case, file) in enumerate(zip(cases, files, strict=True)):
        is_lits = file and case.name.startswith(f"{case.suite}.")
        if is_lits and case.state is State.PASSED and _ALWAYS_FAILS.search(tree.text(file or "")):
            cases[number] = replace(case, state=State.EXPECTED_FAILURE)


def _xunit_name(name: str) -> str:
    suite, _, path = name.partition(" :: ")
    suite = suite.replace(".", "-")
    folder, _, own = path.rpartition("/")
    return f"{suite}.{folder.replace('.', '_') or suite}::{own}"


def lacks_program(state: State, output: str) -> bool:
    """lit's JUnit XML holds the same output."""
    return state is State.FAILED and output.startswith("Exit Code: 127")


def _case(name: str, code: str, output: str) -> Case:
    state = _CODES.get(code, State.UNCLEAR)
    suite, _, path = name.partition(" :: ")
    if state is State.PASSED:
        return Case(name, state, suite=suite, hints=(path,))
    message = "" if code in ("FAIL", "XFAIL", "UNSUPPORTED") else f"lit says {code}"
    text = "" if state is State.EXPECTED_FAILURE else output[:MAX_TEXT]
    return Case(name, state, message, text, suite, (path,), lacks_program(state, text))
