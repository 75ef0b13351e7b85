"""Turns block-16 scales into two sets of block-32 scales."""

from hotswap import isa
from hotswap.permute import gather_bytes
from hotswap.wmma.sequence import Sequence


def split_scales(sequence: Sequence, scale_a: int, scale_b: int, target: int) -> None:
    """Fill four registers of bank 0: A's even and odd scales, then B's."""
    mode = isa.Mode()  # a WMMA reads its scales from bank 0, whatever the mode
    for pair in (scale_a, scale_b):
        for odd in (0, 1):
            sequence.add(mode, gather_bytes(target, pair, range(odd, 8, 2)))
            target += 1
