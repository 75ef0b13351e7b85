"""A rule over instructions, and the places that break it."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, StringConstraints, model_validator

from stackqual.domain.fields import Regex, Table, When
from stackqual.domain.regexes import IGNORECASE, Searcher
from stackqual.gates.checks.code import Instruction

NEIGHBOURS = 2


def _can_match(pattern: str) -> str:
    outside_sets = re.sub(r"\[[^\]]*\]|\\\\", "_", pattern)
    if re.search(r"^\^(\\s| )(?![*?])|(\\t|\t)(?![*?])", outside_sets):
        raise ValueError("cannot match: instructions have no indent, and one space for each tab")
    return pattern


_Pattern = Annotated[Regex, AfterValidator(_can_match)]


class Rule(Table):
    """A rule over the instructions of an output."""

    name: Annotated[str, StringConstraints(min_length=1, max_length=100)] | None = None
    """What reports call the rule."""
    each: _Pattern | None = None
    """A regex: such an instruction needs `preceded_by`, `followed_by` or both."""
    preceded_by: _Pattern | None = None
    """A regex for the instruction immediately before."""
    followed_by: _Pattern | None = None
    """A regex for the instruction immediately after."""
    never: _Pattern | None = None
    """A regex: such an instruction is forbidden."""
    scope: Literal["all", "generated"] = "all"
    """`generated` counts only violations beyond the input's, function by function."""
    when: When | None = None
    """Only in these matrix cells: a value or a list for each axis."""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        neighbour = self.preceded_by or self.followed_by
        if self.never and (self.each or neighbour):
            raise ValueError("has never beside each, preceded_by or followed_by; make it two rules")
        if not self.never and not (self.each and neighbour):
            raise ValueError("needs never, or each with preceded_by or followed_by")
        return self

    @property
    def label(self) -> str:
        said = {
            "each": self.each,
            "preceded by": self.preceded_by,
            "followed by": self.followed_by,
            "never": self.never,
        }
        return self.name or " ".join(f"{key} {text}" for key, text in said.items() if text)


class Violation(NamedTuple):
    rule: int
    """Its place among the rules that were asked about."""
    what: str
    window: tuple[Instruction | None, ...]
    """The offender in the middle of its neighbours."""

    @property
    def offender(self) -> Instruction:
        middle = self.window[NEIGHBOURS]
        assert middle is not None
        return middle

    def likeness(self, reach: int) -> int:
        """The same for code that has only moved, or lost the names of its branch targets."""
        near = self.window[NEIGHBOURS - reach : NEIGHBOURS + reach + 1]
        return hash((self.rule, self.what, *(i and i.text.partition(b" <")[0] for i in near)))


def windows(instructions: Iterable[Instruction]) -> Iterator[deque[Instruction | None]]:
    """One window, moved along so that each instruction is in its middle in turn."""
    stream = chain(instructions, [None] * NEIGHBOURS)
    window = deque([None] * NEIGHBOURS + list(islice(stream, NEIGHBOURS)), 2 * NEIGHBOURS + 1)
    for instruction in stream:
        window.append(instruction)
        yield window


def violations(
    instructions: Iterable[Instruction], rules: Sequence[Rule], matched: Counter[int] | None = None
) -> Iterator[Violation]:
    """``matched`` counts the instructions that each rule is about."""
    searchers = {
        pattern: Searcher(pattern.encode(), IGNORECASE)  # Assemblers ignore case.
        for rule in rules
        for pattern in filter(None, (rule.never, rule.each, rule.preceded_by, rule.followed_by))
    }
    subjects = [(i, rule, searchers[rule.never or rule.each or ""]) for i, rule in enumerate(rules)]
    for window in windows(instructions):
        before, this, after = window[NEIGHBOURS - 1], window[NEIGHBOURS], window[NEIGHBOURS + 1]
        assert this is not None
        for index, rule, subject in subjects:
            if subject.search(this.text):
                if matched is not None:
                    matched[index] += 1
                for what in _faults(rule, searchers, before, this, after):
                    yield Violation(index, what, tuple(window))


def _faults(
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
    # A label after it changes nothing: what runs next is still the next instruction.
    if rule.followed_by and not (
        after and after.adjacent and searchers[rule.followed_by].search(after.text)
    ):
        yield f"is not followed by '{rule.followed_by}'"
