"""``restack``: a clean branch to fetch, and the line that declares its prerequisites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.local import (
    Base,
    Json,
    Name,
    PullsPath,
    RepoPath,
    Wanted,
    local_context,
    names_a_served_pull,
    read_pulls,
)
from stackqual.cli.options import INCONCLUSIVE, Home
from stackqual.cli.terminal import complain, console, plain
from stackqual.domain.wording import counted, listed

if TYPE_CHECKING:
    from stackqual.services.restack import Restacked


def restack(
    pull: Wanted = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PULL", help="One more prerequisite. May be repeated."),
    ] = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: Annotated[Path | None, typer.Option(hidden=True)] = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Write a clean branch to fetch: the target, the true chain, then the pull's own commits.

    The chain includes what the last qualification found missing. Nothing is pushed.

    With --name and a number but no --pulls, works from the service's records and needs no clone.

    Exits 3 if the stack allows no clean branch.
    """
    from stackqual.services.local import LocalStacks
    from stackqual.services.restack import RestackError, is_served, restack_local, restack_served

    with local_context(home, served=names_a_served_pull(pull, name, pulls)) as context:
        pull_list = read_pulls(pulls)
        try:
            if name and pull and not pull_list and is_served(context, name, pull):
                result = restack_served(context, name, pull, others or (), base)
            else:
                stacks, *more = (
                    LocalStacks(context, repo, wanted=w, name=name, base=base, pull_list=pull_list)
                    for w in (pull, *(others or ()))
                )
                result = restack_local(stacks, more)
        except RestackError as error:
            complain(str(error))
            raise typer.Exit(INCONCLUSIVE) from error
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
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
    out = console()
    for line in lines:
        out.print(plain(line), soft_wrap=True)
