"""Reads what llvm-objdump or GNU objdump prints."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stackqual.gates.checks.code import Code, Instruction, blocks, tidy

HEADER = re.compile(rb":[ \t]+file format \S|^In archive ")
_ADDRESSED = re.compile(rb"[ \t]*([0-9a-f]+):([ \t])(.*)")
_LABEL = re.compile(rb"(?:([0-9a-fA-F]+) )?<(.*)")
_MADE_UP_LABEL = re.compile(rb"L\d+")  # --symbolize-operands
_AMDGPU_COMMENT = re.compile(rb" ?([0-9A-Fa-f]+):([0-9A-Fa-f ]*)")
_GNU_BYTES = re.compile(rb"(?:[0-9a-f]{2}){1,4} ")
_GNU_MORE_BYTES = re.compile(rb"(?:[0-9a-f]{2} )*(?:[0-9a-f]{2})? *")
_COMMENT = re.compile(rb"//|#(?:\s|$)|;")
# Each starts with a literal, which is searched for many times faster than a choice of them.
_HINTS = [
    re.compile(p)
    for p in (
        rb"\.(?<=\s\.)(?<!section \.)\w",
        rb"<unknown>",
        rb"\(bad\)",
        rb"/\*[Ii]nvalid",
        rb"\x1b",
    )
]


class Listing(Code):
    def instructions(self) -> Iterator[Instruction]:
        return self._read(Counter(filter(None, map(_target, self.lines()))))

    def undecoded(self) -> Iterator[Instruction]:
        parts = blocks(self.path, self.start, self.end)
        if any(hint.search(block) for block in parts for hint in _HINTS):
            yield from (found for found in self._read(Counter()) if found.undecoded)

    def is_empty(self) -> bool:
        return next(self._read(Counter()), None) is None

    def _read(self, targets: Counter[bytes]) -> Iterator[Instruction]:
        function, start, adjacent, joined, last = b"", 0, False, False, b""
        for number, line in enumerate(self.lines(), 1):
            address: int | None = None
            if line.startswith(b"\t\t") or line.strip() == b"...":
                # Zeros that were left out; or else a relocation, which takes no room.
                adjacent &= line.strip() != b"..."
                continue
            if found := _ADDRESSED.match(line):
                address, rest = int(found[1], 16), found[3]
                encoding, tab, text = rest.partition(b"\t")
                if found[2] == b"\t" and not _GNU_BYTES.match(rest):
                    encoding, text = b"", rest
                elif not tab:
                    # Data; or else the rest of a long instruction's bytes.
                    adjacent &= found[2] == b"\t" and bool(_GNU_MORE_BYTES.fullmatch(rest))
                    continue
            elif line[:1].isspace():
                text, _, comment = line.replace(b"*///", b"*/ //").partition(b"//")
                encoding = b""
                if found := _AMDGPU_COMMENT.match(comment):
                    address, encoding = int(found[1], 16), found[2]
            else:
                if found := _LABEL.match(line):
                    name = found[2].rstrip().removesuffix(b">:")
                    joined = True
                    if not _MADE_UP_LABEL.fullmatch(name):
                        function, start, adjacent = name, int(found[1] or b"0", 16), False
                elif line.startswith(b"Disassembly of section "):
                    function, adjacent = line[23:].removesuffix(b":"), False
                continue
            if found := _COMMENT.search(text):
                text = text[: found.start()]
            if not (tidied := tidy(text)):
                continue
            if targets and address is not None:
                here = b"%b+%#x" % (function, address - start)
                # A call that awaits its relocation seems to lead to the very next instruction.
                joined |= here in targets and targets[here] > (_target(last) == here)
            undecoded = _is_undecoded(tidied, text) and (encoding.strip() or tidied)
            yield Instruction(
                tidied, function, address, number, adjacent, joined, undecoded or None
            )
            adjacent, joined, last = True, False, line


def _is_undecoded(tidied: bytes, text: bytes) -> bool:
    if tidied.startswith((b".", b"<unknown>")):
        return True
    return b"(bad)" in tidied.partition(b"<")[0] or (b"/*" in text and b"/*invalid" in text.lower())


def _target(line: bytes) -> bytes | None:
    """The ``name+0x10`` that a branch leads to."""
    line = line.rstrip()
    return line[:-1].partition(b" <")[2] if line.endswith(b">") else None


def split(path: Path, token: str) -> dict[int, Listing]:
    """Each file's part of a listing, by the number that follows the token in its name.

    Symbol names are printed raw and may look like a header, but none can hold a fresh token.
    """
    named = re.compile(re.escape(token.encode()) + rb"-(\d+)")
    headers: list[tuple[int, int]] = []
    offset = 0
    for block in blocks(path):
        for found in named.finditer(block):
            start = block.rfind(b"\n", 0, found.start()) + 1
            line = block[start : found.end() + 4096].partition(b"\n")[0]
            # An archive has a header for each member.
            if HEADER.search(line) and not (headers and headers[-1][0] == int(found[1])):
                headers.append((int(found[1]), offset + start))
        offset += len(block)
    ends = [start for _, start in headers[1:]] + [offset]
    return {n: Listing(path, start, end) for (n, start), end in zip(headers, ends, strict=False)}
