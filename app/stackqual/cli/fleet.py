"""``worker``, ``scheduler`` and ``migrate``: the processes of a fleet."""

from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import Home
from stackqual.cli.startup import command_settings, process_settings
from stackqual.cli.terminal import say
from stackqual.domain.errors import StackqualError

_MIGRATE_WAITS_SECONDS = 60

AliveFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Touch it every 10 s while the database answers."),
]


def worker(
    label: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="LABEL",
            help="For the policy's `worker`, in place of STACKQUAL_LABELS.",
        ),
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Commands at once, if not one for each core. Or set STACKQUAL_SLOTS.",
        ),
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Prints this machine's device, driver or image. Or set STACKQUAL_FINGERPRINT.",
        ),
    ] = None,
    alive_file: AliveFile = None,
    home: Home = None,
) -> None:
    """Run a fleet's builds and gates on this machine.

    It needs STACKQUAL_DATABASE_URL, STACKQUAL_BROKER_URL, STACKQUAL_BLOB_URL, STACKQUAL_URL and
    STACKQUAL_TOKEN. SIGTERM or Ctrl-C drains it. A second one hands its jobs back at once.

    Examples:
      stackqual worker
      stackqual worker --label gpu --slots 4 --fingerprint "hipcc --version"
    """
    from stackqual.services.fleet.deployment import check_worker
    from stackqual_workers.worker import run_worker

    settings = process_settings(
        home, labels=label and ",".join(label), slots=slots, fingerprint=fingerprint
    )
    check_worker(settings)
    run_worker(settings, alive_file)


def scheduler(alive_file: AliveFile = None, home: Home = None) -> None:
    """Plan and judge a fleet's qualifications.

    One is active, and any others stand by. It needs STACKQUAL_DATABASE_URL, STACKQUAL_BROKER_URL,
    STACKQUAL_BLOB_URL and the home folder of `serve`.

    Examples:
      stackqual scheduler --home /var/lib/stackqual
    """
    from stackqual.services.fleet.deployment import check_service
    from stackqual_workers.scheduler import run_scheduler

    settings = process_settings(home)
    check_service(settings, "The scheduler")
    run_scheduler(settings, alive_file)


def migrate(
    worker_role: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Give this PostgreSQL role what workers need, and nothing else. "
            "With STACKQUAL_WORKER_PASSWORD, make it and set its password.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Create the database's tables, or upgrade them.

    Examples:
      stackqual migrate
      stackqual migrate --worker-role stackqual_worker
    """
    from stackqual.services.context import database_location
    from stackqual.store import database
    from stackqual_workers.lifetime import once_the_database_answers

    settings = command_settings(home)
    if isinstance(location := database_location(settings), Path):
        if worker_role is not None:
            raise StackqualError("--worker-role needs PostgreSQL; set STACKQUAL_DATABASE_URL.")
        settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)

    def upgrade() -> None:
        if (before := database.migrate(location)) == database.SCHEMA:
            say(f"The schema is up to date, at {before}.")
        elif before is None:
            say(f"Created the schema, at {database.SCHEMA}.")
        else:
            say(f"Upgraded the schema from {before} to {database.SCHEMA}.")

    once_the_database_answers(upgrade, seconds=_MIGRATE_WAITS_SECONDS)
    if worker_role is not None:
        from stackqual.store.worker_role import grant

        password = settings.worker_password
        grant(str(location), worker_role, password.get_secret_value() if password else None)
        say(f"The role {worker_role} can claim, heartbeat, record and finish jobs.")
