"""Generated code, in which each instruction may need other register banks."""

from hotswap import isa

SET_VGPR_MSB = 0xBF860000


class Sequence:
    def __init__(self, entry: isa.Mode) -> None:
        self.entry = self.mode = entry
        self.code = b""

    def add(self, mode: isa.Mode, code: bytes) -> None:
        if mode != self.mode:
            self.code += isa.words(SET_VGPR_MSB | isa.mode_change(self.mode, mode))
        self.code += code
        self.mode = mode

    def finish(self) -> bytes:
        """The code, which leaves the mode as it found it."""
        self.add(self.entry, b"")
        return self.code
