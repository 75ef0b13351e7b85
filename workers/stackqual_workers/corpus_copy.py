"""The neighbours of one thread's items, laid out once and lent to one task after another."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from inotify_simple import INotify, flags

from stackqual.domain.corpora import NEIGHBOURS, File, Item
from stackqual.domain.errors import MachineFaultError
from stackqual.gates.bench import INPUT, Bench
from stackqual.gates.links import is_folder
from stackqual_workers import folders
from stackqual_workers.workspace import Workspace

_CHANGES = (
    flags.MODIFY
    | flags.CLOSE_WRITE
    | flags.ATTRIB
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
)


class CorpusCopy:
    """A command may write anywhere in it, and what it wrote is undone before the next task.

    Copying the corpus for each item, or only looking it over, would take time in the square of
    its size. So the kernel reports what changed.
    """

    def __init__(self, workspace: Workspace, built: Sequence[File] = ()) -> None:
        """``built`` is what the side's build left in the corpus's folder."""
        self._workspace, self._built = workspace, built
        self._hides_built = False
        """A committed file has the place of a built one, as an item's old form may have it."""
        self._watcher: INotify | None = None
        self._root = workspace.folder
        self._lists: dict[str, list[str]] = {}
        """For each list of neighbours that is laid out, the paths that it brought."""
        self._files: dict[str, File] = {}
        self._links: dict[str, str] = {}
        self._held: Counter[str] = Counter()
        """How many files and folders each folder holds."""
        self._watched: dict[int, str] = {}

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None
            folders.remove(self._root)

    def is_for(self, item: Item | None) -> bool:
        return bool(item and (item.around or self._built))

    @contextmanager
    def lent(self, item: Item, bench: Bench) -> Iterator[None]:
        """Meanwhile the bench's input folder holds the item's neighbours."""
        place = bench.folder / INPUT
        try:
            self._show(item, bench)
            before = self._root.lstat()
            folders.remove(place)
            self._root.rename(place)
            bench.links = self._links
            yield
            same = is_folder(place) and os.path.samestat(before, place.lstat())
            if not (same and self._take_back(place, bench)):
                self.close()
        except BaseException:
            self.close()
            raise

    def _show(self, item: Item, bench: Bench) -> None:
        if self._hides_built and self._lists.keys() != set(item.around):
            self.close()
        if is_new := self._watcher is None:
            self._begin(item.folder, bench)
        for blob in self._lists.keys() - item.around:
            for path in self._lists.pop(blob):
                self._remove(path)
        for blob in (blob for blob in item.around if blob not in self._lists):
            files = NEIGHBOURS.validate_json(bench.blobs.path(blob).read_bytes())
            bench.blobs.expect([file.sha256 for file in files if not file.source])
            self._lists[blob] = [posixpath.join(item.folder, file.path) for file in files]
            if self._built and not is_new and any(map(self._is_taken, self._lists[blob])):
                self.close()
                return self._show(item, bench)
            for path, file in zip(self._lists[blob], files, strict=True):
                self._add(path, file.link or file, bench)
        if is_new:
            free = [file for file in self._built if not self._is_taken(file.path)]
            self._hides_built = len(free) < len(self._built)
            for file in free:
                self._add(file.path, bench.mounts.inside(file.link) if file.link else file, bench)
        self._changes()
        return None

    def _is_taken(self, path: str) -> bool:
        steps = accumulate(path.split("/"), posixpath.join)
        return bool(self._held[path]) or any(p in self._files or p in self._links for p in steps)

    def _add(self, path: str, what: File | str, bench: Bench) -> None:
        """A file, or else a link with that target."""
        self._enter(posixpath.dirname(path))
        if isinstance(what, File):
            self._files[path] = what
        else:
            self._links[path] = what
        self._put(path, bench)

    def _begin(self, corpus: str, bench: Bench) -> None:
        """The folders above the corpus lead on into the side's tree, for a path such as `../x`."""
        self._lists, self._files, self._links, self._held = {}, {}, {}, Counter()
        with _within_limits():
            self._watcher = INotify()
        self._root = self._workspace.new_folder("corpus")
        self._watched = {}
        self._watch("")
        self._enter(corpus)
        tree, names = bench.trees["tree"], corpus.split("/") if corpus else []
        for depth, name in enumerate(names):
            above = "/".join(names[:depth])
            if not is_folder(folder := posixpath.join(tree, above).rstrip("/")):
                break
            for other in set(os.listdir(folder)) - {name}:
                path = posixpath.join(above, other)
                self._add(path, bench.mounts.inside(f"{tree}/{path}"), bench)

    def _enter(self, folder: str) -> None:
        if folder and not self._held[folder]:
            self._enter(posixpath.dirname(folder))
            (self._root / folder).mkdir()
            self._watch(folder)
        self._held[folder] += 1

    def _remove(self, path: str) -> None:
        self._files.pop(path, None)
        self._links.pop(path, None)
        (self._root / path).unlink()
        while path := posixpath.dirname(path):
            self._held[path] -= 1
            if self._held[path]:
                break
            (self._root / path).rmdir()

    def _put(self, path: str, bench: Bench) -> None:
        if path in self._links:
            (self._root / path).symlink_to(self._links[path])
        elif path in self._files:
            bench.copy(self._files[path], self._root / path, like=path)

    def _take_back(self, place: Path, bench: Bench) -> bool:
        """False if more than files has changed. It is then simpler to lay out a new copy."""
        changed = self._changes()
        if changed is None or any(not path or self._held[path] for path in changed):
            return False
        place.rename(self._root)
        for path in changed:
            if is_folder(self._root / path):
                folders.remove(self._root / path)
            with suppress(FileNotFoundError):
                (self._root / path).unlink()
            self._put(path, bench)
        return True

    def _watch(self, folder: str) -> None:
        assert self._watcher is not None
        with _within_limits():
            self._watched[self._watcher.add_watch(self._root / folder, _CHANGES)] = folder

    def _changes(self) -> set[str] | None:
        """The paths that changed since the last call, or None if the kernel lost count."""
        assert self._watcher is not None
        changed, overflowed = set(), False
        while events := self._watcher.read(timeout=0):
            for event in events:
                if event.mask & flags.Q_OVERFLOW:
                    overflowed = True
                else:
                    changed.add(posixpath.join(self._watched[event.wd], event.name).rstrip("/"))
        return None if overflowed else changed


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineFaultError(
            f"the corpus's folders cannot be watched ({error.strerror}); raise the worker's "
            "fs.inotify.max_user_watches and fs.inotify.max_user_instances"
        ) from error
