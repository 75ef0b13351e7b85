"""Refuses a pattern that would silently match nothing, and so switch off what it selects."""

import re
from collections.abc import Iterable, Mapping

from stackqual.domain.errors import PatternError
from stackqual.domain.globs import check_braces
from stackqual.domain.regexes import Searcher, check_syntax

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
    try:
        for pattern in patterns:
            check_braces(pattern)
    except PatternError as error:
        raise ValueError(f"cannot be used, since {error}; write * in their place") from error
    return patterns


def check_path(pattern: str) -> str:
    return check_paths((pattern,))[0]


def check_branches(patterns: tuple[str, ...]) -> tuple[str, ...]:
    _refuse(patterns, _ANYWHERE | _IN_BRANCHES)
    return patterns


def check_regex(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"holds a backspace; write it in single quotes, as in 'nop\b'")
    check_syntax(pattern)
    try:
        matches_nothing = Searcher(pattern.encode()).search(b"")
    except PatternError as error:
        raise ValueError("takes too long even over empty output; simplify it") from error
    if matches_nothing:
        raise ValueError("matches empty output, and so every run; make it name some text")
    return pattern


def _refuse(patterns: Iterable[str], mistakes: Mapping[str, str]) -> None:
    for pattern in patterns:
        for mistake, why in mistakes.items():
            if re.search(mistake, pattern):
                raise ValueError(f"has {pattern!r}, which {why}")
