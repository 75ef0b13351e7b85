"""What ``cargo test`` prints: a heading for each program, and then libtest's lines."""

import posixpath
import re
from dataclasses import replace
from pathlib import PurePosixPath

from stackqual.domain.wording import listed
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Inner, Report, State

_HEADING = re.compile(
    r" {5}Running (?:(?:unittests )?(?P<source>\S.{0,500}?) \(|`)"
    r"[^`\n]{0,1000}?(?P<program>/[\w-]+-[0-9a-f]{16})(?:\)|(?: .*)?`)$"
    r"|^ {3}Doc-tests (?P<crate>\S+)$",
    re.MULTILINE,
)
_PLAN = re.compile(r"^running (\d{1,9}) tests?$", re.MULTILINE)
_TOTALS = re.compile(
    r"^test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored; (\d{1,9}) meas.*",
    re.MULTILINE,
)
# What a test's child process prints is not captured, and lands anywhere in these lines.
_RESULT = re.compile(
    r"test ((?:(?!test \S+ \.\.\. ).){1,1000}?)(?: - should panic)? +\.\.\. (ok|FAILED|ignored.*)?"
)
_DETAILS = re.compile(r"^(?:failures|successes):$", re.MULTILINE)
_CAPTURED = re.compile(r"^---- (.+) stdout ----\n", re.MULTILINE)
_RUST_PATH = re.compile(r"[\w#:]+")
_DOC_LINE = re.compile(r" ?\(line \d+\)")
_DOC_MODE = re.compile(r"(?<=\)) - compile(?: fail)?$")
_PANIC = re.compile(r"panicked at (.*(?:\n(?!note: |stack backtrace:).+){0,3})")
_FATAL = re.compile(r"thread '([^'\n]+)'(?: \(\d+\))? has overflowed its stack")
_FAILED = re.compile(r"error: (?:doc)?test failed, to rerun pass.*")
_ENDING = re.compile(r"^  process didn't exit successfully: .*\((.+)\)$", re.MULTILINE)
_LISTED = re.compile(r"^(.+): test$", re.MULTILINE)
_STOPPED = "it stopped after"
_WENT_ON = re.compile(r"^error: \d+ targets? failed:$", re.MULTILINE)


def read_cargo(text: str, report: Report, tree: Tree) -> str:
    """Returns the text that is not Cargo's."""
    headings = [*_HEADING.finditer(text)]
    if not headings:
        return text
    lists = {"/" + posixpath.basename(p)[:-2]: p for p in tree.paths if p.endswith(".d")}
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    for heading, end in zip(headings, ends, strict=True):
        output = text[heading.end() : end]
        if heading["crate"]:
            name, root = f"doc-tests of {heading['crate']}", None
        else:
            root = _root(lists.get(heading["program"]), tree)
            name = root or f"{heading['program'][1:-17]} {heading['source'] or ''}".strip()
        ending = "".join(_ENDING.findall(output)[-1:])
        failed = _FAILED.search(output)
        program = Case(name, State.PASSED, hints=(f"{tree.inside}/{root}",) if root else ())
        if failed:
            output = output[: failed.start()]
            program = replace(program, state=State.FAILED, text=output[-MAX_TEXT:], message=ending)
        inner = _inner(output, bool(heading["crate"]))
        if failed and heading["crate"] and not inner:
            inner = Inner(unfinished="rustdoc ran no test")
        elif inner and inner.unfinished.startswith(_STOPPED) and root:
            inner.unfinished += _left(inner, lists[heading["program"]].removesuffix(".d"), tree)
        if inner:
            source = program.hints[0] if root else heading["source"]
            inner.cases = [_placed(case, source, bool(heading["crate"])) for case in inner.cases]
            if not failed and any(case.state is State.FAILED for case in inner.cases):
                program = replace(program, state=State.FAILED)
        report.add_program(program, inner, "" if ending == "exit status: 101" else ending)
    last = text[headings[-1].end() :]
    if _FAILED.search(text) and not _WENT_ON.search(last):
        report.gaps.append("Cargo stopped at the first program that failed; add --no-fail-fast")
    ended = max((found.end() for found in _TOTALS.finditer(last)), default=len(last))
    return text[: headings[0].start()] + last[ended:]


def _left(inner: Inner, program: str, tree: Tree) -> str:
    """The tests with no result. The one that stopped the program is among the first of them."""
    names = _LISTED.findall(tree.ask([f"{tree.inside}/{program}", "--list"], tree.inside))
    ended = {case.name for case in inner.cases}
    left = [name for name in names if name not in ended]
    return f", with no result for {listed(left)}" if left else ""


def _root(dependencies: str | None, tree: Tree) -> str | None:
    """Cargo does not print a program's package, and two may each have a ``tests/it.rs``.

    rustc lists the program's sources beside it, from the workspace's folder, with its root first.
    """
    found = dependencies and re.match(r".*?: ((?:\\ |\S)+)", tree.text(dependencies))
    if not dependencies or not found:
        return None
    source = found[1].replace("\\ ", " ")
    places = (posixpath.normpath(folder / source) for folder in PurePosixPath(dependencies).parents)
    return tree.relative(source) or next(filter(tree.paths.__contains__, places), None)


def _inner(output: str, is_doc: bool) -> Inner | None:
    """rustdoc may run two sets of tests. Elsewhere a second set is that of a test's child."""
    inner, start = None, 0
    while plan := _PLAN.search(output, start):
        inner, planned, totals = inner or Inner(), int(plan[1]), None
        for found in _TOTALS.finditer(output, plan.end()):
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
        failed, ignored = states.count(State.FAILED), states.count(State.SKIPPED)
        if (len(cases), failed, ignored) != (planned, int(totals[2]), int(totals[3])):
            inner.unfinished = "its lines do not add up to its totals"
            if not int(totals[2]) and not is_doc:
                return None  # All passed, as under --format=terse, so it counts as one test.
        start = totals.end() if is_doc else len(output)
    return inner


def _lines(body: str, planned: int) -> dict[str, str]:
    lines = dict(_RESULT.findall(_DETAILS.split(body, 1)[0]))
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
            cases.append(Case(name, State.SKIPPED, word.partition(", ")[2]))
        else:
            cases.append(Case(name, State.PASSED))
    return cases


def _cut_short(body: str, planned: int) -> tuple[list[Case], str]:
    """Only on one thread does libtest name a test before it ends."""
    lines = _lines(body, planned)
    states = {"ok": State.PASSED, "FAILED": State.FAILED, "ignored": State.SKIPPED}
    cases = [Case(name, states[word]) for name, word in lines.items() if word in states]
    running = [*_FATAL.findall(body), *(name for name in [*lines][-1:] if not lines[name])]
    if running and running[0] != "main":
        return [*cases, _failure(running[0], body[-MAX_TEXT:])], f"it stopped in {running[0]}"
    return cases, f"{_STOPPED} {len(lines):,} of its {planned:,} tests"


def _failure(name: str, output: str) -> Case:
    panic = _PANIC.search(output)
    return Case(name, State.FAILED, panic[1] if panic else "", output[:MAX_TEXT], faults={})


def _placed(case: Case, root: str | None, is_doc: bool) -> Case:
    """With the files that may hold it. A doc test's line moves, so it is no part of its name."""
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
