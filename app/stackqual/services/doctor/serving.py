"""How webhooks and people reach the service."""

from contextlib import suppress
from datetime import datetime

from stackqual.domain.errors import StackqualError
from stackqual.github.client import GitHub, GitHubError
from stackqual.services.doctor.diagnoses import Diagnosis, ok, problem, warning
from stackqual.services.security.exposure import check_serving, has_sign_in, host_of, is_loopback
from stackqual.settings import Settings

_SECRET = "STACKQUAL_WEBHOOK_SECRET"
_SHORTEST_SECRET = 16


def webhook(
    settings: Settings, github: GitHub | None, polls: bool, delivered: datetime | None
) -> Diagnosis:
    if settings.webhook_secret is None:
        if not polls:
            message = f"With neither {_SECRET} nor credentials, `serve` hears of no pull."
            return problem("webhook", message, "Set either or both. `check` needs neither.")
        message = (
            f"{_SECRET} is not set, so webhooks are refused. Polling alone works, and notices a "
            f"change after up to {settings.poll_seconds:g} s."
        )
        return warning("webhook", message, "If GitHub can reach this machine, set it on both.")
    where = f"{(settings.public_url or 'https://HOST').rstrip('/')}/webhooks/github"
    status = _last_status(github)
    if status == 401:
        message = "GitHub's last delivery was answered 401: the secrets differ."
        return problem("webhook", message, f"Give the App's webhook the value of {_SECRET}.")
    if status is not None and not 200 <= status < 300:
        message = f"GitHub's last delivery got {f'the status {status}' if status else 'no answer'}."
        return warning("webhook", message, f"Run `stackqual serve`; point the webhook at {where}.")
    if len(settings.webhook_secret.get_secret_value()) < _SHORTEST_SECRET:
        message = f"{_SECRET} is short enough to guess."
        return warning("webhook", message, "Make one with `openssl rand -hex 32`.")
    if delivered is None:
        message = f"{_SECRET} is set, but no delivery signed with it has arrived yet."
        return warning("webhook", message, f"Point a webhook with that secret at {where}.")
    return ok("webhook", f"The last signed delivery arrived at {delivered:%Y-%m-%d %H:%M} UTC.")


def _last_status(github: GitHub | None) -> int | None:
    """A wrong signature leaves no trace here, but GitHub tells an App how it was answered."""
    if github and github.app:
        with suppress(GitHubError):  # As for an App that has no webhook.
            for delivery in github.app.get("/app/hook/deliveries?per_page=1"):
                return int(delivery["status_code"])
    return None


def sign_in(settings: Settings) -> Diagnosis:
    try:
        check_serving(settings, "127.0.0.1")
    except StackqualError as error:
        return problem("sign-in", str(error), "See docs/security.md; `serve` refuses to start.")
    url = settings.public_url
    if not (url and has_sign_in(settings)):
        return ok("sign-in", "Not set up: `serve` listens on loopback and prints a one-time link.")
    if url.startswith("http:") and not is_loopback(host_of(url)):
        message = f"Sessions travel to {url} unencrypted."
        return warning("sign-in", message, "Serve it over https, and change STACKQUAL_PUBLIC_URL.")
    return ok("sign-in", f"Set up for {url}. Only signing in there tests the client secret.")
