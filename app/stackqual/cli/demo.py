"""``demo``: the sample repository, qualified and served."""

import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import LOOPBACK, PORT, Home
from stackqual.cli.startup import command_settings
from stackqual.cli.terminal import console, print_lines, say
from stackqual.domain.errors import StackqualError

_OF_GITHUB = (
    *("github_token", "github_app_id", "github_private_key_file"),
    *("github_client_id", "github_client_secret", "public_url"),
)


def demo(
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=65535, help=f"The port, if not {PORT} or else a free one."
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Print the verdicts and exit.")] = False,
    sample: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An edited copy of the sample's source.")
    ] = None,
    home: Home = None,
) -> None:
    """Qualify and review a sample's pulls, and serve the dashboard.

    It needs no GitHub and no set-up. Some of the pulls fail on purpose; it exits 0 all the same.

    Examples:
      stackqual demo
      stackqual demo --once
    """
    from pydantic import SecretStr

    from stackqual.cli.progress import follow
    from stackqual.cli.summary import print_verdicts
    from stackqual.demo.history import read_history
    from stackqual.demo.repository import REPO, SAMPLE
    from stackqual.demo.run import deliver, sample_repository
    from stackqual.demo.story import Story
    from stackqual.services.context import Context
    from stackqual.services.judging.progress import pulls_progress
    from stackqual.services.registration import register
    from stackqual.services.security.sessions import operator_link
    from stackqual.settings import load_settings
    from stackqual.web.server import listen, serving
    from stackqual_workers.embedded import embedded_workers

    # The sample is on no GitHub, whatever the operator has set for `serve`.
    settings = command_settings(home or load_settings().home / "demo").standalone()
    settings = settings.model_copy(update=dict.fromkeys(_OF_GITHUB))
    try:
        listener = listen(LOOPBACK, port if port is not None else 0 if once else PORT)
    except StackqualError:
        if port is not None:
            raise
        listener = listen(LOOPBACK, 0)
    with listener, Context(settings) as context:
        secret = context.settings.webhook_secret or SecretStr(secrets.token_hex())
        context.settings.webhook_secret = secret
        path, pushes = sample_repository(context.settings.home, sample or SAMPLE)
        register(context, REPO, str(path))
        history = read_history((sample or SAMPLE) / "pulls.toml")
        with embedded_workers(context), serving(context, listener) as url:
            say(f"The sample repository, a rewriter of GPU code objects, is {path}")
            watch = "" if once else f"; watch at {url}/"
            say(f"Qualifying its {len(history.pulls)} pulls{watch}")
            story = Story(
                context,
                history,
                partial(deliver, url, secret.get_secret_value()),
                lambda some: follow(partial(pulls_progress, context, REPO, some), context.advanced),
                say,
            )
            documents = story.play(pushes)
            print_verdicts(console(), documents)
            for line in story.records(documents):
                print_lines(line)
            if not once:
                say("")
                say(f"The dashboard is at {url}/ (Ctrl-C stops it)")
                for label, address in story.tour(url, documents):
                    say(f"  {label:<18}{address}")
                say(f"To review there yourself, sign in once with {operator_link(context, url)}")
                with suppress(KeyboardInterrupt):
                    _wait_for_a_signal()


def _wait_for_a_signal() -> None:
    while True:
        time.sleep(0.2)  # A signal that another thread takes would not end a longer wait.
