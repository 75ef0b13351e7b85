"""Whether each part of a deployment works. A check raises MachineFaultError, or says how it is."""

from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.wording import counted
from stackqual.services.context import Context
from stackqual.services.fleet.broker_url import broker_url
from stackqual.services.fleet.pulses import SILENT_SECONDS, blobs_of_scheduler, seconds_since_sweep
from stackqual.settings import Settings
from stackqual.store import workers
from stackqual.store.database import SCHEMA
from stackqual.store.qualifications import SERVICE

_BROKER_SECONDS = 1
_UNTRUSTED = (
    " STACKQUAL_BROKER_URL must name the host that is on its certificate, and a private "
    "certificate authority as ?ssl_ca_certs=FILE."
)


def check_database(context: Context) -> str:
    """Another process may have upgraded the schema since this one began."""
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
        return "It is in the process of `serve`."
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
    except ValueError:  # Its message may quote a piece of the password.
        raise MachineFaultError("STACKQUAL_BROKER_URL is no URL of Redis.") from None
    return "Redis answers."


def check_scheduler(context: Context) -> str:
    with context.database.read() as session:
        age = seconds_since_sweep(session)
    if age is None:
        raise MachineFaultError("None has run yet.")
    said = f"The last sweep was {age:,.0f} s ago."
    if age > SILENT_SECONDS:
        raise MachineFaultError(said)
    # With a token, this is the machine of a worker or a client, whose home is its own.
    if context.settings.broker_url and not context.settings.token:
        _check_same_stores(context)
    return said


def _check_same_stores(context: Context) -> None:
    """With others, pulls would be judged, and their code and logs could not be found."""
    if (theirs := blobs_of_scheduler(context)) is None:
        raise MachineFaultError(
            f"It does not run in {context.settings.home}; give it and `serve` the same --home."
        )
    if theirs != str(context.blobs):
        raise MachineFaultError(
            f"It keeps blobs in {theirs}, not in {context.blobs}; give it and `serve` the same "
            "STACKQUAL_BLOB_URL."
        )


def check_workers(context: Context) -> str:
    with context.database.read() as session:
        answering = workers.answering(session, SERVICE)
    working = [worker for worker in answering if worker.slots and not worker.draining]
    if not working:
        raise MachineFaultError("None is taking jobs.")
    slots = sum(worker.slots for worker in working)
    return f"{counted(len(working), 'worker')} with {counted(slots, 'slot')}."
