"""The client for GitHub's REST API, and its ways to authenticate.

The service uses a plain token or acts as an App. People sign in with OAuth, and their token is used
once to ask who they are, and is not stored.
"""

import hashlib
import re
import threading
import time
import zlib
from base64 import urlsafe_b64encode
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import httpx

from stackqual.core.errors import GitHubError, MachineFaultError, StackqualError
from stackqual.core.roles import Role
from stackqual.github.payloads import Installation, RepositoryDetails, validated
from stackqual.github.transport import Clock, RateLimits, Transport, decoded, time_at_github
from stackqual.settings import Settings, api_url, web_url

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

_CACHE_BYTES = 32 * 2**20
_ENTRY_OVERHEAD = 500
_PER_PAGE = 100
_ROLES = {"admin": Role.ADMIN, "write": Role.REVIEWER, "read": Role.VIEWER}
_RENEW_SECONDS = 600
"""An installation token lasts an hour, and is renewed when it has less than this left."""
_MOST_KEY_BYTES = 64 * 1024
_TOKEN = "STACKQUAL_GITHUB_TOKEN"
_APP_ID = "STACKQUAL_GITHUB_APP_ID"
_KEY_FILE = "STACKQUAL_GITHUB_PRIVATE_KEY_FILE"


@dataclass(frozen=True)
class CachedResponse:
    content: bytes
    etag: str | None
    next: str | None


@dataclass(frozen=True)
class Grant:
    """A token, with the rate limits that apply to it."""

    token: str = field(repr=False)
    limits: RateLimits
    expires: float = float("inf")


@dataclass(frozen=True)
class AppKey:
    app_id: str
    key: "RSAPrivateKey"


class GitHub:
    """A thread-safe client. Paths are relative to ``/repos/OWNER/NAME/``."""

    def __init__(self, settings: Settings, clock: Clock = time) -> None:
        self.web_url, self.api_url = web_url(settings), api_url(settings)
        secret = read_credentials(settings)
        self._transport = Transport(self.api_url, clock)
        self._credentials = (
            _PlainToken(secret, self._transport)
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
        """Like ``get``, but returns None for a 404."""
        try:
            return self.get(repo, path, **query)
        except GitHubError as error:
            if error.status == 404:
                return None
            raise

    def pages(
        self, repo: str, path: str, key: str | None = None, **query: str | int
    ) -> Iterator[Any]:
        """Yields each element of a paged list. ``key`` names the list if it is inside an object."""
        query = {"per_page": _PER_PAGE} | query
        url: str | None = self._url(repo, path, query)
        seen = set()
        while url:
            if url in seen:
                raise GitHubError(f"GitHub's pages of {path} link to each other in a loop.")
            seen.add(url)
            page = self._read(repo, url)
            found = decoded(page.content)
            elements = found.get(key) if key and isinstance(found, dict) else found
            if not isinstance(elements, list):
                raise GitHubError(f"GitHub's answer for {path} is not a list.")
            if not page.next and len(elements) >= min(int(query["per_page"]), _PER_PAGE):
                # A full last page keeps its ETag when a new page is added, so a cached copy of it
                # would hide the new page.
                self._cache.forget(url)
            yield from elements
            url = page.next

    def post(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        """Sends a POST. If GitHub may have acted on it, the caller must check before retrying."""
        return decoded(self._send("POST", repo, self._url(repo, path), body).content or b"null")

    def patch(self, repo: str, path: str, body: Mapping[str, Any]) -> Any:
        return decoded(self._send("PATCH", repo, self._url(repo, path), body).content or b"null")

    def repository(self, repo: str) -> RepositoryDetails:
        return validated(RepositoryDetails, self.get(repo))

    def role(self, repo: str, login: str) -> Role | None:
        """Returns the role that a person's permission on GitHub gives them, if any."""
        found = self.find(repo, f"collaborators/{login}/permission") or {}
        role = _ROLES.get(found.get("permission", ""))
        # GitHub reports a maintainer's permission as "write".
        is_maintainer = role is Role.REVIEWER and found.get("role_name") == "maintain"
        return Role.MAINTAINER if is_maintainer else role

    def check_read_access(self, repo: str, branch: str) -> None:
        """Raises GitHubError unless a plain token can read pulls, statuses and permissions."""
        self.get(repo, "pulls", per_page=1)
        self.get(repo, f"commits/{branch}/statuses", per_page=1)
        self.get(repo, f"collaborators/{self.login()}/permission")

    def login(self) -> str:
        """Returns the login under which stackqual's comments appear."""
        if self._login is None:
            self._login = self.app.login() if self.app else self.user()[0]
        return self._login

    def user(self) -> tuple[str, list[str] | None]:
        """Returns a plain token's owner and scopes. A fine-grained token's scopes are None."""
        response = self._send("GET", "", f"{self.api_url}/user")
        scopes = response.headers.get("x-oauth-scopes")
        listed = None if scopes is None else scopes.replace(",", " ").split()
        return decoded(response.content)["login"], listed

    def token(self, repo: str, refused: str | None = None) -> str:
        """Returns a token for git. An App replaces a token that git reports as ``refused``."""
        return self._credentials.grant(repo, refused).token

    def close(self) -> None:
        self._transport.close()

    def _url(self, repo: str, path: str, query: Mapping[str, str | int] | None = None) -> str:
        # A branch's name may contain a "#". Escapes that the caller has made are left alone.
        within = quote(f"{repo}/{path}" if path else repo, safe="/%")
        return f"{self.api_url}/repos/{within}" + (f"?{urlencode(query)}" if query else "")

    def _read(self, repo: str, url: str) -> CachedResponse:
        cached = self._cache.get(url)
        response = self._send("GET", repo, url, etag=cached.etag if cached else None)
        if cached and response.status_code == 304:
            return cached
        page = CachedResponse(
            response.content,
            response.headers.get("etag"),
            response.links.get("next", {}).get("url"),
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


class Cache:
    """Saved responses for conditional requests, which do not count against the rate limit.

    GitHub confirms a response before each reuse. When the cache is full, the least recently used
    response is dropped.
    """

    def __init__(self, most_bytes: int = _CACHE_BYTES) -> None:
        self._free_bytes = self._most_bytes = most_bytes
        self._pages: OrderedDict[str, CachedResponse] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, url: str) -> CachedResponse | None:
        with self._lock:
            if (page := self._pages.get(url)) is None:
                return None
            self._pages.move_to_end(url)
        return replace(page, content=zlib.decompress(page.content))

    def put(self, url: str, page: CachedResponse) -> None:
        # Each pull in a listing repeats its repository twice, so without compression 2,000 pulls
        # would fill the cache.
        page = replace(page, content=zlib.compress(page.content, 1))
        with self._lock:
            self.forget(url)
            if page.etag and len(page.content) + _ENTRY_OVERHEAD <= self._most_bytes:
                self._pages[url] = page
                self._free_bytes -= len(page.content) + _ENTRY_OVERHEAD
            while self._free_bytes < 0:
                self.forget(next(iter(self._pages)))

    def forget(self, url: str) -> None:
        with self._lock:
            if page := self._pages.pop(url, None):
                self._free_bytes += len(page.content) + _ENTRY_OVERHEAD


def read_credentials(settings: Settings) -> str | AppKey:
    """Returns the plain token or the App's key from the settings.

    No error message repeats a setting's value, which could be a misplaced secret.
    """
    app_id, key_file = settings.github_app_id, settings.github_private_key_file
    if settings.github_token:
        if app_id or key_file:
            other = _APP_ID if app_id else _KEY_FILE
            raise StackqualError(f"{_TOKEN} and {other} are both set; use a token or an App.")
        token = settings.github_token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise StackqualError(f"{_TOKEN} must be the token alone: one word, in ASCII.")
        return token
    if not app_id or not key_file:
        raise StackqualError(f"A GitHub App also needs {_KEY_FILE if app_id else _APP_ID}.")
    if not re.fullmatch(r"\d+|Iv[\w.]+", app_id.strip(), re.ASCII):
        raise StackqualError(f"{_APP_ID} must be the App ID or Client ID on the App's page.")
    return AppKey(app_id.strip(), _read_key(key_file))


def _read_key(path: Path) -> "RSAPrivateKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    if "PRIVATE KEY" in str(path):
        raise StackqualError(f"{_KEY_FILE} must be the path of the key's file, not the key.")
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MOST_KEY_BYTES)
    except OSError as error:
        raise StackqualError(f"{_KEY_FILE} cannot be read: {error.strerror}.") from None
    try:
        key = load_pem_private_key(content, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise StackqualError(
            f"{_KEY_FILE} ({path}) is not an unencrypted RSA private key; "
            "use the .pem file from the App's page as GitHub made it."
        )
    return key


class _PlainToken:
    def __init__(self, token: str, transport: Transport) -> None:
        self._grant = Grant(token, RateLimits(transport.clock))

    def grant(self, repo: str, refused: str | None = None) -> Grant:
        return self._grant


class App:
    """A GitHub App, which gets a short-lived token for each of its installations."""

    def __init__(self, key: AppKey, transport: Transport) -> None:
        self._key = key
        self._transport = transport
        self._lock = threading.Lock()
        self._own_limits = RateLimits(transport.clock)
        self._installations: dict[str, int] = {}
        self._grants: dict[int, Grant] = {}
        self._limits: dict[int, RateLimits] = defaultdict(lambda: RateLimits(transport.clock))

    def grant(self, repo: str, refused: str | None = None) -> Grant:
        """Returns a token with time left, other than the one that GitHub has just ``refused``."""
        if cached := self._cached_grant(repo, refused):  # Do not wait for another renewal.
            return cached
        with self._lock:
            if cached := self._cached_grant(repo, refused):
                return cached
            try:
                # The id is looked up each time, because it changes if the App is reinstalled.
                installation_id = self._find_installation(repo)["id"]
                self._installations[repo.lower()] = installation_id
                self._grants[installation_id] = self._new_grant(installation_id)
            except (KeyError, TypeError, ValueError):
                raise GitHubError("GitHub's answer contains no installation token.") from None
            return self._grants[installation_id]

    def login(self) -> str:
        return f"{self._get('/app')['slug']}[bot]"

    def installation(self, repo: str) -> Installation:
        return validated(Installation, self._find_installation(repo))

    def last_delivery_status(self) -> int | None:
        """Returns the HTTP status that the App's last webhook delivery got, or 0 for no answer."""
        deliveries = self._get("/app/hook/deliveries?per_page=1")
        return int(deliveries[0]["status_code"]) if deliveries else None

    def _find_installation(self, repo: str) -> Any:
        return self._get(f"/repos/{repo}/installation", f"The App is not installed on {repo}.")

    def _get(self, path: str, missing: str = f"GitHub knows no App by that {_APP_ID}.") -> Any:
        return self._send("GET", path, missing)[0]

    def _cached_grant(self, repo: str, refused: str | None) -> Grant | None:
        cached = self._grants.get(self._installations.get(repo.lower(), -1))
        soon = self._transport.clock.time() + _RENEW_SECONDS
        return cached if cached and cached.token != refused and cached.expires > soon else None

    def _new_grant(self, installation_id: int) -> Grant:
        path = f"/app/installations/{installation_id}/access_tokens"
        created, github_now = self._send("POST", path, "The App's installation was removed.")
        left = datetime.fromisoformat(created["expires_at"]).timestamp() - github_now
        return Grant(
            created["token"], self._limits[installation_id], self._transport.clock.time() + left
        )

    def _send(self, method: str, path: str, missing: str) -> tuple[Any, float]:
        """Sends a request as the App itself. Returns the answer and the time by GitHub's clock.

        ``missing`` is the error message for a 404.
        """
        import jwt

        now = int(self._transport.clock.time())
        # The period has a minute to spare at both ends, in case the clocks differ.
        claims = {"iss": self._key.app_id, "iat": now - 60, "exp": now + 540}
        signed = jwt.encode(claims, self._key.key, "RS256")
        url = self._transport.api_url + path
        try:
            # Making a token twice does no harm, so even the POST may be repeated.
            response = self._transport.send(method, url, signed, self._own_limits)
        except GitHubError as error:
            if error.status == 404:
                # Callers would take a 404 to mean that a pull or a comment was deleted.
                raise GitHubError(missing, 401) from error
            if error.status == 401:
                advice = f"Check {_APP_ID}, {_KEY_FILE} and this machine's clock."
                raise GitHubError(f"{error} {advice}", 401) from error
            raise
        return decoded(response.content), time_at_github(response.headers, now)


def authorize_url(settings: Settings, callback: str, state: str, verifier: str) -> str:
    """Returns the page on GitHub where a person signs in. It requests no scopes."""
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    query = {
        "client_id": settings.github_client_id,
        "redirect_uri": callback,
        "state": state,
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
    }
    return f"{web_url(settings)}/login/oauth/authorize?{urlencode(query)}"


def login_of(settings: Settings, callback: str, code: str, verifier: str) -> str:
    """Exchanges the code from GitHub's callback for the login of the person who signed in."""
    assert settings.github_client_secret is not None
    site, api = web_url(settings), api_url(settings)
    form = {
        "client_id": settings.github_client_id,
        "client_secret": settings.github_client_secret.get_secret_value(),
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": callback,
    }
    try:
        with httpx.Client(headers={"Accept": "application/json"}, timeout=15) as http:
            granted = _json_of(http.post(f"{site}/login/oauth/access_token", data=form))
            if error := granted.get("error"):  # GitHub reports this error with the status 200.
                raise StackqualError(
                    f"GitHub refused the sign-in: {granted.get('error_description') or error}"
                )
            bearer = {"Authorization": f"Bearer {granted['access_token']}"}
            return str(_json_of(http.get(f"{api}/user", headers=bearer))["login"])
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise MachineFaultError("GitHub did not say who you are; try again.") from error


def _json_of(response: httpx.Response) -> dict[str, Any]:
    found: dict[str, Any] = response.raise_for_status().json()
    return found
