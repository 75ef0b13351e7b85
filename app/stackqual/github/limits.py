"""GitHub's rate limits, as one token or one installation meets them."""

import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Protocol

POSTS_A_MINUTE = 80
COMMENTS_AN_HOUR = 500
_FIRST_BACK_OFF = 60.0
_LONGEST_WAIT = 3600.0


class Clock(Protocol):
    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class Limits:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._closed_until = 0.0
        self._back_off = _FIRST_BACK_OFF
        self._posts: deque[float] = deque(maxlen=POSTS_A_MINUTE)
        self._comments: deque[float] = deque(maxlen=COMMENTS_AN_HOUR)

    def admit(self, method: str, path: str) -> float:
        """Count the request and return 0, or return the seconds that it must wait."""
        windows = [(self._posts, 60)] if method == "POST" else []
        if windows and "/issues/" in path:
            windows.append((self._comments, 3600))
        with self._lock:
            now = self._clock.time()
            full = [sent[0] + span for sent, span in windows if len(sent) == sent.maxlen]
            wait = max([self._closed_until, *full]) - now
            if wait > 0:
                return wait
            for sent, _ in windows:
                sent.append(now)
            return 0

    def observe(self, status: int, headers: Mapping[str, str], message: str) -> float:
        """Learn from an answer. If a limit refused the request, return the seconds to wait."""
        with self._lock:
            now = self._clock.time()
            wait = _seconds(headers.get("retry-after")) if status >= 400 else None
            if wait is None and headers.get("x-ratelimit-remaining") == "0":
                reset = _seconds(headers.get("x-ratelimit-reset"))
                wait = None if reset is None else reset - time_at_github(headers, now)
            refused = status == 429 or (
                status == 403 and (wait is not None or "rate limit" in message.lower())
            )
            if refused and wait is None:
                wait, self._back_off = self._back_off, min(2 * self._back_off, _LONGEST_WAIT)
            elif status < 400:
                self._back_off = _FIRST_BACK_OFF
            if wait is None:
                return 0
            wait = min(max(wait, 1), _LONGEST_WAIT)
            self._closed_until = max(self._closed_until, now + wait)
            return wait if refused else 0


def time_at_github(headers: Mapping[str, str], default: float) -> float:
    """GitHub states times by its own clock, and this machine's may differ."""
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("date", "")).timestamp()
    return default


def _seconds(text: str | None) -> float | None:
    return float(text) if text and text.isdecimal() and len(text) < 20 else None
