"""A real ``stackqual serve`` on a free loopback port, told of a project's pulls by webhook."""

import hashlib
import hmac
import json
import os
import re
import uuid
from datetime import UTC, datetime, timedelta

import httpx

from tests.support.forked import fork, preload
from tests.support.project import NAME, Document, environment, wait_for

preload("stackqual.web.app")

SECRET = "not a real secret"


class Events:
    """What GitHub would send about a project."""

    def __init__(self, project):
        self.project = project
        self.clock = datetime(2026, 1, 1, tzinfo=UTC)

    def payload(self, number, action="opened"):
        """The pull as it is now, later than every payload made before."""
        pull = self.project.pulls[number]
        self.clock += timedelta(seconds=1)
        return {
            "action": action,
            "repository": {"full_name": NAME},
            "pull_request": {
                "number": number,
                "title": pull["title"],
                "body": pull["body"],
                "state": "open" if pull["state"] == "OPEN" else "closed",
                "merged": pull["state"] == "MERGED",
                "merge_commit_sha": pull["mergeCommit"] and pull["mergeCommit"]["oid"],
                "draft": pull["isDraft"],
                "user": pull["author"],
                "updated_at": self.clock.isoformat(),
                "base": {"ref": pull["baseRefName"]},
                "head": {
                    "ref": pull["headRefName"],
                    "sha": pull["headRefOid"],
                    "repo": {"full_name": "fork/widgets" if pull["isCrossRepository"] else NAME},
                },
            },
        }

    def comment(self, number, body, action="created", *, by="author", id=1):
        self.clock += timedelta(seconds=1)
        return {
            "action": action,
            "repository": {"full_name": NAME},
            "issue": {"number": number, "pull_request": {}},
            "comment": {
                "id": id,
                "user": {"login": by},
                "body": body,
                "updated_at": self.clock.isoformat(),
            },
        }


class Service(Events):
    def __init__(self, project):
        super().__init__(project)
        self.log = project.home.with_name("serve.log")
        project.env["STACKQUAL_WEBHOOK_SECRET"] = SECRET

    def __enter__(self):
        added = self.project.run("repo", "add", NAME, "--url", self.project.path)
        assert added.returncode == 0, added.stderr
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def start(self):
        self.log.write_text("")
        env = environment(self.project.home, **self.project.env)
        streams = [os.devnull, os.devnull, self.log]
        self.process = fork(["serve", "--port", 0], self.project.path, env, streams)
        self.url = wait_for(lambda: re.search(r"http://[\d.:]+", self.log.read_text()))[0]
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def stop(self, kill=False):
        self.http.close()
        (self.process.kill if kill else self.process.terminate)()
        self.process.join()

    def token(self, role):
        made = self.project.run("token", "create", f"a {role}", "--role", role)
        return {"Authorization": f"Bearer {made.stdout.strip()}"}

    def deliver(self, payload, event="pull_request", secret=SECRET):
        body = json.dumps(payload).encode()
        signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-Hub-Signature-256": f"sha256={signature}",
        }
        return self.http.post("/webhooks/github", content=body, headers=headers)

    def announce(self, *numbers):
        for number in numbers:
            assert self.deliver(self.payload(number)).status_code == 202

    def pull_url(self, number):
        return f"/api/v1/repos/{NAME}/pulls/{number}"

    def document(self, number):
        return Document(self.http.get(f"{self.pull_url(number)}/qualification").json())

    def verdict(self, number):
        """The pull's document, once its whole stack has a verdict."""
        return wait_for(lambda: (found := self.document(number))["stack_verdict"] and found)
