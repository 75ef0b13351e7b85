"""An output as it is compared: a list of functions and other parts, each with its figures."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from typing import Literal, Self

import msgpack

Language = Literal["x86-64", "aarch64", "amdgpu", "other-code", "llvm-ir", "text", "binary"]
PartKind = Literal["function", "data", "metadata", "text"]
LARGEST_OUTPUT = 64 << 20
"""A larger output is not compared function by function."""


@dataclass(slots=True)
class Part:
    """A function, a section or variable with data, a block of metadata, or a whole plain text."""

    name: str
    """Unique among the program's parts of this kind. It is empty for a whole plain text."""
    kind: PartKind
    body: bytes
    """One statement on each line, with a newline after it.

    In code, comments, addresses and encodings are left out, and a single space follows the opcode
    and each comma. A label inside a function is a line that ends with a colon. Plain text is as it
    was written.
    """
    figures: dict[str, float] = field(default_factory=dict)
    """The built-in metrics that are known for this part, by name."""
    offset: int = 0
    """Where the part starts in a text output."""


@dataclass(slots=True)
class Program:
    language: Language
    parts: list[Part]
    """The parts in the order of the output."""
    problem: str | None = None
    """Why the output's code could not be read, if it has code that ``parts`` lacks."""

    def to_bytes(self) -> bytes:
        parts = [astuple(part) for part in self.parts]
        return bytes(msgpack.packb([self.language, parts, self.problem]))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        language, parts, problem = msgpack.unpackb(content)
        return cls(language, [Part(*part) for part in parts], problem)


PartPair = tuple[Part | None, Part | None]
"""A part on the baseline and on the candidate. It is None on the side that lacks it."""


def paired(old: Program, new: Program) -> Iterator[PartPair]:
    """Match every part of two programs with its counterpart, whether it changed or not."""
    before = {(part.kind, part.name): part for part in old.parts}
    for part in new.parts:
        yield before.pop((part.kind, part.name), None), part
    for part in before.values():
        yield part, None
