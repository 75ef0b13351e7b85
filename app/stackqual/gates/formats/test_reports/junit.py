"""Parses JUnit XML, allowing for the quirks of the tools that write it."""

import codecs
import re
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, parse
from xml.parsers.expat import errors

from stackqual.gates.causes import cause_in
from stackqual.gates.formats.test_reports.cases import (
    CUT_OFF,
    FAILURE_COUNT,
    MAX_TESTS,
    MAX_TEXT,
    Case,
    CaseState,
    ReportError,
    SuiteReport,
    add_case,
    faults_in,
    faults_in_traceback,
)
from stackqual.gates.formats.test_reports.lit import lacks_program
from stackqual.gates.formats.test_reports.programs import FAILED_FAST, SKIPPED_IN_SET_UP
from stackqual.gates.formats.test_reports.retries import (
    grouped_by_name,
    join_attempts,
    join_gradle_attempts,
    join_pytest_attempts,
)

_MAX_ELEMENTS = 10 * MAX_TESTS
_SUITES = ("testsuites", "testsuite")
_CUT_SHORT = "it is cut short"
_CAUSES = {
    errors.XML_ERROR_NO_ELEMENTS: _CUT_SHORT,
    errors.XML_ERROR_UNCLOSED_TOKEN: _CUT_SHORT,
    errors.XML_ERROR_UNCLOSED_CDATA_SECTION: _CUT_SHORT,
    errors.XML_ERROR_PARTIAL_CHAR: _CUT_SHORT,
    errors.XML_ERROR_INCORRECT_ENCODING: "it is not in the encoding that it declares",
    errors.XML_ERROR_MISPLACED_XML_PI: "something comes before its <?xml declaration",
    errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "more follows its end; give each report its own file",
    errors.XML_ERROR_BAD_CHAR_REF: "it refers to a character that XML forbids",
}
_BAD_CHARACTER = "it has a bare & or <, or a byte outside its encoding"
# XML forbids these characters, but runners copy them from tests' output. pytest writes `#x1B`.
_CONTROL = re.compile(
    rb"(?:\x1b|&#0*27;|&#x0*1[bB];|#x1B(?=\[))(?:\[[0-9;?]*[A-Za-z]|\(B)?"
    rb"|[\x00-\x08\x0b\x0c\x0e-\x1f]"
    rb"|&#(?:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)
_OF_GO = re.compile(r"::(?:Test|Example|Fuzz)\w*(?:/|$)")
_EPOCH = ("1970-01-01T", "1969-12-31T")
"""The start of a zero timestamp, in any time zone."""

_FAULTS = ("failure", "error")
_RETRIES = ("flakyfailure", "flakyerror", "rerunfailure", "rerunerror")
ATTEMPTS_PROPERTY = "stackqual-tries"
"""The property in which jest-junit is asked to write a test's number of attempts."""
_UNNAMED = "(no name)"
_UNNAMED_SUITES = ("pytest", "(empty)")
# With these messages, CTest fails a test but writes it as skipped.
_NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")
_UNSUPPORTED = ("Missing required feature", "Unsupported configuration")
_GIVES_NO_REASON = re.compile(r"SKIP_\w+(?:=\d+)?|collection skipped|(?i:skip(?:ped)?)|")
# The text that GoogleTest, Go and pytest put around the reason for a skip.
_LOCATION = re.compile(
    r"^ *\S+:\d+(?:(?:: Skipped)?\n|: )|^ *(?:=== RUN|--- SKIP).*"
    r"|^\('[^'\n]+', \d+, ['\"]Skipped: |['\"]\)\Z",
    re.MULTILINE,
)
_MULTIPLE = re.compile(r"Multiple Failures \((\d{1,9}) failures?\)|There were (\d{1,9}) errors")
_CUT_OFF = (
    "Timeout",
    "SEGFAULT",
    "ILLEGAL",
    "NUMERICAL",
    "Subprocess aborted",
    "Subprocess killed",
)
_STATUSES = {
    **dict.fromkeys(["", "run", "completed", "pass", "passed", "success", "ok"], CaseState.PASSED),
    **dict.fromkeys(["fail", "failed", "failure", "error"], CaseState.FAILED),
    **dict.fromkeys(["disabled", "notrun", "skipped", "ignored", "suppressed"], CaseState.SKIPPED),
    "untested": CaseState.SKIPPED,
    "timeout": CaseState.TIMEOUT,
}


def read_junit(path: Path, report: SuiteReport) -> None:
    reader = _JUnitReader(report)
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
    """The tool that wrote the suite, if it has quirks that matter."""
    timestamp: str = ""
    tests: int = 0
    failures: int = 0
    retries: int = 0
    """The number of retries. Surefire counts each of them as a test and as a failure."""
    is_class: bool = True
    cases: list[Case] = field(default_factory=list)


class _JUnitReader(TreeBuilder):
    """Handles each case as it ends, so that a large report's elements are never all in memory."""

    def __init__(self, report: SuiteReport) -> None:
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
        faults = sum(child.tag in _FAULTS for child in element)
        suite.tests += 1
        suite.is_class &= element.get("classname") == suite.name and bool(suite.timestamp)
        suite.retries += sum(child.tag in _RETRIES for child in element)
        # A nameless case is pytest's interruption, or a failed fixture of Surefire or GoogleTest.
        is_of_class = element.get("classname") == suite.name
        is_fixture = faults and (suite.tool in ("jvm", "googletest") or is_of_class)
        if "name" not in element.attrib or (is_fixture and not element.get("name")):
            suite.failures += faults
            gaps.append(_outside(suite) if faults else "the run stopped in the middle of a test")
            return
        case = _read_case(element, suite.name, suite.tool)
        if suite.tool == "googletest" and self._never_started(element):
            if case.state is CaseState.PASSED:
                case = replace(case, state=CaseState.SKIPPED, message=SKIPPED_IN_SET_UP)
            elif element.get("status") == "run" and any(one.failures for one in self._suites):
                gaps.append(FAILED_FAST)
        add_case(suite.cases, case)
        suite.failures += max(faults, case.state in (CaseState.FAILED, CaseState.TIMEOUT))
        if case.state is CaseState.FAILED and case.message == "collection failure":
            cause = cause_in(case.text.encode(errors="replace"))
            why = f": {cause.text}" if cause else ""
            gaps.append(f"pytest could not collect {case.name}{why}")
        elif element.get("classname") == "Test suite failed to run":
            gaps.append(f"jest could not run {element.get('name')}")
        elif case.message == "User interrupt":
            gaps.append("lit stopped early")

    def _never_started(self, element: Element) -> bool:
        """Whether a GoogleTest case never started.

        It is marked completed, but has a zero timestamp.
        """
        has_clock = not self._suites[0].timestamp.startswith(_EPOCH)
        return has_clock and element.get("timestamp", "").startswith(_EPOCH)

    def _close(self, element: Element) -> None:
        root, suite, gaps = self._suites[0].name, self._suites.pop(), self._report.gaps
        tests = _count(element, "tests")
        failures = _count(element, "failures") + _count(element, "errors")
        for case in _with_attempts_joined(suite, tests):
            self._report.add(case)
        if not self._counts_cases:
            tests, failures = min(tests, 1), min(failures, 1)
        if any(child.tag in _FAULTS for child in element):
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


def _with_attempts_joined(suite: _Suite, counted: int) -> list[Case]:
    """Joins the attempts of each test, for the tools in which a name is known to mean one test."""
    groups = grouped_by_name(suite.cases)
    if len(groups) == len(suite.cases):
        return suite.cases
    # pytest does not count a retry, but it does count a test once for each worker that runs it.
    if suite.tool == "pytest" and 2 * len(groups) <= len(suite.cases) <= counted:
        return suite.cases
    is_go = not suite.tool and all(_OF_GO.search(case.name) for case in suite.cases)
    if suite.tool in ("pytest", "go") or (is_go and "/" in suite.name):
        return [*map(join_pytest_attempts if suite.tool == "pytest" else join_attempts, groups)]
    if suite.is_class and not suite.tool:  # Gradle's test-retry plugin
        return [case for attempts in groups for case in join_gradle_attempts(attempts)]
    return suite.cases


def _plain(tag: str) -> str:
    """Normalises a tag, because a failure in a namespace or in capitals is still a failure."""
    return tag.rpartition("}")[2].lower()


def _counts_unlisted(suite: dict[str, str]) -> bool:
    """Whether a suite's totals count more than cases: pytest's subtests, or Catch2's assertions.

    doctest counts assertions too.
    """
    return _tool(suite) in ("pytest", "catch2")


def _outside(suite: _Suite) -> str:
    return f"suite {suite.name} has an error outside its tests"


def _count(element: Element, attribute: str) -> int:
    count = element.get(attribute) or "0"
    try:
        return int(count)
    except ValueError:
        raise ReportError(f"a suite has {attribute}={count[:40]!r}, which is no count") from None


def _read_case(element: Element, suite: str, tool: str = "") -> Case:
    """Reads one ``<testcase>``, whose tags must already be in lower case."""
    name, group = element.get("name", ""), element.get("classname", "")
    parts = [group] * (group != name) + [name if name.strip() else _UNNAMED]
    if suite not in _UNNAMED_SUITES and suite not in group:
        parts.insert(0, suite)
    state, message, text = _ending(element)
    hints = (file,) if (file := element.get("file")) else _hints(suite, group, name)
    unstarted = (state is CaseState.FAILED and message in _NOT_STARTED) or lacks_program(
        state, text
    )
    name = "::".join(filter(None, parts))
    faults = _faults(element, tool, message, text) if state is CaseState.FAILED else None
    return Case(name, state, message, text[:MAX_TEXT], suite, hints, unstarted, faults)


def _faults(element: Element, tool: str, message: str, text: str) -> dict[str, int]:
    """Returns a failed case's faults.

    For a tool that lists each failure separately, that list counts, and the test's output does not.
    """
    count = sum(child.tag in _FAULTS for child in element)
    if multiple := _MULTIPLE.search(message[:200]):  # JUnit's assertAll and ErrorCollector
        count = int(multiple[1] or multiple[2])
    if tool == "pytest":
        faults = faults_in_traceback(text)
    else:
        output = text if message in text else f"{message}\n{text}"
        faults = faults_in(output) if tool in ("", "go") else {}
    return (
        faults
        | ({FAILURE_COUNT: count} if count > 1 else {})
        | ({CUT_OFF: 1} if message in _CUT_OFF else {})
    )


def _ending(element: Element) -> tuple[CaseState, str, str]:
    """Returns a case's state, its message and its output."""
    status, message = _status(element)
    if not len(element):
        return status, message, ""
    faults = [child for child in element if child.tag in _FAULTS]
    skip = element.find("skipped")
    if skip is not None and _expects_failure(skip, bool(faults)):
        return CaseState.EXPECTED_FAILURE, skip.get("message", ""), ""
    if faults:
        return CaseState.FAILED, faults[0].get("message", ""), _text(element, faults)
    if skip is not None:
        why = skip.get("message", "")
        if status is CaseState.FAILED or why in _NOT_STARTED:
            return CaseState.FAILED, why, _text(element, [skip])
        if why.startswith(_UNSUPPORTED):
            return CaseState.UNSUPPORTED, why, ""
        if _GIVES_NO_REASON.fullmatch(why):
            output = skip.text or (element.findtext("system-out") or "").strip().rpartition("\n")[2]
            why = output.strip() or why
        return CaseState.SKIPPED, _LOCATION.sub("", why[:2000]).strip(), ""
    if status is not CaseState.PASSED:
        return status, message, _text(element, [])
    for child in element:
        if child.tag in _RETRIES:
            return CaseState.RETRIED, child.get("message", ""), "".join(child.itertext())
    attempts = element.find(f"properties/property[@name='{ATTEMPTS_PROPERTY}']")
    if attempts is not None and attempts.get("value") not in ("0", "1"):
        return CaseState.RETRIED, f"it needed {attempts.get('value')} tries", ""
    return CaseState.PASSED, "", ""


def _status(element: Element) -> tuple[CaseState, str]:
    """Reads the state from the attributes. An unknown word is never a pass.

    GoogleTest 1.10 reports a skip only in ``result``.
    """
    for attribute in ("status", "result"):
        word = element.get(attribute, "")
        state = _STATUSES.get(word.strip().lower(), CaseState.UNCLEAR)
        if state is not CaseState.PASSED:
            return state, f"its {attribute} is {word}" if state is CaseState.UNCLEAR else ""
    return CaseState.PASSED, ""


def _expects_failure(skip: Element, failed: bool) -> bool:
    # Catch2 and Node also write the expected failure. In pytest, it would be the teardown's.
    if failed:
        return skip.get("type") == "todo" or skip.get("message", "").endswith("!mayfail")
    return skip.get("type") == "pytest.xfail"


def _text(element: Element, endings: list[Element]) -> str:
    outputs = map(element.findtext, ("system-out", "system-err"))
    return "\n".join(filter(None, [*(ending.text for ending in endings), *outputs]))


def _hints(suite: str, group: str, name: str) -> tuple[str, ...]:
    if group == name and suite != "pytest":  # CTest's tests have no file.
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
