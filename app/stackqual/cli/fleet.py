"""``worker``, ``scheduler`` and ``migrate``: the processes of a fleet."""

import typer

commands = typer.Typer()
