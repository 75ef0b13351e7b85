"""The ``demo`` command, which qualifies the sample repository and serves the dashboard."""

import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import LOOPBACK, PORT, Home, command_settings
from stackqual.cli.terminal import console, print_lines, print_notice
from stackqual.core.errors import StackqualError

_GITHUB_SETTINGS = (
    *("github_token", "github_app_id", "github_private_key_file"),
    *("github_client_id", "github_client_secret", "public_url"),
)


def demo(
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help=f"The port to listen on. The default is {PORT}, or any free port if that one is "
            "in use.",
        ),
    ] = None,
    once: Annotated[
        bool,
        typer.Option(
            "--once", help="Print the verdicts and exit, instead of serving the dashboard."
        ),
    ] = False,
    sample: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Use this edited copy of the sample's source folder instead of the built-in one.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Try stackqual on a sample project.

    This qualifies the sample's pulls, plays a scripted review of them, and serves the dashboard. It
    needs no GitHub account and no set-up. Some of the pulls fail on purpose, but the exit code is
    still 0.

    Examples:
      stackqual demo
      stackqual demo --once
    """
    from pydantic import SecretStr

    from stackqual.admin.access import operator_link
    from stackqual.admin.repositories import register
    from stackqual.cli.demo.repository import REPO, SAMPLE, read_history
    from stackqual.cli.demo.story import Story, deliver, progress_reader, sample_repository
    from stackqual.cli.summary import follow_progress, print_verdicts
    from stackqual.github.context import ServiceContext
    from stackqual.settings import load_settings
    from stackqual.web.app import listen, serving
    from stackqual_workers.embedded import embedded_workers

    # The sample is not on GitHub, so ignore any GitHub settings that are meant for `serve`.
    settings = command_settings(home or load_settings().home / "demo").standalone()
    settings = settings.model_copy(update=dict.fromkeys(_GITHUB_SETTINGS))
    try:
        listener = listen(LOOPBACK, port if port is not None else 0 if once else PORT)
    except StackqualError:
        if port is not None:
            raise
        listener = listen(LOOPBACK, 0)
    with listener, ServiceContext(settings) as context:
        secret = context.settings.webhook_secret or SecretStr(secrets.token_hex())
        context.settings.webhook_secret = secret
        path, pushes = sample_repository(context.settings.home, sample or SAMPLE)
        register(context, REPO, str(path))
        history = read_history((sample or SAMPLE) / "pulls.toml")
        with embedded_workers(context), serving(context, listener) as url:
            print_notice(f"The sample repository, a rewriter of GPU code objects, is {path}")
            watch = "" if once else f"; watch at {url}/"
            print_notice(f"Qualifying its {len(history.pulls)} pulls{watch}")
            story = Story(
                context,
                history,
                partial(deliver, url, secret.get_secret_value()),
                lambda some: follow_progress(progress_reader(context, some), context.advanced),
                print_notice,
            )
            documents = story.play(pushes)
            print_verdicts(console(), documents)
            for line in story.review_summary(documents):
                print_lines(line)
            if not once:
                print_notice("")
                print_notice(f"The dashboard is at {url}/ (Ctrl-C stops it)")
                for label, address in story.tour(url, documents):
                    print_notice(f"  {label:<19}{address}")
                link = operator_link(context, url)
                print_notice(f"To review pulls yourself, sign in once with {link}")
                with suppress(KeyboardInterrupt):
                    _wait_for_a_signal()


def _wait_for_a_signal() -> None:
    while True:
        # Sleep briefly, because a signal that another thread receives does not end a sleep.
        time.sleep(0.2)
