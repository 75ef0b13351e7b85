"""The fake over a user's repository, with its state in a folder so that it can be restarted."""

import itertools
import pickle

import httpx
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support.github.accounts import APP_ID, write_app_key
from tests.support.github.fake import FakeGitHub
from tests.support.github.front.branches import Branches
from tests.support.github.front.copy import Copy, Unusable
from tests.support.github.front.news import News
from tests.support.github.webhooks import SECRET, post_signed

_KEPT = ("pulls", "comments", "check_runs", "refs", "events")


class Front:
    def __init__(self, source, folder, name, default_branch, port, service, say):
        self._folder, self._service, self._say, self._trouble = folder, service, say, None
        copy = Copy(source, folder / "branches.git")
        if (default := default_branch or copy.default_branch()) not in copy.branches():
            raise Unusable(
                f"{source} has no branch {default or 'main or master'}; "
                "name the one that pulls merge into with OPTIONS='--base BRANCH'."
            )
        if not (key := folder / "app.pem").exists():
            write_app_key(key)
        try:
            self.github = FakeGitHub(copy, name=name, default_branch=default, port=port)
        except OSError as error:
            raise Unusable(
                f"Port {port} cannot be used: {error.strerror}. Give OPTIONS='--port N'."
            ) from error
        self._branches, self._news = Branches(self.github, say), News(self.github, say)
        self._http = httpx.Client(base_url=service, trust_env=False, timeout=10)
        with self.github.lock:
            self._load()
            self.github.app_key = load_pem_private_key(key.read_bytes(), None)
        self.settings = {
            "STACKQUAL_HOME": folder / "home",
            "STACKQUAL_GITHUB_URL": self.github.url,
            "STACKQUAL_GITHUB_APP_ID": APP_ID,
            "STACKQUAL_GITHUB_PRIVATE_KEY_FILE": key,
            "STACKQUAL_WEBHOOK_SECRET": SECRET,
        }

    def step(self):
        self._branches.follow()
        self._deliver()
        self._news.tell()
        self._save()

    def close(self):
        self._http.close()
        self.github.close()
        self._save()

    def _deliver(self):
        """Unlike GitHub, it keeps a webhook until a service takes it."""
        github, trouble = self.github, None
        while github.events and not trouble:
            try:
                answer = post_signed(self._http, github.events[0], github.events[0].body)
            except httpx.TransportError:
                trouble = f"Webhooks wait for `stackqual serve` at {self._service}"
                continue
            github.state["hook"]["status"] = answer.status_code
            if answer.is_success:
                del github.events[0]
            else:
                trouble = f"{self._service} refuses webhooks: {answer.text[:200]}"
        if trouble != self._trouble:
            self._say(trouble or f"Webhooks reach {self._service}")
        self._trouble = trouble

    def _load(self):
        if (file := self._folder / "state").exists():
            kept, self._branches.heads, next_id = pickle.loads(file.read_bytes())
            vars(self.github).update(kept)
            self.github.next_id = itertools.count(next_id).__next__

    def _save(self):
        github, draft = self.github, self._folder / "state.new"
        with github.lock:
            kept = {name: getattr(github, name) for name in _KEPT}
            draft.write_bytes(pickle.dumps((kept, self._branches.heads, github.next_id())))
            del github.requests[:], github.timeline[:]  # Only tests read them.
        draft.replace(self._folder / "state")
