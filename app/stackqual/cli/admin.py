"""``repo`` and ``token``: setting the service up."""

from typing import Annotated

import typer

from stackqual.cli.options import Home, PolicyPath, open_context
from stackqual.cli.terminal import say
from stackqual.domain.roles import Role

repo = typer.Typer(no_args_is_help=True, help="Register repositories with the service.")
token = typer.Typer(no_args_is_help=True, help="Create tokens for the API.")


@repo.command()
def add(
    name: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="Its name on GitHub.")],
    url: Annotated[str, typer.Option(metavar="GIT_URL", help="Where to fetch it from.")],
    policy: PolicyPath = None,
    home: Home = None,
) -> None:
    """Register a repository, or change its URL and policy."""
    from stackqual.services.registration import register

    with open_context(home) as context:
        row = register(context, name, url, policy)
    say(f"Registered {row.name}; its default branch is {row.default_branch}.")
    say("Send its pull_request and push webhooks to /webhooks/github on `stackqual serve`.")


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what it is for.")],
    role: Annotated[Role, typer.Option(case_sensitive=False, help="What it may do.")],
    home: Home = None,
) -> None:
    """Print a new bearer token. It cannot be shown again."""
    from stackqual.services.tokens import create_token

    with open_context(home) as context:
        print(create_token(context, name, role))
