"""What is particular to SQLite: one file, shared by the processes of one machine."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.orm import Session

_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR")


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self.engine = create_engine(URL.create("sqlite", database=str(path)), max_overflow=-1)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self.writer = self.engine.execution_options(writes=True)

    def take_turn(self, session: Session) -> None:
        """``BEGIN IMMEDIATE`` does."""

    def be_patient(self, session: Session) -> None:
        """Nothing here ends a transaction that takes long."""

    def fault(self, error: SQLAlchemyError) -> str | None:
        if not isinstance(error, OperationalError):
            return None
        if not getattr(error.orig, "sqlite_errorname", "").startswith(_DISK_FAULTS):
            return None
        return (
            f"infrastructure: {self.path} cannot be written: {error.orig}. "
            "Make room and run it again; the results that were stored are kept."
        )

    @contextmanager
    def opening(self) -> Iterator[None]:
        """A new file's change to WAL does not wait for another process's."""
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

    def leadership(self, seconds: float) -> "FileLeadership":
        return FileLeadership(self.path.with_suffix(".leader"))


class FileLeadership:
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
