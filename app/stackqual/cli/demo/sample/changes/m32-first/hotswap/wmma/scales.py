"""Turns block-16 scales into two sets of block-32 scales."""

from hotswap import isa
from hotswap.wmma.sequence import Sequence

EVEN_BYTES, ODD_BYTES = 0x06040200, 0x07050301


def split_scales(sequence: Sequence, scale_a: int, scale_b: int, target: int) -> None:
    """Fill four registers of bank 0: A's even and odd scales, then B's."""
    for pair, bank in ((scale_a, sequence.entry.src0), (scale_b, sequence.entry.src1)):
        mode = isa.Mode(src0=bank, src1=bank)
        sources = isa.VGPR + pair + 1 | isa.VGPR + pair << 9 | isa.LITERAL << 18
        for selector in (EVEN_BYTES, ODD_BYTES):
            sequence.add(mode, isa.words(isa.V_PERM_B32 | target, sources, selector))
            target += 1
