"""A worker's HTTP client for the service, which admits the worker and sends it git trees."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import TypeVar

import httpx
from pydantic import ValidationError

from stackqual.admin import deployment
from stackqual.admin.deployment import ADMISSION_PATH, Admission
from stackqual.core.errors import MachineFaultError, OutageError, StackqualError
from stackqual.core.pulls import check_repo_name
from stackqual.core.records import Record
from stackqual.git.mirror import Mirror
from stackqual.git.program import without_credentials
from stackqual.git.transfer import PACK_TYPE, PackRequest, WorkerMirror
from stackqual.settings import Settings

_TIMEOUT = httpx.Timeout(120, connect=10)
_ADMISSION_SECONDS = 5
R = TypeVar("R", bound=Record)


class ServiceClient:
    def __init__(self, settings: Settings) -> None:
        if not (settings.url and settings.token):
            raise StackqualError("A worker needs STACKQUAL_URL and STACKQUAL_TOKEN.")
        self._url = without_credentials(settings.url).rstrip("/")
        self._token = settings.token.get_secret_value().strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise StackqualError("STACKQUAL_TOKEN contains characters that no token has.")
        if not _is_http_url(self._url):
            raise StackqualError(
                f"STACKQUAL_URL cannot be {self._url!r}; write it as https://stackqual.example.com."
            )
        # This is separate from the service's mirrors, in case both use the same home folder.
        self._root = settings.home / "fetched"

    def admission(self) -> Admission:
        """Asks whether this worker may join. It needs a valid token and the service's version."""
        admitted = self._get(ADMISSION_PATH, Admission)
        if (service_version := admitted.version) != (own_version := version("stackqual")):
            raise StackqualError(
                f"This worker is stackqual {own_version} and the service is {service_version}; "
                "install the service's version here."
            )
        return admitted

    def stores(self, blob: str) -> deployment.Stores:
        """Asks about the service's database and blob store, to compare them with this worker's."""
        return self._get(f"{deployment.STORES_PATH}?blob={blob}", deployment.Stores)

    def mirror(self, repo: str) -> Mirror:
        """Returns a local mirror that downloads trees from the service as they are needed."""
        path = self._root / f"{check_repo_name(repo).lower()}.git"
        return WorkerMirror(path, partial(self._download, repo))

    def _get(self, path: str, record_type: type[R]) -> R:
        headers = {"Authorization": f"Bearer {self._token}"}
        with self._outage_if_unreachable():
            response = httpx.get(self._url + path, headers=headers, timeout=_ADMISSION_SECONDS)
        if response.status_code in (401, 403):
            cause = (
                "is not known there, or was revoked"
                if response.status_code == 401
                else "has another role"
            )
            raise StackqualError(
                f"The service refuses STACKQUAL_TOKEN, which {cause}; "
                "`stackqual token create NAME --role worker` creates a worker's token."
            )
        try:
            return record_type.model_validate_json(response.content)
        except ValidationError:
            raise self._error_for(response) from None

    def _download(self, repo: str, request: PackRequest) -> Generator[bytes]:
        url, auth = f"{self._url}/{repo}.git/trees", ("worker", self._token)
        with (
            self._outage_if_unreachable(),
            httpx.stream(
                "POST", url, json=request.model_dump(), auth=auth, timeout=_TIMEOUT
            ) as response,
        ):
            if response.headers.get("content-type") != PACK_TYPE:
                raise self._error_for(response)
            yield from response.iter_bytes()

    @contextmanager
    def _outage_if_unreachable(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise OutageError(f"the service at {self._url} cannot be reached: {cause}") from error

    def _error_for(self, response: httpx.Response) -> MachineFaultError:
        """Describes an unexpected response, as an outage if a retry might succeed."""
        message = f"the service at {self._url} answered {response.status_code} to a worker"
        if response.is_server_error or response.status_code in (408, 429):
            return OutageError(message)
        if response.headers.get("content-type", "").startswith("text/plain"):
            return MachineFaultError(
                f"{message}: {response.read()[:300].decode(errors='replace')}".strip()
            )
        return MachineFaultError(f"{message}; check STACKQUAL_URL")


def _is_http_url(url: str) -> bool:
    try:
        return (parsed := httpx.URL(url)).scheme in ("http", "https") and bool(parsed.host)
    except httpx.InvalidURL:
        return False
