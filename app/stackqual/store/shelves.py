"""Where a fleet keeps its blobs for good: a shared folder, or a bucket."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol

from stackqual.domain.errors import MachineFaultError, OutageError
from stackqual.store.blobs import BlobStore, StoredBlob
from stackqual.store.disk import flush


class Shelf(Protocol):
    """As ``BlobStore``. Whatever cannot be asked raises ``OutageError``."""

    def keep(self, digest: str, path: Path) -> None: ...

    def copy_to(self, digest: str, path: Path) -> bool: ...

    def check(self) -> None: ...

    def listing(self) -> Iterator[StoredBlob]: ...

    def delete(self, digest: str, unless_put_since: datetime) -> bool: ...

    def clear_partial(self, before: datetime) -> None: ...


@contextmanager
def reaching(shelf: Shelf, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise MachineFaultError("the disk is full") from error
        cause = (isinstance(error, OSError) and error.strerror) or str(error) or repr(error)
        raise OutageError(f"the blob store {shelf} cannot be reached: {cause}") from error


class FolderShelf:
    def __init__(self, root: Path) -> None:
        self._folder = BlobStore(root)
        # Only now. If it is missing later, its mount has gone, and not the blobs.
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)

    def keep(self, digest: str, path: Path) -> None:
        self.check()
        with reaching(self, OSError):
            self._folder.add(digest, lambda to: flush(Path(shutil.copyfile(path, to))))
            flush(self._folder.place(digest).parent)

    def copy_to(self, digest: str, path: Path) -> bool:
        with reaching(self, OSError):
            if not (found := self._folder.copy_to(digest, path)):
                self.check()
        return found

    def check(self) -> None:
        with reaching(self, OSError):
            os.scandir(self._folder.root).close()

    def listing(self) -> Iterator[StoredBlob]:
        self.check()
        with reaching(self, OSError):
            yield from self._folder.listing()

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        with reaching(self, OSError):
            return self._folder.delete(digest, unless_put_since)

    def clear_partial(self, before: datetime) -> None:
        with reaching(self, OSError):
            self._folder.clear_partial(before)

    def __str__(self) -> str:
        return str(self._folder)
