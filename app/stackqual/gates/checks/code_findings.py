"""What an output's code does wrong, less what its input did already."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stackqual.gates.checks.code import Code, Instruction, shown
from stackqual.gates.checks.rules import NEIGHBOURS, Rule, Violation, violations, windows

EXAMPLES = 3


@dataclass
class Finding:
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, violation: Violation) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(_described(violation))

    @property
    def message(self) -> str:
        first = self.examples[0]
        where = f" in {first['function']}" if first["function"] else ""
        more = f" (and {self.count - 1:,} more)" if self.count > 1 else ""
        return f"{first['instruction']} at {first['at']}{where} {first['what']}{more}"


class Inspection:
    """One output. Most have nothing that the input could excuse, and then it is never read."""

    def __init__(self, output: Code, rules: Sequence[Rule]) -> None:
        self._output, self._rules = output, rules
        self.empty = output.is_empty()
        self.matched = Counter[int]()
        self._found = [Finding() for _ in rules]
        for violation in violations(output.instructions(), rules, self.matched) if rules else ():
            self._found[violation.rule].add(violation)
        self._excusable = [
            index
            for index, r in enumerate(rules)
            if r.scope == "generated" and self._found[index].count
        ]

    @property
    def needs_input(self) -> bool:
        return bool(self._excusable)

    def findings(self, original: Code | None) -> dict[str, Finding]:
        found = list(self._found)
        if original and self._excusable:
            rules = [self._rules[index] for index in self._excusable]
            beyond = _beyond(original, self._output, rules)
            for index, finding in zip(self._excusable, beyond, strict=True):
                found[index] = finding
        return {f"rule {r.label}": f for r, f in zip(self._rules, found, strict=True) if f.count}


def _beyond(original: Code, output: Code, rules: Sequence[Rule]) -> list[Finding]:
    """Counted function by function, so that mending one function does not excuse another."""
    functions: set[bytes] = set()

    def noted(instructions: Iterable[Instruction]) -> Iterator[Instruction]:
        for instruction in instructions:
            functions.add(instruction.function)
            yield instruction

    excess, unmatched = Counter[tuple[int, bytes]](), Counter[tuple[bytes, int]]()
    for new in violations(noted(output.instructions()), rules):
        excess[_owner(new)] += 1
        unmatched[_look(new, 1)] += 1
    inherited, orphans = Counter[tuple[bytes, int]](), Counter[int]()
    for old in violations(original.instructions(), rules):
        if old.offender.function in functions:
            excess[_owner(old)] -= 1
            # If its neighbours were rewritten, the instruction alone must do.
            inherited[_look(old, 1 if _take(unmatched, _look(old, 1)) else 0)] += 1
        else:  # Its symbol was stripped or renamed, so only the very same code is excused.
            orphans[old.likeness(1)] += 1

    findings = [Finding() for _ in rules]
    for new in violations(output.instructions(), rules) if +excess else ():
        # What looks as it did in the input is passed over, so that the report shows the new.
        if excess[_owner(new)] > 0 and not any(_take(inherited, _look(new, n)) for n in (1, 0)):
            excess[_owner(new)] -= 1
            if not _take(orphans, new.likeness(1)):
                findings[new.rule].add(new)
    return findings


def new_words(original: Code | None, output: Code) -> Finding:
    """Undecodable words, by their bytes: one that the input had does not excuse another."""
    known = Counter(word.undecoded for word in original.undecoded()) if original else Counter()
    finding = Finding()
    for window in windows(output.instructions()):
        word = window[NEIGHBOURS]
        if word and word.undecoded and not _take(known, word.undecoded):
            finding.add(Violation(0, "cannot be decoded", tuple(window)))
    return finding


def _look(violation: Violation, reach: int) -> tuple[bytes, int]:
    return violation.offender.function, violation.likeness(reach)


def _owner(violation: Violation) -> tuple[int, bytes]:
    return violation.rule, violation.offender.function


def _take(stock: Counter[Any], key: object) -> bool:
    if stock[key] <= 0:
        return False
    stock[key] -= 1
    return True


def _described(violation: Violation) -> dict[str, Any]:
    offender = violation.offender
    return {
        "at": offender.place,
        "function": shown(offender.function),
        "instruction": shown(offender.text),
        "what": violation.what,
        "context": [
            {"at": near.place, "text": shown(near.text), "offends": near is offender}
            for near in violation.window
            if near and near.function == offender.function
        ],
    }
