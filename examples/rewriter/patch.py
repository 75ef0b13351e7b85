#!/usr/bin/env python3
"""Fills each slot that a gfx1250 kernel reserves with a switch back to register bank 0."""

import struct
import sys
from pathlib import Path

S_NOP, S_WAIT_XCNT, S_SET_VGPR_MSB = 0xBF800000, 0xBFC50000, 0xBF860000
SLOT = (S_NOP | 7, S_NOP | 7)
PATCH = (S_WAIT_XCNT, S_SET_VGPR_MSB)
EM_AMDGPU, GFX1250, SHT_PROGBITS, SHF_EXECINSTR = 224, 0x49, 1, 4


def code_sections(image):
    (table,) = struct.unpack_from("<Q", image, 40)
    entry, count = struct.unpack_from("<HH", image, 58)
    for index in range(count):
        kind, flags, _, offset, size = struct.unpack_from("<I4Q", image, table + index * entry + 4)
        if kind == SHT_PROGBITS and flags & SHF_EXECINSTR:
            yield offset, size


def main(source, output):
    image = bytearray(Path(source).read_bytes())
    if image[:4] != b"\x7fELF" or image[18:19] + image[48:49] != bytes([EM_AMDGPU, GFX1250]):
        print("not a gfx1250 code object", file=sys.stderr)
        return 3
    for offset, size in code_sections(image):
        for at in range(offset, offset + size - 7, 4):
            if struct.unpack_from("<2I", image, at) == SLOT:
                struct.pack_into("<2I", image, at, *PATCH)
    Path(output).write_bytes(image)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
