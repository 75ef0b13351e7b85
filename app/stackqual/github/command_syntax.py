"""Finds and parses the ``/stackqual`` commands in a comment."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from stackqual.core.errors import StackqualError
from stackqual.core.facts import Rerun
from stackqual.core.markup import block_tokens

PREFIX = "/stackqual"
_COMMAND = re.compile(rf"{PREFIX}(?:\s|$)", re.I)
_HIDDEN = re.compile(r"(?<!`)(`++).*?(?:(?<!`)\1(?!`)|\Z)|<!--.*?(?:-->|\Z)", re.S)
_WITHOUT_ARGUMENTS = {"run-full": Rerun(full=True), "probe": Rerun(probe=True)}
_USAGE = "The commands are rerun [GATE], approve SHA, run-full and probe."


@dataclass(frozen=True)
class CommentRequest:
    """Everything that the commands in one comment ask for."""

    approvals: tuple[str, ...] = ()
    rerun: Rerun | None = None


def command_lines(body: str) -> list[str]:
    """Returns the lines that are commands, ignoring code, quotes, lists and HTML blocks."""
    return list(_command_lines(body)) if PREFIX in body.lower() else []


def parse_commands(lines: Iterable[str]) -> CommentRequest:
    """Combines the commands into one request. Raises StackqualError if any line is invalid."""
    approvals: list[str] = []
    rerun = None
    for line in lines:
        verb, *words = [word.strip("`") for word in line.split()[1:]] or [""]
        match verb.lower(), words:
            case "rerun", gates:
                rerun = Rerun(gates=tuple(gates), everything=not gates).joined(rerun)
            case "approve", [head]:
                approvals.append(head)
            case name, [] if name in _WITHOUT_ARGUMENTS:
                rerun = _WITHOUT_ARGUMENTS[name].joined(rerun)
            case _:
                raise StackqualError(f"{line[:100]!r} is not a command. {_USAGE}")
    return CommentRequest(tuple(dict.fromkeys(approvals)), rerun)


def _command_lines(body: str) -> Iterator[str]:
    for opening, inline in pairwise(block_tokens(body, {})):
        if opening.type == "paragraph_open" and opening.level == 0:
            # Code spans and HTML comments can cover several lines. Those are replaced with a
            # placeholder, so that the text after them does not seem to start a line.
            text = _HIDDEN.sub(lambda m: "…" if "\n" in m[0] else m[0], inline.content)
            yield from (line.strip() for line in text.split("\n") if _COMMAND.match(line))
