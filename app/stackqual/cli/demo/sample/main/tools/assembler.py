"""Assembles kernels that take the model's four buffers and keep 16 bytes a lane in each row."""

from collections import namedtuple

from hotswap import isa
from hotswap.isa import LITERAL, VGPR, ZERO, Mode

# The scalar registers that hold each buffer's address.
BITS, SCALES, VALUES, OUT = 4, 6, 8, 10
ROW = 32 * 16
LANE_OFFSET = 1
NO_SOFFSET = 0xF8000000
# All four banks, so that a kernel stays valid when the model moves its operands.
ALL_VGPRS = 1024

Assembled = namedtuple("Assembled", "code vgprs")


class Assembler:
    def __init__(self) -> None:
        self.code = b""
        self.mode = Mode()
        self.emit(isa.S_CLAUSE | 1)
        self.emit(isa.S_LOAD_B128 | BITS << 6, NO_SOFFSET)
        self.emit(isa.S_LOAD_B128 | VALUES << 6, NO_SOFFSET | 16)
        self.vop2(isa.V_LSHLREV_B32, LANE_OFFSET, ZERO + 4, 0)
        self.emit(isa.S_WAIT_KMCNT)

    def emit(self, *words: int) -> None:
        self.code += isa.words(*words)

    def set_mode(self, mode: Mode) -> None:
        """As in a compiler's output, no s_wait_xcnt comes first."""
        if mode != self.mode:
            self.emit(isa.S_SET_VGPR_MSB | isa.mode_change(self.mode, mode))
            self.mode = mode

    def vop2(self, opcode: int, target: int, source: int, register: int, literal: int = 0) -> None:
        self.emit(opcode | target << 17 | register << 9 | source)
        if source == LITERAL:
            self.emit(literal)

    def load(self, first: int, count: int, buffer: int, row: int = 0, bank: int = 0) -> None:
        self.set_mode(Mode(dst=bank))
        if count > 4:
            self.emit(isa.S_CLAUSE | count // 4 - 1)
        for n in range(count // 4):
            address = LANE_OFFSET | (row + n) * ROW << 8
            self.emit(isa.GLOBAL_LOAD_B128 | buffer, first + 4 * n, address)
        self.emit(isa.S_WAIT_LOADCNT)

    def store(self, first: int, count: int, bank: int = 0) -> None:
        self.set_mode(Mode(src1=bank))
        for n in range(count // 4):
            self.emit(isa.GLOBAL_STORE_B128 | OUT, first + 4 * n << 23, LANE_OFFSET | n * ROW << 8)

    def wmma_m32(self, d: int, a: int, b: int, c: int, scale_a: int, scale_b: int) -> None:
        """v_wmma_scale16_f32_32x16x128_f4. `c` is a source: ZERO, or VGPR + a register."""
        self.emit(isa.LOAD_SCALE16, _sources(scale_a, scale_b, VGPR))
        self.emit(isa.WMMA_32X16X128_F4 | 0x4000 | d, 0x18000000 | _sources(a, b, c))

    def wmma_m16(self, d: int, a: int, b: int, c: int, scale_a: int, scale_b: int) -> None:
        """v_wmma_scale_f32_16x16x128_f8f6f4 with both matrices in FP4."""
        self.emit(isa.LOAD_SCALE, _sources(scale_a, scale_b, VGPR))
        self.emit(isa.WMMA_16X16X128_F8F6F4 | 0x6000 | d, _sources(a, b, c))

    def end(self, vgprs: int = ALL_VGPRS) -> Assembled:
        self.set_mode(Mode())
        self.emit(isa.S_ENDPGM)
        return Assembled(self.code, vgprs)


def _sources(first: int, second: int, third: int) -> int:
    return VGPR + first | VGPR + second << 9 | third << 18
