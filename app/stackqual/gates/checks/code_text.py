"""Reads a compiler's assembly text for AMDGPU, x86 or AArch64. Macros are not expanded."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from stackqual.gates.checks.code import Code, Instruction, blocks, tidy
from stackqual.gates.checks.code_listing import HEADER, Listing

# A semicolon starts a comment for AMDGPU and Apple's AArch64, and elsewhere parts statements.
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
_LABEL = re.compile(rb'\s*+(?:"([^"]*+)"|([\w.$@?\x80-\xff]++)):')
_LOCAL = re.compile(rb"\.L|\d|L(?:BB|tmp|func_|loh|JTI|CPI)|BB\d+_\d")
# These mark places for debuggers and linkers. GCC's .LBB1 is one; LLVM's .LBB0_1 is a block.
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


def text_code(path: Path) -> Code:
    """A tool may as well print a disassembly."""
    first = next(blocks(path), b"").lstrip().partition(b"\n")[0]
    return Listing(path) if HEADER.search(first[:4096]) else Assembly(path)


class Assembly(Code):
    def instructions(self) -> Iterator[Instruction]:
        function, adjacent, joined, until = b"", False, False, b""
        for number, statement in self._statements():
            if until:
                until = b"" if statement.strip() == until else until
                continue
            at = 0
            while label := _LABEL.match(statement, at):
                name, at = label[1] or label[2] or b"", label.end()
                joined |= not _NO_TARGET.fullmatch(name)
                if not _LOCAL.match(name):
                    function, adjacent = name, False
            text = b" ".join(statement[at:].split())
            if _INSTRUCTION.match(text):
                yield Instruction(tidy(text), function, None, number, adjacent, joined)
                adjacent, joined = True, False
            elif _TAKES_ROOM.match(text):
                adjacent = False
            elif block := _NOT_CODE.match(text):
                until = b".end_" + block[1]

    def _statements(self) -> Iterator[tuple[int, bytes]]:
        """Each statement with its line, less the comments."""
        parts = not any(
            _SEMICOLON_COMMENTS.search(block.removeprefix(codecs.BOM_UTF8))
            for block in blocks(self.path)
        )
        in_comment = False
        for number, raw in enumerate(self.lines(), 1):
            line = raw.removeprefix(codecs.BOM_UTF8)
            if not in_comment and line.lstrip().startswith((b"#", b";")):
                continue
            kept, at = [], 0
            while True:
                if in_comment:
                    if (close := line.find(b"*/", at)) < 0:
                        break
                    in_comment, at = False, close + 2
                token = _TOKEN.search(line, at)
                if token is None:
                    kept.append(line[at:])
                    break
                kept.append(line[at : token.start()] + (b" " if token.lastgroup else token[0]))
                at = token.end()
                if token["block"]:
                    in_comment = True
                elif token["semicolon"] and parts:
                    yield number, b"".join(kept)
                    kept = []
                elif token.lastgroup:
                    break
            yield number, b"".join(kept)
