"""The programs that commands name, as this machine has them."""

import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from stackqual.domain.builds import Build, Toolchain
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.observations import Status
from stackqual.domain.records import digest
from stackqual.domain.reports import Tool
from stackqual.gates.bench import Bench
from stackqual.gates.files import ends
from stackqual.store.blobs import digest_of
from stackqual_workers.workspace import CancelledError, Workspace

# Any other program might do its work when asked for its version.
_TELLS_ITS_VERSION = re.compile(
    r"(\w+-\w+-\w+-)?(cc|c\+\+|gcc|g\+\+|gfortran|(amd)?clang(\+\+|-format|-tidy)?|flang|hipcc|nvcc"
    r"|ld(\.\w+)?|llc|opt|llvm-\w+|lit|cmake|ctest|make|ninja|meson|cargo|rustc|python|pytest)"
    r"-?[\d.]*"
)
_VERSION_SECONDS = 120
_REMEMBERED_SECONDS = 60
"""Not for good: what a shim or a script starts can change while it stays the same."""
_versions: dict[str, tuple[float, str | None]] = {}


def tools_of(toolchain: Toolchain, workspace: Workspace) -> tuple[Tool, ...]:
    """The toolchain's programs that this machine has."""
    env = workspace.machine.env | toolchain.env
    found = {name: sha for name in toolchain.programs if (sha := _program(name, env["PATH"]))}
    keys = {
        name: digest(name, sha, env, workspace.machine.confinement.sandboxed)
        for name, sha in found.items()
        if _TELLS_ITS_VERSION.fullmatch(os.path.basename(name))
    }
    now = time.monotonic()
    if stale := [name for name, key in keys.items() if _versions.get(key, (now,))[0] <= now]:
        how = Build(run="--version", env=toolchain.env, timeout=_VERSION_SECONDS)
        with workspace.bench(how, {"tree": workspace.new_folder("empty")}) as bench:
            for name in stale:
                version = _version(name, bench)
                if workspace.cancelled.is_set():  # Its run was killed, and tells nothing.
                    raise CancelledError
                _versions[keys[name]] = now + _REMEMBERED_SECONDS, version
    return tuple(
        Tool(name=name, sha256=sha, version=_versions[keys[name]][1] if name in keys else None)
        for name, sha in found.items()
    )


def _version(name: str, bench: Bench) -> str | None:
    with suppress(MachineFaultError):  # The command that needs it will say why.
        if (run := bench.run((name, "--version"))).status(None, None)[0] is Status.OK:
            lines = ends(run.log, 1 << 12).decode(errors="replace").splitlines()
            numbered = (line for line in lines if re.search(r"\d\.\d", line))
            return bench.readable(next(numbered, "")).strip()[:200] or None
    return None


def _program(name: str, search: str) -> str | None:
    """Its SHA-256, if it is installed."""
    path = name if name.startswith("/") else shutil.which(name, path=search)
    return path and content_digest(path)


def sources_digest(sources: Iterable[Path]) -> str:
    """Of the files' contents, and of their names below each source, wherever that is."""
    files = []
    for source in sources:
        files.append((source.name, content_digest(str(source))))
        for folder, inner, names in os.walk(source):
            inner[:] = [name for name in inner if name != "__pycache__" and name[0] != "."]
            below = os.path.relpath(folder, source.parent)
            files += [(f"{below}/{name}", content_digest(f"{folder}/{name}")) for name in names]
    return digest(sorted(map(ascii, files)))


def content_digest(path: str) -> str | None:
    """None unless it is a file that can be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    status = os.stat(path)
    return _digest(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1 << 16)
def _digest(path: str, _status: tuple[int, ...]) -> str:
    return digest_of(Path(path))
