"""Reading what a command wrote, however large or strange it is."""

import hashlib
import mmap
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from stackqual.domain.blobs import Blobs
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.regexes import MULTILINE, Searcher

_CHUNK = 1 << 16


def regular_size(path: Path) -> int | None:
    """None unless it is a plain file: a link could lead anywhere and a pipe would hang."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def copy_with_digest(source: Path | bytes, target: Path) -> str:
    digest = hashlib.sha256()
    with open(source, "rb", buffering=0) as read, open(target, "xb") as written:
        while chunk := read.read(_CHUNK):
            digest.update(chunk)
            written.write(chunk)
    return digest.hexdigest()


def intact(blobs: Blobs, digest: str) -> Path:
    """A blob that both sides rest on. Cut short by a power cut, it would spoil them alike."""
    with (path := blobs.path(digest)).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise MachineFaultError(f"the stored file {path} is damaged")
    return path


def same_bytes(one: Path, other: Path) -> bool:
    """``filecmp`` remembers answers by path, size and time, which two items can share."""
    with open(one, "rb") as first, open(other, "rb") as second:
        while (chunk := first.read(_CHUNK)) == second.read(_CHUNK):
            if not chunk:
                return True
    return False


@contextmanager
def _mapped(path: Path) -> Iterator[bytes | mmap.mmap]:
    if not regular_size(path):
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield view


def search(path: Path, pattern: str) -> bytes | None:
    """The rest of the line from the pattern's first match."""
    if not regular_size(path):  # Most logs are empty.
        return None
    with _mapped(path) as content:
        if match := Searcher(pattern.encode(), MULTILINE).search(content):
            return content[match.start() : match.start() + 500].partition(b"\n")[0]
    return None


def ends(path: Path, limit: int) -> bytes:
    """The file, less its middle if it is longer than the limit."""
    with _mapped(path) as content:
        if len(content) <= limit:
            return content[:]
        gap = f"\n[{len(content) - limit:,} bytes left out]\n".encode()
        return content[: limit // 2] + gap + content[-(limit // 2) :]


def portable_digest(path: Path, folders: Mapping[str, str]) -> str:
    """SHA-256 with each folder's path replaced by its name.

    Tools write their paths into their outputs, and with no sandbox each side has its own folder.
    """
    names = {os.fsencode(folder): f"{{{name}}}".encode() for name, folder in folders.items()}
    digest, carried = hashlib.sha256(), b""
    overlap = max(map(len, names), default=1) - 1
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            carried += chunk
            for folder, name in names.items():
                carried = carried.replace(folder, name)
            settled = max(0, len(carried) - overlap)
            digest.update(carried[:settled])
            carried = carried[settled:]
    digest.update(carried)
    return digest.hexdigest()
