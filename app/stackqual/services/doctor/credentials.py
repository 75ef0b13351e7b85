"""Whether GitHub accepts the App or the token."""

from collections.abc import Iterator

from stackqual.github.client import GitHub, GitHubError
from stackqual.services.doctor.diagnoses import Diagnosis, ok, problem, warning
from stackqual.services.security.exposure import host_of, is_loopback
from stackqual.settings import Settings

_SUBJECT = "credentials"
NONE = warning(
    _SUBJECT,
    "None are set, so nothing is reported to GitHub or read from its API.",
    "Set STACKQUAL_GITHUB_APP_ID and STACKQUAL_GITHUB_PRIVATE_KEY_FILE, or STACKQUAL_GITHUB_TOKEN.",
)


def identity(settings: Settings, github: GitHub) -> Iterator[Diagnosis]:
    """It raises if GitHub does not accept them."""
    kind = "the App" if github.is_app else "a token of"
    yield ok(_SUBJECT, f"{github.api_url} accepts {kind} {github.login()}.")
    for url in (github.api_url, github.web_url):
        if url.startswith("http:") and not is_loopback(host_of(url)):
            yield warning(_SUBJECT, f"Tokens travel to {url} unencrypted.", "Use https.")
            break
    key_file = settings.github_private_key_file
    if key_file and key_file.expanduser().stat().st_mode & 0o004:
        yield warning(_SUBJECT, f"Every user can read {key_file}.", "Close it with `chmod 600`.")


def unusable(error: Exception) -> Diagnosis:
    step = "See docs/github.md for the settings of an App or a token."
    return problem(_SUBJECT, str(error), advice(error, step))


def advice(error: Exception, if_refused: str) -> str:
    """An outage or a rate limit is no reason to change the credentials."""
    if isinstance(error, GitHubError):
        if error.wait:
            return f"Try again in {error.wait:.0f} s, when the rate limit allows."
        if error.status is None or error.status >= 500:
            return "Check STACKQUAL_GITHUB_URL, the network and GitHub's status, and try again."
    return if_refused
