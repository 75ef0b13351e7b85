"""The sources of the Python packages that are installed as editable, but for the project's own.

An editable install of the project leads to the user's work tree, which would stand in for both
sides. So nothing is found unless the policy says which packages those are.
"""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

OWN = "OWN_PYTHON_PACKAGES"
_PROJECT_FILES = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_NO_PACKAGE = (".git", "pyvenv.cfg", "conda-meta")
_QUOTED_PATH = re.compile(r"""(['"])(/.+?)\1""")
_MODULES = (".py", ".so")


@dataclass(frozen=True)
class _Install:
    name: str
    project: Path
    places: list[Path]
    """The folders that it puts on the import path, and the packages and modules that it maps."""


def editable_sources(env: Mapping[str, str]) -> list[Path]:
    """What can be imported from each dependency, and nothing else of its clone."""
    if OWN not in env:
        return []
    names = {_normalised(name) for name in env[OWN].split()}
    installs = [install for folder in _site_packages(env) for install in _installs(folder)]
    own = {_clone_of(one.project) for one in installs if _normalised(one.name) in names}
    places = (
        place for one in installs if _clone_of(one.project) not in own for place in one.places
    )
    return sorted({source for place in places for source in _importable(place)})


def visible_sources(env: Mapping[str, str], *, sandboxed: bool) -> list[Path]:
    """Without a sandbox nothing hides them, even if the policy does not name the project's own.

    Those are then taken to be in the clone that the user works in, whose edits must not set off
    new runs.
    """
    if sandboxed or OWN in env:
        return editable_sources(env)
    ours = {_clone_of(Path.cwd()), _clone_of(Path(__file__))}
    return [one for one in editable_sources({**env, OWN: ""}) if _clone_of(one) not in ours]


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _clone_of(path: Path) -> Path:
    return next((top for top in (path, *path.parents) if os.path.exists(top / ".git")), path)


def _site_packages(env: Mapping[str, str]) -> list[Path]:
    """Those of the first ``python3`` on PATH. Running it here would bypass the sandbox."""
    folders = (Path(folder) for folder in env["PATH"].split(":") if os.path.isabs(folder))
    if (folder := next((one for one in folders if os.path.exists(one / "python3")), None)) is None:
        return []
    prefixes, user = [prefix := folder.parent], Path(env.get("HOME", "/"), ".local")
    if folder.name == "shims":
        prefixes = [*prefix.glob("versions/*"), *prefix.glob("installs/python/*")]
    settings = _text(prefix / "pyvenv.cfg")
    if re.search(r"(?im)^include-system-site-packages *= *true", settings) or not settings:
        prefixes += [Path(home).parent for home in re.findall(r"(?m)^home *= *(/.*\S)", settings)]
        prefixes += [user, *(prefix / "local" for prefix in prefixes)]
    return [found for prefix in prefixes for found in prefix.glob("lib/python3*/*-packages")]


def _installs(packages: Path) -> Iterator[_Install]:
    for link in packages.glob("*.egg-link"):  # As `setup.py develop` leaves it.
        if os.path.isabs(folder := _text(link).partition("\n")[0].strip()):
            yield _Install(link.stem, Path(folder), [Path(folder)])
    for origin in packages.glob("*.dist-info/direct_url.json"):
        # What pip could not read either is no working install.
        with suppress(ValueError, LookupError, TypeError, csv.Error):
            source = json.loads(_text(origin))
            if source["dir_info"]["editable"]:
                project = Path(os.path.realpath(unquote(urlsplit(source["url"]).path)))
                rows = csv.reader(_text(origin.with_name("RECORD")).splitlines())
                hooks = [packages / row[0] for row in rows if row and "/" not in row[0]]
                places = [Path(path) for hook in hooks for path in _paths_in(hook)]
                inside = [one for one in places if one.resolve().is_relative_to(project)]
                yield _Install(origin.parent.name.partition("-")[0], project, inside)


def _paths_in(hook: Path) -> list[str]:
    """Each backend has an import hook of its own, and all of them spell out their paths."""
    if hook.suffix == ".pth":
        return [line.rstrip() for line in _text(hook).splitlines() if line.startswith("/")]
    return [path for _, path in _QUOTED_PATH.findall(_text(hook))] if hook.suffix == ".py" else []


def _importable(place: Path) -> list[Path]:
    if place.name == "__init__.py":
        place = place.parent
    if not os.path.isdir(place):  # setuptools maps a module without its suffix.
        stem = place.name.partition(".")[0]
        return [one for one in _entries(place.parent) if _module_name(one) == stem]
    if not any(os.path.exists(place / name) for name in _PROJECT_FILES):
        return [place]
    return [
        entry
        for entry in _entries(place)
        if _module_name(entry) or entry.suffix == ".egg-info" or _is_package(entry)
    ]


def _module_name(path: Path) -> str | None:
    return path.name.partition(".")[0] if path.suffix in _MODULES else None


def _is_package(folder: Path) -> bool:
    if not folder.name.isidentifier() or any(os.path.exists(folder / n) for n in _NO_PACKAGE):
        return False
    return any(os.path.exists(one / "__init__.py") for one in (folder, *_entries(folder)))


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return ""
