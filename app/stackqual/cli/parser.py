"""Typer's commands, with plain help that has examples, and with errors in the shape of ours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from stackqual.cli import helping
from stackqual.cli.options import WRONG_USE, empty_reports
from stackqual.domain.errors import StackqualError
from stackqual.domain.wording import listed

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

PROGRAM = "stackqual"


class Command(TyperCommand):
    allow_extra_args = True  # They are refused here, in our own words.

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        try:
            return self._parse(ctx, args)
        except StackqualError:
            self._empty_old_reports(ctx, args)
            raise

    def _parse(self, ctx: "Context", args: list[str]) -> list[str]:
        with _in_our_words(ctx):
            extra = super().parse_args(ctx, list(args))
        if ctx.resilient_parsing:
            return extra
        if extra:
            raise StackqualError(f"{_name(ctx)} did not expect {extra[0]!r}. {_see_help(ctx)}")
        # A script's unset variable would otherwise mean the current branch, or the current folder.
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for param in self.params:
            value = given.get(param.name)
            if value == "" or (isinstance(value, list) and "" in value):
                raise StackqualError(f"{helping.label(param).split()[0]} cannot be empty.")
        return extra

    def _empty_old_reports(self, ctx: "Context", args: list[str]) -> None:
        """The command will not run, and CI would publish the PASS of an earlier run."""
        ctx.resilient_parsing = ctx.ignore_unknown_options = True
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for path in filter(None, map(given.get, ("markdown", "junit"))):
            with suppress(StackqualError, OSError):  # The wrong use is the error to show.
                empty_reports(Path(path) if Path(path).is_file() else None)

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        helping.write_page(ctx, formatter, {})


class Group(TyperGroup):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        if args in ([], ["--"]) and not ctx.resilient_parsing:
            typer.echo(ctx.get_help(), err=True)
            raise typer.Exit(WRONG_USE)
        with _in_our_words(ctx):
            return super().parse_args(ctx, args)

    def get_help_option(self, ctx: "Context") -> TyperOption | None:
        if option := super().get_help_option(ctx):
            option.default = False  # To check its None, Typer would import pydantic.
        return option

    def resolve_command(self, ctx: "Context", args: list[str]) -> tuple[Any, Any, list[str]]:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            close = get_close_matches(args[0].lower(), self.commands, n=1, cutoff=0.7)
            close += [name for name in self.leaves() if name.endswith(f" {args[0]}")]
            advice = _did_you_mean(ctx, close)
            raise StackqualError(f"{_name(ctx)} has no command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        helping.write_page(ctx, formatter, self.sections())

    def sections(self) -> helping.Sections:
        return {"Commands": self.leaves()}

    def leaves(self) -> dict[str, Command]:
        """Each command that can be run, by its words, such as ``repo add``."""
        found: dict[str, Command] = {}
        for name, command in self.commands.items():
            if isinstance(command, Group):
                found |= {f"{name} {rest}": leaf for rest, leaf in command.leaves().items()}
            elif isinstance(command, Command):
                found[name] = command
        return found


@contextmanager
def _in_our_words(ctx: "Context") -> Iterator[None]:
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
    """Typer hands on what pydantic says, and says nothing of a value that is missing."""
    label = helping.label(error.param)
    if not error.message:
        return f"{_name(ctx)} needs {label}. {_see_help(ctx)}"
    name = label.split()[0]
    said = error.message.removeprefix("Value error, ").partition(", unable to")[0].rstrip(".")
    return (
        f"{name}{said.removeprefix('Input')}." if said.startswith("Input ") else f"{name}: {said}."
    )


def _no_such_option(ctx: "Context", option: str) -> str:
    leaves = ctx.command.leaves().values() if isinstance(ctx.command, Group) else ()
    if any(option in param.opts for leaf in leaves for param in leaf.params):
        return f"{option} belongs after the command's name. {_see_help(ctx)}"
    known = [name for p in ctx.command.get_params(ctx) for name in (*p.opts, *p.secondary_opts)]
    bare = [name[2:] for name in known if name.startswith("--")]
    typed = option.lstrip("-").lower()
    close = [name for name in bare if typed and name.startswith(typed)]
    close = close or get_close_matches(typed, bare, n=1, cutoff=0.7)
    advice = _did_you_mean(ctx, [f"--{name}" for name in close])
    return f"{_name(ctx)} has no option {option}. {advice}"


def _did_you_mean(ctx: "Context", close: list[str]) -> str:
    return f"Did you mean {listed(close, last='or')}?" if close else _see_help(ctx)


def _name(ctx: "Context") -> str:
    return ctx.command_path.removeprefix(f"{PROGRAM} ")


def _see_help(ctx: "Context") -> str:
    return f"See `{ctx.command_path} --help`."
