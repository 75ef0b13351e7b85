"""The fake's state, and how it answers a request."""

import copy
import functools
import hashlib
import itertools
import json
import re
import threading
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate

from tests.support.github.routes import API, ROUTES, Answer, Refusal
from tests.support.github.server import Server
from tests.support.project import NAME

PERMISSIONS = {"checks": "write", "pull_requests": "write", "statuses": "write"} | dict.fromkeys(
    ("contents", "issues", "merge_queues", "metadata"), "read"
)
EVENTS = [
    *("check_run", "issue_comment", "merge_group", "pull_request", "pull_request_review"),
    *("pull_request_review_comment", "pull_request_review_thread", "push", "repository"),
]


class Clock:
    """Real time, plus what was slept. A client that shares it never really waits."""

    def __init__(self):
        self.ahead = 0

    def time(self):
        return time.time() + self.ahead

    def sleep(self, seconds):
        self.ahead += seconds


@dataclass
class Fault:
    status: int | None
    method: str | None
    path: str
    times: float
    acted: bool
    message: str
    headers: dict


class FakeGitHub:
    def __init__(self, project, private=False, *, name=NAME, default_branch="main", port=0):
        self.project = project
        self.name, self.default_branch = name, default_branch
        self.app_key = None
        """If set, the App's key, in place of the one that a process's fakes share."""
        self.former_names = []
        """These redirect, as after a rename."""
        self.private = private
        self.roles = {"author": "write", "reviewer": "write", "maintainer": "maintain"}
        self.roles |= {"admin": "admin", "reader": "read", "robot": "write"}
        """Anyone else reads a public repository, and has no access to a private one."""
        self.permissions, self.subscriptions = dict(PERMISSIONS), list(EVENTS)
        self.installation = 7
        """None when the App is not installed."""
        self.tokens = {}
        """Each token's login and expiry."""
        self.pulls, self.comments, self.check_runs, self.statuses = {}, {}, {}, []
        self.refs = {}
        self.lagging = None
        self.state = defaultdict(dict)
        self.events = []
        """Webhooks that are yet to be delivered."""
        self.requests = []
        self.timeline = []
        """``(kind, copy)`` for each write: check_run, status, comment or reaction."""
        self.faults = []
        self.down = False
        """An outage of the API: every request gets 503. Git goes on."""
        self.before = None
        """If set, called with each request first, so that a test can act in between."""
        self.page_size = 100
        self.remaining = 5000
        """Of the primary rate limit. A 304 is free."""
        self.clock = Clock()
        self.reset = int(self.clock.time()) + 3600
        self.tick = 1
        """Seconds between time stamps. With 0, everything happens within one second."""
        self._stamp = int(self.clock.time())
        self.next_id = itertools.count(1001).__next__
        self.lock = threading.RLock()
        self.crashes = []
        self.bare = project.path.with_name("github.git")
        self.server = Server(self._answer, port)
        self.url = self.server.url
        self.git_url = f"{self.url}/{name}.git"

    def close(self):
        self.server.stop()
        assert not self.crashes, self.crashes[0]

    def now(self):
        if self.tick:
            self._stamp = max(self._stamp + self.tick, int(self.clock.time()))
        return iso(self._stamp)

    def record(self, kind, written):
        self.timeline.append((kind, copy.deepcopy(written)))

    def fail(self, status, method=None, path="", *, times=1, acted=False, message="", headers=None):
        """Answer so to the next API requests that match; ``path`` is a regular expression.

        A status of None drops the connection. With ``acted``, the request takes effect first.
        """
        fault = Fault(status, method, path, times, acted, message or "Injected", headers or {})
        self.faults.append(fault)

    def asked(self, method=None, path=""):
        return [r for r in self.requests if _matches(r, method, path)]

    def _answer(self, request):
        if self.before:
            self.before(request)
        with self.lock:
            self.requests.append(request)
            fault = next(
                (f for f in self.faults if f.times and _matches(request, f.method, f.path)), None
            )
            if self.down and request.is_api:
                answer = Answer(b"<html>Unicorn!</html>", 503)
            elif fault:
                fault.times -= 1
                if fault.acted:
                    self._serve(request)
                if fault.status is None:
                    return None
                body = json.dumps({"message": fault.message}).encode()
                answer = Answer(body, fault.status, dict(fault.headers))
            else:
                answer = self._serve(request)
            answer.headers.setdefault("Date", formatdate(self.clock.time(), usegmt=True))
            request.status = answer.status
            return answer

    def _serve(self, request):
        try:
            answer = self._dispatch(request)
        except Refusal as refusal:
            answer = refusal.answer
        except Exception:
            self.crashes.append(traceback.format_exc())
            answer = Answer({"message": "The fake crashed"}, 500)
        if not isinstance(answer, Answer):
            answer = Answer(answer, 201 if request.method == "POST" else 200)
        if not isinstance(answer.body, bytes):
            answer.body = b"" if answer.body is None else json.dumps(answer.body).encode()
            answer.headers.setdefault("Content-Type", "application/json")
        if request.is_api and request.method == "GET" and answer.status == 200:
            etag = answer.headers["ETag"] = f'W/"{hashlib.sha1(answer.body).hexdigest()}"'
            if request.headers.get("If-None-Match") == etag:
                answer = Answer(b"", 304, {"ETag": etag})
        if request.is_api and request.login:
            self.remaining = max(self.remaining - (answer.status != 304), 0)
            answer.headers["X-RateLimit-Remaining"] = self.remaining
            answer.headers["X-RateLimit-Reset"] = self.reset
        return answer

    def _dispatch(self, request):
        for method, pattern, api, auth, needs, handler in ROUTES:
            match = pattern.fullmatch(request.path)
            if not match or (method, api) != (request.method, request.is_api):
                continue
            self.authenticate(request, auth, needs)
            parts = match.groupdict()
            repo = parts.pop("repo", self.name)
            if repo in self.former_names:
                moved = f"{self.url}{API * api}{request.path.replace(repo, self.name, 1)}"
                query = "&".join(f"{name}={value}" for name, value in request.query.items())
                location = {"Location": moved + (f"?{query}" if query else "")}
                raise Refusal(301 if method == "GET" else 307, "Moved Permanently", location)
            if repo.lower() != self.name.lower():
                break
            numbers = {name: int(parts[name]) for name in ("id", "number") if name in parts}
            if "repo" in match.groupdict() and request.login and not self.role(request.login):
                break
            return handler(self, request, **parts | numbers)
        raise Refusal(404)


def verb(function):
    """Make it a method of the fake. No request is answered while it runs."""

    @functools.wraps(function)
    def locked(github, *arguments, **options):
        with github.lock:
            return function(github, *arguments, **options)

    assert not hasattr(FakeGitHub, function.__name__), function.__name__
    setattr(FakeGitHub, function.__name__, locked)
    return locked


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _matches(request, method, path):
    return request.is_api and method in (None, request.method) and re.search(path, request.path)
