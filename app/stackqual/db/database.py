"""Opens and migrates the database, and provides its transactions.

Most write transactions run one at a time, under the write lock, so what a writer reads stays true
until it commits. This module also has the SQLite backend; ``postgres`` has the other.
"""

import fcntl
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, Protocol

from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    Executable,
    Row,
    create_engine,
    event,
    func,
    inspect,
    text,
)
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from stackqual.core.errors import OutageError, StackqualError
from stackqual.db.postgres import Postgres
from stackqual.resources import resource

SCHEMA = "0003"
"""The newest migration. A database that is already at it is opened without importing Alembic."""
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR")


class DatabaseFaultError(OutageError):
    """The database itself failed. A write may or may not have been stored."""


class Leadership(Protocol):
    """A lock that at most one process has.

    Use it from one thread. If the database is lost, its methods return false and do not raise.
    """

    def take(self) -> bool:
        """Try to take the lock without waiting, and return whether this process has it."""

    def is_held(self) -> bool:
        """Renew the lock, and return whether it is still held. A lost lock must be taken again."""

    def release(self) -> None: ...


class Database:
    def __init__(
        self, location: Path | str, *, worker: bool = False, idle_seconds: float | None = None
    ) -> None:
        """Open a SQLite file or a PostgreSQL URL.

        A worker keeps only one connection open, and never migrates.

        PostgreSQL ends a transaction that is idle for ``idle_seconds``, so that a paused process
        cannot keep the write lock for longer than that.
        """
        self.fault: DatabaseFaultError | None = None
        """Set once a write to SQLite has failed because of the disk."""
        self.is_sqlite = isinstance(location, Path)
        self._backend: Sqlite | Postgres
        if isinstance(location, Path):
            self._backend = Sqlite(location)
        else:
            self._backend = Postgres(location, idle_seconds or (5 if worker else 60), worker=worker)
        self.engine, self.name = self._backend.engine, self._backend.name
        # Threads wait here first. SQLite would wait by sleeping, and on PostgreSQL each waiting
        # thread would use a connection.
        self._write_lock = threading.Lock()
        try:
            self.found = self._open(may_migrate=not worker)
            """The schema version that the database had before it was opened, if any."""
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self, *, patient: bool = False) -> Iterator[Session]:
        """A session that reads one snapshot. If ``patient``, it may stay idle for any time."""
        try:
            with Session(self.engine) as session:
                if patient:
                    self._backend.allow_idling(session)
                yield session
        except SQLAlchemyError as error:
            if fault := self._fault(error):
                raise fault from error
            raise

    @contextmanager
    def write(self, *, write_lock: bool = True, patient: bool = False) -> Iterator[Session]:
        """A transaction that has the write lock from its first statement, and commits at the end.

        Pass ``write_lock=False`` if the transaction only inserts, or if it locks the one row that
        it changes. If ``patient``, the transaction may stay idle for any time.
        """
        try:
            with (
                self._write_lock if write_lock or self.is_sqlite else nullcontext(),
                Session(self._backend.writer, expire_on_commit=False) as session,
            ):
                if write_lock:
                    self._backend.take_write_lock(session)
                if patient:
                    self._backend.allow_idling(session)
                with session.get_transaction() or session.begin():
                    yield session
        except SQLAlchemyError as error:
            if fault := self._fault(error):
                self.fault = fault if self.is_sqlite else None
                raise fault from error
            raise

    def leadership(self, seconds: float = 15) -> Leadership:
        """On PostgreSQL the leadership is lost unless ``is_held`` is called every ``seconds``."""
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
                            self._backend.check_rights(connection)
                        return found
                if not may_migrate:
                    has = f"the older schema {found}" if found else "no tables yet"
                    raise StackqualError(f"{self.name} has {has}; run `stackqual migrate` first.")
                with self._backend.migrating() as connection:
                    found = self._schema(connection)  # Another process may have migrated meanwhile.
                    upgrade(connection)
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
    """Upgrade the schema to ``SCHEMA``, and return the version that it had before."""
    with closing(Database(location)) as database:
        return database.found


def upgrade(connection: Connection) -> None:
    upgrade_to(connection, "head")


def upgrade_to(connection: Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
    command.upgrade(settings, revision)


def read_one(
    database: Database, statement: Executable, values: Mapping[str, object]
) -> Row[*tuple[Any, ...]] | None:
    """Run one statement and return its first row, for the routes that scripts poll.

    One statement is a snapshot by itself, so PostgreSQL needs no BEGIN and ROLLBACK. Build the
    statement only once, because building it costs more than running it.
    """
    options = None if database.is_sqlite else {"isolation_level": "AUTOCOMMIT"}
    with database.read() as session:
        return session.connection(execution_options=options).execute(statement, values).first()


class JsonRows(FunctionElement[list[list[Any]] | None]):
    """An aggregate that collects these columns of every row into a JSON array, in any order."""

    type = JSON()
    inherit_cache = True


@compiles(JsonRows)
def _gathered(element: JsonRows, compiler: SQLCompiler, **options: Any) -> str:
    found: ColumnElement[Any] = func.json_agg(func.json_build_array(*element.clauses))
    if compiler.dialect.name == "sqlite":
        found = func.json_group_array(func.json_array(*element.clauses))
    return compiler.process(found, **options)


class Sqlite:
    """The SQLite backend: one file, shared by the processes of one machine."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self.engine = create_engine(URL.create("sqlite", database=str(path)), max_overflow=-1)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self.writer = self.engine.execution_options(writes=True)

    def take_write_lock(self, session: Session) -> None:
        """Do nothing, since ``BEGIN IMMEDIATE`` takes the lock."""

    def allow_idling(self, session: Session) -> None:
        """Do nothing, since SQLite never ends an idle transaction."""

    def fault(self, error: SQLAlchemyError) -> str | None:
        """The message for an error that is the disk's fault, or None for any other error."""
        if not isinstance(error, OperationalError):
            return None
        if not getattr(error.orig, "sqlite_errorname", "").startswith(_DISK_FAULTS):
            return None
        return (
            f"infrastructure: {self.path} cannot be written: {error.orig}. "
            "Free some disk space and run it again. The results so far are saved."
        )

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Open under a file lock, because switching a new file to WAL ignores ``busy_timeout``."""
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writer.connect() as connection:
            # Rebuilding a table with foreign keys on would delete its children.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            with connection.begin():
                yield connection
        self.engine.dispose()

    def leadership(self, seconds: float) -> "_FileLeadership":
        return _FileLeadership(self.path.with_suffix(".leader"))


class _FileLeadership:
    """Leadership as a lock on a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[str] | None = None

    def take(self) -> bool:
        self._file = self._file or self._path.open("w")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
        return self.is_held()

    def is_held(self) -> bool:
        return self._file is not None

    def release(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN comes too late to protect reads.
    for pragma in ("busy_timeout = 60000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
