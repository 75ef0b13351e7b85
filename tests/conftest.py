import os
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from stackqual import context
from stackqual.db.database import Database
from tests.support.desk import Desk
from tests.support.github import hosting
from tests.support.project import Project
from tests.support.servers import S3, Postgres, Redis

pytest_plugins = ["tests.support.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """Of a database that is migrated and has no rows. Leave its schema as it is."""
    yield (url := postgres.new_migrated())
    postgres.give_back(url)


@contextmanager
def _instead_of_sqlite(postgres):
    """Each home gets a database, unless a process that the test started has given it SQLite."""
    urls, outer = {}, context.Database

    def opened(location, **options):
        is_new = isinstance(location, Path) and not location.exists()
        if is_new and location not in getattr(outer, "urls", ()):
            urls[location] = urls.get(location) or postgres.new_migrated()
        return outer(urls.get(location, location), **options)

    opened.urls = urls
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "Database", opened)
        yield
    for url in urls.values():
        postgres.give_back(url)


@pytest.fixture
def on_postgres(postgres):
    """Name it before the fixtures that make a Context."""
    with _instead_of_sqlite(postgres):
        yield


if os.environ.get("TEST_DATABASE") == "postgres":

    @pytest.fixture(scope="session", autouse=True)
    def _shared_contexts_on_postgres(postgres):
        with _instead_of_sqlite(postgres):
            yield

    @pytest.fixture(autouse=True)
    def _contexts_on_postgres(request, on_postgres):
        """With ``TEST_DATABASE=postgres``, every Context of this process is there."""
        with pytest.MonkeyPatch.context() as patch:
            if request.node.get_closest_marker("sqlite"):
                patch.setattr(context, "Database", Database)
            yield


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


@pytest.fixture
def desk(project):
    project.start()
    made = Desk(project)
    with made.context:
        yield made


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request, tmp_path):
    """Where a database with no tables is."""
    if request.param == "sqlite":
        return tmp_path / "db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def connect():
    """Each that it opens stands for another process."""
    with ExitStack() as stack:
        yield lambda *where, **options: stack.enter_context(closing(Database(*where, **options)))


@pytest.fixture
def github(project):
    with hosting(project) as github:
        yield github
