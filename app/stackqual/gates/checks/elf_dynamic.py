"""The dynamic section, read as a loader reads it: by address, with no help from sections."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from elftools.elf.enums import ENUM_D_TAG

from stackqual.gates.checks.elf_image import Image, Segment, Symbol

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


class OutsideError(Exception):
    """A table leads out of what the file loads."""


class Dynamic:
    def __init__(self, image: Image, segment: Segment) -> None:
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
        load = self.image.load_at(address, size)
        if load is None or not self.image.holds(offset := load.offset + address - load.vaddr, size):
            raise OutsideError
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
        """On some machines a function's address is that of its descriptor, which is data."""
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
        """None if nothing says how many there are."""
        if (address := self.get("DT_SYMTAB")) is None:
            return []
        entry = 24 if self.image.bits == 64 else 16
        sections = (s for s in self.image.sections if (s.type, s.addr) == ("SHT_DYNSYM", address))
        if (count := next((s.size // entry for s in sections), None) or self._hashed()) is None:
            return None
        return list(self.image.symbols_at(self.offset(address, count * entry), count * entry))

    def _hashed(self) -> int | None:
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
        """Of the entries themselves. The tables are not worth reading unless there is none."""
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
