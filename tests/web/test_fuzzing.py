"""Schemathesis against the app on loopback, over a home that a real service has filled.

``FUZZING_EXAMPLES=30 pytest -s tests/web/test_fuzzing.py`` is the long run, with every phase.
"""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from stackqual.admin.access import create_token
from stackqual.core.roles import Role
from stackqual.github.context import ServiceContext
from stackqual.qualifications.refresh import refresh
from stackqual.settings import Settings
from stackqual.web.api import admin
from tests.support.project import NAME
from tests.support.service import SECRET, Service
from tests.web.compatibility import ROOT, operations
from tests.web.site import serving
from tests.web.test_hostile import FILE, ITEM, open_pulls, review

EXAMPLES = os.environ.get("FUZZING_EXAMPLES")
CHECKS = """not_a_server_error,status_code_conformance,content_type_conformance,\
response_headers_conformance,response_schema_conformance,allow_header_conformance"""


def populate(project):
    """Gives the values that lead somewhere, by the name of their parameter or field."""
    open_pulls(project)
    with Service(project) as service:
        service.announce(1, 2, 3)
        review(service)
        found = service.verdict(2)
        item = f"/api/v1/qualifications/{found['id']}/gates/corpus/item"
        runs = service.http.get(item, params={"path": ITEM}).json()["item"]["candidate"]
        workers = service.http.get("/api/v1/workers").json()["items"]
        service.stop(kill=True)  # So its worker stays listed.
    owner, name = NAME.split("/")
    one = {"owner": owner, "name": name, "number": 2, "id": found["id"], "reference": "v1"}
    one |= {"qualification": found["id"], "digest": runs[0]["log"], "path": ITEM, "file": FILE}
    one |= {"head": found["head"], "commit": found["head"], "after": found["base"], "line": 1}
    one |= {"change": found["change"], "pull": "#3", "link": "https://example.org/1", "page": 1}
    one |= {
        "gate": "corpus",
        "gates": ["corpus"],
        "worker": workers[0]["name"],
        "to": 3,
        "since": 1,
    }
    lab = {"gate": ["hardware"], "commit": [found["candidate"]["commit"]], "elsewhere": [{}]}
    decisions = {"id": [1, 2, 3, 4, 5]}
    return {
        "values": {key: [value] for key, value in one.items()} | {"finding": [1, 2, 3]},
        "by_operation": {"attest": lab, "attest_merge_group": lab}
        | {f"withdraw_{kind}": decisions for kind in ("approval", "waiver", "own_policy")},
        "urls": [str(project.path), str(project.path / "absent")],
    }


@pytest.mark.sqlite
@pytest.mark.timeout(1800 if EXAMPLES else 300)
def test_no_request_breaks_the_server_or_its_document(server, project, monkeypatch, request):
    app, database, answers = server[0], None, Counter()
    if os.environ.get("TEST_DATABASE") == "postgres":
        database = project.env["STACKQUAL_DATABASE_URL"] = request.getfixturevalue("postgres_url")
    known, register = populate(project), admin.register

    def register_locally(context, name, url, *more, **named):
        assert url in known["urls"], "A generated URL got past the hooks."
        return register(context, name, url, *more, **named)

    async def counting(scope, receive, send):
        async def count(message):
            if "status" in message:
                answers[getattr(scope.get("route"), "name", None), message["status"]] += 1
            await send(message)

        await app(scope, receive, count)

    monkeypatch.setattr(admin, "register", register_locally)
    settings = Settings(home=project.home, database_url=database, webhook_secret=SECRET)
    with ServiceContext(settings) as context, serving(counting) as client:
        assert context.github is None
        app.state.context = context
        known["admin"] = f"Bearer {create_token(context, 'fuzzer', Role.ADMIN)}"
        known["lab"] = f"Bearer {create_token(context, 'rig', Role.VIEWER, NAME, ['hardware'])}"
        (project.marks / "openapi.json").write_text(json.dumps(app.openapi()))
        done = schemathesis(client.base_url, known, project.marks)
        assert done.returncode == 0, done.stdout + done.stderr
        refresh(context)  # What was accepted must not break what reads it later.
        assert client.get(f"/api/v1/repos/{NAME}/pulls/2/qualification").json()["id"]
    every = {operation["operationId"] for operation in operations(app.openapi()).values()}
    unreached = every - {name for name, status in answers if status < 300}
    print(done.stdout)
    print(f"{answers.total()} requests. Never answered with 2xx: {sorted(unreached)}")
    print(sorted(Counter(status for _, status in answers.elements()).items()))
    assert len(unreached) < len(every) / 3, unreached


def schemathesis(address, known, folder):
    short = ["--phases=fuzzing", "--max-examples=3", "--mode=positive"]
    options = [f"--max-examples={EXAMPLES}", "--continue-on-failure"] if EXAMPLES else short
    options += [f"--checks={CHECKS}", "--seed=1", "--no-shrink", "--max-redirects=0"]
    options += ["--generation-database=none", "--generation-with-security-parameters=false"]
    options += ["--suppress-health-check=all", "--warnings=off", "--request-timeout=60"]
    # Nothing else of the environment, so no proxy.
    env = {"PYTHONPATH": str(ROOT), "SCHEMATHESIS_HOOKS": "tests.web.fuzzing_hooks"}
    return subprocess.run(
        [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            "openapi.json",
            f"--url={address}",
            *options,
        ],
        cwd=folder,
        env=env | {"FUZZING_KNOWN": json.dumps(known)},
        capture_output=True,
        text=True,
    )
