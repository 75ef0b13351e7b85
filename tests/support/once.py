"""What a process of stackqual does once, and one that runs many tests would do for each."""

import os
import sys
from functools import cache

from cryptography.hazmat.primitives import serialization
from httpx._transports import default
from sqlalchemy import create_engine, event
from sqlalchemy.util import LRUCache

from stackqual.db import database
from stackqual_workers.executors import environment
from stackqual_workers.sandbox.toolchain import within

_COMPILED = LRUCache(2000)
_PlaceScan = environment.PlaceScan
_THE_MACHINE = [
    *("/usr", "/opt", sys.prefix, sys.base_prefix),
    *(os.path.expanduser(f"~/{name}") for name in (".pyenv", ".rustup", ".cargo")),
]


def remember():
    database.create_engine = _engine
    environment.PlaceScan = _scan
    # Reading the authorities' certificates and checking a key each take a twentieth of a second.
    default.create_ssl_context = cache(default.create_ssl_context)
    serialization.load_pem_private_key = cache(serialization.load_pem_private_key)


def _scan(path, home, thorough):
    """No test changes the machine's own software, so one scan of it serves them all."""
    if within(path, _THE_MACHINE):
        return _cached_scan(path, thorough)
    return _PlaceScan(path, home, thorough)


@cache
def _cached_scan(path, thorough):
    scan = _PlaceScan(path, "/nowhere", thorough)
    scan.is_current = lambda since: True
    return scan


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
