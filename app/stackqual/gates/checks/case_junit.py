"""JUnit XML, with the habits of the tools that write it."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, parse

from junitparser import Skipped, TestCase

from stackqual.gates.checks.cases import MAX_TESTS, MAX_TEXT, Case, Report, ReportError, State

_MAX_ELEMENTS = 10 * MAX_TESTS
_SUITES = ("testsuites", "testsuite")
_RETRIES = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
_UNNAMED_SUITES = ("pytest", "(empty)")
# CTest fails such tests and writes them as skipped.
_NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")
_UNSUPPORTED = ("Missing required feature", "Unsupported configuration")
_STATUSES = {
    **dict.fromkeys(["fail", "failed", "failure", "error"], State.FAILED),
    **dict.fromkeys(["disabled", "notrun", "skipped", "ignored"], State.SKIPPED),
}


def read_junit(path: Path, report: Report) -> None:
    try:
        parse(path, XMLParser(target=_Reader(report)))
    except (ParseError, LookupError, ValueError) as error:
        raise ReportError(f"it is cut short, or is not JUnit XML or lit JSON: {error}") from error


@dataclass
class _Suite:
    name: str
    tests: int = 0
    failures: int = 0


class _Reader(TreeBuilder):
    """Takes each case as it ends, so that a large report is never in memory at once."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report
        self._suites: list[_Suite] = []
        self._elements = 0
        self._pytest = False

    def doctype(self, name: str, public: str, system: str) -> None:
        raise ReportError("it has a DOCTYPE, whose entities could expand without bound")

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self._elements += 1
        if self._elements > _MAX_ELEMENTS:
            raise ReportError(f"it has more than {_MAX_ELEMENTS:,} elements; split the gate")
        if tag in _SUITES:
            self._suites.append(_Suite(attrs.get("name", "")))
            self._pytest |= attrs.get("name") in ("pytest", "pytest tests")
        elif not self._suites:
            raise ReportError(f"it starts with <{tag}>, and JUnit XML with <testsuites>")
        return super().start(tag, attrs)

    def end(self, tag: str, /) -> Element:
        element = super().end(tag)
        if tag == "testcase":
            self._add(element)
            element.clear()
        elif tag in _SUITES:
            self._close(self._suites.pop(), element)
            element.clear()
        return element

    def _add(self, element: Element) -> None:
        suite, gaps = self._suites[-1], self._report.gaps
        suite.tests += 1
        if not element.get("name"):  # As pytest leaves the test that it was stopped in.
            gaps.append("the run stopped in the middle of a test")
            return
        case = _case(element, suite.name)
        self._report.add(case)
        if case.state is State.FAILED:
            suite.failures += max(1, sum(child.tag in ("failure", "error") for child in element))
            if case.message == "collection failure":
                gaps.append(f"pytest could not collect {case.name}")
        elif case.message == "User interrupt":
            gaps.append("lit stopped early")

    def _close(self, suite: _Suite, element: Element) -> None:
        tests = _count(element, "tests")
        failures = _count(element, "failures") + _count(element, "errors")
        if self._pytest:  # It counts subtests and does not list them.
            tests, failures = min(tests, 1), min(failures, 1)
        gaps = self._report.gaps
        if element.find("error") is not None or element.find("failure") is not None:
            gaps.append(f"suite {suite.name} has an error outside its tests")
        if failures > suite.failures:
            gaps.append(f"the report counts more failures than the {suite.failures:,} it lists")
        if tests > suite.tests:
            gaps.append(f"the report counts more tests than the {suite.tests:,} it lists")
        if self._suites:
            self._suites[-1].tests += suite.tests
            self._suites[-1].failures += suite.failures


def _count(element: Element, attribute: str) -> int:
    return int(element.get(attribute) or 0)


def _case(element: Element, suite: str) -> Case:
    name, group = element.get("name", ""), element.get("classname", "")
    parts = [group] * (group != name) + [name]
    if suite not in _UNNAMED_SUITES and suite not in group:
        parts.insert(0, suite)
    state, message, text = _ending(element)
    hints = (file,) if (file := element.get("file")) else _hints(suite, group, name)
    return Case("::".join(filter(None, parts)), state, message, text[:MAX_TEXT], suite, hints)


def _ending(element: Element) -> tuple[State, str, str]:
    status = _STATUSES.get(element.get("status", "").lower())
    if not len(element):
        return status or State.PASSED, "", ""
    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    results = sorted(case.result, key=lambda result: isinstance(result, Skipped))
    if not results and not status:
        retry = next((child for child in element if child.tag in _RETRIES), None)
        if retry is None:
            return State.PASSED, "", ""
        return State.RETRIED, retry.get("message", ""), "".join(retry.itertext())
    texts = [*(result.text for result in results), case.system_out, case.system_err]
    text = "\n".join(filter(None, texts))
    if not results:
        return status or State.PASSED, "", text
    first, message = results[0], results[0].message or ""
    if not isinstance(first, Skipped) or status is State.FAILED or message in _NOT_STARTED:
        return State.FAILED, message, text
    if first.type == "pytest.xfail":
        return State.EXPECTED_FAILURE, message, ""
    return State.UNSUPPORTED if message.startswith(_UNSUPPORTED) else State.SKIPPED, message, ""


def _hints(suite: str, group: str, name: str) -> tuple[str, ...]:
    if group == name and suite != "pytest":  # CTest, whose tests have no file.
        return ()
    if "." in name and group.startswith(f"{suite}."):  # lit
        folder = group.removeprefix(f"{suite}.")
        return (f"{folder}/{name}", name) if folder == suite else (f"{folder}/{name}",)
    if "/" in group:
        return (group,)
    # pytest names a module that it skips or cannot collect as a test with no class.
    words = (group or name).partition("$")[0].split(".")[:20]
    classes = [f"{'/'.join(words)}.{suffix}" for suffix in ("java", "kt", "scala", "groovy")]
    return (*classes, *(f"{'/'.join(words[:n])}.py" for n in range(len(words), 0, -1)))
