"""A folder that is saved to a store and restored from it, at the cost of what has changed."""

import json
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from stackqual.gates.files import copy_with_digest
from stackqual.gates.links import make_folder
from stackqual.store.blobs import digest_of
from stackqual.store.saved_folders import Entry, Listing, SavedFolders
from stackqual_workers import folders

_Known = dict[str, tuple[list[int], Entry]]
"""What each file holds for as long as it has that size and those times."""


@dataclass(frozen=True)
class WorkingCopy:
    """No command may be running in the folder, and the store must be ``in_use``."""

    store: SavedFolders
    folder: Path
    record: Path
    without: str | None = None

    def recorded(self) -> Listing | None:
        """What the folder held when it was last read or restored."""
        known = self._known()
        return None if known is None else {path: entry for path, (_, entry) in known.items()}

    def read(self) -> Listing:
        """Its plain files, links and folders."""
        known, now = self._known() or {}, _Known()
        for path, status in self._present().items():
            if path in known and known[path][0] == status:
                now[path] = known[path]
            elif folders.is_folder(status):
                now[path] = status, Entry(status[0])
            elif folders.is_plain(status):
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
        """Make the folder hold these files and no other. False if the store has lost one."""
        known, present = self._known() or {}, self._present()
        keep = {
            path: status
            for path, status in present.items()
            if path in files
            and (
                stat.S_ISDIR(files[path].mode)
                if folders.is_folder(status)
                else path in known
                and known[path][0] == status
                and same(known[path][1], files[path])
            )
        }
        folders.prune(self.folder, present, keep)
        for path, entry in sorted(files.items()):
            if path not in keep and not self._create(self.folder / path, entry):
                return False
            is_timed = path in keep and keep[path][2:3] == [entry.modified]
            if not (is_timed or stat.S_ISDIR(entry.mode)):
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
                content.unlink(missing_ok=True)  # A power cut may have left it short.
                return False
            path.chmod(stat.S_IMODE(entry.mode))
        return True

    def _present(self) -> folders.Snapshot:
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


def same(one: Entry, other: Entry) -> bool:
    """Apart from their times."""
    return (one.mode, one.content) == (other.mode, other.content)


def merged(lower: Listing, upper: Listing) -> Listing:
    """Without what lies under a file or a link, through which a restore would write elsewhere."""
    files: Listing = {}
    for path, entry in sorted((lower | upper).items()):
        parent = path.rpartition("/")[0]
        if not parent or (parent in files and stat.S_ISDIR(files[parent].mode)):
            files[path] = entry
    return files


def added(lower: Listing, files: Listing) -> Listing:
    """The files that ``lower`` lacks or has otherwise, and the folders that lead to them."""
    own: Listing = {}
    for path, entry in files.items():
        if path not in lower or not same(lower[path], entry):
            step = path
            while step and step not in own:
                own[step] = files[step]
                step = step.rpartition("/")[0]
    return own
