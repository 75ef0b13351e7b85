"""``schema``: the policy's JSON Schema, for editors."""

import typer

commands = typer.Typer()
