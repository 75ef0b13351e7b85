"""The job that reads a gate's stored outputs, and reports the patterns and costs of the changes.

It reads a few outputs at a time, so its memory does not grow with the size of the outputs. Items
that have the same pair of outputs are read once.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import ne
from typing import TypeVar

from stackqual.core.changes import (
    ChangedFunction,
    ChangedItem,
    ChangeReport,
    ChangeSummary,
    Example,
    Members,
    Pattern,
    Unread,
)
from stackqual.core.commands import Command
from stackqual.core.errors import MachineFaultError, OutageError
from stackqual.core.observations import Observation, Status
from stackqual.core.packing import pack, unpack
from stackqual.core.remake import NOT_STORED
from stackqual.gates.changes.job import EMPTY, Findings, Request
from stackqual.gates.changes.limits import over_limit, unreadable_code, unreadable_figures
from stackqual.gates.changes.metrics import BUILT_IN, MetricRegexes, MetricTally, OutputFigures
from stackqual.gates.changes.patterns.grouping import Grouping, PatternFinder
from stackqual.gates.changes.programs import LARGEST_OUTPUT, Program, is_object, paired
from stackqual.gates.changes.readers.objects import add_code_sizes, read_objects
from stackqual.gates.changes.readers.text import read_text
from stackqual.gates.files import verified_blob
from stackqual.gates.formats.numbers.tolerance import Layout, layout_by_content
from stackqual.gates.formats.text import MASK, MaskedText
from stackqual.gates.task import TaskContext

_BATCH_OUTPUTS, _BATCH_BYTES = 200, 8 << 20
_MOST_ASSEMBLED = 2000
"""Assembling is slow, so more outputs than this are assembled only if a limit needs their size."""
_SUMMARY_PATTERNS, _MOST_UNREAD_LISTED, _MOST_COSTS_LISTED = 3, 100, 100

_TOO_LARGE = f"an output is larger than {LARGEST_OUTPUT >> 20} MiB"
_MOST_NAMED = 5
_SHORTEST_TIMEOUT = 300
_OFTEN_NOISE = re.compile(rb":\d\d:\d\d|1[5-9]\d{8}|0x(?:7f|5[56])[0-9a-f]{10}|/tmp/\w+")
"""Matches a time, an address or a temporary file. In a comment, these make no pattern."""
_Blobs = tuple[str | None, str | None]
_Outputs = TypeVar("_Outputs", bound=tuple[str | None, ...])


@dataclass
class OutputReader:
    """Reads stored outputs as programs."""

    context: TaskContext
    disassembler: Command | None
    metrics: Mapping[str, str]
    assembles: bool = False

    def content(self, blob: str | None) -> bytes | str:
        """A stored output, or a string that says why it cannot be read."""
        if not blob:
            return NOT_STORED if blob is None else b""
        try:
            content = unpack(verified_blob(self.context.blobs, blob), LARGEST_OUTPUT)
        except OutageError:
            raise
        except MachineFaultError:
            return NOT_STORED
        return _TOO_LARGE if content is None else content

    def programs(self, contents: Sequence[bytes]) -> list[Program]:
        """Read outputs with all their figures."""
        binaries = [content for content in contents if is_object(content)]
        objects = iter(read_objects(binaries, self.disassembler, self.context) if binaries else ())
        programs = [next(objects) if is_object(text) else read_text(text) for text in contents]
        texts = [pair for pair in zip(contents, programs, strict=True) if not is_object(pair[0])]
        if self.assembles:
            add_code_sizes(texts, self.context)
        if self.metrics:
            regexes = MetricRegexes(self.metrics)
            for text, program in texts:
                regexes.add_to(program, text)
        return programs

    def masked(self, text: bytes) -> Program:
        """Read a text without what ``ignore`` matches. Its figures are not to be trusted."""
        if not self.context.masks:
            return read_text(text)
        (file := self.context.place("masking", "output")).write_bytes(text)
        text = b"".join(MaskedText(file, self.context.masks, {}))
        # In code, a mask at the end of a line usually stands for a comment.
        code = read_text(text.replace(MASK + b"\n", b"\n"))
        return read_text(text) if code.language == "text" else code

    def store(self, program: Program) -> str:
        """Store what was read from an object, since only a worker may run a disassembler."""
        return self.context.blobs.put(pack([program.to_bytes()]))


def analyse(request: Request, reader: OutputReader, layout: Layout | None) -> Observation:
    """Carry out the job. Its ``blobs`` also give the stored program of each changed object.

    ``layout`` is given if the gate's outputs are numbers.
    """
    # One command here handles many outputs, and the gate's timeout is meant for one item.
    timeout = max(reader.context.limits.timeout, _SHORTEST_TIMEOUT)
    reader.context.limits = reader.context.limits.model_copy(update={"timeout": timeout})
    analysis = _Analysis(request, reader, layout)
    if not request.is_final and (missing := analysis.missing()):
        findings = Findings(missing=missing)
    else:
        findings = analysis.run()
    detail = findings.model_dump(mode="json", exclude_defaults=True)
    return Observation(Status.OK, blobs=analysis.programs, detail=detail)


class _Analysis:
    def __init__(self, request: Request, reader: OutputReader, layout: Layout | None) -> None:
        self._request, self._reader, self._layout = request, reader, layout
        self._blobs, self._limits = reader.context.blobs, request.limits
        self._finder, self._tally = PatternFinder(), MetricTally()
        self._copies: dict[_Blobs, list[int]] = defaultdict(list)
        for number, item in enumerate(request.items):
            self._copies[item.outputs].append(number)
        outputs = 2 * len(self._copies) + len(request.unchanged)
        reader.assembles = "code_size" in request.limits or outputs <= _MOST_ASSEMBLED
        self._unread: dict[int, str] = {}
        self._unchecked: dict[int, str] = {}
        self._over_limit: dict[int, dict[str, str]] = {}
        self._may_be_noisy: list[int] = []
        self._functions, self._unmeasured = 0, request.unstored
        self.programs: dict[str, str] = {}

    def missing(self) -> list[tuple[int, int]]:
        self._blobs.expect(blob for pair in self._copies for blob in pair if blob)
        return [
            (number, side)
            for outputs, numbers in self._copies.items()
            for side, blob in enumerate(outputs)
            if not self._is_stored(blob)
            for number in numbers
        ]

    def run(self) -> Findings:
        request, tally = self._request, self._tally
        self._compare_outputs()
        if self._layout is None:
            self._measure_unchanged()
        tally.add_steady(request.steady_figures)
        for number, item in enumerate(request.items):
            if item.figures:
                self._measure([number], OutputFigures([("", *item.figures)]))
        grouping = self._finder.finish(self._read_again)
        report = self._report(grouping)
        rare_first = sorted(grouping.patterns, key=lambda pattern: not pattern.rare)
        examples = self._may_be_noisy[:2]
        examples += [cost.item for cost in (*tally.spilling[:1], *tally.less_occupancy[:1])]
        examples += [grouping.functions[pattern.members[0]][0] for pattern in rare_first[:100]]
        # A built-in metric may be in an unchanged output that was not read, and cannot be misspelt.
        may_exist = BUILT_IN if self._unmeasured else ()
        return Findings(
            summary=self._store(report, grouping),
            examples=examples,
            over_limit=self._over_limit,
            unchecked=self._unchecked,
            unmeasured_limits=[n for n in self._limits if not (tally.has(n) or n in may_exist)],
            spilling=(len(tally.spilling), tally.spilling[:_MOST_COSTS_LISTED]),
            less_occupancy=(len(tally.less_occupancy), tally.less_occupancy[:_MOST_COSTS_LISTED]),
        )

    def _is_stored(self, blob: str | None) -> bool:
        try:
            return blob is not None and (blob == EMPTY or bool(self._blobs.path(blob)))
        except OutageError:
            raise
        except MachineFaultError:
            return False

    def _compare_outputs(self) -> None:
        for batch in self._batches(self._copies, self._give_up):
            others = [pair for pair in batch if not self._compare_numbers(*pair)]
            programs = iter(self._reader.programs([one for _, both in others for one in both]))
            for outputs, contents in others:
                sides = next(programs), next(programs)
                self._compare(self._copies[outputs], sides, contents)
                for blob, content, program in zip(outputs, contents, sides, strict=True):
                    if blob and is_object(content):
                        self.programs[blob] = self._reader.store(program)

    def _compare_numbers(self, outputs: _Blobs, both: list[bytes]) -> bool:
        """Compare two outputs as numbers, and return false if they are something else."""
        old, new = both
        if not (layout := self._layout or (layout_by_content(old) and layout_by_content(new))):
            return False
        from stackqual.gates.formats.numbers.changes import changed_numbers  # NumPy is slow.

        if items := self._changed(self._copies[outputs]):
            found = changed_numbers(old, new, layout)
            self._finder.add_described(items, "numbers", found.title, found.example)
            self._leave_unchecked(items, "the output is compared as numbers")
        return True

    def _compare(
        self, items: Sequence[int], sides: tuple[Program, Program], contents: Sequence[bytes]
    ) -> None:
        old, new = sides
        pairs, changed = list(paired(old, new)), self._changed(items)
        if len(self._may_be_noisy) < 2 and ne(*map(_OFTEN_NOISE.findall, contents)):
            self._may_be_noisy += changed[:1]
        if why := next(unreadable_code(self._limits, old, new, pairs), None):
            self._unchecked |= dict.fromkeys(changed, why)
        if problem := new.problem or old.problem:
            self._unread |= dict.fromkeys(changed, problem)
        # If only one side's code was read, all of its functions would seem added or removed.
        if bool(old.problem) != bool(new.problem) or (problem and not pairs):
            self._leave_unchecked(changed, problem or "")
            return
        self._functions += len(items) * sum(part.kind == "function" for part in new.parts)
        self._measure(items, OutputFigures.of(pairs))
        if changed and self._reader.context.masks and not any(map(is_object, contents)):
            pairs = list(paired(*map(self._reader.masked, contents)))
        if changed:
            self._finder.add(changed, new.language, pairs)

    def _measure(self, items: Sequence[int], figures: OutputFigures) -> None:
        moves = figures.moves()
        self._tally.add(items, figures, moves)
        if over := over_limit(self._limits, moves):
            for item in items:
                self._over_limit[item] = self._over_limit.get(item, {}) | over
        if why := next(unreadable_figures(self._limits, figures), None):
            self._unchecked |= dict.fromkeys(items, why)

    def _changed(self, items: Sequence[int]) -> list[int]:
        return [number for number in items if self._request.items[number].is_changed]

    def _give_up(self, outputs: _Blobs, why: str) -> None:
        self._unread |= dict.fromkeys(self._changed(self._copies[outputs]), why)
        self._leave_unchecked(self._copies[outputs], why)

    def _leave_unchecked(self, items: Sequence[int], why: str) -> None:
        """Record that these items' outputs gave no figures, unless only their logs are limited."""
        for number in items:
            _, logged = self._request.items[number].figures or ({}, {})
            if self._limits.keys() - logged:
                self._unchecked.setdefault(number, why)

    def _measure_unchanged(self) -> None:
        copies = self._request.unchanged

        def leave_out(outputs: tuple[str], why: str) -> None:
            self._unmeasured += copies[outputs[0]]

        self._blobs.expect(copies)
        for batch in self._batches(((blob,) for blob in copies), leave_out):
            programs = self._reader.programs([content for _, (content,) in batch])
            for (outputs, _), program in zip(batch, programs, strict=True):
                if program.problem:
                    leave_out(outputs, program.problem)
                for part in () if program.problem else program.parts:
                    self._functions += copies[outputs[0]] * (part.kind == "function")
                    self._tally.add_steady(part.figures, copies[outputs[0]])

    def _batches(
        self, groups: Iterable[_Outputs], on_unreadable: Callable[[_Outputs, str], None]
    ) -> Iterator[list[tuple[_Outputs, list[bytes]]]]:
        """Yield groups of blobs with their contents, as many at a time as suit a disassembler."""
        batch, size = [], 0
        for group in groups:
            contents = [self._reader.content(blob) for blob in group]
            if whys := [content for content in contents if isinstance(content, str)]:
                on_unreadable(group, whys[0])
                continue
            batch.append((group, [content for content in contents if isinstance(content, bytes)]))
            size += sum(map(len, contents))
            if size >= _BATCH_BYTES or len(batch) * len(group) >= _BATCH_OUTPUTS:
                self._reader.context.raise_if_cancelled()
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _read_again(self, item: int) -> tuple[Program, Program]:
        def read(blob: str | None) -> Program:
            if blob in self.programs:
                stored = unpack(self._blobs.path(self.programs[blob]), 1 << 40)
                return Program.from_bytes(stored or b"")
            content = self._reader.content(blob)
            return self._reader.masked(content if isinstance(content, bytes) else b"")

        old, new = self._request.items[item].outputs
        return read(old), read(new)

    def _report(self, grouping: Grouping) -> ChangeReport:
        items = [ChangedItem(item=item.path, cell=item.cell) for item in self._request.items]
        # An item that the pull edits may be compared in both of its versions.
        places = [(item.item, *item.cell.values()) for item in items]
        patterns = []
        for found in grouping.patterns:
            named = found.members if len(found.members) <= _MOST_NAMED else found.members[:1]
            example, *others = (
                ChangedFunction(**dict(items[number]), function=name)
                for number, name in map(grouping.functions.__getitem__, named)
            )
            patterns.append(
                Pattern(
                    id=found.id,
                    title=found.title,
                    kind=found.kind,
                    items=len({places[grouping.functions[n][0]] for n in found.members}),
                    functions=len(found.members),
                    rare=found.rare,
                    edits=found.edits,
                    example=Example(**dict(example), diff=found.diff),
                    others=tuple(others),
                )
            )
        metrics, rare = self._tally.metrics(items, self._limits), sum(one.rare for one in patterns)
        unread = sorted(self._unread.items())[:_MOST_UNREAD_LISTED]
        return ChangeReport(
            changed=len({places[number] for number in self._changed(range(len(items)))}),
            functions=self._functions,
            changed_functions=len(grouping.functions),
            explained=grouping.explained,
            common_patterns=len(patterns) - rare,
            rare_patterns=rare,
            unread=len({places[number] for number in self._unread}),
            unmeasured=self._unmeasured,
            patterns=tuple(patterns),
            metrics=tuple(metric for metric in metrics if metric.moved),
            steady={metric.name: metric.baseline for metric in metrics if not metric.moved},
            unread_items=tuple(Unread(**dict(items[n]), why=why) for n, why in unread),
        )

    def _store(self, report: ChangeReport, grouping: Grouping) -> ChangeSummary:
        changed = [(n, item) for n, item in enumerate(self._request.items) if item.is_changed]
        listed = {(item.path, *item.cell.values()): (item.path, item.cell) for _, item in changed}
        position = {place: index for index, place in enumerate(listed)}
        index = {n: position[item.path, *item.cell.values()] for n, item in changed}
        members = Members.model_construct(
            items=list(listed.values()),
            functions=[(index[number], name) for number, name in grouping.functions],
            patterns={pattern.id: pattern.members for pattern in grouping.patterns},
        )
        first_rare = report.common_patterns
        patterns = (
            *report.patterns[: min(_SUMMARY_PATTERNS, first_rare)],
            *report.patterns[first_rare : first_rare + _SUMMARY_PATTERNS],
        )
        brief: Mapping[str, object] = {"best": (), "distribution": ()}
        fields = dict(report) | {
            "patterns": tuple(pattern.model_copy(update={"edits": ()}) for pattern in patterns),
            "metrics": tuple(
                metric.model_copy(update={**brief, "worst": metric.worst[:1]})
                for metric in report.metrics
            ),
            "report": self._blobs.put(pack([report.model_dump_json().encode()])),
            "members": self._blobs.put(pack([members.model_dump_json().encode()])),
        }
        return ChangeSummary(**fields)
