"""The webhooks that GitHub would send. They wait in ``github.events`` until a test delivers."""

import hashlib
import hmac
import json
import random
import uuid
from dataclasses import dataclass
from urllib.parse import urlencode

import httpx

from stackqual.github.intake import Delivery
from tests.support.github.accounts import account
from tests.support.github.fake import FakeGitHub, verb
from tests.support.intake import receive
from tests.support.service import SECRET


@dataclass(frozen=True)
class Event:
    name: str
    guid: str
    body: bytes

    @property
    def payload(self):
        return json.loads(self.body)


@verb
def emit(github, name, by, /, **payload):
    payload |= {"repository": github.repository(), "sender": account(by or "ghost")}
    if github.installation:
        payload["installation"] = {"id": github.installation}
    github.events.append(Event(name, str(uuid.uuid4()), json.dumps(payload).encode()))


@verb
def take_events(github):
    taken, github.events = github.events, []
    return taken


@verb
def scramble(github, seed=0, drop=0.2):
    """Lose a share of the waiting events, and double and shuffle the rest."""
    chance = random.Random(seed)
    kept = chance.sample(github.events, len(github.events) - round(drop * len(github.events)))
    github.events = chance.sample(kept * 2, 2 * len(kept))


def deliver(github, to, events=None, form=False):
    """Send the waiting events, or those given, and return what came of each.

    ``to`` is a Context, or for signed HTTP a service's URL or an httpx client for it.
    """
    if isinstance(to, str):
        with httpx.Client(base_url=to, trust_env=False, timeout=30) as http:
            return deliver(github, http, events, form)
    send = _post if hasattr(to, "post") else _receive
    outcomes = []
    for event in github.take_events() if events is None else events:
        body = urlencode({"payload": event.body}).encode() if form else event.body
        outcomes.append(send(to, event, body))
    return outcomes


FakeGitHub.deliver = deliver  # Not a verb: the receiver must be free to call the API.


def _receive(context, event, body):
    return receive(context, Delivery(event.guid, event.name, body))


def _post(http, event, body):
    answer = post_signed(http, event, body)
    assert answer.is_success, answer.text
    return answer


def post_signed(http, event, body):
    kind = "json" if body == event.body else "x-www-form-urlencoded"
    digest = hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
    headers = {
        "Content-Type": f"application/{kind}",
        "X-GitHub-Event": event.name,
        "X-GitHub-Delivery": event.guid,
        "X-Hub-Signature-256": f"sha256={digest}",
    }
    return http.post("/webhooks/github", content=body, headers=headers)
