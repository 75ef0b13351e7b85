"""A Makefile builds, and its ``test`` or ``check`` has only an exit status to give."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter, inside, lacking

_NAMES = ("GNUmakefile", "makefile", "Makefile")
_RULE = re.compile(r"^([^\s#:=][^#:=\n]*)::?(?![:=])", re.MULTILINE)
_INCLUDE = re.compile(r"^-?include +([^#\n]+)", re.MULTILINE)
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".f", ".f90", ".s"}


def makefile(project: Project, folder: str) -> PurePosixPath | None:
    return next(filter(project.has, (PurePosixPath(folder, name) for name in _NAMES)), None)


def starters(project: Project, others: Sequence[Starter]) -> Iterator[Starter]:
    for folder in project.folders_with(*_NAMES):
        built = [other.folder for other in others if other.tool == "CMake"]
        compiles = any(
            file.suffix.lower() in _COMPILED and not any(map(file.is_relative_to, built))
            for file in project.under(folder)
        )
        # With nothing of its own to compile it is a list of chores, and the first may be a release.
        if others and not compiles:
            continue
        targets = _targets(project, folder)
        tests = " ".join([n for n in ("test", "check") if n in targets] or targets & {"tests"})
        goal = next((f" {name}" for name in ("all", "build") if name in targets), "")
        warnings = lacking("make")
        if not tests:
            warnings.append(
                "The Makefile has no test or check target, so PASS says only that it builds."
            )
        yield Starter(
            tool="Make",
            gate="make-test" if tests else "make-build",
            folder=folder,
            run=inside(folder, f"make -B {tests}" if tests else f"make{goal}"),
            does=f"make {tests} exits 0" if tests else "it builds",
            build=inside(folder, f"make -B{goal}"),
            compiler="cc --version" if compiles and not lacking("cc") else "",
            warnings=warnings,
        )


def _targets(project: Project, folder: str) -> set[str]:
    """From the text, since even ``make --dry-run`` runs commands."""
    path = makefile(project, folder)
    assert path is not None
    text = project.text(path)
    included = [PurePosixPath(folder, n) for line in _INCLUDE.findall(text) for n in line.split()]
    text = "\n".join([text, *map(project.text, filter(project.has, included))])
    return {name for names in _RULE.findall(text) for name in names.split()}
