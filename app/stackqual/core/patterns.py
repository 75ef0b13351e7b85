"""The globs and regexes that a policy or a pull writes: checking them, and matching with them.

In a glob, ``*`` stays inside a folder and ``**`` crosses folders. The ``check_`` functions refuse a
pattern that would silently match nothing, and so switch off whatever it selects.

Every search has a time limit. Python's own engine can take for ever on one line, and blocks all
other threads meanwhile. The ``regex`` package reads the same syntax, avoids most of that
backtracking, and can be stopped.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from mmap import mmap
from re import _parser  # type: ignore[attr-defined]
from typing import Any, TypeVar

import regex
from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from stackqual.core.errors import PatternError

_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.FORCEUNIX
_MOST_EXPANSIONS = 1000
_WILD = re.compile(r"[*?[{\\]")
_COMMON_MISTAKES = {
    r"^!": "cannot leave anything out with !; list what it should match",
    r"[\\\x00-\x1f]|^[A-Za-z]:/": (
        "looks like a Windows path; write it with /, from the top of the repository"
    ),
    r"^\s|\s$|[\xa0\u200b\ufeff]": "has a stray or invisible space; take it out",
    r"""^["'\u2018\u201c].*["'\u2019\u201d]$""": "has quotes inside its quotes; take them out",
    r", ": 'is a list in one string; write ["a", "b"]',
    r"[^/{,*]\*\*|\*\*[^/},*]": "has ** inside a name, where it crosses no folder; write **/*.c",
}
_PATH_MISTAKES = {
    r"\{(tree|base)\}": "has a placeholder; write it from the top of the repository",
    r"(^|/)\.\.(/|$)|^~/": "leaves the repository; write it from the top of the repository",
    r"/\.(/|$)|//": "has // or /. in it; write it without",
}
_BRANCH_MISTAKES = {
    r"^(refs|origin)/|^\.?/|/$| ": 'is not a plain branch name, such as "main" or "release/*"',
    r"\{.*,.*\}": 'has braces; write ["a", "b"]',
}
IGNORECASE, MULTILINE = int(regex.IGNORECASE), int(regex.MULTILINE)
SPARE_SECONDS = 5.0
"""The processor time that a searcher may use beyond the allowance for the size of its texts."""
_SECONDS_A_SEARCH, _SECONDS_A_BYTE, _MOST_SECONDS = 1e-3, 2e-6, 600.0
_QUICK_SECONDS = 2e-4
_MOST_PARTS = 200_000
_ESCAPE_OR_LONE_BRACE = re.compile(r"\\N\{[^}]*\}|\\.|\{(?!(?:\d+(?:,\d*)?|,\d*)\})", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[:[a-z]+:\]")

_Matcher = Callable[[str], bool]
_Text = str | bytes | mmap
_Found = TypeVar("_Found")


class Searcher:
    """Searches with one pattern, for one piece of work.

    All of its searches share one allowance of time, so do not reuse a searcher for another pull.
    Creating one is cheap.
    """

    def __init__(self, pattern: str | bytes, flags: int = 0, *, name: str | None = None) -> None:
        """``name`` is the pattern as the user wrote it, if that differs from this regex."""
        self._pattern, self._name = pattern, name
        self._regex = _compiled(pattern, flags)
        self._search = self._regex.search
        self._left = SPARE_SECONDS

    def search(self, text: _Text) -> "regex.Match[Any] | None":
        """Find the first match.

        A search that runs out of time raises ``PatternError``, because it shows neither a match nor
        the lack of one.
        """
        try:
            # Most searches end at once. Timing them, or releasing the GIL, would cost more.
            return self._search(text, concurrent=False, timeout=_QUICK_SECONDS)
        except TimeoutError:
            return self._within_allowance(self._search, text)

    def mark(self, text: bytes, marks: bytearray) -> None:
        """Set to 1 each byte of ``marks`` at whose position ``text`` has a match."""

        def mark_all(text: bytes, **limits: Any) -> None:
            for found in self._regex.finditer(text, **limits):
                start, end = found.span()
                marks[start:end] = b"\1" * (end - start)

        try:
            mark_all(text, concurrent=False, timeout=_QUICK_SECONDS)
        except TimeoutError:
            self._within_allowance(mark_all, text)

    @property
    def groups(self) -> int:
        return self._regex.groups

    def captures(self, text: bytes) -> list[tuple[int, bytes]]:
        """The offset and the first group of every match."""

        def find_all(text: bytes, **limits: Any) -> list[tuple[int, bytes]]:
            return [(m.start(), m[1] or b"") for m in self._regex.finditer(text, **limits)]

        return self._within_allowance(find_all, text)

    def _within_allowance(self, search: Callable[..., _Found], text: _Text) -> _Found:
        self._left = min(self._left, SPARE_SECONDS) + _seconds_for(text)
        timeout = self._left
        while self._left > 0:
            began = time.thread_time()
            try:
                return search(text, concurrent=True, timeout=timeout)
            except TimeoutError:
                timeout *= 2  # The library's clock counts the time of all threads.
            except MemoryError:
                break
            finally:
                self._left -= time.thread_time() - began
        pattern = self._pattern if isinstance(self._pattern, str) else self._pattern.decode()
        raise PatternError(
            f"the search for '{self._name or pattern}' in {len(text):,} bytes of text took too "
            "long, and was cut off"
        )

    def may_match(self, text: _Text) -> bool:
        """Return false only if a brief search proves that nothing matches."""
        try:
            return self._search(text, timeout=_seconds_for(text) / 10) is not None
        except (TimeoutError, MemoryError):
            return True


def path_matcher(patterns: tuple[str, ...]) -> _Matcher:
    """Match repository paths. A pattern that names a folder matches everything under it."""
    names, folders, wild = _split_plain_names(patterns)
    matches = _matcher(wild, _FLAGS | glob.DOTGLOB, patterns)
    return lambda path: path in names or path.startswith(folders) or matches(path)


def item_matcher(pattern: str) -> _Matcher:
    """Match corpus items. A hidden file must be named, so that a ``.gitkeep`` is not evidence."""
    return _matcher((pattern.removeprefix("./"),), _FLAGS, [pattern])


def branch_matcher(patterns: Iterable[str]) -> _Matcher:
    """Match branch names, in which braces are plain text."""
    patterns = tuple(patterns)
    return _matcher(patterns, glob.GLOBSTAR | glob.FORCEUNIX, patterns)


def check_paths(patterns: tuple[str, ...]) -> tuple[str, ...]:
    _refuse(patterns, _COMMON_MISTAKES | _PATH_MISTAKES)
    try:
        for pattern in patterns:
            if "{" in pattern:
                _translated((pattern,), _FLAGS)
    except PatternError as error:
        raise ValueError(f"cannot be used, since {error}; write * in their place") from error
    return patterns


def check_path(pattern: str) -> str:
    return check_paths((pattern,))[0]


def check_branches(patterns: tuple[str, ...]) -> tuple[str, ...]:
    _refuse(patterns, _COMMON_MISTAKES | _BRANCH_MISTAKES)
    return patterns


def check_regex(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"contains a backspace; write it in single quotes, as in 'nop\b'")
    _check_syntax(pattern)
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


def _check_syntax(pattern: str) -> None:
    """Raise ``ValueError`` unless the pattern is a Python regex that is quick to compile."""
    # Python's parser warns about POSIX classes and misreads them, so they are masked.
    plain = _POSIX_CLASS.sub("a", pattern).encode()
    try:
        if _compiled_size(_parser.parse(plain)) > _MOST_PARTS:
            raise ValueError(f"repeats more than {_MOST_PARTS:,} times in all; lower its counts")
        re.compile(plain)
        _compiled(pattern.encode(), 0)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from error


@lru_cache(maxsize=256)
def _split_plain_names(
    patterns: tuple[str, ...],
) -> tuple[frozenset[str], tuple[str, ...], tuple[str, ...]]:
    """Split patterns into plain names, the same names as folder prefixes, and real globs.

    Plain names are matched without a regex, which would be slow to compile.
    """
    bare = [re.sub(r"^\.(/|$)", "", pattern).strip("/") or "**" for pattern in patterns]
    names = frozenset(name for name in bare if not _WILD.search(name))
    wild = [form for p in bare if p not in names for form in (p, f"{p}/**")]
    return names, tuple(f"{name}/" for name in names), tuple(wild)


def _matcher(globs: tuple[str, ...], flags: int, written: Iterable[str]) -> _Matcher:
    if not globs:
        return lambda path: False
    search = Searcher(_translated(globs, flags), name="', '".join(written)).search
    return lambda path: bool(path) and search(path) is not None


@lru_cache(maxsize=256)
def _translated(globs: tuple[str, ...], flags: int) -> str:
    """Translate the globs into one regex.

    wcmatch's own matching uses Python's engine, which can take years on a glob with a dozen stars.
    """
    regexes: list[str] = []
    for pattern in globs:
        try:
            regexes += glob.translate(pattern, flags=flags, limit=_MOST_EXPANSIONS)[0]
        except PatternLimitException:
            raise PatternError(
                f"the braces of '{pattern}' stand for more than {_MOST_EXPANSIONS:,} patterns"
            ) from None
    return rf"\A(?:{'|'.join(regexes) or '(?!)'})"


def _seconds_for(text: _Text) -> float:
    return min(_SECONDS_A_SEARCH + _SECONDS_A_BYTE * len(text), _MOST_SECONDS)


@lru_cache(maxsize=512)
def _compiled(pattern: str | bytes, flags: int) -> "regex.Pattern[Any]":
    """Compile with lone braces escaped.

    To Python `x{d}` is plain text, but the ``regex`` package would read it as a fuzzy match.
    """
    text = pattern if isinstance(pattern, str) else pattern.decode()
    text = _ESCAPE_OR_LONE_BRACE.sub(lambda found: r"\{" if found[0] == "{" else found[0], text)
    source: Any = text if isinstance(pattern, str) else text.encode()
    return regex.compile(source, flags | regex.VERSION0, cache_pattern=False)


def _compiled_size(node: Any) -> int:
    """The size of a parsed regex with its repeats written out, as the library compiles them."""
    if not isinstance(node, _parser.SubPattern | list | tuple):
        return 0
    if isinstance(node, tuple) and node and str(node[0]).endswith("_REPEAT"):
        least, _, body = node[1]
        return int(least + 1) * _compiled_size(body)
    return max(1, sum(map(_compiled_size, node)))
