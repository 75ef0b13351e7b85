"""Path patterns: ``*`` stays inside a folder and ``**`` crosses folders."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from stackqual.domain.errors import PatternError
from stackqual.domain.regexes import Searcher

_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.FORCEUNIX
_MOST_EXPANSIONS = 1000
_WILD = re.compile(r"[*?[{\\]")

Matcher = Callable[[str], bool]


def path_matcher(patterns: tuple[str, ...]) -> Matcher:
    """Match repository paths. A pattern that names a folder takes in all that is under it."""
    names, folders, wild = _sorted_out(patterns)
    matches = _matcher(wild, _FLAGS | glob.DOTGLOB, patterns)
    return lambda path: path in names or path.startswith(folders) or matches(path)


def item_matcher(pattern: str) -> Matcher:
    """Match corpus items. Hidden files need naming, so that a ``.gitkeep`` is no evidence."""
    return _matcher((pattern.removeprefix("./"),), _FLAGS, [pattern])


def branch_matcher(patterns: Iterable[str]) -> Matcher:
    """Match branches, in whose names braces are plain text."""
    patterns = tuple(patterns)
    return _matcher(patterns, glob.GLOBSTAR | glob.FORCEUNIX, patterns)


def check_braces(pattern: str) -> None:
    if "{" in pattern:
        _translated((pattern,), _FLAGS)


@lru_cache(maxsize=256)
def _sorted_out(
    patterns: tuple[str, ...],
) -> tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]:
    """Plain names need no regex, which is slow to compile."""
    bare = [re.sub(r"^\.(/|$)", "", pattern).strip("/") or "**" for pattern in patterns]
    names = frozenset(name for name in bare if not _WILD.search(name))
    wild = [form for p in bare if p not in names for form in (p, f"{p}/**")]
    return names, tuple(f"{name}/" for name in names), tuple(wild)


def _matcher(globs: tuple[str, ...], flags: int, written: Iterable[str]) -> Matcher:
    if not globs:
        return lambda path: False
    search = Searcher(_translated(globs, flags), name="', '".join(written)).search
    return lambda path: bool(path) and search(path) is not None


@lru_cache(maxsize=256)
def _translated(globs: tuple[str, ...], flags: int) -> str:
    """wcmatch would match with Python's engine, which takes years over a dozen stars."""
    regexes: list[str] = []
    for pattern in globs:
        try:
            regexes += glob.translate(pattern, flags=flags, limit=_MOST_EXPANSIONS)[0]
        except PatternLimitException:
            raise PatternError(
                f"the braces of '{pattern}' stand for more than {_MOST_EXPANSIONS:,} patterns"
            ) from None
    return rf"\A(?:{'|'.join(regexes) or '(?!)'})"
