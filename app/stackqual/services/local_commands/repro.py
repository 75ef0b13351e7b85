"""``repro``: one case run afresh on both sides, with its files kept."""

import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from stackqual.domain.cases import Case, Finding, Showing
from stackqual.domain.errors import StackqualError
from stackqual.domain.jobs import BuildRecipe, GateRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import Record
from stackqual.domain.transitions import Transition
from stackqual.services.context import Context
from stackqual.services.local_commands.cases import Subject, check_known
from stackqual.services.local_commands.experiment import BELOW, Experiment, Order

_NO_FAILURES = (Transition.STILL_FAILING, Transition.UNKNOWN, Transition.FIXED, Transition.CHANGED)


class SideRun(Record):
    side: str
    status: Status
    message: str
    seconds: float
    peak_memory: int
    folder: str
    other_form: bool = False
    """The pull edits the item, and this run is not of the form that the result is about."""


class Reproduction(Record):
    pull: str
    head: str
    case: Case
    reproduced: bool | None
    """Null if the runs cannot tell."""
    news: bool
    """It failed here, and the pull's last qualification does not have that failure."""
    showing: Showing
    transition: Transition | None
    message: str
    runs: tuple[SideRun, ...]
    folder: str | None
    """Null if nothing ran."""


def new_folder(context: Context, asked: Path | None) -> Path:
    """The folder that was asked for if it is empty, and otherwise a new one inside it."""
    parent = (asked or context.settings.home / "repro").absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if asked and not any(parent.iterdir()):
            return parent
        return _unused(parent, "repro")
    except OSError as error:
        raise StackqualError(f"Files cannot be kept in {parent}: {error.strerror}.") from error


def reproduce(
    context: Context,
    subject: Subject,
    case: Case,
    folder: Path,
    carry_out: Callable[[Order, Path | None], Observation],
) -> Reproduction:
    """``carry_out`` keeps a run's files in the folder that it is given."""
    runs: list[SideRun] = []
    new_forms: set[str] = set()

    def run(order: Order) -> Observation:
        if isinstance(order.recipe, GateRecipe):
            place = _unused(folder, f"{order.side}-new" if order.is_new_form else order.side)
            if order.is_new_form:
                new_forms.add(str(place))
            seen = carry_out(order, place)
        else:
            seen = carry_out(order, None)
            if not isinstance(order.recipe, BuildRecipe) or (seen.ok and case.gate):
                return seen
            if order.side == BELOW:
                return seen
            place = _unused(folder, f"{order.side}-build")
            if seen.log:
                shutil.copyfile(context.blobs.path(seen.log), place / "build.log")
        shown = {key: getattr(seen, key) for key in ("status", "message", "seconds", "peak_memory")}
        runs.append(SideRun(side=order.side, folder=str(place), **shown))
        return seen

    finding = Experiment(context, subject.policy, case, run).find(subject.inputs)
    check_known(subject, case, finding)
    is_new = bool(finding.item and finding.item.form == "new")
    runs = [r.model_copy(update={"other_form": (r.folder in new_forms) != is_new}) for r in runs]
    transition = finding.item.transition if finding.item else None
    if finding.showing is Showing.WORKS and case.item:
        transition = transition or Transition.SAME
    return Reproduction(
        pull=subject.inputs.stack.pull,
        head=subject.inputs.stack.head,
        case=case,
        reproduced=_reproduced(case, finding),
        news=finding.showing in (Showing.FAILS, Showing.FLAKY) and not _known(subject, case),
        showing=finding.showing,
        transition=transition,
        message=finding.message,
        runs=tuple(_of_item(runs, finding)),
        folder=str(folder) if runs else None,
    )


def _known(subject: Subject, case: Case) -> bool:
    return any(
        (known.build, known.gate, known.cell) == (case.build, case.gate, case.cell)
        and case.item in (known.item, None)
        and known.was not in _NO_FAILURES
        for known in (*subject.failures, *subject.listed)  # A gate may have excused it.
    )


def _reproduced(case: Case, finding: Finding) -> bool | None:
    if finding.showing is Showing.FAILS_ALREADY and case.was is Transition.WORSENED:
        return False  # It had worsened, and is now as it was on the baseline.
    return {Showing.FAILS: True, Showing.WORKS: False}.get(finding.showing)


def _of_item(runs: list[SideRun], finding: Finding) -> list[SideRun]:
    """Where one command runs many tests, show how the test in question went."""
    item, shown = finding.item, list(runs)
    if item and item.form:  # Each run is of that item alone.
        return shown
    for side, seen in [("baseline", item.baseline), ("candidate", item.candidate)] if item else []:
        places = [index for index, run in enumerate(runs) if run.side == side]
        if len(places) == len(seen):
            for index, one in zip(places, seen, strict=True):
                update = {"status": one.status, "message": one.message}
                shown[index] = runs[index].model_copy(update=update)
    return shown


def _unused(parent: Path, name: str) -> Path:
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
