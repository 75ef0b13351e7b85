"""``gc``, ``backup`` and ``restore``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from stackqual.cli.options import Home, open_context
from stackqual.cli.terminal import console, plain, say
from stackqual.domain.wording import counted, listed

if TYPE_CHECKING:
    from stackqual.services.backups.seal import Contents

commands = typer.Typer()


@commands.command()
def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")
    ] = False,
    home: Home = None,
) -> None:
    """Remove old history, and the evidence that no verdict or reference rests on."""
    from stackqual.services.retention import collect

    with open_context(home) as context:
        found = collect(context, dry_run=dry_run, waiting=_say_waiting)
    counts = {
        counted(found.qualifications, "qualification"): found.qualifications,
        counted(found.observations, "observation"): found.observations,
        f"{found.deliveries:,} deliver{'y' if found.deliveries == 1 else 'ies'}": found.deliveries,
        counted(found.timings, "timing"): found.timings,
        counted(found.sessions, "expired sign-in"): found.sessions,
        f"{counted(found.blobs, 'blob')} ({decimal(found.blob_bytes)})": found.blobs,
    }
    removed = listed(filter(counts.get, counts)) or "nothing"
    _print(f"{'Would remove' if dry_run else 'Removed'} {removed}.")
    if found.recent_blobs:
        _print(
            f"Left for a later run: {counted(found.recent_blobs, 'unused blob')}, stored in the "
            "last hour or while a job has been running."
        )
    if found.postponed:
        _print("Observations are left for a later run, until interrupted work has resumed.")
    days = context.settings.retention_days
    _print(f"History is kept for {days:g} day{'s' * (days != 1)} (STACKQUAL_RETENTION_DAYS).")


@commands.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DEST", help="A new or empty folder.")],
    home: Home = None,
) -> None:
    """Copy the database, mirrors and blobs. The service may keep running."""
    from stackqual.services.backups.making import back_up

    with open_context(home) as context:
        contents = back_up(context, folder, _say_waiting)
    _print(f"Backed up {_described(contents)} to {folder}.")


@commands.command()
def restore(
    folder: Annotated[Path, typer.Argument(metavar="SOURCE", help="A folder that backup made.")],
    home: Home = None,
) -> None:
    """Fill an empty home folder and database from a backup."""
    from stackqual.services.backups import restoring
    from stackqual.settings import load_settings

    contents = restoring.restore(load_settings(home), folder)
    _print(f"Restored {_described(contents)}, as of {contents.made_at:%Y-%m-%d %H:%M} UTC.")
    _print("Work that was running resumes when the service starts.")


def _described(contents: "Contents") -> str:
    counts = {"row": contents.rows, "mirror": len(contents.mirrors), "blob": contents.blobs}
    return listed(counted(number, noun) for noun, number in counts.items())


def _say_waiting() -> None:
    say("Waiting for another gc, backup or restore to finish.")


def _print(line: str) -> None:
    console().print(plain(line), soft_wrap=True)
