"""Reads an ELF file that may be corrupt anywhere, in bounded time and memory.

pyelftools parses the headers. Its section, note and symbol classes trust the sizes that they are
given and are slow on long tables, so this module reads those tables itself.
"""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG

_MOST_HEADERS = 500_000
_BLOCK = 1 << 16
_SHN_XINDEX = _PN_XNUM = 0xFFFF
_NAMES = ("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH")
_SIZES = {
    "DT_STRTAB": "DT_STRSZ",
    "DT_REL": "DT_RELSZ",
    "DT_RELA": "DT_RELASZ",
    "DT_RELR": "DT_RELRSZ",
    "DT_JMPREL": "DT_PLTRELSZ",
    "DT_INIT_ARRAY": "DT_INIT_ARRAYSZ",
    "DT_FINI_ARRAY": "DT_FINI_ARRAYSZ",
    "DT_PREINIT_ARRAY": "DT_PREINIT_ARRAYSZ",
}
_SECTIONS = {
    "DT_STRTAB": ("SHT_STRTAB", "the dynamic strings"),
    "DT_SYMTAB": ("SHT_DYNSYM", "the dynamic symbols"),
    "DT_HASH": ("SHT_HASH", "the hash table"),
    "DT_GNU_HASH": ("SHT_GNU_HASH", "the hash table"),
    "DT_VERSYM": ("SHT_GNU_versym", "the symbols' versions"),
    "DT_VERNEED": ("SHT_GNU_verneed", "the needed versions"),
    "DT_VERDEF": ("SHT_GNU_verdef", "the defined versions"),
}
_DF_1_PIE = 0x08000000
_DESCRIPTORS = ("EM_PPC64", "EM_IA_64", "EM_PARISC")


class NotElfError(Exception):
    """The file has no usable ELF header. The message says why."""


class TooComplexError(Exception):
    """The tables claim far more than the file can contain, so reading them might never end."""


class OutsideSegmentsError(Exception):
    """A table points outside the loaded segments."""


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
    info: int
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


class ElfImage:
    """An ELF file's headers, and bounded access to the rest of it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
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

    def contains(self, offset: int, size: int) -> bool:
        return offset + size <= self.size

    def spend(self, work: int) -> None:
        """Charge work to a budget that grows with the file's size, and raise once it runs out."""
        self._budget -= work
        if self._budget < 0:
            raise TooComplexError

    def read(self, offset: int, size: int) -> bytes:
        """Read ``size`` bytes at the offset, or as many of them as the file has."""
        size = min(size, self.size - offset)
        self.spend(max(size, 64))
        if size <= 0:
            return b""
        self._file.seek(offset)
        return self._file.read(size)

    def entries(self, offset: int, size: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Unpack a table whose entries have this ``struct`` layout."""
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
        """Whether the file has code, judged by its sections, or by its segments if it has none."""
        if self.sections:
            return any(s.flags & SH_FLAGS.SHF_EXECINSTR and s.has_bytes for s in self.sections)
        return any(load.flags & P_FLAGS.PF_X and load.filesz for load in self.loads)

    def load_at(self, address: int, size: int = 1) -> Segment | None:
        """The segment that loads these addresses from the file."""
        self.spend(len(self.loads))
        return next((s for s in self.loads if 0 <= address - s.vaddr <= s.filesz - size), None)

    def memory_at(self, address: int, size: int = 1) -> Segment | None:
        """The segment that contains these addresses, loaded from the file or zero-filled."""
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
        """Describe a section by its name, because a rewriter may renumber the sections."""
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
        """Yield the notes in a section or segment, and then None if one is malformed."""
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
            # Counts too large for the file header are stored in the first section header.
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
        elif not self.contains(offset, count * size):
            self.table_defects.append(f"the {name} header table reaches past the end of the file")
        elif count > _MOST_HEADERS:
            raise TooComplexError
        else:
            for at in range(offset, offset + count * size, size):
                yield entry.parse(self.read(at, size))


class DynamicSection:
    """The dynamic section, read as a loader reads it: by address, and not by section header."""

    def __init__(self, image: ElfImage, segment: Segment) -> None:
        self.image = image
        self.word = "Q" if image.bits == 64 else "I"
        self.entries: list[tuple[int, ...]] = []
        self.ends = False
        for entry in image.entries(segment.offset, segment.filesz, 2 * self.word):
            if entry[0] == 0:
                self.ends = True
                break
            self.entries.append(entry)
        self._last = {tag: value for tag, value in self.entries}  # noqa: C416

    def get(self, tag: str) -> int | None:
        return self._last.get(ENUM_D_TAG[tag])

    def all(self, tag: str) -> list[int]:
        return [value for found, value in self.entries if found == ENUM_D_TAG[tag]]

    def size(self, table: str) -> int:
        return 0 if self.get(table) is None else self.get(_SIZES[table]) or 0

    def offset(self, address: int, size: int) -> int:
        """The file offset of a loaded address."""
        load = self.image.load_at(address, size)
        if load is None or not self.image.contains(
            offset := load.offset + address - load.vaddr, size
        ):
            raise OutsideSegmentsError
        return offset

    def record(self, address: int, layout: str) -> tuple[Any, ...]:
        entry = struct.Struct(self.image.order + layout)
        return entry.unpack(self.image.read(self.offset(address, entry.size), entry.size))

    def words(self, address: int, count: int, code: str) -> tuple[int, ...]:
        self.offset(address, count * struct.calcsize(code) if count else 0)
        return self.record(address, f"{count}{code}")

    def table(self, tag: str, layout: str) -> Iterator[tuple[int, ...]]:
        if size := self.size(tag):
            yield from self.image.entries(self.offset(self.get(tag) or 0, size), size, layout)

    def is_function(self, address: int) -> bool:
        """Whether the address may be a function's.

        On some machines a function's address is that of its descriptor, which is data.
        """
        if self.image.header.e_machine in _DESCRIPTORS:
            return self.image.load_at(address) is not None
        return self.image.is_code(address)

    @cached_property
    def strings(self) -> bytes:
        size = self.size("DT_STRTAB")
        return self.image.read(self.offset(self.get("DT_STRTAB") or 0, size), size) if size else b""

    def string(self, offset: int) -> bytes:
        name = self.strings[offset : max(self.strings.find(b"\0", offset), 0)]
        self.image.spend(len(name))
        return name

    @cached_property
    def symbols(self) -> list[Symbol] | None:
        """The dynamic symbols, or None if the file does not say how many there are."""
        if (address := self.get("DT_SYMTAB")) is None:
            return []
        entry = 24 if self.image.bits == 64 else 16
        sections = (s for s in self.image.sections if (s.type, s.addr) == ("SHT_DYNSYM", address))
        if (
            count := next((s.size // entry for s in sections), None)
            or self._count_from_hash_table()
        ) is None:
            return None
        return list(self.image.symbols_at(self.offset(address, count * entry), count * entry))

    def _count_from_hash_table(self) -> int | None:
        if (at := self.get("DT_GNU_HASH")) is None:
            at = self.get("DT_HASH")
            return None if at is None else int(self.record(at, 2 * self.hash_word)[1])
        count, first, filters, _ = self.record(at, "4I")
        at += 16 + filters * self.image.bits // 8
        if (last := max(self.words(at, count, "I"), default=0)) < max(first, 1):
            return None
        while not self.record(at + 4 * (count + last - first), "I")[0] & 1:
            last += 1
        return last + 1

    @property
    def hash_word(self) -> str:
        return self.word if self.image.header.e_machine in ("EM_S390", "EM_ALPHA") else "I"

    def defects(self) -> Iterator[str]:
        """Yield the defects of the entries themselves. Read the tables only if there are none."""
        if not self.ends:
            yield "does not end with DT_NULL"
        elif not self.entries:
            yield "is empty"
        for tag in dict.fromkeys((*_SECTIONS, *_SIZES, "DT_PLTGOT")):
            size = self.get(_SIZES[tag]) if tag in _SIZES else 1
            if (address := self.get(tag)) is None:
                if size and tag in _SIZES:
                    yield f"has a {_SIZES[tag]} but no {tag}"
            elif size is None:
                yield f"has a {tag} but no {_SIZES[tag]}"
            elif size and not self._is_inside(tag, address, size):
                yield f"has a {tag} that points outside the loaded segments"
            elif tag in _SECTIONS and self.image.sections:
                kind, what = _SECTIONS[tag]
                if not any((s.type, s.addr) == (kind, address) for s in self.image.sections):
                    yield f"has a {tag} that does not point at {what}"
        for tag in ("DT_INIT", "DT_FINI"):
            if (address := self.get(tag)) and not self.is_function(address):
                yield f"has a {tag} that does not point at code"

    def _is_inside(self, tag: str, address: int, size: int) -> bool:
        find = self.image.memory_at if tag == "DT_PLTGOT" else self.image.load_at
        return find(address, size) is not None

    def name_defects(self) -> Iterator[str]:
        if self.strings[-1:].strip(b"\0"):
            yield "has a DT_STRSZ that cuts the last string short"
        is_program = (self.get("DT_FLAGS_1") or 0) & _DF_1_PIE
        is_static = is_program and all(s.type != "PT_INTERP" for s in self.image.segments)
        for tag in _NAMES:
            if is_static and tag != "DT_SONAME" and self.all(tag):
                yield f"has a {tag}, though the program has no interpreter"
            for offset in self.all(tag):
                if offset >= len(self.strings):
                    yield f"has a {tag} outside the string table"
                elif tag == "DT_NEEDED" and not self.string(offset):
                    yield f"has an empty {tag}"


def printable(name: bytes) -> str:
    """Make a name from the file safe to show and short enough to read."""
    return repr(name[:80])[2:-1] + ("..." if len(name) > 80 else "")


def _round_up(size: int, align: int) -> int:
    return size + -size % align
