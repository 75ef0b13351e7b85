"""What a worker asks of the service: whether it may join, and its trees."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import TypeVar

import httpx
from pydantic import ValidationError

from stackqual.domain.admission import PATH, Admission
from stackqual.domain.errors import MachineFaultError, OutageError, StackqualError
from stackqual.domain.pulls import check_repo_name
from stackqual.domain.records import Record
from stackqual.git.mirror import Mirror
from stackqual.git.packs import PACK_TYPE, PackRequest
from stackqual.git.program import without_credentials
from stackqual.git.worker_mirror import WorkerMirror
from stackqual.services.fleet import joining
from stackqual.settings import Settings

_TIMEOUT = httpx.Timeout(120, connect=10)
_ADMISSION_SECONDS = 5
R = TypeVar("R", bound=Record)


class Uplink:
    def __init__(self, settings: Settings) -> None:
        if not (settings.url and settings.token):
            raise StackqualError("A worker needs STACKQUAL_URL and STACKQUAL_TOKEN.")
        self._url = without_credentials(settings.url).rstrip("/")
        self._secret = settings.token.get_secret_value().strip()
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise StackqualError("STACKQUAL_TOKEN holds characters that no token has.")
        if not _is_address(self._url):
            raise StackqualError(
                f"STACKQUAL_URL cannot be {self._url!r}; write it as https://stackqual.example.com."
            )
        # Apart from the service's mirrors, should the two ever be given one home.
        self._root = settings.home / "fetched"

    def admission(self) -> Admission:
        admitted = self._ask(PATH, Admission)
        if (theirs := admitted.version) != (mine := version("stackqual")):
            raise StackqualError(
                f"This worker is stackqual {mine} and the service is {theirs}; install that here."
            )
        return admitted

    def stores(self, blob: str) -> joining.Stores:
        return self._ask(f"{joining.PATH}?blob={blob}", joining.Stores)

    def mirror(self, repo: str) -> Mirror:
        path = self._root / f"{check_repo_name(repo).lower()}.git"
        return WorkerMirror(path, partial(self._download, repo))

    def _ask(self, path: str, answer: type[R]) -> R:
        headers = {"Authorization": f"Bearer {self._secret}"}
        with self._reaching():
            response = httpx.get(self._url + path, headers=headers, timeout=_ADMISSION_SECONDS)
        if response.status_code in (401, 403):
            what = (
                "is not known there, or was revoked"
                if response.status_code == 401
                else "has another role"
            )
            raise StackqualError(
                f"The service refuses STACKQUAL_TOKEN, which {what}; "
                "`stackqual token create NAME --role worker` makes a worker's."
            )
        try:
            return answer.model_validate_json(response.content)
        except ValidationError:
            raise self._refusal(response) from None

    def _download(self, repo: str, request: PackRequest) -> Generator[bytes]:
        url, auth = f"{self._url}/{repo}.git/trees", ("worker", self._secret)
        with (
            self._reaching(),
            httpx.stream(
                "POST", url, json=request.model_dump(), auth=auth, timeout=_TIMEOUT
            ) as response,
        ):
            if response.headers.get("content-type") != PACK_TYPE:
                raise self._refusal(response)
            yield from response.iter_bytes()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise OutageError(f"the service at {self._url} cannot be reached: {cause}") from error

    def _refusal(self, response: httpx.Response) -> MachineFaultError:
        said = f"the service at {self._url} answered {response.status_code} to a worker"
        if response.is_server_error or response.status_code in (408, 429):
            return OutageError(said)
        if response.headers.get("content-type", "").startswith("text/plain"):
            return MachineFaultError(
                f"{said}: {response.read()[:300].decode(errors='replace')}".strip()
            )
        return MachineFaultError(f"{said}; check STACKQUAL_URL")


def _is_address(url: str) -> bool:
    try:
        return (parsed := httpx.URL(url)).scheme in ("http", "https") and bool(parsed.host)
    except httpx.InvalidURL:
        return False
