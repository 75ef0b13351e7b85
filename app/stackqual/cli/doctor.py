"""``doctor``: what is misconfigured."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from stackqual.cli.options import FAIL, PASS, Home
from stackqual.cli.terminal import console, plain
from stackqual.domain.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.services.doctor.findings import Finding

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    home: Home = None,
) -> None:
    """Check this machine, the stores, a fleet's processes, GitHub's access and sign-in."""
    from stackqual.services.doctor import examine
    from stackqual.services.doctor.findings import problem
    from stackqual.settings import load_settings
    from stackqual_workers.sandbox import probe

    try:
        settings = load_settings(home)
    except StackqualError as error:
        findings = [problem("settings", str(error), "Correct it, and run this again.")]
    else:
        findings = list(examine(settings, probe))
    is_well = all(finding.status != "problem" for finding in findings)
    if as_json:
        print(json.dumps({"ok": is_well, "findings": [*map(asdict, findings)]}, indent=2))
    else:
        _print(findings)
    raise typer.Exit(PASS if is_well else FAIL)


def _print(findings: list["Finding"]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    for one in findings:
        text = plain(one.message)
        if one.next_step:
            text += plain(f"\nNext: {one.next_step}", "bold")
        table.add_row(plain(one.status, _STYLES[one.status]), plain(one.subject), text)
    console().print(table)
