"""What the service does about a blob store that is slow, or is not the scheduler's."""

import os
import time

import pytest
from sqlalchemy import select

from stackqual.admin.deployment import check_scheduler
from stackqual.core.errors import MachineFaultError
from stackqual.db.tables import QualificationRow
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import advance
from stackqual.queue import workers
from stackqual.settings import Settings

pytestmark = pytest.mark.sqlite


def test_others_can_write_while_advance_downloads_a_corpus_listing(project, monkeypatch):
    project.start()
    project.pull(1, {"one": "x"})
    assert project.check(1)["verdict"] == "pass"
    with ServiceContext(
        Settings(home=project.home, blob_url=str(project.home / "blobs"))
    ) as context:
        download, lock_was_held = context.blobs.backend.copy_to, []

        def watched(digest, to):
            lock_was_held.append(bool(context.database.engine.pool.checkedout()))
            return download(digest, to)

        monkeypatch.setattr(context.blobs.backend, "copy_to", watched)
        with context.database.write() as session:
            row = session.scalars(select(QualificationRow)).one()
            row.dirty = True
        advance(context, row.id)
        assert lock_was_held == [False]
        with context.database.read() as session:
            row = session.get_one(QualificationRow, row.id)
        assert (row.dirty, row.verdict) == (False, "pass")


def test_a_scheduler_with_another_home_or_blob_store_is_a_problem(tmp_path):
    fleet = {"home": tmp_path / "home", "broker_url": "redis://127.0.0.1:1/0"}
    with ServiceContext(Settings(**fleet, blob_url=str(tmp_path / "blobs"))) as context:
        workers.scheduler_heartbeat(context)
        assert check_scheduler(context).startswith("The last sweep")
        with (
            ServiceContext(Settings(**fleet, blob_url=str(tmp_path / "other"))) as other,
            pytest.raises(MachineFaultError, match="the same STACKQUAL_BLOB_URL"),
        ):
            check_scheduler(other)

        # It ran here once, and has moved.
        os.utime(tmp_path / "home/scheduler", (0, time.time() - 2 * workers.SILENT_SECONDS))
        with pytest.raises(MachineFaultError, match="the same --home"):
            check_scheduler(context)
        (tmp_path / "home/scheduler").unlink()
        with pytest.raises(MachineFaultError, match="the same --home"):
            check_scheduler(context)
    with ServiceContext(Settings(**fleet, token="sq_of_a_worker")) as worker:
        assert check_scheduler(worker).startswith("The last sweep")
