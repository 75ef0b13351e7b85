"""Machine code as rules see it, whether it was disassembled or written by a compiler."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_BLOCK = 1 << 20
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_BLOCK_COMMENT = re.compile(rb"/\*.*?(?:\*/|$)")


class Instruction(NamedTuple):
    text: bytes
    """Without comments, and with single spaces."""
    function: bytes
    address: int | None
    line: int
    adjacent: bool
    """Whether it comes straight after the instruction before it, in the same function."""
    joined: bool = False
    """Whether a jump may land on it."""
    undecoded: bytes | None = None
    """Its encoding, if it is no instruction at all."""

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.address is None else f"{self.address:#x}"


@dataclass(frozen=True)
class Code(ABC):
    """A stretch of a file. It is read afresh each time, and never held in memory."""

    path: Path
    start: int = 0
    end: int | None = None

    @abstractmethod
    def instructions(self) -> Iterator[Instruction]: ...

    def undecoded(self) -> Iterator[Instruction]:
        return iter(())

    def is_empty(self) -> bool:
        return next(self.instructions(), None) is None

    def lines(self) -> Iterator[bytes]:
        for block in blocks(self.path, self.start, self.end):
            yield from _COLOUR.sub(b"", block).splitlines()


def blocks(path: Path, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Whole lines at a time, unless one is longer than a mebibyte."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(_BLOCK if end is None else max(0, min(_BLOCK, end - file.tell()))):
            yield block if block.endswith(b"\n") else block + file.readline(_BLOCK)


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(8192)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def tidy(text: bytes) -> bytes:
    if b"/*" in text:
        text = _BLOCK_COMMENT.sub(b" ", text)
    return b" ".join(text.split()).replace(b" ,", b",")


def shown(text: bytes, most: int = 160) -> str:
    printable = "".join(c if c.isprintable() else "?" for c in text[:most].decode(errors="replace"))
    return printable + ("..." if len(text) > most else "")
