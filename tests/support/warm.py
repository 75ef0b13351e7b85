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
from stackqual_workers import embedded
from tests.support import once, schema
from tests.support.project import CORPUS_GATE, Project, environment, tool

_POLICY = f"""
[builds.default]
run = "true"

[gates.unit]
kind = "command"
run = "true"
{CORPUS_GATE}"""


def _rehearse(folder):
    project = Project(folder)
    project.start(_POLICY)
    project.branch("change", {"tool": tool("grep -q beta $1 && exit 1")})
    with (
        patch.dict(os.environ, environment(project.home), clear=True),
        patch.object(embedded, "listen", _wake_directly),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        app(["check", "--repo", str(project.path)], standalone_mode=False)
    for thread in {*threading.enumerate()} - {threading.current_thread()}:
        thread.join()  # A fork would keep any lock that it held.


def _wake_directly(celery, prefix, names, wake):
    """Stands in for Celery's listener, whose thread never ends."""
    celery.send_task = lambda name, **options: wake(name)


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
        _rehearse(Path(scratch))
    if web := sys.modules.get("stackqual.web.app"):
        _make_app_ahead(web)
except Exception:
    traceback.print_exc()  # The tests will say better what is broken.
tempfile.tempdir = None  # Each command reads its own TMPDIR.
gc.collect()
gc.freeze()  # A collection in a fork would copy every page.
