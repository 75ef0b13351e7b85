"""How the two sides' kept outputs differ."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

from stackqual.domain.observations import Observation
from stackqual.domain.records import Record
from stackqual.domain.sources import shown
from stackqual.gates.bench import Keep
from stackqual.gates.checks.code import is_binary
from stackqual.gates.checks.code_listing import Listing
from stackqual.git.texts import diff_lines
from stackqual.store.blobs import BlobStore

MOST_LINES = 1000
_WIDTH, _ROW, _ROWS, _CHUNK = 400, 8, 8, 1 << 16


class Output(Record):
    digest: str
    """Equal outputs have equal digests, even if each names the folder that it was made in."""
    blob: str | None = None
    """Null if it was not kept."""
    size: int | None = None
    listing: str | None = None
    """The blob with its disassembly."""


class OutputLine(Record):
    mark: str
    """``+``, ``-``, a space, or ``@`` for a heading."""
    baseline: int | None
    candidate: int | None
    text: str


class TextDiff(Record):
    of: Literal["text", "disassembly"]
    added: int
    removed: int
    lines: list[OutputLine]
    cut: bool


class ByteRow(Record):
    offset: int
    baseline: list[str]
    candidate: list[str]


class ByteDiff(Record):
    first: int
    """The offset of the first byte that differs."""
    rows: list[ByteRow]


class Outputs(Record):
    baseline: Output | None
    """Null if no run of that side gave one."""
    candidate: Output | None
    identical: bool = False
    diff: TextDiff | None = None
    bytes: ByteDiff | None = None
    """For outputs that are not text."""


def compare(
    blobs: BlobStore, baseline: Sequence[Observation], candidate: Sequence[Observation]
) -> Outputs:
    old, new = _output(blobs, baseline), _output(blobs, candidate)
    if old and new and old.digest == new.digest:
        return Outputs(baseline=old, candidate=new, identical=True)
    if not (old and new and old.blob and new.blob):
        return Outputs(baseline=old, candidate=new)
    files = blobs.path(old.blob), blobs.path(new.blob)
    if not any(is_binary(file) or file.stat().st_size > Keep.RERUN for file in files):
        return Outputs(baseline=old, candidate=new, diff=_diff("text", *files))
    diff = None
    if old.listing and new.listing:
        diff = _diff("disassembly", blobs.path(old.listing), blobs.path(new.listing))
    return Outputs(baseline=old, candidate=new, diff=diff, bytes=_bytes(*files))


def _output(blobs: BlobStore, runs: Sequence[Observation]) -> Output | None:
    """Of the last attempt that is of most use."""
    gave = [run for run in reversed(runs) if run.output]
    if not gave:
        return None
    run = max(gave, key=lambda run: (not run.ok, "output" in run.blobs, "listing" in run.blobs))
    assert run.output is not None
    blob, listing = (run.blobs.get(name) for name in ("output", "listing"))
    if not (path := blobs.find(blob or "")):
        return Output(digest=run.output)
    listing = listing if blobs.find(listing or "") else None
    return Output(digest=run.output, blob=blob, size=path.stat().st_size, listing=listing)


@lru_cache(maxsize=16)
def _diff(of: Literal["text", "disassembly"], old: Path, new: Path) -> TextDiff:
    read = Path.read_bytes if of == "text" else _instructions
    found, added, removed = diff_lines(read(old), read(new), MOST_LINES + 1)
    lines = [
        OutputLine(
            mark=mark,
            baseline=before,
            candidate=after,
            text=shown(text[:_WIDTH]) + "…" * (len(text) > _WIDTH),
        )
        for mark, before, after, text in islice(found, MOST_LINES)
    ]
    return TextDiff(of=of, added=added, removed=removed, lines=lines, cut=len(found) > MOST_LINES)


def _instructions(listing: Path) -> bytes:
    """Without addresses, or one added instruction would make all that follow it differ."""
    lines, function = [], None
    for found in Listing(listing).instructions():
        if found.function != function:
            function = found.function
            lines.append(b"%b:\n" % function)
        encoding = b"  // %b" % found.undecoded if found.undecoded else b""
        lines.append(b"    %b%b\n" % (found.text, encoding))
    return b"".join(lines)


def _bytes(old: Path, new: Path) -> ByteDiff:
    with old.open("rb") as one, new.open("rb") as other:
        first = 0
        while (before := one.read(_CHUNK)) == (after := other.read(_CHUNK)) and before:
            first += len(before)
        pairs = enumerate(zip(before, after, strict=False))
        first += next((n for n, (a, b) in pairs if a != b), min(len(before), len(after)))
        start, rows = first - first % _ROW, []
        one.seek(start)
        other.seek(start)
        for offset in range(start, start + _ROWS * _ROW, _ROW):
            left, right = (file.read(_ROW).hex(" ").split() for file in (one, other))
            if left or right:
                rows.append(ByteRow(offset=offset, baseline=left, candidate=right))
    return ByteDiff(first=first, rows=rows)
