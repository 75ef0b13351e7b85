"""GitHub and the authors: they keep the fleet busy, and note all that it shows them."""

import json
import time
import uuid
from collections import deque
from contextlib import suppress
from random import random

import httpx

from stackqual.github.payloads import signature
from tests.support.faults.reference import essence, is_settled
from tests.support.project import NAME
from tests.support.service import SECRET, Events

_AT_ONCE = 2


class Team:
    def __init__(self, story, url):
        self.story, self.events = story, Events(story.project)
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=20)
        self.acknowledged = []
        self.seen = {}
        """Each different document that was shown, by the pull's number and its episode's act."""
        self._playing, self._unsent = [], deque()

    @property
    def idle(self):
        return not (self._playing or self._unsent)

    @property
    def open_pulls(self):
        return [number for play in self._playing for number in play.episode.numbers]

    def step(self, *, begin):
        """Deliver what is due, look at what is open, and perhaps begin another episode."""
        with suppress(httpx.HTTPError):
            self._deliver()
            for play in list(self._playing):
                self._follow(play)
            if begin and len(self._playing) < _AT_ONCE:
                self._playing.append(play := _Play(self.story.next()))
                self._perform(play)
        time.sleep(0.25)

    def look(self, number, act):
        answer = self.http.get(f"/api/v1/repos/{NAME}/pulls/{number}/qualification")
        if answer.is_server_error:
            answer.raise_for_status()
        assert answer.is_success, f"#{number} was acknowledged, and is lost: {answer.text}"
        shown, seen = essence(answer.json()), self.seen.setdefault((number, act), [])
        if shown not in seen:
            seen.append(shown)
        return shown

    def _follow(self, play):
        documents = [self.look(number, play.act) for number in play.episode.numbers]
        settled = all(map(is_settled, documents))
        if play.act + 1 == len(play.episode.acts):
            if settled:
                self._playing.remove(play)
        elif settled or (_is_in_corpus(documents[0]) and random() < 0.6):
            play.act += 1
            self._perform(play)

    def _perform(self, play):
        for pull in play.episode.acts[play.act]:
            action = "synchronize" if play.act else "opened"
            payload = self.events.payload(self.story.show(pull), action)
            self._unsent.append((str(uuid.uuid4()), json.dumps(payload).encode()))
        self._deliver()

    def _deliver(self):
        """One that fails is sent again. One that was acknowledged never is."""
        while self._unsent:
            guid, body = self._unsent[0]
            headers = {
                "Content-Type": "application/json",
                "X-GitHub-Event": "pull_request",
                "X-GitHub-Delivery": guid,
                "X-Hub-Signature-256": signature(SECRET, body),
            }
            answer = self.http.post("/webhooks/github", content=body, headers=headers)
            assert not answer.is_client_error, answer.text
            answer.raise_for_status()
            self.acknowledged.append(guid)
            self._unsent.popleft()


class _Play:
    def __init__(self, episode):
        self.episode, self.act = episode, 0


def _is_in_corpus(document):
    return any(
        gate[:2] in [("corpus", "queued"), ("corpus", "running")] for gate in document["gates"]
    )
