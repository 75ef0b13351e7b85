"""The stepping cannot run vector clauses. They are only a hint, so a no-op does as well."""

from hotswap import isa
from hotswap.elf import CodeObject, Kernel


def drop_clauses(image: CodeObject, kernel: Kernel) -> None:
    instructions = isa.decode(image.code(kernel), kernel.address)
    for n, instruction in enumerate(instructions[:-1]):
        # The first instruction of a clause decides its kind.
        if instruction.name == "s_clause" and not instructions[n + 1].name.startswith("s_load"):
            image.patch(instruction.address, isa.words(isa.S_NOP))
