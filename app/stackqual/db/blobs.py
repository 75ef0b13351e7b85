"""Logs, outputs and corpus items, each stored once under its SHA-256."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stackqual.core.errors import MachineFaultError

Writer = Callable[[Path], object]
DIGEST = re.compile(r"[0-9a-f]{64}")
_EMPTY = hashlib.sha256().hexdigest()


@dataclass(frozen=True, slots=True)
class StoredBlob:
    digest: str
    size: int
    put_at: datetime
    """When the blob was last put. In a bucket this may be up to half an hour too early."""


class BlobStore:
    """Blobs in a local folder. ``open_blobs`` returns the subclass that a fleet shares."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, content: bytes) -> str:
        self.add(digest := hashlib.sha256(content).hexdigest(), lambda to: to.write_bytes(content))
        return digest

    def put_file(self, path: Path) -> str:
        self.add(digest := digest_of(path), lambda to: shutil.copyfile(path, to))
        return digest

    def add(self, digest: str, write: Writer) -> None:
        """Store a blob by calling ``write`` with a path.

        If the blob exists already, its time is renewed, which protects it from ``delete``.
        """
        place = self.place(digest)
        with suppress(FileNotFoundError, PermissionError):
            os.utime(place)
            if not _was_emptied(digest, place):
                return
        place.parent.mkdir(parents=True, exist_ok=True)
        # The file gets its name only when it is complete, so that no reader sees half of it.
        partial = _temporary_beside(place)
        try:
            write(partial)
            partial.chmod(0o444)
            partial.replace(place)
        finally:
            partial.unlink(missing_ok=True)

    def find(self, digest: str) -> Path | None:
        """The blob's path, or None if it does not exist. A store that is unreachable raises."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if DIGEST.fullmatch(digest) and not _was_emptied(digest, place := self.place(digest)):
                return place
        return None

    def path(self, digest: str) -> Path:
        if path := self.find(digest):
            return path
        raise MachineFaultError(f"blob {digest} is missing from {self}")

    def expect(self, digests: Iterable[str]) -> None:
        """Do nothing, since local blobs need no prefetching."""

    def check(self) -> None:
        """Raise if the store cannot be reached."""

    def listing(self) -> Iterator[StoredBlob]:
        for place in self.root.glob("??/*"):
            if DIGEST.fullmatch(digest := place.parent.name + place.name):
                with suppress(FileNotFoundError):
                    status = place.stat()
                    yield StoredBlob(digest, status.st_size, _time(status))

    def copy_to(self, digest: str, path: Path) -> bool:
        """Copy a blob without verifying its digest. Return false if it does not exist."""
        try:
            source = self.place(digest).open("rb")
        except FileNotFoundError:
            return False
        with source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        return True

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        """Delete a blob, and return whether it was deleted. A concurrent ``put`` always wins."""
        aside = _temporary_beside(place := self.place(digest))
        try:
            if _time(place.stat()) >= unless_put_since:
                return False
            # After the rename, a put finds nothing and writes the blob again. The second look at
            # the time catches a put that came just before the rename.
            place.rename(aside)
            if _time(aside.stat()) >= unless_put_since:
                aside.replace(place)
                return False
            aside.unlink()
        except FileNotFoundError:
            return False
        return True

    def clear_partial(self, before: datetime) -> None:
        """Remove the temporary files that killed writers left behind."""
        for path in self.root.glob("??/.*"):
            with suppress(FileNotFoundError):
                if path.stat().st_ctime < before.timestamp():
                    path.unlink()

    def place(self, digest: str) -> Path:
        """The path at which a blob is stored, whether or not it exists."""
        return self.root / digest[:2] / digest[2:]

    def __str__(self) -> str:
        return str(self.root)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _was_emptied(digest: str, place: Path) -> bool:
    """Whether a power cut left the file empty, which can happen since a put does not flush."""
    return digest != _EMPTY and place.stat().st_size == 0


def _temporary_beside(place: Path) -> Path:
    return place.with_name(f".{uuid.uuid4().hex}")


def _time(status: os.stat_result) -> datetime:
    return datetime.fromtimestamp(status.st_mtime, UTC)
