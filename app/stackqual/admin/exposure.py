"""Where the service may listen, and which host names it answers to."""

from contextlib import suppress
from ipaddress import ip_address

from stackqual.core.errors import StackqualError
from stackqual.core.text import host_of, is_web_address, listed
from stackqual.settings import Settings


def has_sign_in(settings: Settings) -> bool:
    return not _missing_for_sign_in(settings)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def answers_to(settings: Settings, host_header: str) -> bool:
    """Whether to serve a request with this Host header.

    Any site can point its own name at 127.0.0.1, and could then read what is served there.
    """
    host = host_of(f"//{host_header}")
    is_public = bool(host) and host == host_of(settings.public_url or "")
    return is_loopback(host) or is_public or has_sign_in(settings)


def check_serving(settings: Settings, host: str) -> None:
    """Raises StackqualError unless the settings allow listening on ``host``."""
    url, missing = settings.public_url, listed(_missing_for_sign_in(settings))
    if url and not is_web_address(url):
        raise StackqualError(
            f"STACKQUAL_PUBLIC_URL cannot be {url!r}; write it as https://stackqual.example.com."
        )
    if missing and (settings.github_client_id or settings.github_client_secret):
        raise StackqualError(f"Sign-in with GitHub also needs {missing}.")
    if missing and not is_loopback(host):
        raise StackqualError(
            f"Without sign-in, stackqual listens on loopback only. To listen on {host!r}, "
            f"set {missing}."
        )


def _missing_for_sign_in(settings: Settings) -> list[str]:
    needed = {
        "STACKQUAL_GITHUB_CLIENT_ID": settings.github_client_id,
        "STACKQUAL_GITHUB_CLIENT_SECRET": settings.github_client_secret,
        "STACKQUAL_PUBLIC_URL": settings.public_url,
        # The service looks up people's roles with its own credentials.
        "STACKQUAL_GITHUB_APP_ID (or STACKQUAL_GITHUB_TOKEN)": (
            settings.github_app_id or settings.github_token
        ),
    }
    return [name for name, value in needed.items() if not value]
