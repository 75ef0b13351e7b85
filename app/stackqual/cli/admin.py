"""``repo``, ``token`` and ``audit``: setting the service up, and seeing who did what."""

from collections.abc import Sequence
from typing import Annotated

import typer

from stackqual.cli.options import Home, PolicyPath, open_context
from stackqual.cli.terminal import console, plain, say
from stackqual.domain.errors import StackqualError
from stackqual.domain.roles import Role

repo = typer.Typer(no_args_is_help=True, help="Register repositories with the service.")
token = typer.Typer(
    no_args_is_help=True, help="Create, list and revoke tokens for the API and workers."
)


@repo.command()
def add(
    name: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="Its name on GitHub.")],
    url: Annotated[str, typer.Option(metavar="GIT_URL", help="Where to fetch it from.")],
    policy: PolicyPath = None,
    private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            help="Close it to those who cannot read it, whatever GitHub says.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Register a repository, or change its URL and policy."""
    from stackqual.services.registration import register

    with open_context(home) as context:
        row = register(context, name, url, policy, private=private)
    say(f"Registered {row.name}; its default branch is {row.default_branch}.")
    if row.private:
        say("It is private: only those who may read it see its pages, API and logs.")
    say("Send its pull_request and push webhooks to /webhooks/github on `stackqual serve`.")


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who or what it is for.")],
    role: Annotated[Role | None, typer.Option(case_sensitive=False, help="What it may do.")] = None,
    scope: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Give it the role only there.")
    ] = None,
    gate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="For a lab: it reads, and posts this external gate's results. Can be repeated.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Print a new bearer token. It cannot be shown again."""
    from stackqual.services.tokens import create_token

    if role is None and not gate:
        raise StackqualError(f"Give --role {'|'.join(Role)}, or --gate NAME for a lab.")
    with open_context(home) as context:
        print(create_token(context, name, role or Role.VIEWER, scope, gate or ()))


@token.command("list")
def list_(home: Home = None) -> None:
    """Show each token's name, role and scope."""
    from stackqual.services.tokens import list_tokens

    with open_context(home) as context:
        tokens = list_tokens(context)
    rows = [
        (t.name, t.role, t.repo or "all", f"{t.created_at:%Y-%m-%d %H:%M}", " ".join(t.gates or ()))
        for t in tokens
    ]
    headings = "Name", "Role", "Repository", "Created (UTC)", "Posts for"
    _print_table(headings, rows, "There are no tokens.")


@token.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `token list` shows it.")],
    home: Home = None,
) -> None:
    """Make a token stop working, at once."""
    from stackqual.services.tokens import revoke_token

    with open_context(home) as context:
        revoke_token(context, name)
    say(f"Revoked {name}.")


@token.command()
def link(
    url: Annotated[
        str | None, typer.Option(help="The service's address. By default its public one.")
    ] = None,
    home: Home = None,
) -> None:
    """Print a one-time link that signs a browser in as the operator."""
    from stackqual.cli.service import LOOPBACK, PORT
    from stackqual.services.sessions import operator_link

    with open_context(home) as context:
        url = url or context.settings.public_url or f"http://{LOOPBACK}:{PORT}"
        print(operator_link(context, url))


def audit(
    repo: Annotated[
        str | None, typer.Argument(metavar="[OWNER/NAME]", help="Only this repository's entries.")
    ] = None,
    page: Annotated[int, typer.Option(min=1, max=2**31, help="Each has 50 entries.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as the API does.")] = False,
    home: Home = None,
) -> None:
    """Show who did what, newest first."""
    from stackqual.services.views.audit import entries
    from stackqual.services.views.paging import Window

    with open_context(home) as context:
        found = entries(context, repo, Window(page))
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    rows = [
        (f"{e.at:%Y-%m-%d %H:%M:%S}", e.actor, e.action, e.subject, e.detail) for e in found.items
    ]
    _print_table(("When (UTC)", "Who", "Action", "Subject", "Detail"), rows, "No entries.")
    if found.pages > 1:
        say(f"Page {page:,} of {found.pages:,}; --page shows another.")


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    from rich.table import Column, Table

    if not rows:
        say(if_empty)
        return
    table = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table)
