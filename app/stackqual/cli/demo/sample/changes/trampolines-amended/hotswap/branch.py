"""Relative branches."""

from hotswap import isa
from hotswap.errors import RefusalError


def branch(origin: int, target: int) -> bytes:
    """An s_branch at `origin`. It counts words from the next instruction."""
    distance = (target - origin - 4) // 4
    if not -0x8000 <= distance < 0x8000:
        raise RefusalError(f"{target:#x} is out of reach of a branch at {origin:#x}")
    return isa.words(isa.S_BRANCH | distance & 0xFFFF)
