"""The context that every use case needs: the settings, the stores, and a way to wake tasks.

It also has the back-off and logging that background tasks share.
"""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import timedelta
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Self

from stackqual.core.errors import GitHubError, MachineFaultError, StackqualError
from stackqual.core.pulls import check_repo_name
from stackqual.db.blob_backends import open_blobs
from stackqual.db.database import Database
from stackqual.db.tables import RepositoryRow
from stackqual.git.mirror import Mirror
from stackqual.git.program import Login
from stackqual.settings import Settings

_LONGEST_PAUSE = 300


class TaskName(StrEnum):
    """The background tasks.

    A message has no arguments; it only tells a worker to check the database.
    """

    REFRESH = "stackqual.refresh"
    INTAKE = "stackqual.intake"
    ADVANCE = "stackqual.advance"
    WORK = "stackqual.work"
    RECONCILE = "stackqual.reconcile"
    """Polls GitHub."""
    COMMANDS = "stackqual.obey"
    """Runs the commands in comments."""
    REPORT = "stackqual.report"


class Context(ABC):
    """The settings and the open stores of one process.

    ``ServiceContext`` adds the GitHub client, which the lower packages cannot import.
    """

    def __init__(self, settings: Settings, *, worker: bool = False) -> None:
        """Open the stores.

        A fleet's ``worker`` never changes the schema, and never calls GitHub.
        """
        self.settings, self.is_worker = settings, worker
        # End a paused worker's transaction well before the other workers' leases expire.
        idle = max(2, settings.lease_seconds / 6) if worker else None
        try:
            settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.blobs = open_blobs(
                settings.home / "blobs", settings.blob_url, settings.blob_cache_gb
            )
            self.database = Database(database_location(settings), worker=worker, idle_seconds=idle)
        except OSError as error:
            message = f"{settings.home} cannot be used as the home folder: {error.strerror}."
            raise StackqualError(message) from error
        self.advanced = threading.Event()
        """Set whenever this process stores a judgement, so that a waiting thread need not poll."""
        self.stopping = threading.Event()
        """Set before the web service stops, so that waiting requests are answered."""
        self.send: Callable[[TaskName], object] = lambda name: None
        """Wakes a background task. Call it after the commit. If this process has no workers, it
        does nothing, and another process's sweep finds the work."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def mirror(self, repo: str) -> Mirror:
        path = self.settings.home / "mirrors" / f"{check_repo_name(repo).lower()}.git"
        return Mirror(path, partial(self.login, repo))

    @property
    @abstractmethod
    def has_github(self) -> bool:
        """Whether this process has credentials for GitHub."""

    @abstractmethod
    def login(self, repo: str, url: str, refused: str | None) -> Login | None:
        """The credentials with which git fetches from ``url``, if that address is on GitHub."""

    @abstractmethod
    def can_write(self, repository: RepositoryRow, login: str, *, fresh: bool = False) -> bool:
        """Whether this person has write access. Raises if GitHub is down."""


def database_location(settings: Settings) -> Path | str:
    url = settings.database_url
    return url.get_secret_value() if url else settings.home / "stackqual.db"


def retry_delay(tries: int, first_seconds: float = 1) -> timedelta:
    """How long to wait after ``tries`` failures. The wait doubles each time, up to a limit."""
    return timedelta(seconds=min(_LONGEST_PAUSE, first_seconds * 2 ** min(tries, 10)))


def retry_delay_after(error: Exception, tries: int) -> timedelta:
    """Like ``retry_delay``, but never shorter than the wait that GitHub asked for."""
    return max(
        retry_delay(tries), timedelta(seconds=error.wait if isinstance(error, GitHubError) else 0)
    )


def log_failure(log: logging.Logger, subject: str, error: Exception) -> None:
    """Log a failed step. Only an unexpected error, which is a bug, gets a traceback."""
    expected = isinstance(error, StackqualError | MachineFaultError)
    log.warning("%s: %s", subject, error, exc_info=None if expected else error)
