"""``gc``, ``backup`` and ``restore``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from stackqual.cli.options import Home, Json
from stackqual.cli.startup import command_settings, open_context
from stackqual.cli.terminal import print_json, print_lines, say
from stackqual.domain.wording import counted, listed

if TYPE_CHECKING:
    from stackqual.services.backups.seal import Contents


def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")
    ] = False,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Remove old history, old caches and unneeded evidence.

    History is kept for STACKQUAL_RETENTION_DAYS. The service may keep running.

    Examples:
      stackqual gc --dry-run
      STACKQUAL_RETENTION_DAYS=30 stackqual gc
    """
    from stackqual.services.retention import collect

    with open_context(home) as context:
        found = collect(context, dry_run=dry_run, waiting=_say_waiting)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(found)})
        return
    counts = {
        counted(found.qualifications, "qualification"): found.qualifications,
        counted(found.observations, "observation"): found.observations,
        f"{found.deliveries:,} deliver{'y' if found.deliveries == 1 else 'ies'}": found.deliveries,
        counted(found.timings, "timing"): found.timings,
        counted(found.sessions, "expired sign-in"): found.sessions,
        f"{counted(found.blobs, 'blob')} ({decimal(found.blob_bytes)})": found.blobs,
        f"{decimal(found.cache_bytes)} of build caches": found.cache_bytes,
    }
    removed = listed(filter(counts.get, counts)) or "nothing"
    print_lines(f"{'Would remove' if dry_run else 'Removed'} {removed}.")
    if found.recent_blobs:
        print_lines(
            f"Left for a later run: {counted(found.recent_blobs, 'unused blob')}, stored in the "
            "last hour or while a job has been running."
        )
    if found.postponed:
        print_lines("Observations are left for a later run, until interrupted work has resumed.")
    days = context.settings.retention_days
    print_lines(f"History is kept for {days:g} day{'s' * (days != 1)} (STACKQUAL_RETENTION_DAYS).")


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    home: Home = None,
) -> None:
    """Copy the database, mirrors and blobs into a folder.

    The service may keep running.

    Examples:
      stackqual backup /backups/monday
    """
    from stackqual.services.backups.making import back_up

    with open_context(home) as context:
        contents = back_up(context, folder, _say_waiting)
    print_lines(f"Backed up {_described(contents)} from {context.database.name} to {folder}.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `backup` made.")],
    home: Home = None,
) -> None:
    """Fill an empty home folder and database from a backup.

    Its tokens stay suspended until `stackqual token resume`, and everyone is signed out.

    Examples:
      stackqual restore /backups/monday --home /var/lib/stackqual
    """
    from stackqual.services.backups import restoring
    from stackqual.services.context import Context
    from stackqual.services.security.tokens import list_tokens

    settings = command_settings(home)
    contents = restoring.restore(settings, folder)
    print_lines(f"Restored {_described(contents)}, as of {contents.made_at:%Y-%m-%d %H:%M} UTC.")
    print_lines("Work that was running resumes when the service starts.")
    with Context(settings) as context:
        names = [token.name for token in list_tokens(context) if token.state == "suspended"]
    if names:
        print_lines(
            "These tokens are suspended, since they may have been revoked after the backup: "
            f"{listed(names, len(names))}. Run `stackqual token resume NAME` for each that was not."
        )
    if settings.database_url:
        print_lines("Before a fleet's workers start, run `stackqual migrate --worker-role NAME`.")


def _described(contents: "Contents") -> str:
    counts = {"row": contents.rows, "mirror": len(contents.mirrors), "blob": contents.blobs}
    return listed(counted(number, noun) for noun, number in counts.items())


def _say_waiting() -> None:
    say("Waiting for another gc, backup or restore to finish.")
