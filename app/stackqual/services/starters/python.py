"""pytest, from the user's environment, on the pull's code and on no installed copy of it."""

import re
import shutil
from collections.abc import Iterator

from stackqual.services.starters.package import SETTINGS, TEST_FILE, VERSIONS, Package
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter

_TEST = re.compile(r"\bdef test")
_CONFIGURED = re.compile(r"^\[(?:tool[.:])?pytest\b", re.MULTILINE)
_STOPS_EARLY = re.compile(r"""--maxfail|--exitfirst|addopts.*[\s"']-x""")


def starters(project: Project) -> list[Starter]:
    return [*_starters(project, project.folders_with(*SETTINGS))] or [*_starters(project, [""])]


def _starters(project: Project, folders: list[str]) -> Iterator[Starter]:
    for folder in folders:
        package = Package(project, folder)
        if not _has_tests(project, folder, package):
            continue
        runner, warnings = _runner(package)
        is_module = runner != "pytest"
        build = package.build if is_module and package.needs_building else None
        guarded = _guarded(package) if is_module and package.is_installable else []
        words = [
            *([package.activation, "&&"] if build else []),
            package.import_path,
            'python3 -c "$PYTEST"' if guarded else runner,
            *(["--maxfail=0"] if _STOPS_EARLY.search(package.settings) else []),
            *(["--color=no"] if "--color" in package.settings else []),
            "--junitxml={output}",
        ]
        fingerprint = VERSIONS if is_module else "pytest --version"
        yield Starter(
            tool="pytest",
            gate="pytest",
            folder=folder,
            run=" ".join(words),
            does="no pytest test gets worse",
            build=build,
            more={
                "guarded": guarded,
                "own": package.own_names,
                "fingerprint": None if build else fingerprint,
                "drives": package.drives if build else None,
            },
            warnings=warnings,
        )


def _has_tests(project: Project, folder: str, package: Package) -> bool:
    """Settings alone may be left from a template, and then pytest would find nothing to run."""
    is_configured = _CONFIGURED.search(package.settings)
    # A C++ project's copy of GoogleTest has tests in Python.
    own = project.under(folder) if package.settings else project.written_under(folder)
    sources = (file for file in own if file.suffix == ".py")
    files = (file for file in sources if is_configured or TEST_FILE.fullmatch(file.name))
    has_doctests = is_configured and "doctest" in package.settings
    return bool(has_doctests) or any(_TEST.search(project.text(file)) for file in files)


def _guarded(package: Package) -> list[str]:
    """A package that is one extension module has no Python file to tell its name."""
    named = [name.replace("-", "_") for name in package.own_names]
    return sorted(package.modules) or named


def _runner(package: Package) -> tuple[str, list[str]]:
    usual, python = "python3 -m pytest", package.python
    if python.warnings or python.has_module("pytest"):
        return usual, python.warnings
    if shutil.which("pytest") and not (python.environments or package.needs_building):
        return "pytest", []
    return usual, ["The python3 on PATH has no pytest; install it, or activate an environment."]
