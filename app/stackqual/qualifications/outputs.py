"""Reads an item's stored outputs, and compares them in the way that suits their content.

Text is compared as text, numbers as numbers, and objects by the programs that a worker read from
them. The first differing bytes are the last resort. Nothing here runs a program.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from pydantic import Field

from stackqual.core.observations import Observation, Runs, Status
from stackqual.core.packing import unpack, unpacked_chunks
from stackqual.core.policy import Gate
from stackqual.core.records import Record
from stackqual.core.sources import printable
from stackqual.db.blobs import BlobStore
from stackqual.gates.changes.line_diffs import MOST_LINES, LineDiff, TextDiff
from stackqual.gates.changes.programs import LARGEST_OUTPUT, Program, is_object
from stackqual.gates.changes.readers.listing import read_listing
from stackqual.gates.formats.numbers.tolerance import Layout, NumberDiff, layout_by_content
from stackqual.gates.formats.text import varying_lines

Side = Literal["baseline", "candidate"]
_SIDES: tuple[Side, Side] = ("baseline", "candidate")
_LARGEST_PROGRAM = 4 * LARGEST_OUTPUT
_BYTES_PER_ROW, _BYTE_ROWS, _BLOCK = 8, 8, 1 << 16
_MOST_SUGGESTED = 10
_TOO_LARGE = Program("binary", [], "its disassembly is too large")


class ItemOutput(Record):
    digest: str
    """The output's digest, which ignores mentions of the folder that the output was made in."""
    blob: str | None = None
    """The blob that contains the output. Null if the output was not stored."""
    size: int | None = None
    listing: str | None = None
    """The blob that contains the output's disassembly."""
    masked: str | None = None
    """The blob that contains the output as it was compared, if the gate has ``ignore``."""


class ByteRow(Record):
    offset: int
    baseline: list[str]
    candidate: list[str]


class ByteDiff(Record):
    first: int
    """The offset of the first byte that differs."""
    rows: list[ByteRow]


class OutputDiff(Record):
    """How two outputs differ. Every field is null if one of them is not stored."""

    diff: TextDiff | None = None
    numbers: NumberDiff | None = None
    bytes: ByteDiff | None = None
    """The first bytes that differ, for outputs that are binary or too large for a text diff."""


class Noise(OutputDiff):
    """How two runs of one side differ. The earlier run stands in the place of the baseline."""

    side: Side
    ignore: list[str]
    """Regexes for the gate's `ignore` that would mask what varies."""


class OutputComparison(OutputDiff):
    baseline: ItemOutput | None
    """Null if no run on that side produced an output."""
    candidate: ItemOutput | None
    identical: bool = False
    reference_diff: TextDiff | None = None
    """How the candidate's output differs from the reference, if it is wrong and both are text."""
    noise: list[Noise] = Field(default_factory=list)
    """An entry for each side whose runs gave different outputs."""
    missing: list[Side] = Field(default_factory=list)
    """The sides whose output must be made again before the whole diff can be shown, because the
    output, or an object's disassembly, is not stored.
    """

    @property
    def shows_difference(self) -> bool:
        differ = self.baseline and self.candidate and not self.identical
        return bool(differ or self.noise or self.reference_diff)


class DiffChoice(NamedTuple):
    """Which part of the diff between the sides to show."""

    function: str = ""
    page: int = 1


@runtime_checkable
class _ReadsOutputs(Protocol):
    """A gate that says how to read its outputs."""

    metrics: Mapping[str, str]

    @property
    def number_layout(self) -> Layout | None: ...


def compare_outputs(
    blobs: BlobStore,
    baseline: Runs,
    candidate: Runs,
    gate: Gate | None,
    choice: DiffChoice = DiffChoice(),  # noqa: B008
) -> OutputComparison:
    item = _Item(blobs, baseline, candidate, gate)
    old, new = item.old, item.new
    reference = item.reference_diff()
    return OutputComparison(
        **dict(_Pair(old, new, gate, choice.function).record(choice.page)),
        baseline=old and old.record(),
        candidate=new and new.record(),
        identical=bool(old and new and old.digest == new.digest),
        reference_diff=reference and reference.page(),
        noise=[
            Noise(**dict(pair.record()), side=side, ignore=pair.suggested_masks())
            for side, pair in item.noise()
        ],
        missing=item.missing(),
    )


def unified_diff(
    blobs: BlobStore,
    baseline: Runs,
    candidate: Runs,
    gate: Gate | None,
    name: str,
    function: str = "",
    *,
    shorten: bool = False,
) -> Iterator[str]:
    """The whole comparison as printable lines. An unknown ``function`` raises at once.

    What is not a part of a unified diff is in lines that start with ``#``. ``shorten`` cuts long
    lines down to their changes.
    """
    item, name = _Item(blobs, baseline, candidate, gate), printable(name)
    sections: list[Iterator[str]] = []
    if reference := item.reference_diff():
        heading = f"--- reference/{name}\n", f"+++ candidate/{name}\n"
        sections.append(chain(heading, reference.unified(shorten=shorten)))
    for side, pair in item.noise():
        notes = [f"The output differs between two runs of the {side}."]
        if regexes := ", ".join(f"'{regex}'" for regex in pair.suggested_masks()):
            notes.append(f"To mask what varies: ignore = [{regexes}]")
        sections.append(pair.text((f"one-run/{name}", f"another-run/{name}"), notes, shorten))
    pair = _Pair(item.old, item.new, gate, function)
    notes = [f"The {side}'s output or its disassembly is not stored." for side in item.missing()]
    notes += [
        f"The {side} gave no output."
        for side, output in zip(_SIDES, (item.old, item.new), strict=True)
        if not output
    ]
    if item.old and item.new and item.old.digest == item.new.digest:
        notes.append("Both sides gave the same output.")
    sections.append(pair.text((f"baseline/{name}", f"candidate/{name}"), notes, shorten))
    return chain.from_iterable(sections)


class ShownOutputs(NamedTuple):
    runs: list[list[Observation]]
    """For each side with an output, a run that has the one to show, and the blobs that exist."""
    missing: list[Side]


def shown_outputs(
    blobs: BlobStore, baseline: Runs, candidate: Runs, gate: Gate | None
) -> ShownOutputs:
    """Which outputs a comparison would show, without making it."""
    item = _Item(blobs, baseline, candidate, gate)
    runs = [
        [Observation(Status.OK, output=one.digest, blobs=one.blobs)] if one else []
        for one in (item.old, item.new)
    ]
    return ShownOutputs(runs, item.missing())


def program_listing(blob: Path) -> Iterator[bytes]:
    """A stored program as text: each part's name, and then its lines."""
    program = _program(blob)
    if program.problem:
        yield f"# The code could not be read: {program.problem}\n".encode()
    for part in program.parts:
        figures = "".join(f", {name} {value:.12g}" for name, value in part.figures.items())
        yield f"{printable(part.name)}:  # {part.kind}{figures}\n".encode()
        yield b"    " + part.body.removesuffix(b"\n").replace(b"\n", b"\n    ") + b"\n\n"


@lru_cache(maxsize=512)
def _content_size(blob: Path) -> int:
    return sum(map(len, unpacked_chunks(blob)))


@dataclass
class _Output:
    """One output of one side, with whatever any run stored of it."""

    store: BlobStore
    digest: str
    blobs: dict[str, str]
    """The blobs that still exist, by name."""

    def path(self, *names: str) -> Path | None:
        return next((self.store.path(self.blobs[n]) for n in names if n in self.blobs), None)

    @cached_property
    def content(self) -> bytes | None:
        """The output as it was compared. None if it is not stored, or is too large."""
        path = self.path("masked", "output")
        return unpack(path, LARGEST_OUTPUT) if path else None

    @property
    def text(self) -> bytes | None:
        return _as_text(self.content)

    def record(self) -> ItemOutput:
        if not (path := self.path("output")):
            return ItemOutput(digest=self.digest)
        return ItemOutput(
            digest=self.digest,
            blob=self.blobs["output"],
            size=_content_size(path),
            listing=self.blobs.get("listing") or self.blobs.get("program"),
            masked=self.blobs.get("masked"),
        )


class _Pair:
    """Two outputs, compared in every way that applies to them."""

    def __init__(
        self, old: _Output | None, new: _Output | None, gate: Gate | None, function: str = ""
    ) -> None:
        self._lines: LineDiff | None = None
        self._numbers: NumberDiff | None = None
        self._bytes: ByteDiff | None = None
        self._texts: tuple[bytes, bytes] | None = None
        if not (old and new) or old.digest == new.digest:
            return
        if not ((one := old.path("output")) and (other := new.path("output"))):
            return
        if (layout := _layout(old, new, gate)) and old.content and new.content:
            from stackqual.gates.formats.numbers.changes import changed_numbers  # NumPy is slow.

            self._numbers = changed_numbers(old.content, new.content, layout)
        holds_binary_numbers = layout and layout.format != "text"
        if not holds_binary_numbers and old.text is not None and new.text is not None:
            self._texts = old.text, new.text
            metrics = gate.metrics if isinstance(gate, _ReadsOutputs) else None
            self._lines = LineDiff.of_texts(*self._texts, function, metrics)
            return
        self._bytes = _byte_diff(one, other)
        if not layout and (programs := _programs(old, new)):
            self._lines = LineDiff.of_programs(*programs, function)

    def record(self, page: int = 1) -> OutputDiff:
        diff = self._lines and self._lines.page(page)
        return OutputDiff(diff=diff, numbers=self._numbers, bytes=self._bytes)

    def suggested_masks(self) -> list[str]:
        return varying_lines(*self._texts, _MOST_SUGGESTED)[1] if self._texts else []

    def text(self, names: tuple[str, str], notes: list[str], shorten: bool) -> Iterator[str]:
        lines, numbers = self._lines, self._numbers
        notes = [*notes, *(lines.notes() if lines else ())]
        notes += [numbers.summary] if numbers else []
        yield from (f"# {printable(note)}\n" for note in notes)
        if lines and not lines.is_empty:
            body = lines.unified(shorten=shorten)
        elif numbers and numbers.worst:
            body = numbers.unified()
        elif self._bytes:
            body = _byte_lines(self._bytes)
        else:
            return
        yield from (f"--- {names[0]}\n", f"+++ {names[1]}\n")
        yield from body


class _Item:
    """The outputs of all the runs of one item."""

    def __init__(self, store: BlobStore, baseline: Runs, candidate: Runs, gate: Gate | None):
        self._store, self._gate = store, gate
        self._runs = dict(zip(_SIDES, (baseline, candidate), strict=True))
        # Under ``ignore``, the two sides may have one digest for different outputs.
        self._outputs: dict[tuple[Side, str | None], _Output] = {}
        for side, runs in self._runs.items():
            for run in runs:
                if run.output:
                    blank = _Output(store, run.output, {})
                    output = self._outputs.setdefault((side, run.output), blank)
                    output.blobs |= {name: b for name, b in run.blobs.items() if store.find(b)}
        self.old, self.new = map(self._shown, _SIDES)

    def missing(self) -> list[Side]:
        old, new = self.old, self.new
        if not (old and new) or old.digest == new.digest:
            return []
        needs_programs = not _layout(old, new, self._gate) and not all(
            "listing" in output.blobs for output in (old, new)
        )
        return [
            side
            for side, output in zip(_SIDES, (old, new), strict=True)
            if "output" not in output.blobs
            or (
                needs_programs
                and "program" not in output.blobs
                and is_object(output.content or b"")
            )
        ]

    def noise(self) -> Iterator[tuple[Side, _Pair]]:
        for side, runs in self._runs.items():
            digests = (r.output for r in runs if r.output and r.status in (Status.OK, Status.WRONG))
            outputs = [self._outputs[side, digest] for digest in dict.fromkeys(digests)]
            if len(outputs) > 1:
                outputs.sort(key=lambda output: "output" not in output.blobs)
                yield side, _Pair(outputs[0], outputs[1], self._gate)

    def reference_diff(self) -> LineDiff | None:
        # Only a run that was compared line by line has places.
        for run in (run for run in reversed(self._runs["candidate"]) if "places" in run.detail):
            path = self._store.find(run.blobs["reference"])
            right = _as_text(unpack(path, LARGEST_OUTPUT)) if path else None
            output = self._outputs.get(("candidate", run.output))
            if right is not None and output and output.text is not None:
                return LineDiff.of_texts(right, output.text)
        return None

    def _shown(self, side: Side) -> _Output | None:
        """The output of a failed run if there is one, or else the one of which most is stored."""

        def preference(run: Observation) -> tuple[bool, bool, int]:
            blobs = self._outputs[side, run.output].blobs
            return not run.ok, "output" in blobs, len(blobs)

        run = max((run for run in self._runs[side] if run.output), key=preference, default=None)
        return self._outputs[side, run.output] if run else None


def _as_text(content: bytes | None) -> bytes | None:
    if content is None or is_object(content) or content.count(b"\n") > MOST_LINES:
        return None
    return content


def _layout(old: _Output, new: _Output, gate: Gate | None) -> Layout | None:
    """How to read the outputs as numbers, if that is what they hold."""
    if isinstance(gate, _ReadsOutputs) and gate.number_layout:
        return gate.number_layout
    return layout_by_content(old.content or b"") and layout_by_content(new.content or b"")


def _program(blob: Path) -> Program:
    content = unpack(blob, _LARGEST_PROGRAM)
    return _TOO_LARGE if content is None else Program.from_bytes(content)


def _programs(old: _Output, new: _Output) -> tuple[Program, Program] | None:
    """The programs that a worker read, or else the disassemblies that the runs' checks stored."""
    for name, read in (("program", _program), ("listing", _listed_program)):
        if (one := old.path(name)) and (other := new.path(name)):
            programs = read(one), read(other)
            lengths = (sum(part.body.count(b"\n") for part in p.parts) for p in programs)
            return programs if max(lengths) <= MOST_LINES else None
    return None


def _listed_program(blob: Path) -> Program:
    content = unpack(blob, LARGEST_OUTPUT)
    return _TOO_LARGE if content is None else read_listing(content)


def _blocks(blob: Path) -> Iterator[bytes]:
    """A blob's content in blocks of one size, so that two blobs can be read in step."""
    rest = b""
    for chunk in unpacked_chunks(blob):
        rest += chunk
        whole = len(rest) - len(rest) % _BLOCK
        yield from (rest[at : at + _BLOCK] for at in range(0, whole, _BLOCK))
        rest = rest[whole:]
    yield rest


def _byte_diff(old: Path, new: Path) -> ByteDiff:
    blocks, skipped, before, after = (
        zip_longest(_blocks(old), _blocks(new), fillvalue=b""),
        0,
        b"",
        b"",
    )
    for before, after in blocks:
        if before != after:
            break
        skipped += len(before)
    pairs = enumerate(zip(before, after, strict=False))
    first = next((n for n, (a, b) in pairs if a != b), min(len(before), len(after)))
    more = next(blocks, (b"", b""))
    sides, start, rows = (before + more[0], after + more[1]), first - first % _BYTES_PER_ROW, []
    for at in range(start, start + _BYTE_ROWS * _BYTES_PER_ROW, _BYTES_PER_ROW):
        left, right = (side[at : at + _BYTES_PER_ROW].hex(" ").split() for side in sides)
        if left or right:
            rows.append(ByteRow(offset=skipped + at, baseline=left, candidate=right))
    return ByteDiff(first=skipped + first, rows=rows)


def _byte_lines(diff: ByteDiff) -> Iterator[str]:
    yield f"@@ the first bytes that differ, at offset {diff.first:,} @@\n"
    for row in diff.rows:
        is_same = row.baseline == row.candidate
        sides = {" ": row.baseline} if is_same else {"-": row.baseline, "+": row.candidate}
        yield from (f"{mark}{row.offset:#08x}  {' '.join(b)}\n" for mark, b in sides.items() if b)
