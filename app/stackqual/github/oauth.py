"""Asks GitHub who a person is. Their token is used for that one question, and not kept."""

import hashlib
from base64 import urlsafe_b64encode
from typing import Any
from urllib.parse import urlencode

import httpx

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.github.addresses import api_url, web_url
from stackqual.settings import Settings


def authorize_url(settings: Settings, callback: str, state: str, verifier: str) -> str:
    """It asks for no scope."""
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
            granted = _read(http.post(f"{site}/login/oauth/access_token", data=form))
            if error := granted.get("error"):  # It comes with the status 200.
                raise StackqualError(
                    f"GitHub refused the sign-in: {granted.get('error_description') or error}"
                )
            bearer = {"Authorization": f"Bearer {granted['access_token']}"}
            return str(_read(http.get(f"{api}/user", headers=bearer))["login"])
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise MachineFaultError("GitHub did not say who you are; try again.") from error


def _read(response: httpx.Response) -> dict[str, Any]:
    found: dict[str, Any] = response.raise_for_status().json()
    return found
