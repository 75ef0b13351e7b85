"""Checks whether a shell script continued after each command that may have failed with a test."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from stackqual.gates.tests.completion.runners import SUMMARIES, RecipeFailure, RunRecord
from stackqual.gates.tests.completion.shell import Flow, ScriptStep, Stop

_ONE_RUN = re.compile(
    r"\[==========\] Running \d+ tests? from|^1\.\.\d+|^All tests passed \(|^test cases: +\d+"
    r"|^\d+% tests passed|^=* ?\d+ (?:passed|failed)\b.* in [\d.]+s",
    re.MULTILINE,
)
"""A line that a test program prints exactly once in each run."""
_ANY_RUN = re.compile("|".join([_ONE_RUN.pattern, *SUMMARIES.values(), "^# TOTAL: "]), re.MULTILINE)
_REMEDY = "let each suite run even if the last one failed, as in `a; s=$?; b && exit $s`"


def script_gaps(
    flow: Flow, record: RunRecord, failed: bool, makes: Sequence[RecipeFailure]
) -> Iterator[str]:
    """Yields a gap for each place where the script may have skipped tests after a failure.

    ``failed`` is whether the script as a whole failed. ``makes`` are the failures of the Make
    processes that the script itself started.
    """
    if flow.too_long:
        yield "its script is too long to tell whether it stopped at a failure; split the gate"
        return
    shown = _shown_to_have_run(flow, record, makes)
    for stop in flow.stops:
        left = next((step for step in (*stop.skipped, *stop.repeated) if step.may_test), None)
        if left is None or not _may_have_failed(stop.cause, flow, record, makes):
            continue
        by_status = stop.how in ("&&", "set -e") and stop.cause in flow.deciding
        if (by_status and not failed) or not shown.isdisjoint(stop.skipped):
            continue
        yield _describe_stop(stop, left)
    if failed and (step := _reports_nothing(flow, record)):
        yield (
            f"{step} runs a program that reports no test, so another program's failure hides "
            "its exit status; give that program a gate or a Make target of its own"
        )


def _reports_nothing(flow: Flow, record: RunRecord) -> ScriptStep | None:
    """Finds a step that seems to report no test, among steps that share one exit status.

    There is such a step if those steps ran more often than they printed or wrote results.
    """
    pooled = {step: times for step, times in flow.pooled.items() if step.may_test}
    if not pooled or (record.reports and any(">>" in step.text for step in flow.steps)):
        return None  # The script may build one report from the output that it appends to a file.
    if record.reports:
        named = {step: {*_traces(step, record, ())} for step in pooled}
        reports = len({*record.reports}.difference(*named.values()))
        pooled = {step: times for step, times in pooled.items() if not named[step]}
    else:
        reports = len(_ANY_RUN.findall(record.log))
    return [*pooled][-1] if sum(pooled.values()) > reports else None


def _describe_stop(stop: Stop, left: ScriptStep) -> str:
    what = "the rest of the loop" if left not in stop.skipped else str(left)
    return (
        f"nothing shows that {what} ran, which `{stop.how}` skips if {stop.cause} fails; {_REMEDY}"
    )


def _may_have_failed(
    step: ScriptStep, flow: Flow, record: RunRecord, makes: Sequence[RecipeFailure]
) -> bool:
    """Whether this step may be one that failed because of a failing test."""
    if not step.builds or ">" in step.text:
        return step.may_test and step not in flow.silent
    has_failed = bool(makes) or "ninja: build stopped" in record.log
    return has_failed and (step.may_test or sum(one.builds for one in flow.steps) == 1)


def _shown_to_have_run(
    flow: Flow, record: RunRecord, makes: Sequence[RecipeFailure]
) -> set[ScriptStep]:
    """Returns the steps that left something in the log or the reports that no other step leaves."""
    testing = [step for step in flow.steps if step.may_test and step not in flow.silent]
    traces = {step: set(_traces(step, record, makes)) for step in flow.steps}
    # A step that deletes or copies a report did not make it.
    makers = Counter(m for step in flow.steps if step.program != "rm" for m in traces[step])
    shown, seen = set(), set[str]()
    for step in flow.steps:
        own = {trace for trace in traces[step] - seen if step.may_test or makers[trace] == 1}
        if own and step.program != "rm":
            shown.add(step)
            seen |= own
    is_plain = [
        step in flow.programs or step.program in SUMMARIES or _is_compiled(step, record)
        for step in testing
    ]
    for number, step in enumerate(testing):
        earlier = {one.program for one in testing[:number]}
        sign = (
            all(is_plain[:number]) and step.program not in earlier and SUMMARIES.get(step.program)
        )
        if sign and re.search(sign, record.log, re.MULTILINE):
            shown.add(step)
    # If each program reports once and there are as many reports as programs, they have all run.
    once = all(is_plain) and not any(
        s.program in SUMMARIES and s.program != "pytest" for s in testing
    )
    if once and len(_ONE_RUN.findall(record.log)) == len(testing):
        shown.update(testing)
    return shown


def _is_compiled(step: ScriptStep, record: RunRecord) -> bool:
    path = posixpath.join(record.tree.inside, step.folder, step.argv[0])
    return record.tree.is_compiled(posixpath.normpath(path))


def _traces(step: ScriptStep, record: RunRecord, makes: Sequence[RecipeFailure]) -> Iterator[str]:
    """Yields the traces of a step: lines that it echoed, its failed goals, and reports it names."""
    if step.program in ("echo", "printf"):
        echoed = " ".join(word for word in step.argv[1:] if word not in ("-e", "-n"))
        if (line := echoed.replace("\\n", "").strip()) and line in record.lines:
            yield line
    if step.is_make:
        yield from (failure.message for failure in makes if failure.target in step.operands)
    folder = posixpath.join(record.tree.inside, step.folder)
    named = {
        posixpath.normpath(posixpath.join(folder, word))
        for word in re.split(r"""[\s=:'"<>]+""", step.text)
    }
    if step.program not in ("mkdir", "touch", "cat", "grep", "[", "test") or ">" in step.text:
        yield from named.intersection(record.reports)
