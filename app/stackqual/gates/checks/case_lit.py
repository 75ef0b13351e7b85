"""lit's JSON report, as ``lit -o`` writes it."""

import json
from pathlib import Path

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
