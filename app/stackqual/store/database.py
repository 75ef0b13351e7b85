"""Opening the database, and the transactions on it."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.resources import resource

SCHEMA = "0001"
"""The newest migration. Knowing it spares most starts the import of Alembic."""
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR")


class Database:
    def __init__(self, path: Path | str) -> None:
        """A SQLite file, or PostgreSQL's URL."""
        self.fault: MachineFaultError | None = None
        self.is_sqlite = isinstance(path, Path)
        if isinstance(path, str):
            url = make_url(path).set(drivername="postgresql+psycopg")
            self.engine = create_engine(url, isolation_level="REPEATABLE READ", pool_pre_ping=True)
            self._writer = self.engine.execution_options(isolation_level="READ COMMITTED")
            self._migrate(Path(url.database or ""))
            return
        self.engine = create_engine(URL.create("sqlite", database=str(path)), max_overflow=-1)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self._writer = self.engine.execution_options(writes=True)
        # SQLite's own waiting sleeps in steps of up to 100 ms; threads can simply queue.
        self._turn = threading.Lock()
        try:
            with path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._migrate(path)
        except DatabaseError as error:
            self.close()
            raise StackqualError(f"{path} cannot be opened: {error.orig}.") from error

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self, *, in_turn: bool = True) -> Iterator[Session]:
        """Writers take turns from their first statement, so what they read stays true.

        One that only inserts, or that locks the one row which it changes, need not.
        """
        try:
            with (
                self._turn if self.is_sqlite else nullcontext(),
                Session(self._writer, expire_on_commit=False) as session,
                session.begin(),
            ):
                if in_turn and not self.is_sqlite:
                    session.execute(text("SELECT pg_advisory_xact_lock(1)"))
                yield session
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith(_DISK_FAULTS):
                self.fault = MachineFaultError(
                    f"infrastructure: {self.engine.url.database} cannot be written: {error.orig}. "
                    "Make room and run it again; the results that were stored are kept."
                )
                raise self.fault from error
            raise

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self, path: Path) -> None:
        with self.engine.connect() as connection:
            found = None
            if inspect(connection).has_table("alembic_version"):
                found = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found == SCHEMA:
            return
        if found is not None and found > SCHEMA:
            self.close()
            raise StackqualError(f"{path} was written by a newer stackqual; upgrade to open it.")

        from alembic import command, config

        settings = config.Config()
        settings.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
        with self._writer.connect() as connection:
            # Rebuilding a table with foreign keys on would delete its children.
            if self.is_sqlite:
                connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            with connection.begin():
                settings.attributes["connection"] = connection
                command.upgrade(settings, "head")
        self.engine.dispose()


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN comes too late to protect reads.
    for pragma in ("busy_timeout = 60000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
