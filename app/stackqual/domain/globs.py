"""Path patterns: ``*`` stays inside a folder and ``**`` crosses folders."""

import re
from collections.abc import Callable
from functools import lru_cache

from wcmatch import glob

_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.FORCEUNIX


@lru_cache(maxsize=256)
def path_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Match repository paths. A pattern that names a folder takes in all that is under it."""
    bare = [re.sub(r"^\.(/|$)", "", pattern).strip("/") or "**" for pattern in patterns]
    return glob.compile([*bare, *(f"{p}/**" for p in bare)], flags=_FLAGS | glob.DOTGLOB).match


def item_matcher(pattern: str) -> Callable[[str], bool]:
    """Match corpus items. Hidden files need naming, so that a ``.gitkeep`` is no evidence."""
    return glob.compile(pattern.removeprefix("./"), flags=_FLAGS).match
