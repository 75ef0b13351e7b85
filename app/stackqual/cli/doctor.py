"""``doctor``: what is misconfigured."""

from typing import TYPE_CHECKING

import typer

from stackqual.cli.options import FAIL, PASS, Home, Json
from stackqual.cli.terminal import Trimmed, console, plain, print_json
from stackqual.domain.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.services.doctor.diagnoses import Diagnosis

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def doctor(as_json: Json = False, home: Home = None) -> None:
    """Say what is misconfigured, and what to do about it.

    It checks the settings, this machine, the stores, a fleet's processes, access to GitHub and
    sign-in, and posts nothing. Exits 1 if there is a problem, and 0 if there are only warnings.

    Examples:
      stackqual doctor
      stackqual doctor --json
    """
    from stackqual.services.doctor import examine
    from stackqual.services.doctor.diagnoses import problem
    from stackqual.settings import load_settings
    from stackqual_workers.sandbox import probe

    try:
        settings = load_settings(home)
    except StackqualError as error:
        diagnoses = [problem("settings", str(error), "Correct it, and run this again.")]
    else:
        diagnoses = list(examine(settings, probe))
    is_well = all(one.status != "problem" for one in diagnoses)
    if as_json:
        print_json({"ok": is_well, "diagnoses": diagnoses})
    else:
        _print(diagnoses)
    raise typer.Exit(PASS if is_well else FAIL)


def _print(diagnoses: list["Diagnosis"]) -> None:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    for one in diagnoses:
        text = plain(one.message)
        if one.next_step:
            text += plain(f"\nNext: {one.next_step}", "bold")
        table.add_row(plain(one.status, _STYLES[one.status]), plain(one.subject), text)
    console().print(Trimmed(table))
