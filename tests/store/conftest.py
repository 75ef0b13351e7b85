from contextlib import ExitStack, closing

import pytest

from stackqual.store.database import Database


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
