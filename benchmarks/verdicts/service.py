"""Asks `stackqual serve`, for what only the service knows: later events, findings and labs.

It has no credentials, so it believes the signed payloads and contacts no GitHub. Its one setting
that is not a default ends the minute for which it waits for further moves of the target.
"""

import hashlib
import hmac
import json
import re
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx

from benchmarks.verdicts.answers import Answer, read_document
from benchmarks.verdicts.forge import NAME, Forge

_SECRET = "not a real secret"
_QUIET_SECONDS = 3
"""How long a verdict on an old base must stand before it is taken as the last word."""


@contextmanager
def serving(
    program: Path, forge: Forge, env: dict[str, str], timeout: float
) -> Iterator[Callable[[int | str], Answer]]:
    folder = forge.path.parent
    env = env | {
        "STACKQUAL_HOME": str(folder / "home"),
        "STACKQUAL_WEBHOOK_SECRET": _SECRET,
        "STACKQUAL_REQUALIFY_SECONDS": "0",
    }

    def run(*arguments: str) -> str:
        return subprocess.check_output(
            [program, *arguments], env=env, stderr=subprocess.DEVNULL, text=True
        ).strip()

    run("repo", "add", NAME, "--url", str(forge.path))
    reviewer = run("token", "create", "reviewer", "--role", "reviewer")
    lab = run("token", "create", "lab", "--scope", NAME, "--gate", "hardware")
    with (log := folder / "err").open("w") as out:
        server = subprocess.Popen(
            [program, "serve", "--port", "0"], env=env, stderr=out, stdout=out
        )
    try:
        deadline = time.monotonic() + timeout
        while not (address := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} does not serve: {log.read_text()}")
            time.sleep(0.05)
        with httpx.Client(base_url=address[0], trust_env=False, timeout=timeout) as http:
            yield _Service(http, forge, timeout, {"findings": reviewer, "attestations": lab}).ask
    finally:
        server.terminate()
        server.wait()


class _Service:
    def __init__(
        self, http: httpx.Client, forge: Forge, timeout: float, tokens: dict[str, str]
    ) -> None:
        self.http, self.forge, self.timeout, self.tokens = http, forge, timeout, tokens
        self.clock = datetime(2026, 1, 1, tzinfo=UTC)
        self.main = forge.git("rev-parse", "main")
        self.announced: dict[int, dict[str, Any]] = {}

    def ask(self, subject: int | str) -> Answer:
        self._announce()
        url = f"/api/v1/repos/{NAME}/pulls/{subject}"
        document = self._settled(url)
        while document and self.forge.posts:
            route, body = self.forge.posts.pop(0)
            if route == "attestations":
                body = body | {"commit": document["candidate"]["commit"]}
            self.http.post(f"{url}/{route}", json=body, headers=self._as(route)).raise_for_status()
            document = self._settled(url)
        if not document:
            return Answer("error", text=f"It gave no answer within {self.timeout:g} s.")
        answer = read_document(document)
        if document["state"] == "finished" and answer.verdict == "pass" and not document["ready"]:
            return replace(answer, verdict="inconclusive", text=f"It is not ready. {answer.text}")
        return answer

    def _as(self, route: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.tokens[route]}"}

    def _settled(self, url: str) -> dict[str, Any] | None:
        deadline, last, since = time.monotonic() + self.timeout, None, 0.0
        while (now := time.monotonic()) < deadline:
            answer = self.http.get(f"{url}/qualification", headers=self._as("findings"))
            document: dict[str, Any] = answer.json()
            if document != last:
                last, since = document, now
            ended = document.get("state") in ("finished", "out_of_scope")
            if ended and not document["requalification_due"]:
                current = document["base"] == self.forge.git("rev-parse", document["target"])
                if now - since > (0.3 if current else _QUIET_SECONDS):
                    return document
            time.sleep(0.15)
        return None

    def _announce(self) -> None:
        """Send the events that GitHub would have sent since the last question."""
        for number in sorted({*self.announced} - {*self.forge.pulls}):
            self._send_pull(self.announced.pop(number) | {"state": "CLOSED"})
        if (main := self.forge.git("rev-parse", "main")) != self.main:
            self._send("push", {"ref": "refs/heads/main", "before": self.main, "after": main})
            self.main = main
        for number, pull in self.forge.pulls.items():
            if self.announced.get(number) != pull:
                self.announced[number] = dict(pull)
                self._send_pull(pull)

    def _send_pull(self, pull: dict[str, Any]) -> None:
        self.clock += timedelta(seconds=1)
        is_open = pull["state"] == "OPEN"
        fields = {
            **{key: pull[key] for key in ("number", "title", "body")},
            "state": "open" if is_open else "closed",
            "merged": pull["state"] == "MERGED",
            "merge_commit_sha": pull["mergeCommit"] and pull["mergeCommit"]["oid"],
            "draft": False,
            "user": pull["author"],
            "updated_at": self.clock.isoformat(),
            "base": {"ref": pull["baseRefName"]},
            "head": {
                "ref": pull["headRefName"],
                "sha": pull["headRefOid"],
                "repo": {"full_name": NAME},
            },
        }
        action = "opened" if is_open else "closed"
        self._send("pull_request", {"action": action, "pull_request": fields})

    def _send(self, event: str, payload: dict[str, Any]) -> None:
        body = json.dumps(payload | {"repository": {"full_name": NAME}}).encode()
        digest = hmac.new(_SECRET.encode(), body, hashlib.sha256).hexdigest()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-Hub-Signature-256": f"sha256={digest}",
        }
        self.http.post("/webhooks/github", content=body, headers=headers).raise_for_status()
