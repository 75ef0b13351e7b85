"""The stepping cannot run clauses. They are only a scheduling hint, so a no-op does as well."""

from hotswap import isa
from hotswap.elf import CodeObject, Kernel


def drop_clauses(image: CodeObject, kernel: Kernel) -> None:
    for instruction in isa.decode(image.code(kernel), kernel.address):
        if instruction.name == "s_clause":
            image.patch(instruction.address, isa.words(isa.S_NOP))
