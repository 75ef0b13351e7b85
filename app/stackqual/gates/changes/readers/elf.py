"""Describes an ELF file's data and metadata without the addresses that shift when code grows."""

import io
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from elftools.elf import enums
from elftools.elf.constants import SH_FLAGS

from stackqual.gates.changes.programs import Part, PartKind
from stackqual.gates.changes.readers.kernel_settings import descriptor_fields
from stackqual.gates.changes.readers.listing import Layout, Relocation, Space, Target, with_offset
from stackqual.gates.changes.readers.statements import abbreviated, as_name, digest
from stackqual.gates.formats.elf.image import ElfImage, Section

_LARGEST_SPELT = 256 << 10
"""A larger variable or run of data is described only by its size and digest."""
_MOST_SPELT = 2 << 20
"""So is whatever follows this much data in one file."""
_MERGED_STRINGS = SH_FLAGS.SHF_MERGE | SH_FLAGS.SHF_STRINGS
_LONGEST_NAME = 4096
_NOTYPE, _FUNC, _SECTION, _FILE, _TLS = 0, 2, 3, 4, 6
_RESERVED_INDEXES = range(0xFF00, 0x10000)
_SYMBOL_TYPES = {0: b"", 1: b"object", 2: b"function", 4: b"file", 6: b"tls", 10: b"ifunc"}
_BINDINGS = {0: b"local", 1: b"global", 2: b"weak", 10: b"unique"}
_VISIBILITIES = {0: b"", 1: b"internal", 2: b"hidden", 3: b"protected"}
_RELOCATION_TYPES = {
    "EM_X86_64": enums.ENUM_RELOC_TYPE_x64,
    "EM_AARCH64": enums.ENUM_RELOC_TYPE_AARCH64,
    "EM_386": enums.ENUM_RELOC_TYPE_i386,
    "EM_AMDGPU": {
        "R_AMDGPU_ABS32_LO": 1,
        "R_AMDGPU_ABS32_HI": 2,
        "R_AMDGPU_ABS64": 3,
        "R_AMDGPU_REL64": 5,
        "R_AMDGPU_GOTPCREL32_LO": 8,
        "R_AMDGPU_GOTPCREL32_HI": 9,
        "R_AMDGPU_REL32_LO": 10,
        "R_AMDGPU_REL32_HI": 11,
        "R_AMDGPU_RELATIVE64": 13,
    },
}
_SHORT_RELOCATION = re.compile(rb"32|PC(?!64)|PLT")
_TABLES = re.compile(
    r"SHT_(?:NULL|SYMTAB|DYNSYM|STRTAB|RELA?$|HASH|GNU_HASH|GNU_ver|DYNAMIC|NOTE|GROUP)"
)
"""The sections that are described by their meaning, or that follow from other sections."""
_DERIVED = (b".llvm_addrsig", b".relro_padding")
_DIGESTED = {
    "debug info": (b".debug", b".zdebug", b".gnu_debug", b".gdb_index"),
    "unwind tables": (b".eh_frame", b".sframe", b".ARM.ex"),
}
_NAME_TAGS = ("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH")
_VALUE_TAGS = ("DT_FLAGS", "DT_FLAGS_1", "DT_PLTREL")
_TEXT = rb"[\t\n\r -~]"
_STRING = re.compile(rb"%b++(?=\0)" % _TEXT)
_STRING_OR_ZEROS = re.compile(rb"(?<!%b)(%b{4,}+)\0|(\0{16,}+)" % (_TEXT, _TEXT))


class _Symbol(NamedTuple):
    space: Space
    address: int
    name: bytes
    size: int
    type: int
    section: int


class ElfParts(Layout):
    """An ELF file. Its constructor and methods raise what ``ElfImage`` raises."""

    def __init__(self, content: bytes) -> None:
        self.image = image = ElfImage(io.BytesIO(content))
        self._file = content
        self.relocatable = image.header.e_type == "ET_REL"
        self.sections = image.sections or _sections_of_segments(image)
        self._strings = cache(self._string_table)
        self.names = [self._string(image.names_index, s.name) for s in image.sections] or [
            b"PT_LOAD#%d" % n for n, s in enumerate(image.segments) if s.type == "PT_LOAD"
        ]
        self._code: dict[bytes, list[int]] = defaultdict(list)
        for index, section in enumerate(self.sections):
            if section.flags & SH_FLAGS.SHF_EXECINSTR and section.size:
                self._code[self.names[index]].append(index)
        self._loaded = sorted(
            (section.addr, index)
            for index, section in enumerate(self.sections)
            if section.flags & SH_FLAGS.SHF_ALLOC and section.size and not _is_thread_zeros(section)
        )
        self._symbol_lines: set[bytes] = set()
        self._tables = {
            index: list(self._read_symbols(index))
            for index, section in enumerate(self.sections)
            if section.type in ("SHT_SYMTAB", "SHT_DYNSYM")
        }
        self._starts = self._symbols_by_start()
        self._symbols = sorted(self._starts.values())
        self._relocations = self._read_relocations()
        self._spelt = 0
        self._jump_tables: list[tuple[Space, int, int]] = []
        """The start and end of each jump table that is shown with its function, in order."""

    @property
    def has_code(self) -> bool:
        return bool(self._code)

    def space(self, section: bytes, occurrence: int) -> Space | None:
        if not self.relocatable:
            return 0
        indexes = self._code.get(section, ())
        return indexes[occurrence] if occurrence < len(indexes) else None

    def relocations(self, space: Space) -> list[Relocation]:
        return self._relocations.get(space, [])

    def function(self, space: Space, address: int) -> tuple[bytes, int] | None:
        symbol = self._starts.get((space, address))
        return (symbol.name, symbol.size) if symbol else None

    def jump_table(
        self, start: Target, following: int | None, is_code: Callable[[Target], object]
    ) -> list[Target]:
        space, address = start.space, start.address
        index = self._section_at(space, address) if space >= 0 else None
        if index is None or self.image.header.e_machine != "EM_X86_64":
            return []
        section, offset = self.sections[index], address - self._start(index)
        if not self.names[index].startswith(b".rodata") or self._symbol_name(space, address):
            return []
        end = min(address - offset + section.size, following or 1 << 64)
        if self.relocatable:
            found = self._relocated_entries(space, address, end)
        else:
            distances = self.image.entries(section.offset + offset, end - address, "i")
            found = ((4, Target(space, address + distance, b"")) for (distance,) in distances)
        entries = list(takewhile(lambda entry: is_code(entry[1]), found))
        if entries:
            self._jump_tables.append((space, address, address + sum(size for size, _ in entries)))
        return [target for _, target in entries]

    def data_name(self, target: Target, following: int | None) -> bytes:
        space, address = target.space, target.address
        if space < 0:
            return target.printed
        if named := self._symbol_name(space, address):
            return named
        if (index := self._section_at(space, address)) is None:
            return target.printed
        section, name = self.sections[index], self.names[index]
        pointers = self._relocations_in(space, address, address + 1)
        if pointers and name.startswith(b".got"):
            return self._pointer(pointers[0]) + b"@GOT"
        offset = address - self._start(index)
        changing = section.flags & (SH_FLAGS.SHF_WRITE | SH_FLAGS.SHF_EXECINSTR)
        if changing or not section.has_bytes or not 0 <= offset < section.size:
            return b"%b+%#x" % (name, offset)
        return self._constant(index, offset, None if following is None else following - address)

    def parts(self) -> list[Part]:
        digested: dict[str, list[bytes]] = defaultdict(list)
        parts: list[Part] = []
        for index, (section, name) in enumerate(zip(self.sections, self.names, strict=True)):
            if _TABLES.match(str(section.type)) or name in _DERIVED:
                continue
            if group := next((g for g, starts in _DIGESTED.items() if name.startswith(starts)), ""):
                digested[group].append(b"%b %b" % (name, _summary(self._content(section))))
            elif not section.flags & SH_FLAGS.SHF_EXECINSTR:
                parts += self._data_parts(index)
        described: dict[str, Iterable[bytes]] = {
            "header": self._header(),
            "sections": self._section_table(),
            "symbols": sorted(self._symbol_lines),
            "dynamic section": self._dynamic_section(),
            "notes": self._notes(),
            **digested,
        }
        parts += [_part(name.encode(), "metadata", lines) for name, lines in described.items()]
        return [part for part in parts if part.body]

    def code_digests(self) -> list[Part]:
        """Stand in for the functions if they cannot be disassembled."""
        return [
            _part(name, "data", [_summary(self._content(self.sections[index]))])
            for name, indexes in self._code.items()
            for index in indexes
        ]

    def function_sizes(self) -> dict[str, int]:
        """The size of each function. Without a stated size, it reaches to the next symbol."""
        sizes = {}
        for symbol, after in zip(self._symbols, [*self._symbols[1:], None], strict=False):
            section = self.sections[symbol.section]
            if section.flags & SH_FLAGS.SHF_EXECINSTR:
                end = after.address if after and after.section == symbol.section else section.size
                sizes[as_name(symbol.name)] = symbol.size or end - symbol.address
        for table in self._tables.values():
            sizes |= {as_name(s.name): s.size for s in table if s.type == _FUNC and s.size}
        return sizes

    def _string_table(self, index: int) -> bytes:
        table = self.image.string_table(index)
        return self._content(table).replace(b"\n", b" ") if table else b""

    def _string(self, table: int, offset: int) -> bytes:
        strings = self._strings(table)
        end = strings.find(b"\0", offset, offset + _LONGEST_NAME)
        name = strings[offset : end if end >= 0 else offset + _LONGEST_NAME]
        self.image.spend(len(name))
        return name

    def _content(self, section: Section) -> bytes:
        return self.image.read(section.offset, section.size) if section.has_bytes else b""

    def _start_of(self, section: Section, offset: int) -> bytes:
        """The first bytes of whatever is at this offset in the section."""
        at = section.offset + offset
        return self._file[at : at + max(0, min(section.size - offset, 1024))]

    def _start(self, index: int) -> int:
        return 0 if self.relocatable else self.sections[index].addr

    def _section_at(self, space: Space, address: int) -> int | None:
        if self.relocatable:
            return space if space < len(self.sections) else None
        at = bisect_right(self._loaded, (address, len(self.sections))) - 1
        return self._loaded[at][1] if at >= 0 else None

    def _read_symbols(self, index: int) -> Iterator[_Symbol]:
        table = self.sections[index]
        for entry in self.image.symbols(table):
            name, kind = self._string(table.link, entry.name), entry.info & 15
            section = entry.section
            if section in _RESERVED_INDEXES or section >= len(self.sections):
                section = 0
            if kind == _SECTION:
                name = self.names[section]
            elif name and not name.startswith((b".L", b"$")):
                words = [
                    name,
                    _BINDINGS.get(entry.info >> 4, b"binding %d" % (entry.info >> 4)),
                    _SYMBOL_TYPES.get(kind, b"type %d" % kind),
                    _VISIBILITIES.get(entry.other, b"other %#x" % entry.other),
                    b"dynamic" * (table.type == "SHT_DYNSYM"),
                    b"undefined" * (not entry.section),
                ]
                if entry.section and not section and kind != _FILE:  # It is absolute or common.
                    words.append(b"value %#x size %d" % (entry.value, entry.size))
                self._symbol_lines.add(b" ".join(filter(None, words)))
            space = section if self.relocatable else 0
            yield _Symbol(space, entry.value, name, entry.size, kind, section)

    def _symbols_by_start(self) -> dict[tuple[Space, int], _Symbol]:
        """One symbol for each address. Any other that has the same extent is noted as an alias."""
        named = {
            symbol
            for table in self._tables.values()
            for symbol in table
            if symbol.section and symbol.name and not _is_anonymous(symbol)
            # The value of a thread's variable in a linked file is not an address.
            if self.relocatable or symbol.type != _TLS
        }
        starts: dict[tuple[Space, int], _Symbol] = {}
        for symbol in sorted(named, key=lambda s: (-s.size, s.type == _NOTYPE, s.name)):
            first = starts.setdefault((symbol.space, symbol.address), symbol)
            if first.name != symbol.name and first.size == symbol.size > 0:
                self._symbol_lines.add(b"%b = %b" % (symbol.name, first.name))
        return starts

    def _read_relocations(self) -> dict[Space, list[Relocation]]:
        types = _relocation_types(self.image.header.e_machine)
        word, shift = ("Qq", 32) if self.image.bits == 64 else ("Ii", 8)
        found: dict[Space, list[Relocation]] = defaultdict(list)
        for section, space in self._relocation_sections():
            symbols = self._tables.get(section.link, [])
            layout = 2 * word[0] + word[1] * (section.type == "SHT_RELA")
            for address, info, *addend in self.image.entries(section.offset, section.size, layout):
                index, number = divmod(info, 1 << shift)
                symbol = symbols[index] if 0 < index < len(symbols) else None
                place = None
                if symbol and symbol.section and _is_anonymous(symbol):
                    place = symbol.space, symbol.address
                elif not symbol and not self.relocatable and addend:
                    place = 0, 0
                name = symbol.name if symbol else b""
                self.image.spend(len(name) // 2)
                kind = types.get(number) or b"%d" % number
                found[space].append(Relocation(address, kind, name, sum(addend), place))
        for relocations in found.values():
            relocations.sort(key=lambda relocation: relocation.address)
        return found

    def _relocation_sections(self) -> Iterator[tuple[Section, Space]]:
        for section in self.sections:
            if section.type not in ("SHT_REL", "SHT_RELA"):
                continue
            if not self.relocatable:
                if section.flags & SH_FLAGS.SHF_ALLOC:
                    yield section, 0
            elif section.info < len(self.names) and not self.names[section.info].startswith(
                (b".debug", b".eh_frame")
            ):
                yield section, section.info

    def _relocations_in(self, space: Space, start: int, end: int) -> list[Relocation]:
        found = self.relocations(space)
        return found[bisect_left(found, (start,)) : bisect_left(found, (end,))]

    def _relocated_entries(
        self, space: Space, start: int, end: int
    ) -> Iterator[tuple[int, Target]]:
        """The size and target of each entry in a table of pointers or of distances from it."""
        at = start
        for relocation in self._relocations_in(space, start, end):
            if relocation.address != at or relocation.place is None:
                return
            relative = relocation.type.endswith(b"PC32")
            address = relocation.place[1] + relocation.addend - (at - start) * relative
            yield 4 if relative else 8, Target(relocation.place[0], address, b"")
            at += 4 if relative else 8

    def _symbol_name(self, space: Space, address: int) -> bytes | None:
        at = bisect_left(self._symbols, (space, address + 1)) - 1
        if at < 0 or (symbol := self._symbols[at]).space != space:
            return None
        self.image.spend(len(symbol.name) // 8)
        if not (offset := address - symbol.address):
            return symbol.name
        return b"%b+%d" % (symbol.name, offset) if offset < symbol.size else None

    def _constant(self, index: int, offset: int, limit: int | None) -> bytes:
        """Name data that has no symbol by its content. ``limit`` is the most that it can span."""
        section = self.sections[index]
        data = self._start_of(section, offset)
        if section.flags & SH_FLAGS.SHF_STRINGS and section.entsize == 1:
            return b"<%b>" % abbreviated(_quoted(data.partition(b"\0")[0]))
        if self.relocatable and section.flags & _MERGED_STRINGS == SH_FLAGS.SHF_MERGE:
            return b"<%b>" % abbreviated(self._number(data[: section.entsize]))
        if (text := _STRING.match(data)) and (len(text[0]) > 1 or limit == 2):
            return b"<%b>" % abbreviated(_quoted(text[0]))
        return b"<%b>" % self._number(data[: min(limit or 16, 16)].rstrip(b"\0"))

    def _number(self, data: bytes) -> bytes:
        return b"0x" + ((data[::-1] if self.image.order == "<" else data).hex().encode() or b"0")

    def _pointer(self, relocation: Relocation) -> bytes:
        """What a relocation in data refers to."""
        addend = relocation.addend
        if relocation.place is None:
            return with_offset(relocation.symbol, addend)
        space, address = relocation.place[0], relocation.place[1] + addend
        if named := self._symbol_name(space, address):
            return named
        if (index := self._section_at(space, address)) is None:
            return b"%#x" % address
        section, offset = self.sections[index], address - self._start(index)
        if section.has_bytes and not section.flags & SH_FLAGS.SHF_EXECINSTR and offset >= 0:
            data = self._start_of(section, offset)
            if text := _STRING.match(data):
                return b"<%b>" % abbreviated(_quoted(text[0]))
        return b"%b%+#x" % (self.names[index], offset)

    def _data_parts(self, index: int) -> Iterator[Part]:
        """A part for each variable in a section, and one for the rest of it."""
        section, start = self.sections[index], self._start(index)
        space = index if self.relocatable else 0
        content, end = self._content(section), start + section.size
        within = slice(*(bisect_left(self._symbols, (space, at)) for at in (start, end)))
        self.image.spend(within.stop - within.start)
        symbols = [s for s in self._symbols[within] if s.section == index and s.size]

        def lines(first: int, last: int, name: bytes = b"") -> list[bytes]:
            if not section.has_bytes:
                return [b".zero %d" % (last - first)] if name else []
            data = content[first - start : last - start]
            relocations = self._relocations_in(space, first, last)
            if self.names[index] == b".got.plt":
                data = b""  # It holds only addresses, until the loader replaces them.
            elif not name and not relocations and len(data) < 64 and not any(data):
                return []  # It only aligns the next variable.
            return self._data_lines(section, data, first, relocations)

        def unnamed(first: int, last: int) -> Iterator[bytes]:
            tables = self._jump_tables
            among = slice(*(bisect_left(tables, (space, at)) for at in (first, last)))
            for _, table, after in tables[among]:
                yield from lines(first, table)
                first = after
            yield from lines(first, last)

        limits = [*(symbol.address for symbol in symbols), end]
        rest = list(unnamed(start, limits[0]))
        for symbol, limit in zip(symbols, limits[1:], strict=True):
            last = min(symbol.address + symbol.size, limit)
            placement = b".section " + self.names[index].removesuffix(b"." + symbol.name)
            if fields := self._descriptor(symbol, content[symbol.address - start : last - start]):
                yield Part(as_name(symbol.name.removesuffix(b".kd")), "metadata", fields)
            else:
                spelt = lines(symbol.address, last, symbol.name)
                yield _part(symbol.name, "data", [placement, *spelt])
            rest += unnamed(last, limit)
        merged = section.flags & SH_FLAGS.SHF_MERGE and self.relocatable
        yield _part(self.names[index], "data", sorted(rest) if merged else rest)

    def _descriptor(self, symbol: _Symbol, data: bytes) -> bytes | None:
        header = self.image.header
        is_kernel = header.e_machine == "EM_AMDGPU" and symbol.name.endswith(b".kd")
        return descriptor_fields(data, header.e_flags) if is_kernel else None

    def _data_lines(
        self, section: Section, data: bytes, start: int, relocations: list[Relocation]
    ) -> list[bytes]:
        if len(data) > _LARGEST_SPELT or self._spelt > _MOST_SPELT:
            pointers = b" ".join(map(self._pointer, relocations))
            return (
                [_summary(data) + b", pointers " + digest(pointers)]
                if pointers
                else [_summary(data)]
            )
        self._spelt += len(data)
        if section.flags & SH_FLAGS.SHF_STRINGS and section.entsize == 1 and not relocations:
            return [b".string " + _quoted(text) for text in data.split(b"\0") if text]
        lines, at = [], 0
        for relocation in relocations:
            offset = relocation.address - start
            lines += self._words(data[at:offset])
            size = 4 if _SHORT_RELOCATION.search(relocation.type) else self.image.bits // 8
            # Without an addend in its entry, a relocation adds what the data holds.
            implicit = self.image.header.e_machine in ("EM_386", "EM_ARM")
            at = max(at, offset if implicit else offset + size)
            lines.append(b".reloc %b, %b" % (relocation.type, self._pointer(relocation)))
        merged = section.flags & SH_FLAGS.SHF_MERGE and self.relocatable
        if merged and section.entsize >= 4 and not relocations:
            step = section.entsize
            return [
                b".value " + self._number(data[n : n + step]) for n in range(0, len(data), step)
            ]
        return lines + self._words(data[at:])

    def _words(self, data: bytes) -> list[bytes]:
        """Spell data as strings and short words, so that an insertion changes few lines."""
        lines = []
        pieces = _STRING_OR_ZEROS.split(data)
        for other, text, zeros in zip(
            pieces[::3], [*pieces[1::3], None], [*pieces[2::3], None], strict=True
        ):
            spare = -len(other) % 4 if zeros else 0  # These zeros complete the last word.
            if words := other + bytes(spare):
                lines.append(b".hex " + words.hex(" ", -4).replace(" ", "\n.hex ").encode())
            if text:
                lines.append(b".string " + _quoted(text))
            elif zeros:
                lines.append(b".zero %d" % (len(zeros) - spare))
        return lines

    def _header(self) -> Iterator[bytes]:
        header = self.image.header
        for field in ("EI_CLASS", "EI_DATA", "EI_OSABI", "EI_ABIVERSION"):
            yield f"{field} {header.e_ident[field]}".encode()
        yield f"type {header.e_type}\nmachine {header.e_machine}".encode()
        yield b"flags %#x" % header.e_flags
        if header.e_entry:
            yield b"entry " + self._pointer(Relocation(0, b"", b"", header.e_entry, (0, 0)))
        for segment in self.image.segments:
            yield f"{segment.label}, aligned to {segment.align}".encode()

    def _section_table(self) -> Iterator[bytes]:
        for section, name in zip(self.sections, self.names, strict=True):
            kind = str(section.type).removeprefix("SHT_")
            if kind != "NULL":
                row = f" {kind}, flags {section.flags:#x}, aligned to {section.addralign}"
                # The size of a table changes with its entries, which are shown elsewhere.
                derived = _TABLES.match(str(section.type)) or name in _DERIVED
                yield name + row.encode() + (b"" if derived else b", %d bytes" % section.size)

    def _dynamic_section(self) -> Iterator[bytes]:
        tags = _dynamic_tags()
        for section in (s for s in self.sections if s.type == "SHT_DYNAMIC"):
            layout = "QQ" if self.image.bits == 64 else "II"
            for number, value in self.image.entries(section.offset, section.size, layout):
                if not number:
                    break
                tag = tags.get(number, hex(number))
                if tag in _NAME_TAGS:
                    yield b"%b %b" % (tag.encode(), self._string(section.link, value))
                elif tag in ("DT_INIT", "DT_FINI"):
                    function = self._pointer(Relocation(0, b"", b"", value, (0, 0)))
                    yield b"%b %b" % (tag.encode(), function)
                else:
                    yield (f"{tag} {value:#x}" if tag in _VALUE_TAGS else tag).encode()
            # The strings that name no symbol are the libraries and the versions that are needed.
            symbols = {symbol.name for table in self._tables.values() for symbol in table}
            strings = set(self._strings(section.link).split(b"\0")) - symbols
            yield from (b"string " + text for text in sorted(strings) if text)
            return

    def _notes(self) -> Iterator[bytes]:
        for section in (s for s in self.sections if s.type == "SHT_NOTE"):
            for note in self.image.notes(section):
                if note is None:
                    yield b"a malformed note, " + _summary(self._content(section))
                    continue
                owner, data = note.owner.rstrip(b"\0"), self.image.read(note.offset, note.size)
                if (owner, note.type) != (b"AMDGPU", 32):  # That one is decoded for each kernel.
                    value = data.hex().encode() if len(data) <= 64 else _summary(data)
                    yield b"%b type %d: %b" % (_quoted(owner), note.type, value)


def _sections_of_segments(image: ElfImage) -> list[Section]:
    """The sections that llvm-objdump assumes in a file that has no section table."""
    return [
        Section(
            name=0,
            type="SHT_PROGBITS",
            flags=SH_FLAGS.SHF_ALLOC | (load.flags & 1) << 2 | (load.flags & 2) >> 1,
            addr=load.vaddr,
            offset=load.offset,
            size=load.filesz,
            link=0,
            info=0,
            addralign=load.align,
            entsize=0,
        )
        for load in image.loads
    ]


def _is_anonymous(symbol: _Symbol) -> bool:
    return symbol.type == _SECTION or symbol.name.startswith((b".L", b"$"))


def _is_thread_zeros(section: Section) -> bool:
    """Whether the section is ``.tbss``, whose addresses the next section uses too."""
    return bool(section.flags & SH_FLAGS.SHF_TLS) and not section.has_bytes


@cache
def _relocation_types(machine: str) -> dict[int, bytes]:
    names = _RELOCATION_TYPES.get(machine, {})
    return {number: name.encode() for name, number in names.items() if isinstance(number, int)}


@cache
def _dynamic_tags() -> dict[int, str]:
    return {number: tag for tag, number in enums.ENUM_D_TAG_COMMON.items() if type(number) is int}


def _quoted(text: bytes) -> bytes:
    return b'"%b"' % text.decode("latin-1").encode("unicode_escape").replace(b'"', b'\\"')


def _summary(data: bytes) -> bytes:
    return b"%d bytes, digest %b" % (len(data), digest(data))


def _part(name: bytes, kind: PartKind, lines: Iterable[bytes]) -> Part:
    body = b"\n".join(lines)
    return Part(as_name(name), kind, body + b"\n" if body else b"")
