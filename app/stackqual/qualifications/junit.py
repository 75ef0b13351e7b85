"""Renders a qualification as JUnit XML.

Tools that read JUnit count a skipped case as green, so an unknown result is an error, not a skip.
"""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from junitparser import Element, Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from stackqual.core.document import Qualification
from stackqual.core.observations import Transition
from stackqual.core.reasons import Reason
from stackqual.core.references import WORKING, ItemResults, Place, place
from stackqual.core.reports import GateReport, ItemReport, Outcome, State, Verdict
from stackqual.core.text import cell_name
from stackqual.gates.formats.test_reports.cases import IDLE
from stackqual.qualifications.item_results import without_harmless

_Result = type[Error | Failure | Skipped] | None
"""The element that gives a test case its result. A case that passes has none."""

_VERDICTS: dict[Verdict | None, _Result] = {Verdict.PASS: None, Verdict.FAIL: Failure}
_OUTCOMES: dict[Outcome, _Result] = {
    Outcome.PASS: None,
    Outcome.FAIL: Failure,
    Outcome.WAIVED: Skipped,
    Outcome.NOT_APPLICABLE: Skipped,
}
_TRANSITIONS: dict[Transition, _Result] = {
    Transition.REGRESSED: Failure,
    Transition.WORSENED: Failure,
    Transition.FLAKY: Error,
    Transition.UNKNOWN: Error,
    Transition.NOISY: Error,
}
_SUPERSEDED = "superseded: this qualification no longer counts for the pull"
# Characters that XML cannot contain, and those that would control a terminal when printed.
_UNSAFE_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@dataclass(frozen=True)
class GateItems:
    listed: Sequence[ItemReport]
    """The items that are not the same on both sides."""
    results: ItemResults
    """The result of every item."""


def as_junit(
    document: Qualification, items: Mapping[str, GateItems], *, superseded: bool = False
) -> bytes:
    identity = {
        "pull": document.pull,
        "title": document.title,
        "qualification": document.id,
        "head": document.head,
        "base": document.base,
        "baseline": document.baseline and document.baseline.commit,
        "candidate": document.candidate and document.candidate.commit,
        "ready": document.ready,
        "requalification_due": document.requalification_due,
    }
    xml = JUnitXml(_escaped(f"stackqual {document.pull}"))
    _append(xml, _suite("stackqual", identity, _verdict_cases(document, superseded)))
    for gate in document.gates:
        about = {"kind": gate.kind, "required": gate.required, "attested": gate.attested}
        cases = [
            _gate_case(document, gate, superseded),
            *_item_cases(document, gate, items[gate.name]),
        ]
        _append(xml, _suite(f"gates.{gate.name}", about, cases))
    xml.update_statistics()  # type: ignore[no-untyped-call]
    written = io.BytesIO()
    xml.write(written)
    return written.getvalue()


def _verdict_cases(document: Qualification, superseded: bool) -> Iterator[TestCase]:
    kind, word = _VERDICTS.get(document.verdict, Error), str(document.verdict or document.state)
    message = ": ".join([word, *(reason.message for reason in document.reasons[:1])])
    if superseded:
        kind, word, message = Error, "superseded", _SUPERSEDED
    elif document.state is State.OUT_OF_SCOPE:
        kind, message = Skipped, " ".join(note.message for note in document.notes[:1])
    yield _case("verdict", kind, word, message, _details([*document.reasons, *document.notes]))
    if document.requalification_due and not superseded:
        message = f"out of date: {document.target} has moved, so it is due to be qualified again"
        yield _case("up to date", Error, "out_of_date", message)
    if below := [one.pull for one in document.prerequisites if not one.merged]:
        word = document.stack_verdict or "open"
        message = f"{word}: the worst of this pull and {', '.join(below)}"
        kind = _VERDICTS.get(document.stack_verdict, Error)
        yield _case("stack verdict", Error if superseded else kind, word, message)


def _gate_case(document: Qualification, gate: GateReport, superseded: bool) -> TestCase:
    kind, message = _OUTCOMES.get(gate.outcome, Error), gate.summary
    if gate.outcome is Outcome.WAIVED:
        message = f"{_waiver_text(document, gate)} {message}"
    if superseded and kind is None:
        return _case("(the gate)", Error, "superseded", _SUPERSEDED)
    about = [reason for reason in (*document.reasons, *document.notes) if reason.gate == gate.name]
    name = "(the gate: attested, not measured)" if gate.attested else "(the gate)"
    message = f"{gate.outcome}{'' if gate.required else ', optional'}: {message}"
    return _case(name, kind, gate.outcome, message, _details(about))


def _item_cases(document: Qualification, gate: GateReport, items: GateItems) -> Iterator[TestCase]:
    """Yield a case for each item. A failing item is a skip only if the gate tolerates it."""
    excuse, tolerated = _waiver_text(document, gate), gate.outcome in (Outcome.PASS, Outcome.WAIVED)
    rest = dict(items.results)
    serious = {item.transition for item in without_harmless(document, gate.name, items.listed)}
    for item in items.listed:
        at = place(item.path, item.cell)
        rest.pop(at, None)
        kind = _TRANSITIONS.get(item.transition) if item.transition in serious else None
        message = f"{item.transition}: {item.message}"
        if kind and (tolerated or item.waived):
            is_waived = item.waived or gate.outcome is Outcome.WAIVED
            kind, message = Skipped, f"{excuse} {message}" if is_waived else message
        elif kind is None and not (item.candidate and all(run.ok for run in item.candidate)):
            kind = Skipped
        yield _case(_item_name(at), kind, item.transition, message)
    for at, (status, *_) in rest.items():
        kind = None if status in WORKING else Skipped if tolerated or status in IDLE else Error
        yield _case(_item_name(at), kind, status, status)


def _waiver_text(document: Qualification, gate: GateReport) -> str:
    waivers = (waiver for waiver in document.waivers if waiver.gate == gate.name)
    return " ".join(f"Waived by {one.by} ({one.reason[:500]})." for one in waivers)[:2000]


def _details(reasons: Iterable[Reason]) -> str:
    """List reasons and notes. The notes show a waiver or an attestation beside a pass."""
    return "\n".join(f"{one.code}: {one.message} Next: {one.next_step}" for one in reasons)


def _item_name(at: Place) -> str:
    return f"{at[0]} [{cell_name(dict(at[1]))}]" if at[1] else at[0]


def _case(name: str, kind: _Result, word: str, message: str, details: str = "") -> TestCase:
    case = TestCase(_escaped(name))
    if kind:
        result = kind(_escaped(message), word)
        result.text = _escaped(details)
        _append(case, result)
    elif details:
        case.system_out = _escaped(details)
    return case


def _suite(name: str, properties: Mapping[str, object], cases: Iterable[TestCase]) -> TestSuite:
    suite = TestSuite(name := _escaped(name))
    for key, value in properties.items():
        if value is not None:
            suite.add_property(
                key, _escaped(str(value).lower() if isinstance(value, bool) else value)
            )
    for case in cases:
        case.classname = name
        _append(suite, case)  # add_testcase would recount all the cases each time.
    return suite


def _append(parent: Element, child: Element) -> None:
    parent.append(child)  # type: ignore[no-untyped-call]


def _escaped(value: object) -> str:
    return _UNSAFE_CHARACTER.sub(
        lambda match: match[0].encode("unicode_escape").decode(), str(value)
    )
