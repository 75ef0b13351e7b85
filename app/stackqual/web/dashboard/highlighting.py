"""Colours for the rows of diffs. Only offsets come back from Pygments, so it can alter no text."""

import json
import subprocess
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackqual.git.contents import Lines
from stackqual.services.views.file_diffs import FileDiff

_SECONDS = 2.5
_BYTES_ON_A_PAGE = 200_000
_MOST_IN_A_STRETCH = 2**17

Spans = list[tuple[int, str]]
"""Where each piece of a text ends, and its class."""


@dataclass(frozen=True)
class _Stretch:
    file: int
    text: str
    rows: list[tuple[int, int]]
    """Each row's index, and which line of the text it is."""


def colours(files: Sequence[FileDiff]) -> list[dict[int, Spans]]:
    """For each file, by row. Whatever is not done in time stays plain."""
    share = _BYTES_ON_A_PAGE // max(1, sum(bool(file.rows) for file in files))
    stretches = [s for at, file in enumerate(files) for s in _stretches(at, file, share)]
    found: list[dict[int, Spans]] = [{} for _ in files]
    lexed = _lexed([(files[s.file].file.path, s.text) for s in stretches]) if stretches else []
    for stretch, spans in zip(stretches, lexed, strict=False):
        starts = [0]
        for line in stretch.text.split("\n"):
            starts.append(starts[-1] + len(line) + 1)
        for row, line_at in stretch.rows:
            start, stop = starts[line_at], starts[line_at + 1]
            first, last = (bisect_right(spans, at, key=lambda s: s[0]) for at in (start, stop))
            found[stretch.file][row] = [(end - start, c) for end, c in spans[first : last + 1]]
    return found


def _stretches(at: int, file: FileDiff, share: int) -> Iterator[_Stretch]:
    if file.file.mode in ("120000", "160000"):
        return
    rows = [(index, row) for index, row in enumerate(file.rows) if row.kind != "gap"]
    new = [(index, row.new) for index, row in rows if row.new]
    old = [(index, row.old) for index, row in rows if row.old and not row.new]
    for lines, wanted in ((file.new, new), (file.old, old)):
        for first, group in _groups(lines, wanted, share // 2):
            start, stop = lines.start_of(first), lines.start_of(group[-1][1] + 1)
            if stop - start <= _MOST_IN_A_STRETCH:
                text = lines.data[start:stop].decode(errors="surrogateescape").removesuffix("\n")
                yield _Stretch(at, f"{text}\n", [(row, line - first) for row, line in group])


def _groups(
    lines: Lines, wanted: list[tuple[int, int]], lead: int
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """From the top while that is near, since a hunk may start within a comment. Then by hunks."""
    near = lines.data.count(b"\n", 0, lead) + 1
    first, group = 1, list[tuple[int, int]]()
    for row, line in wanted:
        if line > near and (not group or line > group[-1][1] + 20):
            if group:
                yield first, group
            first, group = line, []
        group.append((row, line))
    if group:
        yield first, group


def _lexed(texts: list[tuple[str, str]]) -> list[Spans]:
    command = [sys.executable, "-P", "-m", "stackqual.web.dashboard.lexing"]
    given = json.dumps(texts).encode()
    try:
        output = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return [json.loads(line) for line in output.split(b"\n")[:-1]]
