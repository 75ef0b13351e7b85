"""Computes how many waves of an AMDGPU kernel fit on one SIMD, with the results of LLVM 22."""

from collections.abc import Sequence
from typing import NamedTuple


class Processor(NamedTuple):
    """What a family of processors has to share among its waves."""

    generation: int
    waves: int
    """How many waves one SIMD can hold."""
    vgprs: int
    """The size of a SIMD's register file, in registers of 64 lanes."""
    granule: int
    """A wave of 64 lanes gets its VGPRs in multiples of this."""
    block: int = 4
    """The unit in which a kernel descriptor counts the VGPRs of a wave of 64 lanes."""
    lds: int = 64 << 10
    """The bytes of LDS in one compute unit."""
    has_wgp: bool = False
    """Whether compute units have two SIMDs each, and can work in pairs as a workgroup processor."""
    unified: bool = False
    """Whether the AGPRs are in the same register file as the VGPRs."""
    always_flat_scratch: bool = False
    """Whether the SGPRs for flat scratch are set aside even if the code does not use them."""


_CDNA2 = Processor(9, 8, 512, 8, block=8, unified=True)
_CDNA3 = _CDNA2._replace(always_flat_scratch=True)
_RDNA2 = Processor(10, 16, 512, 8, has_wgp=True)
# Each processor's name has the number that stands for it in the low byte of `e_flags`.
_FAMILIES = {
    Processor(6, 10, 256, 4, lds=32 << 10): "600=20 601=21 602=3a",
    Processor(7, 10, 256, 4): "700=22 701=23 702=24 703=25 704=26 705=3b",
    Processor(8, 10, 256, 4): "801=28 802=29 803=2a 805=3c 810=2b",
    Processor(9, 10, 256, 4): "900=2c 902=2d 904=2e 906=2f 908=30 909=31 90c=32 9-generic=51",
    _CDNA2: "90a=3f",
    _CDNA3: "940=40 941=4b 942=4c 9-4-generic=5f",
    _CDNA3._replace(lds=160 << 10): "950=4f",
    Processor(10, 20, 512, 4, has_wgp=True): "1010=33 1011=34 1012=35 1013=42 10-1-generic=52",
    _RDNA2: "1030=36 1031=37 1032=38 1033=39 1034=3e 1035=3d 1036=45 10-3-generic=53",
    _RDNA2._replace(generation=11): "1102=47 1103=44 1150=43 1152=55 1153=58 11-generic=54",
    Processor(11, 16, 768, 12, has_wgp=True): "1100=41 1101=46 1151=4a",
    Processor(12, 16, 768, 12, has_wgp=True): "1200=48 1201=4e 12-generic=59",
    Processor(12, 16, 512, 8, block=8, lds=320 << 10): "1250=49 1251=5a",
}
PROCESSORS: dict[str | int, Processor] = {
    key: processor
    for processor, members in _FAMILIES.items()
    for name, _, number in (member.partition("=") for member in members.split())
    for key in (f"gfx{name}", int(number, 16))
}
"""The known processors, by name and by number."""


class Launch(NamedTuple):
    """What one kernel asks of the processor."""

    lanes: int
    vgprs: int
    """The VGPRs that the descriptor reserves. A compiler reserves more than the code uses when it
    is told to limit the number of waves."""
    sgprs: int
    lds: int
    smallest_group: int
    largest_group: int
    wgp_mode: bool


def occupancy(processor: Processor, launch: Launch) -> int:
    """The number that llc prints after `; Occupancy:`."""
    scale = 64 // launch.lanes
    return min(
        _waves_by_workgroups(processor, launch),
        waves_by_registers(
            processor.generation,
            processor.vgprs * scale,
            processor.granule * scale,
            launch.sgprs,
            launch.vgprs,
        ),
    )


def waves_by_registers(generation: int, file: int, granule: int, sgprs: int, vgprs: int) -> int:
    """How many waves have room for their registers, if the SIMD could hold any number."""
    waves = max(1, file // (_divide_up(max(vgprs, 1), granule) * granule))
    if generation >= 10:  # Every wave has its own full set of SGPRs.
        return waves
    steps: Sequence[int] = (80, 88, 100) if generation >= 8 else (48, 56, 64, 72, 80)
    return min(waves, 10 - sum(sgprs > step for step in steps))


def _waves_by_workgroups(processor: Processor, launch: Launch) -> int:
    """The limit that LDS and barriers set. A workgroup's waves must all be resident together.

    Like LLVM, this starts from the smallest and the largest workgroup, and so it can miss a size
    between them that would allow more waves.
    """
    paired = processor.has_wgp and launch.wgp_mode
    units = 2 if paired else 1
    simds = 2 * units if processor.has_wgp else 4
    slots = simds * processor.waves
    room = units * processor.lds // max(launch.lds, 1)
    if not room:
        return 1

    def groups(waves: int) -> int:
        # A workgroup of one wave needs none of the 16 barriers of a compute unit.
        return min(room, slots // waves, slots if waves == 1 else 16 * units)

    fewest = _divide_up(launch.smallest_group, launch.lanes)
    most = _divide_up(launch.largest_group, launch.lanes)
    small, large = groups(fewest), groups(most)
    resident = large * most
    if resident < small * fewest:
        # As many workgroups as fit at the smallest size may grow into the slots that are left.
        resident = small * min(most, slots // small)
    return max(1, min(processor.waves, _divide_up(resident, simds)))


def _divide_up(number: int, divisor: int) -> int:
    return -(-number // divisor)
