"""A project's files, and the starters that ``init`` makes from them.

A starter is what one tool adds to the first policy: a gate, and perhaps some steps of the build.
"""

import json
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.git.clone import work_tree_at

_FOREIGN_FOLDER_MARKERS = {".git", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG"}
"""A folder that contains one of these is a submodule, an environment or a build folder."""
_SKIPPED_FOLDERS = {
    *("3rdparty", "deps", "extern", "external", "node_modules", "third_party", "vendor"),
    *("subprojects", "doc", "docs", "example", "examples", "fuzz"),
}
_LICENCE = re.compile(r"LICEN[CS]E|COPYING")
_MAX_READ = 1 << 20


class Project:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise NotFoundError(f"{path} is not a folder.")
        self.work_tree = work_tree_at(path)
        self.top = self.work_tree.top if self.work_tree else path.resolve()
        self.files = sorted(self._walk(self.work_tree.ignored() if self.work_tree else set()))
        """The project's files, committed or not, without ignored files and skipped folders."""

    def has(self, path: str | PurePosixPath) -> bool:
        return PurePosixPath(path) in self.files

    def folders_with(self, *names: str) -> list[str]:
        """The folders that contain one of these files: the top (``""``), or else its subfolders."""
        found = {file.parts[:-1] for file in self.files if file.name in names}
        return [""] if () in found else sorted(parts[0] for parts in found if len(parts) == 1)

    def under(self, folder: str) -> list[PurePosixPath]:
        return [file for file in self.files if file.is_relative_to(folder)]

    def own_files_under(self, folder: str) -> list[PurePosixPath]:
        """The files under a folder, except vendored libraries, which have a licence file."""
        files, depth = self.under(folder), len(PurePosixPath(folder).parts)
        copied = {f.parent for f in files if len(f.parts) > depth + 2 and _LICENCE.match(f.name)}
        return [file for file in files if copied.isdisjoint(file.parents)]

    def build_folder(self, folder: str) -> PurePosixPath:
        """A name for the build folder that the project's sources do not use."""
        is_taken = self.under(str(PurePosixPath(folder, "build")))
        return PurePosixPath("_build" if is_taken else "build")

    def text(self, path: str | PurePosixPath) -> str:
        with open(self.top / path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_READ)

    def table(self, path: PurePosixPath) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError as error:
            raise StackqualError(f"{self.top / path} is not valid TOML: {error}.") from error

    def _walk(self, ignored: set[str]) -> Iterator[PurePosixPath]:
        for place, folders, names in os.walk(self.top):
            here = PurePosixPath(place).relative_to(self.top)
            if here.parts and _FOREIGN_FOLDER_MARKERS & {*folders, *names}:
                folders.clear()
                continue
            folders[:] = [
                name
                for name in folders
                if name.isprintable()
                and not (name[0] == "." or name in _SKIPPED_FOLDERS or str(here / name) in ignored)
            ]
            for name in names:
                if str(here / name) not in ignored and os.path.isfile(f"{place}/{name}"):
                    yield here / name


@dataclass(frozen=True)
class BuildSteps:
    """One tool's part of the build. Its commands run in the starter's folder."""

    steps: Sequence[str]
    fingerprints: Sequence[str] = ()
    """Commands that print the versions of the programs that the steps run."""
    network: bool = False
    caches: Sequence[str] = ()
    scratch: Sequence[str] = ()
    scripts: Sequence[str] = ()
    """The names of the templates that define the environment variables that the steps use."""
    own_packages: Sequence[str] = ()

    @property
    def compiles(self) -> bool:
        """Whether these steps compile the C and C++ files in their folder."""
        return "ccache" in self.caches


@dataclass(frozen=True)
class Starter:
    tool: str
    gate: str
    """The name of the gate, which is also the name of its template."""
    folder: str
    run: str
    passes_if: str
    """Completes the sentence "A change passes if"."""
    build: BuildSteps | None = None
    has_tests: bool = True
    template_values: Mapping[str, object] = field(default_factory=dict)
    """Further values that the gate's template uses."""
    warnings: Sequence[str] = ()
    label: str = ""
    """Another name for the gate, if a different starter already uses the usual one."""

    @property
    def name(self) -> str:
        name = f"{self.label or self.gate}-{self.folder}"
        return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")

    @property
    def command(self) -> str:
        return self.from_top([self.run])[0]

    def from_top(self, steps: Sequence[str]) -> list[str]:
        """The steps, changed so that they can run from the top of the repository."""
        change = f"cd {shlex.quote(f'./{self.folder}')}"
        return [f"({change} && {step})" if self.folder else step for step in steps]


def missing_program_warnings(*programs: str) -> list[str]:
    return [f"{name} is not on PATH; install it." for name in programs if not shutil.which(name)]


def to_toml(value: object) -> str:
    """Write a value as TOML.

    JSON's strings and lists are valid TOML, but a literal string is used where it avoids escapes.
    """
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        if "\n" in value and "'''" not in value:
            return f"'''\n{value}'''"
        if '"' in value and "'" not in value:
            return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
