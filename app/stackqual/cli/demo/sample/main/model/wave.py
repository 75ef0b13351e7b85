"""The state of one wave. All of its lanes are active."""

from model import ModelError
from model.floats import to_bits

LANES = 32
SRC0, SRC1, SRC2, DST = range(4)
ZERO, LITERAL, VGPR = 128, 255, 256
INLINE_FLOATS = dict(enumerate([0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0], 240))
OUT_LIMIT = 1 << 16


class Wave:
    """Memory is `readable` from address 0, where the arguments are, and then `out`."""

    def __init__(self, pc: int, readable: bytes) -> None:
        self.pc = pc
        self.mode = 0
        self.sgprs = [0] * 128
        self.vgprs = {0: list(range(LANES))}
        self.scratch = {}  # The lanes' words, by their offset.
        self.readable = readable
        self.out = bytearray()

    def banked(self, operand: int, register: int) -> int:
        """The register that an operand reaches in the current mode."""
        return (self.mode >> 2 * operand & 3) * 256 + register

    def read(self, register: int) -> list[int]:
        return self.vgprs.get(register, [0] * LANES)

    def write(self, register: int, lanes: list[int]) -> None:
        self.vgprs[self.banked(DST, register)] = lanes

    def source(self, operand: int, field: int, literal: int = 0) -> list[int]:
        if field >= VGPR:
            return self.read(self.banked(operand, field - VGPR))
        if field == LITERAL:
            return [literal & 0xFFFFFFFF] * LANES
        if ZERO <= field <= ZERO + 64:
            return [field - ZERO] * LANES
        if field in INLINE_FLOATS:
            return to_bits([INLINE_FLOATS[field]]) * LANES
        raise ModelError(f"source operand {field} is not modelled")

    def pointer(self, sgpr: int) -> int:
        return self.sgprs[sgpr] | self.sgprs[sgpr + 1] << 32

    def load(self, address: int, size: int) -> bytes:
        if address + size > len(self.readable):
            raise ModelError(f"fault loading from {address:#x}")
        return self.readable[address : address + size]

    def store(self, address: int, data: bytes) -> None:
        start = address - len(self.readable)
        if not 0 <= start < OUT_LIMIT:
            raise ModelError(f"fault storing to {address:#x}")
        self.out += bytes(max(0, start - len(self.out)))
        self.out[start : start + len(data)] = data
