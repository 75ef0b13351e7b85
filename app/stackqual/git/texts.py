"""The difference between two texts that are in no repository."""

from collections.abc import Iterator

from pygit2 import Patch
from pygit2.enums import DiffOption

Line = tuple[str, int | None, int | None, bytes]
"""One of ``@ +-``, the line's number on each side that has it, and its content."""


def diff_lines(before: bytes, after: bytes, most: int) -> tuple[list[Line], int, int]:
    """The first lines of a unified diff, and how many the whole of it adds and removes."""
    patch = Patch.create_from(before, after, flag=DiffOption.FORCE_TEXT)
    _, added, removed = patch.line_stats
    return [line for _, line in zip(range(most), _lines(patch), strict=False)], added, removed


def _lines(patch: Patch) -> Iterator[Line]:
    for hunk in patch.hunks:
        yield "@", None, None, b"@@ -%d +%d @@" % (hunk.old_start, hunk.new_start)
        for line in hunk.lines:
            if line.origin in " +-":
                old, new = (n if n > 0 else None for n in (line.old_lineno, line.new_lineno))
                yield line.origin, old, new, line.raw_content.removesuffix(b"\n")
            else:
                yield "@", None, None, b"\\ No newline at end of file"
