"""Copies of built trees that go on working once the work trees have been reused.

A build writes its own path into RUNPATHs and scripts, and only a path of the same length can be
put in its place. So each copy is reached through a link of that length in the home folder. A tree
that was built in the sandbox holds only the sandbox's path, at which its copy is mounted instead.
"""

import os
import secrets
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from stackqual_workers import folders
from stackqual_workers.artifacts import repoint

COPY_LIMIT = 4 << 30


@dataclass(frozen=True)
class KeptTree:
    name: str
    path: Path
    """What commands are given in place of the work tree."""
    stamp: Path | None = None
    """If the tree was too large to copy, the file that changes when its work tree is reused."""


class KeptTrees:
    def __init__(self, folder: Path, home: Path) -> None:
        self.folder, self._links = folder, home / "kept"
        self._kept: dict[str, KeptTree] = {}
        self._links.mkdir(exist_ok=True)
        for link in self._links.iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)

    def new_link(self, length: int = 0) -> Path:
        """A path that a shell needs quoted only if it does the home folder."""
        room = max(12, length - len(os.fsencode(self._links)) - 1)
        return self._links / secrets.token_hex(6).ljust(room, "_")

    def keep(self, name: str, tree: Path) -> KeptTree:
        """Call it while the tree is held, and before a command has changed it."""
        if name not in self._kept or self._kept[name].stamp:
            self.folder.mkdir(exist_ok=True)
            self._kept[name] = self._copy(name, tree)
        return self._kept[name]

    def _copy(self, name: str, tree: Path) -> KeptTree:
        entries = folders.snapshot(tree)
        size = sum(entry[1] for entry in entries.values() if stat.S_ISREG(entry[0]))
        room = min(COPY_LIMIT, shutil.disk_usage(self.folder).free // 2)
        if size > room and (stamp := tree.parent / "contents.json").exists():
            return KeptTree(name, tree, stamp)
        copy, link = self.folder / name, self.new_link(len(os.fsencode(tree)))
        copy.mkdir()
        link.symlink_to(copy)
        for path, (mode, *_) in entries.items():
            source, target = tree / path, copy / path
            if stat.S_ISDIR(mode):
                target.mkdir()
            elif stat.S_ISLNK(mode):
                target.symlink_to(os.readlink(source).replace(str(tree), str(link)))
            elif stat.S_ISREG(mode):
                shutil.copyfile(source, target)
                repoint(target, os.fsencode(tree), os.fsencode(link))
                _copy_status(source, target)  # With new times, make would build it all again.
        return KeptTree(name, link)


def copy_plain(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    _copy_status(source, target)


def _copy_status(source: str | Path, target: str | Path) -> None:
    """Never the set-user-id bit: the copy may lie where other users can run it."""
    status = os.stat(source)
    os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
