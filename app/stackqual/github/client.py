"""GitHub's REST API."""

from collections.abc import Iterator, Mapping
from typing import Any

from stackqual.domain.errors import MachineFaultError
from stackqual.settings import Settings


class GitHubError(MachineFaultError):
    """GitHub did not do as asked."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0) -> None:
        super().__init__(message)
        self.status = status
        """None if no answer came. Then, or after a 5xx, a write may have happened all the same."""
        self.wait = wait
        """Seconds before a rate limit allows another try."""


class GitHub:
    """Paths are relative to ``/repos/OWNER/NAME/``. Any thread may call it."""

    is_app: bool

    def __init__(self, settings: Settings) -> None:
        raise NotImplementedError

    def get(self, repo: str, path: str = "", **query: str | int) -> Any:
        raise NotImplementedError

    def find(self, repo: str, path: str = "", **query: str | int) -> Any:
        """As ``get``, but None for a 404."""
        raise NotImplementedError

    def pages(
        self, repo: str, path: str, key: str | None = None, **query: str | int
    ) -> Iterator[Any]:
        """Each element of a list, page by page. ``key`` names the list within an object."""
        raise NotImplementedError

    def post(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        """Never sent again once GitHub may have acted on it: the caller must look first."""
        raise NotImplementedError

    def patch(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def login(self) -> str:
        """Whose name our comments bear."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
