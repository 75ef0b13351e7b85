"""Whether a test runner, or a tool that starts several, went on after a failure."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from stackqual.domain.wording import listed
from stackqual.gates.checks.case_ctest import STOPPED, stopped_early
from stackqual.gates.checks.cases import FAILURES, State
from stackqual.gates.endings.facts import Facts
from stackqual.gates.endings.steps import INTERPRETER, Step

GAVE_UP = "the runner stopped before it had run every test"

_SAYS_IT_STOPPED = re.compile(
    r"^!+ (?:\S+ )?Interrupted|warning: reached maximum number| tests? w(?:as|ere) not run due to"
    r"|^Test Suites: .*\b\d+ of \d+ total|^Executed \d+ out of .* (?:was|were) skipped",
    re.MULTILINE,
)
_PYTEST_STOPS = re.compile(r"^!+ (?:\S+ )?stopping after", re.MULTILINE)
_COLLECTED = re.compile(r"\bcollected (\d{1,9}) items?(?:.* / (\d{1,9}) selected)?")
# The last words of the runners that would have said so if they had left tests out.
_COUNTED = {
    name: re.compile(sign, re.MULTILINE)
    for name, sign in {
        "pytest": r"^=* ?\d+ failed\b.* in [\d.]+s|^=+ short test summary info =+$",
        "ctest": r"^ *(\d+)/\1 Test +#",
        "jest": r"^Test Suites: .*\d+ total",
        "lit": r"^Total Discovered Tests: ",
        "meson": r"^Full log written to ",
        "cargo": r"^test result: FAILED|^ +Summary \[.*\] \d+ tests? run",
        "googletest": r"\[==========\] \d+ tests? from .* ran\.",
        "automake": r"^# TOTAL: ",
        "tap": r"^1\.\.\d+\n(?:#.*\n)*(?:not )?ok\b",
    }.items()
}
_FAILS_FAST = re.compile(
    r"(?:--?|-D\S*|\w+=(?:\S* )?-+|)(?:gtest_|test\.)?"
    r"(?:fail[-_]?fast|bail|exitfirst|abort(?:x|-after)?|stop-on-\w+|max-?fail(?:ures)?"
    r"|skipAfterFailureCount|notest_keep_going)(?:=(?!0|false).*)?",
    re.IGNORECASE,
)
_SHORT_OPTIONS = {"pytest": "x", "unittest": "f", "xmlrunner": "f", "mocha": "b", "jest": "b"}
_OF_CATCH2 = re.compile(r"^test cases: +\d+ \|", re.MULTILINE)
_CONFIGURATION = re.compile(
    r"(?:^|/)(?:\.mocharc\.\w+|\.rspec|phpunit\.xml\S*|vite(?:st)?\.config\.\w+|pom\.xml"
    r"|build\.gradle\S*)$"
)
_CONFIGURED = re.compile(
    r"\bbail\W{1,4}(?:true|[1-9])|--fail-fast|stopOn\w+=\"true|<skipAfterFailureCount>[1-9]"
    r"|failFast\W{1,4}true"
)
_DRIVERS = (
    "tox",
    "nox",
    "just",
    "task",
    "invoke",
    "rake",
    "hatch",
    "npm-run-all",
    "run-s",
    "lerna",
    "bmake",
)
_STARTS_OTHERS = re.compile(r"\bcheck_call\(|\bcheck=True|\bexecSync\(|\.returncode\b|os\.system\(")
_DIED = re.compile(r"^subprocess\.CalledProcessError: |^Error: Command failed: |^Stop\.$", re.M)
_MUTED = re.compile(r"2> [^&]|&>|> \S+ 2>&")
_BREAKS = re.compile(r"\bbreak\b|\bfailfast *= *True")
_REACTOR = re.compile(r"^\[INFO\] (.+?) \.* ?SKIPPED$", re.MULTILINE)
_MAVEN_FAILED = re.compile(r"^\[ERROR\] Failed to execute goal ", re.MULTILINE)
_AFTER_TEST = {"verify", "integration-test", "install", "deploy"}
_GRADLE_FAILED = re.compile(r"^Execution failed for task '(.+)'", re.MULTILINE)
_NINJA = re.compile(r"^\[(\d{1,9})/(\d{1,9})\] .*\n(FAILED: )?", re.MULTILINE)


def unproven(facts: Facts, steps: Sequence[Step], env: Mapping[str, str]) -> Iterator[str]:
    log = facts.log
    if stopped_early(log):
        yield STOPPED
    if _SAYS_IT_STOPPED.search(log) or _pytest_stopped(facts):
        yield GAVE_UP
    if skipped := _REACTOR.findall(log) if _MAVEN_FAILED.search(log) else []:
        yield f"Maven left out {listed(skipped)}; add -Dmaven.test.failure.ignore"
    if "ninja: build stopped" in log and not _ninja_ended(log):
        yield "Ninja stopped before its last step; run the tests without it, or give it -k 0"

    if option := _told_to_stop(facts, steps, env):
        left = facts.definitions.unreported(anywhere=True)
        idle = [c.name for c in facts.cases if c.state is State.SKIPPED and not c.message]
        # The sources do not tell how many cases a test with parameters or sections has.
        has_more = any(re.search(r"[\[/]", c.name.rpartition("::")[2]) for c in facts.failing)
        if left is None or left or idle or has_more:
            what = listed(left or idle) if left or idle else "every test"
            yield f"nothing shows that it ran {what}; leave out {option}"
    elif driver := _driver_that_stops(facts, steps):
        if left := facts.definitions.unreported(anywhere=True):
            yield f"{driver[0]} stops at a failure, and left out {listed(left)}; {driver[1]}"
        elif left is None and _DIED.search(log[-2000:]):
            yield f"{driver[0]} ended at the failure of a program that it ran; {driver[1]}"
    elif _ends_at_its_failure(facts):
        last, remedy = "its only failure is its last result", "have it go on after a failure"
        if left := facts.definitions.unreported(anywhere=False):
            yield f"{last}, and it left out {listed(left)}; {remedy}"
        elif left is None and (runner := _leaves_its_loop(facts, steps)):
            yield f"{last}, and {runner} may stop there; {remedy}, or print a TAP plan first"


def _leaves_its_loop(facts: Facts, steps: Sequence[Step]) -> Step | None:
    """A home-made runner whose tests are data, of which no source tells how many there are."""
    return next((step for step in steps if _BREAKS.search(_source(step, facts))), None)


def _source(step: Step, facts: Facts) -> str:
    """Of a script that is not the shell's."""
    script = step.operands[:1] if INTERPRETER.fullmatch(step.program) else step.argv[:1]
    path = posixpath.normpath(posixpath.join(step.folder, "".join(script)))
    is_script = step.may_test and path.endswith((".py", ".js", ".mjs", ".cjs", ".rb", ".lua"))
    return facts.tree.text(path) if is_script else ""


def _pytest_stopped(facts: Facts) -> bool:
    """It says that it stops even if that was its last test."""
    if not _PYTEST_STOPS.search(facts.log):
        return False
    planned = sum(int(selected or total) for total, selected in _COLLECTED.findall(facts.log))
    return planned != len(facts.cases) or "SUBFAILED" in facts.log


def _ninja_ended(log: str) -> bool:
    """It counts a step as it ends, unless the step has the console."""
    if "cannot make progress due to previous errors" in log:
        return False
    last = [*_NINJA.finditer(log)][-1:]
    return any(int(step[1]) + (not step[3]) >= int(step[2]) for step in last)


def _ends_at_its_failure(facts: Facts) -> bool:
    """As a run does that stops at the first. A second failure shows that it does not."""
    if len(facts.failing) != 1 or facts.cases[-1].state not in FAILURES:
        return False
    return not any(sign.search(facts.log) for sign in _COUNTED.values())


def _told_to_stop(facts: Facts, steps: Sequence[Step], env: Mapping[str, str]) -> str | None:
    """Tests that run side by side may still end after the failure, so their order cannot tell."""
    is_catch2 = bool(_OF_CATCH2.search(facts.log))
    for step in (step for step in steps if step.may_test or step.program == "export"):
        if step.program in _COUNTED and _COUNTED[step.program].search(facts.log):
            continue
        short = _SHORT_OPTIONS.get(step.program, "[ax]" if is_catch2 else "")
        for word, following in pairwise([*step.words, ""]):
            limit = re.fullmatch(r"\d{1,9}", word.partition("=")[2] or following)
            if limit and int(limit[0]) > len(facts.failing):
                continue  # It did not come to that many failures.
            is_option = word.startswith("-") or "=" in word
            is_short = short and re.fullmatch(rf"-[qvs]*{short}[qvs]*", word)
            if is_short or (is_option and _FAILS_FAST.fullmatch(word)):
                # GoogleTest lists what it leaves out, and that has been read.
                return None if "gtest" in word.lower() else word
    if "failfast" in env.get("GOFLAGS", ""):
        return "-failfast"
    suffixes = {posixpath.splitext(file or "")[1] for file in facts.files}
    for path in filter(_CONFIGURATION.search, facts.paths):
        is_used = _is_configuration_of(path, suffixes, steps) and "node_modules/" not in path
        if is_used and (found := _CONFIGURED.search(facts.tree.text(path))):
            return f"{found[0]} in {path}"
    return None


def _is_configuration_of(path: str, suffixes: set[str], steps: Sequence[Step]) -> bool:
    tool = re.sub(r"^\.|^build\.", "", posixpath.basename(path))[:4].replace("pom.", "mvn")
    return any(step.program.startswith(tool) for step in steps) or (
        tool in ("mvn", "grad") and bool({".java", ".kt"} & suffixes)
    )


def _driver_that_stops(facts: Facts, steps: Sequence[Step]) -> tuple[str, str] | None:
    """One that does not say what it had left to do, with the remedy."""
    log, words = facts.log, {word for step in steps for word in step.words}
    if _MAVEN_FAILED.search(log):
        goes_on = words & _AFTER_TEST and "maven-failsafe-plugin" in facts.tree.text("pom.xml")
        if "BUILD FAILURE" not in log or (goes_on and "failsafe" not in log):
            return "Maven", "add -Dmaven.test.failure.ignore"
    if (task := _GRADLE_FAILED.search(log)) and "--continue" not in words:
        tasks = [w for step in steps if step.program.startswith("gradle") for w in step.operands]
        if tasks[-1:] != [task[1]]:
            return "Gradle", "add --continue"
    for step in steps:
        starts_others = _STARTS_OTHERS.search(_source(step, facts))
        # A script that only runs the tests itself has no other runner's last words in its log.
        has_others = starts_others and any(sign.search(log) for sign in _COUNTED.values())
        if step.program in _DRIVERS or has_others:
            return str(step), "run each suite in a gate of its own"
        if step.builds and step.may_test and _MUTED.search(step.text) and "-k" not in step.argv:
            return str(step), "let it print its errors"
    return None
