"""Where GitHub is: github.com, a ghe.com subdomain or an Enterprise Server."""

import re
from urllib.parse import urlsplit

from stackqual.domain.errors import StackqualError
from stackqual.settings import Settings

_PORTS = {"http": 80, "https": 443}


def origin(url: str) -> str | None:
    """Scheme, host and port in one spelling. None unless it is HTTP and names no user."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not host or "@" in parts.netloc:
        return None
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + ("" if port in (None, _PORTS[parts.scheme]) else f":{port}")


def repository_at(url: str, web: str) -> str | None:
    """The ``owner/name`` of the repository on this GitHub that an HTTP or SSH URL names."""
    host = re.escape(urlsplit(web).hostname or "")
    start = rf"{re.escape(web)}/|git@{host}:/?|ssh://git@{host}/"
    found = re.fullmatch(
        rf"(?:{start})(\w[\w-]*/(?!\.+(?:/|$))[\w.-]+?)(?:\.git(?:/info/lfs)?)?/?", url, re.A | re.I
    )
    return found[1] if found else None


def web_url(settings: Settings) -> str:
    found, path = _split("STACKQUAL_GITHUB_URL", settings.github_url)
    if path:
        raise StackqualError(f"STACKQUAL_GITHUB_URL takes no path; set it to {found}.")
    return found.replace("://www.github.com", "://github.com")


def api_url(settings: Settings) -> str:
    if settings.github_api_url:
        return "".join(_split("STACKQUAL_GITHUB_API_URL", settings.github_api_url))
    web = web_url(settings)
    scheme, _, host = web.partition("://")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{scheme}://{host}/api/v3"


def _split(variable: str, url: str) -> tuple[str, str]:
    url = url.strip()
    found = origin(url)
    if found is None or not url.isprintable() or set(url) & set("?# "):
        # The value is not shown, since it may hold a password.
        raise StackqualError(
            f"{variable} must be an address such as https://github.example.com, with no user name."
        )
    return found, urlsplit(url).path.rstrip("/")
