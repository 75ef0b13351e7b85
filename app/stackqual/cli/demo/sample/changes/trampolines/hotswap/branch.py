"""Relative branches."""

from hotswap import isa


def branch(origin: int, target: int) -> bytes:
    """An s_branch at `origin`. It counts words from the next instruction."""
    distance = (target - origin - 4) // 4
    return isa.words(isa.S_BRANCH | distance & 0xFFFF)
