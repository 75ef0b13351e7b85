"""Copies the database's snapshot first. Mirrors and blobs only grow, so they hold all it names."""

import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.wording import listed
from stackqual.git.archive import archive
from stackqual.services.backups.seal import BLOBS, DATABASE, MIRRORS, Contents, discard, seal
from stackqual.services.context import Context
from stackqual.services.upkeep_turn import upkeep_turn
from stackqual.store.blobs import digest_of
from stackqual.store.columns import now
from stackqual.store.database import SCHEMA
from stackqual.store.dump import dump
from stackqual.store.tables import ObservationRow, PullRow, QualificationRow, RepositoryRow

BLOBS_AT_ONCE = 8
_SAMPLED = 100_000

log = logging.getLogger(__name__)


def back_up(
    context: Context, folder: Path, waiting: Callable[[], object] = lambda: None
) -> Contents:
    _check_home(context)
    _make_room(folder)
    try:
        with upkeep_turn(context, waiting):
            made_at = now()
            with context.database.read(patient=True) as session:
                rows = dump(session, folder / DATABASE)
                named = _some_named_blobs(session)
            mirrors = mirrors_in(context.settings.home)
            for name in mirrors:
                archive(context.mirror(name), folder / MIRRORS / name)
            blobs = _copy_blobs(context, folder / BLOBS)
        _check_blobs(context, named, blobs)
        contents = Contents(
            made_at=made_at,
            version=version("stackqual"),
            schema_revision=SCHEMA,
            rows=rows,
            mirrors=mirrors,
            blobs=len(blobs),
        )
        seal(folder, contents, blobs)
    except BaseException:
        discard(folder)
        raise
    return contents


def mirrors_in(home: Path) -> tuple[str, ...]:
    found = (home / "mirrors").glob("*/*.git/HEAD")
    return tuple(sorted(f"{head.parts[-3]}/{head.parent.name[: -len('.git')]}" for head in found))


def _check_home(context: Context) -> None:
    """A fleet's database answers anywhere, and a backup without its mirrors would look whole."""
    home = context.settings.home
    with context.database.read() as session:
        if session.scalar(select(RepositoryRow.id).limit(1)) is None:
            raise StackqualError(
                f"{context.database.name} holds no repository, so there is nothing to back up. "
                "Check STACKQUAL_HOME and STACKQUAL_DATABASE_URL."
            )
        qualified = select(PullRow.repository_id).join(QualificationRow)
        needed = set(
            session.scalars(select(RepositoryRow.key).where(RepositoryRow.id.in_(qualified)))
        )
    if lacking := sorted(needed.difference(mirrors_in(home))):
        raise StackqualError(
            f"{home} has no mirror of {listed(lacking)}. Run this in the service's home folder."
        )


def _some_named_blobs(session: Session) -> set[str]:
    contents = session.scalars(select(ObservationRow.observation).limit(_SAMPLED))
    return {blob for one in contents for blob in json.loads(one).get("blobs", {}).values()}


def _check_blobs(context: Context, named: set[str], copied: list[Path]) -> None:
    """With the wrong store too, the backup would look whole."""
    lacking = named.difference(path.name for path in copied)
    if named and lacking == named:
        raise StackqualError(
            f"{context.blobs} has none of this database's logs and outputs. "
            "Run this with the service's STACKQUAL_BLOB_URL."
        )
    if lacking:
        log.warning("%s lacks some blobs, such as %s.", context.blobs, min(lacking))


def _make_room(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        is_empty = not any(folder.iterdir())
    except OSError as error:
        raise StackqualError(f"{folder} cannot hold a backup: {error.strerror}.") from error
    if not is_empty:
        raise StackqualError(f"{folder} is not empty; give a new folder for each backup.")


def _copy_blobs(context: Context, folder: Path) -> list[Path]:
    def copy(digest: str) -> Path | None:
        (to := folder / digest[:2] / digest).parent.mkdir(parents=True, exist_ok=True)
        if not context.blobs.copy_to(digest, to):
            raise MachineFaultError(f"Blob {digest} left the store during the backup; try again.")
        if digest_of(to) == digest:
            return to
        # To fail would leave the operator with no backup at all.
        log.warning("Blob %s is damaged in the store, and is left out.", digest)
        to.unlink()
        return None

    with ThreadPoolExecutor(BLOBS_AT_ONCE) as pool:
        return list(filter(None, pool.map(copy, [one.digest for one in context.blobs.listing()])))
