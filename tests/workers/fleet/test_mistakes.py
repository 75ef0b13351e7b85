"""What a newcomer gets wrong in moving to a fleet is refused, and loses nothing."""

import shutil
from functools import partial

import pytest

from stackqual.admin.backup import back_up
from stackqual.admin.deployment import (
    check_no_fleet,
    check_service,
    check_stores,
    check_worker,
    stores_of,
)
from stackqual.admin.repositories import register
from stackqual.admin.retention import collect
from stackqual.core.errors import StackqualError
from stackqual.core.observations import Observation, Status
from stackqual.db import qualifications
from stackqual.db.database import Database
from stackqual.db.worker_role import grant
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.support.project import NAME

BROKER = "redis://127.0.0.1:1/0"


def test_a_worker_is_refused_by_a_service_without_a_fleet():
    with pytest.raises(StackqualError, match="with no broker does its own work"):
        check_worker(Settings(url="http://127.0.0.1:1", token="sq_none"))


def test_a_worker_joins_only_with_the_services_own_stores(postgres, postgres_url, tmp_path):
    fleet = {"database_url": postgres_url, "broker_url": BROKER, "blob_url": f"{tmp_path}/blobs"}

    def join(service=(), **worker):
        with (
            ServiceContext(Settings(home=tmp_path / "service", **fleet | dict(service))) as theirs,
            ServiceContext(
                Settings(home=tmp_path / "worker", **fleet | worker), worker=True
            ) as mine,
        ):
            check_stores(mine, partial(stores_of, theirs))
            assert list(mine.blobs.listing()) == []

    join()
    with pytest.raises(StackqualError, match="has no broker"):
        join({"broker_url": None})
    with pytest.raises(StackqualError, match=r"does not see what this worker puts in .*/other"):
        join(blob_url=f"{tmp_path}/other")
    with pytest.raises(StackqualError, match="is not the service's"):
        join(database_url=(other := postgres.new_migrated()))
    postgres.give_back(other)


def test_to_be_turned_away_by_the_database_is_no_outage(postgres, postgres_url):
    postgres.run("CREATE ROLE newcomer LOGIN")
    rules = postgres.folder / "data/pg_hba.conf"
    rules.write_text("host all guarded 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    postgres.run("SELECT pg_reload_conf(); SELECT pg_sleep(0.1)")

    def refusal(login, **options):
        with pytest.raises(StackqualError) as raised:
            Database(postgres_url.replace("//postgres@", f"//{login}@"), **options)
        return str(raised.value)

    wrong = refusal("guarded:hunter2")
    assert ("password authentication failed" in wrong, "hunter2" in wrong) == (True, False)
    assert 'role "absent" does not exist. Check STACKQUAL_DATABASE_URL' in refusal("absent")
    assert "`stackqual migrate --worker-role newcomer`" in refusal("newcomer", worker=True)
    grant(postgres_url, "newcomer", None)
    assert "the role that owns it, not the workers'" in refusal("newcomer")


@pytest.mark.sqlite
def test_a_database_is_not_parted_from_its_blobs(project, tmp_path):
    project.start()
    with ServiceContext(Settings(home=project.home)) as context:
        register(context, NAME, str(project.path))
        observed = Observation(Status.OK, blobs={"log": context.blobs.put(b"kept")})
        with context.database.write() as session:
            qualifications.append_observations(session, "00", [("00", 1, observed)])
    elsewhere = Settings(home=project.home, blob_url=str(tmp_path / "shared"))
    with ServiceContext(elsewhere) as context:
        for refusing in (collect, check_no_fleet):
            with pytest.raises(StackqualError, match="This database has its blobs in"):
                refusing(context)
        with pytest.raises(StackqualError, match="has none of this database's logs and outputs"):
            back_up(context, tmp_path / "backup")
        assert list((tmp_path / "backup").iterdir()) == []
    # As after a restore into PostgreSQL without STACKQUAL_BLOB_URL.
    (project.home / "stackqual.db").unlink()
    stores = {"database_url": "postgresql://", "broker_url": BROKER, "blob_url": elsewhere.blob_url}
    fleet = Settings(home=project.home, **stores)
    with pytest.raises(StackqualError, match="Move that folder's contents"):
        check_service(fleet)
    shutil.rmtree(project.home / "blobs")
    check_service(fleet)
