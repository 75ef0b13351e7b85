"""Whether a program that cannot be found is the machine's to provide, or the change's."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass

_SHEBANG = re.compile(rb"#! *(/[\w./+-]+)[ \t\n]")
_HINT = "add its folder to STACKQUAL_SANDBOX_PATHS"


@dataclass(frozen=True)
class Tools:
    """Where a command's programs come from."""

    path: str
    cwd: str
    own_folders: tuple[str, ...]
    hides: Callable[[str], bool] | None = None
    """Whether the sandbox, if there is one, keeps a path from commands."""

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
        if self.hides and self._of_the_machine(program):
            return f"{program} does not find {library} in the sandbox; {_HINT}"
        return None

    def _find(self, name: str) -> str | None:
        path = os.path.join(self.cwd, name) if "/" in name else shutil.which(name, path=self.path)
        return path if path and os.path.isfile(path) else None

    def _hidden(self, path: str) -> bool:
        return self.hides is not None and self.hides(path)

    def _of_the_machine(self, name: str) -> bool:
        return not name.startswith(self.own_folders) if name[0] == "/" else "/" not in name


def _interpreter(script: str) -> str | None:
    # Another item may be running in the tree, and could put a pipe there.
    with open(
        script, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
    ) as file:
        shebang = _SHEBANG.match(file.read(256) or b"")
    return shebang[1].decode() if shebang else None
