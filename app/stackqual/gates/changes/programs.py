"""An output as it is compared: a list of functions and other parts, each with its figures."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

import msgpack

Language = Literal["x86-64", "aarch64", "amdgpu", "other-code", "llvm-ir", "text", "binary"]
PartKind = Literal["function", "data", "metadata", "text"]
LARGEST_OUTPUT = 64 << 20
"""A larger output is not compared function by function."""
_SUFFIX = re.compile(
    r"\.(?:isra|constprop|part|lto_priv|llvm|__uniq|specialized|argprom|argelim|localalias)\b"
    r"|\.\d++"
    r"|17h[0-9a-f]{16}(?=E)|Cs[0-9A-Za-z]{8,11}+_"  # Rust's hashes, in its two manglings
)
"""What a compiler adds to the name of a function that it copies or makes unique."""


@dataclass(slots=True)
class Part:
    """A function, a section or variable with data, a block of metadata, or a whole plain text."""

    name: str
    """Unique among the program's parts of this kind. It is empty for a whole plain text."""
    kind: PartKind
    body: bytes
    """One statement on each line, with a newline after it.

    In code, comments, addresses and encodings are left out, and a single space follows the opcode
    and each comma. A label inside a function is a line that ends with a colon, and any other line
    that starts with a dot is a directive. A constant that has no symbol is named by its content,
    as in ``<long 7>`` or ``<"text">``. Plain text is as it was written.
    """
    figures: dict[str, float] = field(default_factory=dict)
    """The built-in metrics that are known for this part, by name."""
    offset: int = 0
    """Where the part starts in a text output."""

    @property
    def has_no_symbol(self) -> bool:
        """Whether this is code that a reader named after its section, or the function before it."""
        return self.name.startswith((".text", "after "))


@dataclass(slots=True)
class Program:
    language: Language
    parts: list[Part]
    """The parts in the order of the output."""
    problem: str | None = None
    """Why the output's code could not be read, if it has code that ``parts`` lacks."""

    def to_bytes(self) -> bytes:
        parts = [(p.name, p.kind, p.body, p.figures, p.offset) for p in self.parts]
        return bytes(msgpack.packb([self.language, parts, self.problem]))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        language, parts, problem = msgpack.unpackb(content)
        return cls(language, [Part(*part) for part in parts], problem)


PartPair = tuple[Part | None, Part | None]
"""A part on the baseline and on the candidate. It is None on the side that lacks it."""


def paired(old: Program, new: Program) -> Iterator[PartPair]:
    """Match every part of two programs with its counterpart, whether it changed or not.

    A function that was renamed is matched by its name without the compiler's suffixes, or else by
    an equal body.
    """
    before = {(part.kind, part.name): part for part in old.parts}
    matches = [before.pop((part.kind, part.name), None) for part in new.parts]
    if before and not all(matches):
        for key in (_stem_and_body, _stem, _body):
            waiting: dict[object, list[Part]] = defaultdict(list)
            for part in reversed(before.values()):
                if part.kind == "function":
                    waiting[key(part)].append(part)
            for at, part in enumerate(new.parts):
                if not matches[at] and part.kind == "function" and (alike := waiting[key(part)]):
                    matches[at] = before.pop(("function", alike.pop().name))
    yield from zip(matches, new.parts, strict=True)
    for part in before.values():
        yield part, None


def _stem(function: Part) -> str:
    return _SUFFIX.sub("", function.name)


def _body(function: Part) -> bytes:
    """The body without the function's own name, which LLVM IR and recursive calls repeat."""
    own = function.name.encode()
    return function.body.replace(b"@%b(" % own, b"@(").replace(b" %b\n" % own, b"\n")


def _stem_and_body(function: Part) -> tuple[str, bytes]:
    return _stem(function), _body(function)


def is_object(content: bytes) -> bool:
    """Whether an output is binary, so that only a worker can read it."""
    return b"\0" in content[:8192]
