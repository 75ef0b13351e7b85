"""A benchmark's result: from its measurements and the pull's claims, or from its failed runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stackqual.domain.expectations import Expectation
from stackqual.domain.failing import Unwell, mostly_failing, still_failing
from stackqual.domain.measurements import Finding, Measurement, Side, Standing
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Counts, ItemReport
from stackqual.domain.transitions import Transition
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed
from stackqual.gates.benchmarks.comparison import Compared, span
from stackqual.gates.benchmarks.rounds import SIDES, Attempt, SideName
from stackqual.gates.benchmarks.values import NO_VALUE
from stackqual.gates.command import MEND, UNSTEADY

_NOISY = "Rerun to add rounds, quieten the machine, or raise the gate's repeats or threshold."
_REASONS: dict[Finding, tuple[Code, str, str]] = {
    "regressed": (Code.GATE_FAILED, "is slower with this change", "Mend the slowdown and push."),
    "broken": (Code.GATE_FAILED, "fails with this change", MEND),
    "unrepeated": (Code.FLAKY, "found a slowdown that did not repeat", UNSTEADY),
    "noisy": (Code.FLAKY, "is too noisy to judge", _NOISY),
    "incomparable": (
        Code.INCOMPLETE,
        "cannot compare the two sides",
        "Have every run report each name with a positive value, in one unit.",
    ),
}
_WORDS: dict[Finding, str] = {
    "regressed": "regressed",
    "broken": "newly in error",
    "unrepeated": "unsteady",
    "noisy": "too noisy",
    "incomparable": "not comparable",
    "still_failing": "in error on the baseline too",
    "skipped": "skipped",
    "slower": "slower within the threshold",
    "faster": "faster",
    "new": "new",
    "same": "the same",
}


def claims_on(trial: Trial, compared: Sequence[Compared]) -> Iterator[tuple[Expectation, Compared]]:
    for claim in trial.stack.expectations:
        if claim.claim == "speedup" and claim.name:
            name = claim.name.casefold()
            yield from ((claim, each) for each in compared if each.row.name.casefold() == name)


def standing(claim: Expectation, measured: Compared) -> Standing:
    return measured.speedup.standing(claim.factor) if measured.speedup and claim.factor else "open"


def measured(trial: Trial, compared: Sequence[Compared]) -> Result:
    rows = sorted((each.row for each in compared), key=lambda row: list(_WORDS).index(row.finding))
    reasons = list(_reasons(trial, rows))
    claims = list(claims_on(trial, compared))
    unmet = {
        claim: _unmet(trial, claim, each)
        for claim, each in claims
        if standing(claim, each) != "confirmed"
    }
    return Result(
        outcome_of(reasons),
        _summary(compared, rows, [each for claim, each in claims if claim not in unmet]),
        reasons,
        counts=Counts(total=len(rows), **Counter(row.transition.value for row in rows)),
        items=[_item(row) for row in rows if row.finding != "same"],
        notes=list(still_failing(trial.name, "measurement", _unwell(rows, "still_failing"))),
        detail={
            "measurements": [row.model_dump(mode="json") for row in rows],
            "claims": [
                {"name": each.row.name, "factor": claim.factor, "standing": standing(claim, each)}
                for claim, each in claims
            ],
        },
        confirmed={claim for claim, _ in claims if claim not in unmet},
        unmet=unmet,
    )


def failed(trial: Trial, attempts: Sequence[Attempt]) -> Result:
    """Some run gave no values."""
    before, after = ([a.failures[side] for a in attempts if side in a.failures] for side in SIDES)
    why = (after or before)[-1].message
    transition, step = Transition.UNKNOWN, "Repair it on the target or in a prerequisite."
    if any(a.rounds or a.failures.keys() != attempts[0].failures.keys() for a in attempts):
        sides = listed(side for side, found in zip(SIDES, (before, after), strict=True) if found)
        code, what = Code.FLAKY, f"fails only some of the time, on the {sides}"
        transition, step = Transition.FLAKY, UNSTEADY
    elif not before:
        code, what = Code.GATE_FAILED, "fails with this change"
        transition, step = Transition.REGRESSED, MEND
    elif not after:
        code, what = Code.BASELINE_BROKEN, "fails on the baseline, so there is nothing to compare"
    elif all(failure.message == NO_VALUE for failure in (*before, *after)):
        code, what = Code.NO_EVIDENCE, "measured nothing on either side"
        step = "Have its command print its values, or write them to {output}."
    else:
        code, what = Code.BASELINE_BROKEN, "fails on both sides"
        transition = Transition.STILL_FAILING
    reasons = [trial.reason(code, f"Gate {trial.name} {what}: {why}", step)]
    runs = {side: tuple(_observed(attempt, side) for attempt in attempts) for side in SIDES}
    item = ItemReport(
        path=trial.name,
        transition=transition,
        message=why,
        baseline=runs["baseline"],
        candidate=runs["candidate"],
    )
    return Result(outcome_of(reasons), f"It {what}: {why}", reasons, items=[item])


def _observed(attempt: Attempt, side: SideName) -> Observation:
    failure = attempt.failures.get(side)
    return Observation(failure.status, failure.message) if failure else Observation(Status.OK)


def _reasons(trial: Trial, rows: Sequence[Measurement]) -> Iterator[Reason]:
    for finding, (code, what, step) in _REASONS.items():
        if found := [row for row in rows if row.finding == finding]:
            others = listed((row.name for row in found[1:]), 3)
            message = f"Gate {trial.name} {what}. {found[0].name}: {found[0].message}."
            yield trial.reason(code, f"{message} Likewise {others}." if others else message, step)
    unwell = _unwell(rows, "still_failing", "skipped")
    remedy = "leave them out with --benchmark_filter"
    if most := list(mostly_failing(trial.name, "measurement", unwell, len(rows), remedy)):
        yield from most
    elif all(row.finding in ("new", "still_failing", "skipped") for row in rows):
        message = f"Gate {trial.name} has no name that both sides measure."
        yield trial.reason(Code.NO_EVIDENCE, message, "Land the benchmark first.")


def _unwell(rows: Sequence[Measurement], *findings: Finding) -> list[Unwell]:
    return [Unwell(row.name, row.message) for row in rows if row.finding in findings]


def _unmet(trial: Trial, claim: Expectation, each: Compared) -> Reason:
    factor = claim.factor or 0
    found = f"measured {span(each.speedup, factor)}" if each.speedup else f"found: {each.figures}"
    refuted = standing(claim, each) == "refuted"
    message = (
        f"The claim of a {factor:g}x speedup of {each.row.name} is "
        f"{'refuted' if refuted else 'left open'}: gate {trial.name} {found}."
    )
    step = "Claim no more than the interval's lower end"
    step += ", or make the change faster." if refuted else ", or rerun to add rounds."
    if not each.speedup:
        step = "Have both sides report it, or drop the claim."
    return trial.reason(Code.EXPECTATION_UNMET, message, step)


def _summary(
    compared: Sequence[Compared], rows: Sequence[Measurement], claimed: Sequence[Compared]
) -> str:
    """The figures of a lone measurement, and of those that confirm a claim."""
    shown = {each.row.name: each.figures for each in (claimed if len(rows) > 1 else compared)}
    sentences = [f"{name}: {figures}." for name, figures in list(shown.items())[:3]]
    if len(rows) > 1:
        found = Counter(row.finding for row in rows)
        tally = ", ".join(f"{number:,} {_WORDS[finding]}" for finding, number in found.items())
        sentences.insert(0, f"{counted(len(rows), 'measurement')}: {tally}.")
    return " ".join(sentences)


def _item(row: Measurement) -> ItemReport:
    def runs(side: Side) -> tuple[Observation, ...]:
        return () if None in side.samples else (Observation(Status.OK),)

    return ItemReport(
        path=row.name,
        transition=row.transition,
        message=row.message,
        baseline=runs(row.baseline),
        candidate=runs(row.candidate),
    )
