"""What reports say of the tests that a pull edits or does away with."""

from collections.abc import Iterable, Iterator, Set
from typing import Any

from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import GateReport, ItemReport
from stackqual.domain.transitions import Transition
from stackqual.domain.trial import Trial
from stackqual.domain.wording import counted, listed
from stackqual.gates.checks.cases import EXIT_STATUS, IDLE, State
from stackqual.gates.suites import claimed
from stackqual.gates.suites.gone import Gone
from stackqual.gates.suites.items import LISTED, label
from stackqual.gates.suites.old_form import OldForm

_NAMED = 50
_IDLE = {State.ABSENT, *IDLE}


def reasons_of(trial: Trial, gone: Gone, excused: Set[str]) -> Iterator[Reason]:
    names = [name for name in gone.broken if name not in gone.claims and name not in excused]
    shown = [name for name in names if _shows_a_break(gone.broken[name], name)]
    unknown = [name for name in names if not _shows_a_break(gone.broken[name], name)]
    for code, some, what in (
        (Code.UNEXPECTED_BREAK, shown, "the change breaks"),
        (Code.INCOMPLETE, unknown, "could not be run in the old form"),
    ):
        if some:
            first = f"{label(some[0])}: its old form {gone.broken[some[0]].message(some[0])}"
            which = f": {listed(map(label, some))}. First, {first}" if some[1:] else f". {first}"
            yield Reason(
                code=code,
                message=f"In gate {trial.name}, the pull removes or switches off "
                f"{counted(len(some), 'test')} that {what}{which}",
                next_step=claimed.advice(gone.aliases(some)),
                gate=trial.name,
                files=_files(gone, some),
            )
    yield from gone.taken_out.reasons if gone.taken_out else ()


def _shows_a_break(form: OldForm, name: str) -> bool:
    """A run that ends before the test may have failed to compile or import it."""
    return form.unbuilt is not None or not _IDLE.issuperset(form.states(name))


def notes_of(trial: Trial, gone: Gone) -> Iterator[Reason]:
    files = {name: gone.comparison.file(name) for name in gone.claims}
    yield from claimed.claim_notes(trial, gone.claims, files)
    yield from gone.taken_out.notes if gone.taken_out else ()
    parts, edited = [], listed(gone.edited, 20)
    if (names := list(gone.changed)) == [EXIT_STATUS]:
        form = gone.changed[EXIT_STATUS]
        parts.append(f"With the old form of {edited}, the suite {form.message(EXIT_STATUS)}")
    elif names:
        parts.append(
            f"The old form of {counted(len(names), 'test')} fails with this change: "
            f"{listed(map(label, names), _NAMED)}"
        )
        if (how := gone.changed[names[0]].message(names[0])) != "fails":
            parts.append(f"{'The first' if names[1:] else 'It'} {how}")
    if gone.untried:
        tests = f" That leaves {listed(map(label, gone.untried_tests), 20)} untried." * bool(
            gone.untried_tests
        )
        parts.append(f"The old form of {edited} {_obstacle(gone.untried).rstrip('.')}.{tests}")
    if parts:
        told = " ".join(f"{part.rstrip('.')}." for part in parts)
        yield Reason(
            code=Code.CHANGED_EXPECTATIONS,
            message=f"In gate {trial.name}, the pull changes what tests expect. {told}",
            next_step="Read the edits of these tests, and check that none only accepts a defect.",
            gate=trial.name,
            files=_files(gone, [*names, *gone.untried_tests]) or tuple(gone.edited[:100]),
        )


def _obstacle(form: OldForm) -> str:
    if form.unbuilt:
        return f"does not build with this change: {form.unbuilt.message}"
    return f"does not run to its end with this change: {form.runs[-1].message}"


def detail_of(gone: Gone) -> dict[str, Any]:
    if not (gone.changed or gone.untried):
        return {}
    tests = [
        {"name": label(name), "message": form.message(name)}
        for name, form in list(gone.changed.items())[:LISTED]
    ]
    return {
        "changed_expectations": {
            "count": len(gone.changed),
            "tests": tests,
            "files": list(gone.edited[:LISTED]),
            "obstacle": _obstacle(gone.untried) if gone.untried else "",
            "untried": [label(name) for name in gone.untried_tests[:LISTED]],
        }
    }


def may_have_changed(report: GateReport, name: str) -> bool:
    """Whether a gate that passed leaves it open that this test's old form fails."""
    changed: Any = report.detail.get("changed_expectations")
    return bool(changed) and (
        bool(changed["obstacle"])
        or changed["count"] > len(changed["tests"])
        or any(f"{test['name']}::".startswith(f"{label(name)}::") for test in changed["tests"])
    )


def with_old_forms(items: Iterable[ItemReport], gone: Gone) -> list[ItemReport]:
    """The items, each with the runs of its old form if that is what a reviewer must see."""
    forms = {label(name): (name, form) for name, form in (gone.broken | gone.changed).items()}
    listed_items = list(items)
    there = {item.path for item in listed_items}
    listed_items += [
        ItemReport(
            path=label(name),
            transition=Transition.CHANGED,
            message="",
            baseline=(Observation(Status.OK),),
        )
        for name in list(gone.changed)[:LISTED]
        if label(name) not in there
    ]
    return [
        _of_old_form(item, *forms[item.path], gone) if item.path in forms else item
        for item in listed_items
    ]


def _of_old_form(item: ItemReport, name: str, form: OldForm, gone: Gone) -> ItemReport:
    message, claim = f"its old form {form.message(name)}", gone.claims.get(name)
    fails = _shows_a_break(form, name)
    return item.model_copy(
        update={
            "message": f"edited; {message}" if name in gone.changed else message,
            "form": "old",
            "expected": f'the pull says "{claim.quote}"' if claim else None,
            "candidate": (Observation(Status.FAILED, message, log=form.log(name)),) * fails,
        }
    )


def _files(gone: Gone, names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(gone.comparison.file, names[:100]))))
