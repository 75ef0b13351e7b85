"""A client of the service's API. It talks to one origin and follows no redirect."""

import os
import re
import time
from contextlib import suppress
from typing import Self, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from stackqual.cli.terminal import say
from stackqual.domain.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.github.addresses import origin
from stackqual.services.security.exposure import host_of, is_loopback

Model = TypeVar("Model", bound=BaseModel)
_GRACE_SECONDS = 30
"""For an answer, beyond the time that the service was asked to wait."""
_PAUSE_SECONDS = 1


class ConflictError(MachineFaultError):
    """The service knows another head."""


class _UnavailableError(MachineFaultError):
    """Asking again may help."""


class Remote:
    def __init__(self, url: str, *, with_token: bool, deadline: float) -> None:
        """Until ``deadline``, a service that does not answer is asked again."""
        if (found := origin(url)) is None or not re.fullmatch(r"[^\s?#\x00-\x1f\x7f]+", url):
            # The value is not shown, since it may hold a password.
            raise StackqualError(
                "--url or STACKQUAL_URL must be an address such as https://stackqual.example.com, "
                "with no user name."
            )
        self.url, self._deadline = found + urlsplit(url).path.rstrip("/"), deadline
        token = os.environ.get("STACKQUAL_TOKEN", "").strip() if with_token else ""
        if not re.fullmatch(r"[!-~]*", token):
            raise StackqualError("STACKQUAL_TOKEN is not a token from `stackqual token create`.")
        self.has_token = bool(token)
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                trust_env=not is_loopback(host_of(url)),  # A proxy cannot reach it.
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise StackqualError(f"{self.url} is not an address: {error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def pause(self) -> None:
        time.sleep(min(_PAUSE_SECONDS, self.seconds_left))

    def read(self, model: type[Model], path: str, wait: float = 0, **query: object) -> Model:
        try:
            return model.model_validate_json(self.get(path, wait, **query))
        except ValidationError as error:
            message = f"{self.url} does not answer as this version of stackqual would."
            raise MachineFaultError(message) from error

    def get(self, path: str, wait: float = 0, **query: object) -> bytes:
        told = False
        while True:
            try:
                return self._ask(path, min(wait, self.seconds_left), query)
            except _UnavailableError as error:
                if not self.seconds_left:
                    raise
                if not told:
                    say(f"{error} Trying again until the time is up.")
                told = True
                self.pause()

    def _ask(self, path: str, wait: float, query: dict[str, object]) -> bytes:
        given = query | {"wait": round(wait, 3) or None}
        params = {name: str(value) for name, value in given.items() if value is not None}
        try:
            timeout = httpx.Timeout(wait + _GRACE_SECONDS, connect=10)
            answer = self._http.get(path, params=params, timeout=timeout)
        except httpx.HTTPError as error:
            cause = re.sub(r"^\[Errno -?\d+\] |\.$", "", str(error)) or "no answer in time"
            raise _UnavailableError(f"{self.url} cannot be reached: {cause}.") from error
        if answer.status_code == 200:
            return answer.content
        raise self._refusal(answer)

    def _refusal(self, answer: httpx.Response) -> Exception:
        status, said = answer.status_code, None
        with suppress(ValueError, LookupError, TypeError):
            said = str(answer.json()["error"]["message"])
        if status >= 500 or status == 429:
            return _UnavailableError(f"{self.url} answers {status}{f': {said}' if said else '.'}")
        if answer.is_redirect:
            elsewhere = answer.headers.get("location", "another address").partition("?")[0]
            return StackqualError(f"{self.url} redirects to {elsewhere}; set --url to the service.")
        if said is None:
            return StackqualError(f"{self.url} answers {status}, and not as stackqual would.")
        if status == 401:
            return StackqualError(f"{self.url} refuses STACKQUAL_TOKEN. {said}")
        return {404: NotFoundError, 409: ConflictError}.get(status, StackqualError)(said)
