"""Whether a shell went on after each command that may have failed with a test."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from stackqual.gates.endings.facts import Facts
from stackqual.gates.endings.makefiles import Failure
from stackqual.gates.endings.shell_flow import Flow, Stop
from stackqual.gates.endings.steps import Step

_ONE_RUN = re.compile(
    r"\[==========\] Running \d+ tests? from|^1\.\.\d+|^All tests passed \(|^test cases: +\d+"
    r"|^\d+% tests passed|^=* ?\d+ (?:passed|failed)\b.* in [\d.]+s",
    re.MULTILINE,
)
_SIGNS = {
    "ctest": r"^\d+% tests passed",
    "cargo": r"^test result: ",
    "meson": r"^Full log written to ",
    "pytest": r"^=* ?\d+ (?:passed|failed)\b.* in [\d.]+s",
    "prove": r"^Result: (?:PASS|FAIL)$",
    "lit": r"^Total Discovered Tests: ",
    "jest": r"^Test Suites: ",
    "gotestsum": r"^DONE .*\d+ tests",
}
_ANY_RUN = re.compile("|".join([_ONE_RUN.pattern, *_SIGNS.values(), "^# TOTAL: "]), re.MULTILINE)
RUNNERS = frozenset(_SIGNS)
"""Each runs tests itself, and what those print is not its own output."""
_REMEDY = "let each suite run whatever the last one did, as in `a; s=$?; b && exit $s`"


def unproven(flow: Flow, facts: Facts, failed: bool, makes: Sequence[Failure]) -> Iterator[str]:
    """``failed`` is whether the script as a whole did. ``makes`` are its own Make's failures."""
    if flow.too_long:
        yield "its script is too long to tell whether it stopped at a failure; split the gate"
        return
    shown = _shown_to_have_run(flow, facts, makes)
    for stop in flow.stops:
        left = next((step for step in (*stop.skipped, *stop.repeated) if step.may_test), None)
        if left is None or not _may_have_failed(stop.cause, flow, facts, makes):
            continue
        by_status = stop.how in ("&&", "set -e") and stop.cause in flow.deciding
        if (by_status and not failed) or not shown.isdisjoint(stop.skipped):
            continue
        yield _wording(stop, left)
    if failed and (step := _reports_nothing(flow, facts)):
        yield (
            f"{step} runs a program that reports no test, so another's failure hides its exit "
            "status; give that program a gate or a Make target of its own"
        )


def _reports_nothing(flow: Flow, facts: Facts) -> Step | None:
    """One of the steps that share an exit status, if they run more often than they report."""
    pooled = {step: times for step, times in flow.pooled.items() if step.may_test}
    if not pooled or (facts.reports and any(">>" in step.text for step in flow.steps)):
        return None  # What the script gathers in a file may be what its report is made of.
    if facts.reports:
        named = {step: {*_marks(step, facts, ())} for step in pooled}
        reports = len({*facts.reports}.difference(*named.values()))
        pooled = {step: times for step, times in pooled.items() if not named[step]}
    else:
        reports = len(_ANY_RUN.findall(facts.log))
    return [*pooled][-1] if sum(pooled.values()) > reports else None


def _wording(stop: Stop, left: Step) -> str:
    what = "the rest of the loop" if left not in stop.skipped else str(left)
    return (
        f"nothing shows that {what} ran, which `{stop.how}` skips if {stop.cause} fails; {_REMEDY}"
    )


def _may_have_failed(step: Step, flow: Flow, facts: Facts, makes: Sequence[Failure]) -> bool:
    """With a failing test, that is."""
    if not step.builds or ">" in step.text:
        return step.may_test and step not in flow.silent
    has_failed = bool(makes) or "ninja: build stopped" in facts.log
    return has_failed and (step.may_test or sum(one.builds for one in flow.steps) == 1)


def _shown_to_have_run(flow: Flow, facts: Facts, makes: Sequence[Failure]) -> set[Step]:
    """A step shows it by something in the log or among the reports that no other step gives."""
    testing = [step for step in flow.steps if step.may_test and step not in flow.silent]
    marks = {step: set(_marks(step, facts, makes)) for step in flow.steps}
    # Clearing a report away, or copying it, is not what made it.
    makers = Counter(m for step in flow.steps if step.program != "rm" for m in marks[step])
    shown, seen = set(), set[str]()
    for step in flow.steps:
        own = {mark for mark in marks[step] - seen if step.may_test or makers[mark] == 1}
        if own and step.program != "rm":
            shown.add(step)
            seen |= own
    is_plain = [
        step in flow.programs or step.program in _SIGNS or _is_compiled(step, facts)
        for step in testing
    ]
    for number, step in enumerate(testing):
        earlier = {one.program for one in testing[:number]}
        sign = all(is_plain[:number]) and step.program not in earlier and _SIGNS.get(step.program)
        if sign and re.search(sign, facts.log, re.MULTILINE):
            shown.add(step)
    # Programs that each report once have all run if there are as many reports as programs.
    once = all(is_plain) and not any(s.program in _SIGNS and s.program != "pytest" for s in testing)
    if once and len(_ONE_RUN.findall(facts.log)) == len(testing):
        shown.update(testing)
    return shown


def _is_compiled(step: Step, facts: Facts) -> bool:
    path = posixpath.join(facts.tree.inside, step.folder, step.argv[0])
    return facts.tree.is_compiled(posixpath.normpath(path))


def _marks(step: Step, facts: Facts, makes: Sequence[Failure]) -> Iterator[str]:
    if step.program in ("echo", "printf"):
        said = " ".join(word for word in step.argv[1:] if word not in ("-e", "-n"))
        if (line := said.replace("\\n", "").strip()) and line in facts.lines:
            yield line
    if step.is_make:
        yield from (failure.said for failure in makes if failure.target in step.operands)
    folder = posixpath.join(facts.tree.inside, step.folder)
    named = {
        posixpath.normpath(posixpath.join(folder, word))
        for word in re.split(r"""[\s=:'"<>]+""", step.text)
    }
    if step.program not in ("mkdir", "touch", "cat", "grep", "[", "test") or ">" in step.text:
        yield from named.intersection(facts.reports)
