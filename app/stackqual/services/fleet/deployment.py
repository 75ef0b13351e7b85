"""Whether a process's settings fit the fleet that it would join."""

from stackqual.domain.errors import StackqualError
from stackqual.domain.wording import listed
from stackqual.services.context import Context
from stackqual.services.fleet.broker_url import broker_url
from stackqual.services.security.exposure import is_web_address
from stackqual.settings import Settings
from stackqual.store.blobs import BlobStore
from stackqual.store.shared_blobs import folder_of

_SHARED = {
    "database_url": "PostgreSQL, as SQLite serves one machine only",
    "broker_url": "Redis",
    "blob_url": "S3, or a folder that every machine has",
}
_OF_A_WORKER = {
    "url": "the service's address",
    "token": "from `stackqual token create NAME --role worker`",
}


def check_service(settings: Settings, who: str = "With STACKQUAL_BROKER_URL, the service") -> None:
    _require(settings, who, _SHARED)
    broker_url(settings)
    check_blobs_were_moved(settings)


def check_worker(settings: Settings) -> None:
    if not (settings.database_url or settings.broker_url):
        advice = (
            " Only a fleet takes workers: `stackqual serve` with no broker does its own work. "
            "docs/fleet.md says how to move it to one."
        )
    else:
        advice = ""
    _require(settings, "A worker", _SHARED | _OF_A_WORKER, advice)
    broker_url(settings)
    if not is_web_address(settings.url or ""):
        raise StackqualError("STACKQUAL_URL must be written as https://stackqual.example.com.")


def check_no_fleet(context: Context) -> None:
    """Embedded workers would take a fleet's jobs, and give up on those that they cannot do."""
    check_blobs_were_moved(context.settings)
    if context.database.is_sqlite:
        return
    lead = context.database.leadership()
    try:
        if not lead.take():
            raise StackqualError(
                f"A scheduler is at work on {context.database.name}; "
                "to serve its fleet, set STACKQUAL_BROKER_URL."
            )
    finally:
        lead.release()


def check_blobs_were_moved(settings: Settings) -> None:
    """A database that has kept its blobs in the home would find none, or collect another's."""
    own = settings.home / "blobs"
    shared = folder_of(settings.blob_url or "")
    if not settings.blob_url or (shared and shared.resolve() == own.resolve()):
        return
    are_sqlites = settings.database_url and (settings.home / "stackqual.db").exists()
    if not are_sqlites and any(BlobStore(own).listing()):
        other = "" if settings.database_url else ", or set STACKQUAL_DATABASE_URL for a fleet's"
        raise StackqualError(
            f"This database has its blobs in {own}, and STACKQUAL_BLOB_URL names another place. "
            f"Move what that folder holds to there{other}."
        )


def _require(settings: Settings, who: str, needed: dict[str, str], advice: str = "") -> None:
    missing = [
        f"STACKQUAL_{name.upper()} ({what})"
        for name, what in needed.items()
        if not getattr(settings, name)
    ]
    if missing:
        raise StackqualError(f"{who} needs {listed(missing)}.{advice}")
