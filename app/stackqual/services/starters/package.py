"""A Python package: where its modules are, and how it is built if it needs that."""

import re
import shlex
import sys
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from stackqual.domain.builds import COMPILER_CACHES
from stackqual.services.starters import cargo
from stackqual.services.starters.interpreter import Interpreter
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe

SETTINGS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini")
TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
# The name must be one that no project commits, and pytest skips hidden folders.
ENVIRONMENT = ".stackqual-venv"
VERSIONS = (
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
_NAME = {
    "pyproject.toml": re.compile(
        r"""(?ms)^\[(?:project|tool\.poetry)\].*?^\s*name\s*=\s*["']([\w.-]+)"""
    ),
    "setup.cfg": re.compile(r"(?ms)^\[metadata\].*?^name\s*[=:]\s*([\w.-]+)"),
    "setup.py": re.compile(r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)"""),
}
_TOOL_OF_BACKEND = {"mesonpy": "Meson", "scikit_build_core": "CMake", "maturin": "Cargo"}
_UNDECLARED = {"setuptools": ["setuptools>=70.1"], "hatchling": ["editables"]}
_SOURCES = {"src", "lib", "python"}
_NOT_SOURCES = {"test", "tests", "testing", "conftest", "setup", "noxfile"}


class Package:
    def __init__(self, project: Project, folder: str) -> None:
        self._project, self._folder = project, folder
        self.python = Interpreter(project.top / folder)
        settings = filter(project.has, (PurePosixPath(folder, name) for name in SETTINGS))
        self.settings = "\n".join(map(project.text, settings))
        self.files = [file for file in project.under(folder) if file.suffix == ".py"]
        self.modules = _modules({file.relative_to(folder) for file in self.files})
        has_setup = project.has(PurePosixPath(folder, "setup.py"))
        self.is_installable = has_setup or bool(_INSTALLABLE.search(self.settings))

    @property
    def needs_building(self) -> bool:
        """Whether its sources lack something: an extension, a version, a script or metadata."""
        if not self.is_installable:
            return False
        found = _COMPILES.search(self.settings) or _GENERATES.search(self.settings)
        return bool(found) or any(map(_READS_METADATA.search, map(self._project.text, self.files)))

    @property
    def drives(self) -> str | None:
        """The tool that its backend runs, whose files are then no project by themselves."""
        return _TOOL_OF_BACKEND.get(self._backend)

    @property
    def import_path(self) -> str:
        """The variable that puts the pull's modules ahead of any installed copy."""
        roots = [*sorted({*self.modules.values()} - {PurePosixPath()}), PurePosixPath()]
        return "PYTHONPATH=" + ":".join(_in_tree(self._folder / root) for root in roots)

    @property
    def activation(self) -> str:
        return f". {ENVIRONMENT}/bin/activate"

    @cached_property
    def own_names(self) -> list[str]:
        """The names under which any package of the repository is installed."""
        names = {
            found[1]
            for file in self._project.files
            if file.name in _NAME and (found := _NAME[file.name].search(self._project.text(file)))
        }
        names.update(self.python.installed_from(self._project.top))
        # A setup.py may compute its name, which is then most likely that of a module.
        return sorted(names or {name.partition(".")[0] for name in self.modules})

    @cached_property
    def build(self) -> Recipe:
        """It goes into an environment in the tree, which has the user's packages behind it."""
        pip = f"{ENVIRONMENT}/bin/python -m pip install"
        link = f'{self.import_path} python3 -c "$ADD_PACKAGES" {ENVIRONMENT}'
        has_tools = self._has_build_tools()
        install = f"{pip} --no-deps --no-build-isolation -e ."
        if has_tools:
            steps = [f"python3 -m venv --without-pip {ENVIRONMENT}", link, install]
        elif self.drives == "Meson":
            # Its editable install runs the build tools at each import, so they have to stay.
            tools = f"{pip} {shlex.join([*self._requirements, 'ninja'])}"
            path = f'PATH="$PWD/{ENVIRONMENT}/bin:$PATH"'
            steps = [f"python3 -m venv {ENVIRONMENT}", link, tools, f"{path} {install}"]
        else:
            # The user's packages come last, or they would get into pip's isolated build.
            steps = [f"python3 -m venv {ENVIRONMENT}", f"{pip} --no-deps -e .", link]
        compiles = _COMPILES.search(self.settings)
        crates = cargo.fetches(self._project, self._folder)
        return Recipe(
            steps,
            fingerprints=[VERSIONS, *["cc --version"] * bool(compiles)],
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
        """Backends ask for more than they declare, and pip fetches that only in isolation."""
        wanted = [*self._requirements, *_UNDECLARED.get(self._backend, ())]
        return "setup_requires" not in self.settings and self.python.has_pip_and(wanted)


def _modules(files: set[PurePosixPath]) -> dict[str, PurePosixPath]:
    """Each outermost package or module, by its name, with the folder that it is imported from."""
    packages = {file.parent for file in files if file.name == "__init__.py"} - {PurePosixPath()}
    modules = {}
    for path in sorted(packages | {file.with_suffix("") for file in files}):
        if packages.intersection(path.parents) or _NOT_SOURCES.intersection(path.parts):
            continue
        root = next((above for above in path.parents if above.name in _SOURCES), path.parent)
        words = path.relative_to(root).parts
        is_near = len(root.parts) <= (3 if root.name in _SOURCES else path in packages)
        is_own = words[0] not in sys.stdlib_module_names and not TEST_FILE.match(f"{words[-1]}.py")
        if is_near and is_own and all(map(str.isidentifier, words)):
            modules[".".join(words)] = root
    return modules


def _in_tree(path: PurePosixPath) -> str:
    return f"{{tree}}/{shlex.quote(str(path))}" if path.parts else "{tree}"
