"""Loads a code object as a runtime would: by its segments and kernel descriptors."""

import struct

from model import ModelError

PT_LOAD, PF_X, SHT_DYNSYM = 1, 1, 11
ENTRY_OFFSET = 16


class Program:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(b"\x7fELF\x02\x01"):
            raise ModelError("not a little-endian ELF64 file")
        self.data = data
        try:
            self.segments = self._segments()
            self.entries = dict(sorted(self._entries()))  # Names by address.
        except struct.error:
            raise ModelError("the file is truncated") from None

    def offset(self, address: int, flags: int = PF_X) -> int:
        for allowed, offset, start, size in self.segments:
            if allowed & flags == flags and start <= address < start + size:
                return offset + address - start
        raise ModelError(f"fault at address {address:#x}")

    def fetch(self, address: int) -> int:
        """The longest instruction that could start here, as one little-endian number."""
        start = self.offset(address)
        return int.from_bytes(self.data[start : start + 16], "little")

    def code(self) -> list[tuple[int, int]]:
        """Where each executable segment starts and ends."""
        return [(start, start + size) for flags, _, start, size in self.segments if flags & PF_X]

    def _segments(self) -> list[tuple[int, int, int, int]]:
        table, count = struct.unpack_from("<32xQ16xH", self.data)
        rows = [struct.unpack_from("<IIQQ8xQ", self.data, table + 56 * n) for n in range(count)]
        return [row[1:] for row in rows if row[0] == PT_LOAD]

    def _entries(self) -> list[tuple[int, str]]:
        table, count = struct.unpack_from("<40xQ12xH", self.data)
        rows = [struct.unpack_from("<4xI16xQQI", self.data, table + 64 * n) for n in range(count)]
        entries = []
        for kind, offset, size, link in rows:
            if kind != SHT_DYNSYM:
                continue
            for name, address in struct.iter_unpack("<I4xQ8x", self.data[offset : offset + size]):
                symbol = self.data[rows[link][1] + name :].partition(b"\0")[0]
                if symbol.endswith(b".kd"):
                    field = self.offset(address + ENTRY_OFFSET, flags=0)
                    entry = address + struct.unpack_from("<q", self.data, field)[0]
                    entries.append((entry, symbol[:-3].decode(errors="replace")))
        return entries
