"""JUnit XML, with the habits of the tools that write it."""

import codecs
import re
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, parse
from xml.parsers.expat import errors

from stackqual.gates.causes import cause_in
from stackqual.gates.checks.case_googletest import FAILED_FAST, SKIPPED_IN_SET_UP
from stackqual.gates.checks.case_junit_case import FAULTS, RETRIES, case_of
from stackqual.gates.checks.case_tries import as_one, grouped, of_gradle, of_pytest
from stackqual.gates.checks.cases import MAX_TESTS, Case, Report, ReportError, State, add_case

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
    errors.XML_ERROR_BAD_CHAR_REF: "it refers to a character that XML forbids",
}
_BAD_CHARACTER = "it has a bare & or <, or a byte outside its encoding"
# XML forbids these, and runners copy them from what tests print. pytest writes `#x1B`.
_CONTROL = re.compile(
    rb"(?:\x1b|&#0*27;|&#x0*1[bB];|#x1B(?=\[))(?:\[[0-9;?]*[A-Za-z]|\(B)?"
    rb"|[\x00-\x08\x0b\x0c\x0e-\x1f]"
    rb"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)
_OF_GO = re.compile(r"::(?:Test|Example|Fuzz)\w*(?:/|$)")
_EPOCH = ("1970-01-01T", "1969-12-31T")
"""In local time."""


def read_junit(path: Path, report: Report) -> None:
    reader = _Reader(report)
    try:
        parse(BytesIO(_without_controls(path.read_bytes())), XMLParser(target=reader))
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


def _without_controls(xml: bytes) -> bytes:
    for mark, encoding in ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")):
        if xml.startswith((mark, "<".encode(encoding))):
            narrow = xml.decode(encoding, "replace").encode()
            return _CONTROL.sub(b"", narrow).decode().encode(encoding)
    return _CONTROL.sub(b"", xml)


@dataclass
class _Suite:
    name: str
    tool: str = ""
    """The one that wrote it, if its habits matter."""
    timestamp: str = ""
    tests: int = 0
    failures: int = 0
    retries: int = 0
    """Surefire counts each as a test and a failure."""
    is_class: bool = True
    cases: list[Case] = field(default_factory=list)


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
            # unittest-xml-reporting adds the time to a suite's name.
            name = re.sub(r"-20\d{12}$", "", attrs.get("name", ""))
            tool = _tool(attrs) or (self._suites[-1].tool if self._suites else "")
            self._suites.append(_Suite(name, tool, attrs.get("timestamp", "")))
            self._counts_cases &= not _counts_unlisted(attrs)
        elif not self._suites:
            raise ReportError(f"it starts with <{tag}>, and JUnit XML with <testsuites>")
        elif plain == "property" and attrs.get("name") == "go.version":
            self._suites[-1].tool = "go"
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
        suite.is_class &= element.get("classname") == suite.name and bool(suite.timestamp)
        suite.retries += sum(child.tag in RETRIES for child in element)
        # pytest writes an interruption so, and Surefire and GoogleTest a fixture's failure.
        is_of_class = element.get("classname") == suite.name
        is_fixture = faults and (suite.tool in ("jvm", "googletest") or is_of_class)
        if "name" not in element.attrib or (is_fixture and not element.get("name")):
            suite.failures += faults
            gaps.append(_outside(suite) if faults else "the run stopped in the middle of a test")
            return
        case = case_of(element, suite.name, suite.tool)
        if suite.tool == "googletest" and self._never_started(element):
            if case.state is State.PASSED:
                case = replace(case, state=State.SKIPPED, message=SKIPPED_IN_SET_UP)
            elif element.get("status") == "run" and any(one.failures for one in self._suites):
                gaps.append(FAILED_FAST)
        add_case(suite.cases, case)
        suite.failures += max(faults, case.state in (State.FAILED, State.TIMEOUT))
        if case.state is State.FAILED and case.message == "collection failure":
            cause = cause_in(case.text.encode(errors="replace"))
            why = f": {cause.text}" if cause else ""
            gaps.append(f"pytest could not collect {case.name}{why}")
        elif element.get("classname") == "Test suite failed to run":
            gaps.append(f"jest could not run {element.get('name')}")
        elif case.message == "User interrupt":
            gaps.append("lit stopped early")

    def _never_started(self, element: Element) -> bool:
        """GoogleTest calls such a test completed, and only its time stamp tells."""
        has_clock = not self._suites[0].timestamp.startswith(_EPOCH)
        return has_clock and element.get("timestamp", "").startswith(_EPOCH)

    def _close(self, element: Element) -> None:
        root, suite, gaps = self._suites[0].name, self._suites.pop(), self._report.gaps
        tests = _count(element, "tests")
        failures = _count(element, "failures") + _count(element, "errors")
        for case in _with_tries_joined(suite, tests):
            self._report.add(case)
        if not self._counts_cases:
            tests, failures = min(tests, 1), min(failures, 1)
        if any(child.tag in FAULTS for child in element):
            gaps.append(_outside(suite))
        if failures > suite.failures + suite.retries:
            gaps.append(f"the report counts more failures than the {suite.failures:,} it lists")
        if tests > suite.tests + suite.retries:
            gaps.append(f"the report counts more tests than the {suite.tests:,} it lists")
        if self._suites:
            self._suites[-1].tests += suite.tests
            self._suites[-1].failures += suite.failures
            self._suites[-1].retries += suite.retries
            if root == "jest tests" and suite.tests > tests and not _count(element, "errors"):
                gaps.append("jest-junit lists a test.todo as if it had passed; make it a test.skip")
        elif root == "AllTests" and "failures" not in element.attrib:
            gaps.append("GoogleTest listed its tests and ran none")


def _tool(suite: dict[str, str]) -> str:
    name = suite.get("name")
    if name in ("pytest", "pytest tests"):
        return "pytest"
    if name == "AllTests":
        return "googletest"
    if suite.get("hostname") == "tbd" or "doctest_version" in suite:
        return "catch2"
    if name in ("jest tests", "vitest tests", "Mocha Tests"):
        return "javascript"
    return "jvm" if any("surefire" in value for value in suite.values()) else ""


def _with_tries_joined(suite: _Suite, counted: int) -> list[Case]:
    """Only where a name is known to mean one test."""
    groups = grouped(suite.cases)
    if len(groups) == len(suite.cases):
        return suite.cases
    # pytest does not count a retry, and does count a test that it runs on each of its workers.
    if suite.tool == "pytest" and 2 * len(groups) <= len(suite.cases) <= counted:
        return suite.cases
    is_go = not suite.tool and all(_OF_GO.search(case.name) for case in suite.cases)
    if suite.tool in ("pytest", "go") or (is_go and "/" in suite.name):
        return [*map(of_pytest if suite.tool == "pytest" else as_one, groups)]
    if suite.is_class and not suite.tool:  # Gradle's test-retry plugin
        return [case for tries in groups for case in of_gradle(tries)]
    return suite.cases


def _plain(tag: str) -> str:
    """A failure in a namespace or in capitals is still a failure."""
    return tag.rpartition("}")[2].lower()


def _counts_unlisted(suite: dict[str, str]) -> bool:
    """pytest counts subtests, and Catch2 and doctest count assertions."""
    return _tool(suite) in ("pytest", "catch2")


def _outside(suite: _Suite) -> str:
    return f"suite {suite.name} has an error outside its tests"


def _count(element: Element, attribute: str) -> int:
    count = element.get(attribute) or "0"
    try:
        return int(count)
    except ValueError:
        raise ReportError(f"a suite has {attribute}={count[:40]!r}, which is no count") from None
