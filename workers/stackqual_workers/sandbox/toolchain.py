"""Finds the machine's files that commands need, without exposing home folders or projects.

Those files are the system's folders, the installations of the programs on PATH, the sources of
editable Python packages, and the registry settings of Cargo and pip.
"""

import configparser
import csv
import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Only these entries of /etc are shown, since services and package managers keep passwords there.
_ETC = re.compile(
    r"alternatives|ld\.so\..*|ld-musl.*|passwd|group|nsswitch\.conf|hosts|localtime|os-release"
    r"|debian_version|protocols|services|mime\.types|terminfo|fonts|java.*|python3.*|perl|clang.*"
    r"|OpenCL|vulkan|crypto-policies"
)
_OTHER_SYSTEM_PATHS = (
    "/sys/devices/system/cpu",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf",
)
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/ca-certificates"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/ca-trust"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem"),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
# The folders beside an installation's bin. The last line is for ROCm, CUDA and Homebrew.
_INSTALLATION_PARTS = re.compile(
    r"s?bin|lib(32|64|exec)?|include|share|pyvenv\.cfg|\w+-(\w+-)?linux-\w+"
    r"|amdgcn|llvm|nvvm|targets|Cellar|opt"
)
_SHEBANG = re.compile(rb"#! *(/\S+)")
_VENV_HOME = re.compile(r"^home *= *(/.*?)\s*$", re.MULTILINE)

_OWN_PACKAGES = "OWN_PYTHON_PACKAGES"
_PROJECT_FILES = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_NO_PACKAGE = (".git", "pyvenv.cfg", "conda-meta")
_QUOTED_PATH = re.compile(r"""(['"])(/.+?)\1""")
_MODULE_SUFFIXES = (".py", ".so")

# Cargo reads this from any folder above the tree, wherever its own home is.
_CARGO_CONFIG, _PIP_CONFIG = "/.cargo/config.toml", "/etc/pip.conf"
_CARGO_URL_KEYS = ("registry", "index")
_PIP_FILES = ("/etc/xdg/pip/pip.conf", _PIP_CONFIG)
_PIP_FILES_IN_HOME = (".pip/pip.conf", ".config/pip/pip.conf")
_PLAIN_URL = re.compile(r"(?:sparse\+)?https?://[\w.:-]+(?P<path>(?:/[\w.+~-]*)*)")
# Some registries take their token as a part of the path.
_TOKEN = re.compile(r"[A-Za-z0-9]{16}|[^/]{32}")


@dataclass(frozen=True)
class _EditableInstall:
    name: str
    project: Path
    import_paths: list[Path]
    """The folders that it adds to the import path, and the packages and modules that it maps."""


def within(path: str, folders: Iterable[str]) -> bool:
    """Whether the path is one of the folders, or is inside one."""
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def system_paths(env: Mapping[str, str], *, network: bool) -> Iterator[str]:
    """Yields the operating system's paths that every sandbox shows."""
    yield from (*_SYSTEM, *_OTHER_SYSTEM_PATHS)
    yield from (f"/etc/{name}" for name in _names("/etc") if _ETC.fullmatch(name))
    if network:
        yield from _FOR_NETWORK
        yield from (env[name] for name in _CERTIFICATE_VARIABLES if name in env)


class ToolchainPaths:
    """Collects the ``paths`` that programs need. They may lead through links, or not exist."""

    def __init__(self, env: Mapping[str, str], homes: Iterable[str]) -> None:
        self.paths = [str(source) for source in editable_sources(env)]
        self._env, self._homes = env, list(homes)
        self._seen: set[tuple[str, str]] = set()
        for folder in filter(os.path.isabs, env["PATH"].split(":")):
            self._add_path_folder(folder)
        for folder in filter(os.path.isabs, env.get("LD_LIBRARY_PATH", "").split(":")):
            self.add_libraries(folder)
        for value in env.values():  # As in CC=/opt/gcc/bin/gcc.
            if os.path.isabs(value) and _is_program(value):
                self.add_program(value)

    def add_libraries(self, folder: str) -> None:
        """Adds a library folder, or only its shared libraries if it is a home or a project."""
        self.paths += glob(f"{folder}/*.so*") if self._is_home_or_project(folder) else [folder]

    def add_program(self, name: str) -> None:
        """Adds a program, its installation, and the interpreter on its ``#!`` line."""
        path = name if os.path.isabs(name) else shutil.which(name, path=self._env["PATH"])
        if not (
            path
            and os.path.isabs(path)
            and os.path.isfile(path)
            and self._is_first_visit("run", path)
        ):
            return
        self.paths.append(path)
        # A virtual environment's python is a link, and needs what is at both ends.
        for folder in (os.path.dirname(path), os.path.dirname(os.path.realpath(path))):
            self.add_installation(folder)
        with suppress(OSError), open(path, "rb") as file:
            if shebang := _SHEBANG.match(file.read(256)):
                self.add_program(os.fsdecode(shebang[1]))

    def add_installation(self, folder: str) -> None:
        """Adds what the programs in a folder load from beside it, such as ``lib`` for ``bin``."""
        prefix, name = os.path.split(real := os.path.realpath(folder))
        if (
            within(real, _SYSTEM)
            or not self._is_first_visit("beside", real)
            or self._contains_home(prefix)
        ):
            return
        names = _names(prefix)
        if name == "shims" and {"versions", "installs"} & {*names}:  # pyenv, asdf and the like
            self.paths += [prefix, *self._in_homes(".python-version", ".tool-versions")]
        elif name not in ("bin", "sbin", "condabin"):
            return
        elif "conda-meta" in names:
            self.paths.append(prefix)
        # ~/.local/share has every application's data, so it stays hidden.
        elif os.path.basename(prefix) == ".local":
            self.paths.append(f"{prefix}/lib")
        elif ".git" not in names or "pyvenv.cfg" in names:
            self.paths += [
                f"{prefix}/{part}" for part in names if _INSTALLATION_PARTS.fullmatch(part)
            ]
        with suppress(OSError), open(f"{prefix}/pyvenv.cfg", errors="replace") as file:
            for interpreters in _VENV_HOME.findall(file.read()):
                self._add_path_folder(interpreters)

    def _add_path_folder(self, folder: str) -> None:
        if not self._is_first_visit("path", folder):
            return
        if self._is_home_or_project(folder):
            self.paths += filter(_is_program, (f"{folder}/{name}" for name in _names(folder)))
        else:
            self.paths.append(folder)
            self.add_installation(folder)
        if os.path.exists(f"{folder}/rustup"):
            self.paths += [self._env.get("RUSTUP_HOME", ""), *self._in_homes(".rustup")]
        # Following the thousands of links in /usr/bin would slow every start.
        if os.path.realpath(folder) not in ("/usr/bin", "/usr/sbin"):
            with suppress(OSError), os.scandir(folder) as entries:
                links = [entry.path for entry in entries if entry.is_symlink()]
                for link in links:
                    if "/" in os.readlink(link) and _is_program(link):
                        self.add_program(link)

    def _is_home_or_project(self, folder: str) -> bool:
        """Whether the folder has private files besides programs, and must stay hidden."""
        return self._contains_home(os.path.realpath(folder)) or os.path.exists(f"{folder}/.git")

    def _contains_home(self, folder: str) -> bool:
        return folder in ("/", "/tmp") or any(within(home, [folder]) for home in self._homes)

    def _in_homes(self, *names: str) -> list[str]:
        return [f"{home}/{name}" for home in self._homes for name in names]

    def _is_first_visit(self, use: str, path: str) -> bool:
        known = (use, path) in self._seen
        self._seen.add((use, path))
        return not known


def editable_sources(env: Mapping[str, str]) -> list[Path]:
    """Returns the importable sources of editable Python packages, except the project's own.

    An editable install of the project points to the user's work tree, which would then be imported
    on both sides. So this returns nothing unless the policy names the project's own packages in
    OWN_PYTHON_PACKAGES. Files of a dependency's clone that cannot be imported are left out.
    """
    if _OWN_PACKAGES not in env:
        return []
    names = {_normalised(name) for name in env[_OWN_PACKAGES].split()}
    installs = [install for folder in _site_packages(env) for install in _editable_installs(folder)]
    own = {_clone_of(one.project) for one in installs if _normalised(one.name) in names}
    import_paths = (
        import_path
        for one in installs
        if _clone_of(one.project) not in own
        for import_path in one.import_paths
    )
    return sorted({source for import_path in import_paths for source in _importable(import_path)})


def visible_sources(env: Mapping[str, str], *, sandboxed: bool) -> list[Path]:
    """Returns the editable sources that are part of the environment's fingerprint.

    Without a sandbox, commands can import them even if the policy does not name the project's own
    packages. Those packages are then assumed to be in the clone that the user works in, and are
    left out so that the user's edits do not cause new runs.
    """
    if sandboxed or _OWN_PACKAGES in env:
        return editable_sources(env)
    ours = {_clone_of(Path.cwd()), _clone_of(Path(__file__))}
    return [
        one for one in editable_sources({**env, _OWN_PACKAGES: ""}) if _clone_of(one) not in ours
    ]


class Registries:
    """The settings that tell the user's Cargo and pip where to get packages.

    The original files may contain tokens, so the sandbox gets copies with only the token-free
    addresses. ``paths`` lists the vendored crates and the certificates that the copies name.
    """

    def __init__(self, homes: Iterable[str], *, network: bool) -> None:
        self._copies: dict[str, str] = {}
        self._cargo_file: Path | None = None
        self.paths: list[str] = []
        for home in map(Path, list(homes)[:1]):
            # Ignore a file that Cargo or pip would reject.
            with suppress(OSError, RuntimeError, ValueError, AttributeError, TypeError):
                self._add_cargo(Path(os.environ.get("CARGO_HOME") or home / ".cargo"))
            if network:
                with suppress(ValueError, configparser.Error):
                    self._add_pip(home)

    def mounts(self, folder: Path, shows: Callable[[str], bool]) -> dict[str, tuple[str, ...]]:
        """Writes the copies to ``folder``, and returns their mounts.

        If the sandbox already ``shows`` an original file, because the operator lists it, commands
        get that whole file.
        """
        files = {path: folder / os.path.basename(path) for path in self._copies}
        for path, file in files.items():
            file.write_text(self._copies[path], errors="surrogateescape")
        if self._cargo_file and shows(str(self._cargo_file)):
            files[_CARGO_CONFIG] = self._cargo_file
        return {path: ("--ro-bind", str(file)) for path, file in files.items() if not shows(path)}

    def _add_cargo(self, folder: Path) -> None:
        file = folder / ("config" if (folder / "config").exists() else "config.toml")
        self._cargo_file = file.resolve(strict=True)
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        copied: dict[tuple[str, ...], Any] = {}
        folders = []
        for table in ("source", "registries"):
            for name, keys in settings.get(table, {}).items():
                for key, value in keys.items():
                    if key in ("directory", "local-registry"):
                        folders.append(value := str(folder.parent / value))
                    elif not (
                        key == "replace-with"
                        or (key in _CARGO_URL_KEYS and _is_url_without_secret(value))
                    ):
                        continue
                    copied[table, name, key] = value
        # Cargo refuses a replacement that is not defined.
        defined = {name for _, name, key in copied if key != "replace-with"}
        copied = {at: to for at, to in copied.items() if at[2] != "replace-with" or to in defined}
        if authorities := settings.get("http", {}).get("cainfo"):
            copied["http", "cainfo"] = str(folder.parent / authorities)
            folders.append(copied["http", "cainfo"])
        if copied:
            self.paths += folders
            self._copies[_CARGO_CONFIG] = "".join(
                f"{'.'.join(map(_quoted, at))} = {_quoted(value)}\n" for at, value in copied.items()
            )

    def _add_pip(self, home: Path) -> None:
        parser = configparser.RawConfigParser()
        parser.read([*_PIP_FILES, *(home / name for name in _PIP_FILES_IN_HOME)], "utf-8-sig")
        settings = {
            key.replace("_", "-"): value
            for section in filter(parser.has_section, ("global", "install"))
            for key, value in parser.items(section)
        }
        copied = {
            key: " ".join(filter(_is_url_without_secret, settings.get(key, "").split()))
            for key in ("index-url", "extra-index-url")
        }
        copied["trusted-host"] = " ".join(settings.get("trusted-host", "").split())
        copied["cert"] = os.path.expanduser(settings.get("cert", ""))
        if lines := [f"{key} = {value}\n" for key, value in copied.items() if value]:
            self.paths.append(copied["cert"])
            self._copies[_PIP_CONFIG] = "".join(["[global]\n", *lines])


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _clone_of(path: Path) -> Path:
    return next((top for top in (path, *path.parents) if os.path.exists(top / ".git")), path)


def _site_packages(env: Mapping[str, str]) -> list[Path]:
    """Finds the package folders of the first ``python3`` on PATH.

    That program is not asked, because running it here would bypass the sandbox.
    """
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
    return [
        prefix / "lib" / python / name
        for prefix in prefixes
        for python in _names(f"{prefix}/lib")
        if python.startswith("python3")
        for name in _names(f"{prefix}/lib/{python}")
        if name.endswith("-packages")
    ]


def _editable_installs(packages: Path) -> Iterator[_EditableInstall]:
    # Every job looks for these, and `Path.glob` takes several times as long.
    names = _names(str(packages))
    # `setup.py develop` writes these links.
    for link in (packages / name for name in names if name.endswith(".egg-link")):
        if os.path.isabs(folder := _text(link).partition("\n")[0].strip()):
            yield _EditableInstall(link.stem, Path(folder), [Path(folder)])
    origins = (f"{packages}/{n}/direct_url.json" for n in names if n.endswith(".dist-info"))
    for origin in map(Path, filter(os.path.exists, origins)):
        # An install whose metadata pip could not read either does not work, so skip it.
        with suppress(ValueError, LookupError, TypeError, csv.Error):
            source = json.loads(_text(origin))
            if source["dir_info"]["editable"]:
                project = Path(os.path.realpath(unquote(urlsplit(source["url"]).path)))
                rows = csv.reader(_text(origin.with_name("RECORD")).splitlines())
                hooks = [packages / row[0] for row in rows if row and "/" not in row[0]]
                import_paths = [Path(path) for hook in hooks for path in _paths_in(hook)]
                inside = [one for one in import_paths if one.resolve().is_relative_to(project)]
                yield _EditableInstall(origin.parent.name.partition("-")[0], project, inside)


def _paths_in(hook: Path) -> list[str]:
    """Returns the paths in an editable install's import hook.

    Each build backend writes its own kind of hook, but all of them spell out their paths.
    """
    if hook.suffix == ".pth":
        return [line.rstrip() for line in _text(hook).splitlines() if line.startswith("/")]
    return [path for _, path in _QUOTED_PATH.findall(_text(hook))] if hook.suffix == ".py" else []


def _importable(import_path: Path) -> list[Path]:
    """Returns what Python can import from the path, leaving out the rest of a project's clone."""
    if import_path.name == "__init__.py":
        import_path = import_path.parent
    if not os.path.isdir(import_path):  # setuptools maps a module without its suffix.
        stem = import_path.name.partition(".")[0]
        return [one for one in _entries(import_path.parent) if _module_name(one) == stem]
    if not any(os.path.exists(import_path / name) for name in _PROJECT_FILES):
        return [import_path]
    return [
        entry
        for entry in _entries(import_path)
        if _module_name(entry) or entry.suffix == ".egg-info" or _is_package(entry)
    ]


def _module_name(path: Path) -> str | None:
    return path.name.partition(".")[0] if path.suffix in _MODULE_SUFFIXES else None


def _is_package(folder: Path) -> bool:
    if not folder.name.isidentifier() or any(os.path.exists(folder / n) for n in _NO_PACKAGE):
        return False
    return any(os.path.exists(one / "__init__.py") for one in (folder, *_entries(folder)))


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in _names(str(folder))]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return ""


def _is_url_without_secret(url: str) -> bool:
    plain = _PLAIN_URL.fullmatch(url)
    return bool(plain and not _TOKEN.search(plain["path"]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
