"""Answers kept for conditional requests, which cost nothing of the rate limit."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

MOST_BYTES = 32 * 2**20
_OVERHEAD = 500


@dataclass(frozen=True)
class Page:
    content: bytes
    etag: str | None
    next: str | None


class Cache:
    """Drops what was used longest ago. GitHub confirms each page before it is used again."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._room = most_bytes
        self._pages: OrderedDict[str, Page] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, url: str) -> Page | None:
        with self._lock:
            if url in self._pages:
                self._pages.move_to_end(url)
            return self._pages.get(url)

    def put(self, url: str, page: Page) -> None:
        with self._lock:
            self.forget(url)
            if page.etag:
                self._pages[url] = page
                self._room -= len(page.content) + _OVERHEAD
            while self._room < 0:
                self.forget(next(iter(self._pages)))

    def forget(self, url: str) -> None:
        with self._lock:
            if page := self._pages.pop(url, None):
                self._room += len(page.content) + _OVERHEAD
