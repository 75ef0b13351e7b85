"""The blob store of a fleet: a backend that all machines share, and a cache in each home folder.

The backend is a shared folder or an S3 bucket.
"""

import errno
import os
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from stackqual.core.errors import MachineFaultError, OutageError, StackqualError
from stackqual.db.blobs import DIGEST, BlobStore, StoredBlob, Writer, digest_of

_IN_USE_SECONDS = 60
"""How long a cached blob's path stays valid. A job that needs it for longer links to the file."""
_BLOCK = 4096
_FLUSH_THREADS = 8
RENEWED_AFTER = timedelta(minutes=30)
"""A put uploads an existing object again once it is this old, because only an upload changes the
time that protects it from deletion."""
_LONGEST_DELETION = timedelta(minutes=2)
_S3_CONFIG = {
    "connect_timeout": 5,
    "read_timeout": 30,
    "retries": {"total_max_attempts": 1},
    "max_pool_connections": 32,
}


class Backend(Protocol):
    """Shared storage with the methods of ``BlobStore``.

    It raises ``OutageError`` if unreachable.
    """

    def put(self, digest: str, path: Path) -> None: ...

    def copy_to(self, digest: str, path: Path) -> bool: ...

    def check(self) -> None: ...

    def listing(self) -> Iterator[StoredBlob]: ...

    def delete(self, digest: str, unless_put_since: datetime) -> bool: ...

    def clear_partial(self, before: datetime) -> None: ...


def open_blobs(root: Path, url: str | None, cache_gb: float) -> BlobStore:
    """The blob store at ``url``, or the local one in ``root`` if there is no URL."""
    if not url:
        return BlobStore(root)
    # The cache is not in ``root``, which may have the only copies of blobs from before the URL was
    # set.
    return SharedBlobs(root.with_name("blob-cache"), _backend(url), int(cache_gb * 2**30))


def folder_of(url: str) -> Path | None:
    """The folder that a blob URL names, or None if it names none."""
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return Path(path) if os.path.isabs(path := os.path.expanduser(path)) else None


class SharedBlobs(BlobStore):
    """A backend with a local cache in ``root``, which any number of processes may use at once."""

    def __init__(self, root: Path, backend: Backend, limit: int) -> None:
        super().__init__(root)
        self.backend, self._limit = backend, limit
        self._room = 0
        """How many bytes may be added before the cache's size is measured again."""
        self._trimming = threading.Lock()

    def add(self, digest: str, write: Writer) -> None:
        """Always store in the backend too, since ``gc`` may have removed a blob that is cached."""
        self.backend.put(digest, self.cache(digest, write))

    def cache(self, digest: str, write: Writer) -> Path:
        """Put a blob in the cache only, after verifying its digest, and return its path."""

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
            is_digest = DIGEST.fullmatch(digest)
            return self.cache(digest, partial(self._download, digest)) if is_digest else None
        except _AbsentError:
            return None

    def check(self) -> None:
        self.backend.check()

    def listing(self) -> Iterator[StoredBlob]:
        return self.backend.listing()

    def copy_to(self, digest: str, path: Path) -> bool:
        return self.backend.copy_to(digest, path)

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        if deleted := self.backend.delete(digest, unless_put_since):
            super().delete(digest, unless_put_since)
        return deleted

    def clear_partial(self, before: datetime) -> None:
        self.backend.clear_partial(before)

    def trim(self) -> None:
        """Evict the least recently used blobs from the cache, but none that is in use."""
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
        return str(self.backend)

    def _download(self, digest: str, to: Path) -> None:
        if not self.backend.copy_to(digest, to):
            raise _AbsentError


class _FolderBackend:
    """Blobs in a folder that every machine has mounted."""

    def __init__(self, root: Path) -> None:
        self._folder = BlobStore(root)
        # Create the folder only here. If it is missing later, the mount has failed, and that must
        # not look like missing blobs.
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)

    def put(self, digest: str, path: Path) -> None:
        self.check()
        with _as_outage(self, OSError):
            self._folder.add(digest, lambda to: flush(Path(shutil.copyfile(path, to))))
            flush(self._folder.place(digest).parent)

    def copy_to(self, digest: str, path: Path) -> bool:
        with _as_outage(self, OSError):
            if not (found := self._folder.copy_to(digest, path)):
                self.check()
        return found

    def check(self) -> None:
        with _as_outage(self, OSError):
            os.scandir(self._folder.root).close()

    def listing(self) -> Iterator[StoredBlob]:
        self.check()
        with _as_outage(self, OSError):
            yield from self._folder.listing()

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        with _as_outage(self, OSError):
            return self._folder.delete(digest, unless_put_since)

    def clear_partial(self, before: datetime) -> None:
        with _as_outage(self, OSError):
            self._folder.clear_partial(before)

    def __str__(self) -> str:
        return str(self._folder)


class BucketBackend:
    """Blobs in S3. The endpoint and the credentials are found the way AWS's own tools find them."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""

    def put(self, digest: str, path: Path) -> None:
        with self._request():
            age = self._age(key := self._key(digest))
            if age is not None and age < RENEWED_AFTER:
                return
            self._s3.put_file(str(path), f"{self._bucket}/{key}")
            if age is not None:
                # A deletion that saw the old time may still remove the new copy.
                self._wait_for_deletion(digest)
                if self._age(key) is None:
                    self._s3.put_file(str(path), f"{self._bucket}/{key}")

    def copy_to(self, digest: str, path: Path) -> bool:
        with self._request():
            try:
                self._s3.get_file(f"{self._bucket}/{self._key(digest)}", str(path))
            except FileNotFoundError:
                # A missing bucket raises the same error, so check that the bucket exists.
                self._page(MaxKeys=1)
                return False
        return True

    def check(self) -> None:
        with self._request():
            self._page(MaxKeys=1)

    def listing(self) -> Iterator[StoredBlob]:
        for found in self._objects():
            digest = found["Key"].removeprefix(self._prefix).replace("/", "")
            if DIGEST.fullmatch(digest) and found["Key"] == self._key(digest):
                yield StoredBlob(digest, found["Size"], found["LastModified"])

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        """Delete a blob unless it was put recently.

        S3 cannot make a deletion depend on a time, so a marker object warns ``put`` that a
        deletion is in progress.
        """
        with self._request():
            self._call("put_object", Key=self._deletion_marker(digest))
            put_at = self._modified_at(key := self._key(digest))
            if is_old := put_at is not None and put_at < unless_put_since:
                self._call("delete_object", Key=key)
            self._call("delete_object", Key=self._deletion_marker(digest))
        return is_old

    def clear_partial(self, before: datetime) -> None:
        for found in self._objects(Prefix=self._deletion_marker("")):
            if found["LastModified"] < before:
                with self._request():
                    self._call("delete_object", Key=found["Key"])

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def _wait_for_deletion(self, digest: str) -> None:
        while (
            age := self._age(self._deletion_marker(digest))
        ) is not None and age < _LONGEST_DELETION:
            time.sleep(0.1)

    def _key(self, digest: str) -> str:
        return f"{self._prefix}{digest[:2]}/{digest[2:]}"

    def _deletion_marker(self, digest: str) -> str:
        return f"{self._prefix}deleting/{digest}"

    def _modified_at(self, key: str) -> datetime | None:
        try:
            put_at: datetime = self._call("head_object", Key=key)["LastModified"]
        except FileNotFoundError:
            return None
        return put_at

    def _age(self, key: str) -> timedelta | None:
        put_at = self._modified_at(key)
        return None if put_at is None else datetime.now(UTC) - put_at

    def _objects(self, **options: str) -> Iterator[dict[str, Any]]:
        while True:
            with self._request():
                page = self._page(**options)
            yield from page.get("Contents", ())
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _page(self, **options: object) -> Any:
        return self._call("list_objects_v2", **{"Prefix": self._prefix, **options})

    def _call(self, method: str, **options: object) -> Any:
        return self._s3.call_s3(method, Bucket=self._bucket, **options)

    @contextmanager
    def _request(self) -> Iterator[None]:
        _ = self._s3
        # Errors come from three libraries, and have no common base class.
        with _as_outage(self, Exception):
            yield

    @cached_property
    def _s3(self) -> Any:
        import fsspec  # type: ignore[import-untyped]

        try:
            files = fsspec.filesystem(
                "s3", config_kwargs=_S3_CONFIG, use_listings_cache=False, skip_instance_cache=True
            )
        except ImportError as error:
            raise MachineFaultError("blobs in S3 need s3fs; install it with pip") from error
        # Retry little here. The caller waits for an outage to end, and can be cancelled.
        files.retries = 2
        return files


def flush(path: Path) -> None:
    """Force a file's content, or the names in a folder, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_tree(folder: Path) -> None:
    """Force a folder and everything in it onto the disk."""
    with ThreadPoolExecutor(_FLUSH_THREADS) as pool:
        list(pool.map(flush, [*folder.rglob("*"), folder]))


def _backend(url: str) -> Backend:
    if url.startswith("s3://"):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if bucket and not set(url.removeprefix("s3:")) & set("@?:"):
            return BucketBackend(bucket, prefix.strip("/"))
    elif folder := folder_of(url):
        return _FolderBackend(folder)
    raise StackqualError(
        "STACKQUAL_BLOB_URL must be a folder's absolute path, or s3://BUCKET/PREFIX with "
        "the credentials in AWS's own variables."
    )


@contextmanager
def _as_outage(backend: Backend, *errors: type[Exception]) -> Iterator[None]:
    """Turn these errors into ``OutageError``, or into a machine fault if the disk is full."""
    try:
        yield
    except errors as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise MachineFaultError("the disk is full") from error
        cause = (isinstance(error, OSError) and error.strerror) or str(error) or repr(error)
        raise OutageError(f"the blob store {backend} cannot be reached: {cause}") from error


class _AbsentError(Exception):
    pass
