"""Works out what happened to the code of one function.

The two sides are compared as multisets of shapes, which neither register allocation nor scheduling
disturbs. An alignment then finds the instructions that were replaced in place, because that is how
a wrong condition or constant looks among other changes.
"""

import math
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress
from operator import mul, ne
from typing import NamedTuple

from stackqual.gates.changes.patterns.edits import (
    ANYWHERE,
    GAINS,
    LOSES,
    Edit,
    Edits,
    Findings,
    Sighting,
    differing,
    gaps,
    matching_blocks,
    short,
)
from stackqual.gates.changes.patterns.instructions import JUMPS, Code, Instruction, Syntax

_CERTAIN = 11.0
"""The evidence of a replacement around which everything matches."""
_NAMED = 8.5
"""With less evidence, a replacement counts as a gain and a loss, and is only kept as a hint."""
_HINTED = 1.0
_MOST_CANDIDATES = 400
_COMMUTATIVE = re.compile(r"(?:[sv]_|[fv])?(?:add|mul|and|or(?!n)|xor|eor|min|max|te?st)")
_EQUALITY = re.compile(r"^(?:j|set|cmov)n?e[wlq]? |^b\.(?:eq|ne) |, (?:eq|ne)$")
_OPERAND = re.compile(
    r'(?:\([^()]{0,80}\)|\[[^\[\]]{0,80}\]|<(?:"[^"]{0,99}"|[^<>"]){0,99}+>|[^\s,])+'
)
_RENAMED = Edit("registers", "Only registers or labels differ")
_REORDERED = Edit("reordered", "Same opcodes and constants in another order")
_STACK = Edit("constants", "Stack offsets or frame sizes differ")
_OTHER_SOURCES = Edit("registers", "Registers differ by more than a renaming")
_OTHER_TARGETS = Edit("instructions", "A branch goes to another instruction")
_CONSTANTS = "Constants or offsets differ"
_WORDS = "Symbols, flags or modifiers differ"
_OPERANDS = "Operands differ in kind or width"


class _Clues(NamedTuple):
    """What suggests that one instruction became another, and that nothing made up for it."""

    neighbours: float
    """The share of the two old instructions on each side that are still close by on that side."""
    disturbed: float
    """The logarithm of how many old instructions close by have no counterpart."""
    displaced: float
    """How far the new instruction is from the old one's place, up to 3."""
    same_registers: float
    novel: float
    """The function had no instruction of the new shape, which could have moved or been copied."""
    constants_kept: float
    """The function lost no other instruction with a constant that this one could make up for."""
    unbalanced: float
    """The old shape is scarcer in the function now, and the new one is more plentiful."""
    other_family: float
    """The opcodes do different kinds of work."""
    other_inputs: float
    """An operand comes from another kind of instruction, as when it is computed differently."""
    other_distant_inputs: float
    """The same, one step further back, as when a comparison's operands are exchanged."""
    other_use: float
    """The result goes to another kind of instruction."""
    crossed: float
    """Up to 1 if a branch's successors match better when exchanged. Below 0 if they stayed."""
    rivals: float
    """The logarithm of how many other instructions with these opcodes were gained or lost."""
    changes: float
    """The logarithm of how many instructions the function gained or lost."""


# The weights are rounded from a logistic regression, which told mistakes that were planted as in
# benchmarks/patterns.py from what three changes of a flag or a version did to x86-64 code.
_WEIGHTS = _Clues(5.0, -0.8, -0.9, 1.3, 1.4, 0.7, 1.5, -3.1, -3.6, -1.8, -0.8, -8.0, -0.8, -0.4)
_BIAS = 2.0


def compare_code(old_text: str, new_text: str, syntax: Syntax) -> Findings:
    old, new = Code(old_text, syntax), Code(new_text, syntax)
    findings = Findings(identity=hash((tuple(old.shapes), tuple(new.shapes))), shapes=old.shapes)
    if old.slotted == new.slotted:
        findings.edits = _renaming_edits(old, new) or {_RENAMED: ANYWHERE}
    else:
        _Comparison(old, new, findings).run()
    return findings


def _renaming_edits(old: Code, new: Code) -> Edits:
    """Check that the registers and the labels of equal shapes were renamed consistently."""
    changed = list(compress(range(len(old.shapes)), map(ne, old.lines, new.lines)))
    edits = {}
    # If no label has moved or has another name, then only a changed branch can lead elsewhere.
    for at in changed if old.labels == new.labels else range(len(old.shapes)):
        if ".L" in old.shapes[at] and old.target(at) != new.target(at):
            edits[_OTHER_TARGETS] = Sighting(_CERTAIN, old.line_numbers[at], new.line_numbers[at])
            break
    if changed and (misread := _first_other_source(old, new)) is not None:
        edit, evidence = _OTHER_SOURCES, _CERTAIN / min(len(changed), 4)
        if len(changed) == 1:
            misread = changed[0]
            opcode = old.syntax.instructions[old.shapes[misread]].opcode
            one, other = (sorted(_OPERAND.findall(side.lines[misread])) for side in (old, new))
            what = "has its operands swapped" if one == other else "uses another register"
            edit = Edit("registers", f"{opcode} {what}", edit.title, opcode)
            if one == other and _commutes(old, new, misread):
                evidence = _HINTED
        lines = old.line_numbers[misread], new.line_numbers[misread]
        edits[edit] = Sighting(evidence, *lines)
    return edits


def _commutes(old: Code, new: Code, at: int) -> bool:
    """Whether the order of an instruction's sources is unlikely to matter."""
    before, after = (old.syntax.accesses[side.lines[at]] for side in (old, new))
    if not before or not after or before[1] != after[1]:
        return False
    if before[1] == ("flags",) and _EQUALITY.search(old.consumer(at) or ""):
        return True
    return bool(_COMMUTATIVE.match(old.syntax.instructions[old.shapes[at]].opcode))


def _first_other_source(old: Code, new: Code) -> int | None:
    """Find an instruction that reads another value than it did.

    Within a basic block, both sides must read what the same instruction wrote. A register that
    comes from another block must be written under the same two names somewhere.
    """
    accesses, arguments = old.syntax.accesses.__getitem__, old.syntax.arguments
    starts = set(old.labels.values()) - {0}
    forward: dict[str, str] = {}
    if old.syntax.single_assignment:
        # A value keeps its name in all blocks, and the blocks are values too.
        starts = set()
        forward = {f"%{a}": f"%{b}" for a, b in zip(old.labels, new.labels, strict=False)}
    backward = {other: one for one, other in forward.items()}
    written: set[tuple[str, str]] = set()
    inherited: dict[tuple[str, str], int] = {}
    entry = True
    sides = zip(map(accesses, old.lines), map(accesses, new.lines), strict=True)
    for at, (before, after) in enumerate(sides):
        if at in starts or not before or not after:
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


class _Comparison:
    """Compares two sides of a function whose shapes differ, if only in order or stack offsets."""

    def __init__(self, old: Code, new: Code, findings: Findings) -> None:
        self.old, self.new, self.findings = old, new, findings
        self.parse = old.syntax.instructions
        self.found = findings.edits
        self.in_place: dict[str, Sighting] = {}
        """Where an opcode was replaced by, or replaced, quite another instruction."""
        before, after = Counter(old.shapes), Counter(new.shapes)
        self.had = before.keys()
        self.gone = {s: n - after.get(s, 0) for s, n in before.items() if n > after.get(s, 0)}
        self.came = {s: n - before.get(s, 0) for s, n in after.items() if n > before.get(s, 0)}

    def run(self) -> None:
        if self.came:
            self._align()
            self._note_gains()
            self._find_replacements()
        self._count_the_rest()
        self._compare_stack_offsets()
        if not self.found:
            self.found[_REORDERED] = ANYWHERE

    def _align(self) -> None:
        self.unmatched_old: dict[int, int] = {}
        """The instructions without an equal counterpart, and where that would be."""
        self.unmatched_new: list[int] = []
        for olds, news in gaps(matching_blocks(self.old.shapes, self.new.shapes)):
            for step, at in enumerate(olds):
                self.unmatched_old[at] = min(news.start + step, news.stop)
            self.unmatched_new += news
        self.lost = {at for at in self.unmatched_old if self.old.shapes[at] in self.gone}
        self.gained = {at for at in self.unmatched_new if self.new.shapes[at] in self.came}

    def _note_gains(self) -> None:
        new, shapes = self.new, self.new.shapes
        for at in sorted(self.gained)[:_MOST_CANDIDATES]:
            # What a branch leads to says more about it than what follows it.
            after = new.target(at) if shapes[at].endswith(".L") else at + 1
            following = shapes[after] if after is not None and after < len(shapes) else "end"
            gain = shapes[at - 1] if at else "start", shapes[at], following
            self.findings.gained[gain] = new.line_numbers[at]

    def _candidates(self) -> Iterator[tuple[int, int]]:
        """For each unmatched old instruction, the nearest unmatched new ones that are like it."""
        old, new, parse = self.old.shapes, self.new.shapes, self.parse
        alike: defaultdict[object, list[int]] = defaultdict(list)
        for at in self.unmatched_new:
            for likeness in parse[new[at]].likenesses:
                alike[likeness].append(at)
        for at, place in self.unmatched_old.items():
            shape, lost = old[at], at in self.lost
            for likeness in parse[shape].likenesses:
                if others := alike.get(likeness):
                    middle = bisect(others, place)
                    for other in others[max(middle - 2, 0) : middle + 2]:
                        # Two that are not in one place must both be unaccounted for.
                        needed = 1 if abs(other - place) <= 1 else 2
                        if lost + (other in self.gained) >= needed and new[other] != shape:
                            yield at, other

    def _find_replacements(self) -> None:
        """Take the instructions that were replaced in place out of ``gone`` and ``came``."""
        old, new, gone, came, parse = self.old, self.new, self.gone, self.came, self.parse
        places = self._substitutions()
        certain = bool(places)
        pairs = []
        for at in places:
            if parse[old.shapes[at]].is_like(parse[new.shapes[at]]):
                pairs.append((at, at))
            else:
                self._note_unlike(at)
        if not certain:
            pairs = list(dict.fromkeys(self._candidates()))
            pairs.sort(key=lambda pair: -self._neighbours(*pair))
        if not pairs:
            return
        self.opcodes: Counter[str] = Counter()
        """How many instructions with each opcode were gained or lost."""
        for shape, count in (*gone.items(), *came.items()):
            self.opcodes[parse[shape].opcode] += count
        self.changes = math.log2(self.opcodes.total())
        self.lost_constants = sum(count for shape, count in gone.items() if parse[shape].numbers)
        weighed = [(self._evidence(*pair), *pair) for pair in pairs[:_MOST_CANDIDATES]]
        weighed += [(0.0, *pair) for pair in pairs[_MOST_CANDIDATES:] if certain]
        taken_old, taken_new = set(), set()
        for evidence, at, other_at in sorted(weighed, key=lambda entry: -entry[0]):
            if at in taken_old or other_at in taken_new or not (certain or evidence >= _HINTED):
                continue
            taken_old.add(at)
            taken_new.add(other_at)
            one, other = old.shapes[at], new.shapes[other_at]
            lines = old.line_numbers[at], new.line_numbers[other_at]
            edits = self.findings.hints
            if (certain or evidence >= _NAMED) and gone.get(one) and came.get(other):
                gone[one] -= 1
                came[other] -= 1
                edits = self.found
            sighting = Sighting(max(evidence, _HINTED), *lines)
            if parse[one].name == parse[other].name:
                sighting = sighting._replace(detail=_exact_title(parse[one], parse[other]))
            edits.setdefault(replacement(parse[one], parse[other]), sighting)

    def _substitutions(self) -> list[int]:
        """The places of all the replacements, if nothing else happened to the function."""
        old, new = self.old.shapes, self.new.shapes
        if len(old) != len(new):
            return []
        changed = list(compress(range(len(old)), map(ne, old, new)))
        return changed if len(changed) == sum(self.gone.values()) else []

    def _note_unlike(self, at: int) -> None:
        """Keep the title of a replacement by quite another instruction.

        It still counts as a gain and a loss, because that is all that it can be seen as in a
        function with other changes.
        """
        names = [self.parse[side.shapes[at]].name for side in (self.old, self.new)]
        title = " → ".join(map(short, names))
        sighting = Sighting(_NAMED, self.old.line_numbers[at], self.new.line_numbers[at], title)
        for name in names:
            if self.in_place.setdefault(name, sighting).detail != title:
                self.in_place[name] = sighting._replace(detail="")

    def _neighbours(self, at: int, other_at: int) -> float:
        old, new = self.old.shapes, self.new.shapes
        before, after = new[max(other_at - 5, 0) : other_at], new[other_at + 1 : other_at + 6]
        missing = sum(shape not in before for shape in old[max(at - 2, 0) : at])
        missing += sum(shape not in after for shape in old[at + 1 : at + 3])
        return 1 - missing / 4

    def _evidence(self, at: int, other_at: int) -> float:
        evidence = _BIAS + sum(map(mul, _WEIGHTS, self._clues(at, other_at)))
        # Calls stand in like places and name no operands, so two are easily taken for one.
        instruction = self.parse[self.old.shapes[at]]
        return evidence - 3 * (instruction.name != instruction.opcode)

    def _clues(self, at: int, other_at: int) -> _Clues:
        old, new = self.old, self.new
        one, other = self.parse[old.shapes[at]], self.parse[new.shapes[other_at]]
        inputs, distant_inputs = self._other_inputs(at, other_at)
        rivals = sum(map(self.opcodes.__getitem__, {one.opcode, other.opcode}))
        rivals -= (at in self.lost) + (other_at in self.gained)
        unmatched, accesses = self.unmatched_old, old.syntax.accesses
        return _Clues(
            neighbours=self._neighbours(at, other_at),
            disturbed=math.log2(1 + sum(at + step in unmatched for step in (-3, -2, -1, 1, 2, 3))),
            displaced=min(abs(unmatched.get(at, other_at) - other_at), 3),
            same_registers=accesses[old.lines[at]] == accesses[new.lines[other_at]],
            novel=new.shapes[other_at] not in self.had,
            constants_kept=self.lost_constants <= (at in self.lost and bool(one.numbers)),
            other_family=one.family != other.family,
            unbalanced=(at in self.lost) and (other_at in self.gained),
            other_inputs=inputs,
            other_distant_inputs=distant_inputs,
            other_use=old.consumer(at) != new.consumer(other_at),
            crossed=self._crossed(at, other_at) if one.operands.endswith(".L") else 0.0,
            rivals=math.log2(1 + max(rivals, 0)),
            changes=self.changes,
        )

    def _other_inputs(self, at: int, other_at: int) -> tuple[bool, bool]:
        old, new = self.old, self.new
        ones, others = old.producers(at), new.producers(other_at)
        if len(ones) != len(others):
            return False, False
        if _shapes_at(old, ones) != _shapes_at(new, others):
            return True, False
        accesses = old.syntax.accesses
        for one, other in dict.fromkeys(zip(ones, others, strict=True)):
            if one is not None and other is not None:
                before, after = accesses[old.lines[one]], accesses[new.lines[other]]
                if before and after and before[0] != after[0] and before[0] == after[0][::-1]:
                    return True, False
                if _shapes_at(old, old.producers(one)) != _shapes_at(new, new.producers(other)):
                    return False, True
        return False, False

    def _crossed(self, at: int, other_at: int) -> float:
        """A branch that was inverted, with its two successors exchanged, still does the same."""
        target, other_target = self.old.target(at), self.new.target(other_at)
        if target is None or other_target is None:
            return 0.0
        falls, jumps = _block(self.old, at + 1), _block(self.old, target)
        other_falls, other_jumps = _block(self.new, other_at + 1), _block(self.new, other_target)
        straight = _overlap(falls, other_falls) + _overlap(jumps, other_jumps)
        crossed = _overlap(falls, other_jumps) + _overlap(jumps, other_falls)
        return max(min(crossed - straight + 0.35, 1.0), -0.15)

    def _count_the_rest(self) -> None:
        """Name the opcodes that were gained or lost, and those whose operands changed."""
        parse = self.parse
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
                opcode, family = parse[shape].opcode, parse[shape].family
                title = f"{GAINS if growth > 0 else LOSES}{short(name)}"
                edit = Edit("instructions", title, family and f"{family} added or removed", opcode)
                sighting = Sighting(new=shape) if growth > 0 else Sighting(old=shape)
                self.found[edit] = self.in_place.get(name, sighting)

    def _compare_operands(self, gone: dict[str, int], came: dict[str, int]) -> None:
        """Pair off the shapes of one opcode, the most alike first."""
        parse = self.parse
        # The last round pairs whatever is left.
        for likeness in (slice(1, 2), slice(2, 3), slice(0)):
            waiting = defaultdict(list)
            for shape, count in came.items():
                if count:
                    waiting[parse[shape].likenesses[likeness]].append(shape)
            for shape in gone:
                others = waiting.get(parse[shape].likenesses[likeness])
                while others and gone[shape]:
                    other = others[-1]
                    count = min(gone[shape], came[other])
                    gone[shape] -= count
                    came[other] -= count
                    if not came[other]:
                        others.pop()
                    self._note_operands(shape, other)

    def _note_operands(self, shape: str, other_shape: str) -> None:
        one, other = self.parse[shape], self.parse[other_shape]
        edits = [_operand_edit(one, other)]
        if edits[0].family == _WORDS and len(one.numbers) == len(other.numbers):
            # A common change of a flag must not hide a changed constant beside it.
            edits += [_constants_edit(one.opcode)] * (one.numbers != other.numbers)
        for edit in edits:
            if first := self.found.get(edit):
                self.found[edit] = first._replace(detail="")
            else:
                self.found[edit] = Sighting(0.0, shape, other_shape, _exact_title(one, other))

    def _compare_stack_offsets(self) -> None:
        old, new, shape_of = self.old, self.new, self.old.syntax.shapes
        if old.shapes == new.shapes:
            at = next(compress(range(len(old.shapes)), map(ne, old.slotted, new.slotted)))
            self.found[_STACK] = Sighting(0.0, old.line_numbers[at], new.line_numbers[at])
            return
        before, after = set(old.slotted), set(new.slotted)
        moved = set(map(shape_of.__getitem__, before - after))
        moved.intersection_update(map(shape_of.__getitem__, after - before))
        if moved:
            self.found[_STACK] = Sighting(0.0, min(moved), min(moved))
        elif not self.found and sorted(old.slotted) != sorted(new.slotted):
            self.found[_STACK] = ANYWHERE


def _block(code: Code, start: int) -> set[str]:
    """The first shapes that run from a place on, through any jump that is always taken."""
    shapes: list[str] = []
    at: int | None = start
    for _ in range(6):
        if at is None or at >= len(code.shapes):
            break
        shape = code.shapes[at]
        jumps = shape in JUMPS
        shapes += [shape] * (not jumps)
        if not jumps and shape.startswith(("ret", "jmp")):
            break
        at = code.target(at) if jumps else at + 1
    return set(shapes)


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(len(one), len(other)) if one or other else 1.0


def _shapes_at(code: Code, places: list[int | None]) -> list[str | None]:
    return [None if at is None else code.shapes[at] for at in places]


def replacement(one: Instruction, other: Instruction) -> Edit:
    if one.name != other.name:
        title = f"{short(one.name)} → {short(other.name)}"
        family = "Callees differ" if one.opcode == other.opcode else ""
        return Edit("instructions", title, family, one.opcode)
    if one.words != other.words or one.numbers == other.numbers:
        return _operand_edit(one, other)
    # A table or a string in memory is not a constant of the instruction that refers to it.
    label = "literals" if any(number.startswith("<") for number in one.numbers) else one.opcode
    return Edit("constants", _exact_title(one, other), _CONSTANTS, label)


def _exact_title(one: Instruction, other: Instruction) -> str:
    """As in `cmpl $5 → $6`. It is empty if words differ, since the edit's own title names those."""
    if one.words != other.words:
        return ""
    sides = differing(_OPERAND.findall(one.operands), _OPERAND.findall(other.operands))
    if one.form != other.form or not all(sides):
        sides = [one.operands], [other.operands]
    olds, news = (short(", ".join(side)) for side in sides)
    return f"{one.opcode} {olds} → {news}"


def _constants_edit(opcode: str) -> Edit:
    return Edit("constants", f"Constants of {opcode} differ", _CONSTANTS, opcode)


def _operand_edit(one: Instruction, other: Instruction) -> Edit:
    """What differs between two shapes of one opcode, wherever they stand."""
    opcode = one.opcode
    if one.form != other.form or (one.words, one.numbers) == (other.words, other.numbers):
        return Edit("instructions", f"Operands of {opcode} differ", _OPERANDS, opcode)
    if one.words == other.words:
        return _constants_edit(opcode)
    olds = [word for word in dict.fromkeys(one.words) if word not in other.words]
    news = [word for word in dict.fromkeys(other.words) if word not in one.words]
    if not olds and not news:
        olds, news = differing(one.words, other.words)
    sides = (" ".join([opcode, short(" ".join(words))]).rstrip() for words in (olds, news))
    return Edit("instructions", " → ".join(sides), _WORDS, opcode)
