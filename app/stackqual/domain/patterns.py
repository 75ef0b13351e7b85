"""Refuses a pattern that would silently match nothing, and so switch off what it selects."""

import re
from collections.abc import Iterable, Mapping

_ANYWHERE = {
    r"^!": "cannot leave anything out with !; list what it should match",
    r"[\\\x00-\x1f]|^[A-Za-z]:/": (
        "looks like a Windows path; write it with /, from the top of the repository"
    ),
    r"^\s|\s$|[\xa0\u200b\ufeff]": "has a stray or invisible space; take it out",
    r"""^["'\u2018\u201c].*["'\u2019\u201d]$""": "has quotes inside its quotes; take them out",
    r", ": 'holds a list in one string; write ["a", "b"]',
    r"[^/{,*]\*\*|\*\*[^/},*]": "has ** inside a name, where it crosses no folder; write **/*.c",
}
_IN_PATHS = {
    r"\{(tree|base)\}": "has a placeholder; write it from the top of the repository",
    r"(^|/)\.\.(/|$)|^~/": "leaves the repository; write it from its top",
    r"/\.(/|$)|//": "has // or /. in it; write it without",
}
_IN_BRANCHES = {
    r"^(refs|origin)/|^\.?/|/$| ": 'is no plain name of a branch, as "main" or "release/*" is',
    r"\{.*,.*\}": 'has braces; write ["a", "b"]',
}


def check_paths(patterns: tuple[str, ...]) -> tuple[str, ...]:
    _refuse(patterns, _ANYWHERE | _IN_PATHS)
    return patterns


def check_path(pattern: str) -> str:
    return check_paths((pattern,))[0]


def check_branches(patterns: tuple[str, ...]) -> tuple[str, ...]:
    _refuse(patterns, _ANYWHERE | _IN_BRANCHES)
    return patterns


def check_regex(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"holds a backspace; write it in single quotes, as in 'nop\b'")
    try:
        compiled = re.compile(pattern.encode())
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from error
    if compiled.search(b""):
        raise ValueError("matches empty output, and so every run; make it name some text")
    return pattern


def _refuse(patterns: Iterable[str], mistakes: Mapping[str, str]) -> None:
    for pattern in patterns:
        for mistake, why in mistakes.items():
            if re.search(mistake, pattern):
                raise ValueError(f"has {pattern!r}, which {why}")
