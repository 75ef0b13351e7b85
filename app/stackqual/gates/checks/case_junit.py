"""JUnit XML, with the habits of the tools that write it."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, parse
from xml.parsers.expat import errors

from stackqual.gates.causes import cause_in
from stackqual.gates.checks.case_junit_case import FAULTS, case_of
from stackqual.gates.checks.cases import MAX_TESTS, Report, ReportError, State

_MAX_ELEMENTS = 10 * MAX_TESTS
_SUITES = ("testsuites", "testsuite")
_CUT_SHORT = "it is cut short"
_CAUSES = {
    errors.XML_ERROR_NO_ELEMENTS: _CUT_SHORT,
    errors.XML_ERROR_UNCLOSED_TOKEN: _CUT_SHORT,
    errors.XML_ERROR_UNCLOSED_CDATA_SECTION: _CUT_SHORT,
    errors.XML_ERROR_PARTIAL_CHAR: _CUT_SHORT,
    errors.XML_ERROR_INCORRECT_ENCODING: "it is not in the encoding that it declares",
    errors.XML_ERROR_MISPLACED_XML_PI: "something stands before its <?xml declaration",
    errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "more follows its end; give each report its own file",
    errors.XML_ERROR_BAD_CHAR_REF: "it has a control character, which XML forbids",
}
_BAD_CHARACTER = "it has a control character, a bare & or <, or a byte outside its encoding"


def read_junit(path: Path, report: Report) -> None:
    reader = _Reader(report)
    try:
        parse(path, XMLParser(target=reader))
    except ParseError as error:
        problem = errors.messages[error.code]
        if not reader.elements:
            cause = "it is not JUnit XML, nor lit's JSON in UTF-8, nor TAP with a plan"
        elif problem == errors.XML_ERROR_INVALID_TOKEN:
            cause = _BAD_CHARACTER
        else:
            cause = f"its XML is broken: {problem}"
        line, column = error.position
        place = f"line {line}, column {column + 1}"
        raise ReportError(f"{_CAUSES.get(problem, cause)} ({place})") from error
    except (LookupError, ValueError) as error:
        raise ReportError(f"its declared encoding cannot be read ({error}); use UTF-8") from error


@dataclass
class _Suite:
    name: str
    tests: int = 0
    failures: int = 0


class _Reader(TreeBuilder):
    """Takes each case as it ends, so that a large report is never in memory at once."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.elements = 0
        self._report = report
        self._suites: list[_Suite] = []
        self._counts_cases = True

    def doctype(self, name: str, public: str, system: str) -> None:
        raise ReportError("it has a DOCTYPE, whose entities could expand without bound")

    def start(self, tag: str, attrs: dict[str, str], /) -> Element:
        self.elements += 1
        if self.elements > _MAX_ELEMENTS:
            raise ReportError(f"it has more than {_MAX_ELEMENTS:,} elements; split the gate")
        plain = _plain(tag)
        if plain in _SUITES:
            self._suites.append(_Suite(attrs.get("name", "")))
            self._counts_cases &= not _counts_unlisted(attrs)
        elif not self._suites:
            raise ReportError(f"it starts with <{tag}>, and JUnit XML with <testsuites>")
        return super().start(plain, attrs)

    def end(self, tag: str, /) -> Element:
        element = super().end(_plain(tag))
        if element.tag == "testcase":
            self._add(element)
            element.clear()
        elif element.tag in _SUITES:
            self._close(element)
            element.clear()
        return element

    def _add(self, element: Element) -> None:
        suite, gaps = self._suites[-1], self._report.gaps
        faults = sum(child.tag in FAULTS for child in element)
        suite.tests += 1
        if not element.get("name"):
            # Surefire and GoogleTest write a fixture's failure so, and pytest an interruption.
            suite.failures += faults
            gaps.append(_outside(suite) if faults else "the run stopped in the middle of a test")
            return
        case = case_of(element, suite.name)
        self._report.add(case)
        suite.failures += max(faults, case.state in (State.FAILED, State.TIMEOUT))
        if case.state is State.FAILED and case.message == "collection failure":
            cause = cause_in(case.text.encode(errors="replace"))
            why = f": {cause.text}" if cause else ""
            gaps.append(f"pytest could not collect {case.name}{why}")
        elif element.get("classname") == "Test suite failed to run":
            gaps.append(f"jest could not run {element.get('name')}")
        elif case.message == "User interrupt":
            gaps.append("lit stopped early")

    def _close(self, element: Element) -> None:
        root, suite, gaps = self._suites[0].name, self._suites.pop(), self._report.gaps
        tests = _count(element, "tests")
        failures = _count(element, "failures") + _count(element, "errors")
        if not self._counts_cases:
            tests, failures = min(tests, 1), min(failures, 1)
        if any(child.tag in FAULTS for child in element):
            gaps.append(_outside(suite))
        if failures > suite.failures:
            gaps.append(f"the report counts more failures than the {suite.failures:,} it lists")
        if tests > suite.tests:
            gaps.append(f"the report counts more tests than the {suite.tests:,} it lists")
        if self._suites:
            self._suites[-1].tests += suite.tests
            self._suites[-1].failures += suite.failures
            if root == "jest tests" and suite.tests > tests and not _count(element, "errors"):
                gaps.append("jest-junit lists a test.todo as if it had passed; make it a test.skip")
        elif root == "AllTests" and "failures" not in element.attrib:
            gaps.append("GoogleTest listed its tests and ran none")


def _plain(tag: str) -> str:
    """A failure in a namespace or in capitals is still a failure."""
    return tag.rpartition("}")[2].lower()


def _counts_unlisted(suite: dict[str, str]) -> bool:
    """pytest counts subtests, and Catch2 and doctest count assertions."""
    is_pytest = suite.get("name") in ("pytest", "pytest tests")
    return is_pytest or suite.get("hostname") == "tbd" or "doctest_version" in suite


def _outside(suite: _Suite) -> str:
    return f"suite {suite.name} has an error outside its tests"


def _count(element: Element, attribute: str) -> int:
    count = element.get(attribute) or "0"
    try:
        return int(count)
    except ValueError:
        raise ReportError(f"a suite has {attribute}={count[:40]!r}, which is no count") from None
