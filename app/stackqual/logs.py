"""The process's own log, as text or as JSON lines, with secrets hidden."""

import json
import logging
import os
import re
import sys
import threading
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from stackqual.settings import Settings


_HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8
"""Hiding a shorter secret wherever it occurs would garble ordinary words, and so reveal it."""
_LIBRARY_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
_URL_LOGIN = re.compile(r"(?<=://)(?!(?:git|(?:USER)?:PASSWORD)@)[^/\s]+(?=@)")
"""Matches the login in a URL, except for ssh's usual user and the examples in our own messages."""
_URL_PASSWORD = re.compile(r"://[^/:\s]*:(.+)@|[?&]password=([^&]+)")
_SECRETS = re.compile(
    r"\bsq_[\w-]{20,}|\bgh[pousr]_\w{16,}|\bgithub_pat_\w+|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?"
)
_NAMED_SECRETS = re.compile(
    r"((?:[?&](?:code|state)|password|secret|token|signature|_session)="
    r"|authorization['\"]?[:,=] ?b?['\"]?(?:bearer|basic|token) )[^\s&'\";]+",
    re.IGNORECASE,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}

_known_secrets: set[str] = set()
_handler = logging.StreamHandler()
log = logging.getLogger(__name__)


def without_secrets(text: str) -> str:
    for secret in sorted(_known_secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    text = _SECRETS.sub(_HIDDEN, _URL_LOGIN.sub(_HIDDEN, text))
    return _NAMED_SECRETS.sub(rf"\1{_HIDDEN}", text)


def log_warnings() -> None:
    """Log only warnings and errors, briefly. This suits a command that a person waits for."""
    _handler.setStream(sys.stderr)
    _handler.setFormatter(_Brief())
    _handler.addFilter(_is_not_interrupt)
    logging.basicConfig(level=logging.WARNING, handlers=[_handler])


def set_up_logging(settings: "Settings") -> None:
    """Log events too, each with its time. This suits a process that runs until it is stopped."""
    log_warnings()
    _known_secrets.update(_secrets_of(settings))
    text = _Text("%(asctime)s %(levelname)s %(message)s")
    _handler.setFormatter(_Json() if settings.log_format == "json" else text)
    for name in ("stackqual", "stackqual_workers"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_error


def is_structured() -> bool:
    """Whether the log is JSON. If so, nothing else may be written to standard error."""
    return isinstance(_handler.formatter, _Json)


def stop_logging() -> None:
    _handler.addFilter(lambda _: False)


def _secrets_of(settings: "Settings") -> set[str]:
    from pydantic import SecretStr

    found = {os.environ.get(name, "") for name in _LIBRARY_SECRETS}
    for name, value in settings:
        text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        if name.endswith("url"):
            for password in map("".join, _URL_PASSWORD.findall(text)):
                found |= {password, unquote(password)}
        elif isinstance(value, SecretStr):
            found.add(text)
    return {secret for secret in found if len(secret) >= _SHORTEST_SECRET}


def _log_thread_error(broken: threading.ExceptHookArgs) -> None:
    if broken.exc_type is not SystemExit:
        log.error("A thread stopped with an error", exc_info=broken.exc_value)


def _is_not_interrupt(record: logging.LogRecord) -> bool:
    """Filter out the Ctrl-C that SQLAlchemy logs before it raises it again."""
    return not (record.exc_info and isinstance(record.exc_info[1], KeyboardInterrupt))


def _moment(record: logging.LogRecord, precision: str) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


class _Text(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return _moment(record, "seconds")

    def format(self, record: logging.LogRecord) -> str:
        """Escape control characters and indent extra lines.

        Text from a pull then cannot control the terminal or forge a log record.
        """
        text = without_secrets(super().format(record))
        return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n  ")


class _Brief(_Text):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {record.message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _moment(record, "milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        extra = {
            name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS
        }
        return json.dumps(
            {
                name: value if isinstance(value, int | None) else without_secrets(str(value))
                for name, value in (fields | extra | fields).items()
            }
        )
