"""What one tool adds to a first policy."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    """A tool's share of the build. Its commands run in the starter's folder."""

    steps: Sequence[str]
    fingerprints: Sequence[str] = ()
    """Commands that print the versions of what the steps start."""
    network: bool = False
    caches: Sequence[str] = ()
    scratch: Sequence[str] = ()
    scripts: Sequence[str] = ()
    """The templates of the variables that the steps use."""
    own_packages: Sequence[str] = ()

    @property
    def compiles(self) -> bool:
        """Whether it takes care of the C and C++ in its folder."""
        return "ccache" in self.caches


@dataclass(frozen=True)
class Starter:
    tool: str
    gate: str
    """The name of its gate, and of that gate's template."""
    folder: str
    run: str
    does: str
    """What a pass of its gate means."""
    build: Recipe | None = None
    has_tests: bool = True
    more: Mapping[str, object] = field(default_factory=dict)
    """What else its template needs."""
    warnings: Sequence[str] = ()
    label: str = ""
    """Its gate's name, where another starter has the usual one."""

    @property
    def name(self) -> str:
        name = f"{self.label or self.gate}-{self.folder}"
        return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")

    @property
    def command(self) -> str:
        return self.inside([self.run])[0]

    def inside(self, steps: Sequence[str]) -> list[str]:
        """The steps as they are run from the top of the repository."""
        change = f"cd {shlex.quote(f'./{self.folder}')}"
        return [f"({change} && {step})" if self.folder else step for step in steps]


def lacking(*programs: str) -> list[str]:
    return [f"{name} is not on PATH; install it." for name in programs if not shutil.which(name)]


def toml(value: object) -> str:
    """JSON's strings and lists are TOML too, but one without escapes reads better."""
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        if "\n" in value and "'''" not in value:
            return f"'''\n{value}'''"
        if '"' in value and "'" not in value:
            return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
