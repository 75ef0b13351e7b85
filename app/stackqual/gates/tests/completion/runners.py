"""Checks whether a test runner, or a tool that starts several, continued after a failure.

The evidence is the run's log, its reports, and the tests that the tree's sources define.
``RunRecord`` gathers that evidence, and the checks of scripts and Make use it too.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from stackqual.core.text import listed
from stackqual.gates.files import regular_size
from stackqual.gates.formats.test_reports.cases import FAILURES, Case, CaseState, own_name
from stackqual.gates.formats.test_reports.harnesses import CTEST_STOPPED, ctest_stopped_early
from stackqual.gates.formats.test_reports.tree import Tree
from stackqual.gates.tests.completion.shell import INTERPRETER, ScriptStep

STOPPED_EARLY = "the runner stopped before it had run every test"

_LANGUAGES = [
    (re.compile(path), re.compile(definition, re.MULTILINE))
    for path, definition in (
        (r"(?:^|/)test\w*\.py$|_tests?\.py$", r"^[ \t]*(?:async )?def (test\w*)"),
        (r"_test\.go$", r"^func (Test(?!Main\b)\w*)\("),
        (
            r"(?i:test|spec).*\.(?:c|cc|cpp|cxx|cu|hip)$",
            r"^[ \t]*(?:(?:TYPED_)?TEST(?:_F)?|(?:\w+_)?TEST_CASE|SCENARIO|RUN_TEST|START_TEST)\s*"
            r"\(\s*(\"[^\"\n]+\"(?!\s*(?:,\s*\"[^\"\n]*\[[.!]|\* doctest::skip))|\w+(?:, *\w+)?)",
        ),
        (
            r"(?i:test|spec).*\.(?:[cm]?[jt]sx?|rb)$",
            r"(?<![\w.])(?:it|test)[ (]\s*(\"[^\"\n#]+\"|'[^'\n]+'|`[^`\n$]+`)\s*(?:,|do\b)",
        ),
        (r"(?:Tests?|IT|TestCase)\.(?:java|kt)$", r"@Test\b[^@{;]{0,200}?(?:void|fun) (\w+)"),
        (r"Test\.php$", r"^\s*public function (test\w*)"),
        (r"\.bats$", r"^@test (\"[^\"\n$]+\"|'[^'\n]+')"),
    )
]
_FOREIGN = re.compile(
    r"(?:^|/)(?:\.[^/]+|node_modules|site-packages|third[-_]?party|vendor|_deps|extern(?:al)?"
    r"|subprojects|testdata|fixtures)/"
)
_NOT_ALWAYS_RUN = re.compile(r"^//go:build|^(?:public )?abstract class|@DisplayName", re.MULTILINE)
_HELPER = re.compile(r"(?i)^[._]|lib|util|common|helper|run|setup|conf|readme|makefile")
_WORD = re.compile(r"\w+")
_MAX_SOURCE = 4 << 20

_MAKE_EVENT = re.compile(
    r"\bg?make(?:\[(?P<level>\d{1,3})\])?: (?:(?P<move>Entering|Leaving) directory "
    r"['`](?P<folder>.*)'"
    r"|(?:\*\*\* )?\[(?:(?P<file>[^:\n]{1,999}):(?P<line>\d{1,9}): |<builtin>: )?"
    r"(?P<target>.{1,999}?)\] (?!Deleting)[A-Z].{0,80}?(?P<ignored> \(ignored\))?"
    r"|\*\*\* (?!Waiting|Deleting|\[).*)$",
    re.MULTILINE,
)

_STOP_NOTICE = re.compile(
    r"^!+ (?:\S+ )?Interrupted|warning: reached maximum number| tests? w(?:as|ere) not run due to"
    r"|^Test Suites: .*\b\d+ of \d+ total|^Executed \d+ out of .* (?:was|were) skipped",
    re.MULTILINE,
)
_PYTEST_STOPS = re.compile(r"^!+ (?:\S+ )?stopping after", re.MULTILINE)
_COLLECTED = re.compile(r"\bcollected (\d{1,9}) items?(?:.* / (\d{1,9}) selected)?")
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
_CHILD_FAILED = re.compile(
    r"^subprocess\.CalledProcessError: |^Error: Command failed: |^Stop\.$", re.M
)
_MUTED = re.compile(r"2> [^&]|&>|> \S+ 2>&")
_BREAKS = re.compile(r"\bbreak\b|\bfailfast *= *True")
_REACTOR = re.compile(r"^\[INFO\] (.+?) \.* ?SKIPPED$", re.MULTILINE)
_MAVEN_FAILED = re.compile(r"^\[ERROR\] Failed to execute goal ", re.MULTILINE)
_AFTER_TEST = {"verify", "integration-test", "install", "deploy"}
_GRADLE_FAILED = re.compile(r"^Execution failed for task '(.+)'", re.MULTILINE)
_NINJA = re.compile(r"^\[(\d{1,9})/(\d{1,9})\] .*\n(FAILED: )?", re.MULTILINE)


class _Runner(NamedTuple):
    """Regexes for what a test runner prints."""

    summary: str = ""
    """Matches the summary that shows that the program ran. Empty for a library or a format."""
    counted: str = ""
    """Matches a failed run in which the runner would have reported any test that it left out."""


_RUNNERS = {
    "ctest": _Runner(r"^\d+% tests passed", r"^ *(\d+)/\1 Test +#"),
    "cargo": _Runner(r"^test result: ", r"^test result: FAILED|^ +Summary \[.*\] \d+ tests? run"),
    "meson": _Runner(r"^Full log written to ", r"^Full log written to "),
    "pytest": _Runner(
        r"^=* ?\d+ (?:passed|failed)\b.* in [\d.]+s",
        r"^=* ?\d+ failed\b.* in [\d.]+s|^=+ short test summary info =+$",
    ),
    "prove": _Runner(summary=r"^Result: (?:PASS|FAIL)$"),
    "lit": _Runner(r"^Total Discovered Tests: ", r"^Total Discovered Tests: "),
    "jest": _Runner(r"^Test Suites: ", r"^Test Suites: .*\d+ total"),
    "gotestsum": _Runner(summary=r"^DONE .*\d+ tests"),
    "googletest": _Runner(counted=r"\[==========\] \d+ tests? from .* ran\."),
    "automake": _Runner(counted=r"^# TOTAL: "),
    "tap": _Runner(counted=r"^1\.\.\d+\n(?:#.*\n)*(?:not )?ok\b"),
}
SUMMARIES = {name: runner.summary for name, runner in _RUNNERS.items() if runner.summary}
"""The ``summary`` regex of each program that runs tests itself."""
_COUNTED = {
    name: re.compile(runner.counted, re.MULTILINE)
    for name, runner in _RUNNERS.items()
    if runner.counted
}


@dataclass(frozen=True)
class RecipeFailure:
    """An error that Make printed. ``level`` is the depth of recursion of that Make."""

    message: str
    level: int
    folder: str | None
    """The folder in which Make ran, or None if Make did not print it."""
    target: str
    """The target that failed. It is empty if no recipe failed, as when a target has no rule."""
    file: str
    line: int
    ignored: bool


@dataclass
class RunRecord:
    """The evidence of how far a run got."""

    cases: Sequence[Case]
    """The test cases, in the order of the report."""
    files: Sequence[str | None]
    """The source file of each case, if it is known."""
    log: str
    tree: Tree
    paths: Sequence[str]
    """The tree's files before the run."""
    reports: Sequence[str] = ()
    """The report files that the run wrote, with their paths as the command saw them."""

    @cached_property
    def failing(self) -> list[Case]:
        return [case for case in self.cases if case.state in FAILURES]

    @cached_property
    def lines(self) -> set[str]:
        return set(map(str.strip, self.log.split("\n")))

    @cached_property
    def definitions(self) -> "_Definitions":
        return _Definitions(self.cases, self.files, self.paths, self.tree)


def runner_gaps(
    record: RunRecord, steps: Sequence[ScriptStep], env: Mapping[str, str]
) -> Iterator[str]:
    """Yields a gap for each sign that a runner stopped before its last test."""
    log = record.log
    if ctest_stopped_early(log):
        yield CTEST_STOPPED
    if _STOP_NOTICE.search(log) or _pytest_stopped(record):
        yield STOPPED_EARLY
    if skipped := _REACTOR.findall(log) if _MAVEN_FAILED.search(log) else []:
        yield f"Maven left out {listed(skipped)}; add -Dmaven.test.failure.ignore"
    if "ninja: build stopped" in log and not _ninja_ended(log):
        yield "Ninja stopped before its last step; run the tests without it, or give it -k 0"

    if option := _fail_fast_option(record, steps, env):
        left = record.definitions.unreported(anywhere=True)
        idle = [c.name for c in record.cases if c.state is CaseState.SKIPPED and not c.message]
        # The sources do not show how many cases a test with parameters or sections has.
        has_more = any(re.search(r"[\[/]", c.name.rpartition("::")[2]) for c in record.failing)
        if left is None or left or idle or has_more:
            what = listed(left or idle) if left or idle else "every test"
            yield f"nothing shows that it ran {what}; leave out {option}"
    elif driver := _driver_that_stops(record, steps):
        if left := record.definitions.unreported(anywhere=True):
            yield f"{driver[0]} stops at a failure, and left out {listed(left)}; {driver[1]}"
        elif left is None and _CHILD_FAILED.search(log[-2000:]):
            yield f"{driver[0]} ended at the failure of a program that it ran; {driver[1]}"
    elif _ends_at_its_failure(record):
        last, remedy = "its only failure is its last result", "have it continue after a failure"
        if left := record.definitions.unreported(anywhere=False):
            yield f"{last}, and it left out {listed(left)}; {remedy}"
        elif left is None and (runner := _leaves_its_loop(record, steps)):
            yield f"{last}, and {runner} may stop there; {remedy}, or print a TAP plan first"


def recipe_failures(log: str, tree: Tree) -> list[RecipeFailure]:
    """Returns the errors that Make printed, in the order of the log."""
    failures, folders = [], dict[int, str | None]()
    for found in _MAKE_EVENT.finditer(log) if "make" in log else ():
        level = int(found["level"] or 0)
        if found["move"]:
            folders[level] = tree.relative(found["folder"]) if found["move"] == "Entering" else None
            continue
        place = found["target"] or "", found["file"] or "", int(found["line"] or 0)
        failures.append(
            RecipeFailure(found[0], level, folders.get(level), *place, bool(found["ignored"]))
        )
    return failures


class _Definitions:
    """Finds the tests that a tree's sources define and a report leaves out.

    A command may leave tests out on purpose, so use this only on a run that seems to have stopped
    early.
    """

    def __init__(
        self, cases: Sequence[Case], files: Sequence[str | None], paths: Sequence[str], tree: Tree
    ) -> None:
        self._cases, self._tree = cases, tree
        self._paths = [path for path in paths if not _FOREIGN.search(path)]
        self._words = {word for case in cases for word in _WORD.findall(case.name)}
        self._by_file = defaultdict(list)
        for case, file in zip(cases, files, strict=True):
            self._by_file[file].append(case)

    def unreported(self, *, anywhere: bool) -> list[str] | None:
        """Returns the missing tests in the reported tests' folder, or ``anywhere`` in the tree.

        Returns None if the sources define none of the reported tests, so that they prove nothing.
        """
        left, found = list[str](), False
        for reported, missing in (*self._by_language(), self._scripts()):
            found |= bool(reported)
            top = "" if anywhere else _common_folder(reported)
            left += [n for n in missing if reported and (not top or n.startswith(f"{top}/"))]
        return left if found else None

    def _by_language(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yields, for each language, the files with reported tests and the missing tests."""
        for is_source, definition in _LANGUAGES:
            paths = sorted(filter(is_source.search, self._paths))
            placed = None not in self._by_file and any(path in self._by_file for path in paths)
            reported, missing = [], []
            for path in paths:
                cases = self._by_file.get(path, [])
                words = {word for case in cases for word in _WORD.findall(case.name)}
                names = self._defined(path, definition)
                known = words if placed else self._words
                left = [name for name in names if not known.issuperset(_WORD.findall(name))]
                if cases or len(left) < len(names):
                    reported.append(path)
                # A module that skips itself is reported as one test.
                if not cases or any(case.state is not CaseState.SKIPPED for case in cases):
                    missing += [f"{path}: {name}" for name in left]
            yield reported, missing

    def _defined(self, path: str, definition: re.Pattern[str]) -> list[str]:
        size = regular_size(self._tree.root / path) or 0
        source = self._tree.text(path) if size <= _MAX_SOURCE else ""
        return [] if _NOT_ALWAYS_RUN.search(source) else definition.findall(source)

    def _scripts(self) -> tuple[list[str], list[str]]:
        """For suites in which each test is a file, returns the reported files and the missing ones.

        A file is missing if it is like the reported ones and sorts after them in their folder.
        """
        names = {own_name(case.name) for case in self._cases}
        kinds = defaultdict(list)
        for path in self._paths:
            folder, base = posixpath.split(path)
            kinds[folder, posixpath.splitext(base)[1]].append(base)
        reported, missing = list[str](), list[str]()
        for (folder, suffix), bases in kinds.items():
            listed = {base for base in bases if {base, base.removesuffix(suffix)} & names}
            if 2 * len(listed) <= len(names):
                continue
            are_tests = all(base.startswith("test") for base in listed)
            last = max(listed)
            reported += [posixpath.join(folder, base) for base in listed]
            missing += [
                posixpath.join(folder, base)
                for base in sorted(bases)
                if base > last
                and (base.startswith("test") if are_tests else folder and not _HELPER.search(base))
            ]
        return reported, missing


def _common_folder(paths: Sequence[str]) -> str:
    return posixpath.commonpath([*map(posixpath.dirname, paths)]) if paths else ""


def _leaves_its_loop(record: RunRecord, steps: Sequence[ScriptStep]) -> ScriptStep | None:
    """Returns a home-made runner whose source may break out of its loop over the tests.

    Such a runner's tests are data, so no source file shows how many there are.
    """
    return next((step for step in steps if _BREAKS.search(_source(step, record))), None)


def _source(step: ScriptStep, record: RunRecord) -> str:
    """Returns the source of the script that a step runs, unless it is a shell script."""
    script = step.operands[:1] if INTERPRETER.fullmatch(step.program) else step.argv[:1]
    path = posixpath.normpath(posixpath.join(step.folder, "".join(script)))
    is_script = step.may_test and path.endswith((".py", ".js", ".mjs", ".cjs", ".rb", ".lua"))
    return record.tree.text(path) if is_script else ""


def _pytest_stopped(record: RunRecord) -> bool:
    """Whether pytest left tests out. It prints "stopping after" even if that was its last test."""
    if not _PYTEST_STOPS.search(record.log):
        return False
    planned = sum(int(selected or total) for total, selected in _COLLECTED.findall(record.log))
    return planned != len(record.cases) or "SUBFAILED" in record.log


def _ninja_ended(log: str) -> bool:
    """Whether Ninja reached its last step.

    Ninja counts a step when it ends, unless the step has the console.
    """
    if "cannot make progress due to previous errors" in log:
        return False
    last = [*_NINJA.finditer(log)][-1:]
    return any(int(step[1]) + (not step[3]) >= int(step[2]) for step in last)


def _ends_at_its_failure(record: RunRecord) -> bool:
    """Whether the run's only failure is its last result, as when a runner stops at a failure."""
    if len(record.failing) != 1 or record.cases[-1].state not in FAILURES:
        return False
    return not any(sign.search(record.log) for sign in _COUNTED.values())


def _fail_fast_option(
    record: RunRecord, steps: Sequence[ScriptStep], env: Mapping[str, str]
) -> str | None:
    """Returns the option or setting that makes a runner stop at a failure, if there is one.

    The order of the results cannot show this, because parallel tests may finish after the failure.
    """
    is_catch2 = bool(_OF_CATCH2.search(record.log))
    for step in (step for step in steps if step.may_test or step.program == "export"):
        if step.program in _COUNTED and _COUNTED[step.program].search(record.log):
            continue
        short = _SHORT_OPTIONS.get(step.program, "[ax]" if is_catch2 else "")
        for word, following in pairwise([*step.words, ""]):
            limit = re.fullmatch(r"\d{1,9}", word.partition("=")[2] or following)
            if limit and int(limit[0]) > len(record.failing):
                continue  # The run had fewer failures than this limit.
            is_option = word.startswith("-") or "=" in word
            is_short = short and re.fullmatch(rf"-[qvs]*{short}[qvs]*", word)
            if is_short or (is_option and _FAILS_FAST.fullmatch(word)):
                # GoogleTest lists the tests that it leaves out, and its reader checks that list.
                return None if "gtest" in word.lower() else word
    if "failfast" in env.get("GOFLAGS", ""):
        return "-failfast"
    suffixes = {posixpath.splitext(file or "")[1] for file in record.files}
    for path in filter(_CONFIGURATION.search, record.paths):
        is_used = _is_configuration_of(path, suffixes, steps) and "node_modules/" not in path
        if is_used and (found := _CONFIGURED.search(record.tree.text(path))):
            return f"{found[0]} in {path}"
    return None


def _is_configuration_of(path: str, suffixes: set[str], steps: Sequence[ScriptStep]) -> bool:
    tool = re.sub(r"^\.|^build\.", "", posixpath.basename(path))[:4].replace("pom.", "mvn")
    return any(step.program.startswith(tool) for step in steps) or (
        tool in ("mvn", "grad") and bool({".java", ".kt"} & suffixes)
    )


def _driver_that_stops(record: RunRecord, steps: Sequence[ScriptStep]) -> tuple[str, str] | None:
    """Returns a tool that stops at a failure without listing what it left out, and the remedy."""
    log, words = record.log, {word for step in steps for word in step.words}
    if _MAVEN_FAILED.search(log):
        has_later_tests = words & _AFTER_TEST and "maven-failsafe-plugin" in record.tree.text(
            "pom.xml"
        )
        if "BUILD FAILURE" not in log or (has_later_tests and "failsafe" not in log):
            return "Maven", "add -Dmaven.test.failure.ignore"
    if (task := _GRADLE_FAILED.search(log)) and "--continue" not in words:
        tasks = [w for step in steps if step.program.startswith("gradle") for w in step.operands]
        if tasks[-1:] != [task[1]]:
            return "Gradle", "add --continue"
    for step in steps:
        starts_others = _STARTS_OTHERS.search(_source(step, record))
        # A script that runs all its tests itself has no other runner's summary in its log.
        has_others = starts_others and any(sign.search(log) for sign in _COUNTED.values())
        if step.program in _DRIVERS or has_others:
            return str(step), "run each suite in a gate of its own"
        if step.builds and step.may_test and _MUTED.search(step.text) and "-k" not in step.argv:
            return str(step), "let it print its errors"
    return None
