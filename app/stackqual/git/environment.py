"""The variables and configuration that the git program runs with."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

# Inherited from a hook or an alias, these would point git at parts of another repository.
_REPOSITORY_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
_ALWAYS = {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_TERMINAL_PROMPT": "0"}
_LOCAL = {
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    # Git reads the user's attributes and ignore files from here even with no config.
    "XDG_CONFIG_HOME": os.devnull,
}
_REMOTE = {"GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
_REMOTE_CONFIG = (
    f"core.hooksPath={os.devnull}",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "protocol.ext.allow=never",
    "protocol.version=2",  # Older versions refuse most fetches by commit id.
)
# The shell's own echo, so that the token is on no command line.
_HELPER = '!f() { echo username=x-access-token; echo "password=$STACKQUAL_GIT_TOKEN"; }; f'


@dataclass(frozen=True)
class Login:
    origin: str
    """The one scheme, host and port that may be given the token."""
    token: str = field(repr=False)


@dataclass(frozen=True)
class Connection:
    """How to reach a repository, apart from a login."""

    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Git settings of the user's clone, in which CI systems keep their credentials."""
    anonymous: bool = False
    """No credential of this machine's may be used."""
    indirect: bool = False
    """The URL comes from a committed file, so git allows only the protocols that it deems safe."""
    files: bool = False
    """A path on this machine is allowed all the same."""


DIRECT = Connection()


def for_local(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Without the user's configuration, so that ids and merges are the same on every machine."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name == "GIT_EXEC_PATH"
    }
    return {**inherited, **_ALWAYS, **_LOCAL, **(extra or {})}


def for_remote(
    login: Login | None, connection: Connection = DIRECT
) -> tuple[list[str], dict[str, str]]:
    """Git's options and variables, with the user's proxies but never a prompt.

    The user's own credentials serve unless there is a ``login``.
    """
    inherited = {
        name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
    }
    environment = inherited | _ALWAYS | _REMOTE
    config = list(_REMOTE_CONFIG)
    if connection.anonymous:
        # Curl reads .netrc from HOME, and git's configuration can add headers or rewrite the URL.
        tls = {name: value for name, value in inherited.items() if name.startswith("GIT_SSL_CA")}
        environment = for_local({**tls, **_REMOTE, "HOME": os.devnull, "GIT_ASKPASS": ""})
        environment.pop("NETRC", None)
    if connection.indirect:
        environment["GIT_PROTOCOL_FROM_USER"] = "0"
    if connection.files:
        config.append("protocol.file.allow=always")
    # In variables, since they may hold a token and anyone can read a command line.
    given = environment.get("GIT_CONFIG_COUNT", "")
    for at, (key, value) in enumerate(connection.settings, int(given) if given.isdigit() else 0):
        environment |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
        environment["GIT_CONFIG_COUNT"] = str(at + 1)
    if login:
        # A helper, unlike a header, is not carried along a redirect to another host. The empty
        # one clears the user's helpers, which would store the token.
        config += "credential.helper=", f"credential.{login.origin}.helper={_HELPER}"
        environment |= {"STACKQUAL_GIT_TOKEN": login.token, "GIT_ASKPASS": ""}
    return [word for setting in config for word in ("-c", setting)], environment
