"""Parses the cases that a test program prints: GoogleTest, Catch2, TAP and Rust's libtest."""

import html
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import PurePosixPath

from stackqual.core.text import listed
from stackqual.gates.formats.test_reports.cases import (
    FAILURE_COUNT,
    MAX_TEXT,
    Case,
    CaseState,
    ProgramCases,
    SuiteReport,
    named_faults,
)
from stackqual.gates.formats.test_reports.tree import Tree

# GoogleTest


SKIPPED_IN_SET_UP = "a global or suite set-up skipped it"
FAILED_FAST = "GoogleTest skipped the tests after its first failure; leave out --gtest_fail_fast"

# A test's own output may lack its last newline, so a marker need not start a line.
_GOOGLETEST_EVENT = re.compile(
    r"\[==========\] (?:Running (?P<planned>\d{1,9}) tests? from|(?P<ran>\d+) tests? from .* ran\.)"
    r"|\[ +(?P<word>RUN|OK|FAILED|SKIPPED|DISABLED) +\] (?P<name>[^\s,]+)(?P<rest>.*)"
)
_ENDINGS = {"OK": CaseState.PASSED, "FAILED": CaseState.FAILED, "SKIPPED": CaseState.SKIPPED}
_FAILURE = re.compile(r"^.*(?:: Failure$|: error: )", re.MULTILINE)
_SKIP = re.compile(r":(\d{1,9}): Skipped\n(.*)")
_DEFINES = re.compile(r"^(?!.*SKIP).*\b(?:TYPED_)?TEST(?:_[FP])?\s*\(")
_FILTER = re.compile(r"^Note: Google Test filter = (.*)", re.MULTILINE)


def read_googletest(text: str, tree: Tree) -> ProgramCases | None:
    """Returns the cases in GoogleTest's output, or None if the text has no such output."""
    events = [*_GOOGLETEST_EVENT.finditer(text)] if "[==========] Running " in text else []
    if not events:
        return None
    ended = {event["name"] for event in events if event["word"] in _ENDINGS}
    inner, running = ProgramCases(), None
    planned = finished = unclosed = 0
    has_failed, begun = False, (0, 0)

    def add(name: str, state: CaseState, output: str = "") -> None:
        start = found.start() if (found := _FAILURE.search(output)) else None
        message = "" if start is None else output[start : start + 2000].partition("\n\n")[0]
        failure_text = output[start:][:MAX_TEXT] if state is CaseState.FAILED else ""
        hints, count = _googletest_hints(name, tree), len(_FAILURE.findall(output))
        if state is CaseState.SKIPPED and (skip := _SKIP.search(output)):
            message = skip[2]
            if not message and has_failed and not _skips_itself(int(skip[1]), hints, tree):
                inner.unfinished = FAILED_FAST
        faults = {FAILURE_COUNT: count} if count > 1 else {}
        inner.cases.append(Case(name, state, message, failure_text, hints=hints, faults=faults))

    for event in events:
        word, name = event["word"], event["name"]
        if running:
            if word in _ENDINGS and name == running["name"]:
                add(name, _ENDINGS[word], text[running.end() : event.start()])
                running, finished = None, finished + 1
                has_failed |= word == "FAILED"
        elif event["planned"]:
            planned, unclosed = planned + int(event["planned"]), unclosed + 1
            has_failed, begun = False, (event.end(), finished)
        elif event["ran"]:
            unclosed -= 1
            # After a skip in a global set-up, GoogleTest reports that every test ran and passed.
            skip = _SKIP.search(text, begun[0], event.start()) if finished == begun[1] else None
            if skip:
                planned -= int(event["ran"])
                inner.skipped = skip[2] or SKIPPED_IN_SET_UP
        elif word == "RUN" and name in ended:
            running = event
        elif word == "RUN":
            add(name, CaseState.FAILED, text[event.end() : event.end() + MAX_TEXT])
            inner.unfinished = f"it stopped in {name}"
        elif word == "DISABLED":
            add(name, CaseState.SKIPPED)
        elif word == "FAILED" and event["rest"].startswith(" SetUpTestSuite"):
            inner.cases.append(Case(name.rstrip(":"), CaseState.FAILED, event["rest"]))
    if not inner.unfinished and (unclosed or finished != planned):
        inner.unfinished = f"it stopped after {finished:,} of its {planned:,} cases"
    if finished or inner.unfinished:
        inner.skipped = ""
    inner.singled_out = planned == 1 and _FILTER.findall(text) == [c.name for c in inner.cases]
    return inner


def _skips_itself(line: int, hints: tuple[str, ...], tree: Tree) -> bool:
    """Whether the test called ``GTEST_SKIP``. A fail-fast skip points at its definition instead."""
    source = tree.text(tree.relative(hints[0]) or "") if hints else ""
    return bool(source) and not _DEFINES.search("".join(source.split("\n")[line - 1 : line]))


def _googletest_hints(name: str, tree: Tree) -> tuple[str, ...]:
    """Finds a case's file. Parameters and types add parts to a name: ``Prefix/Suite/0.Name/1``."""
    suites, _, own = name.partition(".")
    for ending in (f".{own.partition('/')[0]}", ""):
        for suite in reversed(suites.split("/")):
            if files := tree.googletest_files.get(suite + ending):
                return tree.hint_at(files)
    return ()


# Catch2, versions 2 and 3


_PASSING_CASES = "(the cases that pass)"

_CATCH2_START = re.compile(
    r" is a Catch2? v[\d.]+\S* host application\.$|^Randomness seeded to: ", re.M
)
_CATCH2_TOTALS = re.compile(
    r"^All tests passed \(\d+ assertions? in (?P<all>\d{1,9}) test cases?\)$"
    r"|^test cases: +(?P<total>\d{1,9})(?P<parts> \|.*)?\nassertions: ",
    re.MULTILINE,
)
_HEADER = re.compile(r"-{70,200}\n((?:.+\n){1,50}?)-{70,200}\n.*\n\.{70,200}\n")
_VERDICT = re.compile(r"^.*: (FAILED|SKIPPED):$", re.MULTILINE)
_FATAL = "due to a fatal error condition:"
_LISTED_V2 = re.compile(r'^(?:"(#.*)"|(.*))\t@(.*):\d+$', re.MULTILINE)
_LISTED_V3 = re.compile(r"<Name>([^<]*)</Name>(?:\s*<(?!File>|Name>)[^<]*)*<File>([^<]*)</File>")


def read_catch2(
    text: str, tree: Tree, command: Sequence[str] = (), folder: str = ""
) -> ProgramCases | None:
    """Returns the cases in Catch2's output, or None if the text has no such output.

    Catch2 does not print the cases that pass, so ``command`` is run again to list them.
    """
    totals = [*_CATCH2_TOTALS.finditer(text)]
    if not totals and not _CATCH2_START.search(text):
        return None
    counts = Counter[str]()
    for found in totals:
        counts["total"] += int(found["all"] or found["total"])
        counts["passed"] += int(found["all"] or 0)
        for number, word in re.findall(r"\| +(\d{1,9}) ([a-z ]*[a-z])", found["parts"] or ""):
            counts[word] += int(number)
    printed = _printed_cases(text)
    crashed = next((case.name for case in printed.values() if _FATAL in case.text), None)
    # catch_discover_tests runs each case with a filter that matches only that case.
    filters = "".join(re.findall(r"^Filters: (.*)", text, re.MULTILINE)).replace("\\", "")
    if filters and counts["total"] == 1 and (not crashed or crashed in filters):
        name = filters.removeprefix('"').removesuffix('"')
        hints = tree.hint_at(tree.quoting_files.get(name, set()))
        cases = [*printed.values()] or [Case(name, CaseState.PASSED)]
        return ProgramCases([replace(case, hints=hints) for case in cases], singled_out=True)

    can_ask = len(totals) == 1 and bool(command) and tree.is_compiled(command[0])
    if can_ask and counts["failed as expected"]:
        for name, _ in _list_catch2_cases([command[0], "[!mayfail],[!shouldfail]"], folder, tree):
            if (key := _key(name)) in printed and _FATAL not in printed[key].text:
                printed[key] = Case(name, CaseState.EXPECTED_FAILURE)
    inner = ProgramCases([*printed.values()])
    if crashed or not totals or _CATCH2_START.search(text, totals[-1].end()):
        inner.unfinished = f"it stopped in {crashed}" if crashed else "it stopped before its totals"
        return inner
    listed = _list_catch2_cases(command, folder, tree) if can_ask else []
    inner.cases = [*_named(listed, printed)]
    if len(listed) != counts["total"] or printed.keys() - {_key(name) for name, _ in listed}:
        inner.cases = [
            *printed.values(),
            *[Case(_PASSING_CASES, CaseState.PASSED)] * bool(counts["passed"]),
        ]
    if counts["failed"] and len(listed) > counts["total"]:
        inner.unfinished = f"it stopped after {counts['total']:,} of its {len(listed):,} cases"
    elif sum(case.state is CaseState.FAILED for case in inner.cases) < counts["failed"]:
        inner.unfinished = "it counts more failures than it names"
    return inner


def _printed_cases(text: str) -> dict[str, Case]:
    """Returns the cases that failed or were skipped. Each section of a case has its own header."""
    printed: dict[str, Case] = {}
    failures, sections = Counter[str](), defaultdict(set)
    parts = _HEADER.split(text)
    for header, body in zip(parts[1::2], parts[2::2], strict=True):
        # A long name is wrapped, and the sections under it are indented by two.
        lines = takewhile(lambda line: not re.match(r"  \S", line), header.splitlines())
        name = " ".join(map(str.strip, lines))
        failure = next((found for found in _VERDICT.finditer(body) if found[1] == "FAILED"), None)
        known = printed.get(key := _key(name))
        if failure:
            failures[key] += _VERDICT.findall(body).count("FAILED")
            sections[key].add(" ".join(header.split())[len(name) :].strip())
        if failure and (not known or known.state is CaseState.SKIPPED or _FATAL in body):
            shown = body[failure.start() :][:MAX_TEXT]
            printed[key] = Case(name, CaseState.FAILED, shown.partition("\n\n")[0], shown)
        elif not known and (skip := _VERDICT.search(body)):
            why = body[skip.end() :][:2000].partition("\n\n")[0].partition("with message:")[2]
            printed[key] = Case(name, CaseState.SKIPPED, why)
    for key, count in failures.items():
        printed[key] = replace(
            printed[key], faults={FAILURE_COUNT: count, **named_faults(sections[key])}
        )
    return printed


def _key(name: str) -> str:
    """Normalises a long name, because wrapping adds hyphens and line breaks inside words."""
    return name if len(name) < 60 else re.sub(r"[\s-]", "", name)


def _list_catch2_cases(command: Sequence[str], folder: str, tree: Tree) -> list[tuple[str, str]]:
    """Lists the names and files of a command's cases.

    Each Catch2 version rejects one of the options.
    """
    text = tree.ask([*command, "--list-test-names-only", "--verbosity", "high"], folder)
    if found := _LISTED_V2.findall(text):
        return [(quoted or name, file) for quoted, name, file in found]
    text = tree.ask([*command, "--list-tests", "--reporter", "xml"], folder)
    return [(html.unescape(name), html.unescape(file)) for name, file in _LISTED_V3.findall(text)]


def _named(listed: Sequence[tuple[str, str]], printed: dict[str, Case]) -> Iterator[Case]:
    for name, file in listed:
        case = printed.get(_key(name)) or Case(name, CaseState.PASSED)
        yield replace(case, name=name, hints=(re.sub(r"^(\.\./)+", "", file),))


def cases_inside(
    output: str, tree: Tree, command: Sequence[str] = (), folder: str = ""
) -> ProgramCases | None:
    """Returns the cases of a program that a harness ran as one test, or None if it printed none."""
    return read_googletest(output, tree) or read_catch2(output, tree, command, folder)


# The Test Anything Protocol (TAP), versions 12 to 14


_UNNAMED = "(no description)"

_TAP_POINT = re.compile(r"(not )?ok(?: +(\d{1,9}))?(?:[ \t]+(.*))?")
_TAP_PLAN = re.compile(r"1\.\.(\d{1,9})(?:\s*#.*)?")
_IS_TAP = re.compile(r"^(?:TAP version 1\d|1\.\.\d+(?:[ \t]*#.*)?)[ \t]*$", re.MULTILINE)
_HAS_POINT = re.compile(r"^(?:(?:not )?ok\b|TAP version 1\d|Bail out!)", re.MULTILINE)
_PROVE = re.compile(r"(\S+) \.{2,}")
_DIRECTIVE = re.compile(r"(?:^|(?<=\s))#\s*(?:(skip)\S*|(todo)\b|time=\S*)(.*)", re.IGNORECASE)
# These parts of a description differ from run to run, and would make each run's tests look new.
_VOLATILE = re.compile(r"/tmp/\S+|\b0x[0-9a-f]{8,}\b|(?<=\bin )\d+(?:\.\d+)? ?m?s(?:ec)?$")
_MAX_DEPTH = 20


def tap_case(description: str, state: CaseState, line: str) -> Case:
    """Makes a case of a TAP test point.

    The name omits the point's number, because one new test shifts the numbers of all later tests.
    """
    directive = _DIRECTIVE.search(description)
    name = description[: directive.start() if directive else None].strip()
    name = _VOLATILE.sub("…", name.removeprefix("-").strip().replace("\\#", "#")) or _UNNAMED
    if directive and directive[1] and state is CaseState.PASSED:
        return Case(name, CaseState.SKIPPED, directive[3].strip())
    if directive and directive[2] and state is CaseState.FAILED:
        return Case(name, CaseState.EXPECTED_FAILURE, directive[3].strip())
    return Case(name, state, "" if state is CaseState.PASSED else line, faults={})


@dataclass
class _TapStream:
    """One program's tests, or the subtests of one test."""

    report: SuiteReport = field(default_factory=SuiteReport)
    planned: int | None = None
    numbers: set[int] = field(default_factory=set)
    points: int = 0
    bailed: str = ""

    def closed(self) -> ProgramCases:
        unfinished = self.bailed
        if not unfinished and self.planned is None:
            unfinished = "its TAP has no plan, such as 1..5"
        elif not unfinished and {self.points, len(self.numbers)} != {self.planned}:
            unfinished = f"its TAP plans {self.planned:,} tests and reports {len(self.numbers):,}"
            if len(self.numbers) == self.planned:
                unfinished = "its TAP reports a test twice"
        return ProgramCases(self.report.cases, unfinished, self.report.programs)


class _TapReader:
    def __init__(self) -> None:
        self.done: list[tuple[str, ProgramCases]] = []
        self._program = ""
        self._levels = [_TapStream()]
        self._diagnostics: list[str] = []
        self._in_yaml: str | None = None
        self._failed: SuiteReport | None = None

    def take(self, line: str) -> None:
        text = line.lstrip(" ")
        indent = line[: len(line) - len(text)]
        depth, top = len(indent) // 4, self._levels[0]
        if self._in_yaml is not None and (line.startswith(self._in_yaml) or not line):
            self._in_yaml = None if line == f"{self._in_yaml}..." else self._in_yaml
            self._diagnostics.append(text)
            return
        self._in_yaml = indent if indent and text == "---" else None
        if len(indent) % 4 or depth > _MAX_DEPTH or text.startswith("#"):
            self._diagnostics.append(text)
        elif text.startswith("Bail out!"):
            top.bailed = text
        elif not indent and (text.startswith("TAP version ") or _PROVE.fullmatch(text)):
            if top.points or top.planned is not None or not text.startswith("TAP version "):
                self.close()
                self._program = "" if text.startswith("TAP version ") else text.split()[0]
        elif found := _TAP_PLAN.fullmatch(text):
            if not depth and top.planned is not None:
                self.close()
            self._level(depth).planned = int(found[1])
        elif found := _TAP_POINT.fullmatch(text):
            self._point(found, depth)

    def _level(self, depth: int) -> _TapStream:
        self._levels += [_TapStream() for _ in range(depth + 1 - len(self._levels))]
        return self._levels[depth]

    def _point(self, found: re.Match[str], depth: int) -> None:
        top = self._levels[0]
        if not depth and not found[2] and not found[1] and top.points == top.planned:
            return  # This "ok" is from prove or a script, about the whole program.
        if not depth and found[2] == "1" and top.points and 1 in top.numbers:
            subtests = self._levels[1:]
            self.close()
            self._levels += subtests
        self._explain()
        stream = self._level(depth)
        stream.points += 1
        number = int(found[2] or stream.points)
        if stream.planned is None or 1 <= number <= stream.planned:
            stream.numbers.add(number)
        case = tap_case(
            found[3] or "", CaseState.FAILED if found[1] else CaseState.PASSED, found[0]
        )
        inner = self._levels[depth + 1].closed() if self._levels[depth + 1 :] else None
        del self._levels[depth + 1 :]
        stream.report.add_program(case, inner)
        self._failed = stream.report if case.state is CaseState.FAILED and not inner else None

    def _explain(self) -> None:
        """Attaches the diagnostics that follow a failed test point to its case."""
        if self._failed and self._diagnostics:
            case = self._failed.cases[-1]
            self._failed.cases[-1] = replace(
                case, text="\n".join([case.message, *self._diagnostics])[:MAX_TEXT]
            )
        self._failed, self._diagnostics = None, []

    def close(self) -> None:
        self._explain()
        top = self._levels[0]
        if top.points or top.planned or top.bailed:
            self.done.append((self._program, top.closed()))
        self._levels = [_TapStream()]


def with_tap_hints(tap: ProgramCases | None, tree: Tree | None) -> ProgramCases | None:
    """Adds file hints. TAP names no file, but a test's description is usually in its source."""
    if tap and tree:
        for number, case in enumerate(tap.cases):
            if not case.hints:
                files = tree.quoting_files.get(case.name.rpartition("::")[2], set())
                tap.cases[number] = replace(case, hints=tree.hint_at(files))
    return tap


def read_tap(text: str, *, declared: bool = False) -> ProgramCases | None:
    """Returns the cases in TAP output, which several programs may have printed one after another.

    Returns None if the text is not TAP, unless ``declared`` says that it must be.
    """
    if not declared and not (_IS_TAP.search(text) and _HAS_POINT.search(text)):
        return None
    reader, report, unfinished = _TapReader(), SuiteReport(), ""
    for line in text.split("\n"):
        reader.take(line.rstrip())
    reader.close()
    for program, inner in reader.done:
        if program:
            fails = inner.unfinished or any(case.state is CaseState.FAILED for case in inner.cases)
            program_case = Case(
                program, CaseState.FAILED if fails else CaseState.PASSED, hints=(program,)
            )
            report.add_program(program_case, inner)
        else:
            report.extend(inner)
            unfinished = unfinished or inner.unfinished
    if not reader.done and not _IS_TAP.search(text):
        unfinished = "its TAP has no plan, such as 1..5"
    return ProgramCases(report.cases, unfinished, report.programs)


# cargo test, which prints a heading for each program and then libtest's lines


_CARGO_HEADING = re.compile(
    r" {5}Running (?:(?:unittests )?(?P<source>\S.{0,500}?) \(|`)"
    r"[^`\n]{0,1000}?(?P<program>/[\w-]+-[0-9a-f]{16})(?:\)|(?: .*)?`)$"
    r"|^ {3}Doc-tests (?P<crate>\S+)$",
    re.MULTILINE,
)
_LIBTEST_PLAN = re.compile(r"^running (\d{1,9}) tests?$", re.MULTILINE)
_LIBTEST_TOTALS = re.compile(
    r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored; (\d{1,9}) meas.*",
    re.MULTILINE,
)
# The output of a test's child process is not captured, and may appear anywhere in these lines.
_LIBTEST_RESULT = re.compile(
    r"test ((?:(?!test \S+ \.\.\. ).){1,1000}?)(?: - should panic)? +\.\.\. (ok|FAILED|ignored.*)?"
)
_DETAILS = re.compile(r"^(?:failures|successes):$", re.MULTILINE)
_CAPTURED = re.compile(r"^---- (.+) stdout ----\n", re.MULTILINE)
_RUST_PATH = re.compile(r"[\w#:]+")
_DOC_LINE = re.compile(r" ?\(line \d+\)")
_DOC_MODE = re.compile(r"(?<=\)) - compile(?: fail)?$")
_PANIC = re.compile(r"panicked at (.*(?:\n(?!note: |stack backtrace:).+){0,3})")
_STACK_OVERFLOW = re.compile(r"thread '([^'\n]+)'(?: \(\d+\))? has overflowed its stack")
_FAILED = re.compile(r"error: (?:doc)?test failed, to rerun pass.*")
_ENDING = re.compile(r"^  process didn't exit successfully: .*\((.+)\)$", re.MULTILINE)
_LISTED = re.compile(r"^(.+): test$", re.MULTILINE)
_STOPPED = "it stopped after"
_NO_FAIL_FAST = re.compile(r"^error: \d+ targets? failed:$", re.MULTILINE)


def read_cargo(text: str, report: SuiteReport, tree: Tree) -> str:
    """Adds the results of ``cargo test`` to the report, and returns the rest of the text."""
    headings = [*_CARGO_HEADING.finditer(text)]
    if not headings:
        return text
    lists = {"/" + posixpath.basename(p)[:-2]: p for p in tree.paths if p.endswith(".d")}
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    for heading, end in zip(headings, ends, strict=True):
        output = text[heading.end() : end]
        if heading["crate"]:
            name, root = f"doc-tests of {heading['crate']}", None
        else:
            root = _root_source(lists.get(heading["program"]), tree)
            name = root or f"{heading['program'][1:-17]} {heading['source'] or ''}".strip()
        ending = "".join(_ENDING.findall(output)[-1:])
        failed = _FAILED.search(output)
        program = Case(name, CaseState.PASSED, hints=(f"{tree.inside}/{root}",) if root else ())
        if failed:
            output = output[: failed.start()]
            program = replace(
                program, state=CaseState.FAILED, text=output[-MAX_TEXT:], message=ending
            )
        inner = _libtest_cases(output, bool(heading["crate"]))
        if failed and heading["crate"] and not inner:
            inner = ProgramCases(unfinished="rustdoc ran no test")
        elif inner and inner.unfinished.startswith(_STOPPED) and root:
            inner.unfinished += _tests_without_result(
                inner, lists[heading["program"]].removesuffix(".d"), tree
            )
        if inner:
            source = program.hints[0] if root else heading["source"]
            inner.cases = [
                _with_rust_hints(case, source, bool(heading["crate"])) for case in inner.cases
            ]
            if not failed and any(case.state is CaseState.FAILED for case in inner.cases):
                program = replace(program, state=CaseState.FAILED)
        report.add_program(program, inner, "" if ending == "exit status: 101" else ending)
    last = text[headings[-1].end() :]
    if _FAILED.search(text) and not _NO_FAIL_FAST.search(last):
        report.gaps.append("Cargo stopped at the first program that failed; add --no-fail-fast")
    ended = max((found.end() for found in _LIBTEST_TOTALS.finditer(last)), default=len(last))
    return text[: headings[0].start()] + last[ended:]


def _tests_without_result(inner: ProgramCases, program: str, tree: Tree) -> str:
    """Names the tests with no result. The test that stopped the program is among the first."""
    names = _LISTED.findall(tree.ask([f"{tree.inside}/{program}", "--list"], tree.inside))
    ended = {case.name for case in inner.cases}
    left = [name for name in names if name not in ended]
    return f", with no result for {listed(left)}" if left else ""


def _root_source(dependencies: str | None, tree: Tree) -> str | None:
    """Finds a test program's root source file in rustc's dependency file.

    Cargo does not print a program's package, and two packages may each have a ``tests/it.rs``. The
    dependency file lists the program's sources relative to the workspace, with the root first.
    """
    found = dependencies and re.match(r".*?: ((?:\\ |\S)+)", tree.text(dependencies))
    if not dependencies or not found:
        return None
    source = found[1].replace("\\ ", " ")
    places = (posixpath.normpath(folder / source) for folder in PurePosixPath(dependencies).parents)
    return tree.relative(source) or next(filter(tree.paths.__contains__, places), None)


def _libtest_cases(output: str, is_doc: bool) -> ProgramCases | None:
    """Returns the cases in one program's output.

    rustdoc may run two sets of tests. In any other program, a second set is from a child process.
    """
    inner, start = None, 0
    while plan := _LIBTEST_PLAN.search(output, start):
        inner, planned, totals = inner or ProgramCases(), int(plan[1]), None
        for found in _LIBTEST_TOTALS.finditer(output, plan.end()):
            if sum(map(int, found.groups())) == planned:
                totals = found
                if is_doc:
                    break
        body = output[plan.end() : totals.start() if totals else None]
        if totals is None:
            cases, inner.unfinished = _cut_short(body, planned)
            inner.cases += cases
            break
        inner.cases += (cases := _finished(body, planned))
        states = [case.state for case in cases]
        failed, ignored = states.count(CaseState.FAILED), states.count(CaseState.SKIPPED)
        if (len(cases), failed, ignored) != (planned, int(totals[2]), int(totals[3])):
            inner.unfinished = "its lines do not add up to its totals"
            if not int(totals[2]) and not is_doc:
                # All passed, as under --format=terse, so the program counts as one test.
                return None
        start = totals.end() if is_doc else len(output)
    return inner


def _lines(body: str, planned: int) -> dict[str, str]:
    lines = dict(_LIBTEST_RESULT.findall(_DETAILS.split(body, 1)[0]))
    if len(lines) > planned:  # trybuild prints such lines for the files that it compiles.
        return {name: word for name, word in lines.items() if _RUST_PATH.fullmatch(name)}
    return lines


def _finished(body: str, planned: int) -> list[Case]:
    details, heading, names = body.rpartition("\nfailures:\n")
    failed = {line.strip() for line in names.splitlines()} if heading else set()
    parts = _CAPTURED.split(details)
    captured = dict(zip(parts[1::2], parts[2::2], strict=True))
    cases = []
    for name, word in _lines(body, planned).items():
        if (bare := _DOC_MODE.sub("", name)) in failed:
            cases.append(_failure(name, captured.get(bare, "")))
        elif word.startswith("ignored"):
            cases.append(Case(name, CaseState.SKIPPED, word.partition(", ")[2]))
        else:
            cases.append(Case(name, CaseState.PASSED))
    return cases


def _cut_short(body: str, planned: int) -> tuple[list[Case], str]:
    """Returns the cases of a program that stopped early, and where it stopped.

    libtest names a test before it ends only when it runs on a single thread.
    """
    lines = _lines(body, planned)
    states = {"ok": CaseState.PASSED, "FAILED": CaseState.FAILED, "ignored": CaseState.SKIPPED}
    cases = [Case(name, states[word]) for name, word in lines.items() if word in states]
    running = [
        *_STACK_OVERFLOW.findall(body),
        *(name for name in [*lines][-1:] if not lines[name]),
    ]
    if running and running[0] != "main":
        return [*cases, _failure(running[0], body[-MAX_TEXT:])], f"it stopped in {running[0]}"
    return cases, f"{_STOPPED} {len(lines):,} of its {planned:,} tests"


def _failure(name: str, output: str) -> Case:
    panic = _PANIC.search(output)
    return Case(name, CaseState.FAILED, panic[1] if panic else "", output[:MAX_TEXT], faults={})


def _with_rust_hints(case: Case, root: str | None, is_doc: bool) -> Case:
    """Adds file hints, and removes a doc test's line number, which shifts with any edit."""
    if is_doc:
        name = _DOC_LINE.sub("", case.name).removesuffix(" -")
        return replace(case, name=name, hints=(case.name.partition(" - ")[0],))
    if root is None:
        return case
    modules = case.name.replace("r#", "").split("::")[:-1][:20]
    stems = (
        posixpath.join(posixpath.dirname(root), *modules[:n]) for n in range(len(modules), 0, -1)
    )
    return replace(
        case, hints=(*(stem + end for stem in stems for end in (".rs", "/mod.rs")), root)
    )
