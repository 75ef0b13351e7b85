"""Lowers v_wmma_scale16_f32_32x16x128_f4 to four 16-row products with block-32 scales.

Each half of the rows takes two products. One keeps the lower 16 of every 32 elements of A and uses
the even scales; the other keeps the upper 16 and uses the odd ones.
"""

from hotswap import isa
from hotswap.elf import CodeObject, Kernel
from hotswap.errors import RefusalError
from hotswap.isa import VGPR, ZERO, Mode
from hotswap.scratch import scratch
from hotswap.trampoline import detour
from hotswap.wmma.scales import split_scales
from hotswap.wmma.sequence import Sequence

HALF = 8  # registers in 16 rows of any operand
SCALES = 4  # even and odd, for A and for B
UPPER_ROWS, BOTH_FP4 = 0x0800, 0x6000
# The bits of the instruction that are not operands, and their values when it has no modifiers.
MODIFIERS = 0xF8000000_0000FF00_F8000000_0000FFFF
PLAIN = 0x18000000_00004000_00000000_00000000


def lower_m32(image: CodeObject, kernel: Kernel) -> None:
    instructions = isa.decode(image.code(kernel), kernel.address)
    for instruction in instructions:
        if instruction.name == "v_wmma_scale16_f32_32x16x128":
            _check(instruction)
            spare = scratch(kernel, instructions, HALF + SCALES)
            detour(image, instruction, _lowered(instruction, spare, spare + HALF))


def _lowered(instruction: isa.Instruction, masked: int, scales: int) -> bytes:
    scale_a, scale_b, a, b, c = instruction.sources
    (d,), mode = instruction.registers, instruction.mode
    sequence = Sequence(mode)
    split_scales(sequence, scale_a - VGPR, scale_b - VGPR, scales)
    for half in (0, 1):
        first = half * HALF
        addend, addend_bank = (c if c == ZERO else c + first), mode.src2
        for odd in (0, 1):
            # 32 elements fill four registers, so each 16 of them are a pair.
            for n in range(HALF):
                source = a + first + n if n // 2 % 2 == odd else ZERO
                move = isa.words(isa.V_MOV_B32 | masked + n << 17 | source)
                sequence.add(Mode(src0=mode.src0), move)
            product = isa.words(
                isa.LOAD_SCALE | UPPER_ROWS * half,
                VGPR + scales + odd | VGPR + scales + 2 + odd << 9 | VGPR << 18,
                isa.WMMA_16X16X128_F8F6F4 | BOTH_FP4 | d + first,
                VGPR + masked | b << 9 | addend << 18,
            )
            sequence.add(Mode(0, mode.src1, addend_bank, mode.dst), product)
            addend, addend_bank = VGPR + d + first, mode.dst
    return sequence.finish()


def _check(instruction: isa.Instruction) -> None:
    scale_a, scale_b, a, b, c = instruction.sources
    mode, what = instruction.mode, f"the M32 product at {instruction.address:#x}"
    if instruction.bits & MODIFIERS != PLAIN:
        raise RefusalError(f"{what} has modifiers")
    if min(scale_a, scale_b, a, b) < VGPR or (c < VGPR and c != ZERO):
        raise RefusalError(f"{what} has a scalar operand")

    def span(bank: int, first: int, count: int) -> set[int]:
        if first + count > 256:
            raise RefusalError(f"{what} has an operand that crosses banks")
        return {256 * bank + first + n for n in range(count)}

    # The first product writes D while the later ones have yet to read their operands.
    written = span(mode.dst, instruction.registers[0], 2 * HALF)
    read = span(mode.src0, a - VGPR, 2 * HALF) | span(mode.src1, b - VGPR, HALF)
    addend = set() if c == ZERO else span(mode.src2, c - VGPR, 2 * HALF)
    if written & read or (written & addend and written != addend):
        raise RefusalError(f"{what} overwrites an operand")
