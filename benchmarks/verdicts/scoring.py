"""Compares an answer with a case's truth, and prints the counts."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.measure import print_table
from benchmarks.verdicts.answers import Answer
from benchmarks.verdicts.cases import Case, Form, Truth

NEEDLESS_SHARE = 0.02


class Outcome(StrEnum):
    RIGHT = "right"
    FALSE_PASS = "false PASS"
    FALSE_FAIL = "false FAIL"
    NEEDLESS = "needless INCONCLUSIVE"
    WRONG_REASON = "wrong reason"
    NO_VERDICT = "no verdict"


@dataclass(frozen=True)
class Result:
    id: str
    family: str
    form: str
    history: str
    what: str
    truth: Truth
    answer: Answer
    outcome: Outcome
    seconds: float


def score(form: Form, case: Case, answer: Answer) -> Outcome:
    match form.truth, answer.verdict:
        case _, "error":
            return Outcome.NO_VERDICT
        case Truth.DEFECT, "pass":
            return Outcome.FALSE_PASS
        case Truth.HARMLESS | Truth.DISCLOSED, "fail":
            return Outcome.FALSE_FAIL
        case Truth.HARMLESS, "inconclusive":
            return Outcome.NEEDLESS
    if answer.reasons is None:
        return Outcome.WRONG_REASON if form.truth == Truth.DISCLOSED else Outcome.RIGHT
    given, allowed = {*answer.reasons, *answer.notes}, {*form.codes}
    if form.truth == Truth.DEFECT:
        given, allowed = {*answer.reasons}, allowed | {*case.also_allowed}
    explained = not allowed or given & allowed
    return Outcome.RIGHT if explained and case.must_name in answer.text else Outcome.WRONG_REASON


def meets_targets(results: Sequence[Result]) -> bool:
    outcomes = Counter(one.outcome for one in results)
    harmless = sum(one.truth == Truth.HARMLESS for one in results)
    needless = outcomes.pop(Outcome.NEEDLESS, 0)
    return {*outcomes} <= {Outcome.RIGHT} and (not needless or needless < NEEDLESS_SHARE * harmless)


def print_counts(results: Sequence[Result], title: str, key: Callable[[Result], str]) -> None:
    rows = [
        [title, "Defects", "FAIL", "INCONCL.", "False", "Harmless", "False", "Needless"],
        ["", "", "", "", "PASS", "", "FAIL", "INCONCL."],
    ]
    rows[0] += ["To be", "Wrong", "No"]
    rows[1] += ["disclosed", "reason", "verdict"]
    for name in dict.fromkeys(map(key, results)):
        rows.append([name, *_counts([one for one in results if key(one) == name])])
    print_table([*rows, ["All", *_counts(results)]])
    print()


def _counts(results: Sequence[Result]) -> list[str]:
    truths = Counter(one.truth for one in results)
    outcomes = Counter(one.outcome for one in results)
    caught = Counter(
        one.answer.verdict
        for one in results
        if one.truth == Truth.DEFECT and one.outcome == Outcome.RIGHT
    )
    counts = [truths[Truth.DEFECT], caught["fail"], caught["inconclusive"]]
    counts += [outcomes[Outcome.FALSE_PASS], truths[Truth.HARMLESS], outcomes[Outcome.FALSE_FAIL]]
    counts += [outcomes[Outcome.NEEDLESS], truths[Truth.DISCLOSED]]
    counts += [outcomes[Outcome.WRONG_REASON], outcomes[Outcome.NO_VERDICT]]
    return [str(count) for count in counts]


def summary(results: Sequence[Result]) -> str:
    truths = Counter(one.truth for one in results)
    outcomes = Counter(one.outcome for one in results)
    needless = outcomes[Outcome.NEEDLESS]
    return (
        f"False PASS: {outcomes[Outcome.FALSE_PASS]} of {truths[Truth.DEFECT]} defects. "
        f"False FAIL: {outcomes[Outcome.FALSE_FAIL]}, and needless INCONCLUSIVE: {needless} "
        f"({needless / max(truths[Truth.HARMLESS], 1):.1%}), of {truths[Truth.HARMLESS]} harmless "
        f"changes. Wrong reason: {outcomes[Outcome.WRONG_REASON]}. "
        f"No verdict: {outcomes[Outcome.NO_VERDICT]}."
    )
