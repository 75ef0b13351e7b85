"""What a process of stackqual does once, and one that runs many tests would do for each."""

from functools import cache

from cryptography.hazmat.primitives import serialization
from httpx._transports import default
from sqlalchemy import create_engine, event
from sqlalchemy.util import LRUCache

from stackqual.store import sqlite

_COMPILED = LRUCache(2000)


def remember():
    sqlite.create_engine = _engine
    # Reading the authorities' certificates and checking a key each take a twentieth of a second.
    default.create_ssl_context = cache(default.create_ssl_context)
    serialization.load_pem_private_key = cache(serialization.load_pem_private_key)


@cache
def _dialect():
    engine = create_engine("sqlite://")
    engine.connect().close()
    engine.dispose()
    return engine.dialect


def _engine(*arguments, **options):
    """SQLAlchemy keeps compiled statements by dialect, so all these engines have the same one."""
    engine = create_engine(*arguments, **options)
    engine.dialect = _dialect()
    engine.update_execution_options(compiled_cache=_COMPILED)
    event.listen(engine, "connect", _never_wait_for_the_disk)
    return engine


def _never_wait_for_the_disk(connection, _record):
    """Only a power cut could tell. A process that is killed has lost nothing."""
    connection.execute("PRAGMA synchronous = OFF")
