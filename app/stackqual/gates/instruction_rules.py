"""A policy's rules for instructions, and the search for code that breaks them."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, StringConstraints, model_validator

from stackqual.core.patterns import IGNORECASE, Searcher
from stackqual.core.policy_fields import Regex, Table, When
from stackqual.gates.formats.assembly import CodeRegion, Instruction, shown

_NEIGHBOURS = 2
"""How many instructions on each side of a violation are shown with it."""
_MOST_EXAMPLES = 3


def _can_match(pattern: str) -> str:
    outside_sets = re.sub(r"\[[^\]]*\]|\\\\", "_", pattern)
    if re.search(r"^\^(\\s| )(?![*?])|(\\t|\t)(?![*?])", outside_sets):
        raise ValueError("cannot match: instructions have no indent, and one space for each tab")
    return pattern


_Pattern = Annotated[Regex, AfterValidator(_can_match)]


class Rule(Table):
    """A rule that the instructions of each output must follow."""

    name: Annotated[str, StringConstraints(min_length=1, max_length=100)] | None = None
    """The name that reports use for the rule."""
    each: _Pattern | None = None
    """A regex. Every instruction that matches it must have `preceded_by` immediately before it,
    `followed_by` immediately after it, or both.
    """
    preceded_by: _Pattern | None = None
    """With `each`: a regex that the instruction immediately before must match."""
    followed_by: _Pattern | None = None
    """With `each`: a regex that the instruction immediately after must match."""
    never: _Pattern | None = None
    """A regex that no instruction may match."""
    scope: Literal["all", "generated"] = "all"
    """`all` counts every violation. `generated` counts only violations that the input did not have,
    function by function.
    """
    when: When | None = None
    """Limits the rule to these matrix cells, with a value or a list for each axis, as in `{ bank =
    [1, 2] }`.
    """

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        neighbour = self.preceded_by or self.followed_by
        if self.never and (self.each or neighbour):
            raise ValueError(
                "has never together with each, preceded_by or followed_by; make it two rules"
            )
        if not self.never and not (self.each and neighbour):
            raise ValueError("needs never, or each with preceded_by or followed_by")
        return self

    @property
    def label(self) -> str:
        parts = {
            "each": self.each,
            "preceded by": self.preceded_by,
            "followed by": self.followed_by,
            "never": self.never,
        }
        return self.name or " ".join(f"{key} {text}" for key, text in parts.items() if text)


class Violation(NamedTuple):
    """One instruction that breaks one rule."""

    rule: int
    """The rule's index in the list of rules that were checked."""
    what: str
    window: tuple[Instruction | None, ...]
    """The offending instruction, with its neighbours on each side."""

    @property
    def offender(self) -> Instruction:
        middle = self.window[_NEIGHBOURS]
        assert middle is not None
        return middle

    def fingerprint(self, reach: int) -> int:
        """A hash of the violation and of ``reach`` instructions on each side.

        It stays the same when the code only moves, or loses the names of its branch targets.
        """
        near = self.window[_NEIGHBOURS - reach : _NEIGHBOURS + reach + 1]
        return hash((self.rule, self.what, *(i and i.text.partition(b" <")[0] for i in near)))


@dataclass
class CodeFinding:
    """The violations of one check in one output: their number, and the first few."""

    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, violation: Violation) -> None:
        self.count += 1
        if len(self.examples) < _MOST_EXAMPLES:
            self.examples.append(_described(violation))

    @property
    def message(self) -> str:
        first = self.examples[0]
        where = f" in {first['function']}" if first["function"] else ""
        more = f" (and {self.count - 1:,} more)" if self.count > 1 else ""
        return f"{first['instruction']} at {first['at']}{where} {first['what']}{more}"


class Inspection:
    """Checks one output against the rules.

    Most outputs have no violation that the input could excuse, and then the input is never read.
    """

    def __init__(self, output: CodeRegion, rules: Sequence[Rule]) -> None:
        self._output, self._rules = output, rules
        self.empty = output.is_empty()
        self.matched = Counter[int]()
        self._found = [CodeFinding() for _ in rules]
        for violation in (
            find_violations(output.instructions(), rules, self.matched) if rules else ()
        ):
            self._found[violation.rule].add(violation)
        self._excusable = [
            index
            for index, r in enumerate(rules)
            if r.scope == "generated" and self._found[index].count
        ]

    @property
    def needs_input(self) -> bool:
        return bool(self._excusable)

    def findings(self, original: CodeRegion | None) -> dict[str, CodeFinding]:
        """The findings of each broken rule, without those that the input's code excuses."""
        found = list(self._found)
        if original and self._excusable:
            rules = [self._rules[index] for index in self._excusable]
            beyond = _beyond_input(original, self._output, rules)
            for index, finding in zip(self._excusable, beyond, strict=True):
                found[index] = finding
        return {f"rule {r.label}": f for r, f in zip(self._rules, found, strict=True) if f.count}


def find_violations(
    instructions: Iterable[Instruction], rules: Sequence[Rule], matched: Counter[int] | None = None
) -> Iterator[Violation]:
    """Yield every violation, and count in ``matched`` the instructions that each rule covers."""
    searchers = {
        pattern: Searcher(pattern.encode(), IGNORECASE)  # Assemblers ignore case.
        for rule in rules
        for pattern in filter(None, (rule.never, rule.each, rule.preceded_by, rule.followed_by))
    }
    subjects = [(i, rule, searchers[rule.never or rule.each or ""]) for i, rule in enumerate(rules)]
    for window in _windows(instructions):
        before, this, after = window[_NEIGHBOURS - 1], window[_NEIGHBOURS], window[_NEIGHBOURS + 1]
        assert this is not None
        for index, rule, subject in subjects:
            if subject.search(this.text):
                if matched is not None:
                    matched[index] += 1
                for what in _rule_faults(rule, searchers, before, this, after):
                    yield Violation(index, what, tuple(window))


def new_undecodable_words(original: CodeRegion | None, output: CodeRegion) -> CodeFinding:
    """Find the undecodable words that the input did not have.

    Words are compared by their bytes, so that one in the input cannot excuse a different one.
    """
    known = Counter(word.undecoded for word in original.undecoded()) if original else Counter()
    finding = CodeFinding()
    for window in _windows(output.instructions()):
        word = window[_NEIGHBOURS]
        if word and word.undecoded and not _take(known, word.undecoded):
            finding.add(Violation(0, "cannot be decoded", tuple(window)))
    return finding


def _windows(instructions: Iterable[Instruction]) -> Iterator[deque[Instruction | None]]:
    """Yield each instruction in the middle of its neighbours. The same deque is reused."""
    stream = chain(instructions, [None] * _NEIGHBOURS)
    window = deque([None] * _NEIGHBOURS + list(islice(stream, _NEIGHBOURS)), 2 * _NEIGHBOURS + 1)
    for instruction in stream:
        window.append(instruction)
        yield window


def _rule_faults(
    rule: Rule,
    searchers: Mapping[str, Searcher],
    before: Instruction | None,
    this: Instruction,
    after: Instruction | None,
) -> Iterator[str]:
    if rule.never:
        yield "is forbidden"
    if rule.preceded_by:
        if not (before and this.adjacent and searchers[rule.preceded_by].search(before.text)):
            yield f"is not preceded by '{rule.preceded_by}'"
        elif this.joined:
            yield "can be reached by a jump past the instruction before it"
    # A label after the instruction does not matter, since the next instruction still runs next.
    if rule.followed_by and not (
        after and after.adjacent and searchers[rule.followed_by].search(after.text)
    ):
        yield f"is not followed by '{rule.followed_by}'"


def _beyond_input(
    original: CodeRegion, output: CodeRegion, rules: Sequence[Rule]
) -> list[CodeFinding]:
    """For each rule, the violations that the output has beyond those of the input.

    They are counted per function, so that a fix in one function cannot excuse a new violation in
    another.
    """
    functions: set[bytes] = set()

    def noted(instructions: Iterable[Instruction]) -> Iterator[Instruction]:
        for instruction in instructions:
            functions.add(instruction.function)
            yield instruction

    excess, unmatched = Counter[tuple[int, bytes]](), Counter[tuple[bytes, int]]()
    for new in find_violations(noted(output.instructions()), rules):
        excess[_rule_and_function(new)] += 1
        unmatched[_local_fingerprint(new, 1)] += 1
    inherited, orphans = Counter[tuple[bytes, int]](), Counter[int]()
    for old in find_violations(original.instructions(), rules):
        if old.offender.function in functions:
            excess[_rule_and_function(old)] -= 1
            # If the neighbours were rewritten, match on the instruction alone.
            inherited[
                _local_fingerprint(old, 1 if _take(unmatched, _local_fingerprint(old, 1)) else 0)
            ] += 1
        else:  # The function was stripped or renamed, so only identical code is excused.
            orphans[old.fingerprint(1)] += 1

    findings = [CodeFinding() for _ in rules]
    for new in find_violations(output.instructions(), rules) if +excess else ():
        # Skip violations that look as they did in the input, so that the examples show new ones.
        if excess[_rule_and_function(new)] > 0 and not any(
            _take(inherited, _local_fingerprint(new, n)) for n in (1, 0)
        ):
            excess[_rule_and_function(new)] -= 1
            if not _take(orphans, new.fingerprint(1)):
                findings[new.rule].add(new)
    return findings


def _local_fingerprint(violation: Violation, reach: int) -> tuple[bytes, int]:
    return violation.offender.function, violation.fingerprint(reach)


def _rule_and_function(violation: Violation) -> tuple[int, bytes]:
    return violation.rule, violation.offender.function


def _take(stock: Counter[Any], key: object) -> bool:
    """Remove one ``key`` from the counter, and return whether there was one."""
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
