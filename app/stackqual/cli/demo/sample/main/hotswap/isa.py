"""The gfx1250 encodings that the rewriter knows. It refuses a kernel with any other."""

import struct
from collections import namedtuple

from hotswap.errors import RefusalError

S_NOP = 0xBF800000
S_CLAUSE = 0xBF850000
S_SET_VGPR_MSB = 0xBF860000
S_CODE_END = 0xBF9F0000
S_BRANCH = 0xBFA00000
S_ENDPGM = 0xBFB00000
S_WAIT_LOADCNT = 0xBFC00000
S_WAIT_XCNT = 0xBFC50000
S_WAIT_KMCNT = 0xBFC70000
S_LOAD_B128 = 0xF4004000
V_MOV_B32 = 0x7E000200
V_ADD_F32 = 0x06000000
V_SUB_F32 = 0x08000000
V_MUL_F32 = 0x10000000
V_MIN_NUM_F32 = 0x2A000000
V_MAX_NUM_F32 = 0x2C000000
V_LSHLREV_B32 = 0x30000000
V_XOR_B32 = 0x3A000000
V_PK_MUL_F32 = 0xCC284000
V_PK_ADD_F32 = 0xCC294000
V_PERM_B32 = 0xD6440000
SCRATCH_LOAD_B32 = 0xED05007C
SCRATCH_STORE_B32 = 0xED06807C
GLOBAL_LOAD_B128 = 0xEE05C000
GLOBAL_STORE_B128 = 0xEE074000
# A scaled WMMA is two instructions that issue as one: a scale load, then the product.
LOAD_SCALE = 0xCC350000
LOAD_SCALE16 = 0xCC3A0000
WMMA_16X16X128_F8F6F4 = 0xCC330000
WMMA_32X16X128_F4 = 0xCC880000

# A source is a nine-bit field: a constant, a literal in the next word, or VGPR + a register.
ZERO, LITERAL, VGPR = 128, 255, 256
INLINE_FLOATS = {ZERO: 0.0, **dict(enumerate([0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0], 240))}

# `sources` and `registers` give the first bit of each nine-bit and each eight-bit operand.
# `width` is the most registers that one of them spans.
Form = namedtuple("Form", "name mask bits size sources registers width", defaults=[(), (), 1])
Mode = namedtuple("Mode", "src0 src1 src2 dst", defaults=[0, 0, 0, 0])

_OPCODE = 0xFFFF0000
_PAIR = _OPCODE | _OPCODE << 64
_WMMA = (16, (32, 41, 96, 105, 114), (64,), 16)
FORMS = [
    Form("s_nop", _OPCODE, S_NOP, 4),
    Form("s_clause", _OPCODE, S_CLAUSE, 4),
    Form("s_set_vgpr_msb", _OPCODE, S_SET_VGPR_MSB, 4),
    Form("s_code_end", _OPCODE, S_CODE_END, 4),
    Form("s_branch", _OPCODE, S_BRANCH, 4),
    Form("s_endpgm", _OPCODE, S_ENDPGM, 4),
    Form("s_wait_loadcnt", _OPCODE, S_WAIT_LOADCNT, 4),
    Form("s_wait_xcnt", _OPCODE, S_WAIT_XCNT, 4),
    Form("s_wait_kmcnt", _OPCODE, S_WAIT_KMCNT, 4),
    Form("s_load_b128", 0xFC07E000, S_LOAD_B128, 8),
    Form("v_mov_b32", 0xFE01FE00, V_MOV_B32, 4, (0,), (17,)),
    Form("v_add_f32", 0xFE000000, V_ADD_F32, 4, (0,), (9, 17)),
    Form("v_sub_f32", 0xFE000000, V_SUB_F32, 4, (0,), (9, 17)),
    Form("v_mul_f32", 0xFE000000, V_MUL_F32, 4, (0,), (9, 17)),
    Form("v_min_num_f32", 0xFE000000, V_MIN_NUM_F32, 4, (0,), (9, 17)),
    Form("v_max_num_f32", 0xFE000000, V_MAX_NUM_F32, 4, (0,), (9, 17)),
    Form("v_lshlrev_b32", 0xFE000000, V_LSHLREV_B32, 4, (0,), (9, 17)),
    Form("v_xor_b32", 0xFE000000, V_XOR_B32, 4, (0,), (9, 17)),
    Form("v_pk_mul_f32", 0xFFFFFF00, V_PK_MUL_F32, 8, (32, 41), (0,), 2),
    Form("v_pk_add_f32", 0xFFFFFF00, V_PK_ADD_F32, 8, (32, 41), (0,), 2),
    Form("v_perm_b32", _OPCODE, V_PERM_B32, 8, (32, 41, 50), (0,)),
    Form("scratch_load_b32", 0xFFFFFFFF, SCRATCH_LOAD_B32, 12, (), (32,)),
    Form("scratch_store_b32", 0xFFFFFFFF, SCRATCH_STORE_B32, 12, (), (55,)),
    Form("global_load_b128", 0xFFFFC000, GLOBAL_LOAD_B128, 12, (), (32, 64), 4),
    Form("global_store_b128", 0xFFFFC000, GLOBAL_STORE_B128, 12, (), (55, 64), 4),
    Form("v_wmma_scale_f32_16x16x128", _PAIR, LOAD_SCALE | WMMA_16X16X128_F8F6F4 << 64, *_WMMA),
    Form("v_wmma_scale16_f32_32x16x128", _PAIR, LOAD_SCALE16 | WMMA_32X16X128_F4 << 64, *_WMMA),
]
_BY_TOP_BITS = {}
for _form in FORMS:
    _BY_TOP_BITS.setdefault(_form.bits >> 25 & 0x7F, []).append(_form)


class Instruction(namedtuple("Instruction", "form address size bits mode")):
    """`mode` holds the register bank of each operand when the instruction runs."""

    @property
    def name(self) -> str:
        return self.form.name

    @property
    def sources(self) -> list[int]:
        return [self.bits >> first & 0x1FF for first in self.form.sources]

    @property
    def registers(self) -> list[int]:
        return [self.bits >> first & 0xFF for first in self.form.registers]

    @property
    def code(self) -> bytes:
        return self.bits.to_bytes(self.size, "little")


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def mode_change(old: Mode, new: Mode) -> int:
    """The immediate of s_set_vgpr_msb: two bits an operand, with the old mode in the high byte."""
    return sum(bank << 2 * place for place, bank in enumerate((*new, *old)))


def decode(code: bytes, address: int) -> list[Instruction]:
    """Modes follow from one scan, because compilers return to mode 0 at the end of each block."""
    instructions = []
    mode, at = Mode(), 0
    while at < len(code):
        bits = int.from_bytes(code[at : at + 16], "little")
        for form in _BY_TOP_BITS.get(bits >> 25 & 0x7F, ()):
            if bits & form.mask == form.bits:
                break
        else:
            raise RefusalError(f"unknown instruction {bits & 0xFFFFFFFF:08X} at {address + at:#x}")
        size = form.size + 4 * (LITERAL in [bits >> first & 0x1FF for first in form.sources])
        instructions.append(Instruction(form, address + at, size, bits % (1 << 8 * size), mode))
        if form.bits == S_SET_VGPR_MSB:
            mode = Mode(*(bits >> 2 * place & 3 for place in range(4)))
        at += size
    return instructions
