"""The commands that a comment gives."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from stackqual.domain.declarations.syntax import block_tokens
from stackqual.domain.errors import StackqualError
from stackqual.domain.facts import Rerun

PREFIX = "/stackqual"
_COMMAND = re.compile(rf"{PREFIX}(?:\s|$)", re.I)
_HIDDEN = re.compile(r"(?<!`)(`++).*?(?:(?<!`)\1(?!`)|\Z)|<!--.*?(?:-->|\Z)", re.S)
_PLAIN = {"run-full": Rerun(full=True), "probe": Rerun(probe=True)}
_USAGE = "The commands are rerun [GATE], approve SHA, run-full and probe."


@dataclass(frozen=True)
class Order:
    """All that one comment asks."""

    approvals: tuple[str, ...] = ()
    rerun: Rerun | None = None


def command_lines(body: str) -> list[str]:
    """Those that start a line of plain text: not in code, a quote, a list or an HTML block."""
    return list(_command_lines(body)) if PREFIX in body.lower() else []


def _command_lines(body: str) -> Iterator[str]:
    for opening, inline in pairwise(block_tokens(body, {})):
        if opening.type == "paragraph_open" and opening.level == 0:
            # Code and hidden text may span lines. What stands in for them keeps a line's start.
            text = _HIDDEN.sub(lambda m: "…" if "\n" in m[0] else m[0], inline.content)
            yield from (line.strip() for line in text.split("\n") if _COMMAND.match(line))


def order_in(lines: Iterable[str]) -> Order:
    """One line that is no command refuses them all."""
    approvals: list[str] = []
    rerun = None
    for line in lines:
        verb, *words = [word.strip("`") for word in line.split()[1:]] or [""]
        match verb.lower(), words:
            case "rerun", gates:
                rerun = Rerun(gates=tuple(gates), everything=not gates).joined(rerun)
            case "approve", [head]:
                approvals.append(head)
            case plain, [] if plain in _PLAIN:
                rerun = _PLAIN[plain].joined(rerun)
            case _:
                raise StackqualError(f"{line[:100]!r} is not a command. {_USAGE}")
    return Order(tuple(dict.fromkeys(approvals)), rerun)
