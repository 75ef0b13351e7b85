"""lit's suites: those that CMake configures, and those that run from the sources."""

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from glob import glob
from pathlib import Path, PurePosixPath

from stackqual.services.starters.package import Package
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter

_CONFIGURATIONS = ("lit.cfg", "lit.cfg.py")
_TO_CONFIGURE = ("lit.site.cfg.in", "lit.site.cfg.py.in", "lit.cfg.in", "lit.cfg.py.in")
_DOES = "no lit test gets worse"


def configured(
    project: Project, folder: str, out: PurePosixPath, build: Recipe, warnings: Sequence[str]
) -> Iterator[Starter]:
    if suites := _outermost(project, folder, _TO_CONFIGURE):
        run, lacks = _command(out / suite for suite in suites)
        yield Starter("CMake", "lit", folder, run, _DOES, build, warnings=[*warnings, *lacks])


def starters(project: Project) -> Iterator[Starter]:
    built = _outermost(project, "", _TO_CONFIGURE)
    suites = [
        suite
        for suite in _outermost(project, "", _CONFIGURATIONS)
        if not any(map(suite.is_relative_to, built))
    ]
    if not suites:
        return
    run, warnings = _command(suites)
    if not (package := Package(project, "")).is_installable:
        yield Starter("lit", "lit", "", run, _DOES, warnings=warnings)
        return
    # lit keeps PYTHONPATH from its tests, so only an environment leads them to the pull's code.
    run, warnings = f"{package.activation} && {run}", [*warnings, *package.python.warnings]
    more = {"own": package.own_names}
    yield Starter("lit", "lit", "", run, _DOES, package.build, more=more, warnings=warnings)


def _outermost(project: Project, folder: str, names: Sequence[str]) -> list[PurePosixPath]:
    """lit finds a suite inside another by itself. Those in ``Inputs`` are test data."""
    found = {
        file.parent.relative_to(folder)
        for file in project.under(folder)
        if file.name in names and "Inputs" not in file.parts
    }
    return sorted(suite for suite in found if found.isdisjoint(suite.parents))


def _command(suites: Iterable[PurePosixPath]) -> tuple[str, list[str]]:
    arguments = f"-v -o {{output}} {shlex.join(map(str, suites))}"
    if name := next(filter(shutil.which, ("lit", "llvm-lit")), None):
        return f"{name} {arguments}", []
    # Debian keeps lit and FileCheck off PATH.
    if found := glob("/usr/lib/llvm-[0-9]*/bin/lit"):
        newest = max(found, key=lambda path: int(re.findall(r"\d+", path)[0]))
        return f'PATH="$PATH:{Path(newest).parent}" {newest} {arguments}', []
    return f"lit {arguments}", ["lit is not on PATH; install it, as with: pip install lit"]
