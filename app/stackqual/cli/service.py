"""``serve`` and ``demo``: the web service, with its embedded workers or in a fleet."""

import logging
import math
import secrets
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import Home
from stackqual.cli.terminal import console, plain, say
from stackqual.domain.errors import StackqualError

if TYPE_CHECKING:
    from stackqual.services.context import Context

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
PORT = 8000
_OF_GITHUB = (
    *("github_token", "github_app_id", "github_private_key_file"),
    *("github_client_id", "github_client_secret", "public_url"),
)


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, it needs sign-in.")
    ] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = PORT,
    home: Home = None,
) -> None:
    """Run the webhook route, the API and the dashboard; with no broker, the workers too."""
    from stackqual.logs import set_up_logging
    from stackqual.services.context import Context
    from stackqual.services.deployment import check_no_fleet, check_service
    from stackqual.services.exposure import check_serving
    from stackqual.settings import load_settings
    from stackqual.web.server import listen, serving
    from stackqual_workers.broker import Broker
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.lifetime import Signals, once_the_database_answers

    settings = load_settings(home)
    set_up_logging(settings)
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
    """Build a sample repository, qualify and review its pulls, and serve the dashboard."""
    from pydantic import SecretStr

    from stackqual.cli.progress import follow
    from stackqual.cli.summary import print_verdicts
    from stackqual.demo.history import read_history
    from stackqual.demo.repository import REPO, SAMPLE
    from stackqual.demo.run import deliver, sample_repository
    from stackqual.demo.story import Story
    from stackqual.services.context import Context
    from stackqual.services.progress import pulls_progress
    from stackqual.services.registration import register
    from stackqual.services.sessions import operator_link
    from stackqual.settings import load_settings
    from stackqual.web.server import listen, serving
    from stackqual_workers.embedded import embedded_workers

    # The sample is on no GitHub, whatever the operator has set for `serve`.
    settings = load_settings(home or load_settings().home / "demo").standalone()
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
                console().print(plain(line), soft_wrap=True)
            if not once:
                say("")
                say(f"The dashboard is at {url}/ (Ctrl-C stops it)")
                for label, address in story.tour(url, documents):
                    say(f"  {label:<18}{address}")
                say(f"To review there yourself, sign in once with {operator_link(context, url)}")
                with suppress(KeyboardInterrupt):
                    _wait_for_a_signal()


def _say_how_it_runs(context: "Context", url: str) -> None:
    from stackqual.logs import is_structured
    from stackqual.services.exposure import has_sign_in
    from stackqual.services.sessions import operator_link
    from stackqual_workers.sandbox import probe

    settings, tell = context.settings, partial(log.info, "%s") if is_structured() else say
    tell(f"Serving {url}/ (Ctrl-C stops it)")
    if context.github is None:
        tell("GitHub:  no credentials, so nothing is reported back")
        events = "webhooks alone" if settings.webhook_secret else "none"
    else:
        tell(f"GitHub:  {f'App {settings.github_app_id}' if context.github.is_app else 'a token'}")
        events = "webhooks, and polling" if settings.webhook_secret else "polling alone,"
        events += f" every {settings.reconcile_seconds:g} s"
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


def _wait_for_a_signal() -> None:
    while True:
        time.sleep(0.2)  # A signal that another thread takes would not end a longer wait.
