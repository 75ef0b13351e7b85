"""The App, tokens, the repository and who may do what in it."""

import functools
import math
import secrets
import zlib

import jwt
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.github.fake import iso, verb
from tests.support.github.routes import Answer, Refusal, found, route

APP_ID = 4242
SLUG = "stackqual-test"
BOT = f"{SLUG}[bot]"
_RANKS = ["read", "triage", "write", "maintain", "admin"]
_FLAGS = ["pull", "triage", "push", "maintain", "admin"]
_COARSE = {"triage": "read", "maintain": "write", None: "none"}


@functools.cache
def app_key():
    return rsa.generate_private_key(65537, 2048)


def write_app_key(path):
    form = pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
    path.touch(0o600)
    path.write_bytes(app_key().private_bytes(*form))


def account(login):
    if login is None:
        return None
    kind = "Bot" if login.endswith("[bot]") else "User"
    return {"login": login, "id": zlib.crc32(login.encode()), "type": kind}


@verb
def issue_token(github, login, seconds=math.inf):
    token = ("ghs_" if login == BOT else "ghp_") + secrets.token_hex(18)
    github.tokens[token] = login, github.clock.time() + seconds
    return token


@verb
def expire_tokens(github):
    """End the App's tokens early. ``github.clock.sleep(3600)`` lets them run out instead."""
    github.tokens = {token: held for token, held in github.tokens.items() if held[0] != BOT}


@verb
def holder(github, token):
    login, expires = github.tokens.get(token, (None, 0))
    return login if github.clock.time() < expires else None


@verb
def role(github, login):
    if login == BOT:
        return "write"
    roles = {name.lower(): role for name, role in github.roles.items()}
    return roles.get(login.lower(), None if github.private else "read")


@verb
def authenticate(github, request, auth, needs):
    token = request.headers.get("Authorization", "").partition(" ")[2]
    if auth == "jwt":
        _check_jwt(token, github.app_key or app_key(), github.clock.time())
    if auth != "token":
        return
    request.login = github.holder(token)
    if not request.login:
        raise Refusal(401, "Bad credentials")
    if github.clock.time() >= github.reset:
        github.remaining, github.reset = 5000, int(github.clock.time()) + 3600
    if not github.remaining:
        raise Refusal(403, "API rate limit exceeded")
    name, _, level = (needs or "").partition(":")
    if needs and github.permissions.get(name) not in (level, "write"):
        accepted = {"X-Accepted-GitHub-Permissions": f"{name}={level}"}
        raise Refusal(403, "Resource not accessible by integration", accepted)


def _check_jwt(token, key, now):
    options = {"verify_exp": False, "verify_iat": False, "require": ["exp", "iat", "iss"]}
    try:
        claims = jwt.decode(token, key.public_key(), ["RS256"], options=options)
    except jwt.InvalidTokenError:
        raise Refusal(401, "A JSON web token could not be decoded") from None
    if claims["iss"] != str(APP_ID):
        raise Refusal(404, "Integration not found")
    if not claims["iat"] <= now < claims["exp"] <= now + 600:
        raise Refusal(401, "'Expiration time' claim ('exp') is not within ten minutes")


@verb
def repository(github):
    return {
        "id": 1,
        "name": github.name.partition("/")[2],
        "full_name": github.name,
        "owner": account(github.name.partition("/")[0]),
        "private": github.private,
        "visibility": "private" if github.private else "public",
        "default_branch": github.default_branch,
        "html_url": f"{github.url}/{github.name}",
        "clone_url": github.git_url,
    }


def _flags(role):
    return {flag: bool(role) and n <= _RANKS.index(role) for n, flag in enumerate(_FLAGS)}


def _granted(github):
    return {"permissions": github.permissions, "events": github.subscriptions}


@route("GET", "/app", auth="jwt")
def get_app(github, request):
    return {"id": APP_ID, "slug": SLUG, **_granted(github)}


@route("GET", "/app/hook/deliveries", auth="jwt")
def list_deliveries(github, request):
    """``github.state["hook"]["status"]`` is how the last one was answered."""
    return [{"status_code": status} for status in github.state["hook"].values()]


@route("GET", "/repos/{repo}/installation", auth="jwt")
def get_installation(github, request):
    return {"id": found(github.installation), "suspended_at": None, **_granted(github)}


@route("POST", "/app/installations/{id}/access_tokens", auth="jwt")
def create_token(github, request, id):
    if id != github.installation:
        raise Refusal(404)
    return {"token": github.issue_token(BOT, 3600), "expires_at": iso(github.clock.time() + 3600)}


@route("GET", "/user")
def get_user(github, request):
    if request.login == BOT:
        raise Refusal(403, "Resource not accessible by integration")
    scopes = github.state["scopes"].get(request.login)
    headers = {} if scopes is None else {"X-OAuth-Scopes": scopes}
    return Answer(account(request.login), headers=headers)


@route("GET", "/repos/{repo}")
def get_repository(github, request):
    role = None if request.login == BOT else github.role(request.login)
    return github.repository() | {"permissions": _flags(role)}


@route("GET", "/repos/{repo}/collaborators/{login}/permission")
def get_permission(github, request, login):
    role = None if login == BOT else github.role(login)
    return {
        "permission": _COARSE.get(role, role),
        "role_name": role or "",
        "user": account(login) | {"permissions": _flags(role)},
    }
