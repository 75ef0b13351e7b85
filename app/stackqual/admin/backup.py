"""Backs up a running service to a folder, and restores an empty service from one.

A backup has the database as compressed JSON lines, which either kind of database can load, and also
the git mirrors and the blobs. SHA256SUMS lists every file's checksum. The seal, backup.json, has
the checksum of that list and is written last, so a folder without it is an unfinished backup.
"""

import gzip
import json
import logging
import re
import shutil
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError
from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    LargeBinary,
    MetaData,
    Table,
    TableClause,
    column,
    delete,
    func,
    insert,
    literal,
    select,
    table,
)
from sqlalchemy.orm import Session
from sqlalchemy.types import TypeEngine

from stackqual.admin.access import suspend_all
from stackqual.admin.blob_uses import split_outputs
from stackqual.admin.retention import maintenance_lock
from stackqual.context import Context
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.jobs import WHOLE
from stackqual.core.records import Record
from stackqual.core.text import listed
from stackqual.db import database, pulls
from stackqual.db.blob_backends import flush, flush_tree
from stackqual.db.blobs import digest_of
from stackqual.db.columns import Digest, Json, Moment, now
from stackqual.db.database import SCHEMA, Sqlite
from stackqual.db.qualifications import SERVICE, UNSETTLED
from stackqual.db.tables import (
    Base,
    HeartbeatRow,
    LeaseRow,
    ObservationRow,
    PullRow,
    QualificationRow,
    ReportRow,
    RepositoryRow,
    WorkerRow,
)
from stackqual.git.mirror import archive, unarchive
from stackqual.github import report_queue
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import clean_up_after_process
from stackqual.settings import Settings

log = logging.getLogger(__name__)
_DATABASE, _MIRRORS, _BLOBS = "database", "mirrors", "blobs"
_SEAL, _SUMS = "backup.json", "SHA256SUMS"
_CHECKSUM_LINE = re.compile(r"([0-9a-f]{64})  (.+)")
_BLOBS_AT_ONCE = 8
_SAMPLED_OBSERVATIONS = 100_000
_ROWS_AT_ONCE = 500


class BackupManifest(Record):
    made_at: datetime
    version: str
    schema_revision: str
    rows: int
    mirrors: tuple[str, ...]
    blobs: int


class _Seal(Record):
    contents: BackupManifest
    checksums: str


def back_up(
    context: Context, folder: Path, waiting: Callable[[], object] = lambda: None
) -> BackupManifest:
    """Makes a backup. ``waiting`` is called if other maintenance has to finish first.

    The database's snapshot is taken first. Mirrors and blobs only grow while the lock is held, so
    their copies contain everything that the snapshot refers to.
    """
    _check_home(context)
    _make_empty_folder(folder)
    try:
        with maintenance_lock(context, waiting):
            made_at = now()
            with context.database.read(patient=True) as session:
                rows = dump(session, folder / _DATABASE)
                referenced = _sample_referenced_blobs(session)
            mirrors = _mirrors_in(context.settings.home)
            for name in mirrors:
                archive(context.mirror(name), folder / _MIRRORS / name)
            blobs = _copy_blobs(context, folder / _BLOBS)
        _check_blobs(context, referenced, blobs)
        contents = BackupManifest(
            made_at=made_at,
            version=version("stackqual"),
            schema_revision=SCHEMA,
            rows=rows,
            mirrors=mirrors,
            blobs=len(blobs),
        )
        _write_seal(folder, contents, blobs)
    except BaseException:
        _discard(folder)
        raise
    return contents


def restore(settings: Settings, folder: Path) -> BackupManifest:
    """Fills an empty service from a backup.

    The rows are loaded last and in one transaction, so they never refer to a missing file.
    """
    contents, blobs = _verify(folder)
    with ServiceContext(settings) as context, maintenance_lock(context):
        with context.database.read() as session:
            _check_database_is_empty(context, session)
        if existing := _mirrors_in(settings.home):
            raise StackqualError(
                f"{settings.home} is not empty: it has a mirror of {listed(existing)}. "
                "Restore into a new home folder, or move its mirrors folder away."
            )
        with ThreadPoolExecutor(_BLOBS_AT_ONCE) as pool:
            list(pool.map(context.blobs.put_file, blobs))
        try:
            for name in contents.mirrors:
                unarchive(folder / _MIRRORS / name, context.mirror(name))
            for restored in filter(Path.exists, (settings.home / "mirrors", context.blobs.root)):
                flush_tree(restored)
                flush(restored.parent)
            with (
                upgraded(folder / _DATABASE, contents.schema_revision, settings.home) as rows,
                context.database.write(patient=True) as session,
            ):
                _check_database_is_empty(context, session)
                load(session, rows)
                _reset_reports(session)
                suspend_all(session)
                session.execute(delete(HeartbeatRow))
                processes = _lost_processes(session)
        except BaseException:
            shutil.rmtree(settings.home / "mirrors", ignore_errors=True)
            raise
        for process in processes:
            clean_up_after_process(context, process)
    return contents


def dump(session: Session, folder: Path, schema: MetaData = Base.metadata) -> int:
    """Writes every table from the session's snapshot. Returns the number of rows."""
    folder.mkdir()
    count = 0
    for model in schema.sorted_tables:
        query = select(_raw_table(model)).execution_options(yield_per=_ROWS_AT_ONCE)
        with gzip.open(_dump_file(folder, model), "wt", compresslevel=1, encoding="ascii") as file:
            file.write(json.dumps(model.columns.keys()) + "\n")
            for rows in session.execute(query).partitions():
                file.writelines(json.dumps(list(row), default=_encoded) + "\n" for row in rows)
                count += len(rows)
    return count


def load(session: Session, folder: Path, schema: MetaData = Base.metadata) -> int:
    """Inserts the rows of a dump. Returns their number."""
    count = 0
    for model in schema.sorted_tables:
        raw = _raw_table(model)
        with gzip.open(_dump_file(folder, model), "rt", encoding="ascii") as file:
            if set(names := json.loads(file.readline())) != set(raw.columns.keys()):
                raise StackqualError(f"The backup's table {model.name} has unexpected columns.")
            decoders = {name: _decoder(raw.columns[name].type) for name in names}
            while lines := list(islice(file, _ROWS_AT_ONCE)):
                session.execute(insert(raw), [_decoded(line, decoders) for line in lines])
                count += len(lines)
        _continue_numbering(session, model)
    return count


@contextmanager
def upgraded(folder: Path, revision: str, scratch_parent: Path) -> Iterator[Path]:
    """Yields a dump in the current schema. An older dump is migrated in a temporary SQLite file."""
    if revision == database.SCHEMA:
        yield folder
        return
    with TemporaryDirectory(dir=scratch_parent, prefix="upgrading-") as scratch:
        old = Sqlite(Path(scratch, "stackqual.db"))
        with old.migrating() as connection:
            database.upgrade_to(connection, revision)
            load(Session(connection), folder, _schema_of(connection))
            database.upgrade_to(connection, "head")
            dump(Session(connection), Path(scratch, "dump"), _schema_of(connection))
        old.path.unlink()
        yield Path(scratch, "dump")


def _check_home(context: Context) -> None:
    """Refuses a home folder that lacks the database's mirrors.

    A fleet's database can be reached from any machine, and a backup made on the wrong one would
    look complete.
    """
    home = context.settings.home
    with context.database.read() as session:
        if session.scalar(select(RepositoryRow.id).limit(1)) is None:
            raise StackqualError(
                f"{context.database.name} has no repository, so there is nothing to back up. "
                "Check STACKQUAL_HOME and STACKQUAL_DATABASE_URL."
            )
        qualified = select(PullRow.repository_id).join(QualificationRow)
        needed = set(
            session.scalars(select(RepositoryRow.key).where(RepositoryRow.id.in_(qualified)))
        )
    if missing := sorted(needed.difference(_mirrors_in(home))):
        raise StackqualError(
            f"{home} has no mirror of {listed(missing)}. Run this in the service's home folder."
        )


def _make_empty_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        is_empty = not any(folder.iterdir())
    except OSError as error:
        raise StackqualError(f"{folder} cannot be used for a backup: {error.strerror}.") from error
    if not is_empty:
        raise StackqualError(f"{folder} is not empty; give a new folder for each backup.")


def _mirrors_in(home: Path) -> tuple[str, ...]:
    found = (home / "mirrors").glob("*/*.git/HEAD")
    return tuple(sorted(f"{head.parts[-3]}/{head.parent.name[: -len('.git')]}" for head in found))


def _sample_referenced_blobs(session: Session) -> set[str]:
    """Returns some blobs that must exist. Outputs need not, since retention trims them."""
    whole = select(ObservationRow.observation).where(ObservationRow.item == WHOLE.key)
    named = (
        (set(json.loads(one).get("blobs", {}).values()), split_outputs(one.decode())[0])
        for one in session.scalars(whole.limit(_SAMPLED_OBSERVATIONS))
    )
    return {blob for blobs, outputs in named for blob in blobs.difference(outputs)}


def _copy_blobs(context: Context, folder: Path) -> list[Path]:
    def copy(digest: str) -> Path | None:
        (to := folder / digest[:2] / digest).parent.mkdir(parents=True, exist_ok=True)
        if not context.blobs.copy_to(digest, to):
            raise MachineFaultError(f"Blob {digest} was removed during the backup; try again.")
        if digest_of(to) == digest:
            return to
        # Failing here would leave the operator with no backup at all.
        log.warning("Blob %s is damaged in the store, and is left out.", digest)
        to.unlink()
        return None

    with ThreadPoolExecutor(_BLOBS_AT_ONCE) as pool:
        return list(filter(None, pool.map(copy, [one.digest for one in context.blobs.listing()])))


def _check_blobs(context: Context, referenced: set[str], copied: list[Path]) -> None:
    """Refuses the wrong blob store, with which the backup would also look complete."""
    missing = referenced.difference(path.name for path in copied)
    if referenced and missing == referenced:
        raise StackqualError(
            f"{context.blobs} has none of this database's logs and outputs. "
            "Run this with the service's STACKQUAL_BLOB_URL."
        )
    if missing:
        log.warning("%s lacks some blobs, such as %s.", context.blobs, min(missing))


def _write_seal(folder: Path, contents: BackupManifest, blobs: list[Path]) -> None:
    """Writes the checksums and then the seal. A blob's checksum is its file name."""
    others = (
        p for part in (_DATABASE, _MIRRORS) for p in (folder / part).rglob("*") if p.is_file()
    )
    sums = {path: digest_of(path) for path in others} | {path: path.name for path in blobs}
    lines = (f"{sums[path]}  {path.relative_to(folder)}\n" for path in sorted(sums))
    (folder / _SUMS).write_text("".join(lines))
    sealed = _Seal(contents=contents, checksums=digest_of(folder / _SUMS))
    flush_tree(folder)  # Otherwise a power cut could keep the seal and lose the files.
    (folder / _SEAL).write_text(sealed.model_dump_json(indent=2) + "\n")
    flush(folder / _SEAL)
    flush(folder)
    with suppress(PermissionError):  # The parent folder may be writable but not readable.
        flush(folder.resolve().parent)


def _discard(folder: Path) -> None:
    """Removes the files of a failed backup, starting with the seal."""
    for name in (_SEAL, _SUMS):
        with suppress(OSError):
            (folder / name).unlink()
    for part in (_DATABASE, _MIRRORS, _BLOBS):
        shutil.rmtree(folder / part, ignore_errors=True)


def _verify(folder: Path) -> tuple[BackupManifest, list[Path]]:
    """Checks every file against its checksum. Returns the manifest and the paths of the blobs."""
    sealed = _read_seal(folder)
    made = sealed.contents
    if made.schema_revision > database.SCHEMA:
        raise StackqualError(
            f"{folder} was made by a newer stackqual ({made.version}, schema "
            f"{made.schema_revision}; this one has {database.SCHEMA}). Upgrade to restore it."
        )
    _check_file(folder, _SUMS, sealed.checksums)
    sums = {name: sha for sha, name in _CHECKSUM_LINE.findall((folder / _SUMS).read_text())}
    for name, sha in sums.items():
        _check_file(folder, name, sha)
    packed = {str(Path(name).parent) for name in sums if name.startswith(f"{_MIRRORS}/")}
    if packed != {f"{_MIRRORS}/{name}" for name in made.mirrors}:
        raise _damaged(folder, f"{_SEAL} does not match the mirrors in the backup")
    return made, [folder / name for name in sums if name.startswith(f"{_BLOBS}/")]


def _read_seal(folder: Path) -> _Seal:
    if not (folder / _SEAL).is_file():
        if (folder / _DATABASE).is_dir():
            raise StackqualError(f"{folder} is an unfinished backup: it has no {_SEAL}.")
        raise StackqualError(
            f"{folder} is not a backup; give a folder that `stackqual backup` made."
        )
    try:
        return _Seal.model_validate_json((folder / _SEAL).read_bytes())
    except ValidationError as error:
        raise _damaged(folder, f"{_SEAL} cannot be read") from error


def _check_file(folder: Path, name: str, sha: str) -> None:
    if not (folder / name).is_file():
        raise _damaged(folder, f"{name} is missing")
    if digest_of(folder / name) != sha:
        raise _damaged(folder, f"{name} does not match its checksum")


def _damaged(folder: Path, how: str) -> StackqualError:
    return StackqualError(f"The backup {folder} is damaged: {how}. Nothing was restored.")


def _check_database_is_empty(context: Context, session: Session) -> None:
    filled = [
        model.name
        for model in Base.metadata.sorted_tables
        if session.scalar(select(literal(1)).select_from(model).limit(1))
    ]
    if filled:
        raise StackqualError(
            f"{context.database.name} is not empty: it has rows in {listed(filled, 3)}. "
            "Restore into a new database, before anything is started on it."
        )


def _reset_reports(session: Session) -> None:
    """Makes the service send every report again.

    After the backup was made, GitHub may have been sent anything, including a success whose
    evidence is now lost. Each check is therefore treated as one that shows a success.
    """
    for row in session.scalars(select(ReportRow).filter_by(live=True)).all():
        row.sent = row.lease = row.leased_until = None
        if row.name != report_queue.COMMENT:
            row.green, row.remote_id, row.writes = True, None, row.writes + 1
        report_queue.update_rank(row)
    pulls.mark_unreported(session, PullRow.state == "open")


def _lost_processes(session: Session) -> set[str]:
    """Returns the workers and local checks that were running when the backup was made."""
    checks = select(QualificationRow.run).where(UNSETTLED, QualificationRow.run != SERVICE)
    queries = select(WorkerRow.name), select(LeaseRow.holder), checks
    return {name for query in queries for name in session.scalars(query)}


def _schema_of(connection: Connection) -> MetaData:
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name != "alembic_version")
    return found


def _dump_file(folder: Path, model: Table) -> Path:
    return folder / f"{model.name}.jsonl.gz"


def _raw_table(model: Table) -> TableClause:
    """Returns the table with raw column types, so that records stay in their stored form."""

    def stored(one: Column[Any]) -> TypeEngine[Any]:
        return one.type.impl_instance if isinstance(one.type, Json | Digest) else one.type

    return table(model.name, *(column(one.name, stored(one)) for one in model.columns))


def _encoded(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else b64encode(value).decode()


def _decoder(kind: TypeEngine[Any]) -> Callable[[str], object] | None:
    if isinstance(kind, Moment | DateTime):
        return _moment
    return b64decode if isinstance(kind, LargeBinary) else None


def _moment(text: str) -> datetime:
    """Parses a time as UTC. A dump of a reflected schema has times without a zone."""
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def _decoded(line: str, decoders: dict[str, Callable[[str], object] | None]) -> dict[str, object]:
    return {
        name: decode(value) if decode and value is not None else value
        for (name, decode), value in zip(decoders.items(), json.loads(line), strict=True)
    }


def _continue_numbering(session: Session, model: Table) -> None:
    """Advances PostgreSQL's sequence past the loaded ids. SQLite does this by itself."""
    serial = model.autoincrement_column
    if serial is not None and session.get_bind().dialect.name == "postgresql":
        sequence = func.pg_get_serial_sequence(model.name, serial.name)
        session.execute(select(func.setval(sequence, func.max(serial))))
