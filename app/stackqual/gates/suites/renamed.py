"""Old failures under new names, where the diff proves that only the name has changed."""

from collections import Counter, defaultdict
from dataclasses import replace
from posixpath import basename

from stackqual.domain.trial import Trial
from stackqual.gates.checks.case_changes import Attempt, Comparison, Finding
from stackqual.gates.checks.case_faults import Change, change_of
from stackqual.gates.checks.cases import State, own_name
from stackqual.gates.suites.old_form import changed_tests, restore


def with_findings(comparison: Comparison, findings: dict[str, Finding]) -> Comparison:
    """A copy, since comparisons are cached."""
    if not findings:
        return comparison
    found: dict[Finding, list[str]] = defaultdict(list)
    for finding, names in comparison.found.items():
        found[finding] = [name for name in names if name not in findings]
    for name, finding in findings.items():
        found[finding].append(name)
    return replace(comparison, found=found)


def with_renamed_failures(trial: Trial, comparison: Comparison) -> Comparison:
    """Raises ``UnsettledError`` until the diff has been read."""
    came = comparison.of(Finding.NEW_FAILING, Finding.MOVED_FAILING)
    went = [
        name
        for name in (comparison.of(Finding.REMOVED) if came else ())
        if all(side.state(name) is State.FAILED for side in comparison.baseline)
    ]
    # A new failure would explain a step that fails, and so keep it from being judged.
    if not went or any(any(side.results.steps.values()) for side in comparison.candidate):
        return comparison
    before, after = comparison.baseline[-1].results.files, comparison.candidate[-1].results.files
    files = changed_tests(trial, trial.stack.changes, {*before.values(), *after.values()})
    renames = dict(restore(trial, files).renames)
    sizes = Counter(before.values()), Counter(after.values())
    arrived = {(after.get(name), own_name(name)): name for name in came}
    alone = {after[name]: name for name in came if sizes[1][after.get(name, "")] == 1}
    findings = {}
    for old in (name for name in went if name in before):
        file, (function, bracket, rest) = before[old], own_name(old).partition("[")
        if moved := renames.get(file):
            new = arrived.get((moved, own_name(old)))
            new = new or (alone.get(moved) if sizes[0][file] == 1 else None)
            names = _stem(file), _stem(moved)
        else:
            names = function, renames.get(f"{file}::{function}", "")
            new = arrived.get((file, f"{names[1]}{bracket}{rest}")) if names[1] else None
        if new and _fails_alike(comparison, old, new, names):
            findings[new] = Finding.STILL_FAILING
    return with_findings(comparison, findings)


def _stem(path: str) -> str:
    return basename(path).partition(".")[0]


def _fails_alike(comparison: Comparison, old: str, new: str, names: tuple[str, str]) -> bool:
    def said(side: Attempt, name: str) -> str:
        return side.results.messages.get(name, "").replace(*names)

    baseline, candidate = comparison.baseline, comparison.candidate
    faults = (
        [side.results.faults.get(old, {}) for side in baseline],
        [side.results.faults.get(new, {}) for side in candidate],
    )
    return change_of(*faults) is Change.NONE and all(
        side.state(new) is State.FAILED
        and new not in side.results.unfinished | side.results.confusable
        and said(side, new) in {said(earlier, old) for earlier in baseline}
        for side in candidate
    )
