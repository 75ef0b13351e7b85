"""The settings of an AMDGPU kernel as named fields, without those that only repeat its figures."""

import re
import struct
from collections.abc import Mapping

from stackqual.gates.changes.programs import Part
from stackqual.gates.formats.amdgpu_occupancy import PROCESSORS

_DESCRIPTOR = struct.Struct("<III4s8x20sIIIHH4s")
"""The skipped bytes hold the distance to the kernel's code, which shifts when code moves."""
_WAVE32 = 1 << 10
_FIELD = re.compile(rb"^[ -]*+\.(?:amdhsa_)?(\w++):? ++(\d{1,12}+)\n", re.MULTILINE)
_EQUAL, _ROUNDED_UP = range(1), range(17)
_REPEATS = {
    b"vgpr_count": ("vgprs", _EQUAL),
    b"agpr_count": ("agprs", _EQUAL),
    b"sgpr_count": ("sgprs", _EQUAL),
    b"vgpr_spill_count": ("vgpr_spills", _EQUAL),
    b"sgpr_spill_count": ("sgpr_spills", _EQUAL),
    b"private_segment_fixed_size": ("scratch", _EQUAL),
    b"group_segment_fixed_size": ("lds", _EQUAL),
    b"enable_private_segment": ("has_scratch", _EQUAL),
    b"system_sgpr_private_segment_wavefront_offset": ("has_scratch", _EQUAL),
    b"next_free_vgpr": ("vgprs", _ROUNDED_UP),
    b"reserved_sgprs": ("sgprs", _ROUNDED_UP),
    b"next_free_sgpr": ("sgprs", range(-6, 1)),  # It does not count VCC and the like.
    b"accum_offset": ("plain_vgprs", range(5)),
}
"""The figure that each field repeats, and by how much the field may exceed it."""
_COMPILERS_OWN = re.compile(
    rb"^\.set (?:max_)?(?:num_[vas]gpr|numbered_sgpr|private_seg_size),.*\n", re.MULTILINE
)
"""The compiler computes the figures from these symbols, and nothing else reads them."""


def descriptor_fields(descriptor: bytes, machine_flags: int) -> bytes | None:
    """Spell a kernel descriptor much as assembly does. The result is None for any other data."""
    processor = PROCESSORS.get(machine_flags & 0xFF)
    if processor is None or len(descriptor) != _DESCRIPTOR.size:
        return None
    lds, scratch, arguments, gap1, gap2, rsrc3, rsrc1, rsrc2, properties, preload, gap3 = (
        _DESCRIPTOR.unpack(descriptor)
    )
    block = processor.block * (2 if properties & _WAVE32 else 1)
    fields: dict[str, object] = {
        "group_segment_fixed_size": lds,
        "private_segment_fixed_size": scratch,
        "enable_private_segment": rsrc2 & 1,
        "kernarg_size": arguments,
        "next_free_vgpr": ((rsrc1 & 0x3F) + 1) * block,
    }
    if sgpr_blocks := rsrc1 >> 6 & 0xF:
        fields["reserved_sgprs"] = (sgpr_blocks + 1) * 8
    if processor.unified:
        fields["accum_offset"] = ((rsrc3 & 0x3F) + 1) * 4
        rsrc3 &= ~0x3F
    fields |= {
        "compute_pgm_rsrc1": hex(rsrc1 & ~0x3FF),
        "compute_pgm_rsrc2": hex(rsrc2 & ~1),
        "compute_pgm_rsrc3": hex(rsrc3),
        "kernel_code_properties": hex(properties),
        "kernarg_preload": hex(preload),
    }
    if any(reserved := gap1 + gap2 + gap3):
        fields["reserved_bytes"] = reserved.hex()
    return "".join(f".amdhsa_{name} {value}\n" for name, value in fields.items()).encode()


def drop_repeated_figures(parts: list[Part]) -> None:
    """Remove the fields that agree with their kernel's figures, since the metrics show those.

    A field that disagrees stays, such as a descriptor that reserves too few registers.
    """
    figures = {part.name: part.figures for part in parts if part.kind == "function"}
    for part in parts:
        if part.kind == "metadata":
            part.body = _without_figures(part.body, figures.get(part.name, {}))
    parts[:] = [part for part in parts if part.body or part.kind != "metadata"]


def _without_figures(body: bytes, figures: Mapping[str, float]) -> bytes:
    known = dict(figures)
    if "scratch" in known:
        known["has_scratch"] = known["scratch"] > 0
    if "vgprs" in known:
        known["plain_vgprs"] = known["vgprs"] - known.get("agprs", 0)

    def kept(field: re.Match[bytes]) -> bytes:
        figure, excess = _REPEATS.get(field[1], ("", _EQUAL))
        repeats = figure in known and int(field[2]) - int(known[figure]) in excess
        return b"" if repeats else field[0]

    return _FIELD.sub(kept, _COMPILERS_OWN.sub(b"", body))
