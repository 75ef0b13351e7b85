"""Whether a worker has the service's own stores. With others, its work would be lost unseen."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import text

from stackqual.domain.errors import OutageError, StackqualError
from stackqual.domain.records import Record
from stackqual.services.context import Context

PATH = "/-/worker/stores"
_IDENTITY = text(
    "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database"
    " WHERE datname = current_database()"
)


class Stores(Record):
    """The service's answer to a worker that has put a blob."""

    database: str | None
    """The same by whichever address or role it is reached. None unless it serves a fleet."""
    has_blob: bool


def stores_of(context: Context, blob: str) -> Stores:
    return Stores(
        database=_identity(context) if context.settings.broker_url else None,
        has_blob=context.blobs.find(blob) is not None,
    )


def check_stores(context: Context, ask: Callable[[str], Stores]) -> None:
    blob = context.blobs.put(secrets.token_bytes())
    try:
        theirs = ask(blob)
    finally:
        with suppress(OutageError):  # Retention takes what is left.
            context.blobs.delete(blob, datetime.max.replace(tzinfo=UTC))
    if theirs.database is None:
        raise StackqualError(
            "The service at STACKQUAL_URL has no broker, so it does its own work and takes no "
            "workers. docs/fleet.md says how to move it to a fleet."
        )
    if theirs.database != _identity(context):
        raise StackqualError(
            f"{context.database.name} is not the service's; correct STACKQUAL_DATABASE_URL."
        )
    if not theirs.has_blob:
        raise StackqualError(
            f"The service does not see what this worker puts in {context.blobs}; "
            "STACKQUAL_BLOB_URL must be the service's bucket, or a mount of its folder."
        )


def _identity(context: Context) -> str:
    with context.database.read() as session:
        return str(session.scalar(_IDENTITY))
