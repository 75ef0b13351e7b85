"""Answers what gates ask about a mirror's trees."""

import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path

from stackqual.domain.sources import Drift
from stackqual.git.drift import drift, entries, separated, stage
from stackqual.git.mirror import Mirror
from stackqual.git.program import git_with_status


class MirrorSources:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def paths(self, tree: str) -> list[str]:
        return list(entries(self._mirror, tree))

    def ignored(self, tree: str, paths: Collection[str], scratch: Path) -> set[str]:
        if not paths:
            return set()
        _, found = git_with_status(
            self._mirror.path,
            *("check-ignore", "--no-index", "-z", "--stdin"),
            stdin=separated([f"./{path}" for path in paths]),  # A leading colon is magic.
            env=self._with_only(".gitignore", tree, scratch),
            accept=(0, 1),
        )
        return {os.fsdecode(path).removeprefix("./") for path in found.split(b"\0")[:-1]}

    def drift(
        self, tree: str, folder: Path, present: Collection[str], scratch: Path
    ) -> Iterator[Drift]:
        return drift(self._mirror, tree, folder, present, scratch)

    def _with_only(self, name: str, tree: str, scratch: Path) -> dict[str, str]:
        named = [path for path in self.paths(tree) if posixpath.basename(path) == name]
        return stage(self._mirror, tree, named, scratch)
