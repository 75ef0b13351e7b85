"""``serve`` and ``demo``: the web service with its embedded workers."""

import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import Home, open_context
from stackqual.cli.terminal import console, say
from stackqual.domain.errors import StackqualError

LOOPBACK = "127.0.0.1"
PORT = 8000


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = PORT,
    home: Home = None,
) -> None:
    """Run the webhook route, the API, the dashboard and the workers."""
    from stackqual.web.server import listen, serving
    from stackqual_workers.embedded import embedded_workers

    with (
        suppress(KeyboardInterrupt),
        open_context(home) as context,
        listen(host, port) as listener,
        embedded_workers(context),
        serving(context, listener) as url,
    ):
        say(f"Serving {url}/ (Ctrl-C stops it)")
        if context.settings.webhook_secret is None:
            say("STACKQUAL_WEBHOOK_SECRET is not set, so every webhook will be refused.")
        _wait_for_a_signal()


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8000, or else a free one.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Print the verdicts and exit.")] = False,
    sample: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An edited copy of the sample's source.")
    ] = None,
    home: Home = None,
) -> None:
    """Build a sample repository, qualify its pulls and serve the dashboard."""
    from pydantic import SecretStr

    from stackqual.cli.progress import follow
    from stackqual.cli.summary import print_verdicts
    from stackqual.demo.repository import REPO, SAMPLE
    from stackqual.demo.run import deliver, sample_repository
    from stackqual.services.progress import pulls_progress
    from stackqual.services.registration import register
    from stackqual.settings import load_settings
    from stackqual.web.server import listen, serving
    from stackqual_workers.embedded import embedded_workers

    try:
        listener = listen(LOOPBACK, port if port is not None else 0 if once else PORT)
    except StackqualError:
        if port is not None:
            raise
        listener = listen(LOOPBACK, 0)
    with listener, open_context(home or load_settings().home / "demo") as context:
        secret = context.settings.webhook_secret or SecretStr(secrets.token_hex())
        context.settings.webhook_secret = secret
        path, pushes = sample_repository(context.settings.home, sample or SAMPLE)
        register(context, REPO, str(path))
        numbers = sorted({push.number for push in pushes})
        with embedded_workers(context), serving(context, listener) as url:
            say(f"The sample repository is {path}")
            say(f"Qualifying its {len(numbers)} pulls" + ("" if once else f"; watch at {url}/"))
            deliver(url, secret.get_secret_value(), pushes)
            print_verdicts(
                console(), follow(lambda: pulls_progress(context, REPO, numbers), context.advanced)
            )
            if not once:
                say(f"The dashboard is at {url}/ (Ctrl-C stops it)")
                with suppress(KeyboardInterrupt):
                    _wait_for_a_signal()


def _wait_for_a_signal() -> None:
    while True:
        time.sleep(0.2)  # A signal that another thread takes would not end a longer wait.
