"""Sends one request to GitHub's API, with time-outs, redirects, rate limits and safe retries."""

import json
import math
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

import httpx

from stackqual.core.errors import GitHubError
from stackqual.settings import origin

_POSTS_A_MINUTE = 80
_COMMENTS_AN_HOUR = 500
_FIRST_BACK_OFF = 60.0
_LONGEST_WAIT = 3600.0
_TIMEOUT = httpx.Timeout(30, connect=10)
_PAUSES = (0.25, 1.0)
"""The seconds before the second and the third attempt. The caller handles longer outages."""
_LONGEST_SLEEP = 2.0
"""If a rate limit lasts longer than this many seconds, the request fails without waiting."""
_MOST_REDIRECTS = 3
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": "stackqual",
    "X-GitHub-Api-Version": "2022-11-28",  # The next version drops merge_commit_sha.
}


class Clock(Protocol):
    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class RateLimits:
    """Tracks GitHub's rate limits for one token or one installation."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._blocked_until = 0.0
        self._back_off = _FIRST_BACK_OFF
        self._posts: deque[float] = deque(maxlen=_POSTS_A_MINUTE)
        self._comments: deque[float] = deque(maxlen=_COMMENTS_AN_HOUR)

    def admit(self, method: str, path: str) -> float:
        """Counts the request and returns 0, or returns the seconds that it must wait."""
        windows = [(self._posts, 60)] if method == "POST" else []
        if windows and "/issues/" in path:
            windows.append((self._comments, 3600))
        with self._lock:
            now = self._clock.time()
            full = [sent[0] + span for sent, span in windows if len(sent) == sent.maxlen]
            wait = max([self._blocked_until, *full]) - now
            if wait > 0:
                return wait
            for sent, _ in windows:
                sent.append(now)
            return 0

    def observe(self, status: int, headers: Mapping[str, str], message: str) -> float:
        """Updates the limits from a response. Returns the seconds to wait if a limit refused it."""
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
            self._blocked_until = max(self._blocked_until, now + wait)
            return wait if refused else 0


class Transport:
    def __init__(self, api_url: str, clock: Clock) -> None:
        self.api_url = api_url
        self.clock = clock
        self._http = httpx.Client(headers=_HEADERS, timeout=_TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        url: str,
        token: str,
        limits: RateLimits,
        body: Mapping[str, Any] | None = None,
        *,
        etag: str | None = None,
        repeatable: bool = True,
    ) -> httpx.Response:
        """Returns the response if it is a success or a 304, and otherwise raises GitHubError.

        A request that is not ``repeatable`` is retried only if GitHub cannot have acted on it.
        """
        headers = {"Authorization": f"Bearer {token}"} | ({"If-None-Match": etag} if etag else {})
        content = None
        if body is not None:
            # Escaped to ASCII, so that a lone surrogate in a gate's output can be sent.
            content, headers["Content-Type"] = json.dumps(body), "application/json"
        path = url.removeprefix(self.api_url).partition("?")[0]
        pauses = iter(_PAUSES)
        while True:
            self._wait_for_limits(limits, method, path)
            try:
                response = self._follow_redirects(method, url, headers, content)
            except (httpx.HTTPError, httpx.InvalidURL) as cause:
                detail = str(cause).replace(token, "***").rstrip(".") or type(cause).__name__
                error = GitHubError(f"{self.api_url} did not answer {method} {path}: {detail}.")
                may_retry = repeatable or isinstance(cause, _NEVER_SENT)
            else:
                status = response.status_code
                succeeded = response.is_success or (status == 304 and etag is not None)
                detail = "" if succeeded else _error_detail(response, token)
                wait = limits.observe(status, response.headers, detail)
                if succeeded:
                    return response
                message = f"GitHub answered {status} to {method} {path}: {detail}."
                error = GitHubError(message, status, wait)
                may_retry = wait <= _LONGEST_SLEEP if wait else repeatable and status >= 500
            if not may_retry or (pause := next(pauses, None)) is None:
                raise error
            self.clock.sleep(pause)

    def _wait_for_limits(self, limits: RateLimits, method: str, path: str) -> None:
        while wait := limits.admit(method, path):
            if wait > _LONGEST_SLEEP:
                message = f"GitHub's rate limit allows {method} {path} in {math.ceil(wait)} s."
                raise GitHubError(message, 429, wait)
            self.clock.sleep(wait + 0.001)

    def _follow_redirects(
        self, method: str, url: str, headers: Mapping[str, str], content: str | None
    ) -> httpx.Response:
        """Follows redirects without changing the method or leaving the API's host.

        httpx would turn a redirected POST into a GET, whose success would hide the lost write.
        """
        for _ in range(_MOST_REDIRECTS + 1):
            if origin(url) != origin(self.api_url):
                raise GitHubError(
                    f"{self.api_url} pointed to {origin(url) or 'another address'}, which is not "
                    "given the credentials; check STACKQUAL_GITHUB_API_URL."
                )
            response = self._http.request(method, url, headers=headers, content=content)
            if response.status_code == 303 or not response.has_redirect_location:
                break
            url = str(response.url.join(response.headers["location"]))
        return response


def time_at_github(headers: Mapping[str, str], default: float) -> float:
    """Returns the time by GitHub's clock, which may differ from this machine's."""
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("date", "")).timestamp()
    return default


def decoded(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise GitHubError(
            "GitHub's answer is not JSON; check STACKQUAL_GITHUB_URL and any proxy."
        ) from error


def _seconds(text: str | None) -> float | None:
    return float(text) if text and text.isdecimal() and len(text) < 20 else None


def _error_detail(response: httpx.Response, token: str) -> str:
    detail = response.reason_phrase
    with suppress(GitHubError, KeyError, TypeError):
        fields = decoded(response.content)
        detail = str(fields["message"]).rstrip(".")
        detail += f" {json.dumps(fields['errors'])}"
    if needed := response.status_code == 403 and response.headers.get(
        "x-accepted-github-permissions"
    ):
        detail += f" (it needs {needed})"
    return " ".join(detail.replace(token, "***").split())[:300]
