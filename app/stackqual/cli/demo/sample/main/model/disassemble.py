"""usage: disassemble FILE...

Lists the code of each object in the format of `llvm-objdump -d`, for machines without LLVM 22.
"""

import sys
from collections.abc import Iterator

from model import ModelError
from model.cli import FAILED, USAGE, read
from model.loader import Program
from model.syntax import spell


def main(arguments: list[str]) -> int:
    if not arguments:
        print(__doc__, file=sys.stderr)
        return USAGE
    for path in arguments:
        try:
            lines = list(_listing(Program(read(path))))
        except (ModelError, OSError) as error:
            print(f"error: {path}: {error}", file=sys.stderr)
            return FAILED
        print(f"\n{path}:\tfile format elf64-amdgpu", *lines, sep="\n")
    return 0


def _listing(program: Program) -> Iterator[str]:
    for address, end in program.code():
        yield "\nDisassembly of section .text:"
        while address < end:
            if address in program.entries:
                yield f"\n{address:016x} <{program.entries[address]}>:"
            bits = program.fetch(address)
            text, size = spell(bits)
            words = " ".join(f"{bits >> 8 * at & 0xFFFFFFFF:08X}" for at in range(0, size, 4))
            if text.startswith("s_branch"):
                words += _target(program, address + 4 + 4 * ((bits & 0x7FFF) - (bits & 0x8000)))
            yield f"\t{text:59}// {address:012X}: {words}"
            address += size


def _target(program: Program, address: int) -> str:
    start = max((entry for entry in program.entries if entry <= address), default=None)
    if start is None:
        return ""
    return f" <{program.entries[start]}{f'+{address - start:#x}' * (address > start)}>"
