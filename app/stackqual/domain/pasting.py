"""Commands that can be pasted into a shell, whatever their words hold."""

import shlex
from collections.abc import Iterable, Mapping


def command_line(words: Iterable[str]) -> str:
    """One line, with nothing in it that a terminal would act on."""
    return " ".join(map(_quoted, words))


def options(given: Mapping[str, object]) -> list[str]:
    """Those that have a value."""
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
