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
# `symbol` and `descriptor` are offsets in the file.
Kernel = namedtuple("Kernel", "name address size vgprs symbol descriptor")

MAGIC = b"\x7fELF\x02\x01"
ET_DYN, EM_AMDGPU, GFX1250 = 3, 224, 0x49
PT_LOAD, SHT_DYNSYM = 1, 11
DESCRIPTOR_SIZE, RSRC1, VGPR_GRANULE = 64, 48, 16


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
        header = self.header
        return [Segment(*row) for row in self._table(SEGMENT, header.phoff, header.phnum)]

    def sections(self) -> list[Section]:
        return [Section(*row) for row in self._table(SECTION, self.header.shoff, self.header.shnum)]

    def kernels(self) -> list[Kernel]:
        """A kernel is a function NAME with a descriptor NAME.kd."""
        symbols = self._symbols()
        kernels = []
        for name, (address, size, symbol) in symbols.items():
            if f"{name}.kd" in symbols:
                descriptor = self.offset(symbols[f"{name}.kd"][0], DESCRIPTOR_SIZE)
                vgprs = ((self.data[descriptor + RSRC1] & 0x3F) + 1) * VGPR_GRANULE
                kernels.append(Kernel(name, address, size, vgprs, symbol, descriptor))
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

    def _symbols(self) -> dict[str, tuple[int, int, int]]:
        """The address and size of each symbol, and where in the file its row is."""
        sections = self.sections()
        symbols = {}
        for table in sections:
            if table.type == SHT_DYNSYM:
                strings = sections[table.link]
                names = self.data[strings.offset : strings.offset + strings.size]
                rows = self._table(SYMBOL, table.offset, table.size // SYMBOL.size)
                for n, (name, _, _, _, address, size) in enumerate(rows):
                    row = table.offset + n * SYMBOL.size
                    symbols[names[name:].partition(b"\0")[0].decode()] = (address, size, row)
        return symbols

    def _table(self, row: struct.Struct, offset: int, count: int) -> list[tuple]:
        if offset + count * row.size > len(self.data):
            raise FormatError("the file is truncated")
        return list(row.iter_unpack(self.data[offset : offset + count * row.size]))
