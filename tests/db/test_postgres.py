"""PostgreSQL's URL, its outages, and processes that stall on it."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import DataError, InvalidRequestError

from stackqual.core.errors import StackqualError
from stackqual.db.database import Database, DatabaseFaultError
from stackqual.db.tables import TokenRow
from tests.support.project import wait_for
from tests.support.servers import free_port
from tests.web.conftest import server, site

__all__ = ["server", "site"]
PASSWORD = "hunter2"


@pytest.fixture
def url(postgres_url):
    return postgres_url


def add(session, name):
    session.add(TokenRow(name=name, role="viewer", sha256=name))
    session.flush()


def store(database, name, then=lambda session: None, **options):
    with database.write(**options) as session:
        add(session, name)
        then(session)


def names(database):
    with database.read() as session:
        return set(session.scalars(select(TokenRow.name)))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg"])
def test_the_other_spellings_open_it(url, connect, scheme):
    assert names(connect(url.replace("postgresql", scheme))) == set()


@pytest.mark.parametrize(
    ("given", "kind", "cause"),
    [
        ("mysql://me:{}@127.0.0.1:{}/db", StackqualError, "not mysql://"),
        ("postgresql+psycopg2://me:{}@127.0.0.1:{}/db", StackqualError, "not postgresql.psycopg2"),
        ("password={} host=127.0.0.1 port={}", StackqualError, "must look like postgresql://"),
        ("postgresql://me:{}/db", StackqualError, "must look like"),
        ("postgresql://me:a@{}@127.0.0.1:{}/db", StackqualError, "as %40"),
        ("postgresql://me:{}@127.0.0.1:{}/db?colour=red", StackqualError, '"colour"'),
        ("postgresql://me:{}@127.0.0.1:{}/db", DatabaseFaultError, "Connection refused"),
    ],
)
def test_a_url_that_cannot_be_used_is_explained_without_its_password(given, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        Database(given.format(PASSWORD, free_port()))
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_database_that_is_missing_or_in_another_encoding_is_named(postgres):
    with pytest.raises(StackqualError, match='database "absent" does not exist'):
        Database(postgres.url("absent"))
    with pytest.raises(StackqualError, match="is in LATIN1; create one in UTF8"):
        Database(postgres.new_database("TEMPLATE template0 ENCODING LATIN1"))


@pytest.mark.usefixtures("on_postgres")
def test_an_outage_is_a_fault_that_heals_by_itself(postgres, site):
    database, address = site.context.database, "/api/v1/repos"
    store(database, "before")
    lead = database.leadership()
    assert lead.take()
    try:
        with pytest.raises(DatabaseFaultError):
            store(database, "during", lambda session: postgres.stop())
        answer = site.get(address)
        assert answer.status_code == 503
        assert "The database is unavailable: Connection refused." in answer.text
        assert not database.leadership().take()
    finally:
        postgres.start()
    assert site.get(address).status_code == 200
    store(database, "after")
    assert names(database) == {"before", "after"}
    assert database.fault is None
    assert [lead.is_held(), lead.is_held(), lead.take()] == [False, False, True]
    lead.release()


def be_silent(session):
    pass


def stall_in_a_pipeline(session):
    """As one that is paused while it inserts many rows. The server does not call it idle."""
    driver = session.connection().connection.driver_connection.pgconn
    driver.enter_pipeline_mode()
    driver.send_query_params(b"SELECT 1", None)
    driver.send_flush_request()
    driver.flush()


@pytest.mark.parametrize("stall", [be_silent, stall_in_a_pipeline])
def test_a_writer_that_stalls_loses_the_write_lock_and_stores_nothing(url, connect, stall):
    stalled, other = connect(url, idle_seconds=0.3), connect(url, idle_seconds=0.5)

    def meanwhile(session):
        stall(session)
        store(other, "other")

    with pytest.raises(DatabaseFaultError):
        store(stalled, "stalled", meanwhile)
    assert names(stalled) == {"other"}


def test_a_patient_writer_keeps_the_write_lock(url, connect):
    patient, other = connect(url, idle_seconds=0.3), connect(url)
    idle_for_long = text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        " AND state = 'idle in transaction' AND state_change < now() - interval '0.5 s'"
    )

    def has_idled():
        with other.read() as session:
            return session.scalar(idle_for_long)

    store(patient, "patient", lambda session: wait_for(has_idled), patient=True)
    assert names(other) == {"patient"}


def test_threads_that_wait_for_the_write_lock_use_no_connection(url, connect):
    database, ready = connect(url), threading.Barrier(30)
    held = []

    def write(name):
        ready.wait()
        store(database, str(name), lambda session: held.append(database.engine.pool.checkedout()))

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(write, range(30)))
    assert held == [1] * 30


def test_a_write_that_carries_on_after_an_error_is_not_taken_for_stored(url, connect):
    def carry_on(session):
        with suppress(DataError):
            session.execute(text("SELECT 1 / 0"))

    database = connect(url)
    with pytest.raises(InvalidRequestError, match="nothing of the transaction is stored"):
        store(database, "lost", carry_on)
    store(database, "kept")
    assert names(database) == {"kept"}


def test_a_leader_that_falls_silent_is_replaced_and_told(url, connect):
    silent, standby = connect(url).leadership(0.3), connect(url).leadership()
    assert silent.take()
    wait_for(standby.take)
    assert [silent.is_held(), silent.take(), standby.is_held()] == [False, False, True]
    for each in silent, standby:
        each.release()
