"""``serve``: the web service, with its embedded workers or in a fleet."""

import logging
import math
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import LOOPBACK, PORT, Home
from stackqual.cli.startup import process_settings
from stackqual.cli.terminal import say

if TYPE_CHECKING:
    from stackqual.services.context import Context

log = logging.getLogger(__name__)


def serve(
    host: Annotated[
        str,
        typer.Option(
            "--host",
            metavar="HOST",
            help="The address to listen on. Beyond loopback, it needs sign-in.",
        ),
    ] = LOOPBACK,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes any free one.")
    ] = PORT,
    home: Home = None,
) -> None:
    """Run the dashboard, the API and the webhook route.

    It runs the builds and gates too, unless STACKQUAL_BROKER_URL makes it part of a fleet. Its
    other settings are STACKQUAL_ variables as well, which `stackqual doctor` checks.

    Examples:
      stackqual serve
      stackqual serve --host 0.0.0.0 --port 8080 --home /var/lib/stackqual
    """
    from stackqual.services.context import Context
    from stackqual.services.fleet.deployment import check_no_fleet, check_service
    from stackqual.services.security.exposure import check_serving
    from stackqual.web.server import listen, serving
    from stackqual_workers.broker import Broker
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.lifetime import Signals, once_the_database_answers

    settings = process_settings(home)
    check_serving(settings, host)
    if settings.broker_url:
        check_service(settings)
    signals = Signals()

    def run() -> None:
        with Context(settings) as context, listen(host, port) as listener, ExitStack() as held:
            if settings.broker_url:
                context.send = Broker(settings).send
            else:
                check_no_fleet(context)
                held.enter_context(embedded_workers(context, retaining=True))
            _say_how_it_runs(context, held.enter_context(serving(context, listener)))
            signals.wait(math.inf)

    once_the_database_answers(run, lambda: signals.count > 0)


def _say_how_it_runs(context: "Context", url: str) -> None:
    from stackqual.logs import is_structured
    from stackqual.services.security.exposure import has_sign_in
    from stackqual.services.security.sessions import operator_link
    from stackqual_workers.sandbox import probe

    settings, tell = context.settings, partial(log.info, "%s") if is_structured() else say
    tell(f"Serving {url}/ (Ctrl-C stops it)")
    if context.github is None:
        tell("GitHub:  no credentials, so nothing is reported back")
        events = "webhooks alone" if settings.webhook_secret else "none"
    else:
        tell(f"GitHub:  {f'App {settings.github_app_id}' if context.github.is_app else 'a token'}")
        events = "webhooks, and polling" if settings.webhook_secret else "polling alone,"
        events += f" every {settings.poll_seconds:g} s"
    unset = "; STACKQUAL_WEBHOOK_SECRET is not set, so every webhook will be refused"
    tell(f"Events:  {events}{'' if settings.webhook_secret else unset}")
    if settings.broker_url:
        tell("Work:    left to `stackqual scheduler` and `stackqual worker`")
    elif lacking := "STACKQUAL_SANDBOX is off" if settings.sandbox == "off" else probe(settings):
        tell(f"Sandbox: not sandboxed, so only writers' pulls run: {lacking}")
    else:
        tell("Sandbox: bubblewrap")
    if has_sign_in(settings):
        tell(f"Sign-in: with GitHub, at {settings.public_url}")
    elif settings.broker_url or is_structured():  # What it prints is kept, and read by others.
        tell("Sign-in: as the operator, with the link from `stackqual token link`")
    else:
        tell(f"Sign-in: as the operator, once, with {operator_link(context, url)}")
