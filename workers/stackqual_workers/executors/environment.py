"""Fingerprints the environment that commands run in, and verifies it before each job.

A fingerprint covers the commands' variables, the programs that they name, the installed software,
the sandbox's settings, and the output of the policy's and the operator's fingerprint commands.

The installed software has one digest for each place, which is a file or a folder such as
``/usr/lib``. Reading every file would take minutes. A package manager's records are therefore read
in place of the files that it installed, and each folder is scanned from the top down until a budget
of entries is used up. That is enough because an upgrade also changes the top levels of a folder.
"""

import logging
import os
import platform
import re
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from glob import glob
from hashlib import sha256
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

from stackqual.core.builds import Build, Environment, MismatchError, Toolchain, environment_id
from stackqual.core.commands import Command
from stackqual.core.errors import MachineFaultError
from stackqual.core.jobs import FingerprintRecipe, JobSpec, ListRecipe
from stackqual.core.observations import Observation, Status
from stackqual.core.records import digest
from stackqual.core.reports import EnvironmentReport, Tool
from stackqual.core.text import listed
from stackqual.db.blobs import digest_of
from stackqual.gates.files import portable_digest, read_ends
from stackqual.gates.task import TaskContext
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.toolchain import ToolchainPaths, visible_sources, within
from stackqual_workers.workspace import Workspace

log = logging.getLogger(__name__)
_LAYOUT_VERSION = 2
"""Increase this when commands see different paths or files, so that no older result is reused."""
_FINGERPRINT_SECONDS = 120
_LINES_SHOWN = 100
_INSTALL_HINT = "both sides share the machine, so a build must install only into its tree"
_SCAN_REUSE_SECONDS = 5
"""Jobs that start within this time of each other share one scan of the installed software."""

# Only these programs are run with --version, since another might ignore it and do its work.
_PRINTS_ITS_VERSION = re.compile(
    r"(\w+-\w+-\w+-)?(cc|c\+\+|gcc|g\+\+|gfortran|(amd)?clang(\+\+|-format|-tidy)?|flang|hipcc|nvcc"
    r"|ld(\.\w+)?|llc|opt|llvm-\w+|lit|cmake|ctest|make|ninja|meson|cargo|rustc|python|pytest)"
    r"-?[\d.]*"
)
_VERSION_SECONDS = 120
_VERSION_CACHE_SECONDS = 60
"""Cached versions expire, since an unchanged shim or script may start a newer program."""

_SYSTEM = ("/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/local")
_OPT_PROGRAMS = "/opt/*/bin"
_PACKAGE_DATABASES = (
    *("/var/lib/dpkg/status", "/lib/apk/db/installed", "/etc/ld.so.cache"),
    *("/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"),
)
# GOPATH is left out because Go downloads into it.
_SEARCH_PATH = re.compile(r"(?!GOPATH)\w+PATH|PERL5LIB|RUBYLIB")
_SEARCHED_BY_COMPILER = re.compile(r"(?:^|\s)-(?:[BIL]|isystem) ?(/\S+)")
_SOFTWARE = re.compile(
    r".+\.(?:so(?:\.[\w.]+)?|a|o|bc|rlib|co|hsaco|jar|h|hh|hpp|inc|mod|cmake|pc|mk|specs"
    r"|py|pth|egg|egg-link|whl|pm|rb|js|lua|tcl|sh|lic)|pyvenv\.cfg|package\.json|version"
    r"|\.python-version|\.tool-versions|settings\.toml|(?i:licen[cs]e).*"
)
_LIBRARIES = r"lib(?:32|64|exec)?|include|\w+-(?:\w+-)?linux-\w+"
_ALL_SOFTWARE = re.compile(f"{_LIBRARIES}|share")
_TRANSIENT_SUFFIXES = (".log", ".lock", ".pid", ".tmp", ".pyc")
_PACKAGE_METADATA = (".dist-info", ".egg-info")
_PLACE_NAME = re.compile(
    rf"{_LIBRARIES}|s?bin|node_modules|\w+-packages|versions|installs|toolchains|conda-meta"
)
_PYTHON = re.compile(r"python\d[\d.]*[mt]?")
_NO_MODULES = re.compile(r"\..*|__pycache__")
_NO_SOFTWARE = re.compile(
    rf"{_NO_MODULES.pattern}|docs?|man|info|locale|tests?|src|pkgs|envs|cache"
)
_INSTALLED_FOLDER = re.compile(rb"^([^/,\n]+)/.*(?:\n\1/.*)*", re.MULTILINE)

_SHALLOW_BUDGET, _DEEP_BUDGET, _THOROUGH_BUDGET = 3000, 300, 20_000
_MAX_HASHED_FILES, _MAX_HASHED_BYTES = 50, 256 << 10
_MAX_HASHED_LONE_FILE_BYTES = 4 << 20

_File = tuple[str, os.stat_result]
_Entries = list[os.DirEntry[str]]
_versions: dict[str, tuple[float, str | None]] = {}

_scans: dict[tuple[str, str, bool], "PlaceScan"] = {}
_scanning = threading.Lock()
"""Jobs often start together. With this lock, one scans a place and the others reuse its scan."""


@dataclass(frozen=True)
class FingerprintOutput:
    """The digest of what a fingerprint command printed, and the lines that reports show."""

    digest: str
    lines: list[str]


def fingerprint_environments(recipe: FingerprintRecipe, workspace: Workspace) -> Observation:
    """Returns this machine's fingerprint and report for each of the recipe's toolchains."""
    machine, outputs = workspace.machine, dict[str, list[FingerprintOutput]]()
    fingerprints, reports, own = {}, {}, worker_fingerprint(machine)
    began = time.monotonic()
    for toolchain in recipe.toolchains:
        key = digest(toolchain.fingerprints, toolchain.env, toolchain.network, toolchain.borrowed)
        if key not in outputs:
            outputs[key] = [*own, *_fingerprint_outputs(toolchain, workspace)]
        tools = _installed_tools(toolchain, workspace)
        software = _software(toolchain, machine, since=began)
        fingerprints[toolchain.key] = _fingerprint(
            toolchain, tools, software, outputs[key], machine
        )
        reports[toolchain.key] = EnvironmentReport(
            id=environment_id(fingerprints[toolchain.key]),
            hosts=(platform.node(),),
            sandboxed=machine.confinement.sandboxed,
            unsandboxed_because=machine.confinement.unsandboxed_because,
            fingerprint=tuple(line for one in outputs[key] for line in one.lines),
            tools=tools,
            system=_system(),
        ).model_dump(mode="json")
    return Observation(Status.OK, detail={**fingerprints, "reports": reports})


def verify_environment(environment: Environment, workspace: Workspace) -> None:
    """Raises ``MismatchError`` unless this machine still has the environment's fingerprint.

    A result must never be stored under an environment that it did not run in.
    """
    toolchain, machine = environment.toolchain, workspace.machine
    tools = _installed_tools(toolchain, workspace)
    if missing := sorted({*environment.found} - {tool.name for tool in tools}):
        raise MismatchError(f"{listed(missing)} is not installed on the worker")
    outputs = [*worker_fingerprint(machine), *_fingerprint_outputs(toolchain, workspace)]
    if environment.sandboxed and machine.confinement.unsandboxed_because:
        cause = machine.confinement.unsandboxed_because
        message = f"the worker is not sandboxed, unlike the other workers: {cause}"
        raise MismatchError(message, toolchain)
    # A recent scan may be out of date, so scan again before reporting a mismatch.
    for age in (_SCAN_REUSE_SECONDS, 0):
        software = _software(toolchain, machine, since=time.monotonic() - age)
        if _fingerprint(toolchain, tools, software, outputs, machine) == environment.fingerprint:
            return
    places = ", ".join(f"{place} {found[:8]}" for place, found in software.items())
    log.info("The software of this worker, to compare with another's: %s", places)
    message = (
        "the worker's software or fingerprint is not what this qualification began with, "
        "as after an install or an upgrade"
    )
    if not machine.confinement.sandboxed:
        message += f"; {_INSTALL_HINT}"
    raise MismatchError(message, toolchain)


@contextmanager
def forbidding_installs(environment: Environment, machine: Machine) -> Iterator[None]:
    """Raises ``MismatchError`` if the installed software changes during the block.

    Without a sandbox, a build could install its code where the other side would then run it.
    """
    if machine.confinement.sandboxed:
        yield
        return
    before = _software(environment.toolchain, machine, since=0)
    yield
    after = _software(environment.toolchain, machine, since=0)
    if places := sorted({place for place, _ in before.items() ^ after.items()}):
        message = f"{listed(places)} changed during the build; {_INSTALL_HINT}"
        raise MismatchError(message, environment.toolchain)


def verify_corpus_files(job: JobSpec) -> None:
    """Raises ``MismatchError`` if this worker lacks the job's corpus at an absolute path."""
    paths: list[str | bytes] = []
    if isinstance(job.recipe, ListRecipe):
        paths += job.recipe.corpus.paths_on_workers
    elif (item := job.tasks[0].item) and item.file:
        paths.append(item.file)
    for path in paths:
        if not os.path.exists(path):
            raise MismatchError(f"{os.fsdecode(path)} is not on the worker")


def worker_fingerprint(machine: Machine) -> list[FingerprintOutput]:
    """Runs the operator's fingerprint command, if there is one.

    It runs outside the sandbox, which would hide most of what it needs to read.
    """
    if not (command := machine.settings.fingerprint):
        return []
    try:
        printed = subprocess.check_output(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=machine.env,
            timeout=_FINGERPRINT_SECONDS,
        ).decode(errors="replace")
    except subprocess.TimeoutExpired:
        raise MismatchError("the worker's fingerprint command timed out") from None
    except subprocess.CalledProcessError as error:
        lines = _display_lines(error.output.decode(errors="replace"))
        last_line = f": {lines[-1]}" if lines else ""
        message = f"the worker's fingerprint command exited {error.returncode}{last_line}"
        raise MismatchError(message) from None
    return [FingerprintOutput(digest(printed), _display_lines(printed))]


def sources_digest(sources: Iterable[Path]) -> str:
    """Returns a digest of the files' contents and relative names, but not of their location."""
    files = []
    for source in sources:
        files.append((source.name, _content_digest(str(source))))
        for folder, inner, names in os.walk(source):
            inner[:] = [name for name in inner if name != "__pycache__" and name[0] != "."]
            below = os.path.relpath(folder, source.parent)
            files += [(f"{below}/{name}", _content_digest(f"{folder}/{name}")) for name in names]
    return digest(sorted(map(ascii, files)))


def software_digests(
    env: Mapping[str, str],
    programs: Iterable[str],
    extra_paths: Iterable[str],
    stackqual_home: str,
    since: float,
    *,
    sandboxed: bool = True,
    inline: Iterable[tuple[str, str]] = (),
) -> dict[str, str]:
    """Maps each place that commands can see to its digest.

    An earlier scan of a place is reused if it was made after the monotonic time ``since`` and the
    place's top level has not changed. ``extra_paths`` are those that the operator lists, and
    ``inline`` are the variables that the commands set themselves.
    """
    toolchain = ToolchainPaths(env, [home := env.get("HOME", "/")])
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
    paths = [*toolchain.paths, *thorough, *_SYSTEM, *_PACKAGE_DATABASES, *extra_paths]
    waiting, found = [*filter(os.path.isabs, {*paths})], dict[str, str]()
    resolved: dict[str, str] = {}
    while waiting:
        if (path := _real_path(waiting.pop(), resolved)) not in found:
            key = path, stackqual_home, path in thorough
            with _scanning:
                if (scan := _scans.get(key)) is None or not scan.is_current(since):
                    scan = _scans[key] = PlaceScan(*key)
            found[path] = scan.digest
            waiting += scan.inner_places
    return {path: found[path] for path in sorted(found) if found[path]}


class PlaceScan:
    """One scan of a file or folder.

    Folders such as ``lib`` inside it are listed in ``inner_places``, and get their own scans and
    budgets. A folder on a search path gets a ``thorough`` scan, because it is often a clone in
    which any single file may change.
    """

    def __init__(self, path: str, stackqual_home: str, thorough: bool) -> None:
        self.scanned_at = time.monotonic()
        self._stackqual_home, self._thorough = stackqual_home, thorough
        self._is_all_software = bool(_ALL_SOFTWARE.fullmatch(os.path.basename(path)))
        self.inner_places: list[str] = []
        self._path, self._times = path, _times_at_top(path)
        lines = [] if within(path, [stackqual_home]) else [*self._lines(path)]
        self.digest = sha256(os.fsencode("\0".join(lines))).hexdigest() if lines else ""

    def is_current(self, since: float) -> bool:
        return self.scanned_at >= since and self._times == _times_at_top(self._path)

    def _lines(self, path: str) -> Iterator[str]:
        if os.path.isfile(path):
            return _describe([(path, os.stat(path))], _MAX_HASHED_LONE_FILE_BYTES)
        entries = _entries(path)
        if os.path.basename(path) == "conda-meta":
            return (entry.name for entry in entries if entry.name.endswith(".json"))
        # A clone has an egg-info too, but no RECORD that lists its files.
        records = ".dist-info" if self._thorough else _PACKAGE_METADATA
        if any(entry.name.endswith(records) for entry in entries):
            return self._packages(entries)
        files, folders = self._classify(entries)
        budgets = (_THOROUGH_BUDGET,) * 2 if self._thorough else (_SHALLOW_BUDGET, _DEEP_BUDGET)
        below = [] if _is_managed(path) else self._files_below(folders, *budgets)
        return _describe(files + below)

    def _packages(self, entries: _Entries) -> Iterator[str]:
        """Describes a folder of Python packages by their RECORD files, and by any newer files."""
        installed_at = dict[str, int]()
        for entry in entries:
            if entry.name.endswith(_PACKAGE_METADATA):
                yield entry.name
                with suppress(OSError), open(f"{entry.path}/RECORD", "rb") as file:
                    record, made = file.read(), os.fstat(file.fileno()).st_mtime_ns
                    yield sha256(record).hexdigest()
                    for name in map(os.fsdecode, _INSTALLED_FOLDER.findall(record)):
                        installed_at[name] = max(made, installed_at.get(name, 0))
        files, folders = self._classify(entries)
        places, share = self.inner_places[:], _SHALLOW_BUDGET // len(entries)
        for folder in folders:
            if (name := os.path.basename(folder)).isidentifier():
                since = installed_at.get(name, -1)
                inside = self._files_below([folder], 1, share if since > 0 else _DEEP_BUDGET)
                files += (file for file in inside if file[1].st_mtime_ns > since)
        self.inner_places = places  # A package's own lib folder is covered by its RECORD.
        yield from _describe(files)

    def _files_below(
        self, folders: list[str], shallow_budget: int, deep_budget: int
    ) -> list[_File]:
        """Collects the software in these folders, breadth first.

        The given folders are opened until ``shallow_budget`` entries have been seen, and deeper
        folders until ``deep_budget`` entries have.
        """
        waiting = deque((folder, shallow_budget) for folder in folders)
        found, seen = list[_File](), 0
        while waiting and seen < waiting[0][1]:
            seen += len(entries := _entries(waiting.popleft()[0]))
            files, deeper = self._classify(entries)
            found += files
            waiting += ((folder, deep_budget) for folder in deeper)
        return found

    def _classify(self, entries: _Entries) -> tuple[list[_File], list[str]]:
        """Returns the files that are software, and the subfolders that may contain more."""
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
                elif _PLACE_NAME.fullmatch(name):
                    self.inner_places.append(entry.path)
                elif _PYTHON.fullmatch(name):
                    # The standard library changes only with the interpreter, so skip it.
                    self.inner_places += (
                        f"{entry.path}/{kind}-packages" for kind in ("site", "dist")
                    )
                elif not left_out.fullmatch(name) and entry.path != self._stackqual_home:
                    folders.append(entry.path)
        return files, folders

    def _is_software(self, name: str, status: os.stat_result, in_package: bool) -> bool:
        """Leaves out logs and data, which change so often that no result could be reused."""
        if name.endswith(_TRANSIENT_SUFFIXES):
            return False
        is_by_place = self._is_all_software or in_package
        return bool(is_by_place or status.st_mode & 0o111 or _SOFTWARE.fullmatch(name))


@cache
def _system() -> str:
    machine = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"{machine}, stackqual {version('stackqual')}"


def _display_lines(text: str) -> list[str]:
    return [line.strip()[:200] for line in text.splitlines() if line.strip()][:_LINES_SHOWN]


def _software(toolchain: Toolchain, machine: Machine, since: float) -> dict[str, str]:
    settings = machine.settings
    extra_paths = map(os.path.expanduser, settings.sandbox_paths)
    home = os.path.realpath(settings.home)
    env, sandboxed = machine.env | toolchain.env, machine.confinement.sandboxed
    return software_digests(
        env,
        toolchain.programs,
        extra_paths,
        home,
        since,
        sandboxed=sandboxed,
        inline=toolchain.inline,
    )


def _fingerprint(
    toolchain: Toolchain,
    tools: tuple[Tool, ...],
    software: dict[str, str],
    outputs: list[FingerprintOutput],
    machine: Machine,
) -> str:
    env, settings = machine.env | toolchain.env, machine.settings
    sandbox = machine.confinement.sandboxed and (settings.sandbox_paths, settings.sandbox_devices)
    if sandbox:  # In a sandbox HOME is an empty folder, so the worker's value is irrelevant.
        env["HOME"] = toolchain.env.get("HOME", "")
    printed = [output.digest for output in outputs]
    system, places = (platform.system(), platform.machine()), ascii(software)
    return digest(system, env, tools, places, printed, sandbox, _LAYOUT_VERSION)


def _fingerprint_outputs(toolchain: Toolchain, workspace: Workspace) -> list[FingerprintOutput]:
    """Runs the policy's fingerprint commands, and adds a digest of the editable packages."""
    outputs = []
    for index, command in enumerate(toolchain.fingerprints):
        try:
            outputs.append(_run_fingerprint_command(command, toolchain, workspace))
        except MachineFaultError as error:
            if workspace.cancelled.is_set():
                raise
            if index or not toolchain.borrowed:
                raise MismatchError(str(error)) from error
            outputs.append(FingerprintOutput("", []))
    # An editable package changes while its version stays the same.
    env = workspace.machine.env | toolchain.env
    if sources := visible_sources(env, sandboxed=workspace.machine.confinement.sandboxed):
        content = sources_digest(sources)
        names = listed(dict.fromkeys(source.name for source in sources))
        lines = _display_lines(f"Editable sources {content[:12]}: {names}")
        outputs.append(FingerprintOutput(content, lines))
    return outputs


def _run_fingerprint_command(
    command: Command, toolchain: Toolchain, workspace: Workspace
) -> FingerprintOutput:
    build = Build(
        run=command, env=toolchain.env, timeout=_FINGERPRINT_SECONDS, network=toolchain.network
    )
    tree = workspace.new_folder("empty")
    with workspace.task_context(build, {"tree": tree}) as context:
        run = context.run(command)
        status, message = run.status(None, None)
        if status is not Status.OK:
            raise MachineFaultError(f"the fingerprint command failed: {message}")
        lines = read_ends(run.log, 1 << 14).decode(errors="replace").splitlines()
        shown = _display_lines("\n".join(map(context.readable, lines)))
        folders = {"scratch": str(context.folder.parent), "tree": str(tree)}
        return FingerprintOutput(portable_digest(run.log, folders), shown)


def _installed_tools(toolchain: Toolchain, workspace: Workspace) -> tuple[Tool, ...]:
    """Returns the digest and version of each of the toolchain's programs that is installed."""
    env = workspace.machine.env | toolchain.env
    found = {
        name: sha for name in toolchain.programs if (sha := _program_digest(name, env["PATH"]))
    }
    keys = {
        name: digest(name, sha, env, workspace.machine.confinement.sandboxed)
        for name, sha in found.items()
        if _PRINTS_ITS_VERSION.fullmatch(os.path.basename(name))
    }
    now = time.monotonic()
    if stale := [name for name, key in keys.items() if _versions.get(key, (now,))[0] <= now]:
        build = Build(run="--version", env=toolchain.env, timeout=_VERSION_SECONDS)
        with workspace.task_context(build, {"tree": workspace.new_folder("empty")}) as context:
            for name in stale:
                version = _version(name, context)
                workspace.raise_if_cancelled()  # A killed run must not be cached as "no version".
                _versions[keys[name]] = now + _VERSION_CACHE_SECONDS, version
    return tuple(
        Tool(name=name, sha256=sha, version=_versions[keys[name]][1] if name in keys else None)
        for name, sha in found.items()
    )


def _version(name: str, context: TaskContext) -> str | None:
    with suppress(MachineFaultError):  # The command that needs the program will report the fault.
        if (run := context.run((name, "--version"))).status(None, None)[0] is Status.OK:
            lines = read_ends(run.log, 1 << 12).decode(errors="replace").splitlines()
            numbered = (line for line in lines if re.search(r"\d\.\d", line))
            return context.readable(next(numbered, "")).strip()[:200] or None
    return None


def _program_digest(name: str, search: str) -> str | None:
    """Returns the SHA-256 of a program, or None if it is not installed."""
    path = name if name.startswith("/") else shutil.which(name, path=search)
    return path and _content_digest(path)


def _content_digest(path: str) -> str | None:
    """Returns the SHA-256 of a file, cached until the file changes, or None if it is unreadable."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    status = os.stat(path)
    return _cached_digest(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def _add_what_a_sandbox_hides(
    toolchain: ToolchainPaths, home: str, settings: Iterable[tuple[str, str]]
) -> None:
    """Adds the software that only commands without a sandbox can reach.

    A folder is not added merely because a variable names it, since commands may keep a cache there.
    """
    toolchain.paths.append(f"{home}/.local/lib")
    for folder in glob(_OPT_PROGRAMS):
        toolchain.add_installation(folder)
    for name, value in settings:
        toolchain.paths += _SEARCHED_BY_COMPILER.findall(value)
        for path in filter(os.path.isabs, re.split(r"[\s:]", value)):
            if name == "PATH" or name.endswith(("_HOME", "_ROOT")):
                toolchain.add_installation(path if name == "PATH" else f"{path}/bin")
            elif os.access(path, os.X_OK):
                toolchain.add_program(path)


def _real_path(path: str, resolved: dict[str, str]) -> str:
    """Like ``os.path.realpath``, but resolves only once the folders that many paths share."""
    if path not in resolved:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            resolved[path] = os.path.realpath(path)
        else:
            resolved[path] = os.path.join(_real_path(folder, resolved), name)
    return resolved[path]


def _is_managed(path: str) -> bool:
    """Whether the package manager's records cover everything deeper in this folder."""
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


def _describe(files: list[_File], largest: int = _MAX_HASHED_BYTES) -> Iterator[str]:
    """Describes files by content if they are few and small, and otherwise by size and time.

    Content is better, because two machines install the same file at different times.
    """
    for path, status in files:
        if len(files) <= _MAX_HASHED_FILES and status.st_size <= largest:
            yield f"{path} {_content_digest(path)}"
        else:
            yield f"{path} {status.st_size} {status.st_mtime_ns}"


@lru_cache(maxsize=1 << 16)
def _cached_digest(path: str, _status: tuple[int, ...]) -> str:
    return digest_of(Path(path))
