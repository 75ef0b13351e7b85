"""What one tool adds to a first policy."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Starter:
    tool: str
    gate: str
    """The name of its gate, and of that gate's template."""
    folder: str
    run: str
    does: str
    """What a pass of its gate means."""
    build: str = ""
    compiler: str = ""
    """A command that prints the version of what its build starts."""
    network: bool = False
    scratch: Sequence[str] = ()
    more: Mapping[str, object] = field(default_factory=dict)
    """What else its template needs."""
    warnings: Sequence[str] = ()

    @property
    def name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_-]+", "-", f"{self.gate}-{self.folder}").strip("-")


def inside(folder: str, command: str) -> str:
    return f"(cd {shlex.quote(f'./{folder}')} && {command})" if folder else command


def lacking(program: str) -> list[str]:
    return [] if shutil.which(program) else [f"{program} is not on PATH; install it."]


def toml(value: object) -> str:
    """JSON's strings and lists are TOML too, but one without escapes reads better."""
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
