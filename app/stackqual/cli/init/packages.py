"""Starters for projects that are Python packages or Cargo crates.

pytest runs with the user's own ``python3`` and packages, but it must import the pull's code and
never an installed copy of the project.
"""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from stackqual.cli.init.project import BuildSteps, Project, Starter, missing_program_warnings
from stackqual.core.builds import COMPILER_CACHES

_SETTINGS_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
# No project commits a folder of this name, and pytest skips it because it is hidden.
_VENV = ".stackqual-venv"
_PRINT_VERSIONS = (
    "python3 -c 'import sys, importlib.metadata as m; "
    "print(sys.version, *sorted(d.name + d.version for d in m.distributions()))'"
)
_INSTALLABLE = re.compile(r"^\[(?:project|build-system|metadata|tool\.poetry)\]", re.MULTILINE)
_COMPILES = re.compile(
    r"ext[_-]modules|cffi_modules|[Cc]ython|mypyc|rust[_-]extensions|setuptools[_-]rust|maturin"
    r"|mesonpy|scikit[_-]build|skbuild"
)
_GENERATES = re.compile(
    r"setuptools[_-]scm|use_scm_version|hatch-vcs|hatch\.build\.\S*hooks|versioningit|cmdclass"
    r"|dynamic-versioning|entry[_-]points|^\[(?:project|tool\.poetry)\.(?:scripts|plugins)"
    r"|^scripts\b|backend-path|^\[tool\.(?:pdm\.version|poetry\.build)",
    re.MULTILINE,
)
_READS_METADATA = re.compile(r"importlib[._]metadata|from importlib import metadata|pkg_resources")
_PACKAGE_NAME = {
    "pyproject.toml": re.compile(
        r"""(?ms)^\[(?:project|tool\.poetry)\].*?^\s*name\s*=\s*["']([\w.-]+)"""
    ),
    "setup.cfg": re.compile(r"(?ms)^\[metadata\].*?^name\s*[=:]\s*([\w.-]+)"),
    "setup.py": re.compile(r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)"""),
}
_TOOL_OF_BACKEND = {"mesonpy": "Meson", "scikit_build_core": "CMake", "maturin": "Cargo"}
_UNDECLARED_REQUIREMENTS = {"setuptools": ["setuptools>=70.1"], "hatchling": ["editables"]}
_SOURCE_FOLDERS = {"src", "lib", "python"}
_NOT_SOURCES = {"test", "tests", "testing", "conftest", "setup", "noxfile"}


_TEST = re.compile(r"\bdef test")
_CONFIGURED = re.compile(r"^\[(?:tool[.:])?pytest\b", re.MULTILINE)
_STOPS_EARLY = re.compile(r"""--maxfail|--exitfirst|addopts.*[\s"']-x""")
# If the user's configuration shares a target folder, one side would run the other side's programs.
_CARGO_OPTIONS = "--workspace --target-dir target"

_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
_HAS_PACKAGES = """\
import sys
from importlib.metadata import version
from pip._vendor.packaging.requirements import Requirement
for wanted in map(Requirement, sys.argv[1:]):
    if not wanted.marker or wanted.marker.evaluate():
        assert wanted.specifier.contains(version(wanted.name), prereleases=True)
"""
_EDITABLES = """\
import json, os, pathlib, sys
from importlib.metadata import distributions
from urllib.parse import unquote, urlsplit
for one in distributions():
    origin = json.loads(one.read_text("direct_url.json") or "{}")
    is_editable = origin.get("dir_info", {}).get("editable")
    folder = unquote(urlsplit(origin["url"]).path) if is_editable else one.locate_file("")
    above = pathlib.Path(os.path.realpath(folder), "_").parents
    if pathlib.Path(sys.argv[1]) in above and pathlib.Path(sys.prefix).resolve() not in above:
        print(one.metadata["Name"])
"""


def pytest_starters(project: Project) -> list[Starter]:
    return [*_pytest_starters_in(project, project.folders_with(*_SETTINGS_FILES))] or [
        *_pytest_starters_in(project, [""])
    ]


def cargo_starters(project: Project) -> Iterator[Starter]:
    for folder in project.folders_with("Cargo.toml"):
        yield Starter(
            tool="Cargo",
            gate="cargo-test",
            folder=folder,
            run=f"cargo test {_CARGO_OPTIONS} --offline --no-fail-fast",
            passes_if="no Cargo test gets worse",
            # --all-targets would include benchmarks, which often need a nightly compiler.
            build=BuildSteps(
                [f"cargo test {_CARGO_OPTIONS} --no-run"],
                fingerprints=["rustc --version"],
                network=_fetches_crates(project, folder),
                caches=["cargo", "sccache"],
                scratch=["**/target/.*"],
            ),
            warnings=missing_program_warnings("cargo"),
        )


class Package:
    """A Python package: where its modules are, and how to build it if it needs a build."""

    def __init__(self, project: Project, folder: str) -> None:
        self._project, self._folder = project, folder
        self.python = _Interpreter(project.top / folder)
        settings = filter(project.has, (PurePosixPath(folder, name) for name in _SETTINGS_FILES))
        self.settings = "\n".join(map(project.text, settings))
        self.files = [file for file in project.under(folder) if file.suffix == ".py"]
        self.modules = _modules({file.relative_to(folder) for file in self.files})
        has_setup = project.has(PurePosixPath(folder, "setup.py"))
        self.is_installable = has_setup or bool(_INSTALLABLE.search(self.settings))

    @property
    def needs_building(self) -> bool:
        """Whether the tests need something built: an extension, version, script or metadata."""
        if not self.is_installable:
            return False
        found = _COMPILES.search(self.settings) or _GENERATES.search(self.settings)
        return bool(found) or any(map(_READS_METADATA.search, map(self._project.text, self.files)))

    @property
    def drives(self) -> str | None:
        """The tool that the build backend runs. That tool's files are not a separate project."""
        return _TOOL_OF_BACKEND.get(self._backend)

    @property
    def import_path(self) -> str:
        """The PYTHONPATH assignment that puts the pull's modules ahead of any installed copy."""
        roots = [*sorted({*self.modules.values()} - {PurePosixPath()}), PurePosixPath()]
        return "PYTHONPATH=" + ":".join(_in_tree(self._folder / root) for root in roots)

    @property
    def activation(self) -> str:
        return f". {_VENV}/bin/activate"

    @cached_property
    def own_names(self) -> list[str]:
        """The names under which any package of the repository is installed."""
        names = {
            found[1]
            for file in self._project.files
            if file.name in _PACKAGE_NAME
            and (found := _PACKAGE_NAME[file.name].search(self._project.text(file)))
        }
        names.update(self.python.installed_from(self._project.top))
        # A setup.py may compute its name, which is then most likely that of a module.
        return sorted(names or {name.partition(".")[0] for name in self.modules})

    @cached_property
    def build(self) -> BuildSteps:
        """Install the package into a new environment in the tree.

        That environment can also import the user's own packages.
        """
        pip = f"{_VENV}/bin/python -m pip install"
        link = f'{self.import_path} python3 -c "$ADD_PACKAGES" {_VENV}'
        has_tools = self._has_build_tools()
        install = f"{pip} --no-deps --no-build-isolation -e ."
        if has_tools:
            steps = [f"python3 -m venv --without-pip {_VENV}", link, install]
        elif self.drives == "Meson":
            # Meson's editable install runs the build tools at each import, so they must stay
            # installed.
            tools = f"{pip} {shlex.join([*self._requirements, 'ninja'])}"
            path = f'PATH="$PWD/{_VENV}/bin:$PATH"'
            steps = [f"python3 -m venv {_VENV}", link, tools, f"{path} {install}"]
        else:
            # The user's packages are added last, to keep them out of pip's isolated build.
            steps = [f"python3 -m venv {_VENV}", f"{pip} --no-deps -e .", link]
        compiles = _COMPILES.search(self.settings)
        crates = _fetches_crates(self._project, self._folder)
        return BuildSteps(
            steps,
            fingerprints=[_PRINT_VERSIONS, *["cc --version"] * bool(compiles)],
            network=crates or not has_tools,
            caches=["pip", *["cargo"] * crates, *(COMPILER_CACHES if compiles else ())],
            scratch=["**/meson-logs"] * (self.drives == "Meson"),
            scripts=["add-packages"],
            own_packages=self.own_names,
        )

    @cached_property
    def _build_system(self) -> dict[str, Any]:
        path = PurePosixPath(self._folder, "pyproject.toml")
        table = self._project.table(path).get("build-system") if self._project.has(path) else None
        return table if isinstance(table, dict) else {}

    @property
    def _backend(self) -> str:
        return str(self._build_system.get("build-backend", "setuptools")).partition(".")[0]

    @property
    def _requirements(self) -> list[str]:
        return [*map(str, self._build_system.get("requires", ()))]

    def _has_build_tools(self) -> bool:
        """Whether the user's environment has everything that the build backend needs.

        Backends need more than they declare, and pip fetches the rest only in an isolated build.
        """
        needed = [*self._requirements, *_UNDECLARED_REQUIREMENTS.get(self._backend, ())]
        return "setup_requires" not in self.settings and self.python.has_pip_and(needed)


def _modules(files: set[PurePosixPath]) -> dict[str, PurePosixPath]:
    """Map each outermost package or module to the folder that it is imported from."""
    packages = {file.parent for file in files if file.name == "__init__.py"} - {PurePosixPath()}
    modules = {}
    for path in sorted(packages | {file.with_suffix("") for file in files}):
        if packages.intersection(path.parents) or _NOT_SOURCES.intersection(path.parts):
            continue
        root = next((above for above in path.parents if above.name in _SOURCE_FOLDERS), path.parent)
        words = path.relative_to(root).parts
        is_near = len(root.parts) <= (3 if root.name in _SOURCE_FOLDERS else path in packages)
        is_own = words[0] not in sys.stdlib_module_names and not _TEST_FILE.match(f"{words[-1]}.py")
        if is_near and is_own and all(map(str.isidentifier, words)):
            modules[".".join(words)] = root
    return modules


def _in_tree(path: PurePosixPath) -> str:
    return f"{{tree}}/{shlex.quote(str(path))}" if path.parts else "{tree}"


def _pytest_starters_in(project: Project, folders: list[str]) -> Iterator[Starter]:
    for folder in folders:
        package = Package(project, folder)
        if not _has_tests(project, folder, package):
            continue
        runner, warnings = _pytest_command(package)
        is_module = runner != "pytest"
        build = package.build if is_module and package.needs_building else None
        guarded = _guarded_modules(package) if is_module and package.is_installable else []
        words = [
            *([package.activation, "&&"] if build else []),
            package.import_path,
            'python3 -c "$PYTEST"' if guarded else runner,
            *(["--maxfail=0"] if _STOPS_EARLY.search(package.settings) else []),
            *(["--color=no"] if "--color" in package.settings else []),
            "--junitxml={output}",
        ]
        fingerprint = _PRINT_VERSIONS if is_module else "pytest --version"
        yield Starter(
            tool="pytest",
            gate="pytest",
            folder=folder,
            run=" ".join(words),
            passes_if="no pytest test gets worse",
            build=build,
            template_values={
                "guarded": guarded,
                "own": package.own_names,
                "fingerprint": None if build else fingerprint,
                "drives": package.drives if build else None,
            },
            warnings=warnings,
        )


def _has_tests(project: Project, folder: str, package: Package) -> bool:
    """Whether pytest would find a test. Its settings alone may be left over from a template."""
    is_configured = _CONFIGURED.search(package.settings)
    # Skip vendored code: a C++ project's copy of GoogleTest has tests in Python.
    own = project.under(folder) if package.settings else project.own_files_under(folder)
    sources = (file for file in own if file.suffix == ".py")
    files = (file for file in sources if is_configured or _TEST_FILE.fullmatch(file.name))
    has_doctests = is_configured and "doctest" in package.settings
    return bool(has_doctests) or any(_TEST.search(project.text(file)) for file in files)


def _guarded_modules(package: Package) -> list[str]:
    """The modules that must be imported from the pull's tree.

    A package that is a single extension module has no Python file, so its own name is used.
    """
    named = [name.replace("-", "_") for name in package.own_names]
    return sorted(package.modules) or named


def _pytest_command(package: Package) -> tuple[str, list[str]]:
    usual, python = "python3 -m pytest", package.python
    if python.warnings or python.has_module("pytest"):
        return usual, python.warnings
    if shutil.which("pytest") and not (python.environments or package.needs_building):
        return "pytest", []
    return usual, ["The python3 on PATH has no pytest; install it, or activate an environment."]


class _Interpreter:
    """The ``python3`` on PATH. A policy is shared, so it cannot name one user's environment."""

    def __init__(self, folder: Path) -> None:
        self._path = shutil.which("python3")
        self.environments = [file.parent for file in sorted(folder.glob("*/pyvenv.cfg"))]
        """The virtual environments in the project's folder."""

    @property
    def warnings(self) -> list[str]:
        active = self._path and Path(self._path).parents[1].resolve()
        if not self.environments or any(active == one.resolve() for one in self.environments):
            return []
        activate = shlex.quote(str(self.environments[0] / "bin/activate"))
        return [f"`stackqual check` uses the python3 on PATH, so first run: . {activate}"]

    def has_module(self, name: str) -> bool:
        return self._output(_HAS_MODULE, name) is not None

    def has_pip_and(self, requirements: Iterable[str]) -> bool:
        return self._output(_HAS_PACKAGES, *requirements) is not None

    def installed_from(self, folder: Path) -> list[str]:
        """The names of the installed packages whose sources are in this folder."""
        return (self._output(_EDITABLES, str(folder.resolve())) or "").split()

    def _output(self, script: str, *arguments: str) -> str | None:
        if self._path is None:
            return None
        # -E ignores PYTHONPATH, which a gate's command does not inherit either.
        command = [self._path, "-E", "-c", script, *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, errors="replace")
        return None if done.returncode else done.stdout


def _fetches_crates(project: Project, folder: str) -> bool:
    manifests = [file for file in project.under(folder) if file.name == "Cargo.toml"]
    return any(_has_remote_dependency(project.table(manifest)) for manifest in manifests)


def _has_remote_dependency(table: object) -> bool:
    """Whether a manifest has a dependency to download, also under ``workspace`` or ``target``."""
    if not isinstance(table, dict):
        return False
    return any(
        not all(isinstance(how, dict) and {"path", "workspace"} & {*how} for how in inner.values())
        if key.endswith("dependencies") and isinstance(inner, dict)
        else _has_remote_dependency(inner)
        for key, inner in table.items()
    )
