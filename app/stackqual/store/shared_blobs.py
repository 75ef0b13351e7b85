"""The blobs of a fleet: kept on a shelf that all share, and cached under each home."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.store.blobs import DIGEST, BlobStore, StoredBlob, Writer, digest_of
from stackqual.store.bucket import BucketShelf
from stackqual.store.disk import flush
from stackqual.store.shelves import FolderShelf, Shelf

_IN_USE_SECONDS = 60
"""For how long a path holds good. A job, which may take longer, links to the file."""
_BLOCK = 4096


def open_blobs(root: Path, url: str | None, cache_gb: float) -> BlobStore:
    if not url:
        return BlobStore(root)
    # Not in the root, which may hold the only copies from before there was a URL.
    return SharedBlobs(root.with_name("blob-cache"), _shelf(url), int(cache_gb * 2**30))


def _shelf(url: str) -> Shelf:
    if url.startswith("s3://"):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if bucket and not set(url.removeprefix("s3:")) & set("@?:"):
            return BucketShelf(bucket, prefix.strip("/"))
    elif folder := folder_of(url):
        return FolderShelf(folder)
    raise StackqualError(
        "STACKQUAL_BLOB_URL must be a folder's absolute path, or s3://BUCKET/PREFIX with "
        "the credentials in AWS's own variables."
    )


def folder_of(url: str) -> Path | None:
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return Path(path) if os.path.isabs(path := os.path.expanduser(path)) else None


class _AbsentError(Exception):
    pass


class SharedBlobs(BlobStore):
    """``root`` is the cache, which any number of processes may use at once."""

    def __init__(self, root: Path, shelf: Shelf, limit: int) -> None:
        super().__init__(root)
        self.shelf, self._limit = shelf, limit
        self._room = 0
        """Bytes that may be added before the cache is measured again."""
        self._trimming = threading.Lock()

    def add(self, digest: str, write: Writer) -> None:
        """The shelf is always asked: it may have lost to ``gc`` what the cache still has."""
        self.shelf.keep(digest, self.cache(digest, write))

    def cache(self, digest: str, write: Writer) -> Path:
        def verified(to: Path) -> None:
            write(to)
            if digest_of(to) != digest:
                raise MachineFaultError(f"blob {digest} of {self} is damaged: it has other content")
            flush(to)
            self._room -= max(to.stat().st_size, _BLOCK)

        super().add(digest, verified)
        if self._room < 0:
            self.trim()
        return self.place(digest)

    def find(self, digest: str) -> Path | None:
        try:
            wanted = DIGEST.fullmatch(digest)
            return self.cache(digest, partial(self._download, digest)) if wanted else None
        except _AbsentError:
            return None

    def check(self) -> None:
        self.shelf.check()

    def listing(self) -> Iterator[StoredBlob]:
        return self.shelf.listing()

    def copy_to(self, digest: str, path: Path) -> bool:
        return self.shelf.copy_to(digest, path)

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        if deleted := self.shelf.delete(digest, unless_put_since):
            super().delete(digest, unless_put_since)
        return deleted

    def clear_partial(self, before: datetime) -> None:
        self.shelf.clear_partial(before)

    def trim(self) -> None:
        """Evict what was used longest ago, but nothing that is in use."""
        if not self._trimming.acquire(blocking=False):
            return
        try:
            self._room = max(self._limit // 10, 256 * _BLOCK)
            super().clear_partial(datetime.now(UTC) - timedelta(hours=1))
            cached = sorted(super().listing(), key=lambda blob: blob.put_at)
            excess = sum(max(blob.size, _BLOCK) for blob in cached) - self._limit * 9 // 10
            in_use = datetime.fromtimestamp(time.time() - _IN_USE_SECONDS, UTC)
            for blob in cached:
                if excess <= 0 or blob.put_at >= in_use:
                    break
                with suppress(FileNotFoundError):
                    is_free = self.place(blob.digest).stat().st_nlink == 1
                    if is_free and super().delete(blob.digest, in_use):
                        excess -= max(blob.size, _BLOCK)
        finally:
            self._trimming.release()

    def __str__(self) -> str:
        return str(self.shelf)

    def _download(self, digest: str, to: Path) -> None:
        if not self.shelf.copy_to(digest, to):
            raise _AbsentError
