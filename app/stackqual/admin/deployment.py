"""Checks a deployment: that each process fits it, and that each of its parts works.

At start-up, each process checks that it has the settings that it needs, including a safe broker
URL. A worker then asks the service to admit it, and proves that both use the same database and blob
store.

The checks from ``check_database`` on serve ``/readyz`` and the doctor. Each returns a sentence that
describes the part, or raises MachineFaultError.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from stackqual.context import Context
from stackqual.core.errors import MachineFaultError, OutageError, StackqualError
from stackqual.core.records import Record
from stackqual.core.text import counted, is_web_address, listed
from stackqual.db.blob_backends import folder_of
from stackqual.db.blobs import BlobStore
from stackqual.db.database import SCHEMA
from stackqual.db.qualifications import SERVICE
from stackqual.queue import placement
from stackqual.queue.workers import SILENT_SECONDS, blobs_of_scheduler, seconds_since_sweep
from stackqual.settings import Settings

_FLEET_SETTINGS = {
    "database_url": "PostgreSQL, as SQLite serves one machine only",
    "broker_url": "Redis",
    "blob_url": "S3, or a folder that every machine has",
}
_WORKER_SETTINGS = {
    "url": "the service's address",
    "token": "from `stackqual token create NAME --role worker`",
}
_BROKER_SECONDS = 1
_UNTRUSTED = (
    " STACKQUAL_BROKER_URL must name the host that is on its certificate, and a private "
    "certificate authority as ?ssl_ca_certs=FILE."
)
_BROKER_SETTING = "STACKQUAL_BROKER_URL"
_CERTIFICATE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
STORES_PATH = "/-/worker/stores"
_IDENTITY = text(
    "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database"
    " WHERE datname = current_database()"
)
ADMISSION_PATH = "/-/worker"


class Admission(Record):
    """The service's answer to a worker that asks to join."""

    version: str
    """The service's version. A worker of another version may read or run a job differently."""
    repo: str | None
    """The only repository that the worker's token can fetch, or None for all."""


class Stores(Record):
    """The service's answer to a worker that has just stored a test blob."""

    database: str | None
    """Identifies the database, whichever address or role reaches it. None if there is no fleet."""
    has_blob: bool


def check_service(settings: Settings, who: str = "With STACKQUAL_BROKER_URL, the service") -> None:
    """Raises StackqualError unless the settings suit a fleet's service."""
    _require(settings, who, _FLEET_SETTINGS)
    broker_url(settings)
    check_blobs_were_moved(settings)


def check_worker(settings: Settings) -> None:
    """Raises StackqualError unless the settings suit a fleet's worker."""
    advice = ""
    if not (settings.database_url or settings.broker_url):
        advice = (
            " Only a fleet takes workers: `stackqual serve` with no broker does its own work. "
            "docs/reference/fleet.md says how to move it to one."
        )
    _require(settings, "A worker", _FLEET_SETTINGS | _WORKER_SETTINGS, advice)
    broker_url(settings)
    if not is_web_address(settings.url or ""):
        raise StackqualError("STACKQUAL_URL must be written as https://stackqual.example.com.")


def check_no_fleet(context: Context) -> None:
    """Refuses to serve without a broker while a fleet is using the database.

    The embedded workers would claim the fleet's jobs, and abandon those that they cannot run.
    """
    check_blobs_were_moved(context.settings)
    if context.database.is_sqlite:
        return
    lead = context.database.leadership()
    try:
        if not lead.take():
            raise StackqualError(
                f"A scheduler is running on {context.database.name}; "
                "to serve its fleet, set STACKQUAL_BROKER_URL."
            )
    finally:
        lead.release()


def check_blobs_were_moved(settings: Settings) -> None:
    """Refuses a new blob store while this database's blobs are still in the home folder.

    The service would find none of its blobs there, and retention could delete another database's.
    """
    own = settings.home / "blobs"
    shared = folder_of(settings.blob_url or "")
    if not settings.blob_url or (shared and shared.resolve() == own.resolve()):
        return
    belong_to_sqlite = settings.database_url and (settings.home / "stackqual.db").exists()
    if not belong_to_sqlite and any(BlobStore(own).listing()):
        other = "" if settings.database_url else ", or set STACKQUAL_DATABASE_URL for a fleet"
        raise StackqualError(
            f"This database has its blobs in {own}, and STACKQUAL_BLOB_URL names another place. "
            f"Move that folder's contents there{other}."
        )


def broker_url(settings: Settings) -> str:
    """Returns the broker's URL with certificate checks turned on, for every client to use.

    By default, Celery checks neither Redis's certificate nor the name on it.
    """
    url, options = _parse_broker_url(settings)
    if url.scheme == "redis":
        if any(name.startswith("ssl_") for name in options):
            raise StackqualError(
                f"{_BROKER_SETTING} has ssl_ options, so it must start with rediss://."
            )
        return url.geturl()
    for name in _CERTIFICATE_OPTIONS:
        if name in options and not os.path.isfile(options[name]):
            raise StackqualError(
                f"{_BROKER_SETTING} has {name}={options[name]}, which is not a file."
            )
    # Celery and redis-py accept different spellings of these options, and share only these.
    required = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if required not in ("required", "optional", "none"):
        raise StackqualError(
            f"{_BROKER_SETTING} has an unknown ssl_cert_reqs; leave that option out."
        )
    checks_name = required != "none" and options.get("ssl_check_hostname", "").lower() != "false"
    options["ssl_cert_reqs"] = "none" if required == "none" else "required"
    options["ssl_check_hostname"] = str(checks_name).lower()
    return url._replace(query=urlencode(options)).geturl()


def broker_warning(settings: Settings) -> str | None:
    """Returns a warning if the broker's URL turns off a check of the certificate."""
    if "ssl_check_hostname=false" not in urlsplit(broker_url(settings)).query:
        return None
    return (
        f"{_BROKER_SETTING} turns off a check of Redis's certificate, so another server can pose "
        "as it. Write ssl_ca_certs=FILE in place of ssl_cert_reqs and ssl_check_hostname."
    )


def check_stores(context: Context, ask: Callable[[str], Stores]) -> None:
    """Checks that this worker uses the service's stores, since otherwise its work would be lost.

    ``ask`` sends a blob's digest to the service, and returns the answer.
    """
    blob = context.blobs.put(secrets.token_bytes())
    try:
        service = ask(blob)
    finally:
        with suppress(OutageError):  # Retention removes the blob if this fails.
            context.blobs.delete(blob, datetime.max.replace(tzinfo=UTC))
    if service.database is None:
        raise StackqualError(
            "The service at STACKQUAL_URL has no broker, so it does its own work and takes no "
            "workers. docs/reference/fleet.md says how to move it to a fleet."
        )
    if service.database != _database_identity(context):
        raise StackqualError(
            f"{context.database.name} is not the service's database; "
            "correct STACKQUAL_DATABASE_URL."
        )
    if not service.has_blob:
        raise StackqualError(
            f"The service does not see what this worker puts in {context.blobs}; "
            "STACKQUAL_BLOB_URL must be the service's bucket, or a mount of its folder."
        )


def stores_of(context: Context, blob: str) -> Stores:
    """Answers a worker's ``check_stores``, on the service's side."""
    return Stores(
        database=_database_identity(context) if context.settings.broker_url else None,
        has_blob=context.blobs.find(blob) is not None,
    )


def check_database(context: Context) -> str:
    """Checks the schema, which another process may have upgraded since this one started."""
    try:
        with context.database.read() as session:
            found = session.scalar(text("SELECT version_num FROM alembic_version"))
    except SQLAlchemyError as error:
        raise MachineFaultError("The database's schema cannot be read.") from error
    if found != SCHEMA:
        raise MachineFaultError(f"The schema is {found}, and this stackqual needs {SCHEMA}.")
    return f"It answers, and has schema {SCHEMA}."


def check_blobs(context: Context) -> str:
    context.blobs.check()
    return f"{context.blobs} can be reached."


def check_broker(settings: Settings) -> str:
    if settings.broker_url is None:
        return "`serve` needs no separate broker."
    from redis import Redis, RedisError
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    try:
        with Redis.from_url(
            broker_url(settings),
            socket_timeout=_BROKER_SECONDS,
            socket_connect_timeout=_BROKER_SECONDS,
            retry=Retry(NoBackoff(), 0),
        ) as client:
            client.ping()
    except RedisError as error:
        advice = _UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        raise MachineFaultError(
            f"Redis cannot be used: {str(error).rstrip('.')}.{advice}"
        ) from error
    except StackqualError as error:
        raise MachineFaultError(str(error)) from error
    except ValueError:  # The error's message may quote a part of the password.
        raise MachineFaultError("STACKQUAL_BROKER_URL is not a Redis URL.") from None
    return "Redis answers."


def check_scheduler(context: Context) -> str:
    """Checks that a scheduler has swept recently, and that it shares this process's stores."""
    with context.database.read() as session:
        age = seconds_since_sweep(session)
    if age is None:
        raise MachineFaultError("No scheduler has run yet.")
    message = f"The last sweep was {age:,.0f} s ago."
    if age > SILENT_SECONDS:
        raise MachineFaultError(message)
    # A token means that this is a worker or a client, which has a home folder of its own.
    if context.settings.broker_url and not context.settings.token:
        _check_same_stores(context)
    return message


def check_workers(context: Context) -> str:
    with context.database.read() as session:
        alive = placement.answering(session, SERVICE)
    working = [worker for worker in alive if worker.slots and not worker.draining]
    if not working:
        raise MachineFaultError("No worker is taking jobs.")
    slots = sum(worker.slots for worker in working)
    return f"{counted(len(working), 'worker')} with {counted(slots, 'slot')}."


def _require(settings: Settings, who: str, needed: dict[str, str], advice: str = "") -> None:
    missing = [
        f"STACKQUAL_{name.upper()} ({what})"
        for name, what in needed.items()
        if not getattr(settings, name)
    ]
    if missing:
        raise StackqualError(f"{who} needs {listed(missing)}.{advice}")


def _check_same_stores(context: Context) -> None:
    """Checks that the scheduler shares this process's home folder and blob store.

    Otherwise pulls would get verdicts whose code and logs cannot be found.
    """
    if (scheduler_blobs := blobs_of_scheduler(context)) is None:
        raise MachineFaultError(
            f"The scheduler does not run in {context.settings.home}; "
            "give it and `serve` the same --home."
        )
    if scheduler_blobs != str(context.blobs):
        raise MachineFaultError(
            f"The scheduler stores blobs in {scheduler_blobs}, not in {context.blobs}; "
            "give it and `serve` the same STACKQUAL_BLOB_URL."
        )


def _parse_broker_url(settings: Settings) -> tuple[SplitResult, dict[str, str]]:
    assert settings.broker_url
    with suppress(ValueError):
        url = urlsplit(settings.broker_url.get_secret_value())
        number = url.path.removeprefix("/") or "0"
        has_server = url.hostname and url.port != 0  # Reading the port checks it.
        if url.scheme in ("redis", "rediss") and has_server and number.isdecimal():
            return url, dict(parse_qsl(url.query))
    # The URL may contain a password, so the message does not repeat it.
    raise StackqualError(f"{_BROKER_SETTING} must be written as redis://:PASSWORD@HOST:6379/0.")


def _database_identity(context: Context) -> str:
    with context.database.read() as session:
        return str(session.scalar(_IDENTITY))
