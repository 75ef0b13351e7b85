"""Other open pulls that the probe may try, and the words in a build's log that point to them."""

import re
from collections.abc import Iterable

from stackqual.domain.records import Record
from stackqual.domain.stack import Layer

_WORD = re.compile(r"[A-Za-z_]\w*")
_QUOTED = re.compile(r"""(?<!\w)[\u2018'"`]([^\u2019'"`\n]{1,200})[\u2019'"`]""")
_COMPLAINT = re.compile(
    r"error|fatal|undefined|undeclared|unresolved|unknown|missing|cannot|not found|no such|no rule",
    re.IGNORECASE,
)
_MOST_LINES = 200


class Neighbour(Record):
    pull: str
    layers: tuple[Layer, ...]
    """It and those of its prerequisites that the baseline lacks, in order."""
    depth: int
    """How many pulls it needs or carries."""

    @property
    def names(self) -> set[str]:
        return {layer.pull for layer in self.layers}


class Scouted(Record):
    hinted: tuple[Neighbour, ...] = ()
    blamed: tuple[str, ...] = ()
    """Pulls already tried whose own files the log complains of."""


def words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def complaints(log: str) -> list[str]:
    """The lines that sound like errors, or else the last ones. The first line is the command."""
    lines = [line[:1000] for line in log.splitlines()[1:]]
    return [line for line in lines if _COMPLAINT.search(line)][:_MOST_LINES] or lines[-20:]


def quoted_words(lines: Iterable[str]) -> set[str]:
    """Compilers and linkers put the name that they could not find in quotes."""
    return {word for line in lines for quote in _QUOTED.findall(line) for word in words(quote)}


def file_names(lines: Iterable[str]) -> set[str]:
    """A missing ``parser.h`` is a hint even where "parser" is an everyday word."""
    return {name.rstrip(".") for line in lines for name in re.findall(r"[\w.+-]+", line)}
