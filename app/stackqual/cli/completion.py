"""``completion``: Typer's scripts, and its answers to them."""

import os
from typing import Annotated, Literal

import typer
from typer.core import TyperGroup

from stackqual.cli.options import UnusedHome
from stackqual.cli.parser import PROGRAM

_VARIABLE = "_STACKQUAL_COMPLETE"


def completion(
    context: typer.Context,
    shell: Annotated[
        Literal["bash", "zsh", "fish"], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")
    ],
    home: UnusedHome = None,
) -> None:
    """Print a script that completes commands, options and branches.

    Examples:
      # In ~/.bashrc
      eval "$(stackqual completion bash)"
      # In ~/.zshrc, after compinit
      eval "$(stackqual completion zsh)"
      # In ~/.config/fish/config.fish
      stackqual completion fish | source
    """
    program = context.find_root().command
    assert isinstance(program, TyperGroup)
    _carry_out(program, f"source_{shell}")


def answer_the_shell(program: TyperGroup) -> None:
    """If one of those scripts has started the program, it ends here."""
    if instruction := os.environ.get(_VARIABLE):
        _carry_out(program, instruction)


def _carry_out(program: TyperGroup, instruction: str) -> None:
    from typer.completion import get_completion_inspect_parameters, shell_complete

    get_completion_inspect_parameters()  # The one public call that registers the shells.
    raise typer.Exit(shell_complete(program, {}, PROGRAM, _VARIABLE, instruction))
