"""How a worker that shares no disk with the service gets its trees."""

from collections.abc import Generator
from functools import partial

import httpx

from stackqual.domain.errors import MachineFaultError, OutageError, StackqualError
from stackqual.domain.pulls import check_repo_name
from stackqual.git.mirror import Mirror
from stackqual.git.packs import PACK_TYPE, PackRequest
from stackqual.git.program import without_credentials
from stackqual.git.worker_mirror import WorkerMirror
from stackqual.settings import Settings

_TIMEOUT = httpx.Timeout(120, connect=10)


class Uplink:
    def __init__(self, settings: Settings) -> None:
        if not (settings.url and settings.token):
            raise StackqualError("A worker needs STACKQUAL_URL and STACKQUAL_TOKEN.")
        self._url, self._token = without_credentials(settings.url).rstrip("/"), settings.token
        if not _is_address(self._url):
            raise StackqualError(
                f"STACKQUAL_URL cannot be {self._url!r}; write it as https://stackqual.example.com."
            )
        # Apart from the service's mirrors, should the two ever be given one home.
        self._root = settings.home / "fetched"

    def mirror(self, repo: str) -> Mirror:
        path = self._root / f"{check_repo_name(repo).lower()}.git"
        return WorkerMirror(path, partial(self._download, repo))

    def _download(self, repo: str, request: PackRequest) -> Generator[bytes]:
        try:
            with httpx.stream(
                "POST",
                f"{self._url}/{repo}.git/trees",
                json=request.model_dump(),
                auth=("worker", self._token.get_secret_value().strip()),
                timeout=_TIMEOUT,
            ) as response:
                if response.headers.get("content-type") != PACK_TYPE:
                    raise self._refusal(response)
                yield from response.iter_bytes()
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise OutageError(f"the service at {self._url} cannot be reached: {cause}") from error

    def _refusal(self, response: httpx.Response) -> MachineFaultError:
        said = f"the service at {self._url} answered {response.status_code} to a worker's fetch"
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
