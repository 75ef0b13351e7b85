"""Signing in: the authorisation page and the exchange of its code."""

import hashlib
import secrets
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode

from tests.support.github.fake import verb
from tests.support.github.routes import Answer, Refusal, route

CLIENT = {"github_client_id": "Iv1.test", "github_client_secret": "not a real client secret"}


@verb
def browse_as(github, login):
    """Who agrees to the next sign-ins. With None, they decline."""
    github.state["oauth"]["login"] = login


@route("GET", "/login/oauth/authorize", api=False, auth=None)
def authorize(github, request):
    asked, login = request.query, github.state["oauth"].get("login")
    if asked.get("client_id") != CLIENT["github_client_id"]:
        raise Refusal(404)
    said = {"error": "access_denied"}
    if login:
        said = {"code": secrets.token_hex(10)}
        github.state["oauth codes"][said["code"]] = login, asked
    back = f"{asked['redirect_uri']}?{urlencode(said | {'state': asked['state']})}"
    return Answer(b"", 302, {"Location": back})


@route("POST", "/login/oauth/access_token", api=False, auth=None)
def exchange(github, request):
    sent = dict(parse_qsl(request.content.decode()))
    login, asked = github.state["oauth codes"].pop(sent.get("code"), (None, {}))
    proof = urlsafe_b64encode(hashlib.sha256(sent.get("code_verifier", "").encode()).digest())
    challenge = asked.get("code_challenge_method"), asked.get("code_challenge")
    if (sent.get("client_id"), sent.get("client_secret")) != tuple(CLIENT.values()):
        body = {"error": "incorrect_client_credentials"}
    elif challenge != ("S256", proof.decode().rstrip("=")):
        description = "The code passed is incorrect or expired."
        body = {"error": "bad_verification_code", "error_description": description}
    elif sent.get("redirect_uri") != asked["redirect_uri"]:
        body = {"error": "redirect_uri_mismatch"}
    else:
        body = {"access_token": github.issue_token(login, 8 * 3600), "token_type": "bearer"}
    # Errors too have the status 200, and JSON must be asked for.
    as_json = request.headers.get("Accept") == "application/json"
    return Answer(body if as_json else urlencode(body).encode(), 200)
