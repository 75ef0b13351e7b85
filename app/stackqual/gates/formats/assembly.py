"""Reads instructions from a disassembler's listing or from a compiler's assembly text."""

import codecs
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_BLOCK = 1 << 20
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_BLOCK_COMMENT = re.compile(rb"/\*.*?(?:\*/|$)")
_HEADER = re.compile(rb":[ \t]+file format \S|^In archive ")
_ADDRESSED = re.compile(rb"[ \t]*([0-9a-f]+):([ \t])(.*)")
_LISTING_LABEL = re.compile(rb"(?:([0-9a-fA-F]+) )?<(.*)")
_MADE_UP_LABEL = re.compile(rb"L\d+")  # --symbolize-operands
_AMDGPU_COMMENT = re.compile(rb" ?([0-9A-Fa-f]+):([0-9A-Fa-f ]*)")
_GNU_BYTES = re.compile(rb"(?:[0-9a-f]{2}){1,4} ")
_GNU_MORE_BYTES = re.compile(rb"(?:[0-9a-f]{2} )*(?:[0-9a-f]{2})? *")
_COMMENT = re.compile(rb"//|#(?:\s|$)|;")
# Each pattern starts with a literal, which is many times faster to search for than one pattern with
# alternatives.
_UNDECODED_HINTS = [
    re.compile(p)
    for p in (
        rb"\.(?<=\s\.)(?<!section \.)\w",
        rb"<unknown>",
        rb"\(bad\)",
        rb"/\*[Ii]nvalid",
        rb"\x1b",
    )
]
# A semicolon starts a comment for AMDGPU and Apple's AArch64. Elsewhere it separates statements.
_SEMICOLON_COMMENTS = re.compile(
    rb"(?:^|[:\r])[ \t]*+(?:\.amd(?:gcn|gpu|hsa)|\.section[ \t]+__TEXT"
    rb"|(?:s|v|ds|buffer|global|flat|scratch|image)_\w++(?![ \t]*[:=.$]))",
    re.MULTILINE | re.IGNORECASE,
)
_TOKEN = re.compile(
    rb'"(?:[^"\\]|\\.)*+"?'
    rb"|,[ \t]*+#(?=\S)|#(?=[-+:(\d])"  # an AArch64 immediate
    rb"|(?P<block>/\*)|(?P<comment>//|#)|(?P<semicolon>;)"
)
_ASSEMBLY_LABEL = re.compile(rb'\s*+(?:"([^"]*+)"|([\w.$@?\x80-\xff]++)):')
_LOCAL = re.compile(rb"\.L|\d|L(?:BB|tmp|func_|loh|JTI|CPI)|BB\d+_\d")
# These labels are for debuggers and linkers, and nothing jumps to them. GCC's .LBB1 is such a
# label, but LLVM's .LBB0_1 starts a basic block.
_NO_TARGET = re.compile(
    rb"\.?L(?:tmp|func_begin|func_end|loh|post_getpc|VL|F[BE]|B[BEI]|CFI|EH[BE])\d+"
)
_TAKES_ROOM = re.compile(
    rb"\.(?:(?:p2|b)?align[wl]?|[248]?byte|short|value|[hxd]?word|int|long|quad|octa|inst|insn"
    rb"|float|single|double|ascii|asciz|string|[su]leb128|zero|space|skip|fill|nops?|org|incbin"
    rb"|text|data|bss|rodata|(?:push|pop|sub)?section|previous)\b",
    re.IGNORECASE,
)
_NOT_CODE = re.compile(rb"\.(amdgpu_metadata|amdgpu_pal_metadata|amd_kernel_code_t)\b")
_INSTRUCTION = re.compile(rb"(?![\w.$]++ ?=)[A-Za-z{]")


class Instruction(NamedTuple):
    text: bytes
    """The instruction without comments, and with single spaces."""
    function: bytes
    address: int | None
    line: int
    adjacent: bool
    """Whether it directly follows the previous instruction, in the same function."""
    joined: bool = False
    """Whether a jump may land on it."""
    undecoded: bytes | None = None
    """Its encoding, if the disassembler could not decode it."""

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.address is None else f"{self.address:#x}"


@dataclass(frozen=True)
class CodeRegion(ABC):
    """The code in part of a file. It is read again on each use, and never stored in memory."""

    path: Path
    start: int = 0
    end: int | None = None

    @abstractmethod
    def instructions(self) -> Iterator[Instruction]: ...

    def undecoded(self) -> Iterator[Instruction]:
        """Yield only the words that could not be decoded."""
        return iter(())

    def is_empty(self) -> bool:
        return next(self.instructions(), None) is None

    def text(self) -> bytes:
        return _COLOUR.sub(b"", b"".join(line_blocks(self.path, self.start, self.end)))

    def lines(self) -> Iterator[bytes]:
        for block in line_blocks(self.path, self.start, self.end):
            yield from _COLOUR.sub(b"", block).splitlines()


class ObjdumpListing(CodeRegion):
    """A disassembly that llvm-objdump or GNU objdump printed."""

    def instructions(self) -> Iterator[Instruction]:
        return self._read(Counter(filter(None, map(_branch_target, self.lines()))))

    def undecoded(self) -> Iterator[Instruction]:
        parts = line_blocks(self.path, self.start, self.end)
        if any(hint.search(block) for block in parts for hint in _UNDECODED_HINTS):
            yield from (found for found in self._read(Counter()) if found.undecoded)

    def is_empty(self) -> bool:
        return next(self._read(Counter()), None) is None

    def _read(self, targets: Counter[bytes]) -> Iterator[Instruction]:
        function, start, adjacent, joined, last = b"", 0, False, False, b""
        for number, line in enumerate(self.lines(), 1):
            address: int | None = None
            if line.startswith(b"\t\t") or line.strip() == b"...":
                # The line is a relocation, which takes no room, or "..." for omitted zeros.
                adjacent &= line.strip() != b"..."
                continue
            if found := _ADDRESSED.match(line):
                address, rest = int(found[1], 16), found[3]
                encoding, tab, text = rest.partition(b"\t")
                if found[2] == b"\t" and not _GNU_BYTES.match(rest):
                    encoding, text = b"", rest
                elif not tab:
                    # This line is data, or the rest of a long instruction's bytes.
                    adjacent &= found[2] == b"\t" and bool(_GNU_MORE_BYTES.fullmatch(rest))
                    continue
            elif line[:1].isspace():
                text, _, comment = line.replace(b"*///", b"*/ //").partition(b"//")
                encoding = b""
                if found := _AMDGPU_COMMENT.match(comment):
                    address, encoding = int(found[1], 16), found[2]
            else:
                if found := _LISTING_LABEL.match(line):
                    name = found[2].rstrip().removesuffix(b">:")
                    joined = True
                    if not _MADE_UP_LABEL.fullmatch(name):
                        function, start, adjacent = name, int(found[1] or b"0", 16), False
                elif line.startswith(b"Disassembly of section "):
                    function, adjacent = line[23:].removesuffix(b":"), False
                continue
            if found := _COMMENT.search(text):
                text = text[: found.start()]
            if not (tidied := _tidy(text)):
                continue
            if targets and address is not None:
                here = b"%b+%#x" % (function, address - start)
                # A call that is not yet relocated appears to jump to the next instruction.
                joined |= here in targets and targets[here] > (_branch_target(last) == here)
            undecoded = _is_undecoded(tidied, text) and (encoding.strip() or tidied)
            yield Instruction(
                tidied, function, address, number, adjacent, joined, undecoded or None
            )
            adjacent, joined, last = True, False, line


class _AssemblyText(CodeRegion):
    """A compiler's assembly text for AMDGPU, x86 or AArch64. Macros are not expanded."""

    def instructions(self) -> Iterator[Instruction]:
        function, adjacent, joined, until = b"", False, False, b""
        for number, statement in self._statements():
            if until:
                until = b"" if statement.strip() == until else until
                continue
            at = 0
            while label := _ASSEMBLY_LABEL.match(statement, at):
                name, at = label[1] or label[2] or b"", label.end()
                joined |= not _NO_TARGET.fullmatch(name)
                if not _LOCAL.match(name):
                    function, adjacent = name, False
            text = b" ".join(statement[at:].split())
            if _INSTRUCTION.match(text):
                yield Instruction(_tidy(text), function, None, number, adjacent, joined)
                adjacent, joined = True, False
            elif _TAKES_ROOM.match(text):
                adjacent = False
            elif block := _NOT_CODE.match(text):
                until = b".end_" + block[1]

    def _statements(self) -> Iterator[tuple[int, bytes]]:
        """Yield each statement, without its comments, and its line number."""
        semicolon_separates = not any(
            _SEMICOLON_COMMENTS.search(block.removeprefix(codecs.BOM_UTF8))
            for block in line_blocks(self.path)
        )
        in_comment = False
        for number, raw in enumerate(self.lines(), 1):
            line = raw.removeprefix(codecs.BOM_UTF8)
            if not in_comment and line.lstrip().startswith((b"#", b";")):
                continue
            pieces, at = [], 0
            while True:
                if in_comment:
                    if (close := line.find(b"*/", at)) < 0:
                        break
                    in_comment, at = False, close + 2
                token = _TOKEN.search(line, at)
                if token is None:
                    pieces.append(line[at:])
                    break
                pieces.append(line[at : token.start()] + (b" " if token.lastgroup else token[0]))
                at = token.end()
                if token["block"]:
                    in_comment = True
                elif token["semicolon"] and semicolon_separates:
                    yield number, b"".join(pieces)
                    pieces = []
                elif token.lastgroup:
                    break
            yield number, b"".join(pieces)


def text_code(path: Path) -> CodeRegion:
    """The code in a text output, which may be assembly or a disassembly."""
    first = next(line_blocks(path), b"").lstrip().partition(b"\n")[0]
    return ObjdumpListing(path) if _HEADER.search(first[:4096]) else _AssemblyText(path)


def split_listing(path: Path, token: str) -> dict[int, ObjdumpListing]:
    """Split a listing of several files, by the number that follows the token in each file's name.

    Symbol names are printed raw and could imitate a header, but none can contain a new random
    token.
    """
    named = re.compile(re.escape(token.encode()) + rb"-(\d+)")
    headers: list[tuple[int, int]] = []
    offset = 0
    for block in line_blocks(path):
        for found in named.finditer(block):
            start = block.rfind(b"\n", 0, found.start()) + 1
            line = block[start : found.end() + 4096].partition(b"\n")[0]
            # An archive has a header for each member.
            if _HEADER.search(line) and not (headers and headers[-1][0] == int(found[1])):
                headers.append((int(found[1]), offset + start))
        offset += len(block)
    ends = [start for _, start in headers[1:]] + [offset]
    return {
        n: ObjdumpListing(path, start, end) for (n, start), end in zip(headers, ends, strict=False)
    }


def line_blocks(path: Path, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Read part of a file in blocks that end with a line, unless a line exceeds a mebibyte."""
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


def shown(text: bytes, most: int = 160) -> str:
    """Make text from a listing short and printable."""
    printable = "".join(c if c.isprintable() else "?" for c in text[:most].decode(errors="replace"))
    return printable + ("..." if len(text) > most else "")


def _tidy(text: bytes) -> bytes:
    if b"/*" in text:
        text = _BLOCK_COMMENT.sub(b" ", text)
    return b" ".join(text.split()).replace(b" ,", b",")


def _is_undecoded(tidied: bytes, text: bytes) -> bool:
    if tidied.startswith((b".", b"<unknown>")):
        return True
    return b"(bad)" in tidied.partition(b"<")[0] or (b"/*" in text and b"/*invalid" in text.lower())


def _branch_target(line: bytes) -> bytes | None:
    """The ``name+0x10`` that the line branches to, if it is a branch."""
    line = line.rstrip()
    return line[:-1].partition(b" <")[2] if line.endswith(b">") else None
