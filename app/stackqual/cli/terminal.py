"""The two consoles. Users' text reaches them as text: never as markup or as escapes."""

import re

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 1000  # Whole lines, for a log or a pipe.
    return made


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def say(message: str) -> None:
    console(stderr=True).print(plain(message), soft_wrap=True)


def complain(message: str) -> None:
    for line in message.splitlines():
        console(stderr=True).print(Text("error:", "bold red"), plain(line), soft_wrap=True)
