"""Small helpers for text: phrases in messages, names, URLs and shell commands."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from urllib.parse import urlsplit

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def split_name(name: str) -> tuple[str, str]:
    """Split a pull's name into its repository and its key, which is ``#N`` or ``@branch``."""
    repo = re.split("[#@]", name, maxsplit=1)[0]
    return repo, name.removeprefix(repo)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str], most: int = 8, last: str = "and") -> str:
    """``a, b and c``, or ``a, b and 7 more``."""
    shown = list(words)
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def on_both_sides(before: str, after: str) -> str:
    """The candidate's cause of failure, followed by the baseline's if that differs."""
    return after if before == after else f"{after} (on the baseline: {before})"


def cell_name(cell: Mapping[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in cell.items())


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or else lists the choices."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    return f"Use {listed(choices, 30, 'or')}." if choices else "None is defined."


def host_of(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def is_web_address(url: str) -> bool:
    return url.startswith(("http://", "https://")) and bool(host_of(url))


def without_escapes(text: str) -> str:
    """The text without a terminal's colours, cursor moves, titles and links."""
    return _ESCAPE.sub("", text)


def command_line(words: Iterable[str]) -> str:
    """Quote the words as one line that can be pasted into a shell, with no control characters."""
    return " ".join(map(_quoted, words))


def option_words(given: Mapping[str, object]) -> list[str]:
    """The command-line words for the options that have a value."""
    words = []
    for name, value in given.items():
        if value is not None:
            dashed = str(value).startswith("-") and value != "-"
            words += [f"{name}={value}"] if dashed else [name, str(value)]
    return words


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word))}'"


def _escaped(letter: str) -> str:
    if letter.isprintable() and letter not in "'\\!":
        return letter
    return "".join(f"\\{byte:03o}" for byte in letter.encode(errors="surrogateescape"))
