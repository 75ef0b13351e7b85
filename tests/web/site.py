"""The app on a real socket with no workers, and qualifications put straight into its database."""

import hashlib
import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from markupsafe import Markup

from stackqual.admin import access
from stackqual.admin.access import create_token
from stackqual.core.changes import ChangeReport, ChangeSummary, Members, Pattern
from stackqual.core.facts import Inputs, PolicyFile, Requests
from stackqual.core.observations import Observation, Status
from stackqual.core.packing import pack
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Reason
from stackqual.core.reports import GateReport, ItemCounts, ItemReport, Judgement
from stackqual.core.roles import Role
from stackqual.core.stack import ComposedCommit, Prerequisite, Stack
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.tables import RepositoryRow
from stackqual.qualifications import advance
from stackqual.web.access import SESSION_COOKIE, csrf_token

REPO = "acme/widgets"
PULLS = f"/api/v1/repos/{REPO}/pulls"
SECRET = "It's a Secret to Everybody"


def sha(name):
    return hashlib.sha1(str(name).encode()).hexdigest()


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def item(path, transition="regressed", message="exited 1", **candidate):
    return ItemReport(
        path=path,
        transition=transition,
        message=message,
        baseline=(Observation(Status.OK),),
        candidate=(Observation(Status.WRONG, message, **candidate),),
    )


def judgement(verdict="pass", items=(), **counts):
    """One gate, named corpus. With no verdict it is still running."""
    code = {"fail": "gate_failed", "inconclusive": "flaky"}.get(verdict)
    message = items[0].message if items else "It went wrong."
    counts = counts or {"same": 3}
    gate = GateReport(
        name="corpus",
        kind="corpus",
        outcome=verdict or "running",
        required=True,
        summary="Summary.",
        counts=ItemCounts(total=sum(counts.values()), **counts),
        runs=6,
    )
    return Judgement(
        state="finished" if verdict else "running",
        verdict=verdict,
        reasons=[Reason(code=code, message=message, next_step="Mend it.", gate="corpus")]
        if code
        else [],
        gates=[gate],
        items={"corpus": list(items)},
    )


def pattern(title, functions=1, edits=None, **fields):
    """Its functions are the first ones of the corpus that ``Site.changed`` makes up."""
    example = {"item": "0.s", "function": "f0", "diff": "@@ -1,1 +1,1 @@\n-setbe %al\n+setle %al\n"}
    given = {"id": sha(title)[:12], "kind": "instructions", "example": example} | fields
    return Pattern(
        title=title, items=functions, functions=functions, edits=edits or [title], **given
    )


def doubt(code, **reason):
    """An inconclusive judgement with one reason."""
    reason = Reason(**{"code": code, "message": "Why.", "next_step": "Act."} | reason)
    return Judgement(state="finished", verdict="inconclusive", reasons=[reason])


def below(number, by, repo=REPO, merged=False):
    """A direct prerequisite."""
    return Prerequisite(
        pull=f"{repo}#{number}",
        head=sha(number),
        source="text",
        merged=merged,
        needed_by=[f"{REPO}#{by}"],
    )


def text(response):
    assert response.status_code == 200, response.text
    return Markup(response.text).striptags()


class Site:
    def __init__(self, context, client):
        self.context, self.client = context, client
        client.cookies.clear()
        self.url = str(client.base_url).rstrip("/")
        self.get, self.post = client.get, client.post

    def bearer(self, role, repo=None, name=None):
        token = create_token(self.context, name or role, Role(role), repo)
        return {"Authorization": f"Bearer {token}"}

    def session(self, login):
        """The headers of a signed-in browser. None is the operator."""
        if login:
            secret = access.sign_in(self.context, login)
        else:
            code = access.operator_link(self.context, "").partition("=")[2]
            secret = access.sign_in_operator(self.context, code)
        return {"Cookie": f"{SESSION_COOKIE}={secret}", "X-CSRF-Token": csrf_token(secret)}

    def changed(self, patterns, judged=None, **fields):
        """A judgement whose gate has these patterns. Item ``N.s`` has the one function ``fN``."""
        count, rare = max(one.functions for one in patterns), sum(one.rare for one in patterns)
        counts = dict.fromkeys(["changed", "functions", "changed_functions", "explained"], count)
        counts |= {"common_patterns": len(patterns) - rare, "rare_patterns": rare}
        report = ChangeReport(patterns=patterns, **counts | fields)
        members = Members(
            items=[(f"{n}.s", {}) for n in range(count)],
            functions=[(n, f"f{n}") for n in range(count)],
            patterns={one.id: list(range(one.functions)) for one in patterns},
        )
        blobs = {
            name: self.context.blobs.put(pack([record.model_dump_json().encode()]))
            for name, record in (("report", report), ("members", members))
        }
        first = [*[p for p in patterns if not p.rare][:3], *[p for p in patterns if p.rare][:3]]
        summary = ChangeSummary(**dict(report) | blobs | {"patterns": first})
        judged = judged or judgement(changed=count)
        gate = judged.gates[0].model_copy(update={"changes": summary})
        return judged.model_copy(update={"gates": (gate,)})

    def make_private(self):
        repository = self.register()
        with self.context.database.write() as session:
            session.get_one(RepositoryRow, repository).private = True

    def register(self, name=REPO, *, local=False, url="/srv/widgets.git", base="base"):
        with self.context.database.write() as session:
            row = repositories.save(session, name, local=local, url=url, default_branch="main")
            repositories.set_target(session, row.id, "main", sha(base))
        return row.id

    def pull(self, number, *, local=False, head=None, **fields):
        pull = Pull(
            repo=REPO,
            number=number,
            head=sha(head or number),
            **{"title": f"Pull {number}", "base_branch": "main", "head_branch": "topic"} | fields,
        )
        repository = self.register(local=local)
        with self.context.database.write() as session:
            return pulls.save(session, repository, pulls.find(session, repository, pull.key), pull)

    def qualify(
        self,
        number,
        judged=None,
        *,
        on=(),
        local=False,
        outsiders=(),
        stack=None,
        approvals=0,
        **fields,
    ):
        """Store a qualification of the pull, on a chain of those in ``on``, and give its id.

        ``stack`` has any other fields of its stack, and ``approvals`` is what the policy asks."""
        more = stack or {}
        row = self.pull(number, local=local, **fields)
        names = [f"{REPO}#{below}" for below in on]
        stack = Stack(
            **row.pull.model_dump(include={"repo", "number", "title", "draft", "head"}),
            pull=row.pull.name,
            outsiders=outsiders,
            target="main",
            base=sha("base"),
            baseline=ComposedCommit(commit=sha("baseline"), tree=sha("before")),
            candidate=ComposedCommit(commit=sha("candidate"), tree=sha("after")),
            prerequisites=[
                Prerequisite(
                    pull=name, head=sha(below), source="text", merged=False, needed_by=[by]
                )
                for below, name, by in zip(on, names, [*names[1:], row.pull.name], strict=False)
            ],
        )
        stack = Stack(**dict(stack) | more)
        policy = PolicyFile(
            name="policy.toml", text=f"approvals = {approvals}" if approvals else ""
        )
        inputs = Inputs(stack=stack, base_tree=sha("tree"), policy=policy)
        with self.context.database.write() as session:
            pulls.set_links(session, row, stack, ())
            run = "check" if local else qualifications.SERVICE
            opened = qualifications.add(session, row, run, inputs, Requests(survey="survey"))
            advance.store_judgement(session, opened, judged or judgement())
        return opened.id
