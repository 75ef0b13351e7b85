"""Reads and raises the registers and the scratch that a kernel asks the runtime for."""

import struct

from hotswap.elf import RSRC1, VGPR_GRANULE, CodeObject, Kernel

STRING, UINT32 = b"\xd9", b"\xce"
SCRATCH_SIZE, RSRC2, ENABLE_SCRATCH = 4, 52, 1
KEYS = (".vgpr_count", ".vgpr_spill_count", ".private_segment_fixed_size")


def used_vgprs(image: CodeObject, kernel: Kernel) -> int | None:
    """None if the kernel already has scratch, or if its metadata cannot be changed in place."""
    places = [_place(image, kernel, key) for key in KEYS]
    if None in places:
        return None
    vgprs, _, scratch = (struct.unpack_from(">I", image.data, place)[0] for place in places)
    return None if scratch else vgprs


def declare(image: CodeObject, kernel: Kernel, vgprs: int, spills: int) -> None:
    data, descriptor = image.data, kernel.descriptor
    for key, value in zip(KEYS, (vgprs, spills, 4 * spills), strict=True):
        struct.pack_into(">I", data, _place(image, kernel, key), value)
    data[descriptor + RSRC1] = data[descriptor + RSRC1] & ~0x3F | (vgprs - 1) // VGPR_GRANULE
    if spills:
        struct.pack_into("<I", data, descriptor + SCRATCH_SIZE, 4 * spills)
        data[descriptor + RSRC2] |= ENABLE_SCRATCH


def _place(image: CodeObject, kernel: Kernel, key: str) -> int | None:
    """Where the metadata has this number of the kernel. Keys are sorted, so it follows the name."""
    start, field = image.data.find(_string(".name") + _string(kernel.name)), _string(key) + UINT32
    found = image.data.find(field, start) if start >= 0 else -1
    return found + len(field) if found >= 0 else None


def _string(text: str) -> bytes:
    return STRING + bytes([len(text.encode()) & 0xFF]) + text.encode()
