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
from stackqual.services.context import Context
from stackqual.services.lookup import find_repository
from stackqual.store import pulls


def sample_repository(home: Path, source: Path) -> tuple[Path, list[Push]]:
    """One folder for each state of the source, so that nobody's experiments are overwritten."""
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        pushes = build_sample(built := Path(scratch, "sample"), source)
        path = home / f"hotswap-{digest([push.head for push in pushes])[:8]}"
        return (path if path.exists() else built.rename(path)), pushes


def still_to_push(context: Context, pushes: list[Push]) -> list[Push]:
    """A head that an earlier run has pushed over would only take its pull back in time."""
    with context.database.read() as session:
        rows = pulls.every(session, find_repository(session, REPO).id)
        known = {(row.pull.number, revision.head) for row in rows for revision in row.revisions}
    reached = {push.number: n for n, push in enumerate(pushes) if (push.number, push.head) in known}
    return [push for n, push in enumerate(pushes) if n >= reached.get(push.number, 0)]


def deliver(url: str, secret: str, push: Push) -> None:
    body = json.dumps(_payload(push)).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "pull_request",
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature-256": signature(secret, body),
    }
    address = f"{url}/webhooks/github"
    response = httpx.post(address, content=body, headers=headers, trust_env=False, timeout=60)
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
