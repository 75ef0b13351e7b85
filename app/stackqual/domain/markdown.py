"""Other people's text inside GitHub's Markdown.

A backslash does not stop GitHub from linking ``@name``, ``#1`` or a URL. A code span does.
"""

import re
from collections.abc import Iterable
from itertools import groupby

from stackqual.domain.terminal import without_escapes

_PLAIN_WORD = re.compile(r"\(?(?:[A-Za-z]+(?:['-][a-z]+)*'?|\d{1,6}(?:[,.]\d{1,3})*%?)\)?[,.;:]?")
_COMMIT = re.compile(r"[0-9a-f]{7}", re.I)


def one_line(text: str, width: int) -> str:
    """At most ``width`` characters, all of them printable."""
    line = " ".join(without_escapes(text[: 8 * width]).split())
    if len(line) > width or len(text) > 8 * width:
        line = line[: width - 1] + "…"
    return "".join(char if char.isprintable() else "\ufffd" for char in line)


def code(text: str, width: int) -> str:
    line = one_line(text, width) or " "
    # GitHub's parser gives up on long fences, so the runs that would need one are shortened.
    line = re.sub("`{4,}", "```…", line)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def cell(text: str, width: int) -> str:
    """In a table, a bar ends the cell even within a code span."""
    return code(text.replace("|", "¦"), width)


def prose(text: str, width: int) -> str:
    """Plain words as they are and all else as code, for the middle of a line in a quotation.

    Outside a quotation, the words could be read as declaring a prerequisite.
    """
    # What stackqual's own advice puts between backticks stays in one piece, to be copied.
    words = re.findall(r"`[^`]+`[,.;:]?(?!\S)|\S+", one_line(text, width))
    return " ".join(
        " ".join(run) if plain else _as_code(run, width) for plain, run in groupby(words, _is_plain)
    )


def _is_plain(word: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(word)) and not _COMMIT.search(word)


def _as_code(words: Iterable[str], width: int) -> str:
    text = " ".join(re.sub(r"^`([^`]+)`([,.;:]?)$", r"\1\2", word) for word in words)
    if re.search(r"\w[,.;:]$", text):  # It belongs to the sentence.
        return code(text[:-1], width) + text[-1]
    return code(text, width)
