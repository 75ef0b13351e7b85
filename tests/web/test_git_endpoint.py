"""The real git program, fetching from the service."""

import gzip
import os
import random
import socket
import subprocess

import psutil
import pytest

from stackqual.admin.git_serving import fetch_command
from stackqual.db import repositories
from stackqual.git.mirror import Mirror
from stackqual.git.transfer import packet
from stackqual.qualifications.refresh import refresh
from tests.support.desk import Desk
from tests.support.project import wait_for
from tests.support.repos import Repo
from tests.web.site import REPO, Site

UPLOAD = f"/{REPO}.git/git-upload-pack"
V2 = {"Git-Protocol": "version=2"}


class Served(Site):
    def __init__(self, desk, client, folder):
        super().__init__(desk.context, client)
        self.desk, self.project, self.clone = desk, desk.project, Repo(folder)
        self.remote = f"{self.url}/{REPO}.git"

    def open(self, number, files, **more):
        self.project.pull(number, files, **more)
        self.desk.announce(number)
        return self.desk.stack(number)

    def git(self, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        run = {"cwd": self.clone.path, "env": env, "capture_output": True, "text": True}
        return subprocess.run(["git", *words], **run)

    def fetch(self, *words, version=2):
        done = self.git("-c", f"protocol.version={version}", "fetch", *words)
        assert done.returncode == 0, done.stderr
        return self.clone.head("FETCH_HEAD")

    def has(self, id):
        return self.git("cat-file", "-e", id).returncode == 0

    def hide(self, name):
        with self.context.database.write() as session:
            repositories.find(session, name).private = True


@pytest.fixture
def served(server, project, tmp_path):
    app, client = server
    project.start()
    desk = Desk(project)
    with desk.context:
        app.state.context = desk.context
        yield Served(desk, client, tmp_path / "clone")


def fetching(*words):
    return packet("command=fetch\n") + b"0001" + b"".join(map(packet, words)) + b"0000"


@pytest.mark.parametrize("version", [0, 2])
def test_candidates_are_fetched_by_ref_and_by_id(served, version):
    served.open(1, {"one": "1"})
    old = served.open(2, {"two": "old"}, body="Depends on #1")
    new = served.open(2, {"two": "new"}, body="Depends on #1")
    # Enough of the client's own history for several rounds, which it compresses.
    for n in range(40):
        served.clone.git("commit", "-q", "--allow-empty", "-m", str(n))
    for name, commit in (
        ("refs/pull/2/baseline", new.baseline.commit),
        ("refs/pull/2/candidate", new.candidate.commit),
        ("refs/pull/2/revisions/1", old.head),
        ("main", new.base),
    ):
        assert served.fetch(served.remote, name, version=version) == commit
    command = fetch_command(served.url, REPO, old.candidate.commit).split()
    assert served.fetch(*command[2:], version=version) == old.candidate.commit
    assert served.clone.git("show", "FETCH_HEAD:two") == "old"
    pushed = served.git("push", served.remote, "main:refs/heads/pushed")
    assert pushed.returncode
    assert "fetching only" in pushed.stderr


def test_another_mirror_takes_what_is_served_and_skips_the_rest(served, tmp_path):
    candidate, mirror = served.open(1, {"one": "1"}).candidate.commit, Mirror(tmp_path / "worker")
    mirror.fetch_commits(served.remote, ["1" * 40, candidate])
    assert mirror.has_commit(candidate)


def test_a_shallow_fetch_can_be_deepened(served):
    old = served.open(1, {"one": "old"})
    served.open(1, {"one": "new"})
    served.fetch("--depth=1", served.remote, old.candidate.commit)
    assert not served.has(old.base)
    served.fetch("--unshallow", served.remote, old.candidate.commit)
    assert served.has(old.base)


def test_only_the_services_own_commits_are_served(served, tmp_path):
    project, library = served.project, Repo(tmp_path / "library")
    foreign = library.commit({"secret": "of another repository"})
    # As a prerequisite in another repository brings it.
    mirror = served.context.mirror(REPO)
    mirror.fetch_commits(str(library.path), [foreign])
    below = project.branch("experiment", {"secret": "of a local check"})
    local = project.commit({"more": "secrets"})
    candidate = project.check("--name", REPO)["candidate"]["commit"]
    blob, tree = project.head("HEAD:secret"), project.head("HEAD^{tree}")
    stack = served.open(1, {"one": "1"}, title=f"Mentions {local}")
    hidden = [foreign, below, local, candidate, blob, tree]
    assert all(id in mirror.repository for id in hidden)

    for version in (0, 2):
        for id in [*hidden, "1" * 40]:
            done = served.git("-c", f"protocol.version={version}", "fetch", served.remote, id)
            assert f"not our ref {id}" in done.stderr
    served.fetch(served.remote, "refs/*:refs/all/*")
    assert served.has(stack.candidate.commit)
    assert not any(map(served.has, hidden))

    def ask(*words):
        return served.post(UPLOAD, content=fetching(f"want {stack.head}", *words), headers=V2)

    assert b"ACK" in ask(f"have {stack.base}").content
    assert ask(f"have {local}").content == ask(f"have {'1' * 40}").content
    assert b"unshallow" not in ask(f"shallow {local}", "deepen 2147483647", "done").content
    for line in (f"want {local.upper()}", f"want {local}x", f"oid {blob}", "command=object-info"):
        assert ask(line, "done").status_code == 400


def test_a_private_repository_takes_a_token_and_looks_like_none(served):
    head = served.open(1, {"one": "1"}).head
    served.register("acme/other")
    served.register("acme/local", local=True)
    viewer, other = served.bearer("viewer"), served.bearer("viewer", "acme/other", "scoped")
    served.hide(REPO)

    def answers(repo, headers):
        refs = served.get(f"/{repo}.git/info/refs?service=git-upload-pack", headers=headers)
        pack = served.post(f"/{repo}.git/git-upload-pack", content=b"0000", headers=headers)
        return [(a.status_code, a.headers.get("www-authenticate"), a.text) for a in (refs, pack)]

    for headers, status in (({}, 401), ({"Authorization": "Basic ?"}, 401), (other, 404)):
        closed = answers(REPO, headers)
        assert closed == answers("acme/none", headers) == answers("acme/local", headers)
        assert [answer[0] for answer in closed] == [status, status]
    assert "could not read Username" in served.git("fetch", served.remote, head).stderr
    token = viewer["Authorization"].split()[1]
    assert served.fetch(served.remote.replace("//", f"//reader:{token}@"), head) == head
    assert answers(REPO, viewer)[0][0] == 200


def test_bodies_are_unpacked_within_a_limit(served):
    head, packed = served.open(1, {"one": "1"}).head, V2 | {"Content-Encoding": "gzip"}
    body = gzip.compress(fetching(f"want {head}", "done"))
    assert b"PACK" in served.post(UPLOAD, content=body, headers=packed).content
    for bad in (body[:-9], b"plain", gzip.compress(b"0000" * 2**21), gzip.compress(b"0003")):
        assert served.post(UPLOAD, content=bad, headers=packed).status_code == 400


def test_git_ends_when_the_client_goes(served):
    served.project.pull(1, {"big": random.Random(0).randbytes(12 * 2**20)})
    served.desk.announce(1)
    refresh(served.context)
    body = fetching(f"want {served.project.head()}", "done")
    head = f"POST {UPLOAD} HTTP/1.1\r\nHost: localhost\r\nGit-Protocol: version=2\r\n"
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", served.client.base_url.port))
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        assert client.recv(12) == b"HTTP/1.1 200"
        [git] = [child for child in psutil.Process().children() if "upload-pack" in child.cmdline()]
    wait_for(lambda: not git.is_running())
