"""Runs kernels on fixed inputs. Each takes four pointers: bits, scales, values and out."""

import struct

from model import ModelError
from model.instructions import decode, s_endpgm, s_set_vgpr_msb
from model.loader import Program
from model.wave import Wave

BUFFER = 16384
STEPS = 10_000


def run(data: bytes) -> bytes:
    """What each kernel stores in `out`, one after the other."""
    program = Program(data)
    arguments = struct.pack("<4Q", *(BUFFER * n for n in range(1, 5))).ljust(BUFFER, b"\0")
    memory = arguments + _inputs()
    result = b"".join(_launch(program, Wave(entry, memory)) for entry in program.entries)
    if not result:
        raise ModelError("no kernel stored anything")
    return result


def move_to_bank(data: bytes, bank: int) -> bytes:
    """The same kernels, with every operand that lay outside bank 0 in `bank`."""
    program = Program(data)
    moved = bytearray(data)
    for address in program.entries:
        execute = None
        while execute is not s_endpgm:
            bits = program.fetch(address)
            execute, size = decode(bits)
            if execute is s_set_vgpr_msb:
                modes = sum(bank << shift for shift in range(0, 16, 2) if bits >> shift & 3)
                struct.pack_into("<H", moved, program.offset(address), modes)
            address += size
    return bytes(moved)


def _launch(program: Program, wave: Wave) -> bytes:
    for _ in range(STEPS):
        bits = program.fetch(wave.pc)
        execute, size = decode(bits)
        wave.pc += size
        execute(wave, bits)
        if execute is s_endpgm:
            return bytes(wave.out)
    raise ModelError(f"the kernel did not end within {STEPS} instructions")


def _inputs() -> bytes:
    """Scales stay within 2**±2, so a sum of 128 FP4 products and a value is exact in float32."""
    bits = pow(3, 5 * BUFFER + 4096).to_bytes(2 * BUFFER, "little")[:BUFFER]  # repeatable noise
    scales = bits[::-1].translate(bytes(125 + byte % 5 for byte in range(256)))
    values = struct.pack(f"<{BUFFER // 4}f", *[(byte - 128) / 4 for byte in bits[::4]])
    return bits + scales + values
