"""Lets one group of loads start before the data of the group before it has come."""

from itertools import pairwise

from hotswap import isa
from hotswap.elf import CodeObject, Kernel

LOAD = "global_load_b128"
READS_NO_DATA = {LOAD, "s_nop", "s_clause", "s_set_vgpr_msb"}


def overlap_loads(image: CodeObject, kernel: Kernel) -> None:
    instructions = isa.decode(image.code(kernel), kernel.address)
    loads = [each.registers for each in instructions if each.name == LOAD]
    if any(0 <= address - target < 4 for target, _ in loads for _, address in loads):
        return  # One load may fetch the address of another.
    others = [each for each in instructions if each.name not in READS_NO_DATA]
    for this, following in pairwise(others):
        if this.bits == following.bits == isa.S_WAIT_LOADCNT:
            # A mode switch may come next, so the addresses must still have been read.
            image.patch(this.address, isa.words(isa.S_WAIT_XCNT))
