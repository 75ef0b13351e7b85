"""Generated code, in which each instruction may need other register banks."""

from hotswap import isa

SWITCH = 0xBF860000


class Sequence:
    def __init__(self, entry: isa.Mode) -> None:
        self.entry = self.mode = entry
        self.code = b""

    def add(self, mode: isa.Mode, code: bytes) -> None:
        # Moves and products alternate, so the first source's bank tells them apart.
        if mode.src0 != self.mode.src0:
            self.code += isa.words(SWITCH | isa.mode_change(self.mode, mode))
            self.mode = mode
        self.code += code

    def finish(self) -> bytes:
        """The code, which leaves the mode as it found it."""
        self.add(self.entry, b"")
        return self.code
