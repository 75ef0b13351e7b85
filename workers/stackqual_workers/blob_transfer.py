"""Transfers one job's blobs to and from a shared store, several at a time."""

import hashlib
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.db.blob_backends import SharedBlobs
from stackqual.db.blobs import Writer, digest_of

_THREADS = 8
_MAX_PREFETCHED = 32
_MAX_PENDING_UPLOADS = 256


class BlobTransfer:
    """A job's view of the shared store, with prefetching and background uploads.

    Each blob that the job uses is hard-linked into the job's folder, so that trimming the local
    cache cannot remove it while the job runs.
    """

    def __init__(self, store: SharedBlobs, folder: Path) -> None:
        folder.mkdir()
        self._store, self._folder = store, folder
        self._pool = ThreadPoolExecutor(_THREADS)
        self._lock = threading.Lock()
        self._expected: deque[str] = deque()
        self._prefetched: dict[str, Future[Path]] = {}
        self._requested: set[str] = set()
        self._in_order: ThreadPoolExecutor | None = None
        self._upload_permits = threading.Semaphore(_MAX_PENDING_UPLOADS)
        self._failure: BaseException | None = None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def put(self, content: bytes) -> str:
        return self._add(hashlib.sha256(content).hexdigest(), lambda to: to.write_bytes(content))

    def put_file(self, path: Path) -> str:
        return self._add(digest_of(path), lambda to: shutil.copyfile(path, to))

    def path(self, digest: str) -> Path:
        with self._lock:
            self._requested.add(digest)
            download = self._prefetched.pop(digest, None)
            self._prefetch()
        return download.result() if download else self._fetch(digest)

    def expect(self, digests: Iterable[str]) -> None:
        """Starts prefetching these blobs, in this order."""
        with self._lock:
            self._expected.extend(digests)
            self._prefetch()

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Makes ``put`` return before its upload is done.

        Leaving the block waits for all uploads, and raises if one of them failed.
        """
        try:
            with ThreadPoolExecutor(1) as self._in_order:
                yield
        finally:
            self._in_order = None
        if self._failure:
            raise self._failure

    def once_stored(self, step: Callable[[], object]) -> None:
        """Runs ``step`` once every blob put so far is stored, or never if an upload fails."""
        assert self._in_order is not None
        self._in_order.submit(self._unless_failed, step)

    def _add(self, digest: str, write: Writer) -> str:
        if self._failure:
            raise self._failure
        file = self._link_into_job(digest, self._store.cache(digest, write))
        if self._in_order is None:
            self._store.backend.put(digest, file)
            return digest
        self._upload_permits.acquire()
        upload = self._pool.submit(
            self._unless_failed, lambda: self._store.backend.put(digest, file)
        )
        upload.add_done_callback(lambda _: self._upload_permits.release())
        self._in_order.submit(upload.result)
        return digest

    def _unless_failed(self, step: Callable[[], object]) -> None:
        try:
            if not self._failure:
                step()
        except Exception as error:
            self._failure = self._failure or error

    def _prefetch(self) -> None:
        while self._expected and len(self._prefetched) < _MAX_PREFETCHED:
            if (digest := self._expected.popleft()) not in self._requested:
                self._requested.add(digest)
                self._prefetched[digest] = self._pool.submit(self._fetch, digest)

    def _fetch(self, digest: str) -> Path:
        if (link := self._folder / digest).exists():
            return link
        return self._link_into_job(digest, self._store.path(digest))

    def _link_into_job(self, digest: str, cached: Path) -> Path:
        with suppress(FileExistsError):
            os.link(cached, self._folder / digest)
        return self._folder / digest
