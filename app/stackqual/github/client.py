"""GitHub's REST API."""

import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from stackqual.github.addresses import api_url, web_url
from stackqual.github.cache import Cache, Page
from stackqual.github.credentials import App, PlainToken, read_credentials
from stackqual.github.errors import GitHubError
from stackqual.github.limits import Clock
from stackqual.github.transport import Transport, decoded
from stackqual.settings import Settings

__all__ = ["GitHub", "GitHubError"]

PER_PAGE = 100


class GitHub:
    """Paths are relative to ``/repos/OWNER/NAME/``. Any thread may call it."""

    def __init__(self, settings: Settings, clock: Clock = time) -> None:
        self.web_url, self.api_url = web_url(settings), api_url(settings)
        secret = read_credentials(settings)
        self._transport = Transport(self.api_url, clock)
        self._credentials = (
            PlainToken(secret, self._transport)
            if isinstance(secret, str)
            else App(secret, self._transport)
        )
        self.app = self._credentials if isinstance(self._credentials, App) else None
        self.is_app = self.app is not None
        self._cache = Cache()
        self._login: str | None = None

    def get(self, repo: str, path: str = "", **query: str | int) -> Any:
        return decoded(self._read(repo, self._url(repo, path, query)).content)

    def find(self, repo: str, path: str = "", **query: str | int) -> Any:
        """As ``get``, but None for a 404."""
        try:
            return self.get(repo, path, **query)
        except GitHubError as error:
            if error.status == 404:
                return None
            raise

    def pages(
        self, repo: str, path: str, key: str | None = None, **query: str | int
    ) -> Iterator[Any]:
        """Each element of a list, page by page. ``key`` names the list within an object."""
        query = {"per_page": PER_PAGE} | query
        url: str | None = self._url(repo, path, query)
        seen = set()
        while url:
            if url in seen:
                raise GitHubError(f"GitHub's pages of {path} lead in a circle.")
            seen.add(url)
            page = self._read(repo, url)
            found = decoded(page.content)
            elements = found.get(key) if key and isinstance(found, dict) else found
            if not isinstance(elements, list):
                raise GitHubError(f"GitHub's answer for {path} is not a list.")
            if not page.next and len(elements) >= min(int(query["per_page"]), PER_PAGE):
                # A full last page keeps its ETag when another page comes to follow it.
                self._cache.forget(url)
            yield from elements
            url = page.next

    def post(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        """Never sent again once GitHub may have acted on it: the caller must look first."""
        return decoded(self._send("POST", repo, self._url(repo, path), body).content or b"null")

    def patch(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        return decoded(self._send("PATCH", repo, self._url(repo, path), body).content or b"null")

    def login(self) -> str:
        """Whose name our comments bear."""
        if self._login is None:
            self._login = f"{self.app.get('/app')['slug']}[bot]" if self.app else self.user()[0]
        return self._login

    def user(self) -> tuple[str, list[str] | None]:
        """A plain token's owner, and its scopes. A fine-grained token tells none."""
        answer = self._send("GET", "", f"{self.api_url}/user")
        scopes = answer.headers.get("x-oauth-scopes")
        listed = None if scopes is None else scopes.replace(",", " ").split()
        return decoded(answer.content)["login"], listed

    def token(self, repo: str, refused: str | None = None) -> str:
        """A current token for git. An App replaces one that was ``refused``."""
        return self._credentials.grant(repo, refused).token

    def close(self) -> None:
        self._transport.close()

    def _url(self, repo: str, path: str, query: Mapping[str, str | int] | None = None) -> str:
        # A branch's name may hold a "#". What the caller has already escaped is left alone.
        within = quote(f"{repo}/{path}" if path else repo, safe="/%")
        return f"{self.api_url}/repos/{within}" + (f"?{urlencode(query)}" if query else "")

    def _read(self, repo: str, url: str) -> Page:
        kept = self._cache.get(url)
        answer = self._send("GET", repo, url, etag=kept.etag if kept else None)
        if kept and answer.status_code == 304:
            return kept
        page = Page(
            answer.content, answer.headers.get("etag"), answer.links.get("next", {}).get("url")
        )
        self._cache.put(url, page)
        return page

    def _send(
        self,
        method: str,
        repo: str,
        url: str,
        body: Mapping[str, Any] | None = None,
        etag: str | None = None,
    ) -> httpx.Response:
        refused = None
        while True:
            grant = self._credentials.grant(repo, refused)
            try:
                return self._transport.send(
                    method,
                    url,
                    grant.token,
                    grant.limits,
                    body,
                    etag=etag,
                    repeatable=method != "POST",
                )
            except GitHubError as error:
                if error.status != 401 or refused or not self.is_app:
                    raise
                refused = grant.token
