"""A scratch folder that one task after another uses."""

import os
import stat
from pathlib import Path

from stackqual.gates.links import make_folder
from stackqual_workers import folders

_STEPS = ("input", "output", "tmp")


class Station:
    """Making and removing folders for each item would cost more than all the rest of its run.

    Reuse is safe because no process outlives its command.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._mode = folder.stat().st_mode
        self._tmp, self._has_tmp = f"{folder}/tmp", False

    def tmp(self) -> str:
        """An empty folder that no other task sees."""
        if not self._has_tmp:
            make_folder(self._tmp)
            self._has_tmp = True
        return self._tmp

    def clear(self) -> bool:
        """Leave only empty folders and an empty log. False if the folder is of no further use."""
        self._has_tmp = False
        try:
            if os.lstat(self.folder).st_mode == self._mode:
                self._empty(str(self.folder), top=True)
                return True
        except (OSError, RecursionError):
            pass
        folders.remove(self.folder)
        return False

    def _empty(self, folder: str, *, top: bool) -> None:
        for name in os.listdir(folder):
            status = os.lstat(path := f"{folder}/{name}")
            if top and name in _STEPS and status.st_mode == self._mode:
                self._empty(path, top=False)
                self._has_tmp |= name == "tmp"
            elif stat.S_ISDIR(status.st_mode):
                os.chmod(path, 0o700)
                self._empty(path, top=False)
                os.rmdir(path)
            elif not (top and name == "0.log" and _is_blank(status)):
                os.unlink(path)


def _is_blank(status: os.stat_result) -> bool:
    return (status.st_mode, status.st_size, status.st_nlink) == (stat.S_IFREG | 0o644, 0, 1)
