"""A page of help, from a command's docstring: plain text, the same on a terminal and in a pipe."""

from collections.abc import Mapping
from textwrap import dedent, indent
from typing import TYPE_CHECKING, Any

from typer.core import TyperArgument, TyperGroup, TyperOption

if TYPE_CHECKING:
    from typer._click import Command, Context, HelpFormatter

Sections = Mapping[str, Mapping[str, "Command"]]
"""Commands by their words, under headings."""


def write_page(ctx: "Context", page: "HelpFormatter", sections: Sections) -> None:
    shown: list[Any] = [p for p in ctx.command.get_params(ctx) if not getattr(p, "hidden", False)]
    arguments = [param for param in shown if isinstance(param, TyperArgument)]
    options = [param for param in shown if isinstance(param, TyperOption)]
    usage = [label(one) if one.required else f"[{label(one)}]" for one in arguments]
    usage += [label(one) for one in options if one.required]
    usage += ["COMMAND"] * isinstance(ctx.command, TyperGroup)
    page.write_usage(ctx.command_path, " ".join([*usage, "[OPTIONS]"]))
    page.write_paragraph()
    page.write_text(description(ctx.command))

    width = max((len(name) for commands in sections.values() for name in commands), default=0)
    tables = {
        heading: [(name.ljust(width), summary(one)) for name, one in commands.items()]
        for heading, commands in sections.items()
    }
    tables["Arguments"] = [(label(one), _meaning(one)) for one in arguments]
    tables["Options"] = [(label(one), _meaning(one)) for one in options]
    for heading, rows in tables.items():
        if rows:
            with page.section(heading):
                page.write_dl(rows, col_max=22)
    with page.section("Examples"):
        page.write(indent(examples(ctx.command), "  "))


def description(command: "Command") -> str:
    return (command.help or "").partition("\nExamples:\n")[0].strip()


def summary(command: "Command") -> str:
    return description(command).partition("\n")[0]


def examples(command: "Command") -> str:
    return dedent((command.help or "").partition("\nExamples:\n")[2])


def label(param: Any) -> str:
    """As it is typed: ``PULL``, ``--json`` or ``--repo PATH``."""
    if isinstance(param, TyperArgument):
        return param.display_name_raw
    names = ", ".join([*sorted(param.opts, key=len), *param.secondary_opts])
    return names if param.is_flag else f"{names} {param.metavar}"


def _meaning(param: TyperArgument | TyperOption) -> str:
    said = [param.help or ""]
    if isinstance(param, TyperOption) and param.multiple:
        said.append("May be repeated.")
    if type(param.default) in (int, str):
        said.append(f"By default {param.default}.")
    if param.envvar:
        said.append(f"Or set {param.envvar}.")
    return " ".join(said)
