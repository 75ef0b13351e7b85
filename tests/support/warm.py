"""Imported by the process that commands are forked from, so that none of them repeats this.

Much of a small check is first-time work: lazy imports, schemas and compiled SQL.
"""

import gc
import io
import os
import sys
import tempfile
import threading
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from stackqual.cli.main import app
from stackqual.db import database
from stackqual_workers.scheduling import control_tasks, sweep_service
from tests.support import once, schema
from tests.support.project import CORPUS_GATE, Project, environment, tool

_POLICY = f"""
[builds.default]
run = "true"

[gates.unit]
kind = "command"
run = "true"

[gates.numbers]
kind = "numerical"
corpus = "items"
format = "text"
run = "echo 1"
reference = "echo 1"
{CORPUS_GATE}"""
_CHANGE = 'grep -q beta $1 && exit 1; echo changed > "$2"; exit'


def _rehearse_check(project):
    with (
        patch.dict(os.environ, environment(project.home), clear=True),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        app(["check", "--repo", str(project.path)], standalone_mode=False)


def _rehearse_service(project, web):
    """It has no workers, since Celery's listener is a thread that never ends."""
    from tests.support.desk import Desk
    from tests.web.site import PULLS, serving

    desk = Desk(project)
    with desk.context as context, serving(web.create_app(context)) as client:
        for _ in range(2):  # The second round supersedes the first.
            project.pull(1, {"tool": tool(_CHANGE)})
            desk.announce(1)
            for task in control_tasks(context).values():
                task()
            sweep_service(context)
            client.get(f"{PULLS}/1/qualification").raise_for_status()


def _make_app_ahead(server):
    """Each fork serves once, from its own copy."""
    made = server.create_app(None)

    def create_app(context):
        made.state.context = context
        return made

    server.create_app = create_app


once.remember()
database.upgrade = schema.upgrade
try:
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        project.start(_POLICY)
        project.branch("change", {"tool": tool(_CHANGE)})
        _rehearse_check(project)
        if web := sys.modules.get("stackqual.web.app"):
            _rehearse_service(project, web)
            _make_app_ahead(web)
except Exception:
    traceback.print_exc()  # The tests will say better what is broken.
for thread in {*threading.enumerate()} - {threading.current_thread()}:
    thread.join()  # A fork would keep any lock that it held.
tempfile.tempdir = None  # Each command reads its own TMPDIR.
gc.collect()
gc.freeze()  # A collection in a fork would copy every page.
