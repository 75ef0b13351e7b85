"""Points ccache, sccache, Cargo and pip at their folders, and compilers at a compiler cache.

Scripts with the compilers' names come first on PATH, so no build system needs a setting. Build
systems remember the scripts' paths, so gates have them too, and there they call the compiler alone.
"""

import mmap
import os
import re
import shlex
import shutil
import socket
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from stackqual.domain.builds import COMPILER_CACHES
from stackqual_workers.sandbox.layout import ROOT

SCRIPTS = ".bin"
SALTED = "OBJCPLUS_INCLUDE_PATH"
"""Only ccache's direct mode hashes it, and only an Objective-C++ compiler looks in its folders."""

_FOLDERS = {
    "ccache": "CCACHE_DIR",
    "sccache": "SCCACHE_DIR",
    "cargo": "CARGO_HOME",
    "pip": "PIP_CACHE_DIR",
}
_COMPILER = re.compile(r"([\w.]+-){0,4}(gcc|g\+\+)(-[\d.]+)?|cc|c\+\+|clang(\+\+)?(-[\d.]+)?")
_FOR_C, _FOR_RUST, _RUSTC = "_STACKQUAL_C_CACHE", "_STACKQUAL_RUST_CACHE", "cached-rustc"
_UNCACHED, _MOST_UNCACHED = "_STACKQUAL_UNCACHED", 500
# A compiler cache does not see the files that assembly includes, imported modules, or some lists.
_BYPASS = f"""\
case " $* " in *.[sS]" "* | *.sx" "* | *" -fmodule"* | *" -fprebuilt-"* | *.modmap" "* | \\
    *" -f"*list=*) {_FOR_C}= ;; esac
for _name in ${_UNCACHED}; do case "$* " in *"$_name "*) {_FOR_C}= ;; esac; done
"""
_LAUNCH = 'exec ${{{0}:+"${0}"}} {1}"$@"\n'
# Meson and many CMake projects call a compiler cache by themselves. One must not call another.
_STAND_IN = """\
case $1 in '' | -* | [a-z]*=*) exec {program} "$@" ;; esac
ours="${{0%/*}}/${{1##*/}}"
case $1 in */*) [ "$1" -ef "$ours" ] ;; *) [ -e "$ours" ] ;; esac && exec "$@"
"""


def installed(names: Collection[str], path: str) -> dict[str, str]:
    """The compiler caches among those names that the machine has, each with its program."""
    search = ":".join(_split(path)[1])
    found = {name: shutil.which(name, path=search) for name in COMPILER_CACHES if name in names}
    return {name: program for name, program in found.items() if program}


def write_scripts(folder: Path, names: Collection[str], path: str) -> None:
    if not (in_use := installed(names, path)):
        return
    folder.mkdir()
    for name, program in _compilers(path):
        if not (folder / name).exists():
            launch = _LAUNCH.format(_FOR_C, f"{shlex.quote(program)} ")
            _write(folder / name, _BYPASS + launch, program)
    for name, program in installed(COMPILER_CACHES, path).items():
        text = _STAND_IN.format(program=shlex.quote(program)) + _BYPASS + _LAUNCH.format(_FOR_C, "")
        _write(folder / name, text, program)
    if "sccache" in in_use:
        _write(folder / _RUSTC, _LAUNCH.format(_FOR_RUST, ""), in_use["sccache"])


def folder_variables(cache: Path, seen: str) -> dict[str, str]:
    """For a build and its gates, which see the folder ``cache`` at the path ``seen``."""
    env = {_FOLDERS[name]: f"{seen}/{name}" for name in os.listdir(cache) if name in _FOLDERS}
    if (cache / SCRIPTS / _RUSTC).exists():
        env["RUSTC_WRAPPER"] = f"{seen}/{SCRIPTS}/{_RUSTC}"
    return env


def path_with_scripts(cache: Path, seen: str, path: str) -> str:
    own, machines = _split(path)
    return ":".join([*own, f"{seen}/{SCRIPTS}", *machines]) if (cache / SCRIPTS).exists() else path


def build_variables(
    programs: Mapping[str, str], env: Mapping[str, str], size: int, salt: str, tree: Path | None
) -> dict[str, str]:
    """These switch the compiler caches on. ``tree`` is given if there is no sandbox."""
    found = {_FOR_C: next(iter(programs.values()))} if programs else {}
    kilobytes = max(size // 1024, 1)
    if "ccache" in programs:
        found |= {
            # The machine's settings may name a remote cache, which all pulls would share.
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_MAXSIZE": f"{kilobytes}Ki",
            "CCACHE_TEMPDIR": env["TMPDIR"],
            # Or ccache would distrust every header that was checked out a moment ago.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
            SALTED: ":".join(filter(None, [env.get(SALTED), f"{ROOT}/none/{salt}"])),
        }
        if tree:  # Each side is built in a folder of its own.
            found |= {"CCACHE_BASEDIR": str(tree), "CCACHE_NOHASHDIR": "1"}
    if "sccache" in programs:
        found |= {
            _FOR_RUST: programs["sccache"],
            "SCCACHE_CONF": f"{ROOT}/none/sccache.toml",
            "SCCACHE_CACHE_SIZE": f"{kilobytes}K",
            "SCCACHE_DIRECT": "false",  # It would miss a new header, as ccache's direct mode does.
            "SCCACHE_IDLE_TIMEOUT": "0",
            # Each build has its own server, since a server writes to one folder.
            "SCCACHE_SERVER_PORT": str(_free_port()),
        }
        if tree is None:
            found["SCCACHE_SERVER_UDS"] = "/tmp/sccache.socket"
    return found


def own_server(path: str) -> dict[str, str]:
    """For a build with no sandbox. Meson and many CMake projects call sccache by themselves.

    Two builds would share its server, and the one that ends first would kill it.
    """
    return {"SCCACHE_SERVER_PORT": str(_free_port())} if installed(["sccache"], path) else {}


def leaving_out(names: Collection[str]) -> dict[str, str]:
    """The variables by which the sources with those names go to the compiler alone."""
    if len(names) > _MOST_UNCACHED:
        return {_FOR_C: ""}
    # The scripts match the end of an argument, so the part that a shell takes as it is will do.
    endings = {re.split(r"[^\w.+-]", name)[-1] for name in names}
    return {_UNCACHED: " ".join(sorted(endings))} if endings else {}


def opens_port(names: Collection[str], path: str) -> bool:
    """Whether the build starts an sccache that is too old to listen on a socket file."""
    if (program := installed(names, path).get("sccache")) is None:
        return False
    with (
        suppress(OSError, ValueError),
        open(program, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(b"SCCACHE_SERVER_UDS") < 0
    return True


def _split(path: str) -> tuple[list[str], list[str]]:
    """PATH up to its last folder in the tree, whose programs still come first, and the rest."""
    folders = path.split(":")
    own = [at for at, one in enumerate(folders) if one[:1] != "/" or one.startswith(f"{ROOT}/")]
    # A stray colon at the end must not switch the caches off.
    end = max((at + 1 for at in own if at + 1 < len(folders)), default=0)
    return folders[:end], folders[end:]


def _compilers(path: str) -> Iterator[tuple[str, str]]:
    for folder in filter(os.path.isabs, _split(path)[1]):
        with suppress(OSError):
            for name in filter(_COMPILER.fullmatch, os.listdir(folder)):
                real = Path(program := f"{folder}/{name}").resolve()
                if real.is_file() and os.access(real, os.X_OK) and real.name not in COMPILER_CACHES:
                    yield name, program


def _write(script: Path, text: str, program: str) -> None:
    """With the program's time, by which build tools tell that a compiler has changed."""
    script.write_bytes(os.fsencode(f"#!/bin/sh\n{text}"))
    script.chmod(0o755)
    status = os.stat(program)
    os.utime(script, ns=(status.st_atime_ns, status.st_mtime_ns))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
