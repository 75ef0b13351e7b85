"""A Makefile builds, and its ``test`` or ``check`` prints results or has an exit status."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from stackqual.domain.builds import COMPILER_CACHES
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter, lacking

_NAMES = ("GNUmakefile", "makefile", "Makefile")
_RULE = re.compile(r"^([^\s#:=][^#:=\n]*)::?(?![:=])([^#;\n]*)", re.MULTILINE)
_INCLUDE = re.compile(r"^-?include +([^#\n]+)", re.MULTILINE)
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".f", ".f90", ".s"}


def makefile(project: Project, folder: str) -> PurePosixPath | None:
    return next(filter(project.has, (PurePosixPath(folder, name) for name in _NAMES)), None)


def starters(project: Project, others: Sequence[Starter]) -> Iterator[Starter]:
    for folder in project.folders_with(*_NAMES):
        path = makefile(project, folder)
        assert path is not None
        names = targets(project, path)
        tests = test_goals(names) or _goals_below(project, folder)
        built = [
            other.folder
            for other in others
            if other.build and other.build.compiles and (other.has_tests or not tests)
        ]
        compiles = any(
            file.suffix.lower() in _COMPILED and not any(map(file.is_relative_to, built))
            for file in project.under(folder)
        )
        # With nothing of its own to compile it is a list of chores, and the first may be a release.
        if others and not compiles:
            continue
        goal = next((f" {name}" for name in ("all", "build") if name in names), "")
        warnings = lacking("make")
        if not tests:
            warnings.append(
                "The Makefile has no test or check target, so PASS says only that it builds."
            )
        yield Starter(
            tool="Make",
            gate="make-test" if tests else "make-build",
            folder=folder,
            run=f"{_outdate(names)}make -k {tests}" if tests else f"make{goal}",
            does=f"no test of make {tests} gets worse" if tests else "it builds",
            build=Recipe(
                [*_configure(project, folder), f"make -B{goal}{_without_tests(names)}"],
                fingerprints=["cc --version"] if compiles and not lacking("cc") else [],
                caches=COMPILER_CACHES if compiles else (),
            ),
            has_tests=bool(tests),
            warnings=warnings,
        )


def targets(project: Project, path: PurePosixPath) -> dict[str, set[str]]:
    """Each with its prerequisites. From the text, since even ``make --dry-run`` runs commands."""
    text = project.text(path) if project.has(path) else ""
    included = [path.parent / name for line in _INCLUDE.findall(text) for name in line.split()]
    text = "\n".join([text, *map(project.text, filter(project.has, included))])
    found: dict[str, set[str]] = {}
    for names, prerequisites in _RULE.findall(text.replace("\\\n", " ")):
        for name in names.split():
            found.setdefault(name, set()).update(prerequisites.split())
    return found


def test_goals(names: Collection[str]) -> str:
    return " ".join([name for name in ("test", "check") if name in names] or {"tests"} & {*names})


def _outdate(names: Collection[str]) -> str:
    """Keeps a folder named ``test`` from making that target look up to date.

    ``make -B`` would also make the committed expected outputs again, from the code under test.
    """
    goals = test_goals(names)
    return f"touch -c -t 200001010000 {goals} && " if goals else ""


def _goals_below(project: Project, folder: str) -> str:
    """The tests may have a Makefile of their own, which the top one never calls."""
    for name in ("test", "tests", "t"):
        path = makefile(project, str(PurePosixPath(folder, name)))
        if path and (goals := test_goals(targets(project, path))):
            return f"-C {name} {goals}"
    return ""


def _configure(project: Project, folder: str) -> list[str]:
    """One that is written by hand, which makes a file that the Makefile includes."""
    return [script(project, folder, "configure")] * project.has(PurePosixPath(folder, "configure"))


def script(project: Project, folder: str, name: str) -> str:
    """The command that runs a committed shell script."""
    return f"./{name}" if os.access(project.top / folder / name, os.X_OK) else f"sh {name}"


def _without_tests(rules: Mapping[str, set[str]]) -> str:
    """Where ``all`` runs the tests too, one that fails would look like a broken build."""
    needed = rules.get("all", set())
    return "".join(f" -o {goal}" for goal in test_goals(rules).split() if goal in needed)
