"""``repro`` and ``bisect``, which investigate a failure that a qualification found."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    Base,
    Home,
    Json,
    PolicyPath,
    PullArgument,
    PullSelection,
    PullsPath,
    RepoName,
    RepoPath,
)
from stackqual.cli.terminal import console, print_error, print_json, print_notice
from stackqual.core.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.github.context import ServiceContext
    from stackqual.qualifications.experiment import ReproCase
    from stackqual.qualifications.repro import ReproSubject


GateName = Annotated[
    str | None,
    typer.Option(
        "--gate",
        metavar="GATE",
        help="The gate to run, even if it is manual or has not been started. The default is "
        "the gate with the most serious failure.",
    ),
]
ItemPath = Annotated[
    str | None,
    typer.Option(
        "--item",
        metavar="ITEM",
        help="The corpus item, test, measurement, stale file or file:line, as `check` names it.",
    ),
]
Cell = Annotated[
    list[str] | None,
    typer.Option(
        "--cell", metavar="AXIS=VALUE", help="The matrix cell to run. Give one value for each axis."
    ),
]


def repro(
    pull: PullArgument = None,
    gate: GateName = None,
    item: ItemPath = None,
    cell: Cell = None,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to save the files: in this folder if it is new or empty, and otherwise "
            "in a new folder inside it. By default, they go under `repro` in the home "
            "folder.",
        ),
    ] = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Reproduce a failure, and save its files and a script.

    The failing item runs again on both the baseline and the candidate. You can run the saved script
    yourself, for example under a debugger. No verdict changes.

    The exit code is 1 if the failure reproduces, 0 if it does not, and 3 if the result is
    inconclusive.

    Examples:
      # Reproduce the most serious failure that `check` found.
      stackqual repro
      stackqual repro --gate numerics --item add.hsaco --cell bank=2 --keep out
    """
    from stackqual.cli.summary import print_reproduction
    from stackqual.qualifications.repro import new_repro_folder, reproduce
    from stackqual_workers.repro import repro_runner

    selection = PullSelection(pull, repo, name, base, pulls, policy)
    with selection.open(home, allow_service=True) as context:
        subject, forks = _subject_and_forks(context, selection)
        case = _choose_case(subject, gate, item, cell or [])
        folder = new_repro_folder(context, keep)
        try:
            with repro_runner(context, forks) as worker:
                result = reproduce(context, subject, case, folder, worker.carry_out)
        finally:
            if folder != (keep and keep.absolute()):
                with suppress(OSError):
                    folder.rmdir()  # This succeeds only if nothing was saved.
    if as_json:
        print_json(result)
    else:
        print_reproduction(console(), result)
    raise typer.Exit({True: FAIL, False: PASS, None: INCONCLUSIVE}[result.reproduced])


def bisect(
    pull: PullArgument = None,
    gate: GateName = None,
    item: ItemPath = None,
    cell: Cell = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Find which of a pull's commits causes a failure.

    This searches the pull's own commits for the first one that breaks an item, a gate or a build.
    No verdict changes.

    The exit code is 0 if a single commit is named, and 3 if not.

    Examples:
      # Bisect the most serious failure that `check` found.
      stackqual bisect
      stackqual bisect my-branch --gate unit
    """
    from stackqual.cli.summary import print_bisect_step, print_bisection
    from stackqual.qualifications.bisect import Bisector
    from stackqual.qualifications.experiment import Experiment
    from stackqual_workers.repro import repro_runner

    out = console(stderr=as_json)
    selection = PullSelection(pull, repo, name, base, pulls, policy)
    with selection.open(home, allow_service=True) as context:
        subject, forks = _subject_and_forks(context, selection)
        case = _choose_case(subject, gate, item, cell or [])
        assert subject.inputs.stack.baseline is not None
        baseline = subject.inputs.stack.baseline.commit[:10]
        print_notice(f"Each commit is applied to the baseline, {baseline}, and compared with it.")
        with repro_runner(context, forks) as worker:
            experiment = Experiment(context, subject.policy, case, worker.carry_out)
            bisector = Bisector(
                context, subject, case, experiment, lambda s: print_bisect_step(out, s)
            )
            result = bisector.bisect()
    if as_json:
        print_json(result)
    else:
        print_bisection(out, result)
    raise typer.Exit(PASS if result.culprit else INCONCLUSIVE)


def _subject_and_forks(
    context: "ServiceContext", selection: PullSelection
) -> tuple["ReproSubject", list[str]]:
    """Return the pull to run, and the pulls from forks in its stack, which need the sandbox.

    The list is empty for a service's pull, because the service has already marked untrusted code.
    """
    from stackqual.qualifications.local_check import forks_in
    from stackqual.qualifications.repro import local_subject, service_subject

    if not (served := selection.service_pull(context)):
        subject = local_subject(stacks := selection.stacks(context), selection.policy)
        return subject, forks_in(stacks, subject.inputs.stack)
    if selection.base:
        raise StackqualError("--base needs a clone: the service has already chosen the target.")
    return service_subject(context, *served, selection.policy), []


def _choose_case(
    subject: "ReproSubject", gate: str | None, item: str | None, cell: list[str]
) -> "ReproCase":
    from stackqual.qualifications.repro import choose_case

    stack, policy = subject.inputs.stack, subject.policy
    if stack.baseline is None or stack.candidate is None:
        print_error(f"{stack.pull} has no candidate to run: {stack.reasons[0].message}")
        raise typer.Exit(INCONCLUSIVE)
    case = choose_case(subject, gate, item, cell)
    if case.gate and not policy.gates[case.gate].touched(stack.changes):
        raise StackqualError(f"{stack.pull} touches none of the paths of gate {case.gate}.")
    if item is None and (gate is None or case.item or case.build):
        older = f", at {subject.qualified or '':.10}" * (subject.qualified != stack.head)
        print_notice(f"Taking the most serious failure of the last qualification{older}: {case}.")
    else:
        print_notice(f"Running {case}.")
    return case
