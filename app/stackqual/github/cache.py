"""Answers kept for conditional requests, which cost nothing of the rate limit."""

import threading
import zlib
from collections import OrderedDict
from dataclasses import dataclass, replace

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
        self._room = self._most = most_bytes
        self._pages: OrderedDict[str, Page] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, url: str) -> Page | None:
        with self._lock:
            if (page := self._pages.get(url)) is None:
                return None
            self._pages.move_to_end(url)
        return replace(page, content=zlib.decompress(page.content))

    def put(self, url: str, page: Page) -> None:
        # Each pull of a list repeats its repository twice, so 2,000 would fill the cache.
        page = replace(page, content=zlib.compress(page.content, 1))
        with self._lock:
            self.forget(url)
            if page.etag and len(page.content) + _OVERHEAD <= self._most:
                self._pages[url] = page
                self._room -= len(page.content) + _OVERHEAD
            while self._room < 0:
                self.forget(next(iter(self._pages)))

    def forget(self, url: str) -> None:
        with self._lock:
            if page := self._pages.pop(url, None):
                self._room += len(page.content) + _OVERHEAD
