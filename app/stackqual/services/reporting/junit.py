"""A qualification as JUnit XML.

Consumers take a skipped case for green, so whatever is unknown is an error and never a skip.
"""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from junitparser import Element, Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from stackqual.domain.document import Qualification
from stackqual.domain.reasons import Reason
from stackqual.domain.references import WORKING, Place, Sheet, place
from stackqual.domain.reports import GateReport, ItemReport, Outcome, State, Verdict
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import cell_name
from stackqual.gates.checks.cases import IDLE

_Kind = type[Error | Failure | Skipped] | None
"""None passes."""

_VERDICTS: dict[Verdict | None, _Kind] = {Verdict.PASS: None, Verdict.FAIL: Failure}
_OUTCOMES: dict[Outcome, _Kind] = {
    Outcome.PASS: None,
    Outcome.FAIL: Failure,
    Outcome.WAIVED: Skipped,
    Outcome.NOT_APPLICABLE: Skipped,
}
_TRANSITIONS: dict[Transition, _Kind] = {
    Transition.REGRESSED: Failure,
    Transition.WORSENED: Failure,
    Transition.FLAKY: Error,
    Transition.UNKNOWN: Error,
}
_SUPERSEDED = "superseded: this qualification no longer speaks for the pull"
# What XML cannot hold, and what a terminal would obey when a consumer prints it.
_UNFIT = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@dataclass(frozen=True)
class Itemised:
    listed: Sequence[ItemReport]
    sheet: Sheet


def as_junit(
    found: Qualification, items: Mapping[str, Itemised], *, superseded: bool = False
) -> bytes:
    identity = {
        "pull": found.pull,
        "title": found.title,
        "qualification": found.id,
        "head": found.head,
        "base": found.base,
        "baseline": found.baseline and found.baseline.commit,
        "candidate": found.candidate and found.candidate.commit,
        "ready": found.ready,
        "requalification_due": found.requalification_due,
    }
    xml = JUnitXml(_text(f"stackqual {found.pull}"))
    _append(xml, _suite("stackqual", identity, _verdicts(found, superseded)))
    for gate in found.gates:
        about = {"kind": gate.kind, "required": gate.required, "attested": gate.attested}
        cases = [_gate(found, gate, superseded), *_items(found, gate, items[gate.name])]
        _append(xml, _suite(f"gates.{gate.name}", about, cases))
    xml.update_statistics()  # type: ignore[no-untyped-call]
    written = io.BytesIO()
    xml.write(written)
    return written.getvalue()


def _verdicts(found: Qualification, superseded: bool) -> Iterator[TestCase]:
    kind, word = _VERDICTS.get(found.verdict, Error), str(found.verdict or found.state)
    message = ": ".join([word, *(reason.message for reason in found.reasons[:1])])
    if superseded:
        kind, word, message = Error, "superseded", _SUPERSEDED
    elif found.state is State.OUT_OF_SCOPE:
        kind, message = Skipped, " ".join(note.message for note in found.notes[:1])
    yield _case("verdict", kind, word, message, _told([*found.reasons, *found.notes]))
    if found.requalification_due and not superseded:
        message = f"out of date: {found.target} has moved, so it is due to be qualified again"
        yield _case("up to date", Error, "out_of_date", message)
    if below := [one.pull for one in found.prerequisites if not one.merged]:
        word = found.stack_verdict or "open"
        message = f"{word}: the worst of this pull and {', '.join(below)}"
        kind = _VERDICTS.get(found.stack_verdict, Error)
        yield _case("stack verdict", Error if superseded else kind, word, message)


def _gate(found: Qualification, gate: GateReport, superseded: bool) -> TestCase:
    kind, message = _OUTCOMES.get(gate.outcome, Error), gate.summary
    if gate.outcome is Outcome.WAIVED:
        message = f"{_waived(found, gate)} {message}"
    if superseded and kind is None:
        return _case("(the gate)", Error, "superseded", _SUPERSEDED)
    about = [reason for reason in (*found.reasons, *found.notes) if reason.gate == gate.name]
    name = "(the gate: attested, not measured)" if gate.attested else "(the gate)"
    message = f"{gate.outcome}{'' if gate.required else ', optional'}: {message}"
    return _case(name, kind, gate.outcome, message, _told(about))


def _items(found: Qualification, gate: GateReport, items: Itemised) -> Iterator[TestCase]:
    """What does not work is skipped only if it does not count against the gate."""
    excuse, tolerated = _waived(found, gate), gate.outcome in (Outcome.PASS, Outcome.WAIVED)
    rest = dict(items.sheet)
    for item in items.listed:
        at = place(item.path, item.cell)
        rest.pop(at, None)
        kind, message = _TRANSITIONS.get(item.transition), f"{item.transition}: {item.message}"
        if kind and (tolerated or item.waived):
            is_waived = item.waived or gate.outcome is Outcome.WAIVED
            kind, message = Skipped, f"{excuse} {message}" if is_waived else message
        elif kind is None and not (item.candidate and all(run.ok for run in item.candidate)):
            kind = Skipped
        yield _case(_name(at), kind, item.transition, message)
    for at, (status, *_) in rest.items():
        kind = None if status in WORKING else Skipped if tolerated or status in IDLE else Error
        yield _case(_name(at), kind, status, status)


def _waived(found: Qualification, gate: GateReport) -> str:
    waivers = (waiver for waiver in found.waivers if waiver.gate == gate.name)
    return " ".join(f"Waived by {one.by} ({one.reason[:500]})." for one in waivers)[:2000]


def _told(reasons: Iterable[Reason]) -> str:
    """Notes too, which is how a waiver or a lab's word shows beside a pass."""
    return "\n".join(f"{one.code}: {one.message} Next: {one.next_step}" for one in reasons)


def _name(at: Place) -> str:
    return f"{at[0]} [{cell_name(dict(at[1]))}]" if at[1] else at[0]


def _case(name: str, kind: _Kind, word: str, message: str, details: str = "") -> TestCase:
    case = TestCase(_text(name))
    if kind:
        result = kind(_text(message), word)
        result.text = _text(details)
        _append(case, result)
    elif details:
        case.system_out = _text(details)
    return case


def _suite(name: str, properties: Mapping[str, object], cases: Iterable[TestCase]) -> TestSuite:
    suite = TestSuite(name := _text(name))
    for key, value in properties.items():
        if value is not None:
            suite.add_property(key, _text(str(value).lower() if isinstance(value, bool) else value))
    for case in cases:
        case.classname = name
        _append(suite, case)  # add_testcase would count them all again each time.
    return suite


def _append(parent: Element, child: Element) -> None:
    parent.append(child)  # type: ignore[no-untyped-call]


def _text(value: object) -> str:
    return _UNFIT.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))
