"""An ELF file that may be corrupt anywhere, read in bounded time and memory.

pyelftools parses the headers. Its section, note and symbol classes trust the sizes they are given
and are slow on long tables, so those tables are walked here.
"""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

_MOST_HEADERS = 500_000
_BLOCK = 1 << 16
_SHN_XINDEX = _PN_XNUM = 0xFFFF


class NotElfError(Exception):
    """There is no ELF header to start from. The message says why."""


class TangledError(Exception):
    """The tables claim far more than the file can hold, and walking them would not end."""


class Segment(NamedTuple):
    type: str | int
    flags: int
    offset: int
    vaddr: int
    filesz: int
    memsz: int
    align: int

    @property
    def label(self) -> str:
        access = {P_FLAGS.PF_R: "R", P_FLAGS.PF_W: "W", P_FLAGS.PF_X: "X"}
        flags = "".join(letter for bit, letter in access.items() if self.flags & bit)
        return f"a {self.type} segment ({flags or 'no access'})"


class Section(NamedTuple):
    name: int
    type: str | int
    flags: int
    addr: int
    offset: int
    size: int
    link: int
    addralign: int
    entsize: int

    @property
    def has_bytes(self) -> bool:
        return self.size > 0 and self.type not in ("SHT_NULL", "SHT_NOBITS")


class Symbol(NamedTuple):
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


class Note(NamedTuple):
    owner: bytes
    type: int
    offset: int
    size: int


class Image:
    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size
        self._budget = 16 * self.size + (1 << 20)
        if self.read(0, 4) != b"\x7fELF":
            raise NotElfError(
                "it does not start with the ELF magic" if self.size else "it is empty"
            )
        try:
            elf = ELFFile(file)
        except ELFError as error:
            raise NotElfError("its header is cut short or damaged") from error
        self.header: Any = elf.header
        self.structs: Any = elf.structs
        self.bits = elf.elfclass
        self.order = "<" if elf.little_endian else ">"
        self.table_defects: list[str] = []
        """Why `sections` or `segments` is empty although the header promises some."""
        self.sections: list[Section] = []
        self.segments: list[Segment] = []
        self.names_index: int = self.header.e_shstrndx
        self._read_tables()

    def holds(self, offset: int, size: int) -> bool:
        return offset + size <= self.size

    def spend(self, work: int) -> None:
        self._budget -= work
        if self._budget < 0:
            raise TangledError

    def read(self, offset: int, size: int) -> bytes:
        """The bytes there, or as many of them as the file has."""
        size = min(size, self.size - offset)
        self.spend(max(size, 64))
        return os.pread(self._descriptor, size, offset) if size > 0 else b""

    def entries(self, offset: int, size: int, layout: str) -> Iterator[tuple[int, ...]]:
        entry = struct.Struct(self.order + layout)
        end = min(offset + size, self.size)
        step = _BLOCK - _BLOCK % entry.size
        for at in range(offset, end, step):
            block = self.read(at, min(step, end - at))
            yield from entry.iter_unpack(block[: len(block) - len(block) % entry.size])

    @cached_property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == "PT_LOAD"]

    @property
    def has_code(self) -> bool:
        """Without section headers a file still loads; with them, they must show its code."""
        if self.sections:
            return any(s.flags & SH_FLAGS.SHF_EXECINSTR and s.has_bytes for s in self.sections)
        return any(load.flags & P_FLAGS.PF_X and load.filesz for load in self.loads)

    def load_at(self, address: int, size: int = 1) -> Segment | None:
        """The segment that fills these addresses from the file."""
        self.spend(len(self.loads))
        return next((s for s in self.loads if 0 <= address - s.vaddr <= s.filesz - size), None)

    def memory_at(self, address: int, size: int = 1) -> Segment | None:
        """The segment that has these addresses, from the file or as zeros."""
        self.spend(len(self.loads))
        return next((s for s in self.loads if 0 <= address - s.vaddr <= s.memsz - size), None)

    def is_loaded(self, address: int, offset: int, size: int) -> bool:
        """Whether the loader and a reader of the file would see the same bytes."""
        load = self.load_at(address, size)
        return load is not None and address - load.vaddr == offset - load.offset

    def is_code(self, address: int) -> bool:
        segment = self.load_at(address)
        return segment is not None and bool(segment.flags & P_FLAGS.PF_X)

    def string_table(self, index: int) -> Section | None:
        if index < len(self.sections) and self.sections[index].type == "SHT_STRTAB":
            return self.sections[index]
        return None

    def string(self, table: Section, offset: int) -> bytes:
        for limit in (128, 1024, _BLOCK):
            data = self.read(table.offset + offset, min(limit, table.size - offset))
            if b"\0" in data:
                break
        return data.partition(b"\0")[0]

    def label(self, section: Section) -> str:
        """By name, because a rewriter may renumber the sections."""
        names = self.string_table(self.names_index)
        name = self.string(names, section.name) if names else b""
        return f"section {printable(name)}" if name else "an unnamed section"

    def symbols(self, table: Section) -> Iterator[Symbol]:
        return self.symbols_at(table.offset, table.size)

    def symbols_at(self, offset: int, length: int) -> Iterator[Symbol]:
        if self.bits == 64:
            yield from map(Symbol._make, self.entries(offset, length, "IBBHQQ"))
        else:
            for name, value, size, info, other, section in self.entries(offset, length, "IIIBBH"):
                yield Symbol(name, info, other, section, value, size)

    def notes(self, area: Section | Segment) -> Iterator[Note | None]:
        """The notes there, ending with None if one of them is malformed."""
        size, align = (
            (area.size, area.addralign) if isinstance(area, Section) else (area.filesz, area.align)
        )
        align = 8 if align == 8 else 4
        at = 0
        while at < size:
            head = self.read(area.offset + at, min(256, size - at))
            if not any(head[:12]) and head:
                # Zeros are padding, or what objcopy leaves of a note that it removed.
                zeros = len(head) - len(head.lstrip(b"\0"))
                at += zeros if zeros == len(head) else zeros - zeros % 4
                continue
            if len(head) < 12:
                yield None
                return
            owner_size, data_size, kind = struct.unpack_from(self.order + "III", head)
            data = at + _round_up(12 + owner_size, align)
            if data + data_size > size:
                yield None
                return
            yield Note(head[12 : 12 + owner_size], kind, area.offset + data, data_size)
            at = data + _round_up(data_size, align)

    def _read_tables(self) -> None:
        header, segments = self.header, self.header.e_phnum
        if header.e_shoff or header.e_shnum:
            where = ("section", self.structs.Elf_Shdr, header.e_shoff, header.e_shentsize)
            # Counts too large for the file header are kept in the first section header.
            for first in self._table(*where, 1):
                self.sections = [
                    Section(*(entry[f"sh_{field}"] for field in Section._fields))
                    for entry in self._table(*where, header.e_shnum or first.sh_size)
                ]
                if self.names_index == _SHN_XINDEX:
                    self.names_index = first.sh_link
                if segments == _PN_XNUM:
                    segments = first.sh_info
        if segments:
            where = ("program", self.structs.Elf_Phdr, header.e_phoff, header.e_phentsize)
            self.segments = [
                Segment(*(entry[f"p_{field}"] for field in Segment._fields))
                for entry in self._table(*where, segments)
            ]

    def _table(self, name: str, entry: Any, offset: int, size: int, count: int) -> Iterator[Any]:
        if size != entry.sizeof():
            self.table_defects.append(f"the {name} header table has entries of the wrong size")
        elif not count:
            self.table_defects.append(f"the {name} header table has no entries")
        elif offset < self.structs.Elf_Ehdr.sizeof():
            self.table_defects.append(f"the {name} header table overlaps the ELF header")
        elif not self.holds(offset, count * size):
            self.table_defects.append(f"the {name} header table reaches past the end of the file")
        elif count > _MOST_HEADERS:
            raise TangledError
        else:
            for at in range(offset, offset + count * size, size):
                yield entry.parse(self.read(at, size))


def printable(name: bytes) -> str:
    """A name from the file, safe to show and short enough to read."""
    return repr(name[:80])[2:-1] + ("..." if len(name) > 80 else "")


def _round_up(size: int, align: int) -> int:
    return size + -size % align
