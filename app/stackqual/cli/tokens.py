"""``token``: who may use the API, and how the operator signs in."""

from typing import Annotated

import typer

from stackqual.cli.options import LOOPBACK, PORT, Home, Json
from stackqual.cli.startup import open_context
from stackqual.cli.terminal import print_json, print_table, say
from stackqual.domain.errors import StackqualError
from stackqual.domain.roles import Role
from stackqual.domain.wording import listed

HELP = """Create, list and revoke tokens for the API and workers.

Examples:
  stackqual token create ci --role viewer
  stackqual token revoke ci
"""


def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what it is for.")],
    role: Annotated[
        Role | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            case_sensitive=False,
            help=f"One of {listed(Role, last='or')}.",
        ),
    ] = None,
    scope: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME", help="Give it the role only in this repository."),
    ] = None,
    gate: Annotated[
        list[str] | None,
        typer.Option(
            "--gate",
            metavar="GATE",
            help="For a lab: it reads, and posts this external gate's results.",
        ),
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="When it stops working, as in 12h, 90d or 2030-01-31."),
    ] = None,
    home: Home = None,
) -> None:
    """Print a new bearer token. It cannot be shown again.

    Examples:
      stackqual token create ci --role viewer --scope acme/widgets --expires 90d
      stackqual token create gpu-1 --role worker
      stackqual token create lab --gate hardware --scope acme/widgets
    """
    from stackqual.services.security.tokens import create_token, expiry

    if role is None and not gate:
        raise StackqualError(f"Give --role {'|'.join(Role)}, or --gate NAME for a lab.")
    until = None if expires is None else expiry(expires)
    with open_context(home) as context:
        print(create_token(context, name, role or Role.VIEWER, scope, gate or (), until))


def list_(as_json: Json = False, home: Home = None) -> None:
    """Show each token's name, role, scope and expiry.

    Examples:
      stackqual token list
      stackqual token list --json
    """
    from stackqual.services.security.tokens import list_tokens

    with open_context(home) as context:
        tokens = list_tokens(context)
    if as_json:
        fields = [
            {
                "name": t.name,
                "role": t.role,
                "scope": t.repo,
                "gates": t.gates or [],
                "created_at": t.created_at,
                "expires_at": t.expires_at,
                "state": t.state,
            }
            for t in tokens
        ]
        print_json({"items": fields})
        return
    rows = [
        (
            *(t.name, t.role, t.repo or "all", f"{t.created_at:%Y-%m-%d %H:%M}"),
            f"{t.expires_at:%Y-%m-%d %H:%M}" if t.expires_at else "never",
            *(t.state, " ".join(t.gates or ())),
        )
        for t in tokens
    ]
    headings = "Name", "Role", "Scope", "Created (UTC)", "Expires", "State", "Gates"
    print_table(headings, rows, "There are no tokens.")


def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `token list` shows it.")],
    home: Home = None,
) -> None:
    """Make a token stop working, at once.

    Examples:
      stackqual token revoke ci
    """
    from stackqual.services.security.tokens import revoke_token

    with open_context(home) as context:
        revoke_token(context, name)
    say(f"Revoked {name}.")


def resume(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="One or more tokens.")],
    home: Home = None,
) -> None:
    """Make tokens that `restore` has suspended work again.

    Leave out any that was revoked after the backup, even if a new one took its name.

    Examples:
      stackqual token resume ci gpu-1
    """
    from stackqual.services.security.tokens import resume_tokens

    with open_context(home) as context:
        resume_tokens(context, names)
    say(f"Resumed {listed(names, len(names))}.")


def link(
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The service, if not at STACKQUAL_PUBLIC_URL."),
    ] = None,
    home: Home = None,
) -> None:
    """Print a one-time link that signs a browser in as the operator.

    Examples:
      stackqual token link
      stackqual token link --url http://127.0.0.1:8080
    """
    from stackqual.github.addresses import origin
    from stackqual.services.security.sessions import operator_link

    if url and origin(url) is None:
        raise StackqualError("--url must be an address such as https://stackqual.example.com.")
    with open_context(home) as context:
        url = url or context.settings.public_url or f"http://{LOOPBACK}:{PORT}"
        print(operator_link(context, url))
