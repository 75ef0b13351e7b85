"""What every use case needs: the settings, the stores, and a way to wake workers."""

import threading
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import check_repo_name
from stackqual.git.environment import Login
from stackqual.git.mirror import Mirror
from stackqual.github.addresses import origin
from stackqual.settings import Settings
from stackqual.store.database import Database
from stackqual.store.shared_blobs import open_blobs

if TYPE_CHECKING:
    from stackqual.github.client import GitHub


class TaskName(StrEnum):
    """Messages carry nothing. Each only tells a worker to look in the database."""

    REFRESH = "stackqual.refresh"
    INTAKE = "stackqual.intake"
    ADVANCE = "stackqual.advance"
    WORK = "stackqual.work"
    RECONCILE = "stackqual.reconcile"
    OBEY = "stackqual.obey"
    REPORT = "stackqual.report"


def database_location(settings: Settings) -> Path | str:
    url = settings.database_url
    return url.get_secret_value() if url else settings.home / "stackqual.db"


class Context:
    def __init__(self, settings: Settings, *, worker: bool = False) -> None:
        """A fleet's worker never changes the schema, and never speaks to GitHub."""
        self.settings, self.is_worker = settings, worker
        # A worker that is paused in a transaction must not cost the others their leases.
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
        self.github: GitHub | None = None
        """None without credentials."""
        given = settings.github_token or settings.github_app_id or settings.github_private_key_file
        if given and not worker:
            from stackqual.github import client  # slow to import

            try:
                self.github = client.GitHub(settings)
            except StackqualError:
                self.database.close()
                raise
        self.advanced = threading.Event()
        """Set whenever this process stores a judgement, so that one who waits need not poll."""
        self.stopping = threading.Event()
        """Set before the web service stops, so that requests which wait are answered."""
        self.send: Callable[[TaskName], object] = lambda name: None
        """Call it after the commit. With no workers here, the sweep of those elsewhere serves."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()
        if self.github:
            self.github.close()

    def mirror(self, repo: str) -> Mirror:
        path = self.settings.home / "mirrors" / f"{check_repo_name(repo).lower()}.git"
        return Mirror(path, partial(self.login, repo))

    def login(self, repo: str, url: str, refused: str | None) -> Login | None:
        if self.github is None or origin(url) != self.github.web_url:
            return None
        return Login(self.github.web_url, self.github.token(repo, refused))
