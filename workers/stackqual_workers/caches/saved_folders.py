"""Saves folders to a store and restores them, copying only the files that have changed."""

import json
import logging
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stackqual.core.builds import Checkout
from stackqual.core.records import digest
from stackqual.db.blobs import digest_of
from stackqual.db.saved_folders import Entry, FolderState, Listing, SavedFolders, incremental_builds
from stackqual.gates.files import copy_with_digest, make_folder
from stackqual_workers import folders
from stackqual_workers.machine import Machine

log = logging.getLogger(__name__)
_Known = dict[str, tuple[list[int], Entry]]
"""Maps each path to its snapshot entry, and to its content for as long as that entry matches."""
_BUILDS_PER_WORK_TREE = 4


@dataclass(frozen=True)
class WorkingCopy:
    """A folder on disk, with a ``record`` of its contents so that unchanged files are not read.

    No command may be running in the folder, and the caller must hold the store's ``in_use``.
    """

    store: SavedFolders
    folder: Path
    record: Path
    without: str | None = None

    def recorded(self) -> Listing | None:
        """Returns what the folder contained when it was last read or restored."""
        known = self._known()
        return None if known is None else {path: entry for path, (_, entry) in known.items()}

    def read(self) -> Listing:
        """Lists the folder's regular files, links and subfolders, and updates the record."""
        known, now = self._known() or {}, _Known()
        for path, status in self._current_files().items():
            if path in known and known[path][0] == status:
                now[path] = known[path]
            elif folders.is_folder_entry(status):
                now[path] = status, Entry(status[0])
            elif folders.is_plain_entry(status):
                file = self.folder / path
                content = os.readlink(file) if stat.S_ISLNK(status[0]) else digest_of(file)
                now[path] = status, Entry(status[0] & ~0o7000, status[2], content)
        folders.save(self.record, now)
        return {path: entry for path, (_, entry) in now.items()}

    def store_contents(self, files: Listing) -> None:
        for path, entry in files.items():
            if stat.S_ISREG(entry.mode) and not (to := self.store.content(entry.content)).exists():
                with self.store.draft(to) as draft:
                    shutil.copyfile(self.folder / path, draft)

    def restore(self, files: Listing) -> bool:
        """Makes the folder contain exactly these files. It returns False if the store lacks one."""
        known, current = self._known() or {}, self._current_files()
        unchanged = {
            path: status
            for path, status in current.items()
            if path in files
            and (
                stat.S_ISDIR(files[path].mode)
                if folders.is_folder_entry(status)
                else path in known
                and known[path][0] == status
                and _same_content(known[path][1], files[path])
            )
        }
        folders.prune(self.folder, current, unchanged)
        for path, entry in sorted(files.items()):
            if path not in unchanged and not self._create(self.folder / path, entry):
                return False
            has_right_time = path in unchanged and unchanged[path][2:3] == [entry.modified]
            if not (has_right_time or stat.S_ISDIR(entry.mode)):
                times = entry.modified, entry.modified
                os.utime(self.folder / path, ns=times, follow_symlinks=False)
        now = folders.snapshot(self.folder, without=self.without)
        folders.save(self.record, {path: (now[path], entry) for path, entry in files.items()})
        return True

    def _create(self, path: Path, entry: Entry) -> bool:
        if stat.S_ISDIR(entry.mode):
            path.mkdir()
        elif stat.S_ISLNK(entry.mode):
            path.symlink_to(entry.content)
        else:
            content = self.store.content(entry.content)
            if not content.exists() or copy_with_digest(content, path) != entry.content:
                content.unlink(missing_ok=True)  # A power cut may have truncated the stored file.
                return False
            path.chmod(stat.S_IMODE(entry.mode))
        return True

    def _current_files(self) -> folders.Snapshot:
        make_folder(self.folder)
        try:
            return folders.snapshot(self.folder, without=self.without)
        except OSError:  # A command has made it unreadable.
            folders.remove(self.folder)
            self.folder.mkdir()
            raise

    def _known(self) -> _Known | None:
        try:
            known = json.loads(self.record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return {path: (status, Entry(*entry)) for path, (status, entry) in known.items()}


class SavedBuilds:
    """The built trees that incremental builds in one work tree can start from."""

    def __init__(self, tree: Path, machine: Machine) -> None:
        self._store = incremental_builds(machine.settings, tree.parent.parent.name)
        self._copy = WorkingCopy(self._store, tree, tree.with_name("saved.json"), without=".git")
        self._max_builds = _BUILDS_PER_WORK_TREE * machine.settings.work_trees
        # Build systems record absolute paths, which only the sandbox makes the same in each tree.
        self._fixed_path = None if machine.confinement.sandboxed else str(tree)

    def has(self, checkout: Checkout) -> bool:
        return self._store.has(self._key(checkout))

    def save(self, checkout: Checkout) -> None:
        try:
            with self._store.in_use():
                self._copy.store_contents(files := self._copy.read())
                self._store.write(self._key(checkout), FolderState(files))
        except OSError as error:
            log.warning("An incremental build could not be saved: %s", error)
        # The target's build serves the most builds, so it is marked last and evicted last.
        for one in checkout.chain:
            self._store.mark_used(self._key(one))
        self._store.limit(states=self._max_builds)

    def load(self, checkout: Checkout) -> bool:
        with suppress(OSError), self._store.in_use():
            self._store.mark_used(key := self._key(checkout))
            state = self._store.read(key)
            return state is not None and self._copy.restore(state.files)
        return False

    def _key(self, checkout: Checkout) -> str:
        return digest(checkout.build_key, self._fixed_path)


def merged(lower: Listing, upper: Listing) -> Listing:
    """Lays ``upper`` over ``lower``.

    Paths below a file or a link are dropped, since restoring them would write outside the folder.
    """
    files: Listing = {}
    for path, entry in sorted((lower | upper).items()):
        parent = path.rpartition("/")[0]
        if not parent or (parent in files and stat.S_ISDIR(files[parent].mode)):
            files[path] = entry
    return files


def added(lower: Listing, files: Listing) -> Listing:
    """Returns the files that are new or different from ``lower``, with their parent folders."""
    own: Listing = {}
    for path, entry in files.items():
        if path not in lower or not _same_content(lower[path], entry):
            step = path
            while step and step not in own:
                own[step] = files[step]
                step = step.rpartition("/")[0]
    return own


def _same_content(one: Entry, other: Entry) -> bool:
    return (one.mode, one.content) == (other.mode, other.content)
