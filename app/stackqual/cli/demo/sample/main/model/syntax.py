"""Spells the instructions that the model knows as LLVM does, less its notes on register banks."""

from model import ModelError
from model.instructions import decode
from model.wave import INLINE_FLOATS, LITERAL, VGPR, ZERO

_CONTROL = {
    0xBF80: "s_nop {small}",
    0xBF85: "s_clause {value:#x}",
    0xBF86: "s_set_vgpr_msb {small}",
    0xBF9F: "s_code_end",
    0xBFA0: "s_branch {value}",
    0xBFB0: "s_endpgm",
    0xBFC0: "s_wait_loadcnt {value:#x}",
    0xBFC5: "s_wait_xcnt {value:#x}",
    0xBFC7: "s_wait_kmcnt {value:#x}",
}
_TWO_SOURCES = {
    0x03: "v_add_f32_e32",
    0x04: "v_sub_f32_e32",
    0x08: "v_mul_f32_e32",
    0x15: "v_min_num_f32_e32",
    0x16: "v_max_num_f32_e32",
    0x18: "v_lshlrev_b32_e32",
    0x1D: "v_xor_b32_e32",
}
_PACKED = {0xCC28: "v_pk_mul_f32", 0xCC29: "v_pk_add_f32"}


def spell(bits: int) -> tuple[str, int]:
    """The instruction at the low end of `bits`, and its size. An unknown word is `.long`."""
    value = bits & 0xFFFF
    if control := _CONTROL.get(bits >> 16 & 0xFFFF):
        return control.format(value=value, small=_number(value)), 4
    try:
        size = decode(bits)[1]
        return _text(bits), size
    except ModelError:
        return f".long {bits & 0xFFFFFFFF:#010x}", 4


def _text(bits: int) -> str:
    def field(first: int, width: int = 8) -> int:
        return bits >> first & (1 << width) - 1

    def source(first: int, count: int = 1, literal: int = 32) -> str:
        return _source(field(first, 9), count, field(literal, 32))

    if name := _TWO_SOURCES.get(field(25, 7)):
        return f"{name} v{field(17)}, {source(0)}, v{field(9)}"
    if name := _PACKED.get(field(16, 16)):
        halves = f" op_sel_hi:[{field(59, 1)},{field(60, 1)}]" * (field(59, 2) != 0b11)
        return f"{name} {_span('v', field(0), 2)}, {source(32, 2)}, {source(41, 2)}{halves}"
    offset = f" offset:{field(72, 24)}" * bool(field(72, 24))
    if field(24) == 0xED:
        if field(16) == 0x05:
            return f"scratch_load_b32 v{field(32)}, off, off{offset}"
        return f"scratch_store_b32 off, v{field(55)}, off{offset}"
    if field(24) == 0xEE:
        base = _span("s", field(0, 7), 2) + offset
        if field(16) == 0x05:
            return f"global_load_b128 {_span('v', field(32), 4)}, v{field(64)}, {base}"
        return f"global_store_b128 v{field(64)}, {_span('v', field(55), 4)}, {base}"
    if field(25, 7) == 0x3F:
        return f"v_mov_b32_e32 v{field(17)}, {source(0)}"
    if field(24) == 0xF4:
        target, base = _span("s", field(6, 7), 4), _span("s", 2 * field(0, 6), 2)
        return f"s_load_b128 {target}, {base}, {field(32, 24):#x}"
    if field(24) == 0xD6:
        return f"v_perm_b32 v{field(0)}, " + ", ".join(source(at, 1, 64) for at in (32, 41, 50))
    product = (field(16, 16), field(72, 24), field(123, 5))
    if product == (0xCC35, 0xCC3360, 0b00):
        name, size, scales = "v_wmma_scale_f32_16x16x128_f8f6f4", 8, 1
        notes = " matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4"
    elif product == (0xCC3A, 0xCC8840, 0b11):
        name, size, scales, notes = "v_wmma_scale16_f32_32x16x128_f4", 16, 2, ""
    else:
        raise ModelError("this instruction has no spelling")
    notes += " matrix_a_scale:MATRIX_SCALE_ROW1" * field(11, 1)
    notes += " matrix_b_scale:MATRIX_SCALE_ROW1" * field(59, 1)
    matrices = [_span("v", field(64), size), source(96, size), source(105, 8), source(114, size)]
    return f"{name} {', '.join(matrices)}, {source(32, scales)}, {source(41, scales)}{notes}"


def _source(field: int, count: int, literal: int) -> str:
    if field >= VGPR:
        return _span("v", field - VGPR, count)
    if field == LITERAL:
        return _number(literal)
    if ZERO <= field <= ZERO + 64:
        return str(field - ZERO)
    if field in INLINE_FLOATS:
        return str(INLINE_FLOATS[field])
    raise ModelError(f"source operand {field} is not modelled")


def _span(kind: str, first: int, count: int) -> str:
    return f"{kind}{first}" if count == 1 else f"{kind}[{first}:{first + count - 1}]"


def _number(value: int) -> str:
    return str(value) if value <= 64 else f"{value:#x}"
