"""``stackqual status`` against the app on a real socket."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from stackqual.cli import remote
from stackqual.cli.main import app
from stackqual.core.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.core.reports import Judgement
from stackqual.core.reviews import Waiver
from tests.cli.released import fields
from tests.support.project import wait_for
from tests.support.repos import Repo
from tests.web.site import REPO, item, judgement, sha

PULL = f"{REPO}#2"
OUT_OF_SCOPE = Judgement(state="out_of_scope")


@pytest.fixture
def status(site, monkeypatch):
    monkeypatch.setattr(remote, "PAUSE_SECONDS", 0.02)

    def run(*arguments, url=site.url, token=None):
        env = {"STACKQUAL_URL": url, "STACKQUAL_TOKEN": token}
        words = ["status", *map(str, arguments)]
        return CliRunner().invoke(app, words, env=env, catch_exceptions=False)

    return run


@contextmanager
def answering(*answers):
    """A server that gives these answers in order, hangs up for None, and notes each token."""
    tokens, left = [], list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            if answer := left.pop(0):
                self.send_response_only(answer[0])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(answer[1])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", tokens
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("below", "own", "code", "last"),
    [
        (judgement(), judgement(), 0, "PASS"),
        (judgement("fail"), judgement(), 1, "FAIL"),
        (judgement("inconclusive"), judgement(), 3, "INCONCLUSIVE"),
        (judgement(None), judgement(), 3, "none yet"),
        (judgement(), judgement(None), 3, "none yet"),
        (OUT_OF_SCOPE, OUT_OF_SCOPE, 0, "out of scope"),
        (judgement(None), OUT_OF_SCOPE, 3, "none yet"),
    ],
)
def test_it_exits_by_the_whole_stack(site, status, below, own, code, last):
    site.qualify(1, below)
    site.qualify(2, own, on=[1])
    done = status(PULL)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (code, f"Stack: {last}")


def test_a_pass_that_is_out_of_date_is_not_0(site, status):
    site.qualify(1, state="closed")
    site.qualify(2)
    closed = status(f"{REPO}#1", "--wait")
    assert (closed.exit_code, "is closed" in closed.stdout) == (3, True)
    with pytest.raises(MachineFaultError, match="has not received that push"):
        status(PULL, "--head", sha("pushed"))
    site.register(base="moved")
    moved = status(PULL)
    assert (moved.exit_code, moved.stdout.splitlines()[-1]) == (3, "Verdict: out of date")
    document = status(PULL, "--json")
    assert (document.exit_code, sorted(json.loads(document.stdout))) == (3, fields({})["status"])


def test_it_lists_the_merge_blockers_even_for_a_service_that_sends_none(site, status):
    site.qualify(2, draft=True, approvals=1)
    blocked = "Not ready to merge: it is a draft; it needs 1 approval."
    assert blocked in status(PULL).stdout
    sent = site.get(f"/api/v1/repos/{REPO}/pulls/2/qualification").json()
    del sent["merge_blockers"]
    clear = sent | {"draft": False, "approvals": {}}
    answers = [(200, json.dumps(one).encode()) for one in (sent, clear, clear | {"ready": True})]
    with answering(*answers) as (url, _):
        assert blocked in status(PULL, url=url).stdout
        readies = [json.loads(status(PULL, "--json", url=url).stdout)["ready"] for _ in range(2)]
    assert readies == [False, True]


def test_it_shows_items_and_waivers_as_text_and_writes_the_reports(site, status, tmp_path):
    waiver = Waiver(id=1, gate="corpus", items=("b",), reason="Known\x1b[2J", by="maintainer")
    judged = judgement("fail", [item("a\x1b]0;x\x07")], regressed=1)
    id = site.qualify(2, judged.model_copy(update={"waivers": (waiver,)}))
    done = status(PULL, "--markdown", tmp_path / "r.md", "--junit", tmp_path / "r.xml")
    assert "\x1b" not in done.output
    assert "waived: b in gate corpus, by maintainer: Known" in done.stdout
    assert f"{site.url}/qualifications/{id}/gates/corpus" in done.stdout
    assert "FAIL" in (tmp_path / "r.md").read_text()
    assert "<failure" in (tmp_path / "r.xml").read_text()
    with pytest.raises(NotFoundError):
        status(f"{REPO}#9", "--junit", tmp_path / "r.xml")
    assert (tmp_path / "r.xml").read_text() == ""


def test_it_waits_for_the_head_that_was_pushed(site, server, status):
    site.qualify(2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(status, PULL, "--timeout", 60, "--head", sha("pushed"), "--json")
        wait_for(lambda: len(server[0].state.waiters) or waiting.done())
        site.qualify(2, judgement("fail"), head="pushed")
    done = waiting.result()
    assert (done.exit_code, json.loads(done.stdout)["head"]) == (1, sha("pushed"))


def test_it_outlasts_a_restart_only_while_waiting(site, status):
    path = f"/api/v1/repos/{REPO}/pulls/2/qualification"
    answers = []
    for judged in (judgement(None), judgement()):
        site.qualify(2, judged)
        answers.append((200, site.get(path).content))
    with answering(answers[0], None, (502, b"<html>"), answers[1]) as (url, _):
        done = status(PULL, "--wait", url=url)
    assert (done.exit_code, done.stderr.count("Trying again")) == (0, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(MachineFaultError, match="cannot be reached: Connection refused"):
            status(PULL, url=f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_the_token_goes_only_to_the_configured_service(site, status):
    site.qualify(2)
    site.make_private()
    token = site.bearer("viewer")["Authorization"].removeprefix("Bearer ")
    with pytest.raises(NotFoundError, match="needs STACKQUAL_TOKEN"):
        status(PULL, "--wait", "--head", sha(2))
    with pytest.raises(StackqualError, match="refuses STACKQUAL_TOKEN"):
        status(PULL, token="sq_wrong")
    with answering((200, b"{}"), (302, b"")) as (other, tokens):
        address = f"{other}/{REPO}/pull/2/diff?file=a"
        assert (status(address, token=token).exit_code, tokens) == (0, [])
        with pytest.raises(MachineFaultError, match="does not answer as"):
            status(address, url=None, token=token)
        with pytest.raises(StackqualError, match="redirects"):
            status(PULL, url=other, token=token)
    assert tokens == [None, f"Bearer {token}"]


def test_the_repository_is_origins(site, status, tmp_path, monkeypatch):
    site.qualify(2)
    monkeypatch.chdir((clone := Repo(tmp_path / "clone")).path)
    with pytest.raises(StackqualError, match="--name"):
        status(2)
    clone.git("remote", "add", "origin", f"git@git.invalid:{REPO}.git")
    assert status("#2").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["topic"], {}, "does not name a pull"),
        ([PULL, "--head", "HEAD"], {}, "commit's id"),
        ([PULL, "--name", "acme/other"], {}, "--name says"),
        ([PULL, "--junit", "."], {}, "cannot be written"),
        ([PULL], {"url": None}, "where the service is"),
        ([PULL], {"url": "localhost:8000"}, "must be an address"),
        ([PULL], {"token": "a\nb"}, "is not a token"),
    ],
)
def test_wrong_use_names_its_cause(status, arguments, options, cause):
    with pytest.raises(StackqualError, match=cause):
        status(*arguments, **options)


def test_check_writes_the_same_reports(project, tmp_path):
    project.start('[gates.unit]\nkind = "command"\nrun = "test ! -e broken"')
    project.branch("work", {"broken": "x"})
    done = project.run("check", "--markdown", tmp_path / "r.md", "--junit", tmp_path / "r.xml")
    assert done.returncode == 1
    assert "FAIL" in (tmp_path / "r.md").read_text()
    assert "<failure" in (tmp_path / "r.xml").read_text()
