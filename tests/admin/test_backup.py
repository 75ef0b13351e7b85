"""A restored service is the one that was backed up, whichever database either has."""

import json
import os
import shutil
import stat
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import select

from stackqual.admin import backup, retention
from stackqual.admin.access import create_token, list_tokens, resume_tokens
from stackqual.admin.backup import back_up, restore
from stackqual.core.checks import CheckReport
from stackqual.core.errors import StackqualError
from stackqual.core.records import digest
from stackqual.core.roles import Role
from stackqual.db.tables import Base
from stackqual.git.program import git
from stackqual.github import report_queue
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual.web.app import create_app
from tests.admin import history
from tests.admin.history import Office, judged_again, stored_blobs
from tests.support.project import NAME, tool, wait_for
from tests.web.site import PULLS, serving

_OF_THE_PROCESSES = ("pulses", "workers")
_RESET = ("unreported", "suspended_at")


def everything(context):
    with context.database.read() as session:
        rows = {
            table.name: sorted(
                repr({name: value for name, value in row.items() if name not in _RESET})
                for row in session.execute(select(table)).mappings()
            )
            for table in Base.metadata.sorted_tables
            if table.name not in _OF_THE_PROCESSES
        }
    mirror = context.mirror(NAME).path
    objects = git(mirror, "cat-file", "--batch-all-objects", "--batch-check")
    return rows, git(mirror, "for-each-ref"), objects, stored_blobs(context)


def test_from_sqlite_to_a_fleets_stores_and_back(past, postgres_url, s3, tmp_path, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    fleet = Settings(home=tmp_path / "fleet", database_url=postgres_url, blob_url=s3.new_bucket())
    original = everything(past.office.context)
    restore(fleet, past.backup)
    with ServiceContext(fleet) as context:
        assert everything(context) == original
        back_up(context, tmp_path / "again")
        create_token(context, "numbered after the restored one", Role.VIEWER)
        context.settings.retention_days = 0
        monkeypatch.setattr(retention, "BLOB_GRACE", timedelta(minutes=-1))
        freed = retention.collect(context).blob_bytes
        assert sum(original[-1].values()) - sum(stored_blobs(context).values()) == freed > 200_000
    restore(embedded := Settings(home=tmp_path / "embedded"), tmp_path / "again")
    with ServiceContext(embedded) as context:
        assert everything(context) == original
        assert judged_again(context) == judged_again(past.office.context)
        git(context.mirror(NAME).path, "fsck", "--strict")


def test_documents_pages_logs_and_tokens_work(on_postgres, past, office):
    failed = past.office.peek(history.ABOVE)
    with serving(create_app(office.context)) as client:
        document = client.get(f"{PULLS}/{history.ABOVE}/qualification").json()
        assert document.items() >= failed.model_dump(mode="json").items()
        assert "b.txt" in client.get(f"/{NAME}/pull/{history.ABOVE}").text
        log = client.get(f"/api/v1/qualifications/{failed.id}/blobs/{failed.builds[-1].log}")
        assert "cksum" in log.text
        bearer = {"Authorization": f"Bearer {past.token}"}
        resume_tokens(office.context, [token.name for token in list_tokens(office.context)])
        assert client.post(f"{PULLS}/{history.ABOVE}/rerun", json={}, headers=bearer).is_success


def test_work_that_was_running_resumes(on_both, project, tmp_path):
    project.start()
    waits = "echo >> $MARKS/began; while [ ! -e $MARKS/go ]; do sleep 0.05; done"
    project.pull(1, {"tool": tool(waits)})
    office = Office(project)
    office.context.settings.lease_seconds = 3600
    with office.context as context, office.working():
        office.announce(1)
        wait_for(lambda: project.marked("began"))
        back_up(context, tmp_path / "backup")
    (project.marks / "go").touch()
    shutil.rmtree(project.path)
    restore(settings := Settings(home=tmp_path / "restored"), tmp_path / "backup")
    with ServiceContext(settings) as office.context:
        assert office.peek(1).state == "running"
        with office.working():
            assert office.verdict(1).verdict == "pass"


def test_the_database_is_of_one_moment(on_both, office, tmp_path, monkeypatch):
    def dump_after_a_write(session, folder, dump=backup.dump):
        session.execute(select(Base.metadata.tables["repositories"])).all()
        office.set_state(history.ABANDONED, "OPEN")
        return dump(session, folder)

    before = everything(office.context)
    monkeypatch.setattr(backup, "dump", dump_after_a_write)
    back_up(office.context, tmp_path / "backup")
    restore(settings := Settings(home=tmp_path / "second"), tmp_path / "backup")
    with ServiceContext(settings) as context:
        assert everything(context) == before != everything(office.context)


def test_a_success_that_github_may_have_received_since_is_withdrawn(office, tmp_path):
    with office.context.database.write() as session:
        row = report_queue.add_report(session, 1, office.peek(history.ABOVE).head, "stackqual")
        row.wanted = CheckReport(pull=f"{NAME}#2", signal="failure", title="FAIL")
        row.sent = digest(row.wanted)
    back_up(office.context, tmp_path / "backup")
    restore(settings := Settings(home=tmp_path / "second"), tmp_path / "backup")
    with ServiceContext(settings) as context, context.database.read() as session:
        assert (
            session.scalar(report_queue.next_sendable(session)).rank == report_queue.Rank.WITHDRAWAL
        )


def reseal(folder, **changed):
    sealed = json.loads((folder / "backup.json").read_text())
    sealed["contents"] |= changed
    (folder / "backup.json").write_text(json.dumps(sealed))


def cut(folder, pattern):
    path = next(folder.glob(pattern))
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-5])


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda f: (f / "backup.json").unlink(), "is an unfinished backup"),
        (shutil.rmtree, "is not a backup"),
        (lambda f: reseal(f, schema_revision="9999"), "made by a newer stackqual"),
        (lambda f: reseal(f, mirrors=[]), "does not match the mirrors"),
        (lambda f: cut(f, "backup.json"), "damaged: backup.json cannot be read"),
        (lambda f: cut(f, "SHA256SUMS"), "damaged: SHA256SUMS does not match"),
        (lambda f: cut(f, "database/observations*"), "observations.jsonl.gz does not match"),
        (lambda f: cut(f, "mirrors/*/*/*.pack"), "objects.pack does not match"),
        (lambda f: next(f.glob("blobs/*/*")).unlink(), r"damaged: blobs/\S+ is missing"),
    ],
)
def test_a_backup_that_is_incomplete_is_refused(past, tmp_path, spoil, said):
    spoil(shutil.copytree(past.backup, tmp_path / "backup"))
    with pytest.raises(StackqualError, match=said):
        restore(Settings(home=tmp_path / "home"), tmp_path / "backup")
    assert not (tmp_path / "home").exists()


def test_a_restore_that_broke_off_can_be_run_again(past, tmp_path, monkeypatch):
    def full(session, rows, load=backup.load):
        load(session, rows)
        raise OSError("No space left on device")

    settings = Settings(home=tmp_path / "home")
    monkeypatch.setattr(backup, "load", full)
    with pytest.raises(OSError, match="No space"):
        restore(settings, past.backup)
    monkeypatch.undo()
    restore(settings, past.backup)


def test_the_commands(past, project, tmp_path):
    assert "nothing to back up" in project.run("backup", tmp_path / "copy").stderr
    assert project.run("restore", past.backup).stdout.startswith("Restored ")
    again = project.run("restore", past.backup)
    assert again.returncode == 2
    assert "is not empty: it has rows in" in again.stderr
    assert project.run("backup", tmp_path / "copy").stdout.startswith("Backed up ")
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o700
    assert "copy is not empty" in project.run("backup", tmp_path / "copy").stderr
    assert (tmp_path / "copy/backup.json").exists()
    shutil.rmtree(project.home / "mirrors")
    assert f"has no mirror of {NAME}" in project.run("backup", tmp_path / "other").stderr


@pytest.fixture
def synced(monkeypatch):
    """What has been forced to the disk, in order."""
    paths, real = [], os.fsync

    def fsync(descriptor):
        paths.append(Path(os.readlink(f"/proc/self/fd/{descriptor}")))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    return paths


def test_all_of_a_backup_is_on_disk_before_its_seal(past, tmp_path, synced):
    back_up(past.office.context, folder := tmp_path / "backup")
    at = synced.index(seal := folder / "backup.json")
    assert set(synced[:at]) >= {folder, *folder.rglob("*")} - {seal}
    assert set(synced[at:]) >= {folder, tmp_path}


def test_what_restored_rows_name_is_on_disk_before_them(past, tmp_path, synced, monkeypatch):
    def load(session, rows):
        named = {*home.glob("mirrors/**/*"), *home.glob("blobs/**/*")}
        assert {home / "blobs", home / "mirrors", home} | named <= set(synced)
        raise InterruptedError

    monkeypatch.setattr(backup, "load", load)
    with pytest.raises(InterruptedError):
        restore(Settings(home=(home := tmp_path / "home")), past.backup)


def test_a_backup_that_could_not_be_sealed_leaves_its_folder_empty(past, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        back_up(past.office.context, tmp_path / "backup")
    assert not any((tmp_path / "backup").iterdir())


@pytest.mark.parametrize("shared", [False, True])
def test_a_damaged_blob_is_left_out(past, tmp_path, caplog, shared):
    store = tmp_path / ("shelf" if shared else "home/blobs")
    settings = Settings(home=tmp_path / "home", blob_url=str(store) if shared else None)
    whole = restore(settings, past.backup).blobs
    with ServiceContext(settings) as context:
        damaged = context.blobs.put(b"whole at first")
        cut(store, f"{damaged[:2]}/{damaged[2:]}")
        assert back_up(context, tmp_path / "backup").blobs == whole
    assert f"Blob {damaged} is damaged" in caplog.text
