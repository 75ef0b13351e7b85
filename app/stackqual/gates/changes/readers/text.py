"""Reads a text output as a ``Program``: assembly, a disassembly, LLVM IR or plain text."""

import codecs
import re
from contextlib import suppress

from stackqual.gates.changes.programs import Language, Part, Program
from stackqual.gates.changes.readers.assembly import read_assembly
from stackqual.gates.changes.readers.listing import is_listing, read_listing
from stackqual.gates.changes.readers.llvm_ir import read_ir
from stackqual.gates.changes.readers.statements import TooLargeError, can_be_masked

_SAMPLE = 1 << 14
"""The start of a text decides what it is."""
_STATEMENT = re.compile(rb"^[ \t]*+(?![#;@]|//|/\*|\*[ /\n])(\S.*)", re.MULTILINE)
_IR = re.compile(
    rb'(?:source_filename|target datalayout|target triple) = "|(?:define|declare) [^@]*+@[^(]++\('
    rb"|@\S++ = (?:\w++ )*?(?:global|constant) |%\S++ = type "
)
_DIRECTIVE = re.compile(
    rb'\.(?:(?:text|data)\s*+(?:$|[#;/])|file\s++["\d]|section\s++[."_]|globa?l\s++[\w.$"]'
    rb"|(?:intel|att)_syntax|amdgcn_target|amdhsa_|build_version|arch\s++arm|attribute\s++\w++,"
    rb"|syntax\s++unified|abiversion|p2align\s++\d|type\s++[\w.$]++,|def\s++@feat)"
)
_LABEL_OR_DIRECTIVE = re.compile(rb"[\w.$]++:\s*+(?:$|[#;]|//)|\.[a-z]\w*+(?:\s|$)")
_INSTRUCTION = re.compile(
    rb"(?:[\w.$]++:\s*+)?(?:(?:ret[ql]?|nop|leaveq?|ud2|syscall|s_endpgm)\s*+(?:$|[#;/])"
    rb"|(?:callq?|jmpq?|jn?[abeglsz]e?|bl?|b\.\w\w)\s++[\w.$@*]++\s*+(?:$|[#;/])"
    rb"|[sv]_[a-z]\w*+[ \t]++[\w.-]"
    rb"|[a-z][\w.]*+[ \t]++(?:"
    rb"[^%]*+%(?:[re]?(?:[a-d]x|[sd]il?|[sb]p|ip)|[a-d]l|r\d++[dwb]?|[xyz]mm\d++)\b"
    rb"|(?:[xwvsdqrat]\d++(?:\.\w++)?|[re]?(?:[a-d]x|[sd]i|[sb]p)|[a-d]l|[xyz]mm\d++)\s*+(?:,|$)"
    rb"|[vs]\[\d|\w++ (?:ptr|PTR) ))"
)
_TARGET = re.compile(
    rb"\n[ \t]*+(?:"
    rb"(?P<amdgpu>\.amd(?:gcn|hsa|gpu)|\.section[ \t]++\.AMDGPU|s_endpgm|[sv]_\w++[ \t]++[\w.-])"
    rb"|(?P<other>\.(?:attribute|option|syntax|abiversion|eabi_attribute)\b)"
    rb"|(?P<aarch64>\.arch[ \t]++armv[89]|[\w.$]++: ++(?://|;) @|f\w++[ \t]++[dsh]\d++,"
    rb"|[a-z]\w*+[ \t]++(?:[xw]\d++,|v\d++\.\d*+[bhsd]|[dsq]\d++, \[(?:x|sp)))"
    rb"|(?P<x86>\.intel_syntax|(?:ret|call|push)q\b|[a-z]\w*+[ \t]++(?:"
    rb"[^%\n]*+%(?:[re]?(?:[a-d]x|[sd]il?|[sb]p|ip)|[a-d]l|r\d++[dwb]|[xyz]mm\d++)\b"
    rb"|(?:[re](?:[a-d]x|[sd]i|[sb]p)|[a-d]l|[xyz]mm\d++)\b|\w++ (?:ptr|PTR) ))"
    rb")"
)
_LANGUAGES: dict[str | None, Language] = {
    "amdgpu": "amdgpu",
    "aarch64": "aarch64",
    "x86": "x86-64",
    "other": "other-code",
}
_NOT_X86 = re.compile(rb"\n[ \t]++(?!ret\b|jmp\b|call\b|nop\b|ud2|endbr64)[a-z]")


def read_text(content: bytes) -> Program:
    with suppress(TooLargeError):
        if program := _read_code(content):
            return program
    return Program("text", [Part("", "text", content)])


def _read_code(content: bytes) -> Program | None:
    text = content.removeprefix(codecs.BOM_UTF8)
    sample = text[:_SAMPLE].replace(b"\r\n", b"\n").removesuffix(b"\r")
    if b"\r" in sample or not can_be_masked(content) or not (first := _STATEMENT.search(sample)):
        return None
    if is_listing(sample):
        program = read_listing(content)
        return program if any(part.kind == "function" for part in program.parts) else None
    if _IR.match(first[1]):
        return read_ir(content)
    if _DIRECTIVE.match(first[1]) or _is_bare_assembly(sample):
        return read_assembly(content, _target(b"\n" + text))
    return None


def _is_bare_assembly(sample: bytes) -> bool:
    """Whether a text that starts without a directive consists mostly of instructions."""
    instructions = others = 0
    for found in _STATEMENT.finditer(sample, 0, 2048):
        if _INSTRUCTION.match(found[1]) or _DIRECTIVE.match(found[1]):
            instructions += 1
        elif not _LABEL_OR_DIRECTIVE.match(found[1]):
            others += 1
        if abs(instructions - others) > 5:
            break
    return instructions > others


def _target(text: bytes) -> Language:
    if found := _TARGET.search(text):
        return _LANGUAGES[found.lastgroup]
    return "other-code" if _NOT_X86.search(text) else "x86-64"
