"""pytest, from the user's environment, on the pull's code and on no installed copy of it."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter, inside

_SETTINGS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST = re.compile(r"\bdef test")
_CONFIGURED = re.compile(r"^\[(?:tool[.:])?pytest\b", re.MULTILINE)
_INSTALLABLE = re.compile(r"^\[(?:project|build-system|metadata|tool\.poetry)\]", re.MULTILINE)
_SOURCES = {"src", "lib", "python"}
_NOT_SOURCES = {"test", "tests", "testing", "conftest", "setup", "noxfile"}


def starters(project: Project) -> list[Starter]:
    return [*_starters(project, project.folders_with(*_SETTINGS))] or [*_starters(project, [""])]


def _starters(project: Project, folders: list[str]) -> Iterator[Starter]:
    for folder in folders:
        settings = [PurePosixPath(folder, name) for name in _SETTINGS]
        text = "\n".join(map(project.text, filter(project.has, settings)))
        files = [file for file in project.under(folder) if file.suffix == ".py"]
        tests = (project.text(file) for file in files if _TEST_FILE.fullmatch(file.name))
        if not (any(map(_TEST.search, tests)) or _CONFIGURED.search(text)):
            continue
        modules = _modules({file.relative_to(folder) for file in files})
        roots = [*sorted({*modules.values()} - {PurePosixPath()}), PurePosixPath()]
        path = ":".join(_in_tree(folder / root) for root in roots)
        runner, warnings = _runner(project.top / folder)
        installable = _INSTALLABLE.search(text) or project.has(PurePosixPath(folder, "setup.py"))
        guarded = sorted(modules) if installable and runner != "pytest" else []
        command = 'python3 -c "$PYTEST"' if guarded else runner
        yield Starter(
            tool="pytest",
            gate="pytest",
            folder=folder,
            run=inside(folder, f"PYTHONPATH={path} {command} --junitxml={{output}}"),
            does="no pytest test gets worse",
            more={"guarded": guarded, "runner": runner},
            warnings=warnings,
        )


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
        is_own = words[0] not in sys.stdlib_module_names and not _TEST_FILE.match(f"{words[-1]}.py")
        if is_near and is_own and all(map(str.isidentifier, words)):
            modules[".".join(words)] = root
    return modules


def _in_tree(path: PurePosixPath) -> str:
    return f"{{tree}}/{shlex.quote(str(path))}" if path.parts else "{tree}"


def _runner(folder: Path) -> tuple[str, list[str]]:
    """The policy is shared, so it names no environment: PATH does."""
    usual, python = "python3 -m pytest", shutil.which("python3")
    own = [file.parent for file in sorted(folder.glob("*/pyvenv.cfg"))]
    if own and not (python and Path(python).parents[1].resolve() in map(Path.resolve, own)):
        activate = shlex.quote(str(own[0] / "bin/activate"))
        return usual, [f"check runs the python3 on PATH, so first: . {activate}"]
    if python and _has_pytest(python):
        return usual, []
    if shutil.which("pytest") and not own:
        return "pytest", []
    return usual, ["The python3 on PATH has no pytest; install it, or activate an environment."]


def _has_pytest(python: str) -> bool:
    asking = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    # As a gate's command would, with no PYTHONPATH.
    done = subprocess.run([python, "-E", "-c", asking], cwd="/", capture_output=True)
    return done.returncode == 0
