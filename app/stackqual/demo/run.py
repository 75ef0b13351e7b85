"""Opens the sample's pulls on a running service, just as GitHub would."""

import json
import tempfile
import uuid
from datetime import UTC, datetime
from pathlib import Path

import httpx

from stackqual.demo.repository import REPO, Push, build_sample
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.records import digest
from stackqual.github.payloads import signature


def sample_repository(home: Path, source: Path) -> tuple[Path, list[Push]]:
    """One folder for each state of the source, so that nobody's experiments are overwritten."""
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        pushes = build_sample(built := Path(scratch, "sample"), source)
        path = home / f"hotswap-{digest([push.head for push in pushes])[:8]}"
        return (path if path.exists() else built.rename(path)), pushes


def deliver(url: str, secret: str, pushes: list[Push]) -> None:
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        for push in pushes:
            body = json.dumps(_payload(push)).encode()
            headers = {
                "Content-Type": "application/json",
                "X-GitHub-Event": "pull_request",
                "X-GitHub-Delivery": str(uuid.uuid4()),
                "X-Hub-Signature-256": signature(secret, body),
            }
            response = client.post("/webhooks/github", content=body, headers=headers)
            if not response.is_success:
                raise MachineFaultError(f"The service refused a webhook: {response.text}")


def _payload(push: Push) -> dict[str, object]:
    repository = {"full_name": REPO}
    return {
        "action": push.action,
        "number": push.number,
        "repository": repository,
        "pull_request": {
            "number": push.number,
            "state": "open",
            "title": push.title,
            "body": push.body,
            "user": {"login": push.author},
            "draft": push.draft,
            "updated_at": datetime.now(UTC).isoformat(),
            "base": {"ref": push.base_branch, "repo": repository},
            "head": {"ref": push.head_branch, "sha": push.head, "repo": repository},
        },
    }
