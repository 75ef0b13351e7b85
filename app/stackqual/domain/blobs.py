"""The blob store, as executors see it."""

from pathlib import Path
from typing import Protocol


class Blobs(Protocol):
    """Content by its SHA-256."""

    def put(self, content: bytes) -> str: ...

    def put_file(self, path: Path) -> str: ...

    def path(self, digest: str) -> Path:
        """A local file with that content. It must not be written to."""
