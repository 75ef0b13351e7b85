"""The parser as the program builds it."""

import typer

from stackqual.cli.help import HelpGroup
from stackqual.cli.main import app

PROGRAM = typer.main.get_group(app)
COMMANDS = PROGRAM.leaves()
GROUPS = {name: one for name, one in PROGRAM.commands.items() if isinstance(one, HelpGroup)}
PAGES = {"": PROGRAM, **GROUPS, **COMMANDS}
"""All that has help, by its words."""


def parse(words):
    """As far as the program goes before a command runs."""
    context = PROGRAM.make_context("stackqual", list(words))
    while isinstance(context.command, HelpGroup):
        name, command, words = context.command.resolve_command(context, words)
        context = command.make_context(name, list(words), parent=context)
    return context
