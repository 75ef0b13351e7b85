"""One of CMake, Meson and autotools for each folder, since they would build the same sources."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from stackqual.domain.errors import StackqualError
from stackqual.services.starters import autotools, cmake, meson
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter

_SOURCES = {".c", ".cc", ".cpp", ".cxx"}


@dataclass(frozen=True)
class _System:
    name: str
    program: str
    marks: Sequence[str]
    scripts: str
    """The pattern of the names of its files."""
    starters: Callable[[Project, str], Iterator[Starter]]


_SYSTEMS = (
    _System("cmake", "cmake", ["CMakeLists.txt"], cmake.SCRIPT.pattern, cmake.starters),
    _System("meson", "meson", ["meson.build"], r"meson\.build", meson.starters),
    _System("autotools", "autoreconf", autotools.NAMES, r".*\.am", autotools.starters),
)


def starters(project: Project, preferred: str | None) -> Iterator[Starter]:
    folders = project.folders_with(*(mark for system in _SYSTEMS for mark in system.marks))
    if preferred and not any(s.name == preferred for f in folders for s in _found(project, f)):
        raise StackqualError(f"{project.top} has no build for {preferred}; leave out --tool.")
    for folder in folders:
        offers = [
            (system, [*system.starters(project, folder)]) for system in _found(project, folder)
        ]
        best, (first, *rest) = max(
            offers, key=lambda offer: (offer[0].name == preferred, *_merit(project, *offer))
        )
        left_out = [
            f"The {other[0].tool} build is left out. To use it in place of {first.tool}: "
            f"stackqual init --force --tool {system.name}"
            for system, other in offers
            if system is not best
        ]
        yield replace(first, warnings=[*first.warnings, *left_out])
        yield from rest


def _found(project: Project, folder: str) -> list[_System]:
    names = {file.name for file in project.under(folder) if str(file.parent) == (folder or ".")}
    return [system for system in _SYSTEMS if names.intersection(system.marks)]


def _merit(project: Project, system: _System, offer: list[Starter]) -> tuple[bool, bool, int]:
    """A project's second build system often lags behind, and lists only some of the tests."""
    files = project.under(offer[0].folder)
    text = "\n".join(project.text(f) for f in files if re.fullmatch(system.scripts, f.name))
    tests = {
        file.stem
        for file in files
        if file.suffix in _SOURCES and re.search(r"test|^t/", str(file), re.IGNORECASE)
    }
    listed = tests if "GLOB" in text else tests.intersection(re.findall(r"[\w-]+", text))
    return offer[0].has_tests, bool(shutil.which(system.program)), len(listed)
