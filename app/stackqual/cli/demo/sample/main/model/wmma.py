"""Scaled FP4 matrix products: D = A·Bᵀ + C, with K = 128 and a power-of-two scale per block of K.

Eight registers hold 16 rows of A or B. Row r lies in lanes r and r + 16, which take turns to hold
32 elements in four registers. Eight registers hold 16 rows of C or D, with column n in lanes n
(rows 0 to 7) and n + 16 (rows 8 to 15). Lane r of a scale operand holds the scales of row r.
"""

import struct
from operator import mul

from model import ModelError
from model.floats import to_bits, to_floats
from model.wave import LANES, SRC0, SRC1, SRC2, VGPR, ZERO, Wave

K = 128
_FP4 = [sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_PAIRS = [(_FP4[byte & 15], _FP4[byte >> 4]) for byte in range(256)]
# Rows of A, by the product's opcode and modifiers: only FP4 without negation is covered.
_ROWS = {(0xCC3360, 0b00000): 16, (0xCC8840, 0b00011): 32}


def scaled_wmma(wave: Wave, bits: int, block: int) -> None:
    rows = _ROWS.get((bits >> 72 & 0xFFFFFF, bits >> 123 & 0x1F))
    scale_a, scale_b, a, b, c = (bits >> first & 0x1FF for first in (32, 41, 96, 105, 114))
    row_a, row_b = 16 * (bits >> 11 & 1), 16 * (bits >> 59 & 1)
    in_registers = min(scale_a, scale_b, a, b) >= VGPR and (c >= VGPR or c == ZERO)
    if not rows or not in_registers or bits >> 60 & 15 or row_a + rows > LANES:
        raise ModelError("this form of scaled WMMA is not modelled")

    # The mode applies to the matrices only. Scales always come from bank 0.
    scales_a = _scales(wave, scale_a - VGPR, block)[row_a:]
    scales_b = _scales(wave, scale_b - VGPR, block)[row_b:]
    left = [_row(wave, wave.banked(SRC0, a - VGPR), m, scales_a[m]) for m in range(rows)]
    right = [_row(wave, wave.banked(SRC1, b - VGPR), n, scales_b[n]) for n in range(16)]
    results = []
    for register in range(rows // 2):
        sums = to_floats(wave.source(SRC2, c if c == ZERO else c + register))
        for lane in range(LANES):
            row = register // 8 * 16 + lane // 16 * 8 + register % 8
            sums[lane] += sum(map(mul, left[row], right[lane % 16]))
        results.append(to_bits(sums))
    for register, lanes in enumerate(results):
        wave.write((bits >> 64 & 0xFF) + register, lanes)


def _scales(wave: Wave, first: int, block: int) -> list[list[float]]:
    """Each lane's E8M0 bytes, as factors."""
    registers = [wave.read(first + n) for n in range(K // block // 4)]
    packed = [b"".join(struct.pack("<I", r[lane]) for r in registers) for lane in range(LANES)]
    return [[2.0 ** (e - 127) if e < 255 else float("nan") for e in lane] for lane in packed]


def _row(wave: Wave, first: int, row: int, scales: list[float]) -> list[float]:
    first += row // 16 * 8
    words = [
        wave.read(first + group + n)[lane]
        for group in (0, 4)
        for lane in (row % 16, row % 16 + 16)
        for n in range(4)
    ]
    packed = struct.pack("<16I", *words)
    size = len(packed) // len(scales)
    return [
        element * scale
        for n, scale in enumerate(scales)
        for byte in packed[n * size : (n + 1) * size]
        for element in _PAIRS[byte]
    ]
