"""Autoconf configures, and automake's harness reports each test."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from stackqual.domain.builds import COMPILER_CACHES
from stackqual.services.starters import make
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter, lacking
from stackqual.services.starters.switches import wanted_value

NAMES = ("configure.ac", "configure.in")
_BOOTSTRAPS = ("autogen.sh", "bootstrap", "bootstrap.sh", "buildconf", "buildconf.sh")
_HAS_TESTS = re.compile(r"^\s*(?:TESTS\s*\+?=|check-local\s*:)", re.MULTILINE)
_OPTION = re.compile(r"\bAC_ARG_(ENABLE|WITH)\(\s*\[?([\w-]+)")
# It builds check_PROGRAMS and runs nothing. TESTS= would not do: check_PROGRAMS is often $(TESTS).
_BUILD_TESTS = "make -j $(nproc) check AM_MAKEFLAGS='-o check-TESTS -o check-local'"


def starters(project: Project, folder: str) -> Iterator[Starter]:
    files = project.under(folder)
    automake = "\n".join(project.text(file) for file in files if file.suffix == ".am")
    autoconf = "\n".join(project.text(file) for file in files if file.name in NAMES)
    switches = [
        f" --{verb.lower()}-{option.replace('_', '-')}"
        for verb, option in dict.fromkeys(_OPTION.findall(autoconf))
        if wanted_value(option)
    ]
    if automake:
        goals = "check" if _HAS_TESTS.search(automake) else ""
    else:
        goals = make.test_goals(make.targets(project, PurePosixPath(folder, "Makefile.in")))
    steps = [_bootstrap(project, folder), f"./configure{''.join(switches)}", "make -j $(nproc)"]
    warnings = lacking("autoreconf", "make")
    if not goals:
        warnings.append("make check runs no tests, so PASS says only that it builds.")
    yield Starter(
        tool="autotools",
        gate="make-check" if goals else "make-build",
        folder=folder,
        run=f"make -k {goals or 'all'}",
        does=f"no test of make {goals} gets worse" if goals else "it builds",
        build=Recipe(
            [*steps, *[_BUILD_TESTS] * bool(automake and goals)],
            fingerprints=["cc --version", "autoconf --version"],
            caches=COMPILER_CACHES,
        ),
        has_tests=bool(goals),
        warnings=warnings,
    )


def _bootstrap(project: Project, folder: str) -> str:
    """Even a committed ``configure`` is made again, since a pull may change only its sources."""
    for name in _BOOTSTRAPS:
        if project.has(PurePosixPath(folder, name)):
            return f"NOCONFIGURE=1 {make.script(project, folder, name)}"
    return "autoreconf -fi"
