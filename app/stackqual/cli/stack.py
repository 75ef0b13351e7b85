"""``stack``: what a pull rests on, with nothing run."""

from pathlib import Path

import typer

from stackqual.cli.options import (
    PASS,
    WRONG_USE,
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
from stackqual.cli.terminal import complain, console, print_json, say
from stackqual.domain.errors import NotFoundError


def stack(
    pull: Wanted = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: HiddenPolicy = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Show a pull's prerequisites and own change. Runs nothing.

    It resolves, audits and composes the stack, and needs no policy. With --pulls and no PULL, it
    does so for every open pull. It gives no verdict, so it exits 0 whatever it finds.

    Examples:
      stackqual stack
      stackqual stack my-branch --base release
      stackqual stack --pulls pulls.json --json
    """
    from stackqual.cli.summary import print_stack

    selection = Selection(pull, repo, name, base, pulls, policy)
    with selection.open(home) as context:
        stacks = selection.stacks(context)
        every = pulls is not None and pull is None
        wanted = stacks.open_pulls() if every else [stacks.wanted()]
        resolved = []
        for one in wanted:
            try:
                resolved.append(stacks.resolve(one))
            except NotFoundError as error:
                if not every:
                    raise
                complain(f"{one.name} is left out: {error}")
    if as_json:
        documents = [one.model_dump(mode="json", exclude={"layers"}) for one in resolved]
        print_json(documents if every else documents[0])
    else:
        for resolution in resolved:
            print_stack(console(), resolution)
    if not wanted:
        say("No pull is open.")
    raise typer.Exit(PASS if len(resolved) == len(wanted) else WRONG_USE)
