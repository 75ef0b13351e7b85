"""The programs, libraries and packages that commands can see, as a digest for each place.

Reading them all would take minutes. So a package manager's own records speak for what it
installed, and each folder of software is looked at from the top down, as far as a budget goes.
An upgrade does not leave the top as it was.
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob
from hashlib import sha256
from operator import attrgetter

from stackqual_workers.executors.programs import content_digest
from stackqual_workers.sandbox.toolchain import Toolchain, within

_SYSTEM = ("/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/local")
_OPTIONAL = "/opt/*/bin"
_RECORDS = (
    *("/var/lib/dpkg/status", "/lib/apk/db/installed", "/etc/ld.so.cache"),
    *("/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"),
)
_SEARCH_PATH = re.compile(r"(?!GOPATH)\w+PATH|PERL5LIB|RUBYLIB")  # Go downloads into its own.
_SEARCHED_BY_COMPILER = re.compile(r"(?:^|\s)-(?:[BIL]|isystem) ?(/\S+)")
_SOFTWARE = re.compile(
    r".+\.(?:so(?:\.[\w.]+)?|a|o|bc|rlib|co|hsaco|jar|h|hh|hpp|inc|mod|cmake|pc|mk|specs"
    r"|py|pth|egg|egg-link|whl|pm|rb|js|lua|tcl|sh|lic)|pyvenv\.cfg|package\.json|version"
    r"|\.python-version|\.tool-versions|settings\.toml|(?i:licen[cs]e).*"
)
_LIBRARIES = r"lib(?:32|64|exec)?|include|\w+-(?:\w+-)?linux-\w+"
_ALL_SOFTWARE = re.compile(f"{_LIBRARIES}|share")
_PASSING = (".log", ".lock", ".pid", ".tmp", ".pyc")
_PACKAGE = (".dist-info", ".egg-info")
_A_PLACE = re.compile(
    rf"{_LIBRARIES}|s?bin|node_modules|\w+-packages|versions|installs|toolchains|conda-meta"
)
_PYTHON = re.compile(r"python\d[\d.]*[mt]?")
_NO_MODULES = re.compile(r"\..*|__pycache__")
_NO_SOFTWARE = re.compile(
    rf"{_NO_MODULES.pattern}|docs?|man|info|locale|tests?|src|pkgs|envs|cache"
)
_INSTALLED_FOLDER = re.compile(rb"^([^/,\n]+)/.*(?:\n\1/.*)*", re.MULTILINE)
_NEAR, _FAR, _THOROUGH = 3000, 300, 20_000
_FEW, _SMALL, _LARGEST_RECORD = 50, 256 << 10, 4 << 20
_File = tuple[str, os.stat_result]
_Entries = list[os.DirEntry[str]]


def installed(
    env: Mapping[str, str],
    programs: Iterable[str],
    listed: Iterable[str],
    own: str,
    since: float,
    *,
    sandboxed: bool = True,
    inline: Iterable[tuple[str, str]] = (),
) -> dict[str, str]:
    """A look at a place ``since`` that monotonic time holds while its top is as it was.

    ``listed`` are the operator's further paths, and ``own`` is stackqual's home folder.
    ``inline`` are the variables that the commands set themselves.
    """
    toolchain = Toolchain(env, [home := env.get("HOME", "/")])
    for program in programs:
        toolchain.add_program(program)
    settings = [*env.items(), *inline]
    searched = [
        folder
        for name, value in settings
        if _SEARCH_PATH.fullmatch(name)
        for folder in value.split(":")
    ]
    if not sandboxed:
        _add_what_a_sandbox_hides(toolchain, home, settings)
    thorough = {os.path.realpath(folder) for folder in searched if os.path.isabs(folder)}
    paths = [*toolchain.paths, *thorough, *_SYSTEM, *_RECORDS, *listed]
    waiting, found = [*filter(os.path.isabs, {*paths})], dict[str, str]()
    while waiting:
        if (path := os.path.realpath(waiting.pop())) not in found:
            key = path, own, path in thorough
            if (place := _places.get(key)) is None or not place.is_current(since):
                place = _places[key] = _Place(*key)
            found[path] = place.digest
            waiting += place.inner
    return {path: found[path] for path in sorted(found) if found[path]}


def _add_what_a_sandbox_hides(
    toolchain: Toolchain, home: str, settings: Iterable[tuple[str, str]]
) -> None:
    """A folder is not taken just for being named, since commands may keep a cache in it."""
    toolchain.paths.append(f"{home}/.local/lib")
    for folder in glob(_OPTIONAL):
        toolchain.add_installation(folder)
    for name, value in settings:
        toolchain.paths += _SEARCHED_BY_COMPILER.findall(value)
        for path in filter(os.path.isabs, re.split(r"[\s:]", value)):
            if name == "PATH" or name.endswith(("_HOME", "_ROOT")):
                toolchain.add_installation(path if name == "PATH" else f"{path}/bin")
            elif os.access(path, os.X_OK):
                toolchain.add_program(path)


class _Place:
    """A file, or a folder short of the places in it, which have budgets of their own.

    A folder on a search path is often a clone, where any one file may change, so the look at it
    is ``thorough``.
    """

    def __init__(self, path: str, own: str, thorough: bool) -> None:
        self.seen_at, self._own, self._thorough = time.monotonic(), own, thorough
        self._is_all_software = bool(_ALL_SOFTWARE.fullmatch(os.path.basename(path)))
        self.inner: list[str] = []
        self._path, self._times = path, _times_at_top(path)
        lines = [] if within(path, [own]) else [*self._lines(path)]
        self.digest = sha256(os.fsencode("\0".join(lines))).hexdigest() if lines else ""

    def is_current(self, since: float) -> bool:
        return self.seen_at >= since and self._times == _times_at_top(self._path)

    def _lines(self, path: str) -> Iterator[str]:
        if os.path.isfile(path):
            return _described([(path, os.stat(path))], _LARGEST_RECORD)
        entries = _entries(path)
        if os.path.basename(path) == "conda-meta":
            return (entry.name for entry in entries if entry.name.endswith(".json"))
        # A clone has an egg-info too, but no RECORD that would speak for its files.
        records = ".dist-info" if self._thorough else _PACKAGE
        if any(entry.name.endswith(records) for entry in entries):
            return self._packages(entries)
        files, folders = self._sorted_out(entries)
        budgets = (_THOROUGH, _THOROUGH) if self._thorough else (_NEAR, _FAR)
        below = [] if _is_managed(path) else self._below(folders, *budgets)
        return _described(files + below)

    def _packages(self, entries: _Entries) -> Iterator[str]:
        """A Python package's files are as its RECORD says, unless they are newer than that."""
        installed_at = dict[str, int]()
        for entry in entries:
            if entry.name.endswith(_PACKAGE):
                yield entry.name
                with suppress(OSError), open(f"{entry.path}/RECORD", "rb") as file:
                    record, made = file.read(), os.fstat(file.fileno()).st_mtime_ns
                    yield sha256(record).hexdigest()
                    for name in map(os.fsdecode, _INSTALLED_FOLDER.findall(record)):
                        installed_at[name] = max(made, installed_at.get(name, 0))
        files, folders = self._sorted_out(entries)
        places, share = self.inner[:], _NEAR // len(entries)
        for folder in folders:
            if (name := os.path.basename(folder)).isidentifier():
                since = installed_at.get(name, -1)
                inside = self._below([folder], 1, share if since > 0 else _FAR)
                files += (file for file in inside if file[1].st_mtime_ns > since)
        self.inner = places  # A package's own lib is in its RECORD.
        yield from _described(files)

    def _below(self, folders: list[str], near: int, far: int) -> list[_File]:
        """Opens these folders until it has seen ``near`` entries, and deeper ones until ``far``."""
        waiting, found, seen = deque((folder, near) for folder in folders), list[_File](), 0
        while waiting and seen < waiting[0][1]:
            seen += len(entries := _entries(waiting.popleft()[0]))
            files, deeper = self._sorted_out(entries)
            found += files
            waiting += ((folder, far) for folder in deeper)
        return found

    def _sorted_out(self, entries: _Entries) -> tuple[list[_File], list[str]]:
        """The software among them, and the folders that may hold more."""
        files, folders = [], []
        has_data = self._thorough and any(entry.name == "__init__.py" for entry in entries)
        left_out = _NO_MODULES if self._thorough else _NO_SOFTWARE
        for entry in entries:
            with suppress(OSError):  # A link may lead nowhere.
                name = entry.name
                if entry.is_file():
                    if self._is_software(name, status := entry.stat(), has_data):
                        files.append((entry.path, status))
                elif not entry.is_dir():
                    continue
                elif _A_PLACE.fullmatch(name):
                    self.inner.append(entry.path)
                elif _PYTHON.fullmatch(name):  # Its own library changes with its program.
                    self.inner += (f"{entry.path}/{kind}-packages" for kind in ("site", "dist"))
                elif not left_out.fullmatch(name) and entry.path != self._own:
                    folders.append(entry.path)
        return files, folders

    def _is_software(self, name: str, status: os.stat_result, in_package: bool) -> bool:
        """Logs and data may change at any time, and would leave no result to be reused."""
        if name.endswith(_PASSING):
            return False
        is_by_place = self._is_all_software or in_package
        return bool(is_by_place or status.st_mode & 0o111 or _SOFTWARE.fullmatch(name))


_places: dict[tuple[str, str, bool], _Place] = {}


def _is_managed(path: str) -> bool:
    """The package manager's records cover what lies deeper in such a folder."""
    return within(path, ["/usr"]) and not within(path, ["/usr/local"])


def _times_at_top(path: str) -> list[int]:
    times = []
    for one in (path, *(() if _is_managed(path) else _entries(path))):
        with suppress(OSError):
            times.append(os.stat(one).st_mtime_ns)
    return times


def _entries(folder: str) -> _Entries:
    try:
        return sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError:
        return []


def _described(files: list[_File], largest: int = _SMALL) -> Iterator[str]:
    """By content where that is cheap, since two machines install a file at different times."""
    for path, status in files:
        if len(files) <= _FEW and status.st_size <= largest:
            yield f"{path} {content_digest(path)}"
        else:
            yield f"{path} {status.st_size} {status.st_mtime_ns}"
