"""``repro`` and ``bisect``: what to do after a failure."""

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
    Name,
    PolicyPath,
    PullsPath,
    RepoPath,
    Wanted,
)
from stackqual.cli.selection import Selection
from stackqual.cli.terminal import complain, console, print_json, say
from stackqual.domain.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.domain.cases import Case
    from stackqual.services.context import Context
    from stackqual.services.local_commands.cases import Subject

GateName = Annotated[
    str | None,
    typer.Option("--gate", metavar="GATE", help="The gate, if not that of the gravest failure."),
]
ItemPath = Annotated[
    str | None,
    typer.Option("--item", metavar="ITEM", help="The item or test, as `check` names it."),
]
Cell = Annotated[
    list[str] | None,
    typer.Option("--cell", metavar="AXIS=VALUE", help="One axis of the matrix cell."),
]


def repro(
    pull: Wanted = None,
    gate: GateName = None,
    item: ItemPath = None,
    cell: Cell = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to keep the files, if not in the home folder."),
    ] = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Run one failing item again, and keep its files and a script.

    It runs on the baseline and on the candidate, and no verdict changes. Exits 1 if the failure
    reproduces, 0 if not, and 3 if that is inconclusive.

    Examples:
      # The gravest failure that `check` found.
      stackqual repro
      stackqual repro --gate numerics --item add.hsaco --cell bank=2 --keep out
    """
    from stackqual.cli.failure_summary import print_reproduction
    from stackqual.services.local_commands.repro import new_folder, reproduce
    from stackqual_workers.solo import solo

    selection = Selection(pull, repo, name, base, pulls, policy)
    with selection.open(home, or_served=True) as context:
        subject, forks = _subject(context, selection)
        case = _case(subject, gate, item, cell or [])
        folder = new_folder(context, keep)
        try:
            with solo(context, forks) as worker:
                result = reproduce(context, subject, case, folder, worker.carry_out)
        finally:
            if folder != (keep and keep.absolute()):
                with suppress(OSError):
                    folder.rmdir()  # Only if nothing was kept.
    if as_json:
        print_json(result)
    else:
        print_reproduction(console(), result)
    raise typer.Exit({True: FAIL, False: PASS, None: INCONCLUSIVE}[result.reproduced])


def bisect(
    pull: Wanted = None,
    gate: GateName = None,
    item: ItemPath = None,
    cell: Cell = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Name the commit of a pull that makes something fail.

    It searches the pull's own commits for the first that breaks an item, a gate or a build. No
    verdict changes. Exits 0 if one commit is named, and 3 if not.

    Examples:
      # The gravest failure that `check` found.
      stackqual bisect
      stackqual bisect my-branch --gate unit
    """
    from stackqual.cli.failure_summary import print_bisection, print_step
    from stackqual.services.local_commands.bisect import Bisector
    from stackqual.services.local_commands.experiment import Experiment
    from stackqual_workers.solo import solo

    out = console(stderr=as_json)
    selection = Selection(pull, repo, name, base, pulls, policy)
    with selection.open(home, or_served=True) as context:
        subject, forks = _subject(context, selection)
        case = _case(subject, gate, item, cell or [])
        assert subject.inputs.stack.baseline is not None
        baseline = subject.inputs.stack.baseline.commit[:10]
        say(f"Each commit is composed on the baseline, {baseline}, and compared with it.")
        with solo(context, forks) as worker:
            experiment = Experiment(context, subject.policy, case, worker.carry_out)
            bisector = Bisector(context, subject, case, experiment, lambda s: print_step(out, s))
            result = bisector.bisect()
    if as_json:
        print_json(result)
    else:
        print_bisection(out, result)
    raise typer.Exit(PASS if result.culprit else INCONCLUSIVE)


def _subject(context: "Context", selection: Selection) -> tuple["Subject", list[str]]:
    """With the pulls from forks that it would run. The service has marked its own outsiders."""
    from stackqual.services.local_commands.cases import local_subject, served_subject
    from stackqual.services.local_commands.forks import forks_in

    if not (served := selection.served(context)):
        subject = local_subject(stacks := selection.stacks(context), selection.policy)
        return subject, forks_in(stacks, subject.inputs.stack)
    if selection.base:
        raise StackqualError("--base needs a clone: the service's records fix the target.")
    return served_subject(context, *served, selection.policy), []


def _case(subject: "Subject", gate: str | None, item: str | None, cell: list[str]) -> "Case":
    from stackqual.services.local_commands.cases import choose

    stack, policy = subject.inputs.stack, subject.policy
    if stack.baseline is None or stack.candidate is None:
        complain(f"{stack.pull} has no candidate to run: {stack.reasons[0].message}")
        raise typer.Exit(INCONCLUSIVE)
    case = choose(subject, gate, item, cell)
    if case.gate and not policy.gates[case.gate].touched(stack.changes):
        raise StackqualError(f"{stack.pull} touches none of the paths of gate {case.gate}.")
    if item is None and (gate is None or case.item or case.build):
        older = f", at {subject.qualified or '':.10}" * (subject.qualified != stack.head)
        say(f"Taking the gravest failure of the last qualification{older}: {case}.")
    else:
        say(f"Running {case}.")
    return case
