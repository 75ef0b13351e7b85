"""``init``: a first policy for a project."""

import typer

commands = typer.Typer()
