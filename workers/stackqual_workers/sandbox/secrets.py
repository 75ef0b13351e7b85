"""What no command sees, even inside a folder that the operator lists."""

import os
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl

from stackqual.settings import Settings
from stackqual.store.shared_blobs import folder_of

_IN_HOMES = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config/gh", ".config/gcloud"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".local/share/keyrings"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml"),
    *(".pgpass", ".pg_service.conf", ".postgresql", ".boto", ".s3cfg", ".config/fsspec"),
)
_OF_THE_SYSTEM = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/usr/local/etc", "/run/secrets"),
)
_VARIABLES = (
    *("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY", "CREDENTIALS_DIRECTORY"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
)
_URL_OPTIONS = ("passfile", "sslkey", "ssl_keyfile")


def secrets(settings: Settings, homes: Iterable[str]) -> list[str]:
    """The real paths of those that exist."""
    paths = [f"{home}/{name}" for home in homes for name in _IN_HOMES]
    paths += [*_OF_THE_SYSTEM, *map(os.path.expanduser, _configured(settings))]
    return list(map(os.path.realpath, filter(os.path.exists, paths)))


def _configured(settings: Settings) -> Iterator[str]:
    yield str(settings.github_private_key_file or "")
    yield str(folder_of(settings.blob_url or "") or "")  # It holds every repository's logs.
    yield from (os.environ.get(name, "") for name in _VARIABLES)
    for url in filter(None, (settings.database_url, settings.broker_url)):
        options = parse_qsl(url.get_secret_value().partition("?")[2])
        yield from (value for name, value in options if name in _URL_OPTIONS)
