"""Does two float32 additions or multiplications with one packed instruction.

The stepping allows no literal in a packed instruction, so each literal gets a pair of registers.
"""

import struct
from collections import namedtuple

from hotswap import isa, resources
from hotswap.elf import CodeObject, Kernel
from hotswap.isa import LITERAL, VGPR
from hotswap.shrink import can_move, replace_code

PACKED = {isa.V_ADD_F32: isa.V_PK_ADD_F32, isa.V_MUL_F32: isa.V_PK_MUL_F32}
ARITHMETIC = {*PACKED, isa.V_SUB_F32, isa.V_MIN_NUM_F32, isa.V_MAX_NUM_F32, isa.V_XOR_B32}
INLINE = {value: field for field, value in isa.INLINE_FLOATS.items()}
# With op_sel_hi, the upper half of a source comes from the second register of its pair.
UPPER_SRC0, UPPER_SRC1 = 1 << 27, 1 << 28
# A kernel grows by at most 16 registers: seven pairs keep their constants, and one is reloaded.
KEPT_CONSTANTS, MOST_REGISTERS = 7, 16

# The first source is either the register `left` or the float `constant`. The other is None.
Operation = namedtuple("Operation", "opcode target left constant right")


class Constants:
    """Gives each constant a pair of registers, or a place in scratch when the pairs run out."""

    def __init__(self, vgprs: int) -> None:
        self.first, self.vgprs = vgprs + vgprs % 2, vgprs
        self.numbers = {}
        self.setup = b""
        self.reloaded = None

    @property
    def spills(self) -> int:
        return max(len(self.numbers) - KEPT_CONSTANTS, 0)

    def source(self, value: float) -> tuple[int, bytes]:
        """The operand that gives the value, and the code that must come before its use."""
        if value in INLINE:
            return INLINE[value], b""
        is_new = value not in self.numbers
        number = self.numbers.setdefault(value, len(self.numbers))
        register = self.first + 2 * min(number, KEPT_CONSTANTS)
        if is_new:
            self.vgprs = register + 2
            self.setup += isa.words(isa.V_MOV_B32 | register << 17 | LITERAL)
            self.setup += struct.pack("<f", value)
        if number < KEPT_CONSTANTS or value == self.reloaded:
            return VGPR + register, b""
        offset, self.reloaded = 4 * (number - KEPT_CONSTANTS) << 8, value
        if is_new:
            self.setup += isa.words(isa.SCRATCH_STORE_B32, register << 23, offset, isa.S_WAIT_XCNT)
        reload = isa.words(isa.SCRATCH_LOAD_B32, register, offset, isa.S_WAIT_LOADCNT)
        return VGPR + register, reload


def pack_math(image: CodeObject, kernel: Kernel) -> None:
    instructions = isa.decode(image.code(kernel), kernel.address)
    vgprs = resources.used_vgprs(image, kernel)
    if vgprs is None or vgprs + MOST_REGISTERS >= 256 or not can_move(instructions):
        return
    operations = [*map(_operation, instructions), None]
    constants, code, at = Constants(vgprs), b"", 0
    while at < len(instructions):
        operation = operations[at]
        if operation and _are_a_pair(operation, operations[at + 1]):
            code += _packed(operation, constants)
            at += 1
        else:
            code += _single(operation) if operation else instructions[at].code
        at += 1
    if len(constants.setup + code) <= kernel.size:
        replace_code(image, kernel, constants.setup + code)
        resources.declare(image, kernel, constants.vgprs, constants.spills)


def _operation(instruction: isa.Instruction) -> Operation | None:
    if (opcode := instruction.form.bits) not in ARITHMETIC:
        return None
    (source,), (right, target) = instruction.sources, instruction.registers
    if source >= VGPR:
        return Operation(opcode, target, source - VGPR, None, right)
    if source == LITERAL:
        return Operation(opcode, target, None, struct.unpack("<f", instruction.code[4:])[0], right)
    if source in isa.INLINE_FLOATS:
        return Operation(opcode, target, None, isa.INLINE_FLOATS[source], right)
    return None


def _are_a_pair(first: Operation, second: Operation | None) -> bool:
    opcode, target, left, constant, right = first
    if opcode not in PACKED or target % 2 or right % 2 or (left or 0) % 2:
        return False
    return second == (opcode, target + 1, None if left is None else left + 1, constant, right + 1)


def _packed(operation: Operation, constants: Constants) -> bytes:
    opcode, target, left, constant, right = operation
    source, before = constants.source(constant) if left is None else (UPPER_SRC0 | VGPR + left, b"")
    return before + isa.words(PACKED[opcode] | target, UPPER_SRC1 | VGPR + right << 9 | source)


def _single(operation: Operation) -> bytes:
    opcode, target, left, constant, right = operation
    source = INLINE.get(constant, LITERAL) if left is None else VGPR + left
    literal = struct.pack("<f", constant) if source == LITERAL else b""
    return isa.words(opcode | target << 17 | right << 9 | source) + literal
