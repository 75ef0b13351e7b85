"""One request to the API: time-outs, redirects, rate limits and the retries that are safe."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from stackqual.github.addresses import origin
from stackqual.github.errors import GitHubError
from stackqual.github.limits import Clock, Limits

TIMEOUT = httpx.Timeout(30, connect=10)
PAUSES = (0.25, 1.0)
"""Seconds before the second and the third try. Longer outages are the caller's to wait out."""
LONGEST_SLEEP = 2.0
_MOST_REDIRECTS = 3
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": "stackqual",
    "X-GitHub-Api-Version": "2022-11-28",  # The next one drops merge_commit_sha.
}


class Transport:
    def __init__(self, api_url: str, clock: Clock) -> None:
        self.api_url = api_url
        self.clock = clock
        self._http = httpx.Client(headers=_HEADERS, timeout=TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        url: str,
        token: str,
        limits: Limits,
        body: Mapping[str, Any] | None = None,
        *,
        etag: str | None = None,
        repeatable: bool = True,
    ) -> httpx.Response:
        """The answer, if it is a success or a 304. Anything else is a ``GitHubError``."""
        headers = {"Authorization": f"Bearer {token}"} | ({"If-None-Match": etag} if etag else {})
        content = None
        if body is not None:
            # Escaped to ASCII, so that a lone surrogate in a gate's output can be sent.
            content, headers["Content-Type"] = json.dumps(body), "application/json"
        path = url.removeprefix(self.api_url).partition("?")[0]
        pauses = iter(PAUSES)
        while True:
            self._await_turn(limits, method, path)
            try:
                answer = self._follow(method, url, headers, content)
            except (httpx.HTTPError, httpx.InvalidURL) as cause:
                said = str(cause).replace(token, "***").rstrip(".") or type(cause).__name__
                error = GitHubError(f"{self.api_url} did not answer {method} {path}: {said}.")
                again = repeatable or isinstance(cause, _NEVER_SENT)
            else:
                status = answer.status_code
                is_good = answer.is_success or (status == 304 and etag is not None)
                said = "" if is_good else _message(answer, token)
                wait = limits.observe(status, answer.headers, said)
                if is_good:
                    return answer
                message = f"GitHub answered {status} to {method} {path}: {said}."
                error = GitHubError(message, status, wait)
                again = wait <= LONGEST_SLEEP if wait else repeatable and status >= 500
            if not again or (pause := next(pauses, None)) is None:
                raise error
            self.clock.sleep(pause)

    def _await_turn(self, limits: Limits, method: str, path: str) -> None:
        while wait := limits.admit(method, path):
            if wait > LONGEST_SLEEP:
                message = f"GitHub's rate limit allows {method} {path} in {math.ceil(wait)} s."
                raise GitHubError(message, 429, wait)
            self.clock.sleep(wait + 0.001)

    def _follow(
        self, method: str, url: str, headers: Mapping[str, str], content: str | None
    ) -> httpx.Response:
        """httpx would turn a redirected POST into a GET, whose success would hide a lost write."""
        for _ in range(_MOST_REDIRECTS + 1):
            if origin(url) != origin(self.api_url):
                raise GitHubError(
                    f"{self.api_url} pointed to {origin(url) or 'another address'}, which is not "
                    "given the credentials; check STACKQUAL_GITHUB_API_URL."
                )
            answer = self._http.request(method, url, headers=headers, content=content)
            if answer.status_code == 303 or not answer.has_redirect_location:
                break
            url = str(answer.url.join(answer.headers["location"]))
        return answer


def decoded(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise GitHubError(
            "GitHub's answer is not JSON; check STACKQUAL_GITHUB_URL and any proxy."
        ) from error


def _message(answer: httpx.Response, token: str) -> str:
    said = answer.reason_phrase
    with suppress(GitHubError, KeyError, TypeError):
        fields = decoded(answer.content)
        said = str(fields["message"]).rstrip(".")
        said += f" {json.dumps(fields['errors'])}"
    if needed := answer.status_code == 403 and answer.headers.get("x-accepted-github-permissions"):
        said += f" (it takes {needed})"
    return " ".join(said.replace(token, "***").split())[:300]
