"""Works out what happened to one function, or to another part of an output, as a set of edits.

Code is compared as two multisets of shapes, which neither register allocation nor scheduling
disturbs. An alignment then finds the instructions that were replaced in place, because that is how
a wrong condition or constant looks among other changes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from operator import ne
from typing import NamedTuple

from stackqual.core.changes import PatternKind
from stackqual.gates.changes.instructions import (
    Instruction,
    Syntax,
    family_of,
    is_local,
    syntax_of,
    without_local_names,
)
from stackqual.gates.changes.programs import Language, Part, PartPair

MOST_EDITS = 200
"""How many edits of one part are told apart."""
_WINDOW = 2048
_REACH = 4
_CONTEXT = 6
_CERTAIN = 10.0
_IN_PLACE = 5.0
_LONGEST_LINE = 2000
_TITLE_WORDS = 60
_DIGITS = re.compile(r"\b(?:0x)?(?=[a-fA-F]{0,64}\d)[0-9a-fA-F]{6,}\b|0x[0-9a-fA-F]+|\d+(?:\.\d+)*")
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_OPERAND = re.compile(r"(?:[^\s,(\[]|\([^()]{0,80}\)|\[[^\[\]]{0,80}\]|[(\[])+")


class Edit(NamedTuple):
    """One thing that can happen to a part. Its kind and title identify it."""

    kind: PatternKind
    title: str
    family: str = ""
    """The title under which it may be listed together with similar edits."""
    label: str = ""
    """What stands for it in that title, such as its opcode."""
    in_place: bool = False
    """Whether one instruction took the place of another."""


class Sighting(NamedTuple):
    """Where a part shows an edit."""

    evidence: float = 0.0
    """How exactly the code around the edit matches, from 0 to 10."""
    old: int | str | None = None
    """The index of a line, or the shape of some lines, on the baseline."""
    new: int | str | None = None


Edits = dict[Edit, Sighting]
ANYWHERE = Sighting()
RENAMED = Edit("registers", "Only registers or labels differ")
REORDERED = Edit("reordered", "Same instructions in another order")
STACK = Edit("constants", "Stack offsets or frame sizes differ")
OTHER_SOURCES = Edit("registers", "Registers differ by more than a renaming")
OTHER_TARGETS = Edit("instructions", "A branch goes to another instruction")
ORDER_OF_PARTS = Edit("reordered", "Same functions and data in another order")
NOTHING = Edit("text", "Only comments, directives or white space differ")
NOTHING_READ = Edit("data", "Bytes differ outside the code, data and metadata")
_MOVED_DATA = Edit("data", "Same local data under another label")
_TOO_MANY = Edit("text", f"More than {MOST_EDITS} different changes in one place")
_CONSTANTS = "Constants or offsets differ"
_WORDS = "Symbols, flags or modifiers differ"
_OPERANDS = "Operands differ in kind or width"


def decoded(part: Part | None) -> str:
    return part.body.decode(errors="surrogateescape") if part else ""


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]


def matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    """The runs of equal lines, as two starts and a length. The last is empty and at the ends.

    Long sequences are aligned one window at a time, which keeps the cost linear.
    """
    from rapidfuzz.distance import Indel  # It is slow to import.

    blocks = []
    at_old = at_new = 0
    while at_old < len(old) and at_new < len(new):
        window = old[at_old : at_old + _WINDOW], new[at_new : at_new + _WINDOW]
        found = [(b.a, b.b, b.size) for b in Indel.editops(*window).as_matching_blocks() if b.size]
        last = at_old + _WINDOW >= len(old) and at_new + _WINDOW >= len(new)
        if not last:
            # What matches late in a window may match better in the next.
            found = [block for block in found if min(block[:2]) < _WINDOW // 2]
        blocks += [(at_old + a, at_new + b, size) for a, b, size in found]
        if last:
            break
        a, b, size = found[-1] if found else (0, 0, 0)
        short = max(a, b) + size < _WINDOW // 4
        at_old += _WINDOW // 2 if short else a + size
        at_new += _WINDOW // 2 if short else b + size
    return [*blocks, (len(old), len(new), 0)]


def _gaps(blocks: list[tuple[int, int, int]]) -> Iterator[tuple[range, range]]:
    old = new = 0
    for a, b, size in blocks:
        if a > old or b > new:
            yield range(old, a), range(new, b)
        old, new = a + size, b + size


class Code:
    """One side of a function. Indexes count its instructions, and not its labels."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self.lines = lines_of(syntax.prepared(text))
        self.line_shapes = list(map(syntax.slotted_shapes.__getitem__, self.lines))
        self.slotted = list(filter(None, self.line_shapes))
        self.shapes = list(map(syntax.shapes.__getitem__, self.slotted))

    @cached_property
    def line_numbers(self) -> list[int]:
        return list(compress(range(len(self.lines)), self.line_shapes))

    @cached_property
    def labels(self) -> dict[str, int]:
        """The instruction that each label stands before."""
        numbers = [at for at, shape in enumerate(self.line_shapes) if not shape]
        return {self.lines[at][:-1]: at - before for before, at in enumerate(numbers)}

    def line(self, index: int) -> str:
        return self.lines[self.line_numbers[index]]

    def target(self, index: int) -> int | None:
        """Where the instruction branches to."""
        return self.labels.get(self.line(index).rpartition(" ")[2])


@dataclass
class Change:
    """What happened to one part."""

    name: str
    pair: PartPair
    edits: Edits
    identity: int
    """Equal for the copies of one function, whatever their registers and labels."""
    doubtful: Sequence[Edit] = ()
    """Replacements that the alignment suggests, with too little evidence to be named."""


class EditFinder:
    def __init__(self) -> None:
        self._syntaxes: dict[Language, Syntax] = {}

    def syntax(self, language: Language) -> Syntax:
        if language not in self._syntaxes:
            self._syntaxes[language] = syntax_of(language)
        return self._syntaxes[language]

    def changes(
        self, language: Language, pairs: Sequence[PartPair], names: Container[str] | None = None
    ) -> Iterator[Change]:
        """The changed parts of two outputs that differ, or only those with some names."""
        changed = [(old, new) for old, new in pairs if not (old and new and old.body == new.body)]
        if not changed:
            offsets = [old.offset for old, _ in pairs if old]
            edit = NOTHING if any(offsets) or language == "text" else NOTHING_READ
            edit = edit if offsets == sorted(offsets) else ORDER_OF_PARTS
            yield Change("", (None, None), {edit: ANYWHERE}, 0)
        local = [_local_data(side) for side in zip(*changed, strict=True)]
        for old, new in _with_renames(changed):
            part = new or old
            if part and (names is None or part.name in names):
                yield self._change(language, old, new, part, _moved(old, new, local))

    def _change(
        self, language: Language, old: Part | None, new: Part | None, part: Part, moved: bool
    ) -> Change:
        if old and new and old.name == new.name and part.kind == "function":
            syntax = self.syntax(language)
            sides = Code(decoded(old), syntax), Code(decoded(new), syntax)
            comparison = _Comparison(*sides, syntax, language)
            identity = hash((tuple(sides[0].shapes), tuple(sides[1].shapes)))
            edits = _limited(comparison.edits())
            return Change(part.name, (old, new), edits, identity, comparison.doubtful)
        if moved:
            edits = {_MOVED_DATA: ANYWHERE}
        elif not old or not new or old.name != new.name:
            edits = {_presence(old, new, part): ANYWHERE}
        elif part.kind == "data":
            edits = {_data_edit(old, new): ANYWHERE}
        else:
            edits = _limited(_text_edits(decoded(old), decoded(new), part.kind == "metadata"))
        return Change(part.name, (old, new), edits, hash((old and old.body, new and new.body)))


def _limited(edits: Edits) -> Edits:
    if len(edits) <= MOST_EDITS:
        return edits
    best = sorted(edits.items(), key=lambda found: -found[1].evidence)
    return dict([*best[:MOST_EDITS], (_TOO_MANY, best[MOST_EDITS][1]._replace(evidence=0.0))])


def _content(part: Part) -> str:
    return without_local_names(decoded(part))


def _local_data(parts: Sequence[Part | None]) -> set[str]:
    return {
        _content(part) for part in parts if part and part.kind == "data" and is_local(part.name)
    }


def _moved(old: Part | None, new: Part | None, local: list[set[str]]) -> bool:
    """Whether these are constants that the other side has too, under another number."""
    if old and new and old.name == new.name and not (local[0] and _content(old) != _content(new)):
        return False
    sides = [(part, others) for part, others in ((old, local[1]), (new, local[0])) if part]
    return all(
        part.kind == "data" and is_local(part.name) and _content(part) in others
        for part, others in sides
    )


def _with_renames(changed: list[PartPair]) -> Iterator[PartPair]:
    """Pair each removed part with an added one that has the same content."""
    removed: defaultdict[tuple[str, str], list[Part]] = defaultdict(list)
    for old, new in reversed(changed):
        if old and not new:
            removed[old.kind, _content(old).replace(old.name, "")].append(old)
    for old, new in changed:
        if new and not old and removed:
            same = removed.get((new.kind, _content(new).replace(new.name, "")))
            yield same.pop() if same else None, new
        elif new:
            yield old, new
    yield from ((old, None) for parts in removed.values() for old in reversed(parts))


def _presence(old: Part | None, new: Part | None, part: Part) -> Edit:
    verb = "renamed" if old and new else "added" if new else "removed"
    if part.kind == "function":
        return Edit("functions", f"Function {verb}")
    if part.kind == "data":
        noun = "Local data" if is_local(part.name) else "Data"
        return Edit("data", f"{noun} {verb}", "Data added, removed or changed", verb)
    return Edit("data", f"{part.kind.capitalize()} {verb}")


def _data_edit(old: Part, new: Part) -> Edit:
    if _content(old) == _content(new):
        return Edit("data", "Only the labels in data differ")
    title = "Local data differs" if is_local(new.name) else f"Data of {_short(new.name)} differs"
    return Edit("data", title, "Data added, removed or changed", "changed")


def _short(text: str) -> str:
    """Cut a long text in the middle, since mangled names differ at either end."""
    half = _TITLE_WORDS // 2
    return text if len(text) <= _TITLE_WORDS else f"{text[:half]}…{text[-half:]}"


class _Comparison:
    """Compares the two sides of one function."""

    def __init__(self, old: Code, new: Code, syntax: Syntax, language: Language) -> None:
        self.old, self.new, self.syntax, self.language = old, new, syntax, language
        self.found: Edits = {}
        self.doubtful: list[Edit] = []

    def edits(self) -> Edits:
        old, new = self.old, self.new
        if old.slotted == new.slotted:
            return self._same_instructions() or {RENAMED: ANYWHERE}
        before, after = Counter(old.shapes), Counter(new.shapes)
        self.gone = {s: n - after[s] for s, n in before.items() if n > after.get(s, 0)}
        self.came = {s: n - before[s] for s, n in after.items() if n > before.get(s, 0)}
        if self.gone and self.came:
            self._find_replacements()
        self._count_the_rest()
        self._compare_stack_offsets()
        return self.found or {REORDERED: ANYWHERE}

    def _same_instructions(self) -> Edits:
        """Check that the registers and the labels were renamed consistently."""
        old, new = self.old, self.new
        lines = [list(compress(side.lines, side.line_shapes)) for side in (old, new)]
        differing = list(compress(range(len(old.shapes)), map(ne, *lines)))
        edits = {}
        if list(map(bool, old.line_shapes)) != list(map(bool, new.line_shapes)) or old.labels:
            branches = (at for at, shape in enumerate(old.shapes) if shape.endswith(".L"))
            at = next((at for at in branches if old.target(at) != new.target(at)), None)
            if at is not None:
                edits[OTHER_TARGETS] = self._at(at, at, _CERTAIN)
        at = self._first_other_source(*lines) if differing else None
        if at is not None:
            edit = OTHER_SOURCES
            if len(differing) == 1:
                opcode = self.syntax.instructions[old.shapes[at]].opcode
                swapped = sorted(_OPERAND.findall(lines[0][at])) == sorted(
                    _OPERAND.findall(lines[1][at])
                )
                what = "has its operands swapped" if swapped else "reads another register"
                edit = Edit("registers", f"{opcode} {what}", edit.title, opcode, in_place=True)
            edits[edit] = self._at(at, at, _CERTAIN / min(len(differing), 4))
        return edits

    def _first_other_source(self, old_lines: list[str], new_lines: list[str]) -> int | None:
        """Find an instruction that reads another value than it did.

        Within a basic block, both sides must read what the same instruction wrote. A register that
        comes from another block must be written under the same two names somewhere.
        """
        accesses, arguments = self.syntax.accesses, self.syntax.arguments
        single_assignment = self.language == "llvm-ir"
        starts = set() if single_assignment else set(self.old.labels.values())
        forward: dict[str, str] = {}
        backward: dict[str, str] = {}
        written: set[tuple[str, str]] = set()
        inherited: dict[tuple[str, str], int] = {}
        entry = True
        for at, (old_line, new_line) in enumerate(zip(old_lines, new_lines, strict=True)):
            before, after = accesses[old_line], accesses[new_line]
            if (at and at in starts) or not before or not after:
                forward, backward, entry = {}, {}, False
                if not before or not after:
                    continue
            for one, other in zip(before[0], after[0], strict=False):
                if forward.get(one, other) != other or backward.get(other, one) != one:
                    return at
                if one not in forward:
                    if entry and one != other and one in arguments:
                        return at
                    forward[one], backward[other] = other, one
                    inherited.setdefault((one, other), at)
            for one, other in zip(before[1], after[1], strict=False):
                forward[one], backward[other] = other, one
                written.add((one, other))
        pairs = written | inherited.keys()
        olds, news = Counter(one for one, _ in pairs), Counter(other for _, other in pairs)
        for (one, other), at in inherited.items():
            if one != other and (one, other) not in written and olds[one] + news[other] > 2:
                return at
        return None

    def _at(self, old: int, new: int, evidence: float) -> Sighting:
        return Sighting(evidence, self.old.line_numbers[old], self.new.line_numbers[new])

    def _note(self, edit: Edit, sighting: Sighting) -> None:
        if edit not in self.found or self.found[edit].evidence < sighting.evidence:
            self.found[edit] = sighting

    def _find_replacements(self) -> None:
        """Take the instructions that were replaced in place out of ``gone`` and ``came``."""
        old, new, gone, came = self.old.shapes, self.new.shapes, self.gone, self.came
        parse = self.syntax.instructions
        lost: list[tuple[int, int]] = []
        gained: dict[int, Instruction] = {}
        for olds, news in _gaps(matching_blocks(old, new)):
            lost += [
                (at, min(news.start + at - olds.start, news.stop)) for at in olds if old[at] in gone
            ]
            gained |= {at: parse[new[at]] for at in news if new[at] in came}
        self._lost, self._gained = {at for at, _ in lost}, set(gained)
        alone = len(gone) == len(came) == 1
        candidates = []
        for at, place in lost:
            one = parse[old[at]]
            for other_at in range(place - _REACH, place + _REACH + 1):
                other = gained.get(other_at)
                if other and (_similar(one, other) or (alone and other_at == place)):
                    evidence = self._evidence(at, other_at)
                    candidates.append((-evidence, abs(other_at - place), at, other_at))
        taken_old, taken_new = set(), set()
        for doubt, _, at, other_at in sorted(candidates):
            one_shape, other_shape = old[at], new[other_at]
            if at in taken_old or other_at in taken_new:
                continue
            if not gone[one_shape] or not came[other_shape]:
                continue
            taken_old.add(at)
            taken_new.add(other_at)
            edit = _replacement(parse[one_shape], parse[other_shape])
            if -doubt >= _IN_PLACE or alone:
                gone[one_shape] -= 1
                came[other_shape] -= 1
                self._note(edit, self._at(at, other_at, max(-doubt, _IN_PLACE)))
            else:
                self.doubtful.append(edit)

    def _evidence(self, at: int, other_at: int) -> float:
        """How sure it is that one instruction became the other, and that nothing made up for it."""
        old, new = self.old.shapes, self.new.shapes
        before = _common_run(old, new, at, other_at, -1)
        after = _common_run(old, new, at, other_at, 1)
        evidence = 4.0 + min(before, 3) * 0.5 + min(after, 3) * 0.5 + (before + after) / 6
        near = range(-3, 4)
        others = sum((at + d in self._lost) + (other_at + d in self._gained) for d in near) - 2
        evidence -= min(others, 4) * 0.75
        if old[at].endswith(".L"):
            # A branch that was inverted, with its two successors exchanged, does the same.
            target, other_target = self.old.target(at), self.new.target(other_at)
            if target is not None and other_target is not None:
                there = _common_run(old, new, target - 1, other_target - 1, 1)
                crossed = max(
                    _common_run(old, new, target - 1, other_at, 1),
                    _common_run(old, new, at, other_target - 1, 1),
                )
                evidence += -4 if crossed > min(there, after) else 1 if there else -1
        else:
            reads = self.syntax.accesses
            evidence += reads[self.old.line(at)] == reads[self.new.line(other_at)]
        return evidence

    def _count_the_rest(self) -> None:
        """Name the opcodes that were gained or lost, and those whose operands changed."""
        parse = self.syntax.instructions
        by_name: defaultdict[str, tuple[dict[str, int], dict[str, int]]]
        by_name = defaultdict(lambda: ({}, {}))
        for side, shapes in enumerate((self.gone, self.came)):
            for shape, count in shapes.items():
                if count:
                    by_name[parse[shape].name][side][shape] = count
        for name, (gone, came) in by_name.items():
            growth = sum(came.values()) - sum(gone.values())
            if gone and came:
                self._compare_operands(gone, came)
            if growth:
                shape = next(shape for shape, n in (came if growth > 0 else gone).items() if n)
                opcode = parse[shape].opcode
                family = family_of(opcode)
                title = f"{'+' if growth > 0 else '-'} {_short(name)}"
                edit = Edit("instructions", title, family and f"{family} added or removed", opcode)
                self.found[edit] = Sighting(0.0, *((None, shape) if growth > 0 else (shape, None)))

    def _compare_operands(self, gone: dict[str, int], came: dict[str, int]) -> None:
        """Pair off the shapes of one opcode, the most alike first."""
        parse = self.syntax.instructions
        for likeness in (_without_numbers, _without_words, _opcode):
            waiting = defaultdict(list)
            for shape, count in came.items():
                if count:
                    waiting[likeness(parse[shape])].append(shape)
            for shape in gone:
                others = waiting.get(likeness(parse[shape]))
                while others and gone[shape]:
                    other = others[-1]
                    count = min(gone[shape], came[other])
                    gone[shape] -= count
                    came[other] -= count
                    if not came[other]:
                        others.pop()
                    edit = _operand_edit(parse[shape], parse[other])
                    self.found.setdefault(edit, Sighting(0.0, shape, other))

    def _compare_stack_offsets(self) -> None:
        old, new, shape_of = self.old, self.new, self.syntax.shapes
        if old.shapes == new.shapes:
            differing = compress(range(len(old.shapes)), map(ne, old.slotted, new.slotted))
            at = next(differing)
            if not self.found and sorted(old.slotted) != sorted(new.slotted):
                self.found[STACK] = self._at(at, at, 0.0)
            return
        before, after = set(old.slotted), set(new.slotted)
        moved = set(map(shape_of.__getitem__, before - after))
        moved.intersection_update(map(shape_of.__getitem__, after - before))
        if moved:
            self.found[STACK] = Sighting(0.0, min(moved), min(moved))
        elif not self.found and sorted(old.slotted) != sorted(new.slotted):
            self.found[STACK] = ANYWHERE


def _without_numbers(instruction: Instruction) -> object:
    return instruction.form, instruction.words


def _without_words(instruction: Instruction) -> object:
    return instruction.form, instruction.numbers


def _opcode(instruction: Instruction) -> object:
    return instruction.opcode


def _common_run(old: list[str], new: list[str], at: int, other_at: int, step: int) -> int:
    """How many instructions match beside two places. Reaching both ends counts as all of them."""
    for run in range(_CONTEXT):
        at, other_at = at + step, other_at + step
        inside = 0 <= at < len(old), 0 <= other_at < len(new)
        if not all(inside):
            return run if any(inside) else _CONTEXT
        if old[at] != new[other_at]:
            return run
    return _CONTEXT


def _similar(one: Instruction, other: Instruction) -> bool:
    """Whether the two differ only in their opcodes, only in their numbers, or only in words."""
    if one.opcode != other.opcode:
        return one.operands == other.operands
    return one.form == other.form and (one.words == other.words or one.numbers == other.numbers)


def _replacement(one: Instruction, other: Instruction) -> Edit:
    if one.name != other.name:
        title = f"{_short(one.name)} → {_short(other.name)}"
        if one.opcode == other.opcode:
            return Edit("instructions", title, "Callees differ", one.opcode, in_place=True)
        return Edit("instructions", title, in_place=True)
    if one.form == other.form and one.numbers == other.numbers:
        return _operand_edit(one, other)
    olds, news = _differing(_OPERAND.findall(one.operands), _OPERAND.findall(other.operands))
    title = f"{one.opcode} {_short(', '.join(olds))} → {_short(', '.join(news))}"
    if one.form == other.form and one.words == other.words:
        return Edit("constants", title, _CONSTANTS, one.opcode, in_place=True)
    title = f"{one.opcode} {_short(one.operands)} → {_short(other.operands)}"
    return Edit("instructions", title, _OPERANDS, one.opcode, in_place=True)


def _operand_edit(one: Instruction, other: Instruction) -> Edit:
    """What differs between two shapes of one opcode, wherever they stand."""
    opcode = one.opcode
    if one.form != other.form or (one.words != other.words and one.numbers != other.numbers):
        return Edit("instructions", f"Operands of {opcode} differ", _OPERANDS, opcode)
    if one.words == other.words:
        return Edit("constants", f"Constants of {opcode} differ", _CONSTANTS, opcode)
    olds = [word for word in dict.fromkeys(one.words) if word not in other.words]
    news = [word for word in dict.fromkeys(other.words) if word not in one.words]
    if not olds and not news:
        olds, news = _differing(one.words, other.words)
    sides = (" ".join([opcode, _short(" ".join(words))]).rstrip() for words in (olds, news))
    return Edit("instructions", " → ".join(sides), _WORDS, opcode, in_place=True)


def _differing(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """What is left of two sequences without their common start and end."""
    most = min(len(old), len(new))
    start = next(compress(range(most), map(ne, old, new)), most)
    ends = map(ne, reversed(old), reversed(new))
    end = next(compress(range(most - start), ends), most - start)
    return list(old[start : len(old) - end]), list(new[start : len(new) - end])


def masked(line: str) -> str:
    return _DIGITS.sub("N", line)


def _text_edits(old_text: str, new_text: str, metadata: bool) -> Edits:
    """Compare lines, with their numbers masked."""
    kind: PatternKind = "data" if metadata else "text"
    noun = "Metadata lines" if metadata else "Lines"
    old, new = lines_of(old_text), lines_of(new_text)
    edits: Edits = {}
    if old_text.endswith("\n") != new_text.endswith("\n") and old and new:
        ending = Sighting(0.0, len(old) - 1, len(new) - 1)
        edits[Edit(kind, "The newline at the end differs")] = ending
    if old != new and sorted(old) == sorted(new):
        return edits | {Edit("reordered", f"Same {noun.lower()} in another order"): ANYWHERE}
    for at, other_at in _changed_lines(old, new):
        if at is not None and other_at is not None:
            edit = _line_edit(old[at], new[other_at], kind, noun)
        else:
            sign, line = ("+", new[other_at or 0]) if at is None else ("-", old[at])
            verb = "added" if at is None else "removed"
            title = f"{sign} {_short(masked(line[:_LONGEST_LINE]).strip()) or '(a blank line)'}"
            edit = Edit(kind, title, f"{noun} {verb}")
        edits.setdefault(edit, Sighting(0.0, at, other_at))
        if len(edits) > MOST_EDITS:
            break
    return edits


def _changed_lines(old: list[str], new: list[str]) -> Iterator[tuple[int | None, int | None]]:
    """Pair each changed line with the line that it became, or with None."""
    for olds, news in _gaps(matching_blocks(old, new)):
        gaps = [(range(len(olds)), range(len(news)))]
        if olds and news and len(olds) != len(news):
            keys = (
                [" ".join(masked(side[at][:_LONGEST_LINE]).split()) for at in span]
                for side, span in ((old, olds), (new, news))
            )
            blocks = matching_blocks(*keys)
            gaps = [(range(a, a + n), range(b, b + n)) for a, b, n in blocks] + [*_gaps(blocks)]
        for some_old, some_new in gaps:
            both = min(len(some_old), len(some_new))
            yield from ((olds[a], news[b]) for a, b in zip(some_old, some_new, strict=False))
            yield from ((olds[a], None) for a in islice(some_old, both, None))
            yield from ((None, news[b]) for b in islice(some_new, both, None))


def _line_edit(old: str, new: str, kind: PatternKind, noun: str) -> Edit:
    if old.rstrip("\r") == new.rstrip("\r"):
        return Edit(kind, "Line endings differ")
    if "".join(old.split()) == "".join(new.split()):
        return Edit(kind, "White space differs")
    old, new = (masked(line).strip() for line in around_difference(old, new, _LONGEST_LINE))
    if old.split() == new.split():
        title = f"Numbers differ in: {_short(' '.join(new.split()))}"
        return Edit(kind, title, f"Numbers differ in {noun.lower()}")
    olds, news = (
        _short("".join(words).strip())
        for words in _differing(_TOKEN.findall(old), _TOKEN.findall(new))
    )
    title = (
        f"{olds} → {news}" if olds and news else f"{'Added' if news else 'Removed'}: {olds}{news}"
    )
    return Edit(kind, title, f"Words differ in {noun.lower()}")


def around_difference(old: str, new: str, most: int) -> tuple[str, str]:
    """Cut two lines to about ``most`` characters, around the first place where they differ."""
    if len(old) <= most and len(new) <= most:
        return old, new
    shorter = min(len(old), len(new))
    start = max(next(compress(range(shorter), map(ne, old, new)), shorter) - most // 3, 0)
    one, other = (
        "…" * bool(start) + line[start : start + most] + "…" * (len(line) > start + most)
        for line in (old, new)
    )
    return one, other
