"""Carries one job's blobs to and from a shared store, several at a time."""

import hashlib
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.store.blobs import Writer, digest_of
from stackqual.store.shared_blobs import SharedBlobs

_AT_ONCE = 8
_MOST_AHEAD = 32
_MOST_BEHIND = 256


class Carrier:
    """What the job uses is linked into its folder, so the cache cannot take it away."""

    def __init__(self, store: SharedBlobs, folder: Path) -> None:
        folder.mkdir()
        self._store, self._folder = store, folder
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._lock = threading.Lock()
        self._expected: deque[str] = deque()
        self._ahead: dict[str, Future[Path]] = {}
        self._asked: set[str] = set()
        self._in_order: ThreadPoolExecutor | None = None
        self._room = threading.Semaphore(_MOST_BEHIND)
        self._failure: BaseException | None = None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def put(self, content: bytes) -> str:
        return self._add(hashlib.sha256(content).hexdigest(), lambda to: to.write_bytes(content))

    def put_file(self, path: Path) -> str:
        return self._add(digest_of(path), lambda to: shutil.copyfile(path, to))

    def path(self, digest: str) -> Path:
        with self._lock:
            self._asked.add(digest)
            coming = self._ahead.pop(digest, None)
            self._look_ahead()
        return coming.result() if coming else self._fetch(digest)

    def expect(self, digests: Iterable[str]) -> None:
        with self._lock:
            self._expected.extend(digests)
            self._look_ahead()

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Meanwhile ``put`` does not wait for the store. Leaving does, and raises if it failed."""
        try:
            with ThreadPoolExecutor(1) as self._in_order:
                yield
        finally:
            self._in_order = None
        if self._failure:
            raise self._failure

    def once_stored(self, step: Callable[[], object]) -> None:
        """Do it when all that has been put so far is stored for good, or never."""
        assert self._in_order is not None
        self._in_order.submit(self._unless_failed, step)

    def _add(self, digest: str, write: Writer) -> str:
        if self._failure:
            raise self._failure
        file = self._linked(digest, self._store.cache(digest, write))
        if self._in_order is None:
            self._store.shelf.keep(digest, file)
            return digest
        self._room.acquire()
        upload = self._pool.submit(
            self._unless_failed, lambda: self._store.shelf.keep(digest, file)
        )
        upload.add_done_callback(lambda _: self._room.release())
        self._in_order.submit(upload.result)
        return digest

    def _unless_failed(self, step: Callable[[], object]) -> None:
        try:
            if not self._failure:
                step()
        except Exception as error:
            self._failure = self._failure or error

    def _look_ahead(self) -> None:
        while self._expected and len(self._ahead) < _MOST_AHEAD:
            if (digest := self._expected.popleft()) not in self._asked:
                self._asked.add(digest)
                self._ahead[digest] = self._pool.submit(self._fetch, digest)

    def _fetch(self, digest: str) -> Path:
        if (link := self._folder / digest).exists():
            return link
        return self._linked(digest, self._store.path(digest))

    def _linked(self, digest: str, cached: Path) -> Path:
        with suppress(FileExistsError):
            os.link(cached, self._folder / digest)
        return self._folder / digest
