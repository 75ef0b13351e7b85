"""Byte shuffles."""

from hotswap import isa


def gather_bytes(target: int, pair: int, indexes: range) -> bytes:
    """A v_perm_b32 that fills `target` with four of the eight bytes of a pair of registers."""
    if len(indexes) != 4 or not set(indexes) <= set(range(8)):
        raise ValueError(f"{indexes} does not name four bytes of a pair")
    sources = isa.VGPR + pair + 1 | isa.VGPR + pair << 9 | isa.LITERAL << 18
    return isa.words(isa.V_PERM_B32 | target, sources) + bytes(indexes)
