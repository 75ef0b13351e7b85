"""``audit``: who did what."""

from typing import Annotated

import typer

from stackqual.cli.options import Home, Json
from stackqual.cli.startup import open_context
from stackqual.cli.terminal import print_json, print_table, say


def audit(
    name: Annotated[
        str | None, typer.Argument(metavar="OWNER/NAME", help="Only this repository's entries.")
    ] = None,
    page: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**31, help="The page, of 50 entries.")
    ] = 1,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Show who did what, newest first.

    Examples:
      stackqual audit
      stackqual audit acme/widgets --page 2 --json
    """
    from stackqual.services.views.audit import entries
    from stackqual.services.views.paging import Window

    with open_context(home) as context:
        found = entries(context, name, Window(page))
    if as_json:
        print_json(found)
        return
    rows = [
        (f"{e.created_at:%Y-%m-%d %H:%M:%S}", e.by, e.action, e.subject, e.detail)
        for e in found.items
    ]
    print_table(("When (UTC)", "Who", "Action", "Subject", "Detail"), rows, "No entries.")
    if found.pages > 1:
        say(f"Page {page:,} of {found.pages:,}; --page shows another.")
