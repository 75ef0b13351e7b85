"""Whether what a command cannot find is the machine's to provide, or the change's."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from stackqual.gates.mounts import Mounts

_SHEBANG = re.compile(rb"#! *(/[\w./+-]+)[ \t\n]")
_HINT = "add its folder to STACKQUAL_SANDBOX_PATHS"
_MISSING = re.compile(
    r"no such file|not found|not exist|(?:cannot|can't|could not|couldn't|unable to|failed to) "
    r"(?:open|find|read|load|access|cd)|ENOENT|NoSuchFile",
    re.IGNORECASE,
)
_PATH = re.compile(r"""(?<![\w./~}-])(?=(/[^\0'"`:,;()<>\u2019]+))""")
_OFFLINE = re.compile(
    r"Temporary failure in name resolution|Could not resolve host|Network is unreachable|EAI_AGAIN"
)
_MOST_LINES, _MOST_PATHS, _LONGEST_LINE = 20, 8, 1000


class Sandbox(Protocol):
    def hides(self, path: str) -> bool:
        """Whether the path is not there for commands."""

    def withholds(self, path: str) -> bool:
        """Whether commands would have the path, if only the operator listed it."""


@dataclass(frozen=True)
class Tools:
    """Where a command's programs come from."""

    path: str
    cwd: str
    own_folders: tuple[str, ...]
    sandbox: Sandbox | None = None
    mounts: Mounts = field(default_factory=Mounts)

    def lack(self, name: str) -> str | None:
        """The machine's part, if it has one, in a program that cannot be found."""
        script = self._find(name)
        if script and not self._hidden(script) and (interpreter := _interpreter(script)):
            name, script = interpreter, self._find(interpreter)
        if script and self._hidden(script) and os.access(script, os.X_OK):
            return f"the sandbox hides {os.path.realpath(script)}; {_HINT}"
        if self._of_the_machine(name) and shutil.which(name, path=self.path) is None:
            return f"{name} is not installed on the worker"
        return None

    def lack_of_library(self, program: str, library: str) -> str | None:
        if self.sandbox and self._of_the_machine(program):
            return f"{program} does not find {library} in the sandbox; {_HINT}"
        return None

    def lack_of_file(self, log: str) -> str | None:
        """A file that the log misses, and that the command would have found with no sandbox."""
        if self.sandbox is None:
            return None
        for path in filter(self.sandbox.withholds, _missed(log)):
            if path.startswith("/dev/"):
                return f"the sandbox hides {path}; add it to STACKQUAL_SANDBOX_DEVICES"
            return f"the sandbox hides {path}; {_HINT}"
        return None

    def lack_of_network(self, said: str) -> str | None:
        if self.sandbox and _OFFLINE.search(said):
            return "the sandbox has no network; set network = true on the build or gate"
        return None

    def _find(self, name: str) -> str | None:
        name = self.mounts.outside(name)
        path = os.path.join(self.cwd, name) if "/" in name else shutil.which(name, path=self.path)
        return path if path and os.path.isfile(path) else None

    def _hidden(self, path: str) -> bool:
        return self.sandbox is not None and self.sandbox.hides(path)

    def _of_the_machine(self, name: str) -> bool:
        return not name.startswith(self.own_folders) if name[0] == "/" else "/" not in name


def _missed(log: str) -> Iterator[str]:
    """What may be absolute paths, in the last lines that say that something is not there."""
    lines = dict.fromkeys(
        line[:_LONGEST_LINE] for line in reversed(log.splitlines()) if "/" in line
    )
    for line in islice(filter(_MISSING.search, lines), _MOST_LINES):
        for found in _PATH.findall(line)[:_MOST_PATHS]:
            words = found.split(" ")[:_MOST_PATHS]  # A space may end the path, or be part of it.
            yield from (" ".join(words[:n]).rstrip(".") for n in range(len(words), 0, -1))


def _interpreter(script: str) -> str | None:
    # Another item may be running in the tree, and could put a pipe there.
    with open(
        script, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
    ) as file:
        shebang = _SHEBANG.match(file.read(256) or b"")
    return shebang[1].decode() if shebang else None
