"""Requests, answers, and the table of routes."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import urlencode

API = "/api/v3"
ROUTES = []
_PARTS = {"repo": r"[^/]+/[^/]+", "ref": ".+", "id": r"\d+", "number": r"\d+"}


@dataclass
class Request:
    method: str
    path: str
    """Unescaped, and without the API's prefix."""
    query: dict
    headers: object
    content: bytes
    is_api: bool
    login: str | None = None
    """Whose token it bore."""
    status: int | None = None
    """As answered. None if the connection was dropped."""

    @property
    def json(self):
        return json.loads(self.content)


@dataclass
class Answer:
    body: object = None
    """Bytes, or what becomes JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status, message="Not Found", headers=None):
        self.answer = Answer({"message": message}, status, headers or {})


def route(method, template, *, api=True, auth="token", needs=None):
    """``auth`` is "token", "jwt" or None; ``needs`` is a permission, such as "checks:write".

    ``{repo}`` is checked and not passed on. ``{id}`` and ``{number}`` are passed as integers.
    """
    pattern = re.sub(r"{(\w+)}", lambda m: f"(?P<{m[1]}>{_PARTS.get(m[1], '[^/]+')})", template)

    def register(handler):
        ROUTES.append((method, re.compile(pattern), api, auth, needs, handler))
        return handler

    return register


def paged(github, request, elements, key=None):
    size = min(int(request.query.get("per_page", 30)), github.page_size)
    page = int(request.query.get("page", 1))
    elements = list(elements)
    shown = elements[(page - 1) * size : page * size]
    answer = Answer({"total_count": len(elements), key: shown} if key else shown)
    if page * size < len(elements):
        query = urlencode(request.query | {"page": page + 1})
        answer.headers["Link"] = f'<{github.url}{API}{request.path}?{query}>; rel="next"'
    return answer


def require(condition, message):
    if not condition:
        raise Refusal(422, f"Validation Failed: {message}")


def found(value):
    if value is None:
        raise Refusal(404)
    return value
