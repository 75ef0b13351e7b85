"""Reads an AMDGPU code object and patches it in place."""

import struct
from collections import namedtuple

from hotswap.errors import FormatError, RefusalError

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")

Header = namedtuple(
    "Header",
    "ident type machine version entry phoff shoff flags size phsize phnum shsize shnum names",
)
Segment = namedtuple("Segment", "type flags offset address physical size memory align")
Section = namedtuple("Section", "name type flags address offset size link info align entry")
Kernel = namedtuple("Kernel", "name address size vgprs")

MAGIC = b"\x7fELF\x02\x01"
ET_DYN, EM_AMDGPU, GFX1250 = 3, 224, 0x49
PT_LOAD, SHT_DYNSYM = 1, 11
RSRC1, VGPR_GRANULE = 48, 16


class CodeObject:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        if not data.startswith(MAGIC):
            raise FormatError("not a little-endian ELF64 file")
        if (self.header.type, self.header.machine) != (ET_DYN, EM_AMDGPU):
            raise FormatError("not a linked AMDGPU code object")
        if self.header.flags & 0xFF != GFX1250:
            raise RefusalError("the object is not for gfx1250")

    @property
    def header(self) -> Header:
        return Header(*self._table(HEADER, 0, 1)[0])

    def segments(self) -> list[Segment]:
        return [Segment(*row) for row in self._table(SEGMENT, self.header.phoff, self.header.phnum)]

    def sections(self) -> list[Section]:
        return [Section(*row) for row in self._table(SECTION, self.header.shoff, self.header.shnum)]

    def kernels(self) -> list[Kernel]:
        """A kernel is a function NAME with a descriptor NAME.kd."""
        symbols = self._symbols()
        kernels = []
        for name, (address, size) in symbols.items():
            if f"{name}.kd" in symbols:
                granules = self.data[self.offset(symbols[f"{name}.kd"][0] + RSRC1, 1)] & 0x3F
                kernels.append(Kernel(name, address, size, (granules + 1) * VGPR_GRANULE))
        return sorted(kernels, key=lambda kernel: kernel.address)

    def code(self, kernel: Kernel) -> bytes:
        start = self.offset(kernel.address, kernel.size)
        return bytes(self.data[start : start + kernel.size])

    def patch(self, address: int, code: bytes) -> None:
        start = self.offset(address, len(code))
        self.data[start : start + len(code)] = code

    def offset(self, address: int, size: int) -> int:
        for segment in self.segments():
            within = address - segment.address
            if segment.type == PT_LOAD and 0 <= within <= segment.size - size:
                return segment.offset + within
        raise FormatError(f"no segment holds address {address:#x}")

    def _symbols(self) -> dict[str, tuple[int, int]]:
        sections = self.sections()
        symbols = {}
        for table in sections:
            if table.type == SHT_DYNSYM:
                strings = sections[table.link]
                names = self.data[strings.offset : strings.offset + strings.size]
                rows = self._table(SYMBOL, table.offset, table.size // SYMBOL.size)
                for name, _, _, _, address, size in rows:
                    symbols[names[name:].partition(b"\0")[0].decode()] = (address, size)
        return symbols

    def _table(self, row: struct.Struct, offset: int, count: int) -> list[tuple]:
        if offset + count * row.size > len(self.data):
            raise FormatError("the file is truncated")
        return list(row.iter_unpack(self.data[offset : offset + count * row.size]))
