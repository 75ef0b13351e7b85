"""What commands do first: read the settings, and open the home folder."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from stackqual.logs import set_up_logging

if TYPE_CHECKING:
    from stackqual.services.context import Context
    from stackqual.settings import Settings

log = logging.getLogger(__name__)


def command_settings(home: Path | None) -> "Settings":
    from stackqual.settings import load_settings

    warn_of_unknown_variables()
    return load_settings(home)


def process_settings(home: Path | None, **options: object) -> "Settings":
    """For a process that runs until it is stopped, and so keeps a log."""
    from stackqual.settings import load_settings

    settings = load_settings(home, **options)
    set_up_logging(settings)
    warn_of_unknown_variables()
    return settings


def open_context(home: Path | None) -> "Context":
    from stackqual.services.context import Context

    return Context(command_settings(home))


def warn_of_unknown_variables() -> None:
    from stackqual.settings import unknown_variables

    for name, advice in unknown_variables().items():
        log.warning("%s is no setting, and is ignored. %s", name, advice)
