"""The commands that run the service: ``serve``, ``worker``, ``scheduler`` and ``migrate``."""

import logging
import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import LOOPBACK, PORT, Home, command_settings, process_settings
from stackqual.cli.terminal import print_notice
from stackqual.core.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.github.context import ServiceContext


log = logging.getLogger(__name__)


_MIGRATE_WAIT_SECONDS = 60

AliveFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Touch this file every 10 seconds while the database answers, for use by a "
        "liveness check.",
    ),
]


def serve(
    host: Annotated[
        str,
        typer.Option(
            "--host",
            metavar="HOST",
            help="The address to listen on. Any address other than loopback requires sign-in to "
            "be set up.",
        ),
    ] = LOOPBACK,
    port: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="The port to listen on. With 0, any free port is used.",
        ),
    ] = PORT,
    home: Home = None,
) -> None:
    """Serve the dashboard and the API, and receive webhooks.

    This process also runs the builds and gates, unless STACKQUAL_BROKER_URL makes it part of a
    fleet. The other settings are also STACKQUAL_ environment variables, and `stackqual doctor`
    checks them.

    Examples:
      stackqual serve
      stackqual serve --host 0.0.0.0 --port 8080 --home /var/lib/stackqual
    """
    from stackqual.admin.deployment import check_no_fleet, check_service
    from stackqual.admin.exposure import check_serving
    from stackqual.github.context import ServiceContext
    from stackqual.web.app import listen, serving
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.lifetime import Signals, retry_during_outage
    from stackqual_workers.tasks import Broker

    settings = process_settings(home)
    check_serving(settings, host)
    if settings.broker_url:
        check_service(settings)
    signals = Signals()

    def run() -> None:
        with (
            ServiceContext(settings) as context,
            listen(host, port) as listener,
            ExitStack() as stack,
        ):
            if settings.broker_url:
                context.send = Broker(settings).send
            else:
                check_no_fleet(context)
                stack.enter_context(embedded_workers(context, retaining=True))
            _announce_start(context, stack.enter_context(serving(context, listener)))
            signals.wait(math.inf)

    retry_during_outage(run, lambda: signals.count > 0)


def _announce_start(context: "ServiceContext", url: str) -> None:
    """Print the service's address, and how it is set up."""
    from stackqual.admin.access import operator_link
    from stackqual.admin.exposure import has_sign_in
    from stackqual.logs import is_structured
    from stackqual_workers.sandbox.bubblewrap import why_sandbox_is_unavailable

    settings, report = (
        context.settings,
        partial(log.info, "%s") if is_structured() else print_notice,
    )
    report(f"Serving {url}/ (Ctrl-C stops it)")
    if context.github is None:
        report("GitHub:  no credentials, so nothing is reported back")
        events = "webhooks alone" if settings.webhook_secret else "none"
    else:
        report(
            f"GitHub:  {f'App {settings.github_app_id}' if context.github.is_app else 'a token'}"
        )
        events = "webhooks, and polling" if settings.webhook_secret else "polling alone,"
        events += f" every {settings.poll_seconds:g} s"
    unset = "; STACKQUAL_WEBHOOK_SECRET is not set, so every webhook will be refused"
    report(f"Events:  {events}{'' if settings.webhook_secret else unset}")
    if settings.broker_url:
        report("Work:    left to `stackqual scheduler` and `stackqual worker`")
    elif (
        why_not := "STACKQUAL_SANDBOX is off"
        if settings.sandbox == "off"
        else why_sandbox_is_unavailable(settings)
    ):
        report(f"Sandbox: not sandboxed, so only pulls by users with write access run: {why_not}")
    else:
        report("Sandbox: bubblewrap")
    if has_sign_in(settings):
        report(f"Sign-in: with GitHub, at {settings.public_url}")
    elif settings.broker_url or is_structured():  # A sign-in link must not end up in a log.
        report("Sign-in: as the operator, with the link from `stackqual token link`")
    else:
        report(f"Sign-in: as the operator, once, with {operator_link(context, url)}")


def worker(
    label: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="LABEL",
            help="A label that a policy can ask for with its `worker` key. This replaces "
            "STACKQUAL_LABELS.",
        ),
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many commands to run at once. The default is one for each core. You can "
            "set STACKQUAL_SLOTS instead.",
        ),
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A command that prints this machine's device, driver or image. Results are "
            "reused only while its output stays the same. You can set STACKQUAL_FINGERPRINT "
            "instead.",
        ),
    ] = None,
    alive_file: AliveFile = None,
    home: Home = None,
) -> None:
    """Run a fleet's builds and gates on this machine.

    A worker needs STACKQUAL_DATABASE_URL, STACKQUAL_BROKER_URL, STACKQUAL_BLOB_URL, STACKQUAL_URL
    and STACKQUAL_TOKEN.

    After SIGTERM or Ctrl-C, the worker takes no new work and gives its running commands
    STACKQUAL_DRAIN_SECONDS to finish. It then returns its jobs to the queue and exits. A second
    signal skips the wait.

    Examples:
      stackqual worker
      stackqual worker --label gpu --slots 4 --fingerprint "hipcc --version"
    """
    from stackqual.admin.deployment import check_worker
    from stackqual_workers.fleet import run_worker

    settings = process_settings(
        home, labels=label and ",".join(label), slots=slots, fingerprint=fingerprint
    )
    check_worker(settings)
    run_worker(settings, alive_file)


def scheduler(alive_file: AliveFile = None, home: Home = None) -> None:
    """Plan and judge a fleet's qualifications.

    Only one scheduler is active at a time, and any others stand by. A scheduler needs
    STACKQUAL_DATABASE_URL, STACKQUAL_BROKER_URL, STACKQUAL_BLOB_URL, and the same home folder as
    `serve`.

    Examples:
      stackqual scheduler --home /var/lib/stackqual
    """
    from stackqual.admin.deployment import check_service
    from stackqual_workers.fleet import run_scheduler

    settings = process_settings(home)
    check_service(settings, "The scheduler")
    run_scheduler(settings, alive_file)


def migrate(
    worker_role: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Grant this PostgreSQL role the privileges that workers need, and no others. If "
            "STACKQUAL_WORKER_PASSWORD is set, also create the role and set its password.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Create the database's tables, or upgrade them.

    This waits up to a minute for PostgreSQL to answer.

    Examples:
      stackqual migrate
      stackqual migrate --worker-role stackqual_worker
    """
    from stackqual.context import database_location
    from stackqual.db import database
    from stackqual_workers.lifetime import retry_during_outage

    settings = command_settings(home)
    if isinstance(location := database_location(settings), Path):
        if worker_role is not None:
            raise StackqualError("--worker-role needs PostgreSQL; set STACKQUAL_DATABASE_URL.")
        settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)

    def upgrade() -> None:
        if (before := database.migrate(location)) == database.SCHEMA:
            print_notice(f"The schema is up to date, at {before}.")
        elif before is None:
            print_notice(f"Created the schema, at {database.SCHEMA}.")
        else:
            print_notice(f"Upgraded the schema from {before} to {database.SCHEMA}.")

    retry_during_outage(upgrade, seconds=_MIGRATE_WAIT_SECONDS)
    if worker_role is not None:
        from stackqual.db.worker_role import grant

        password = settings.worker_password
        grant(str(location), worker_role, password.get_secret_value() if password else None)
        print_notice(f"The role {worker_role} can claim, heartbeat, record and finish jobs.")
