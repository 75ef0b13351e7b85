"""Small pieces of English that messages share."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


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
    """The candidate's cause, and the baseline's too if that is another."""
    return after if before == after else f"{after} (on the baseline: {before})"


def cell_name(cell: Mapping[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in cell.items())


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that says what was probably meant, or else what could be."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    return f"Use {listed(choices, 30, 'or')}." if choices else "None is defined."
