"""Decodes instructions and executes them. Each takes the wave and its own bits."""

import struct
from collections.abc import Callable
from functools import partial
from operator import add, mul, sub, xor

from model import ModelError
from model.floats import to_bits, to_floats
from model.wave import LANES, LITERAL, SRC0, SRC1, SRC2, VGPR, Wave
from model.wmma import scaled_wmma

Execute = Callable[[Wave, int], None]


def no_effect(wave: Wave, bits: int) -> None:
    """Every instruction completes at once here, so waits and hints change nothing."""


def s_endpgm(wave: Wave, bits: int) -> None:
    """The launcher stops at this one."""


def s_set_vgpr_msb(wave: Wave, bits: int) -> None:
    wave.mode = bits & 0xFF


def s_branch(wave: Wave, bits: int) -> None:
    wave.pc += 4 * ((bits & 0x7FFF) - (bits & 0x8000))


def s_load_b128(wave: Wave, bits: int) -> None:
    address = wave.pointer(2 * (bits & 0x3F)) + (bits >> 32 & 0xFFFFFF)
    first = bits >> 6 & 0x7F
    wave.sgprs[first : first + 4] = struct.unpack("<4I", wave.load(address, 16))


def v_mov_b32(wave: Wave, bits: int) -> None:
    wave.write(bits >> 17 & 0xFF, wave.source(SRC0, bits & 0x1FF, bits >> 32))


def v_lshlrev_b32(wave: Wave, bits: int) -> None:
    shifts, values = _two_sources(wave, bits)
    shifted = [values[lane] << (shifts[lane] & 31) & 0xFFFFFFFF for lane in range(LANES)]
    wave.write(bits >> 17 & 0xFF, shifted)


def v_xor_b32(wave: Wave, bits: int) -> None:
    wave.write(bits >> 17 & 0xFF, list(map(xor, *_two_sources(wave, bits))))


def v_float(operation: Callable[[float, float], float], wave: Wave, bits: int) -> None:
    left, right = map(to_floats, _two_sources(wave, bits))
    wave.write(bits >> 17 & 0xFF, to_bits(list(map(operation, left, right))))


def v_packed(operation: Callable[[float, float], float], wave: Wave, bits: int) -> None:
    """Works on two registers at once. Without its op_sel_hi bit, a source gives both its first."""
    left, right = bits >> 32 & 0x1FF, bits >> 41 & 0x1FF
    steps = bits >> 59 & 1, bits >> 60 & 1
    if bits >> 61 & 7 or LITERAL in (left, right) or (left < VGPR and steps[0]) or right < VGPR:
        raise ModelError("this form of packed arithmetic is not modelled")
    halves = [
        (wave.source(SRC0, left + n * steps[0]), wave.source(SRC1, right + n * steps[1]))
        for n in (0, 1)
    ]
    for n, sources in enumerate(halves):
        wave.write((bits & 0xFF) + n, to_bits(list(map(operation, *map(to_floats, sources)))))


def v_perm_b32(wave: Wave, bits: int) -> None:
    high, low, selectors = (
        wave.source(operand, bits >> 32 + 9 * operand & 0x1FF, bits >> 64)
        for operand in (SRC0, SRC1, SRC2)
    )
    if any(selector & 0xF8F8F8F8 for selector in selectors):
        raise ModelError("v_perm_b32 selectors above 7 are not modelled")
    result = []
    for lane in range(LANES):
        pool = struct.pack("<II", low[lane], high[lane])
        picked = [pool[index] for index in selectors[lane].to_bytes(4, "little")]
        result.append(int.from_bytes(picked, "little"))
    wave.write(bits & 0xFF, result)


def global_load_b128(wave: Wave, bits: int) -> None:
    loaded = [struct.unpack("<4I", wave.load(address, 16)) for address in _addresses(wave, bits)]
    for n in range(4):
        wave.write((bits >> 32 & 0xFF) + n, [lane[n] for lane in loaded])


def global_store_b128(wave: Wave, bits: int) -> None:
    first = wave.banked(SRC1, bits >> 55 & 0xFF)
    registers = [wave.read(first + n) for n in range(4)]
    for lane, address in enumerate(_addresses(wave, bits)):
        wave.store(address, struct.pack("<4I", *(register[lane] for register in registers)))


def scratch_load_b32(wave: Wave, bits: int) -> None:
    if (offset := bits >> 72 & 0xFFFFFF) not in wave.scratch:
        raise ModelError(f"nothing was stored at offset {offset} of scratch")
    wave.write(bits >> 32 & 0xFF, wave.scratch[offset])


def scratch_store_b32(wave: Wave, bits: int) -> None:
    wave.scratch[bits >> 72 & 0xFFFFFF] = wave.read(wave.banked(SRC1, bits >> 55 & 0xFF))


def _two_sources(wave: Wave, bits: int) -> tuple[list[int], list[int]]:
    return wave.source(SRC0, bits & 0x1FF, bits >> 32), wave.source(SRC1, VGPR + (bits >> 9 & 0xFF))


def _addresses(wave: Wave, bits: int) -> list[int]:
    base = wave.pointer(bits & 0x7F) + (bits >> 72 & 0xFFFFFF)
    return [base + offset for offset in wave.source(SRC0, VGPR + (bits >> 64 & 0xFF))]


# Mask and value of the first word, size in bytes, first bits of the sources that may be a literal.
_ENCODINGS = [
    (0xFFFF0000, 0xBF800000, 4, (), no_effect),  # s_nop
    (0xFFFF0000, 0xBF850000, 4, (), no_effect),  # s_clause
    (0xFFF80000, 0xBFC00000, 4, (), no_effect),  # s_wait_*cnt
    (0xFFFF0000, 0xBF860000, 4, (), s_set_vgpr_msb),
    (0xFFFF0000, 0xBFA00000, 4, (), s_branch),
    (0xFFFF0000, 0xBFB00000, 4, (), s_endpgm),
    (0xFC07E000, 0xF4004000, 8, (), s_load_b128),
    (0xFE01FE00, 0x7E000200, 4, (0,), v_mov_b32),
    (0xFE000000, 0x06000000, 4, (0,), partial(v_float, add)),
    (0xFE000000, 0x08000000, 4, (0,), partial(v_float, sub)),
    (0xFE000000, 0x10000000, 4, (0,), partial(v_float, mul)),
    (0xFE000000, 0x2A000000, 4, (0,), partial(v_float, min)),
    (0xFE000000, 0x2C000000, 4, (0,), partial(v_float, max)),
    (0xFE000000, 0x30000000, 4, (0,), v_lshlrev_b32),
    (0xFE000000, 0x3A000000, 4, (0,), v_xor_b32),
    (0xFFFFFF00, 0xCC284000, 8, (), partial(v_packed, mul)),
    (0xFFFFFF00, 0xCC294000, 8, (), partial(v_packed, add)),
    (0xFFFFFF00, 0xD6440000, 8, (32, 41, 50), v_perm_b32),
    (0xFFFFFFFF, 0xED05007C, 12, (), scratch_load_b32),
    (0xFFFFFFFF, 0xED06807C, 12, (), scratch_store_b32),
    (0xFFFFFF80, 0xEE05C000, 12, (), global_load_b128),
    (0xFFFFFF80, 0xEE074000, 12, (), global_store_b128),
    (0xFFFFF7FF, 0xCC350000, 16, (), partial(scaled_wmma, block=32)),
    (0xFFFFF7FF, 0xCC3A0000, 16, (), partial(scaled_wmma, block=16)),
]


def decode(bits: int) -> tuple[Execute, int]:
    """What the instruction at the low end of `bits` does, and its size."""
    for mask, value, size, sources, execute in _ENCODINGS:
        if bits & mask == value:
            return execute, size + 4 * any(bits >> first & 0x1FF == LITERAL for first in sources)
    raise ModelError(f"instruction {bits & 0xFFFFFFFF:08X} is not modelled")
