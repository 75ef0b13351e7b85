"""What the service does about a blob store that is slow, or is not the scheduler's."""

import os
import time

import pytest
from sqlalchemy import select

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import Context
from stackqual.services.fleet import pulses
from stackqual.services.fleet.health import check_scheduler
from stackqual.services.judging.advance import advance
from stackqual.settings import Settings
from stackqual.store.tables import QualificationRow

pytestmark = pytest.mark.sqlite


def test_others_can_write_while_advance_downloads_a_corpus_listing(project, monkeypatch):
    project.start()
    project.pull(1, {"one": "x"})
    assert project.check(1)["verdict"] == "pass"
    with Context(Settings(home=project.home, blob_url=str(project.home / "blobs"))) as context:
        download, turn_was_held = context.blobs.shelf.copy_to, []

        def watched(digest, to):
            turn_was_held.append(bool(context.database.engine.pool.checkedout()))
            return download(digest, to)

        monkeypatch.setattr(context.blobs.shelf, "copy_to", watched)
        with context.database.write() as session:
            row = session.scalars(select(QualificationRow)).one()
            row.dirty = True
        advance(context, row.id)
        assert turn_was_held == [False]
        with context.database.read() as session:
            row = session.get_one(QualificationRow, row.id)
        assert (row.dirty, row.verdict) == (False, "pass")


def test_a_scheduler_with_another_home_or_blob_store_is_a_problem(tmp_path):
    fleet = {"home": tmp_path / "home", "broker_url": "redis://127.0.0.1:1/0"}
    with Context(Settings(**fleet, blob_url=str(tmp_path / "blobs"))) as context:
        pulses.beat(context)
        assert check_scheduler(context).startswith("The last sweep")
        with (
            Context(Settings(**fleet, blob_url=str(tmp_path / "other"))) as other,
            pytest.raises(MachineFaultError, match="the same STACKQUAL_BLOB_URL"),
        ):
            check_scheduler(other)

        # It ran here once, and has moved.
        os.utime(tmp_path / "home/scheduler", (0, time.time() - 2 * pulses.SILENT_SECONDS))
        with pytest.raises(MachineFaultError, match="the same --home"):
            check_scheduler(context)
        (tmp_path / "home/scheduler").unlink()
        with pytest.raises(MachineFaultError, match="the same --home"):
            check_scheduler(context)
    with Context(Settings(**fleet, token="sq_of_a_worker")) as worker:
        assert check_scheduler(worker).startswith("The last sweep")
