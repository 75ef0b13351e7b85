"""Who we are to GitHub: an App, through its installations' tokens, or a plain token."""

import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stackqual.domain.errors import StackqualError
from stackqual.github.errors import GitHubError
from stackqual.github.limits import Limits, time_at_github
from stackqual.github.transport import Transport, decoded
from stackqual.settings import Settings

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

RENEW_SECONDS = 600
"""A token is renewed when it has less than this left, of the hour that it lasts."""
_MOST_KEY_BYTES = 64 * 1024
_TOKEN = "STACKQUAL_GITHUB_TOKEN"
_APP_ID = "STACKQUAL_GITHUB_APP_ID"
_KEY_FILE = "STACKQUAL_GITHUB_PRIVATE_KEY_FILE"


@dataclass(frozen=True)
class Grant:
    token: str = field(repr=False)
    limits: Limits
    expires: float = float("inf")


@dataclass(frozen=True)
class AppKey:
    app_id: str
    key: "RSAPrivateKey"


def read_credentials(settings: Settings) -> str | AppKey:
    """A plain token or an App's key. No error repeats a value, which may be a misplaced secret."""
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


class PlainToken:
    def __init__(self, token: str, transport: Transport) -> None:
        self._grant = Grant(token, Limits(transport.clock))

    def grant(self, repo: str, refused: str | None = None) -> Grant:
        return self._grant


class App:
    def __init__(self, key: AppKey, transport: Transport) -> None:
        self._key = key
        self._transport = transport
        self._lock = threading.Lock()
        self._own_limits = Limits(transport.clock)
        self._installations: dict[str, int] = {}
        self._grants: dict[int, Grant] = {}
        self._limits: dict[int, Limits] = defaultdict(lambda: Limits(transport.clock))

    def grant(self, repo: str, refused: str | None = None) -> Grant:
        """A token with time left, other than the one that GitHub has just ``refused``."""
        if held := self._held(repo, refused):  # Without waiting on another's renewal.
            return held
        with self._lock:
            if held := self._held(repo, refused):
                return held
            try:
                # Asked each time, since an App that is installed anew gets another id.
                number = self._installations[repo.lower()] = self.installation(repo)["id"]
                self._grants[number] = self._new_grant(number)
            except (KeyError, TypeError, ValueError):
                raise GitHubError("GitHub's answer holds no installation token.") from None
            return self._grants[number]

    def installation(self, repo: str) -> Any:
        return self.get(f"/repos/{repo}/installation", f"The App is not installed on {repo}.")

    def get(self, path: str, missing: str = f"GitHub knows no App by that {_APP_ID}.") -> Any:
        """Ask as the App itself."""
        return self._send("GET", path, missing)[0]

    def _held(self, repo: str, refused: str | None) -> Grant | None:
        held = self._grants.get(self._installations.get(repo.lower(), -1))
        soon = self._transport.clock.time() + RENEW_SECONDS
        return held if held and held.token != refused and held.expires > soon else None

    def _new_grant(self, number: int) -> Grant:
        path = f"/app/installations/{number}/access_tokens"
        made, then = self._send("POST", path, "The App's installation was removed.")
        left = datetime.fromisoformat(made["expires_at"]).timestamp() - then
        return Grant(made["token"], self._limits[number], self._transport.clock.time() + left)

    def _send(self, method: str, path: str, missing: str) -> tuple[Any, float]:
        import jwt

        now = int(self._transport.clock.time())
        # A minute's slack at both ends, for clocks that differ.
        claims = {"iss": self._key.app_id, "iat": now - 60, "exp": now + 540}
        signed = jwt.encode(claims, self._key.key, "RS256")
        url = self._transport.api_url + path
        try:
            # Making a token twice does no harm, so even the POST may be repeated.
            answer = self._transport.send(method, url, signed, self._own_limits)
        except GitHubError as error:
            if error.status == 404:
                # Not a 404 to callers, who would take it that a pull or a comment is gone.
                raise GitHubError(missing, 401) from error
            if error.status == 401:
                advice = f"Check {_APP_ID}, {_KEY_FILE} and this machine's clock."
                raise GitHubError(f"{error} {advice}", 401) from error
            raise
        return decoded(answer.content), time_at_github(answer.headers, now)
