"""From a run's report files to the results that are kept of it."""

import codecs
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from stackqual.gates.causes import cause_in
from stackqual.gates.checks.case_faults import faults_in
from stackqual.gates.checks.case_junit import read_junit
from stackqual.gates.checks.case_lit import read_lit
from stackqual.gates.checks.case_meson import log_behind, read_log
from stackqual.gates.checks.case_names import without_addresses
from stackqual.gates.checks.case_tap import read_tap, with_files
from stackqual.gates.checks.case_tree import Tree, plain, text_of
from stackqual.gates.checks.cases import (
    FAILURES,
    GRAVITY,
    MAX_BYTES,
    Case,
    Report,
    ReportError,
    Results,
    State,
)
from stackqual.gates.files import regular_size

_MAX_NAME, _MAX_MESSAGE, _MESSAGES, _TEXTS = 500, 300, 10_000, 200
_MESON = re.compile(rb"<\?xml[^>]*>\s*<testsuites (?:(?:tests|errors|failures)=\"\d+\" ?){3}/?>")
_TELLING = re.compile(r"^.*?(?:\berror:|\bassert|^E  )", re.IGNORECASE)


def read_reports(paths: Sequence[Path], tree: Tree | None = None) -> Report:
    sizes = [regular_size(path) or 0 for path in paths]
    if not any(sizes):
        raise ReportError("wrote no report")
    if sum(sizes) > MAX_BYTES:
        raise ReportError(f"wrote more than {MAX_BYTES >> 20} MiB of reports; split the gate")
    report = Report()
    for path, size in zip(paths, sizes, strict=True):
        try:
            if not size:
                raise ReportError("it is empty, or not a plain file")
            _read(path, report, tree)
        except ReportError as error:
            raise ReportError(f"{path.name} cannot be read: {error}") from error
    return report


def _read(path: Path, report: Report, tree: Tree | None) -> None:
    with path.open("rb") as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"{"):
        read_lit(path, report)
    elif tree and _MESON.match(start) and (log := log_behind(path, tree)):
        read_log(log, report, tree)
    elif not start.startswith(b"<") and (tap := with_files(read_tap(text_of(path)), tree)):
        if path.suffix == ".tap":
            fails = tap.unfinished or any(case.state in FAILURES for case in tap.cases)
            report.add_program(Case(path.stem, State.FAILED if fails else State.PASSED), tap)
            return
        report.extend(tap)
        report.gaps += filter(None, [tap.unfinished])
    else:
        read_junit(path, report)


def condense(
    cases: Sequence[Case], files: Sequence[str | None], readable: Callable[[str], str]
) -> tuple[Results, dict[str, str]]:
    """The results, and the whole text of the first failures."""
    namesakes = defaultdict(list)
    for case, file in zip(cases, files, strict=True):
        namesakes[_short(readable(case.name))].append((case, file))
    results, explained = Results(), []
    texts: dict[str, str] = {}
    for shared, group in sorted(namesakes.items()):
        # By state, since the order in which tests are listed may change from run to run.
        group.sort(key=lambda entry: _place(entry[0].state))
        mixed = len({case.state in FAILURES for case, _ in group}) > 1
        one_file = len({file for _, file in group}) == 1
        for number, (case, file) in enumerate(group, 1):
            # No readable name holds a tab, so this one is nobody else's.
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
    explained.sort(key=lambda entry: GRAVITY[entry[1].state])
    for name, case in explained[:_MESSAGES]:
        if case.text and len(texts) < _TEXTS and case.state in (*FAILURES, State.RETRIED):
            texts[name] = case.text
        results.messages[name] = readable(_gist(case, is_shown=name in texts))[:_MAX_MESSAGE]
    return results, texts


def _key(fault: str, readable: Callable[[str], str]) -> str:
    return fault if fault.startswith("\t") else readable(fault)


def _place(state: State) -> int:
    """Failures, then passes, then those that did not run."""
    return GRAVITY[State.UNCLEAR] if state is State.PASSED else GRAVITY[state]


def program_names(report: Report, readable: Callable[[str], str]) -> set[str]:
    return {_short(readable(name)) for name in report.programs}


def _short(name: str) -> str:
    name = without_addresses(name)
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[:_MAX_NAME]}… {hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _gist(case: Case, *, is_shown: bool) -> str:
    if case.message.strip() and case.message != "collection failure":
        # pytest's explanation holds addresses, which differ in every run.
        return " ".join(case.message[:2000].partition("\n +  ")[0].split())
    # A program may name one of its own tests as failed. Finding that is too slow for thousands.
    cause = cause_in(case.text.encode(errors="replace")) if is_shown else None
    if cause and cause.of_test:
        return " ".join(cause.text.split())
    lines = [line[:2000] for line in case.text.splitlines() if line.strip("-#* \t")]
    line = next(filter(_TELLING.match, lines), lines[-1] if lines else "")
    return " ".join(line.removeprefix("E  ").lstrip("#| ").split())
