"""Follows a line of a file from one commit to another, related by history or not."""

from dataclasses import dataclass
from functools import cache

import pygit2

from stackqual.domain.diffs import Edit, followed
from stackqual.git.diffs import hunks
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

LARGEST_FILE = 8 << 20
_DISTINCTIVE = 12
"""A shorter line, such as a brace, is too common to be known again by its text."""


@dataclass(frozen=True)
class Place:
    file: str | None
    """None if the file is gone."""
    line: int | None = None
    """None if the line was changed or is gone."""


class Follower:
    """It remembers what it has compared, since findings share revisions and files."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._renames = cache(self._find_renames)
        self._edits = cache(self._find_edits)
        self._lines = cache(self._read)

    def has_file(self, commit: str, path: str) -> bool:
        return self._blob(commit, path) is not None

    def lines(self, commit: str, path: str) -> list[bytes] | None:
        """As git counts them. None for a file that is missing, binary or huge."""
        blob = self._blob(commit, path)
        return self._lines(blob) if blob else None

    def follow(self, old: str, new: str, path: str, line: int | None) -> Place:
        before = self._blob(old, path)
        if before and not self.has_file(new, path):
            path = self._renames(old, new).get(path, path)
        if (after := self._blob(new, path)) is None:
            return Place(None)
        return Place(path, self._line(before, after, line) if before and line else None)

    def _line(self, before: str, after: str, line: int) -> int | None:
        old, new = self._lines(before), self._lines(after)
        if old is None or new is None or line > len(old):
            return None
        if before == after:
            return line
        text = old[line - 1].strip()
        if (now := followed(self._edits(before, after), line)) is None:
            return _moved(text, old, new)
        # A diff pairs up any two like lines, so a common one counts only with a neighbour.
        beside = (_near(old, line + by) == _near(new, now + by) != b"" for by in (-1, 1))
        return now if any(beside) or _only_place(text, old, new) else None

    def _blob(self, commit: str, path: str) -> str | None:
        if "\0" in path or not self._mirror.has_commit(commit):
            return None
        try:
            entry = self._mirror.commit(commit).tree[path]
        except (KeyError, ValueError, pygit2.GitError):
            return None
        return str(entry.id) if entry.type_str == "blob" else None

    def _read(self, blob: str) -> list[bytes] | None:
        content = self._mirror.repository[blob].peel(pygit2.Blob)
        if content.size > LARGEST_FILE or content.is_binary:
            return None
        return content.data.removesuffix(b"\n").split(b"\n") if content.size else []

    def _find_edits(self, before: str, after: str) -> list[Edit]:
        options = ("--unified=0", "--histogram", "--ignore-cr-at-eol", "--text")
        return list(hunks(git(self._mirror.path, "diff", *options, before, after)))

    def _find_renames(self, old: str, new: str) -> dict[str, str]:
        options = ("-r", "-z", "--find-renames", "--diff-filter=R", "--name-status")
        fields = git(self._mirror.path, "diff-tree", *options, old, new).split(b"\0")[:-1]
        return dict(zip(map(readable, fields[1::3]), map(readable, fields[2::3]), strict=True))


def _near(lines: list[bytes], number: int) -> bytes:
    return lines[number - 1].strip() if 1 <= number <= len(lines) else b""


def _moved(text: bytes, old: list[bytes], new: list[bytes]) -> int | None:
    return _only_place(text, old, new) if len(text) >= _DISTINCTIVE else None


def _only_place(text: bytes, old: list[bytes], new: list[bytes]) -> int | None:
    """Where the text is now, however indented, if each side has it just once."""
    if sum(line.strip() == text for line in old) != 1:
        return None
    found = [number for number, line in enumerate(new, 1) if line.strip() == text]
    return found[0] if len(found) == 1 else None
