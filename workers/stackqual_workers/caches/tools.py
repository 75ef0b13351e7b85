"""Points ccache, sccache, Cargo and pip at their folders, and compilers at a compiler cache.

Wrapper scripts with the compilers' names come first on PATH, so no build system needs a setting.
Build systems remember the scripts' paths, so gates get the scripts too, but in a gate they call the
compiler directly.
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

from stackqual.core.builds import COMPILER_CACHES
from stackqual_workers.sandbox.bubblewrap import ROOT

SCRIPTS = ".bin"
SALT_VARIABLE = "OBJCPLUS_INCLUDE_PATH"
"""The variable that carries the salt of ccache's direct mode.

Only the direct mode hashes it, and only an Objective-C++ compiler searches its folders.
"""

_FOLDER_VARIABLES = {
    "ccache": "CCACHE_DIR",
    "sccache": "SCCACHE_DIR",
    "cargo": "CARGO_HOME",
    "pip": "PIP_CACHE_DIR",
}
_COMPILER = re.compile(r"([\w.]+-){0,4}(gcc|g\+\+)(-[\d.]+)?|cc|c\+\+|clang(\+\+)?(-[\d.]+)?")
_FOR_C, _FOR_RUST, _RUSTC = "_STACKQUAL_C_CACHE", "_STACKQUAL_RUST_CACHE", "cached-rustc"
_UNCACHED, _MAX_UNCACHED = "_STACKQUAL_UNCACHED", 500
# These arguments bypass the cache, which does not see the files that assembly includes, imported
# modules, or the files of options such as -fsanitize-ignorelist.
_BYPASS = f"""\
case " $* " in *.[sS]" "* | *.sx" "* | *" -fmodule"* | *" -fprebuilt-"* | *.modmap" "* | \\
    *" -f"*list=*) {_FOR_C}= ;; esac
for _name in ${_UNCACHED}; do case "$* " in *"$_name "*) {_FOR_C}= ;; esac; done
"""
_LAUNCH = 'exec ${{{0}:+"${0}"}} {1}"$@"\n'
# Meson and many CMake projects call a compiler cache themselves. This script replaces it on PATH,
# so that one cache never calls another.
_CACHE_WRAPPER = """\
case $1 in '' | -* | [a-z]*=*) exec {program} "$@" ;; esac
ours="${{0%/*}}/${{1##*/}}"
case $1 in */*) [ "$1" -ef "$ours" ] ;; *) [ -e "$ours" ] ;; esac && exec "$@"
"""


def installed(names: Collection[str], path: str) -> dict[str, str]:
    """Maps each named compiler cache that is installed to the path of its program."""
    search = ":".join(_split_path(path)[1])
    found = {name: shutil.which(name, path=search) for name in COMPILER_CACHES if name in names}
    return {name: program for name, program in found.items() if program}


def write_scripts(folder: Path, names: Collection[str], path: str) -> None:
    """Writes a wrapper script for each compiler and each compiler cache on PATH."""
    if not (in_use := installed(names, path)):
        return
    folder.mkdir()
    for name, program in _compilers(path):
        if not (folder / name).exists():
            launch = _LAUNCH.format(_FOR_C, f"{shlex.quote(program)} ")
            _write(folder / name, _BYPASS + launch, program)
    for name, program in installed(COMPILER_CACHES, path).items():
        wrapper = _CACHE_WRAPPER.format(program=shlex.quote(program))
        _write(folder / name, wrapper + _BYPASS + _LAUNCH.format(_FOR_C, ""), program)
    if "sccache" in in_use:
        _write(folder / _RUSTC, _LAUNCH.format(_FOR_RUST, ""), in_use["sccache"])


def folder_variables(cache: Path, cache_path: str) -> dict[str, str]:
    """Returns the variables that point the tools of a build and its gates at their caches.

    ``cache`` is the worker's folder, and ``cache_path`` is the path at which commands see it.
    """
    env = {
        _FOLDER_VARIABLES[name]: f"{cache_path}/{name}"
        for name in os.listdir(cache)
        if name in _FOLDER_VARIABLES
    }
    if (cache / SCRIPTS / _RUSTC).exists():
        env["RUSTC_WRAPPER"] = f"{cache_path}/{SCRIPTS}/{_RUSTC}"
    return env


def path_with_scripts(cache: Path, cache_path: str, path: str) -> str:
    """Adds the wrapper scripts to PATH, after the tree's folders and before the machine's."""
    if not (cache / SCRIPTS).exists():
        return path
    own, on_machine = _split_path(path)
    return ":".join([*own, f"{cache_path}/{SCRIPTS}", *on_machine])


def build_variables(
    programs: Mapping[str, str], env: Mapping[str, str], size: int, salt: str, tree: Path | None
) -> dict[str, str]:
    """Returns the variables that turn on the compiler caches. ``tree`` is None in a sandbox."""
    found = {_FOR_C: next(iter(programs.values()))} if programs else {}
    kilobytes = max(size // 1024, 1)
    if "ccache" in programs:
        found |= {
            # The machine's settings may name a remote cache, which all pulls would share.
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_MAXSIZE": f"{kilobytes}Ki",
            "CCACHE_TEMPDIR": env["TMPDIR"],
            # Without this, ccache distrusts every header that was checked out a moment ago.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
            SALT_VARIABLE: ":".join(filter(None, [env.get(SALT_VARIABLE), f"{ROOT}/none/{salt}"])),
        }
        if tree:  # Each side is built in a folder of its own.
            found |= {"CCACHE_BASEDIR": str(tree), "CCACHE_NOHASHDIR": "1"}
    if "sccache" in programs:
        found |= {
            _FOR_RUST: programs["sccache"],
            "SCCACHE_CONF": f"{ROOT}/none/sccache.toml",
            "SCCACHE_CACHE_SIZE": f"{kilobytes}K",
            # Like ccache's direct mode, this mode would miss a new header.
            "SCCACHE_DIRECT": "false",
            "SCCACHE_IDLE_TIMEOUT": "0",
            # Each build has its own server, since a server writes to one folder.
            "SCCACHE_SERVER_PORT": str(_free_port()),
        }
        if tree is None:
            found["SCCACHE_SERVER_UDS"] = "/tmp/sccache.socket"
    return found


def own_sccache_server(path: str) -> dict[str, str]:
    """Returns the variables that give a build without a sandbox its own sccache server.

    Meson and many CMake projects call sccache without being asked to. Two builds would then share
    one server, and the build that ended first would kill it.
    """
    return {"SCCACHE_SERVER_PORT": str(_free_port())} if installed(["sccache"], path) else {}


def bypass_variables(names: Collection[str]) -> dict[str, str]:
    """Returns the variables that make the named source files bypass the compiler cache."""
    if len(names) > _MAX_UNCACHED:
        return {_FOR_C: ""}
    # The scripts match the end of an argument, so it is enough to pass the end of each name that
    # has no character special to a shell.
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


def _split_path(path: str) -> tuple[list[str], list[str]]:
    """Splits PATH after its last folder in the tree, whose programs must stay first."""
    folders = path.split(":")
    own = [at for at, one in enumerate(folders) if one[:1] != "/" or one.startswith(f"{ROOT}/")]
    # A stray colon at the end must not switch the caches off.
    end = max((at + 1 for at in own if at + 1 < len(folders)), default=0)
    return folders[:end], folders[end:]


def _compilers(path: str) -> Iterator[tuple[str, str]]:
    for folder in filter(os.path.isabs, _split_path(path)[1]):
        with suppress(OSError):
            for name in filter(_COMPILER.fullmatch, os.listdir(folder)):
                real = Path(program := f"{folder}/{name}").resolve()
                if real.is_file() and os.access(real, os.X_OK) and real.name not in COMPILER_CACHES:
                    yield name, program


def _write(script: Path, text: str, program: str) -> None:
    """Writes a script with the program's time, by which build tools notice a changed compiler."""
    script.write_bytes(os.fsencode(f"#!/bin/sh\n{text}"))
    script.chmod(0o755)
    status = os.stat(program)
    os.utime(script, ns=(status.st_atime_ns, status.st_mtime_ns))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
