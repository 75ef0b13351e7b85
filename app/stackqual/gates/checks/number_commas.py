"""Whether the commas in a text of numbers separate them.

Taken for separators, the commas in -0,5 or 1,234.5 could make unequal numbers equal.
"""

import re

from stackqual.gates.checks.number_types import UnreadableError

_EMPTY_FIELD = re.compile(r"[,\n][ \t]*,")
_NEVER_A_LIST = re.compile(r",(?<=\d,)(?:0\d|\d+,?[ \t]+[-+]?\d)")  # 1,05 or 1,5 2,5
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,6}"
_INTEGER = re.compile(rf"[-+]?{_GROUPED}")
_FLOAT = re.compile(
    rf"[-+]?(?:{_GROUPED}(?:\.\d*)?|(?:\d*|\d{{1,3}}(?:\.\d{{3}})+),\d+(?:[eEdD][-+]?\d+)?)"
)
_DOUBT = (
    "has a comma on line {} that may be part of a number, in {!r}; write a number like 1234.5, "
    "and a list like 1, 2"
)


class Commas:
    """Sees a file piece by piece. One comma that can only separate speaks for the rest."""

    def __init__(self, *, integers: bool) -> None:
        self._number = _INTEGER if integers else _FLOAT
        self._before = "\n"
        self._separate = False
        self._doubt: str | None = None

    def see(self, text: str, line: int) -> None:
        """``line`` is the number of the piece's first."""
        joined, first = self._before + text, line - self._before.count("\n")
        self._before = joined[-64:]
        if "," not in joined:
            return
        if found := _EMPTY_FIELD.search(joined):
            first += joined.count("\n", 0, found.end())
            raise UnreadableError(f"has no value before a comma on line {first}")
        if found := _NEVER_A_LIST.search(joined):
            raise UnreadableError(_doubt(joined, found.start(), first))
        if not self._separate and "," in text:
            words = (word.replace("\N{MINUS SIGN}", "-") for word in text.split() if "," in word)
            self._separate = not all(map(self._number.fullmatch, words))
            self._doubt = self._doubt or _doubt(text, text.index(","), line)

    def finish(self) -> None:
        if self._doubt and not self._separate:
            raise UnreadableError(self._doubt)


def _doubt(text: str, comma: int, first_line: int) -> str:
    start = re.split(r"\s", text[max(0, comma - 20) : comma])[-1]
    word = start + text[comma : comma + 20].split()[0]
    return _DOUBT.format(first_line + text.count("\n", 0, comma), word)
