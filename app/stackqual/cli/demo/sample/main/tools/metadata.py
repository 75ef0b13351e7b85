"""The AMDGPU metadata note and the kernel descriptor, which tell a runtime how to launch."""

import struct

NT_AMDGPU_METADATA = 32
BUFFERS = ["bits", "scales", "values", "out"]


def descriptor(entry_offset: int, vgprs: int) -> bytes:
    rsrc1 = 0xC00F0000 | (vgprs - 1) // 16
    rsrc2 = 0x84  # two user SGPRs, then the workgroup's x
    properties = 0x408  # wave32; s[0:1] points at the arguments
    return struct.pack("<8xI4xq24xIIH6x", 8 * len(BUFFERS), entry_offset, rsrc1, rsrc2, properties)


def note(vgprs: dict[str, int]) -> bytes:
    body = _msgpack(
        {
            "amdhsa.kernels": [_kernel(*kernel) for kernel in vgprs.items()],
            "amdhsa.target": "amdgcn-amd-amdhsa--gfx1250",
            "amdhsa.version": [1, 2],
        }
    )
    header = struct.pack("<III8s", len(b"AMDGPU\0"), len(body), NT_AMDGPU_METADATA, b"AMDGPU")
    return header + body + bytes(-len(body) % 4)


def _kernel(name: str, vgprs: int) -> dict:
    pointer = {".address_space": "global", ".size": 8, ".value_kind": "global_buffer"}
    return {
        ".args": [{".name": arg, ".offset": 8 * n, **pointer} for n, arg in enumerate(BUFFERS)],
        ".group_segment_fixed_size": 0,
        ".kernarg_segment_align": 8,
        ".kernarg_segment_size": 8 * len(BUFFERS),
        ".max_flat_workgroup_size": 32,
        ".name": name,
        ".private_segment_fixed_size": 0,
        ".sgpr_count": 32,
        ".sgpr_spill_count": 0,
        ".symbol": f"{name}.kd",
        ".vgpr_count": vgprs,
        ".vgpr_spill_count": 0,
        ".wavefront_size": 32,
    }


def _msgpack(value: object) -> bytes:
    if isinstance(value, int):
        return struct.pack(">BI", 0xCE, value)
    if isinstance(value, str):
        return struct.pack(">BB", 0xD9, len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack(">BH", 0xDC, len(value)) + b"".join(map(_msgpack, value))
    pairs = (_msgpack(key) + _msgpack(item) for key, item in value.items())
    return struct.pack(">BH", 0xDE, len(value)) + b"".join(pairs)
