"""The address of Redis, as every client of it must be given it."""

import os
from contextlib import suppress
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from stackqual.domain.errors import StackqualError
from stackqual.settings import Settings

_NAME = "STACKQUAL_BROKER_URL"
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def broker_url(settings: Settings) -> str:
    """Unless it is told to, Celery checks neither the certificate nor the name on it."""
    url, options = _parsed(settings)
    if url.scheme == "redis":
        if any(name.startswith("ssl_") for name in options):
            raise StackqualError(f"{_NAME} has ssl_ options, so it must start with rediss://.")
        return url.geturl()
    for name in _FILES:
        if name in options and not os.path.isfile(options[name]):
            raise StackqualError(f"{_NAME} has {name}={options[name]}, which is no file.")
    # The two clients spell these differently, and agree only on the forms below.
    wanted = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if wanted not in ("required", "optional", "none"):
        raise StackqualError(f"{_NAME} has an unknown ssl_cert_reqs; leave that option out.")
    named = wanted != "none" and options.get("ssl_check_hostname", "").lower() != "false"
    options["ssl_cert_reqs"] = "none" if wanted == "none" else "required"
    options["ssl_check_hostname"] = str(named).lower()
    return url._replace(query=urlencode(options)).geturl()


def weakness(settings: Settings) -> str | None:
    """A warning, if the URL itself turns a check of the certificate off."""
    if "ssl_check_hostname=false" not in urlsplit(broker_url(settings)).query:
        return None
    return (
        f"{_NAME} turns off a check of Redis's certificate, so another server can pose as it. "
        "Write ssl_ca_certs=FILE in place of ssl_cert_reqs and ssl_check_hostname."
    )


def _parsed(settings: Settings) -> tuple[SplitResult, dict[str, str]]:
    assert settings.broker_url
    with suppress(ValueError):
        url = urlsplit(settings.broker_url.get_secret_value())
        number = url.path.removeprefix("/") or "0"
        has_server = url.hostname and url.port != 0  # Reading the port checks it.
        if url.scheme in ("redis", "rediss") and has_server and number.isdecimal():
            return url, dict(parse_qsl(url.query))
    # It may hold a password, so it is not repeated.
    raise StackqualError(f"{_NAME} must be written as redis://:PASSWORD@HOST:6379/0.")
