"""Translates between the worker's paths and those that a sandboxed command sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Mounts:
    """With no sandbox there are none, and every path stands for itself."""

    folders: Mapping[str, str] = field(default_factory=dict)
    """Where commands see each of the worker's folders."""
    renamed: tuple[str, str] | None = None
    """A folder in the sandbox, and the name that it has while a command runs."""

    def inside(self, path: str | Path) -> str:
        return _translated(str(path), self.folders)

    def outside(self, path: str) -> str:
        return _translated(path, {seen: folder for folder, seen in self.folders.items()})


def _translated(path: str, folders: Mapping[str, str]) -> str:
    for old, new in folders.items():
        if path == old or path.startswith(f"{old}/"):
            return new + path[len(old) :]
    return path
