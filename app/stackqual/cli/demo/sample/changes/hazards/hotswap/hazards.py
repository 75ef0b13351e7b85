"""Instructions that generated code may only use together with a wait."""

from hotswap import isa


def switch_mode(old: isa.Mode, new: isa.Mode) -> bytes:
    """A memory access that is replayed after the switch would use the new banks: drain them."""
    if old == new:
        return b""
    return isa.words(isa.S_WAIT_XCNT, isa.S_SET_VGPR_MSB | isa.mode_change(old, new))
