"""Which of the machine's files its programs need, short of whole home folders and projects."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob

from stackqual_workers.sandbox.editables import editable_sources

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The rest of /etc is where services, and package managers too, keep their passwords.
_ETC = re.compile(
    r"alternatives|ld\.so\..*|ld-musl.*|passwd|group|nsswitch\.conf|hosts|localtime|os-release"
    r"|debian_version|protocols|services|mime\.types|terminfo|fonts|java.*|python3.*|perl|clang.*"
    r"|OpenCL|vulkan|crypto-policies"
)
_ALSO = ("/sys/devices/system/cpu", "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf")
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/ca-certificates"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/ca-trust"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem"),
)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
# What lies beside an installation's bin; the later names are ROCm's, CUDA's and Homebrew's.
_PARTS = re.compile(
    r"s?bin|lib(32|64|exec)?|include|share|pyvenv\.cfg|\w+-(\w+-)?linux-\w+"
    r"|amdgcn|llvm|nvvm|targets|Cellar|opt"
)
_SHEBANG = re.compile(rb"#! *(/\S+)")
_VENV_HOME = re.compile(r"^home *= *(/.*?)\s*$", re.MULTILINE)


def within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


def system(env: Mapping[str, str], *, network: bool) -> Iterator[str]:
    yield from (*SYSTEM, *_ALSO)
    yield from (f"/etc/{name}" for name in _names("/etc") if _ETC.fullmatch(name))
    if network:
        yield from _FOR_NETWORK
        yield from (env[name] for name in _CERTIFICATES if name in env)


class Toolchain:
    """Gathers ``paths``, which may lead through links and need not exist."""

    def __init__(self, env: Mapping[str, str], homes: Iterable[str]) -> None:
        self.paths = [str(source) for source in editable_sources(env)]
        self._env, self._homes = env, list(homes)
        self._seen: set[tuple[str, str]] = set()
        for folder in filter(os.path.isabs, env["PATH"].split(":")):
            self._on_path(folder)
        for folder in filter(os.path.isabs, env.get("LD_LIBRARY_PATH", "").split(":")):
            self.add_libraries(folder)
        for value in env.values():  # As in CC=/opt/gcc/bin/gcc.
            if os.path.isabs(value) and _is_program(value):
                self.add_program(value)

    def add_libraries(self, folder: str) -> None:
        self.paths += glob(f"{folder}/*.so*") if self._is_more(folder) else [folder]

    def add_program(self, name: str) -> None:
        path = name if os.path.isabs(name) else shutil.which(name, path=self._env["PATH"])
        if not (path and os.path.isabs(path) and os.path.isfile(path) and self._new("run", path)):
            return
        self.paths.append(path)
        # A virtual environment's python is a link, and needs what is at both ends.
        for folder in (os.path.dirname(path), os.path.dirname(os.path.realpath(path))):
            self.add_installation(folder)
        with suppress(OSError), open(path, "rb") as file:
            if shebang := _SHEBANG.match(file.read(256)):
                self.add_program(os.fsdecode(shebang[1]))

    def add_installation(self, folder: str) -> None:
        """What the programs in that folder load from beside it."""
        prefix, name = os.path.split(real := os.path.realpath(folder))
        if within(real, SYSTEM) or not self._new("beside", real) or self._holds_home(prefix):
            return
        names = _names(prefix)
        if name == "shims" and {"versions", "installs"} & {*names}:  # pyenv and its kin
            self.paths += [prefix, *self._in_homes(".python-version", ".tool-versions")]
        elif name not in ("bin", "sbin", "condabin"):
            return
        elif "conda-meta" in names:
            self.paths.append(prefix)
        elif os.path.basename(prefix) == ".local":  # Its share is every application's data.
            self.paths.append(f"{prefix}/lib")
        elif ".git" not in names or "pyvenv.cfg" in names:
            self.paths += [f"{prefix}/{part}" for part in names if _PARTS.fullmatch(part)]
        with suppress(OSError), open(f"{prefix}/pyvenv.cfg", errors="replace") as file:
            for interpreters in _VENV_HOME.findall(file.read()):
                self._on_path(interpreters)

    def _on_path(self, folder: str) -> None:
        if not self._new("path", folder):
            return
        if self._is_more(folder):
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

    def _is_more(self, folder: str) -> bool:
        """Whether it is a home folder or a project, and not just a place for programs."""
        return self._holds_home(os.path.realpath(folder)) or os.path.exists(f"{folder}/.git")

    def _holds_home(self, folder: str) -> bool:
        return folder in ("/", "/tmp") or any(within(home, [folder]) for home in self._homes)

    def _in_homes(self, *names: str) -> list[str]:
        return [f"{home}/{name}" for home in self._homes for name in names]

    def _new(self, use: str, path: str) -> bool:
        known = (use, path) in self._seen
        self._seen.add((use, path))
        return not known


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
