"""Transactions and column types, which behave the same on both databases."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import Integer, String, delete, select
from sqlalchemy.dialects import postgresql

from stackqual.core.errors import StackqualError
from stackqual.db.columns import Words, database_now, now
from stackqual.db.database import Database
from stackqual.db.tables import AuditRow, Base, TokenRow


def entry(**fields):
    return AuditRow(**{"actor": "", "action": "", "subject": "", "detail": ""} | fields)


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    (tmp_path / "db").write_text("something else entirely")
    with pytest.raises(StackqualError, match="db cannot be opened: file is not a database"):
        Database(tmp_path / "db")
    assert (tmp_path / "db").read_text() == "something else entirely"


def test_writers_in_threads_and_processes_lose_no_update(location, connect):
    def count(database):
        for _ in range(10):
            with database.write() as session:
                row = session.get_one(TokenRow, 1)
                row.role = str(int(row.role) + 1)

    databases = [connect(location) for _ in range(3)]
    with databases[0].write() as session:
        session.add(TokenRow(id=1, name="n", role="0", sha256=""))
    with ThreadPoolExecutor(9) as pool:
        list(pool.map(count, databases * 3))
    with databases[0].read() as session:
        assert session.get_one(TokenRow, 1).role == "90"


def test_a_read_is_one_snapshot_and_a_write_is_all_or_nothing(location, connect):
    database, actors = connect(location), select(AuditRow.actor)
    with database.read() as before:
        assert before.scalars(actors).all() == []
        with database.write(write_lock=False) as session:
            session.add(entry(actor="kept"))
        assert before.scalars(actors).all() == []

    def fail():
        with database.write() as session:
            session.add(entry(actor="dropped"))
            session.flush()
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with database.read() as session:
        assert session.scalars(actors).all() == ["kept"]


def test_any_text_is_stored_and_found_again(location, connect):
    database = connect(location)

    @settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
    @given(st.text(st.characters() | st.sampled_from("\0\ud800\udfff%_\\/\r\n")))
    @example("a\0b\udc80")
    def stored(words):
        with database.write() as session:
            session.execute(delete(AuditRow))
            session.add_all([entry(detail=f"<{words}>"), entry(detail="")])
        column, whole = AuditRow.detail, f"<{words}>"
        kept = "".join("\ufffd" if c == "\0" or "\ud800" <= c <= "\udfff" else c for c in whole)
        with database.read() as session:
            for match in (
                column == whole,
                column.in_([whole]),
                column.contains(whole, autoescape=True),
            ):
                assert session.scalars(select(column).where(match)).all() == [kept]

    stored()


def test_large_numbers_and_other_time_zones_are_kept(location, connect):
    database, at = connect(location), datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=9)))
    with database.write() as session:
        session.add(entry(id=2**63 - 1, at=at))
    with database.read() as session:
        assert session.get_one(AuditRow, 2**63 - 1).at == at
        assert session.get(AuditRow, 2**31) is None


def test_no_column_takes_less_on_postgresql_than_on_sqlite():
    dialect = postgresql.dialect()
    for table in Base.metadata.sorted_tables:
        for column in table.columns:
            if isinstance(column.type, Integer):
                assert column.type.compile(dialect) == "BIGINT", column
            # These few hold one of our own fixed words.
            if column.name not in ("severity", "origin", "kind"):
                assert not isinstance(column.type, String), f"{column} is not {Words}"


def test_the_clock_goes_on_inside_a_transaction(location, connect):
    with connect(location).write() as session:
        moments = [now(), database_now(session), now(), database_now(session), now()]
    assert moments == sorted(moments)
    assert moments[1].tzinfo is UTC


def test_one_process_leads_until_it_releases_the_leadership(location, connect):
    first, second = (connect(location).leadership() for _ in range(2))
    assert not first.is_held()
    assert [first.take(), second.take(), first.take()] == [True, False, True]
    assert [first.is_held(), second.is_held()] == [True, False]
    first.release()
    assert [first.is_held(), second.take(), first.take()] == [False, True, False]
    for each in first, second:
        each.release()
