"""Help pages, usage errors and shell completion, on top of Typer.

A help page is plain text that comes from the command's docstring, and is the same on a terminal and
in a pipe. A usage error is raised as a one-line ``StackqualError``, like any other error.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from textwrap import dedent, indent
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from stackqual.cli.options import WRONG_USE, UnusedHome, empty_reports
from stackqual.core.errors import StackqualError
from stackqual.core.text import listed

if TYPE_CHECKING:
    from typer._click import Command, Context, HelpFormatter


PROGRAM = "stackqual"
_COMPLETION_VARIABLE = "_STACKQUAL_COMPLETE"

Sections = Mapping[str, Mapping[str, "Command"]]
"""Commands by section heading, and then by full name."""


class HelpCommand(TyperCommand):
    allow_extra_args = True  # ``_parse`` rejects extra arguments, with a clearer message.

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        try:
            return self._parse(ctx, args)
        except StackqualError:
            self._empty_old_reports(ctx, args)
            raise

    def _parse(self, ctx: "Context", args: list[str]) -> list[str]:
        with _as_stackqual_errors(ctx):
            extra = super().parse_args(ctx, list(args))
        if ctx.resilient_parsing:
            return extra
        if extra:
            raise StackqualError(
                f"{_command_name(ctx)} did not expect {extra[0]!r}. {_see_help(ctx)}"
            )
        # Reject empty values. Otherwise a script's unset variable would mean the current branch or
        # folder.
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for param in self.params:
            value = given.get(param.name)
            if value == "" or (isinstance(value, list) and "" in value):
                raise StackqualError(f"{parameter_label(param).split()[0]} cannot be empty.")
        return extra

    def _empty_old_reports(self, ctx: "Context", args: list[str]) -> None:
        """Empty the report files that the rejected command line names.

        The command will not run, so CI would otherwise publish the PASS of an earlier run.
        """
        ctx.resilient_parsing = ctx.ignore_unknown_options = True
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for path in filter(None, map(given.get, ("markdown", "junit"))):
            with suppress(StackqualError, OSError):  # Show the usage error instead.
                empty_reports(Path(path) if Path(path).is_file() else None)

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        _write_page(ctx, formatter, {})


class HelpGroup(TyperGroup):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        if args in ([], ["--"]) and not ctx.resilient_parsing:
            typer.echo(ctx.get_help(), err=True)
            raise typer.Exit(WRONG_USE)
        with _as_stackqual_errors(ctx):
            return super().parse_args(ctx, args)

    def get_help_option(self, ctx: "Context") -> TyperOption | None:
        if option := super().get_help_option(ctx):
            option.default = False  # Typer would import pydantic to validate a default of None.
        return option

    def resolve_command(self, ctx: "Context", args: list[str]) -> tuple[Any, Any, list[str]]:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            close = get_close_matches(args[0].lower(), self.commands, n=1, cutoff=0.7)
            close += [name for name in self.leaves() if name.endswith(f" {args[0]}")]
            advice = _did_you_mean(ctx, close)
            raise StackqualError(f"{_command_name(ctx)} has no command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        _write_page(ctx, formatter, self.sections())

    def sections(self) -> Sections:
        return {"Commands": self.leaves()}

    def leaves(self) -> dict[str, HelpCommand]:
        """Every command that can be run, by its full name, such as ``repo add``."""
        found: dict[str, HelpCommand] = {}
        for name, command in self.commands.items():
            if isinstance(command, HelpGroup):
                found |= {f"{name} {rest}": leaf for rest, leaf in command.leaves().items()}
            elif isinstance(command, HelpCommand):
                found[name] = command
        return found


def completion(
    context: typer.Context,
    shell: Annotated[
        Literal["bash", "zsh", "fish"],
        typer.Argument(metavar="SHELL", help="Your shell: bash, zsh or fish."),
    ],
    home: UnusedHome = None,
) -> None:
    """Print a script that sets up tab completion in your shell.

    The script completes commands, options and branch names.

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
    _run_completion(program, f"source_{shell}")


def complete_if_asked(program: TyperGroup) -> None:
    """If a completion script started the program, print the completions and exit."""
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        _run_completion(program, instruction)


def _run_completion(program: TyperGroup, instruction: str) -> None:
    from typer.completion import get_completion_inspect_parameters, shell_complete

    # This is Typer's only public call that registers the shells.
    get_completion_inspect_parameters()
    if instruction in ("complete_fish", "complete_zsh"):
        from typer import rich_utils

        # Typer would wrap a long description, and the shell would offer each line as a completion.
        rich_utils.MAX_WIDTH = 10_000
    raise typer.Exit(shell_complete(program, {}, PROGRAM, _COMPLETION_VARIABLE, instruction))


def _write_page(ctx: "Context", page: "HelpFormatter", sections: Sections) -> None:
    shown: list[Any] = [p for p in ctx.command.get_params(ctx) if not getattr(p, "hidden", False)]
    arguments = [param for param in shown if isinstance(param, TyperArgument)]
    options = [param for param in shown if isinstance(param, TyperOption)]
    usage = [
        parameter_label(one) if one.required else f"[{parameter_label(one)}]" for one in arguments
    ]
    usage += [parameter_label(one) for one in options if one.required]
    usage += ["COMMAND"] * isinstance(ctx.command, TyperGroup)
    page.write_usage(ctx.command_path, " ".join([*usage, "[OPTIONS]"]))
    page.write_paragraph()
    page.write_text(_description(ctx.command))

    width = max((len(name) for commands in sections.values() for name in commands), default=0)
    tables = {
        heading: [(name.ljust(width), summary(one)) for name, one in commands.items()]
        for heading, commands in sections.items()
    }
    tables["Arguments"] = [(parameter_label(one), _parameter_help(one)) for one in arguments]
    tables["Options"] = [(parameter_label(one), _parameter_help(one)) for one in options]
    for heading, rows in tables.items():
        if rows:
            with page.section(heading):
                page.write_dl(rows, col_max=22)
    with page.section("Examples"):
        page.write(indent(examples(ctx.command), "  "))


def _description(command: "Command") -> str:
    return (command.help or "").partition("\nExamples:\n")[0].strip()


def summary(command: "Command") -> str:
    return _description(command).partition("\n")[0]


def examples(command: "Command") -> str:
    return dedent((command.help or "").partition("\nExamples:\n")[2])


def parameter_label(param: Any) -> str:
    """The parameter as a user types it: ``PULL``, ``--json`` or ``--repo PATH``."""
    if isinstance(param, TyperArgument):
        return param.display_name_raw
    names = ", ".join([*sorted(param.opts, key=len), *param.secondary_opts])
    return names if param.is_flag else f"{names} {param.metavar}"


def _parameter_help(param: TyperArgument | TyperOption) -> str:
    sentences = [param.help or ""]
    if isinstance(param, TyperOption) and param.multiple:
        sentences.append("May be repeated.")
    if type(param.default) in (int, str):
        sentences.append(f"The default is {param.default}.")
    if param.envvar:
        sentences.append(f"You can set {param.envvar} instead.")
    return " ".join(sentences)


@contextmanager
def _as_stackqual_errors(ctx: "Context") -> Iterator[None]:
    try:
        yield
    except typer.BadParameter as error:
        raise StackqualError(_bad_value(ctx, error)) from error
    except typer.TyperException as error:
        option = getattr(error, "option_name", None)
        if option and hasattr(error, "possibilities"):  # Typer does not export the class.
            raise StackqualError(_no_such_option(ctx, option)) from error
        raise StackqualError(f"{error.message.rstrip('.')}. {_see_help(ctx)}") from error


def _bad_value(ctx: "Context", error: typer.BadParameter) -> str:
    """Describe a missing or invalid value.

    Typer's message is pydantic's text for an invalid value, and is empty for a missing one.
    """
    label = parameter_label(error.param)
    if not error.message:
        return f"{_command_name(ctx)} needs {label}. {_see_help(ctx)}"
    name = label.split()[0]
    message = error.message.removeprefix("Value error, ").partition(", unable to")[0].rstrip(".")
    if message.startswith("Input "):
        return f"{name}{message.removeprefix('Input')}."
    return f"{name}: {message}."


def _no_such_option(ctx: "Context", option: str) -> str:
    leaves = ctx.command.leaves().values() if isinstance(ctx.command, HelpGroup) else ()
    if any(option in param.opts for leaf in leaves for param in leaf.params):
        return f"{option} belongs after the command's name. {_see_help(ctx)}"
    known = [name for p in ctx.command.get_params(ctx) for name in (*p.opts, *p.secondary_opts)]
    bare = [name[2:] for name in known if name.startswith("--")]
    typed = option.lstrip("-").lower()
    close = [name for name in bare if typed and name.startswith(typed)]
    close = close or get_close_matches(typed, bare, n=1, cutoff=0.7)
    advice = _did_you_mean(ctx, [f"--{name}" for name in close])
    return f"{_command_name(ctx)} has no option {option}. {advice}"


def _did_you_mean(ctx: "Context", close: list[str]) -> str:
    return f"Did you mean {listed(close, last='or')}?" if close else _see_help(ctx)


def _command_name(ctx: "Context") -> str:
    return ctx.command_path.removeprefix(f"{PROGRAM} ")


def _see_help(ctx: "Context") -> str:
    return f"See `{ctx.command_path} --help`."
