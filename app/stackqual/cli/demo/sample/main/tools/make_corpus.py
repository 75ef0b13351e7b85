"""Writes corpus/ and libraries/. Run it as `python3 -m tools.make_corpus`."""

import struct
from pathlib import Path

from hotswap import isa
from hotswap.isa import LITERAL, VGPR, ZERO, Mode
from tools.assembler import BITS, SCALES, VALUES, Assembled, Assembler
from tools.libraries import libraries
from tools.linker import link

A, B, C, D, SCALE = 16, 32, 48, 64, 40
THREE = 0x40400000
S_SWAP_PC_I64 = 0xBE9E4904  # s[30:31], s[4:5]


def m32(mode: Mode, c: int, d: int) -> Assembled:
    kernel = Assembler()
    kernel.load(SCALE, 4, SCALES)
    kernel.load(A, 16, BITS, bank=mode.src0)
    kernel.load(B, 8, BITS, row=4, bank=mode.src1)
    if c != ZERO:
        kernel.load(c - VGPR, 16, VALUES, bank=mode.src2)
    kernel.set_mode(mode)
    kernel.wmma_m32(d, A, B, c, SCALE, SCALE + 2)
    kernel.store(d, 16, bank=mode.dst)
    return kernel.end()


def m16() -> Assembled:
    kernel = Assembler()
    kernel.load(SCALE, 4, SCALES)
    kernel.load(A, 16, BITS)
    kernel.wmma_m16(D, A, A + 8, ZERO, SCALE, SCALE + 1)
    kernel.store(D, 8)
    return kernel.end()


def copy(bank: int = 0) -> Assembled:
    kernel = Assembler()
    kernel.load(A, 16, VALUES, bank=bank)
    kernel.store(A, 16, bank=bank)
    return kernel.end()


def add() -> Assembled:
    kernel = Assembler()
    kernel.load(A, 8, VALUES)
    for n in range(4):
        kernel.vop2(isa.V_ADD_F32, D + n, VGPR + A + n, A + 4 + n)
    kernel.store(D, 4)
    return kernel.end()


def triple() -> Assembled:
    kernel = Assembler()
    kernel.load(A, 4, VALUES)
    for n in range(4):
        kernel.vop2(isa.V_MUL_F32, D + n, LITERAL, A + n, THREE)
    kernel.store(D, 4)
    return kernel.end()


def indirect_call() -> Assembled:
    """Its callee cannot be found, so nothing is known about the registers that it uses."""
    kernel = Assembler()
    kernel.emit(S_SWAP_PC_I64)
    return kernel.end()


def objects() -> dict[str, bytes]:
    kernels = {
        "m32/all_banked": {"gemm": m32(Mode(1, 1, 1, 1), VGPR + C, C)},
        "m32/a_banked": {"gemm": m32(Mode(src0=1), ZERO, D)},
        "m32/b_banked": {"gemm": m32(Mode(src1=1), VGPR + C, D)},
        "plain/add": {"add": add()},
        "plain/copy": {"copy": copy()},
        "plain/copy_banked": {"copy": copy(bank=1)},
        "plain/gemm_m16": {"gemm": m16()},
        "plain/indirect_call": {"dispatch": indirect_call()},
        "plain/library": {"add": add(), "copy": copy(), "triple": triple()},
        "plain/triple": {"triple": triple()},
        "vendor/copy": {"copy": copy()},
    }
    squares = struct.pack("<16f", *(n * n for n in range(16)))
    linked = {name: link(code, {}) for name, code in kernels.items()}
    return {**linked, "data/squares": link({}, {"squares": squares})}


if __name__ == "__main__":
    for folder, files in [("corpus", objects()), ("libraries", libraries())]:
        for name, data in files.items():
            path = Path(folder, f"{name}.hsaco")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
