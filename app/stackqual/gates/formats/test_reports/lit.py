"""Parses lit's JSON report (``lit -o``), and recovers what lit's xunit output leaves out."""

import json
import re
from dataclasses import replace
from pathlib import Path

from stackqual.gates.formats.test_reports.cases import (
    MAX_TEXT,
    Case,
    CaseState,
    ReportError,
    SuiteReport,
)
from stackqual.gates.formats.test_reports.tree import Tree

_CODES = {
    "PASS": CaseState.PASSED,
    "FLAKYPASS": CaseState.RETRIED,
    "XFAIL": CaseState.EXPECTED_FAILURE,
    "UNSUPPORTED": CaseState.UNSUPPORTED,
    "SKIPPED": CaseState.SKIPPED,
    "EXCLUDED": CaseState.SKIPPED,
    "XPASS": CaseState.UNEXPECTED_PASS,
    "FAIL": CaseState.FAILED,
    "UNRESOLVED": CaseState.FAILED,
    "FIXED": CaseState.FAILED,  # The test passed only after lit had rewritten it.
    "TIMEOUT": CaseState.TIMEOUT,
}
SHOW_HIDDEN = "--show-xfail --show-flakypass"
"""The options that make lit print the tests that its xunit output shows as plain passes."""
_HIDDEN = {"Expectedly Failed": "XFAIL", "Passed With Retry": "FLAKYPASS"}
_RESULT = re.compile(r"^(XFAIL|FLAKYPASS): (.+ :: .+) \(\d+ of \d+.*\)$", re.MULTILINE)
_GROUP = re.compile(rf"^({'|'.join(_HIDDEN)}) Tests \(\d+\):\n((?:  .+\n)+)", re.MULTILINE)
_TOTAL = re.compile(rf"^  ({'|'.join(_HIDDEN)}) *: +(\d{{1,9}})\b", re.MULTILINE)
_ALWAYS_FAILS = re.compile(r"\bXFAIL: *\* *$", re.MULTILINE)


def read_lit(path: Path, report: SuiteReport) -> None:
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


def add_what_lit_printed(report: SuiteReport, console: str) -> None:
    """Corrects the expected failures and retries that the xunit output shows as passes."""
    codes = {name: code for code, name in _RESULT.findall(console)}
    for label, names in _GROUP.findall(console):
        codes |= dict.fromkeys(map(str.strip, names.splitlines()), _HIDDEN[label])
    in_xunit = {_xunit_name(name): _CODES[code] for name, code in codes.items()}
    for number, case in enumerate(report.cases if in_xunit else ()):
        if case.state is CaseState.PASSED and case.name in in_xunit:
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
    """Marks the passes whose source has ``XFAIL: *``, for a run whose console is not available.

    Such a test cannot have passed, because lit would have reported an XPASS.
    """
    for number, (case, file) in enumerate(zip(cases, files, strict=True)):
        is_lits = file and case.name.startswith(f"{case.suite}.")
        if (
            is_lits
            and case.state is CaseState.PASSED
            and _ALWAYS_FAILS.search(tree.text(file or ""))
        ):
            cases[number] = replace(case, state=CaseState.EXPECTED_FAILURE)


def lacks_program(state: CaseState, output: str) -> bool:
    """Whether a lit test failed for lack of a program. lit's JUnit XML has the same output."""
    return state is CaseState.FAILED and output.startswith("Exit Code: 127")


def _xunit_name(name: str) -> str:
    suite, _, path = name.partition(" :: ")
    suite = suite.replace(".", "-")
    folder, _, own = path.rpartition("/")
    return f"{suite}.{folder.replace('.', '_') or suite}::{own}"


def _case(name: str, code: str, output: str) -> Case:
    state = _CODES.get(code, CaseState.UNCLEAR)
    suite, _, path = name.partition(" :: ")
    if state is CaseState.PASSED:
        return Case(name, state, suite=suite, hints=(path,))
    message = "" if code in ("FAIL", "XFAIL", "UNSUPPORTED") else f"lit says {code}"
    text = "" if state is CaseState.EXPECTED_FAILURE else output[:MAX_TEXT]
    return Case(name, state, message, text, suite, (path,), lacks_program(state, text))
