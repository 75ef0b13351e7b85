"""The operator's settings, read from ``STACKQUAL_*`` environment variables.

It also works out GitHub's addresses, for github.com, a ghe.com subdomain or an Enterprise Server.
"""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stackqual.core.errors import StackqualError

_PREFIX = "STACKQUAL_"
_SECRETS = {
    *("STACKQUAL_DATABASE_URL", "STACKQUAL_BROKER_URL", "STACKQUAL_BLOB_URL", "STACKQUAL_TOKEN"),
    *("STACKQUAL_WEBHOOK_SECRET", "STACKQUAL_GITHUB_TOKEN", "STACKQUAL_GITHUB_CLIENT_SECRET"),
    *("STACKQUAL_WORKER_PASSWORD", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
}
_PORTS = {"http": 80, "https": 443}


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _split(value: object) -> object:
    return _words(value) if isinstance(value, str) else value


def _no_secret(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.upper() in _SECRETS:
            raise PydanticCustomError("secret", f"{name} is a secret, and commands are untrusted")
    return names


_Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        default_factory=lambda: user_data_path("stackqual"),
        description="The home folder, where stackqual stores its database, git mirrors, blobs and "
        "work trees. It must be on a local disk. The `--home` option overrides it. By default it "
        "is `~/.local/share/stackqual`, and `stackqual demo` uses the `demo` folder inside that.",
    )
    database_url: SecretStr | None = Field(
        default=None,
        description="The PostgreSQL database to use, as `postgresql://USER:PASSWORD@HOST/NAME`. "
        "By default, stackqual uses SQLite in the home folder.",
    )
    blob_url: str | None = Field(
        default=None,
        description="Where blobs (logs, artifacts, outputs and corpus items) are stored. Give a "
        "folder, or `s3://BUCKET/PREFIX` together with the usual `AWS_` variables. By default, "
        "they are in the `blobs` folder of the home folder.",
    )
    blob_cache_gb: float = Field(
        default=20,
        ge=0,
        description="How many gigabytes of the blob store at `STACKQUAL_BLOB_URL` this machine "
        "caches in its home folder.",
    )
    cache_gb: float = Field(
        default=20,
        ge=0,
        description="The size limit, in gigabytes, of all build caches on this machine. With 0, "
        "no caches are saved.",
    )
    outputs_gb: float = Field(
        default=8,
        ge=0,
        description="The size limit, in gigabytes, of the compressed outputs that are stored for "
        "diffs. One job stores at most a 32nd of it, and retention removes the oldest outputs "
        "beyond it. An output that is not stored is made again on request.",
    )
    work_trees: int = Field(
        default=12,
        ge=1,
        description="How many built trees this machine stores for each repository while "
        "qualifications still need them.",
    )
    retention_days: float = Field(
        default=90,
        ge=0,
        description="How many days of history to keep. `inf` keeps everything. 0 keeps only the "
        "records and evidence that verdicts depend on.",
    )
    public_url: str | None = Field(
        default=None,
        description="The address at which people reach the service. It is used for sign-in and "
        "for the links in reports on GitHub.",
    )
    log_format: Literal["text", "json"] = Field(
        default="text",
        description="The format of the logs of `serve`, `scheduler` and `worker`: `text` or "
        "`json`.",
    )
    requalify_seconds: float = Field(
        default=60,
        ge=0,
        description="How many seconds the service waits after the target branch moves before it "
        "requalifies a pull, so that further moves share one run.",
    )
    bots: _Names = Field(
        default=("graphite-app[bot]", "mergify[bot]", "github-actions[bot]"),
        description="The logins of bots whose comments may declare a pull's prerequisites. After "
        "you change the list, each pull picks up the change at its next event.",
    )
    webhook_secret: SecretStr | None = Field(
        default=None,
        description="The secret with which GitHub signs webhooks. If it is not set, the service "
        "refuses every webhook.",
    )
    github_app_id: str | None = Field(
        default=None,
        description="The ID of the GitHub App that stackqual acts as. Set it together with "
        "`STACKQUAL_GITHUB_PRIVATE_KEY_FILE`.",
    )
    github_private_key_file: Path | None = Field(
        default=None, description="The path of the file that contains the GitHub App's private key."
    )
    github_token: SecretStr | None = Field(
        default=None,
        description="A personal access token that stackqual uses instead of a GitHub App.",
    )
    github_url: str = Field(
        default="https://github.com",
        description="The address of GitHub. Change it for GitHub Enterprise.",
    )
    github_api_url: str | None = Field(
        default=None,
        description="The address of GitHub's API. By default it is derived from "
        "`STACKQUAL_GITHUB_URL`, and is `https://api.github.com` for github.com.",
    )
    github_client_id: str | None = Field(
        default=None,
        description="The client ID of the GitHub App or OAuth app through which people sign in.",
    )
    github_client_secret: SecretStr | None = Field(
        default=None, description="The client secret that belongs to `STACKQUAL_GITHUB_CLIENT_ID`."
    )
    poll_seconds: float = Field(
        default=60,
        ge=0.1,
        description="How often, in seconds, the service reads each repository from GitHub to "
        "catch changes for which no webhook arrived.",
    )
    slots: int = Field(
        default_factory=lambda: os.cpu_count() or 1,
        ge=1,
        description="How many of the gates' commands this machine runs at the same time. By "
        "default, as many as it has CPU cores.",
    )
    labels: _Names = Field(
        default=(),
        description="This machine's labels. A build or gate runs here only if this list contains "
        "every label in its `worker` key.",
    )
    fingerprint: str | None = Field(
        default=None,
        description="A command that prints this machine's device, driver or image. Its output "
        "becomes part of the environment fingerprint.",
    )
    pass_env: Annotated[_Names, AfterValidator(_no_secret)] = Field(
        default=(),
        description="The names of additional environment variables to pass to builds and gates, "
        "such as `LD_LIBRARY_PATH`. stackqual refuses the name of a variable that contains one of "
        "its own secrets.",
    )
    sandbox: Literal["auto", "required", "off"] = Field(
        default="auto",
        description="Whether commands run in the sandbox. `auto` uses the sandbox if it works at "
        "start-up, and otherwise runs only the code of people with write access. `required` "
        "refuses to start without a working sandbox. `off` never uses it.",
    )
    sandbox_paths: _Names = Field(
        default=(),
        description="Additional files and folders that commands may read inside the sandbox, such "
        "as `/opt/rocm`.",
    )
    sandbox_devices: _Names = Field(
        default=(),
        description="The devices that commands may use inside the sandbox, such as "
        "`/dev/kfd,/dev/dri`. If you list any, `/sys` also shows the machine's devices.",
    )
    broker_url: SecretStr | None = Field(
        default=None,
        description="The Redis server that wakes a fleet's processes, as "
        "`redis://:PASSWORD@HOST:6379/0`. Setting it makes `serve` part of a fleet.",
    )
    url: str | None = Field(
        default=None,
        description="The address of the running service. `stackqual worker` and `stackqual "
        "status` connect to it.",
    )
    token: SecretStr | None = Field(
        default=None,
        description="The bearer token that `stackqual worker` and `stackqual status` send to the "
        "service.",
    )
    worker_password: SecretStr | None = Field(
        default=None,
        description="The password that `stackqual migrate --worker-role` gives to the workers' "
        "database role.",
    )
    worker_wait_seconds: float = Field(
        default=600,
        ge=0,
        description="How many seconds a gate in a fleet waits for a worker that has its labels "
        "before it reports the reason `no_worker`.",
    )
    drain_seconds: float = Field(
        default=60,
        ge=0,
        description="How many seconds a worker lets its running commands finish after it is asked "
        "to stop.",
    )
    lease_seconds: float = Field(
        default=30,
        ge=2,
        description="How many seconds a worker that has stopped responding keeps its job before "
        "another worker may take it.",
    )

    @property
    def cache_bytes(self) -> float:
        return self.cache_gb * 1e9

    def standalone(self) -> Self:
        """The settings for a local command, which must not use a fleet's stores or home folder."""
        if not (self.database_url or self.broker_url):
            return self
        unset = dict.fromkeys(("database_url", "broker_url", "blob_url"))
        return self.model_copy(update={**unset, "home": self.home / "local"})


def load_settings(home: Path | None = None, **options: Any) -> Settings:
    """Read the settings. An option that was given overrides its variable."""
    try:
        return Settings(**{k: v for k, v in {"home": home, **options}.items() if v})
    except ValidationError as error:
        first = error.errors()[0]
        variable = f"{_PREFIX}{first['loc'][0]}".upper()
        raise StackqualError(f"{variable} cannot be {first['input']!r}: {first['msg']}.") from error


def unknown_variables() -> dict[str, str]:
    """The ``STACKQUAL_`` variables that are not settings, each with advice.

    Their values are never shown, because one may be a misplaced secret.
    """
    known = [name.upper() for name in Settings.model_fields]
    passed = _words(os.environ.get(f"{_PREFIX}PASS_ENV", ""))
    found = {}
    for name in sorted(os.environ):
        rest = name.upper().removeprefix(_PREFIX)
        if name.upper().startswith(_PREFIX) and rest not in known and name not in passed:
            close = get_close_matches(rest, known, n=1, cutoff=0.7)
            found[name] = (
                f"Did you mean {_PREFIX}{close[0]}?" if close else "See docs/reference/settings.md."
            )
    return found


def origin(url: str) -> str | None:
    """The URL's scheme, host and port, normalised. None unless it is HTTP(S) and names no user."""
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
    found, path = _origin_and_path("STACKQUAL_GITHUB_URL", settings.github_url)
    if path:
        raise StackqualError(f"STACKQUAL_GITHUB_URL takes no path; set it to {found}.")
    return found.replace("://www.github.com", "://github.com")


def api_url(settings: Settings) -> str:
    if settings.github_api_url:
        return "".join(_origin_and_path("STACKQUAL_GITHUB_API_URL", settings.github_api_url))
    web = web_url(settings)
    scheme, _, host = web.partition("://")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{scheme}://{host}/api/v3"


def _origin_and_path(variable: str, url: str) -> tuple[str, str]:
    url = url.strip()
    found = origin(url)
    if found is None or not url.isprintable() or set(url) & set("?# "):
        # The value is not shown, since it may contain a password.
        raise StackqualError(
            f"{variable} must be an address such as https://github.example.com, with no user name."
        )
    return found, urlsplit(url).path.rstrip("/")
