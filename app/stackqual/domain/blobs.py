"""The blob store, as executors see it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol


class Blobs(Protocol):
    """Content by its SHA-256."""

    def put(self, content: bytes) -> str: ...

    def put_file(self, path: Path) -> str: ...

    def path(self, digest: str) -> Path:
        """A local file with that content. It must not be written to."""

    def expect(self, digests: Iterable[str]) -> None:
        """These will be asked for, in about this order, and can be fetched meanwhile."""
