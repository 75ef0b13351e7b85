"""One ``<testcase>`` of JUnit XML: its name, how it ended, and where its file may be."""

import re
from xml.etree.ElementTree import Element

from stackqual.gates.checks.case_faults import CUT_OFF, FAILURES, faults_in, faults_in_traceback
from stackqual.gates.checks.case_lit import lacks_program
from stackqual.gates.checks.cases import MAX_TEXT, Case, State

FAULTS = ("failure", "error")
RETRIES = ("flakyfailure", "flakyerror", "rerunfailure", "rerunerror")
TRIES = "stackqual-tries"
"""A property that jest-junit is asked to write."""
UNNAMED = "(no name)"
_UNNAMED_SUITES = ("pytest", "(empty)")
# CTest fails such tests and writes them as skipped.
_NOT_STARTED = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")
_UNSUPPORTED = ("Missing required feature", "Unsupported configuration")
_SAYS_NOTHING = re.compile(r"SKIP_\w+(?:=\d+)?|collection skipped|(?i:skip(?:ped)?)|")
# What GoogleTest, Go and pytest put around the reason for a skip.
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
    **dict.fromkeys(["", "run", "completed", "pass", "passed", "success", "ok"], State.PASSED),
    **dict.fromkeys(["fail", "failed", "failure", "error"], State.FAILED),
    **dict.fromkeys(["disabled", "notrun", "skipped", "ignored", "suppressed"], State.SKIPPED),
    "untested": State.SKIPPED,
    "timeout": State.TIMEOUT,
}


def case_of(element: Element, suite: str, tool: str = "") -> Case:
    """The element's tags are in lower case."""
    name, group = element.get("name", ""), element.get("classname", "")
    parts = [group] * (group != name) + [name if name.strip() else UNNAMED]
    if suite not in _UNNAMED_SUITES and suite not in group:
        parts.insert(0, suite)
    state, message, text = _ending(element)
    hints = (file,) if (file := element.get("file")) else _hints(suite, group, name)
    unstarted = (state is State.FAILED and message in _NOT_STARTED) or lacks_program(state, text)
    name = "::".join(filter(None, parts))
    faults = _faults(element, tool, message, text) if state is State.FAILED else None
    return Case(name, state, message, text[:MAX_TEXT], suite, hints, unstarted, faults)


def _faults(element: Element, tool: str, message: str, text: str) -> dict[str, int]:
    """A tool that lists each failure by itself is taken at its word, whatever the test prints."""
    count = sum(child.tag in FAULTS for child in element)
    if multiple := _MULTIPLE.search(message[:200]):  # JUnit's assertAll and ErrorCollector
        count = int(multiple[1] or multiple[2])
    if tool == "pytest":
        faults = faults_in_traceback(text)
    else:
        whole = text if message in text else f"{message}\n{text}"
        faults = faults_in(whole) if tool in ("", "go") else {}
    return (
        faults
        | ({FAILURES: count} if count > 1 else {})
        | ({CUT_OFF: 1} if message in _CUT_OFF else {})
    )


def _ending(element: Element) -> tuple[State, str, str]:
    status, message = _status(element)
    if not len(element):
        return status, message, ""
    faults = [child for child in element if child.tag in FAULTS]
    skip = element.find("skipped")
    if skip is not None and _expects_failure(skip, bool(faults)):
        return State.EXPECTED_FAILURE, skip.get("message", ""), ""
    if faults:
        return State.FAILED, faults[0].get("message", ""), _text(element, faults)
    if skip is not None:
        why = skip.get("message", "")
        if status is State.FAILED or why in _NOT_STARTED:
            return State.FAILED, why, _text(element, [skip])
        if why.startswith(_UNSUPPORTED):
            return State.UNSUPPORTED, why, ""
        if _SAYS_NOTHING.fullmatch(why):
            said = skip.text or (element.findtext("system-out") or "").strip().rpartition("\n")[2]
            why = said.strip() or why
        return State.SKIPPED, _LOCATION.sub("", why[:2000]).strip(), ""
    if status is not State.PASSED:
        return status, message, _text(element, [])
    for child in element:
        if child.tag in RETRIES:
            return State.RETRIED, child.get("message", ""), "".join(child.itertext())
    tries = element.find(f"properties/property[@name='{TRIES}']")
    if tries is not None and tries.get("value") not in ("0", "1"):
        return State.RETRIED, f"it needed {tries.get('value')} tries", ""
    return State.PASSED, "", ""


def _status(element: Element) -> tuple[State, str]:
    """GoogleTest 1.10 tells of a skip in ``result`` alone. An unknown word is never a pass."""
    for attribute in ("status", "result"):
        word = element.get(attribute, "")
        state = _STATUSES.get(word.strip().lower(), State.UNCLEAR)
        if state is not State.PASSED:
            return state, f"its {attribute} is {word}" if state is State.UNCLEAR else ""
    return State.PASSED, ""


def _expects_failure(skip: Element, failed: bool) -> bool:
    if failed:  # Catch2 and Node write the failure too. pytest's would be of the teardown.
        return skip.get("type") == "todo" or skip.get("message", "").endswith("!mayfail")
    return skip.get("type") == "pytest.xfail"


def _text(element: Element, endings: list[Element]) -> str:
    outputs = map(element.findtext, ("system-out", "system-err"))
    return "\n".join(filter(None, [*(ending.text for ending in endings), *outputs]))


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
