"""Searches with a pattern that a policy or a pull wrote, within a bounded time.

Python's own engine can take for ever over one line, and holds every other thread back meanwhile.
The ``regex`` package reads the same syntax, avoids most of that backtracking, and can be stopped.
"""

import re
import time
from functools import lru_cache
from mmap import mmap
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

from stackqual.domain.errors import PatternError

IGNORECASE, MULTILINE = int(regex.IGNORECASE), int(regex.MULTILINE)
SPARE_SECONDS = 5.0
"""The processor time that a searcher may use beyond what its texts earn it."""
_SECONDS_A_SEARCH, _SECONDS_A_BYTE, _MOST_SECONDS = 1e-3, 2e-6, 600.0
_QUICK_SECONDS = 2e-4
_MOST_PARTS = 200_000
_ESCAPE_OR_LONE_BRACE = re.compile(r"\\N\{[^}]*\}|\\.|\{(?!(?:\d+(?:,\d*)?|,\d*)\})", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[:[a-z]+:\]")

Text = str | bytes | mmap


class Searcher:
    """One pattern, for one piece of work: all of its searches draw on one allowance of time.

    So it must not be kept from one pull to the next. Making one is cheap.
    """

    def __init__(self, pattern: str | bytes, flags: int = 0, *, name: str | None = None) -> None:
        """``name`` is what the user wrote, if that was not this regex."""
        self._pattern, self._name = pattern, name
        self._search = _compiled(pattern, flags).search
        self._left = SPARE_SECONDS

    def search(self, text: Text) -> "regex.Match[Any] | None":
        """Raises ``PatternError`` if it is cut off, since that is neither a match nor none."""
        try:
            # Most end at once. To time them, or to let other threads in, would cost more.
            return self._search(text, concurrent=False, timeout=_QUICK_SECONDS)
        except TimeoutError:
            pass
        self._left = min(self._left, SPARE_SECONDS) + _earned(text)
        timeout = self._left
        while self._left > 0:
            began = time.thread_time()
            try:
                return self._search(text, concurrent=True, timeout=timeout)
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

    def may_match(self, text: Text) -> bool:
        """False only if a brief search shows that nothing matches."""
        try:
            return self._search(text, timeout=_earned(text) / 10) is not None
        except (TimeoutError, MemoryError):
            return True


def check_syntax(pattern: str) -> None:
    """Raises ``ValueError`` unless it is a Python regex that is quick to compile."""
    plain = _POSIX_CLASS.sub("a", pattern).encode()  # Python warns of these, and misreads them.
    try:
        if _parts(_parser.parse(plain)) > _MOST_PARTS:
            raise ValueError(f"repeats more than {_MOST_PARTS:,} times in all; lower its counts")
        re.compile(plain)
        _compiled(pattern.encode(), 0)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from error


def _earned(text: Text) -> float:
    return min(_SECONDS_A_SEARCH + _SECONDS_A_BYTE * len(text), _MOST_SECONDS)


@lru_cache(maxsize=512)
def _compiled(pattern: str | bytes, flags: int) -> "regex.Pattern[Any]":
    """In Python `x{d}` is plain text. The library would take it for a fuzzy match."""
    text = pattern if isinstance(pattern, str) else pattern.decode()
    text = _ESCAPE_OR_LONE_BRACE.sub(lambda found: r"\{" if found[0] == "{" else found[0], text)
    source: Any = text if isinstance(pattern, str) else text.encode()
    return regex.compile(source, flags | regex.VERSION0, cache_pattern=False)


def _parts(node: Any) -> int:
    """The size of a parsed regex with its repeats written out, as the library compiles them."""
    if not isinstance(node, _parser.SubPattern | list | tuple):
        return 0
    if isinstance(node, tuple) and node and str(node[0]).endswith("_REPEAT"):
        least, _, body = node[1]
        return int(least + 1) * _parts(body)
    return max(1, sum(map(_parts, node)))
