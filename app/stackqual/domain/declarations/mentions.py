"""A mention of a prerequisite, as the readers of prose and of lists find it."""

from dataclasses import dataclass
from enum import IntEnum

from stackqual.domain.declarations.ranges import tail_at

LONGEST_QUOTE = 200


class Certainty(IntEnum):
    """How sure it is that words which name no pull declare a dependency of their own."""

    POSSIBLE = 0
    """They are as often about something else: "Wait for the migration to finish"."""
    LIKELY = 1
    """They may mean a pull that is a prerequisite anyway: "Depends on the parser patch"."""
    CERTAIN = 2


@dataclass(frozen=True)
class Mention:
    symbol: str | None
    """None when the text declares a dependency but names no pull."""
    line: str
    in_stack_list: bool = False
    tail: str = ""
    """The rest of the range that the symbol opens."""
    certainty: Certainty = Certainty.CERTAIN
    beside: bool = False
    """It says only that a stack list has the pull, wherever in the list that is."""


def mention_at(text: str, at: int, line: str, certainty: Certainty = Certainty.CERTAIN) -> Mention:
    return Mention(text[at], line, tail=tail_at(text, at), certainty=certainty)


def line_around(text: str, start: int, end: int) -> str:
    """The line or lines that hold a span; of a long line, the part from the span on."""
    before = text[max(0, start - 80) : start]
    before = "" if start > 80 and "\n" not in before else before.rpartition("\n")[2]
    end = min(end, start + LONGEST_QUOTE)
    return before + text[start:end] + text[end : end + LONGEST_QUOTE].partition("\n")[0]
