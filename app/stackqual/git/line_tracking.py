"""Follows a line of a file from one commit to another, whether or not they share history."""

from dataclasses import dataclass
from functools import cache

import pygit2

from stackqual.git.diffs import LineEdit, hunks, line_after_edits
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

_LARGEST_FILE = 8 << 20
_DISTINCTIVE_LENGTH = 12
"""A shorter line, such as a brace, is too common to be recognised by its text."""


@dataclass(frozen=True)
class LinePosition:
    file: str | None
    """None if the file was removed."""
    line: int | None = None
    """None if the line was changed or removed."""


class LineTracker:
    """Finds where a line is in another commit.

    It caches its comparisons, because many findings are on the same revisions and files.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._renames = cache(self._find_renames)
        self._edits = cache(self._find_edits)
        self._lines = cache(self._read)

    def has_file(self, commit: str, path: str) -> bool:
        return self._blob(commit, path) is not None

    def lines(self, commit: str, path: str) -> list[bytes] | None:
        """The file's lines as git counts them. None if it is missing, binary or huge."""
        blob = self._blob(commit, path)
        return self._lines(blob) if blob else None

    def follow(self, old: str, new: str, path: str, line: int | None) -> LinePosition:
        before = self._blob(old, path)
        if before and not self.has_file(new, path):
            path = self._renames(old, new).get(path, path)
        if (after := self._blob(new, path)) is None:
            return LinePosition(None)
        return LinePosition(
            path, self._follow_line(before, after, line) if before and line else None
        )

    def _follow_line(self, before: str, after: str, line: int) -> int | None:
        old, new = self._lines(before), self._lines(after)
        if old is None or new is None or line > len(old):
            return None
        if before == after:
            return line
        text = old[line - 1].strip()
        if (now := line_after_edits(self._edits(before, after), line)) is None:
            return _unique_position(text, old, new) if len(text) >= _DISTINCTIVE_LENGTH else None
        # A diff can pair any two equal lines, so a line that is not unique counts as the same line
        # only if a neighbour matches too.
        beside = (
            _stripped_line(old, line + by) == _stripped_line(new, now + by) != b"" for by in (-1, 1)
        )
        return now if any(beside) or _unique_position(text, old, new) else None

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
        if content.size > _LARGEST_FILE or content.is_binary:
            return None
        return content.data.removesuffix(b"\n").split(b"\n") if content.size else []

    def _find_edits(self, before: str, after: str) -> list[LineEdit]:
        options = ("--unified=0", "--histogram", "--ignore-cr-at-eol", "--text")
        return list(hunks(git(self._mirror.path, "diff", *options, before, after)))

    def _find_renames(self, old: str, new: str) -> dict[str, str]:
        options = ("-r", "-z", "--find-renames", "--diff-filter=R", "--name-status")
        fields = git(self._mirror.path, "diff-tree", *options, old, new).split(b"\0")[:-1]
        return dict(zip(map(readable, fields[1::3]), map(readable, fields[2::3]), strict=True))


def _stripped_line(lines: list[bytes], number: int) -> bytes:
    return lines[number - 1].strip() if 1 <= number <= len(lines) else b""


def _unique_position(text: bytes, old: list[bytes], new: list[bytes]) -> int | None:
    """The text's line number in ``new``, ignoring indentation, if each side has it exactly once."""
    if sum(line.strip() == text for line in old) != 1:
        return None
    found = [number for number, line in enumerate(new, 1) if line.strip() == text]
    return found[0] if len(found) == 1 else None
