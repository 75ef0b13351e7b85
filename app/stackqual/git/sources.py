"""Answers what gates ask about a mirror's trees."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import pygit2

from stackqual.domain.sources import Complaint, Drift, Edit
from stackqual.git.drift import LINK, drift, entries, separated, stage
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, git_with_status
from stackqual.git.trees import read_blob

_DIFF = ("diff-tree", "-r", "--find-renames", "-l5000")
_COMPLAINT = re.compile(
    rb":(\d+): (?:(leftover conflict marker|new blank line at EOF)\.?|([a-z, ]+)\.\n\+.*)\n"
)


class MirrorSources:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._entries = cache(partial(entries, mirror))

    def paths(self, tree: str) -> list[str]:
        return list(self._entries(tree))

    def edits(self, old: str, new: str) -> list[Edit]:
        fields, found = iter(git(self._mirror.path, *_DIFF, "-z", old, new).split(b"\0")[:-1]), []
        for row in fields:
            old_mode, new_mode, _, _, status = row.removeprefix(b":").split()
            source = os.fsdecode(next(fields))
            path = os.fsdecode(next(fields)) if status.startswith(b"R") else source
            was, stays = old_mode.startswith(b"100"), new_mode.startswith(b"100")
            if was or stays:
                found.append(Edit(source if was else None, path if stays else None))
        return found

    def contents(self, tree: str, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            if (entry := self._entries(tree)[path]).mode != LINK:
                yield path, read_blob(self._mirror, entry.blob)

    def added_lines(self, before: bytes, after: bytes) -> list[range]:
        return [new for _, new in self.changed_lines(before, after)]

    def changed_lines(self, before: bytes, after: bytes) -> list[tuple[range, range]]:
        as_text = pygit2.enums.DiffOption.FORCE_TEXT
        patch = pygit2.Patch.create_from(before, after, flag=as_text, context_lines=0)
        return [
            (
                range(hunk.old_start, hunk.old_start + hunk.old_lines),
                range(hunk.new_start, hunk.new_start + hunk.new_lines),
            )
            for hunk in patch.hunks
        ]

    def whitespace(self, old: str, new: str, attributes: str, scratch: Path) -> Iterator[Complaint]:
        env = self._with_only(".gitattributes", attributes, scratch)
        check = ("-C", env["GIT_WORK_TREE"], *_DIFF, "--check", old, new)
        _, said = git_with_status(self._mirror.path, *check, env=env, accept=(0, 2))
        start = 0
        # Git does not quote these names, so only the tree can say where one ends.
        for found in _COMPLAINT.finditer(said):
            if (path := os.fsdecode(said[start : found.start()])) in self._entries(new):
                yield Complaint(path, int(found[1]), (found[2] or found[3]).decode())
                start = found.end()
        if start != len(said):
            raise GitError(f"git diff --check said something unknown: {said[start:][:200]!r}")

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
