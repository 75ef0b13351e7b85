"""Judges a linter that fails on both sides, error by error."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from stackqual.domain.failing import Unwell, still_failing
from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Counts, ItemReport
from stackqual.domain.transitions import Runs, Transition
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed
from stackqual.gates.lint.errors import Error

_LISTED = 200
_Keys = Callable[[Error], Iterable[Hashable]]


def errors_in(run: Observation) -> list[Error]:
    return [Error(*fields) for fields in run.detail.get("errors", ())]


def without_errors(runs: Runs) -> tuple[Observation, ...]:
    return tuple(replace(run, detail={}) for run in runs)


def _in_place(error: Error) -> Iterable[Hashable]:
    return () if error.written else _edited(error)


def _edited(error: Error) -> Iterator[Hashable]:
    if len(error.old_lines) == 1:
        yield error.old_path, error.old_lines[0], error.token


def _moved(error: Error) -> Iterator[Hashable]:
    return ((context, error.token) for context in error.contexts)


def _beside(error: Error) -> Iterator[Hashable]:
    return ((error.old_path, line) for line in error.old_lines)


def _slid(error: Error) -> Iterable[Hashable]:
    return _beside(error) if len(error.old_lines) > 1 else ()


_MATCHES: tuple[tuple[_Keys, _Keys], ...] = (
    (_in_place, _in_place),
    (_in_place, _edited),
    (_moved, _moved),
    (_beside, _slid),
)
"""How an error of the baseline and one of the candidate are looked up, the surest way first."""


def unmatched(before: Sequence[Error], after: Sequence[Error]) -> tuple[list[Error], list[Error]]:
    """The errors that are mended and those that are new. An old one excuses one at most."""
    old, new = dict(enumerate(before)), dict(enumerate(after))
    for old_keys, new_keys in _MATCHES:
        index = defaultdict(list)
        for number, error in reversed(old.items()):
            for key in old_keys(error):
                index[error.what, key].append(number)
        for number, error in list(new.items()):
            for key in new_keys(error):
                waiting = index[error.what, key]
                while waiting and waiting[-1] not in old:
                    waiting.pop()
                # What shows only once lines are taken out may be the effect of taking them out.
                twin = old[waiting[-1]] if waiting else None
                if twin and twin.size >= error.size and (error.hidden or not twin.hidden):
                    del old[waiting.pop()], new[number]
                    break
    return list(old.values()), list(new.values())


def judge(trial: Trial, baseline: Runs, candidate: Runs) -> Result:
    """Every run of the baseline must show an error for that error to be excused."""
    distinct = [
        list({repr(run.detail): run for run in side}.values()) for side in (baseline, candidate)
    ]
    pairs = [(before, after) for before in distinct[0] for after in distinct[1]]
    compared = [unmatched(errors_in(before), errors_in(after)) for before, after in pairs]
    worst = max(range(len(pairs)), key=lambda at: len(compared[at][1]))
    (before, after), (mended, new) = pairs[worst], compared[worst]
    # A baseline that stopped early may have the errors that come to light once one is mended.
    partial = before.detail.get("doubt") or any(error.hidden for error in errors_in(before))
    revealed = partial and (not errors_in(before) or any(not error.hidden for error in mended))
    sure = [error for error in new if not error.hidden and (error.written or not revealed)]
    doubt = next(filter(None, (run.detail.get("doubt", "it failed") for run in candidate)), None)

    step = "Mend the errors that these files already had as well, in this pull or on the target."
    reasons, transition = [], Transition.UNKNOWN
    if sure and all(found for _, found in compared):
        transition, new = Transition.REGRESSED, sure
        what, step = f"finds {counted(len(new), 'new error')}", "Mend each one and push."
        reasons.append(_naming(trial, Code.GATE_FAILED, what, new, step))
    elif sure:
        transition = Transition.FLAKY
        what, step = "reports other errors from run to run", "Find what makes it unsteady."
        reasons.append(_naming(trial, Code.FLAKY, what, sure, step))
    elif doubt:
        message = (
            f"Gate {trial.name} fails on both sides, and a new error could be hidden, "
            f"since {doubt}: {after.message}"
        )
        step += " Or have the gate run one linter, which prints each error as FILE:LINE: MESSAGE."
        reasons.append(trial.reason(Code.BASELINE_BROKEN, message, step))
    elif new:
        what = "stops at an old error, and may have new ones behind it"
        reasons.append(_naming(trial, Code.BASELINE_BROKEN, what, new, step))

    unexcused = {(error.path, error.line, error.what) for error in compared[worst][1]}
    shown = (error for error in errors_in(after) if not error.hidden)
    old = [error for error in shown if (error.path, error.line, error.what) not in unexcused]
    new = [error for error in new if transition is not Transition.UNKNOWN or not doubt]
    runs = {"baseline": without_errors(baseline), "candidate": without_errors(candidate)}
    items = [
        ItemReport(path=error.place, transition=counted_as, message=error.message, **runs)
        for counted_as, errors in ((transition, new), (Transition.STILL_FAILING, old))
        for error in errors[:_LISTED]
    ]
    counts = {transition.value: len(new), "still_failing": len(old)}
    summary = f"No new error, and {counted(len(old), 'error')} that the baseline has too."
    unwell = [Unwell(error.place, error.message) for error in old]
    return Result(
        outcome_of(reasons),
        reasons[0].message if reasons else summary,
        reasons,
        Counts(total=len(new) + len(old), **counts),
        items=items,
        log=after.log,
        notes=list(still_failing(trial.name, "line", unwell)),
    )


def _naming(trial: Trial, code: Code, what: str, errors: Sequence[Error], step: str) -> Reason:
    named = listed((f"{error.place}: {error.message.rstrip('.')}" for error in errors), 3)
    files = tuple(dict.fromkeys(error.path for error in errors))[:100]
    reason = trial.reason(code, f"Gate {trial.name} {what}: {named}.", step)
    return reason.model_copy(update={"files": files})
