"""``restack``: a clean branch to fetch, and the line that declares its prerequisites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.branches import branch_names
from stackqual.cli.options import (
    INCONCLUSIVE,
    Base,
    HiddenPolicy,
    Home,
    Json,
    Name,
    PullsPath,
    RepoPath,
    Wanted,
)
from stackqual.cli.selection import Selection
from stackqual.cli.terminal import complain, print_json, print_lines
from stackqual.domain.wording import counted, listed

if TYPE_CHECKING:
    from stackqual.services.stacks.restack import Restacked


def restack(
    pull: Wanted = None,
    others: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="PULL", autocompletion=branch_names, help="One more prerequisite."
        ),
    ] = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: HiddenPolicy = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Write a clean branch for a pull, for you to fetch.

    It holds the target, the true chain of prerequisites, and then the pull's own commits. The chain
    includes what the last qualification found missing. Nothing is pushed. Exits 3 if the stack
    allows no clean branch.

    Examples:
      stackqual restack
      stackqual restack 14 --with 12 --pulls pulls.json
      # From the service's records, with no clone.
      stackqual restack 14 --name acme/widgets
    """
    from stackqual.services.stacks.restack import RestackError, restack_local, restack_served

    selection = Selection(pull, repo, name, base, pulls, policy)
    with selection.open(home, or_served=True) as context:
        try:
            if served := selection.served(context):
                result = restack_served(context, *served, others or (), base)
            else:
                stacks = selection.stacks(context)
                result = restack_local(stacks, [selection.stacks(context, w) for w in others or ()])
        except RestackError as error:
            complain(str(error))
            raise typer.Exit(INCONCLUSIVE) from error
    if as_json:
        print_json(result)
    else:
        _print(result)


def _print(result: "Restacked") -> None:
    under = listed([f"{result.target} at {result.base[:10]}", *result.chain])
    own = counted(len(result.own_commits), "commit")
    lines = [f"{result.pull}: {own} on {under}, head {result.head[:10]}."]
    if result.head == result.old_head:
        lines.append("The branch is like that already.")
    if result.added:
        lines.append(f"Added to the chain: {listed(result.added)}.")
    if result.left_out:
        lines.append(f"Left out: {listed(result.left_out)}. Keep any that it needs with --with.")
    if result.settled_files:
        lines.append(
            f"A commit clashed in {listed(result.settled_files)}, and was given the final content."
        )
    lines += ["", "Fetch it with:", f"  {result.fetch}"]
    if result.depends_on:
        lines += ["", "Put this in the description, in place of what it declares:"]
        lines.append(f"  {result.depends_on}")
    print_lines(*lines)
