"""What a background task does when a step fails: it logs why, and waits longer each time."""

import logging
from datetime import timedelta

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.github.errors import GitHubError

_LONGEST_PAUSE = 300


def pause(tries: int, first_seconds: float = 1) -> timedelta:
    return timedelta(seconds=min(_LONGEST_PAUSE, first_seconds * 2 ** min(tries, 10)))


def pause_after(error: Exception, tries: int) -> timedelta:
    """Never shorter than GitHub has asked for."""
    return max(pause(tries), timedelta(seconds=error.wait if isinstance(error, GitHubError) else 0))


def log_failure(log: logging.Logger, subject: str, error: Exception) -> None:
    """Only a defect gets a traceback."""
    expected = isinstance(error, StackqualError | MachineFaultError)
    log.warning("%s: %s", subject, error, exc_info=None if expected else error)
