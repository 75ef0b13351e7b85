"""The ``python3`` on PATH. A policy is shared, so it names no environment: PATH does."""

import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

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


class Interpreter:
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
        return [f"check runs the python3 on PATH, so first: . {activate}"]

    def has_module(self, name: str) -> bool:
        return self._output(_HAS_MODULE, name) is not None

    def has_pip_and(self, requirements: Iterable[str]) -> bool:
        return self._output(_HAS_PACKAGES, *requirements) is not None

    def installed_from(self, folder: Path) -> list[str]:
        """The packages whose installs lead to sources in that folder."""
        return (self._output(_EDITABLES, str(folder.resolve())) or "").split()

    def _output(self, script: str, *arguments: str) -> str | None:
        if self._path is None:
            return None
        # As a gate's command would, with no PYTHONPATH.
        command = [self._path, "-E", "-c", script, *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, errors="replace")
        return None if done.returncode else done.stdout
