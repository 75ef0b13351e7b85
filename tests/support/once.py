"""What a process of stackqual does once, and one that runs many tests would do for each."""

import os
import sys
from functools import cache

from cryptography.hazmat.primitives import serialization
from httpx._transports import default
from sqlalchemy import create_engine, event
from sqlalchemy.util import LRUCache

from stackqual.store import sqlite
from stackqual_workers.executors import installed
from stackqual_workers.sandbox.toolchain import within

_COMPILED = LRUCache(2000)
_Place = installed._Place
_THE_MACHINE = [
    *("/usr", "/opt", sys.prefix, sys.base_prefix),
    *(os.path.expanduser(f"~/{name}") for name in (".pyenv", ".rustup", ".cargo")),
]


def remember():
    sqlite.create_engine = _engine
    installed._Place = _place
    # Reading the authorities' certificates and checking a key each take a twentieth of a second.
    default.create_ssl_context = cache(default.create_ssl_context)
    serialization.load_pem_private_key = cache(serialization.load_pem_private_key)


def _place(path, own, thorough):
    """No test changes the machine's own software, so one look at it serves them all."""
    return _kept(path, thorough) if within(path, _THE_MACHINE) else _Place(path, own, thorough)


@cache
def _kept(path, thorough):
    place = _Place(path, "/nowhere", thorough)
    place.is_current = lambda since: True
    return place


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
