"""Opening the database, and the transactions on it."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.domain.errors import OutageError, StackqualError
from stackqual.resources import resource
from stackqual.store.postgres import Postgres
from stackqual.store.sqlite import Sqlite

SCHEMA = "0002"
"""The newest migration. Knowing it spares most starts the import of Alembic."""


class DatabaseFaultError(OutageError):
    """The database failed, not what was asked of it. A write may or may not have been stored."""


class Leadership(Protocol):
    """At most one process has it. It is for one thread, and a lost database raises nothing."""

    def take(self) -> bool:
        """Without waiting."""

    def is_held(self) -> bool:
        """Renews it. Once lost, it stays so until it is taken again."""

    def release(self) -> None: ...


class Database:
    def __init__(
        self, location: Path | str, *, worker: bool = False, idle_seconds: float | None = None
    ) -> None:
        """A SQLite file, or PostgreSQL's URL. A worker keeps one connection and never migrates.

        PostgreSQL ends a transaction that says nothing for ``idle_seconds``, so that a process
        which is paused in its turn does not hold up the others for longer.
        """
        self.fault: DatabaseFaultError | None = None
        """SQLite's disk has been full."""
        self.is_sqlite = isinstance(location, Path)
        self._backend: Sqlite | Postgres
        if isinstance(location, Path):
            self._backend = Sqlite(location)
        else:
            self._backend = Postgres(location, idle_seconds or (5 if worker else 60), worker=worker)
        self.engine, self.name = self._backend.engine, self._backend.name
        # Threads queue here: SQLite's own waiting sleeps, and PostgreSQL's takes a connection.
        self._turn = threading.Lock()
        try:
            self.found = self._open(may_migrate=not worker)
            """The schema that it had when it was opened, if any."""
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self, *, patient: bool = False) -> Iterator[Session]:
        """One snapshot. A patient one may stay idle for any time."""
        try:
            with Session(self.engine) as session:
                if patient:
                    self._backend.be_patient(session)
                yield session
        except SQLAlchemyError as error:
            if fault := self._fault(error):
                raise fault from error
            raise

    @contextmanager
    def write(self, *, in_turn: bool = True, patient: bool = False) -> Iterator[Session]:
        """Writers take turns from their first statement, so what they read stays true.

        One that only inserts, or that locks the one row which it changes, need not.
        """
        try:
            with (
                self._turn if in_turn or self.is_sqlite else nullcontext(),
                Session(self._backend.writer, expire_on_commit=False) as session,
            ):
                if in_turn:
                    self._backend.take_turn(session)
                if patient:
                    self._backend.be_patient(session)
                with session.get_transaction() or session.begin():
                    yield session
        except SQLAlchemyError as error:
            if fault := self._fault(error):
                self.fault = fault if self.is_sqlite else None
                raise fault from error
            raise

    def leadership(self, seconds: float = 15) -> Leadership:
        """On PostgreSQL it is lost unless ``is_held`` is asked at least every ``seconds``."""
        return self._backend.leadership(seconds)

    def close(self) -> None:
        self.engine.dispose()

    def _fault(self, error: SQLAlchemyError) -> DatabaseFaultError | None:
        message = self._backend.fault(error)
        return DatabaseFaultError(message) if message else None

    def _open(self, *, may_migrate: bool) -> str | None:
        try:
            with self._backend.opening():
                with self.engine.connect() as connection:
                    if (found := self._schema(connection)) == SCHEMA:
                        if isinstance(self._backend, Postgres):
                            self._backend.try_rights(connection)
                        return found
                if not may_migrate:
                    has = f"the older schema {found}" if found else "no tables yet"
                    raise StackqualError(f"{self.name} has {has}; run `stackqual migrate` first.")
                with self._backend.migrating() as connection:
                    found = self._schema(connection)  # Another may have come first.
                    _upgrade(connection)
                return found
        except DBAPIError as error:
            if not self.is_sqlite and (fault := self._fault(error)):
                raise fault from error
            cause = str(error.orig).partition("\n")[0]
            raise StackqualError(f"{self.name} cannot be opened: {cause}.") from error

    def _schema(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found is not None and found > SCHEMA:
            raise StackqualError(
                f"{self.name} was written by a newer stackqual; upgrade to open it."
            )
        return found


def migrate(location: Path | str) -> str | None:
    """Bring the schema up to ``SCHEMA``, and tell which it was before."""
    with closing(Database(location)) as database:
        return database.found


def _upgrade(connection: Connection) -> None:
    upgrade_to(connection, "head")


def upgrade_to(connection: Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
    command.upgrade(settings, revision)
