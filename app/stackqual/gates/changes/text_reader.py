"""Reads a text output as a ``Program``: assembly, a disassembly, LLVM IR or plain text."""

from stackqual.gates.changes.programs import Part, Program


def read_text(content: bytes) -> Program:
    return Program("text", [Part("", "text", content)])
