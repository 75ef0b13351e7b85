"""Fills an empty service from a backup. Its rows appear at once, and after all that they name."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import StackqualError
from stackqual.domain.wording import listed
from stackqual.git.archive import unarchive
from stackqual.services.backups.making import BLOBS_AT_ONCE, mirrors_in
from stackqual.services.backups.seal import DATABASE, MIRRORS, Contents, verified
from stackqual.services.context import Context
from stackqual.services.fleet.sweep import clear_up_after
from stackqual.services.security.tokens import suspend_all
from stackqual.services.upkeep_turn import upkeep_turn
from stackqual.settings import Settings
from stackqual.store import outbox, pulls
from stackqual.store.disk import flush, flush_tree
from stackqual.store.dump import filled_tables, load, upgraded
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import LeaseRow, PullRow, QualificationRow
from stackqual.store.tables.outbox import ReportRow
from stackqual.store.tables.upkeep import PulseRow
from stackqual.store.tables.workers import WorkerRow


def restore(settings: Settings, folder: Path) -> Contents:
    contents, blobs = verified(folder)
    with Context(settings) as context, upkeep_turn(context):
        with context.database.read() as session:
            _check_database(context, session)
        if held := mirrors_in(settings.home):
            raise StackqualError(
                f"{settings.home} is not empty: it has a mirror of {listed(held)}. "
                "Restore into a new home folder, or move its mirrors folder away."
            )
        with ThreadPoolExecutor(BLOBS_AT_ONCE) as pool:
            list(pool.map(context.blobs.put_file, blobs))
        try:
            for name in contents.mirrors:
                unarchive(folder / MIRRORS / name, context.mirror(name))
            _flush(settings.home / "mirrors", context.blobs.root)
            with (
                upgraded(folder / DATABASE, contents.schema_revision, settings.home) as rows,
                context.database.write(patient=True) as session,
            ):
                _check_database(context, session)
                load(session, rows)
                _doubt_reports(session)
                suspend_all(session)
                session.execute(delete(PulseRow))
                processes = _processes(session)
        except BaseException:
            shutil.rmtree(settings.home / "mirrors", ignore_errors=True)
            raise
        for process in processes:
            clear_up_after(context, process)
    return contents


def _flush(*folders: Path) -> None:
    for folder in filter(Path.exists, folders):
        flush_tree(folder)
        flush(folder.parent)


def _check_database(context: Context, session: Session) -> None:
    if filled := filled_tables(session):
        raise StackqualError(
            f"{context.database.name} is not empty: it has rows in {listed(filled, 3)}. "
            "Restore into a new database, before anything is started on it."
        )


def _processes(session: Session) -> set[str]:
    """Those that were at work. None of them is here."""
    checks = select(QualificationRow.run).where(UNSETTLED, QualificationRow.run != SERVICE)
    queries = select(WorkerRow.name), select(LeaseRow.holder), checks
    return {name for query in queries for name in session.scalars(query)}


def _doubt_reports(session: Session) -> None:
    """GitHub may have been told anything since, even of a success that rests on what was lost."""
    for row in session.scalars(select(ReportRow).filter_by(live=True)).all():
        row.sent = row.lease = row.leased_until = None
        if row.name != outbox.COMMENT:
            row.green, row.remote_id, row.writes = True, None, row.writes + 1
        outbox.rank(row)
    pulls.mark_unreported(session, PullRow.state == "open")
