"""Answers the questions that gates ask about source trees: edits, whitespace and drift."""

import hashlib
import os
import posixpath
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

import pygit2

from stackqual.core.sources import Drift, FileEdit, WhitespaceProblem
from stackqual.git.checkout import CheckoutEntry, listing_of
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, git_with_status, nul_separated
from stackqual.git.trees import LINK, SUBMODULE, read_blob, working_in

_LARGEST_DIFFED = 16 << 20
_DIFF_WITH_RENAMES = ("diff-tree", "-r", "--find-renames", "-l5000")
_COMPLAINT = re.compile(
    rb":(\d+): (?:(leftover conflict marker|new blank line at EOF)\.?|([a-z, ]+)\.\n\+.*)\n"
)


class MirrorSources:
    """The gates' view of the trees in a mirror."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._entries = cache(self._read_entries)

    def paths(self, tree: str) -> list[str]:
        return list(self._entries(tree))

    def edits(self, old: str, new: str) -> list[FileEdit]:
        output = git(self._mirror.path, *_DIFF_WITH_RENAMES, "-z", old, new)
        fields, found = iter(output.split(b"\0")[:-1]), []
        for row in fields:
            old_mode, new_mode, _, _, status = row.removeprefix(b":").split()
            source = os.fsdecode(next(fields))
            path = os.fsdecode(next(fields)) if status.startswith(b"R") else source
            was_file, is_file = old_mode.startswith(b"100"), new_mode.startswith(b"100")
            if was_file or is_file:
                found.append(FileEdit(source if was_file else None, path if is_file else None))
        return found

    def contents(self, tree: str, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            if (entry := self._entries(tree)[path]).mode != LINK:
                yield path, read_blob(self._mirror, entry.id)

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

    def whitespace(
        self, old: str, new: str, attributes: str, scratch: Path
    ) -> Iterator[WhitespaceProblem]:
        env = self._check_out_named(".gitattributes", attributes, scratch)
        check = ("-C", env["GIT_WORK_TREE"], *_DIFF_WITH_RENAMES, "--check", old, new)
        _, output = git_with_status(self._mirror.path, *check, env=env, accept=(0, 2))
        start = 0
        # Git does not quote these paths, so only the tree can show where one ends.
        for found in _COMPLAINT.finditer(output):
            if (path := os.fsdecode(output[start : found.start()])) in self._entries(new):
                yield WhitespaceProblem(path, int(found[1]), (found[2] or found[3]).decode())
                start = found.end()
        if start != len(output):
            raise GitError(f"git diff --check printed unexpected output: {output[start:][:200]!r}")

    def ignored(self, tree: str, paths: Collection[str], scratch: Path) -> set[str]:
        if not paths:
            return set()
        _, found = git_with_status(
            self._mirror.path,
            *("check-ignore", "--no-index", "-z", "--stdin"),
            # Git would read a leading colon as pathspec magic.
            stdin=nul_separated([f"./{path}" for path in paths]),
            env=self._check_out_named(".gitignore", tree, scratch),
            accept=(0, 1),
        )
        return {os.fsdecode(path).removeprefix("./") for path in found.split(b"\0")[:-1]}

    def drift(
        self, tree: str, folder: Path, present: Collection[str], scratch: Path
    ) -> Iterator[Drift]:
        """Compare a folder with a tree byte for byte. ``present`` lists the folder's files.

        This does not use ``git diff``, because attributes can make it overlook or hide a change.
        """
        committed = self._entries(tree)
        found = {path: _entry_at(os.path.join(folder, path)) for path in present}
        differing = sorted(p for p in {*committed, *found} if committed.get(p) != found.get(p))
        # Attributes such as eol make a checked-out file differ from its blob.
        changed = [path for path in differing if path in committed and path in found]
        checkout = (
            _check_out_files(self._mirror, tree, changed, scratch)["GIT_WORK_TREE"]
            if changed
            else ""
        )
        for path in differing:
            old, new = committed.get(path), found.get(path)
            if old and new:
                if _entry_at(os.path.join(checkout, path)) != new:
                    texts = _read_for_diff(Path(checkout, path)), _read_for_diff(folder / path)
                    yield Drift(path, "changed", _diff(old, new, *texts))
            elif old:
                yield Drift(path, "removed", _diff(old, None, read_blob(self._mirror, old.id), b""))
            else:
                yield Drift(path, "added", _diff(None, new, b"", _read_for_diff(folder / path)))

    def _read_entries(self, tree: str) -> dict[str, CheckoutEntry]:
        listing = listing_of(self._mirror, tree).items()
        return {os.fsdecode(path): entry for path, entry in listing if entry.mode != SUBMODULE}

    def _check_out_named(self, name: str, tree: str, scratch: Path) -> dict[str, str]:
        """Check out only the files with this name, such as every ``.gitignore``."""
        named = [path for path in self.paths(tree) if posixpath.basename(path) == name]
        return _check_out_files(self._mirror, tree, named, scratch)


def _check_out_files(
    mirror: Mirror, tree: str, paths: Collection[str], scratch: Path
) -> dict[str, str]:
    """Check just these files out into a new folder. Return the variables that make git use it."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    (root / "tree").mkdir()
    env = working_in(root / "tree", root / "index")
    git(mirror.path, "read-tree", tree, env=env)
    git(mirror.path, "checkout-index", "-z", "--stdin", stdin=nul_separated(paths), env=env)
    return env


def _entry_at(path: str) -> CheckoutEntry:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return CheckoutEntry(LINK, str(pygit2.hash(os.fsencode(os.readlink(path)))))
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe would hang.
        return CheckoutEntry(f"{stat.S_IFMT(status.st_mode):06o}", "")
    digest = hashlib.sha1(b"blob %d\0" % status.st_size, usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return CheckoutEntry(
        "100755" if status.st_mode & stat.S_IXUSR else "100644", digest.hexdigest()
    )


def _read_for_diff(path: Path) -> bytes:
    """The file's content, cut off just past the size at which no diff is made."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, _LARGEST_DIFFED + 1))


def _diff(
    old: CheckoutEntry | None, new: CheckoutEntry | None, before: bytes, after: bytes
) -> bytes:
    modes = [entry.mode if entry else "none" for entry in (old, new)]
    diff = f"mode {modes[0]} -> {modes[1]}\n".encode() if modes[0] != modes[1] else b""
    blobs = [entry.id if entry else "none" for entry in (old, new)]
    if blobs[0] == blobs[1]:
        return diff
    if any(len(text) > _LARGEST_DIFFED or b"\0" in text for text in (before, after)):
        return diff + f"binary or large content {blobs[0]} -> {blobs[1]}\n".encode()
    patch = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT)
    _, start, hunks = patch.data.partition(b"\n@@ ")
    return diff + start[1:] + hunks
