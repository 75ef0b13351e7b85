"""Examples in documentation, whose old form runs beside the new one under a marked name."""

import re
from collections.abc import Iterator

OLD = "stackqual_old_"
_MARK = re.compile(rf"(?:__test__\.)?{OLD}\d+_")
_PYTHON = re.compile(
    r"^(?P<indent>[ \t]*)(?:async def|def|class) (?P<name>\w+)|#[^\n]*"
    r"|(?P<text>[rRuU]?(?P<quote>\"{3}|'{3})(?:[^\\]|\\.)*?(?:(?P=quote)|\Z))"
    r"|\"(?:[^\"\\\n]|\\.)*+\"?|'(?:[^'\\\n]|\\.)*+'?",
    re.MULTILINE | re.DOTALL,
)


def unmarked(name: str) -> str:
    """The name that an old example had in the baseline's report."""
    return re.sub(r"(?:::| - |\.)(?=$| - |\t)", "", _MARK.sub("", name))


def old_doctests(old: str, new: str) -> str:
    """A statement for the end of a Python module, which has doctest run the changed docstrings."""
    now = set(_doctests(new))
    entries = [
        f"    {f'{OLD}{number}_{name}'!r}: {text},\n"
        for number, (name, text) in enumerate(_doctests(old))
        if (name, text) not in now
    ]
    return f"\n__test__ = {{\n{''.join(entries)}}}\n" if entries else ""


def _doctests(module: str) -> Iterator[tuple[str, str]]:
    scopes: list[tuple[int, str]] = []
    for found in _PYTHON.finditer(module):
        if found["name"]:
            while scopes and scopes[-1][0] >= len(found["indent"]):
                scopes.pop()
            scopes.append((len(found["indent"]), found["name"]))
        elif ">>>" in (found["text"] or ""):
            yield ".".join(name for _, name in scopes), found["text"]
