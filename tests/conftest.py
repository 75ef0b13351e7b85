import os
from pathlib import Path

import pytest
from hypothesis import settings

from stackqual.store.database import Database
from tests.support.project import Project
from tests.support.servers import S3, Postgres, Redis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


def _instead_of_sqlite(postgres):
    """Each home gets a database. A process that a test starts does not follow."""
    urls = {}

    def opened(location, **options):
        if isinstance(location, Path):
            location = urls[location] = urls.get(location) or postgres.new_migrated()
        return Database(location, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stackqual.services.context.Database", opened)
        yield


@pytest.fixture(scope="session", autouse=True)
def _test_database(request):
    """``TEST_DATABASE=postgres`` puts every Context of this process on PostgreSQL."""
    if os.environ.get("TEST_DATABASE") == "postgres":
        yield from _instead_of_sqlite(request.getfixturevalue("postgres"))
    else:
        yield


@pytest.fixture
def on_postgres(postgres):
    """Name it before the fixtures that make a Context."""
    yield from _instead_of_sqlite(postgres)


@pytest.fixture(params=["sqlite", "postgres"])
def on_both(request):
    if request.param == "postgres":
        request.getfixturevalue("on_postgres")


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server
