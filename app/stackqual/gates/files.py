"""Safely reads the files that a command wrote, however large or strange they are."""

import hashlib
import mmap
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Blobs
from stackqual.core.patterns import MULTILINE, Searcher

_CHUNK = 1 << 16


def regular_size(path: Path) -> int | None:
    """The size of a regular file, or None for anything else.

    A link could lead anywhere, and reading a pipe would hang.
    """
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def copy_with_digest(source: Path | bytes, target: Path) -> str:
    """Copy a file to a path that must not exist yet, and return its SHA-256."""
    digest = hashlib.sha256()
    with open(source, "rb", buffering=0) as read, open(target, "xb") as written:
        while chunk := read.read(_CHUNK):
            digest.update(chunk)
            written.write(chunk)
    return digest.hexdigest()


def verified_blob(blobs: Blobs, digest: str) -> Path:
    """The path of a blob, after checking its digest.

    Use it for a blob that both sides depend on. If a power cut had truncated it, both sides would
    fail alike and hide a regression.
    """
    with (path := blobs.path(digest)).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise MachineFaultError(f"the stored file {path} is damaged")
    return path


def same_bytes(one: Path, other: Path) -> bool:
    """Whether two files have the same content.

    ``filecmp`` is unsafe here: it caches answers by path, size and time, which two items can share.
    """
    with open(one, "rb") as first, open(other, "rb") as second:
        while (chunk := first.read(_CHUNK)) == second.read(_CHUNK):
            if not chunk:
                return True
    return False


@contextmanager
def mapped(path: Path) -> Iterator[bytes | mmap.mmap]:
    if not regular_size(path):
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield view


def search_file(path: Path, pattern: str) -> bytes | None:
    """The rest of the line from the pattern's first match, or None if the file has no match."""
    if not regular_size(path):  # Most logs are empty.
        return None
    with mapped(path) as content:
        if match := Searcher(pattern.encode(), MULTILINE).search(content):
            return content[match.start() : match.start() + 500].partition(b"\n")[0]
    return None


def read_ends(path: Path, limit: int) -> bytes:
    """The file's content, with the middle left out if it is longer than ``limit`` bytes."""
    with mapped(path) as content:
        if len(content) <= limit:
            return content[:]
        gap = f"\n[{len(content) - limit:,} bytes left out]\n".encode()
        return content[: limit // 2] + gap + content[-(limit // 2) :]


def portable_digest(path: Path, folders: Mapping[str, str]) -> str:
    """The SHA-256 of ``portable_chunks``."""
    digest = hashlib.sha256()
    for chunk in portable_chunks(path, folders):
        digest.update(chunk)
    return digest.hexdigest()


def portable_chunks(path: Path, folders: Mapping[str, str]) -> Iterator[bytes]:
    """Yield the file's content, with each folder's path replaced by the folder's name.

    Tools write paths into their outputs, and without a sandbox each side runs in a different
    folder.
    """
    names = {os.fsencode(folder): f"{{{name}}}".encode() for name, folder in folders.items()}
    carried, overlap = b"", max(map(len, names), default=1) - 1
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            carried += chunk
            for folder, name in names.items():
                carried = carried.replace(folder, name)
            settled = max(0, len(carried) - overlap)
            yield carried[:settled]
            carried = carried[settled:]
    yield carried


def is_folder(path: str | Path) -> bool:
    """Whether the path is a real folder, and not a link to one."""
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return False


def make_folder(path: str | Path) -> None:
    """Ensure that the path is a real folder, replacing a file or link of that name."""
    if not is_folder(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        os.mkdir(path)


def sweep(folder: Path) -> list[str]:
    """Remove all but regular files and folders from the top two levels, and list what was removed.

    The worker is outside the sandbox, where a link that a command left could lead to any file. The
    worker touches only the files in a task's scratch folder and in its steps' folders, and never
    while a sandboxed command could change them. One sweep after each command therefore makes every
    later read and write safe.
    """
    make_folder(folder)
    removed: list[str] = []
    try:
        for step in _sweep(str(folder), removed):
            # Only commands use tmp, and an item is staged again before the worker reads it.
            if not step.endswith(("/tmp", "/input")):
                _sweep(step, removed)
    except PermissionError as error:
        raise MachineFaultError("a command locked the worker out of its scratch folder") from error
    return removed


def _sweep(folder: str, removed: list[str]) -> list[str]:
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not entry.is_file(follow_symlinks=False):
                os.unlink(entry.path)
                removed.append(entry.path)
    return folders
