"""Finds registers that a trampoline may overwrite."""

from hotswap import isa
from hotswap.elf import Kernel
from hotswap.errors import RefusalError


def scratch(kernel: Kernel, instructions: list[isa.Instruction], count: int) -> int:
    """The first of `count` registers in bank 0 above all that the kernel names, in any bank."""
    first = 0
    for each in instructions:
        named = each.registers + [s - isa.VGPR for s in each.sources if s >= isa.VGPR]
        first = max([first, *(register + each.form.width for register in named)])
    first += first % 2  # a group of registers starts at an even one
    if first + count > min(kernel.vgprs, 256):
        raise RefusalError(f"{kernel.name} does not have {count} registers to spare")
    return first
