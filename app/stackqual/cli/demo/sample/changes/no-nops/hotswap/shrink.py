"""Replaces a kernel's code with shorter code. No other kernel moves."""

from hotswap import elf, isa
from hotswap.errors import RefusalError


def can_move(instructions: list[isa.Instruction]) -> bool:
    return all(each.name != "s_branch" for each in instructions)


def replace_code(image: elf.CodeObject, kernel: elf.Kernel, code: bytes) -> None:
    if len(code) > kernel.size:
        raise RefusalError(f"{kernel.name} has no room for {len(code) - kernel.size} more bytes")
    padding = isa.words(isa.S_CODE_END) * ((kernel.size - len(code)) // 4)
    image.patch(kernel.address, code + padding)
    *symbol, _ = elf.SYMBOL.unpack_from(image.data, kernel.symbol)
    elf.SYMBOL.pack_into(image.data, kernel.symbol, *symbol, len(code))


def remove_nops(image: elf.CodeObject, kernel: elf.Kernel) -> None:
    instructions = isa.decode(image.code(kernel), kernel.address)
    if can_move(instructions):
        replace_code(image, kernel, b"".join(i.code for i in instructions if i.bits != isa.S_NOP))
