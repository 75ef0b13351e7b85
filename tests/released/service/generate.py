"""Writes this version's archive. It needs bubblewrap and PostgreSQL.

It runs under a host name and in a folder of its own, so that the archive tells of no machine.
"""

import json
import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from sqlalchemy import select

from stackqual.admin.access import create_token
from stackqual.core.jobs import Decline
from stackqual.core.roles import Role
from stackqual.db import intake
from stackqual.db.columns import now
from stackqual.db.tables import DeclineRow, WorkerRow
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.released.service import FOLDER, TOKEN, answers, sample
from tests.released.service.contents import contents
from tests.released.service.story import Story
from tests.support.github import hosting
from tests.support.project import NAME, Project
from tests.support.servers import Postgres
from tests.support.service import Service

ROOT = Path("/srv")
MADE = ROOT / "made"
_SECRETS = r"PRIVATE KEY|gh[sp]_\w{20}|sq_[\w-]{40}"


def generate(host, home):
    project = Project(ROOT)
    project.start(sample.POLICY, **sample.START)
    serve(project)
    run(project, "backup", MADE / "backup")
    copy_home(project.home, MADE / "home")
    dump_postgres(project)
    with answers.client_of(Settings(home=shutil.copytree(MADE / "home", ROOT / "asked"))) as client:
        (MADE / "answers.json").write_text(json.dumps(answers.record(client), indent=1))
    places = [re.escape(f"{path}/") for path in (Path.cwd(), sys.prefix, home)]
    # In binary data, a short host name would turn up by chance.
    telling = "|".join([_SECRETS, *places, rf"[\"' @]{re.escape(host)}[\"' \n]"]).encode()
    for name, data in contents(MADE):
        assert not (found := re.search(telling, data)), f"{name} holds {found[0]}"
    with tarfile.open(archive := FOLDER / f"{version('stackqual')}.tar.xz", "w:xz") as tar:
        for path in sorted(MADE.iterdir()):
            tar.add(path, path.name, filter=nobodys)
    print(f"Wrote {archive}: {archive.stat().st_size:,} bytes")


def serve(project):
    with hosting(project, requalify_seconds=0, slots=2, pass_env="HOLD") as github:
        project.env["HOLD"] = "600"
        # By its path, so that no later reader of this database calls a port that was the fake's.
        run(project, "repo", "add", NAME, "--url", github.bare)
        lab = run(project, "token", "create", "lab", "--scope", NAME, "--gate", "hardware").strip()
        project.branch("local", {"README": "Checked here\n"})
        run(project, "check", "--name", NAME)
        with ServiceContext(Settings(home=project.home)) as context:
            with mock.patch("secrets.token_urlsafe", return_value=TOKEN):
                create_token(context, "operations", Role.ADMIN)
            (service := Service(project)).start()
            try:
                Story(github, service, {"Authorization": f"Bearer {lab}"}).play()
            finally:
                service.stop(kill=True)
            assert "Traceback" not in service.log.read_text(), service.log.read_text()
            add_a_fleets_rows(context, github)
    project.env = {}


def add_a_fleets_rows(context, github):
    """Only in a fleet does a delivery wait to be recorded, or a worker decline a job."""
    github.comment(1, "Thank you.")
    event, why = github.events[-1], Decline(why="cc is not installed on the worker")
    with context.database.write() as session:
        intake.queue_delivery(session, event.guid, event.name, event.body)
        worker = session.scalars(select(WorkerRow.name)).one()
        session.add(DeclineRow(worker=worker, environment="0" * 64, decline=why, declined_at=now()))


def run(project, *arguments):
    done = project.run(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_home(home, to):
    """Without its caches, and without the free pages that keep what was deleted."""
    for part in ("mirrors", "blobs"):
        shutil.copytree(home / part, to / part)
    with closing(sqlite3.connect(home / "stackqual.db")) as database:
        database.execute("VACUUM INTO ?", [str(to / "stackqual.db")])


def dump_postgres(project):
    with Postgres() as postgres:
        project.env = {"STACKQUAL_DATABASE_URL": (url := postgres.new_database())}
        run(project, "restore", MADE / "backup", "--home", ROOT / "restored")
        options = ["--inserts", "--no-owner", "--no-privileges"]
        dump = subprocess.check_output([postgres.bin / "pg_dump", *options, url], text=True)
    for_psql_alone = re.compile(r"^\\(un)?restrict .*\n", re.MULTILINE)
    (MADE / "postgres.sql").write_text(for_psql_alone.sub("", dump))


def nobodys(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    if sys.argv[1:]:
        generate(*sys.argv[1:])
    else:
        apart = ["--dev-bind", "/", "/", "--tmpfs", ROOT, "--unshare-uts", "--hostname", "builder"]
        again = [sys.executable, "-m", __spec__.name, platform.node(), Path.home()]
        env = {"PATH": "/usr/bin:/bin", "HOME": str(ROOT)}
        os.execvpe("bwrap", ["bwrap", "--die-with-parent", *apart, "--", *again], env)
