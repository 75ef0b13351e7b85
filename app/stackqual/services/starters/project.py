"""The files from which a project is recognised."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.git.work_tree import work_tree_at

_MADE_BY_TOOLS = {".git", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG"}
"""A folder that holds one of these is a submodule, an environment or a build."""
_ASIDE = {
    *("3rdparty", "deps", "extern", "external", "node_modules", "third_party", "vendor"),
    *("subprojects", "doc", "docs", "example", "examples", "fuzz"),
}
_LICENCE = re.compile(r"LICEN[CS]E|COPYING")
_MOST_READ = 1 << 20


class Project:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise NotFoundError(f"{path} is not a folder.")
        self.work_tree = work_tree_at(path)
        self.top = self.work_tree.top if self.work_tree else path.resolve()
        self.files = sorted(self._own_files(self.work_tree.ignored() if self.work_tree else set()))
        """Those of its own, whether committed yet or not."""

    def has(self, path: str | PurePosixPath) -> bool:
        return PurePosixPath(path) in self.files

    def folders_with(self, *names: str) -> list[str]:
        """The top, which is ``""``, or else the folders just below it."""
        found = {file.parts[:-1] for file in self.files if file.name in names}
        return [""] if () in found else sorted(parts[0] for parts in found if len(parts) == 1)

    def under(self, folder: str) -> list[PurePosixPath]:
        return [file for file in self.files if file.is_relative_to(folder)]

    def written_under(self, folder: str) -> list[PurePosixPath]:
        """Without the files of a library that is copied in, which brings its own licence."""
        files, depth = self.under(folder), len(PurePosixPath(folder).parts)
        copied = {f.parent for f in files if len(f.parts) > depth + 2 and _LICENCE.match(f.name)}
        return [file for file in files if copied.isdisjoint(file.parents)]

    def build_folder(self, folder: str) -> PurePosixPath:
        """Where a build can go without mixing with the sources."""
        is_taken = self.under(str(PurePosixPath(folder, "build")))
        return PurePosixPath("_build" if is_taken else "build")

    def text(self, path: str | PurePosixPath) -> str:
        with open(self.top / path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MOST_READ)

    def table(self, path: PurePosixPath) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError as error:
            raise StackqualError(f"{self.top / path} is not valid TOML: {error}.") from error

    def _own_files(self, ignored: set[str]) -> Iterator[PurePosixPath]:
        for place, folders, names in os.walk(self.top):
            here = PurePosixPath(place).relative_to(self.top)
            if here.parts and _MADE_BY_TOOLS & {*folders, *names}:
                folders.clear()
                continue
            folders[:] = [
                name
                for name in folders
                if name.isprintable()
                and not (name[0] == "." or name in _ASIDE or str(here / name) in ignored)
            ]
            for name in names:
                if str(here / name) not in ignored and os.path.isfile(f"{place}/{name}"):
                    yield here / name
