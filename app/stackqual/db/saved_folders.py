"""Saved states of folders, such as build caches. States share the files that they have in common.

A state is a listing, and each file's content is stored once under its SHA-256. A state or a file
may be removed at any time, so a reader must cope without it.
"""

import fcntl
import json
import math
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stackqual.settings import Settings

_FILL = 0.9
"""Trimming goes down to this fraction of a limit, so that the next build need not trim again."""


class Entry(NamedTuple):
    mode: int
    modified: int = 0
    content: str = ""
    """A file's SHA-256, or a link's target."""


Listing = dict[str, Entry]
"""The entries of a folder, by relative path."""


@dataclass
class FolderState:
    files: Listing
    notes: dict[str, Any] = field(default_factory=dict)


class SavedFolders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.spares = root / "spares"
        """The folder of states that are already unpacked, which saves their next user the copying.
        Each has a file named ``size``."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Prevent any removal while the block runs."""
        with self._locked(fcntl.LOCK_SH):
            yield

    def content(self, sha256: str) -> Path:
        return self.root / "contents" / sha256[:2] / sha256

    def has(self, name: str) -> bool:
        return (self.root / "states" / name).exists()

    def read(self, name: str) -> FolderState | None:
        try:
            files, notes = json.loads((self.root / "states" / name).read_bytes())
            return FolderState({path: Entry(*entry) for path, entry in files.items()}, notes)
        except (OSError, ValueError):
            return None

    def write(self, name: str, state: FolderState) -> None:
        with self.draft(self.root / "states" / name) as draft:
            draft.write_text(json.dumps([state.files, state.notes]))

    def mark_used(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self.root / "states" / name)

    @contextmanager
    def draft(self, path: Path) -> Iterator[Path]:
        """A temporary file that is renamed to ``path`` once it is complete."""
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=self.root / "drafts")
        os.close(handle)
        try:
            yield Path(name)
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)

    def limit(self, *, size: float = math.inf, states: float = math.inf) -> None:
        """Remove the least recently used states, if the store is over a limit."""
        saved, spares = _files(self.root / "states"), _files(self.spares)
        over = len(saved) > states
        if not over and size < math.inf:
            contents = sum(self._contents().values())
            over = contents + sum(map(_size, [*saved, *spares])) > size
        if over:
            self.trim(size=size * _FILL, states=states * _FILL)

    def trim(
        self,
        *,
        size: float = math.inf,
        states: float = math.inf,
        used_since: float = 0,
        dry_run: bool = False,
    ) -> int:
        """Keep the latest states that fit, remove everything else, and return the bytes freed."""
        if not self.root.is_dir():
            return 0
        with self._locked(fcntl.LOCK_EX):
            unused = self._contents()
            removed = {path: _size(path) for path in _files(self.root / "drafts")}
            # A spare only saves copying, so spares get whatever room is left after the states.
            for path in [*_latest_first(self.root / "states"), *_latest_first(self.spares)]:
                is_state = path.parent != self.spares
                state = self.read(path.name) if is_state else None
                files = state.files.values() if state else ()
                own = {one.content for one in files if stat.S_ISREG(one.mode)} & unused.keys()
                needs = _size(path) + sum(unused[content] for content in own)
                is_kept = path.stat().st_mtime >= used_since and (states >= 1 or not is_state)
                if is_kept and needs <= size:
                    size, states = size - needs, states - is_state
                    for content in own:
                        del unused[content]
                else:
                    removed[path] = _size(path)
            removed |= {self.content(content): length for content, length in unused.items()}
            for path in () if dry_run else removed:
                if path.parent == self.spares:
                    # A build may have nested its folders too deeply for ``shutil.rmtree``.
                    subprocess.run(["rm", "-rf", "--", path], check=False)
                else:
                    path.unlink(missing_ok=True)
        return sum(removed.values())

    def _contents(self) -> dict[str, int]:
        folders = _files(self.root / "contents")
        return {path.name: _size(path) for folder in folders for path in _files(folder)}

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        (self.root / "drafts").mkdir(parents=True, exist_ok=True)
        with (self.root / "lock").open("a") as lock:
            fcntl.flock(lock, mode)
            yield


def build_caches(settings: Settings) -> SavedFolders:
    return SavedFolders(settings.home / "caches" / "folders")


def incremental_builds(settings: Settings, repository: str) -> SavedFolders:
    return SavedFolders(settings.home / "caches" / f"builds-{repository}")


def trim_caches(settings: Settings, used_since: float, *, dry_run: bool) -> int:
    """Remove the old or excess caches and incremental builds, and return the bytes freed."""
    freed = build_caches(settings).trim(
        size=settings.cache_bytes, used_since=used_since, dry_run=dry_run
    )
    builds = map(SavedFolders, (settings.home / "caches").glob("builds-*"))
    return freed + sum(store.trim(used_since=used_since, dry_run=dry_run) for store in builds)


def _files(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def _latest_first(folder: Path) -> list[Path]:
    return sorted(_files(folder), key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _size(path: Path) -> int:
    """The size on disk, in whole blocks. It is 0 if another process has just moved the file."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return int((path / "size").read_text())
    except (OSError, ValueError):
        return 0
    return max(status.st_size, 512 * status.st_blocks)
