"""Generated code, in which each instruction may need other register banks."""

from hotswap import isa
from hotswap.hazards import switch_mode


class Sequence:
    def __init__(self, entry: isa.Mode) -> None:
        self.entry = self.mode = entry
        self.code = b""

    def add(self, mode: isa.Mode, code: bytes) -> None:
        self.code += switch_mode(self.mode, mode) + code
        self.mode = mode

    def finish(self) -> bytes:
        """The code, which leaves the mode as it found it."""
        self.add(self.entry, b"")
        return self.code
