"""Prints to standard output and standard error.

Text that comes from users is always printed literally, and never as Rich markup or as terminal
escape codes.
"""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from stackqual.core.text import split_name

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """A console that uses styles only on a terminal.

    It checks NO_COLOR itself, because Rich would still write bold text and move the cursor.
    """
    stream = sys.stderr if stderr else sys.stdout
    on_screen = bool(stream and stream.isatty())
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") in ("dumb", "unknown")
    return Console(
        stderr=stderr,
        force_terminal=on_screen and not is_plain,
        width=None if on_screen else 1000,  # Do not wrap lines in a log or a pipe.
        markup=False,
        emoji=False,
        highlight=False,
    )


def plain(text: str, style: str = "") -> Text:
    """The text in one style, with its control characters escaped."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


@dataclass(frozen=True)
class Trimmed:
    """Renders its content without the trailing spaces that Rich pads lines with."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in console.render_lines(self.content, options, pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in line), no_wrap=True)
            text.rstrip()
            yield text


def print_notice(message: str) -> None:
    """Print progress or advice to standard error."""
    console(stderr=True).print(plain(message), soft_wrap=True)


def print_error(message: str) -> None:
    for line in message.splitlines():
        console(stderr=True).print(Text("error:", "bold red"), plain(line), soft_wrap=True)


def print_lines(*lines: str) -> None:
    console().print(plain("\n".join(lines)), soft_wrap=True)


def print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2, ensure_ascii=True).decode())


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    from rich.table import Column, Table

    if not rows:
        print_notice(if_empty)
        return
    table = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(Trimmed(table))


def short_name(pull: str) -> str:
    """A pull's name without its repository: ``#14``, or the name of a local branch."""
    return split_name(pull)[1].removeprefix("@")
