"""Picks the parsers for a run's reports or output, and condenses the results for storage."""

import codecs
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from stackqual.core.text import listed
from stackqual.gates.causes import cause_in
from stackqual.gates.files import regular_size
from stackqual.gates.formats.test_reports.cases import (
    FAILURES,
    MAX_BYTES,
    SEVERITY,
    SUMMARY,
    Case,
    CaseState,
    ReportError,
    Results,
    SuiteReport,
    failures_counted,
    faults_in,
    without_addresses,
)
from stackqual.gates.formats.test_reports.harnesses import (
    meson_log_of,
    read_automake,
    read_ctest,
    read_meson,
    read_meson_log,
)
from stackqual.gates.formats.test_reports.junit import read_junit
from stackqual.gates.formats.test_reports.lit import read_lit
from stackqual.gates.formats.test_reports.programs import (
    read_cargo,
    read_catch2,
    read_googletest,
    read_tap,
    with_tap_hints,
)
from stackqual.gates.formats.test_reports.tree import Tree, plain, text_of

_MAX_NAME, _MAX_MESSAGE, _MESSAGES, _TEXTS = 500, 300, 10_000, 200
_MESON = re.compile(rb"<\?xml[^>]*>\s*<testsuites (?:(?:tests|errors|failures)=\"\d+\" ?){3}/?>")
_ERROR_LINE = re.compile(r"^.*?(?:\berror:|\bassert|^E  )", re.IGNORECASE)

_SUMMARY = re.compile(r"^(?! *(?:not )?ok\b)(?=.*(?i:fail)).{1,200}$", re.MULTILINE)
_IN_A_CASE = re.compile(r"\[ RUN +\] .*\n(?:(?!.*\[ +(?:RUN|OK|FAILED|SKIPPED) +\]).*\n)*")


def read_reports(paths: Sequence[Path], tree: Tree | None = None) -> SuiteReport:
    """Reads report files, and recognises each file's format by its content."""
    sizes = [regular_size(path) or 0 for path in paths]
    if not any(sizes):
        raise ReportError("wrote no report")
    if sum(sizes) > MAX_BYTES:
        raise ReportError(f"wrote more than {MAX_BYTES >> 20} MiB of reports; split the gate")
    report = SuiteReport()
    for path, size in zip(paths, sizes, strict=True):
        try:
            if not size:
                raise ReportError("it is empty, or not a plain file")
            _read(path, report, tree)
        except ReportError as error:
            raise ReportError(f"{path.name} cannot be read: {error}") from error
    return report


def read_printed(text: str, tree: Tree) -> SuiteReport:
    """Reads the results that a command printed, whichever tools it ran.

    A harness repeats what its programs print, so each parser removes its own part from the text.
    """
    report = SuiteReport()
    rest = read_ctest(read_meson(text, report, tree), report, tree)
    rest = read_cargo(read_automake(rest, report, tree), report, tree)
    tap = with_tap_hints(read_tap(rest), tree)
    for inner in filter(None, [read_googletest(rest, tree), read_catch2(rest, tree), tap]):
        report.extend(inner)
        if inner.skipped:
            report.add(Case("GoogleTest", CaseState.SKIPPED, inner.skipped))
        if inner.unfinished:
            report.gaps.append(f"a test program did not finish: {inner.unfinished}")
    if report.cases:
        report.steps |= _own_counts(rest)
    return report


def condense(
    cases: Sequence[Case], files: Sequence[str | None], readable: Callable[[str], str]
) -> tuple[Results, dict[str, str]]:
    """Returns the results to store, and the full output of the first failures."""
    by_name = defaultdict(list)
    for case, file in zip(cases, files, strict=True):
        by_name[_short(readable(case.name))].append((case, file))
    results, explained = Results(), []
    texts: dict[str, str] = {}
    for shared, group in sorted(by_name.items()):
        # Sort by state, because the order in which tests are listed may change from run to run.
        group.sort(key=lambda entry: _duplicate_order(entry[0].state))
        mixed = len({case.state in FAILURES for case, _ in group}) > 1
        one_file = len({file for _, file in group}) == 1
        for number, (case, file) in enumerate(group, 1):
            # No readable name contains a tab, so the numbered name cannot clash with another.
            name = shared if number == 1 else f"{shared}\t({number})"
            results.states[name] = case.state
            if file and one_file:
                results.files[name] = file
            if mixed and case.state in FAILURES:
                results.confusable.add(name)
            if case.unfinished:
                results.unfinished.add(name)
            if case.state in FAILURES:
                faults = faults_in(plain(case.text)) if case.faults is None else case.faults
                if faults:
                    results.faults[name] = {_key(k, readable): n for k, n in faults.items()}
            if case.message or case.text:
                explained.append((name, case))
    explained.sort(key=lambda entry: SEVERITY[entry[1].state])
    for name, case in explained[:_MESSAGES]:
        if case.text and len(texts) < _TEXTS and case.state in (*FAILURES, CaseState.RETRIED):
            texts[name] = case.text
        results.messages[name] = readable(_message(case, is_shown=name in texts))[:_MAX_MESSAGE]
    return results, texts


def program_names(report: SuiteReport, readable: Callable[[str], str]) -> set[str]:
    return {_short(readable(name)) for name in report.programs}


def _read(path: Path, report: SuiteReport, tree: Tree | None) -> None:
    with path.open("rb") as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"{"):
        read_lit(path, report)
    elif tree and _MESON.match(start) and (log := meson_log_of(path, tree)):
        read_meson_log(log, report, tree)
    elif not start.startswith(b"<") and (tap := with_tap_hints(read_tap(text_of(path)), tree)):
        if path.suffix == ".tap":
            fails = tap.unfinished or any(case.state in FAILURES for case in tap.cases)
            report.add_program(
                Case(path.stem, CaseState.FAILED if fails else CaseState.PASSED), tap
            )
            return
        report.extend(tap)
        report.gaps += filter(None, [tap.unfinished])
    else:
        read_junit(path, report)


def _key(fault: str, readable: Callable[[str], str]) -> str:
    return fault if fault.startswith("\t") else readable(fault)


def _duplicate_order(state: CaseState) -> int:
    """Orders tests with the same name: failures, then passes, then tests that did not run."""
    return SEVERITY[CaseState.UNCLEAR] if state is CaseState.PASSED else SEVERITY[state]


def _short(name: str) -> str:
    name = without_addresses(name)
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[:_MAX_NAME]}… {hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _message(case: Case, *, is_shown: bool) -> str:
    """Returns a one-line message for a case."""
    if case.message.strip() and case.message != "collection failure":
        # Drop pytest's explanation, which contains addresses that differ in every run.
        return " ".join(case.message[:2000].partition("\n +  ")[0].split())
    # A program may name one of its own tests as failed. That search is too slow for every case.
    cause = cause_in(case.text.encode(errors="replace")) if is_shown else None
    if cause and cause.of_test:
        return " ".join(cause.text.split())
    lines = [line[:2000] for line in case.text.splitlines() if line.strip("-#* \t")]
    line = next(filter(_ERROR_LINE.match, lines), lines[-1] if lines else "")
    return " ".join(line.removeprefix("E  ").lstrip("#| ").split())


def _own_counts(text: str) -> dict[str, tuple[int, str]]:
    """Sums the printed counts of failures.

    A home-made runner among the others may count its failures, name none of them, and exit 0.
    """
    lines = _SUMMARY.findall(_IN_A_CASE.sub("", text))
    counts = [(n, line.strip()) for line in lines if (n := failures_counted(line)) is not None]
    shown = listed(line for count, line in counts if count)
    return {SUMMARY: (sum(count for count, _ in counts), shown)} if counts else {}
