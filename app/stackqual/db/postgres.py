"""The PostgreSQL backend. Its clients may be paused or cut off, and its server may restart."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import (
    ArgumentError,
    DBAPIError,
    InvalidRequestError,
    OperationalError,
    PendingRollbackError,
    SQLAlchemyError,
)
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from stackqual.core.errors import StackqualError

_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_CONNECTION_OPTIONS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "utf8",
}
"""These notice a vanished server within half a minute. The URL may override them."""
_WRITE_LOCK, _LEADER_LOCK = 0x5351_0001, 0x5351_0002
_WRITE_LOCK_SECONDS = 120
_LOCK_TIMED_OUT = "55P03"
_CONNECTION_LOST = "8s2b"
"""SQLAlchemy's error code for using a transaction whose connection is known to be lost."""
_TRANSIENT = ("08", "25006", "25P03", "40", "53", _LOCK_TIMED_OUT, "57", "58")
"""The SQLSTATE prefixes of outages: connection lost, read-only, ended as idle, deadlock, out of
resources, lock time-out, shutdown, and I/O error."""
_DENIED = "42501"
_REFUSED = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf"
    "|not permitted to log in|permission denied for database|certificate"
)
"""Recognises a refused login by its text, because a failure to connect has no SQLSTATE. A refusal
in another language is treated as an outage."""

_TAKE_WRITE_LOCK = text(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
_ALLOW_IDLING = text(
    "SELECT set_config('idle_in_transaction_session_timeout', '0', true),"
    " set_config('application_name', 'stackqual', true)"
)
# Ends the transactions of stalled clients. The server's own time-out misses a client that stalls
# halfway through a message or a pipeline.
_END_STALLED = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE')"
    " AND xact_start IS NOT NULL AND wait_event_type = 'Client' AND state_change"
    " < clock_timestamp() - substring(application_name FROM '^stackqual ([0-9]+ms)$')::interval"
)


def parse_url(given: str) -> URL:
    """Parse STACKQUAL_DATABASE_URL. No error quotes the URL, since it may contain a password."""
    example = "postgresql://USER:PASSWORD@HOST/DATABASE"
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise StackqualError(f"STACKQUAL_DATABASE_URL must look like {example}.") from None
    if url.drivername not in _SCHEMES:
        raise StackqualError(
            f"STACKQUAL_DATABASE_URL must look like {example}, not {url.drivername}://. "
            "Leave it unset to use SQLite in the home folder."
        )
    if "@" in f"{url.host}{url.database}":
        raise StackqualError("Write an @ in the password of STACKQUAL_DATABASE_URL as %40.")
    return url.set(
        drivername="postgresql+psycopg",
        query=_CONNECTION_OPTIONS | dict(url.query) | _tls_options(url),
    )


class Postgres:
    def __init__(self, given: str, idle_seconds: float, *, worker: bool) -> None:
        pooled, most = (1, 4) if worker else (10, 20)
        self._own_table = "leases" if worker else "tokens"
        url = parse_url(given)
        place = f"{url.host or 'this machine'}{f':{url.port}' if url.port else ''}"
        self.name = f"PostgreSQL's database {url.database or url.username} at {place}"
        self._idle_seconds = idle_seconds
        self._rights_advice = (
            f"On the service's machine, run `stackqual migrate --worker-role {url.username}`."
            if worker
            else "STACKQUAL_DATABASE_URL must name the role that owns it, not the workers'."
        )
        try:
            self.engine = create_engine(
                url,
                isolation_level="REPEATABLE READ",
                pool_pre_ping=True,
                pool_size=pooled,
                max_overflow=most - pooled,
                pool_use_lifo=True,
                hide_parameters=True,
            )
        except ArgumentError:
            raise StackqualError("STACKQUAL_DATABASE_URL has an invalid list of hosts.") from None
        event.listen(self.engine, "connect", self._configure)
        event.listen(self.engine, "commit", _refuse_if_failed)
        # Writers read committed data, since a snapshot would date from before the write lock.
        self.writer = self.engine.execution_options(isolation_level="READ COMMITTED")
        self._unpooled = create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)

    def take_write_lock(self, session: Session | Connection) -> None:
        """Wait for the write lock, and end the transaction of any holder that has stalled."""
        deadline = time.monotonic() + _WRITE_LOCK_SECONDS
        while True:
            try:
                session.execute(_TAKE_WRITE_LOCK)
                return
            except OperationalError as error:
                if _sqlstate(error) != _LOCK_TIMED_OUT or time.monotonic() > deadline:
                    raise
                session.rollback()
                self._end_stalled()

    def allow_idling(self, session: Session | Connection) -> None:
        session.execute(_ALLOW_IDLING)

    def fault(self, error: SQLAlchemyError) -> str | None:
        """The message for an error that is an outage, or None for any other error."""
        if isinstance(error, PoolTimeoutError):
            return "The database is too busy to answer; try again."
        if isinstance(error, PendingRollbackError) and error.code == _CONNECTION_LOST:
            return "The database is unavailable: the connection was lost."
        if not isinstance(error, DBAPIError):
            return None
        unconnected = isinstance(error, OperationalError) and error.statement is None
        if not (
            unconnected or error.connection_invalidated or _sqlstate(error).startswith(_TRANSIENT)
        ):
            return None
        if _sqlstate(error) == _LOCK_TIMED_OUT:
            self._end_stalled()  # A stalled client may have locked a row, without the write lock.
        return f"The database is unavailable: {_cause(error)}."

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Report a refused login at start-up as a mistake in the settings, not as an outage."""
        try:
            yield
        except DBAPIError as error:
            if _sqlstate(error) == _DENIED:
                advice = self._rights_advice
            elif error.statement is None and _REFUSED.search(_cause(error)):
                advice = "Check STACKQUAL_DATABASE_URL."
                if "certificate" in _cause(error):
                    advice += (
                        " It must name the host that is on the server's certificate, and a "
                        "private certificate authority as sslrootcert=FILE."
                    )
            else:
                raise
            raise StackqualError(
                f"{self.name} cannot be opened: {_cause(error)}. {advice}"
            ) from error

    def check_rights(self, connection: Connection) -> None:
        """Check the role at start-up, so that a missing grant fails here and not during a job."""
        connection.execute(text(f"SELECT 1 FROM {self._own_table} LIMIT 0"))

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writer.connect() as connection:
            if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
                raise StackqualError(f"{self.name} is in {encoding}; create one in UTF8.")
            self.take_write_lock(connection)
            self.allow_idling(connection)
            yield connection
            connection.commit()

    def leadership(self, seconds: float) -> "_SessionLeadership":
        return _SessionLeadership(self._unpooled, seconds)

    def _configure(self, connection: Any, _record: object) -> None:
        idle = f"{self._idle_seconds * 1000:.0f}ms"
        settings = {
            "idle_in_transaction_session_timeout": idle,
            "application_name": f"stackqual {idle}",  # _END_STALLED reads this.
            "lock_timeout": f"{min(2 * self._idle_seconds, 10) * 1000:.0f}ms",
            "tcp_keepalives_idle": 10,
            "tcp_keepalives_interval": 5,
            "tcp_keepalives_count": 3,
            "jit": "off",  # Compiling takes longer than any of these queries.
        }
        connection.execute("; ".join(f"SET {name} = '{to}'" for name, to in settings.items()))
        connection.commit()

    def _end_stalled(self) -> None:
        with suppress(DBAPIError), self._unpooled.connect() as connection:
            connection.execute(_END_STALLED)


class _SessionLeadership:
    """Leadership as an advisory lock on a connection, which the server ends if it stays idle."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        self._engine, self._seconds = engine, seconds
        self._connection: Connection | None = None
        self._held = False

    def take(self) -> bool:
        try:
            if self._connection is None:
                self._connection = self._engine.connect()
                silence = round(self._seconds * 1000)
                self._connection.execute(text(f"SET idle_session_timeout = {silence}"))
            self._held = bool(
                self._connection.scalar(text(f"SELECT pg_try_advisory_lock({_LEADER_LOCK})"))
            )
        except DBAPIError:
            self.release()
        return self._held

    def is_held(self) -> bool:
        if self._held and self._connection:
            try:
                self._connection.execute(text("SELECT 1"))
            except DBAPIError:
                self.release()
        return self._held

    def release(self) -> None:
        connection, self._connection, self._held = self._connection, None, False
        if connection:
            with suppress(SQLAlchemyError):  # Closing releases the lock too, but not at once.
                connection.execute(text("SELECT pg_advisory_unlock_all()"))
            connection.invalidate()
            connection.close()


def _tls_options(url: URL) -> dict[str, str]:
    """Make a connection that requires TLS also verify the server's certificate.

    With `require` alone, libpq accepts any certificate, and by default it knows no certificate
    authority.
    """
    mode = url.query.get("sslmode") or os.environ.get("PGSSLMODE")
    if mode not in ("require", "verify-full"):
        return {}
    own = os.path.expanduser("~/.postgresql/root.crt")
    if "sslrootcert" in url.query or "PGSSLROOTCERT" in os.environ or os.path.exists(own):
        return {"sslmode": "verify-full"}
    # The libpq in psycopg's wheels looks for the system's authorities at its build-time path.
    return {
        "sslmode": "verify-full",
        "sslrootcert": ssl.get_default_verify_paths().cafile or "system",
    }


def _refuse_if_failed(connection: Connection) -> None:
    """Raise if an earlier statement failed, since COMMIT would silently roll everything back."""
    driver: Any = connection.connection.driver_connection
    if driver.info.transaction_status.name == "INERROR":
        driver.rollback()
        raise InvalidRequestError("A statement failed, so nothing of the transaction is stored.")


def _cause(error: DBAPIError) -> str:
    message = str(error.orig).partition("\n")[0].rpartition("failed: ")[2]
    return " ".join(message.removeprefix("FATAL:").split()).rstrip(".")


def _sqlstate(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""
