"""The operator's settings, read from ``STACKQUAL_*`` environment variables."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stackqual.domain.errors import StackqualError

_PREFIX = "STACKQUAL_"
_SECRETS = {
    *("STACKQUAL_DATABASE_URL", "STACKQUAL_BROKER_URL", "STACKQUAL_BLOB_URL", "STACKQUAL_TOKEN"),
    *("STACKQUAL_WEBHOOK_SECRET", "STACKQUAL_GITHUB_TOKEN", "STACKQUAL_GITHUB_CLIENT_SECRET"),
    *("STACKQUAL_WORKER_PASSWORD", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
}


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _split(value: object) -> object:
    return _words(value) if isinstance(value, str) else value


def _no_secret(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.upper() in _SECRETS:
            raise PydanticCustomError("secret", f"{name} is a secret, and commands are untrusted")
    return names


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        default_factory=lambda: user_data_path("stackqual")
    )
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    blob_url: str | None = None
    blob_cache_gb: float = Field(default=20, ge=0)
    cache_gb: float = Field(default=20, ge=0)
    url: str | None = None
    token: SecretStr | None = None
    worker_password: SecretStr | None = None
    log_format: Literal["text", "json"] = "text"
    retention_days: float = Field(default=90, ge=0)
    worker_wait_seconds: float = Field(default=600, ge=0)
    drain_seconds: float = Field(default=60, ge=0)
    webhook_secret: SecretStr | None = None
    github_url: str = "https://github.com"
    github_api_url: str | None = None
    github_token: SecretStr | None = None
    github_app_id: str | None = None
    github_private_key_file: Path | None = None
    github_client_id: str | None = None
    github_client_secret: SecretStr | None = None
    public_url: str | None = None
    poll_seconds: float = Field(default=60, ge=0.1)
    requalify_seconds: float = Field(default=60, ge=0)
    bots: Names = ("graphite-app[bot]", "mergify[bot]", "github-actions[bot]")
    slots: int = Field(default_factory=lambda: os.cpu_count() or 1, ge=1)
    labels: Names = ()
    fingerprint: str | None = None
    pass_env: Annotated[Names, AfterValidator(_no_secret)] = ()
    work_trees: int = Field(default=12, ge=1)
    lease_seconds: float = Field(default=30, ge=2)
    sandbox: Literal["auto", "required", "off"] = "auto"
    sandbox_paths: Names = ()
    sandbox_devices: Names = ()

    @property
    def cache_bytes(self) -> float:
        return self.cache_gb * 1e9

    def standalone(self) -> Self:
        """For work that is nobody else's: apart from a fleet's stores, and from its home too."""
        if not (self.database_url or self.broker_url):
            return self
        apart = dict.fromkeys(("database_url", "broker_url", "blob_url"))
        return self.model_copy(update={**apart, "home": self.home / "local"})


def load_settings(home: Path | None = None, **options: Any) -> Settings:
    """Options that were given outrank the variables."""
    try:
        return Settings(**{k: v for k, v in {"home": home, **options}.items() if v})
    except ValidationError as error:
        first = error.errors()[0]
        variable = f"{_PREFIX}{first['loc'][0]}".upper()
        raise StackqualError(f"{variable} cannot be {first['input']!r}: {first['msg']}.") from error


def unknown_variables() -> dict[str, str]:
    """Those that only look like settings, each with advice. A value may be a misplaced secret."""
    known = [name.upper() for name in Settings.model_fields]
    passed = _words(os.environ.get(f"{_PREFIX}PASS_ENV", ""))
    found = {}
    for name in sorted(os.environ):
        rest = name.upper().removeprefix(_PREFIX)
        if name.upper().startswith(_PREFIX) and rest not in known and name not in passed:
            close = get_close_matches(rest, known, n=1, cutoff=0.7)
            found[name] = f"Did you mean {_PREFIX}{close[0]}?" if close else "See docs/commands.md."
    return found
