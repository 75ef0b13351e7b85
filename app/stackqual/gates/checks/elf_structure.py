"""What makes an ELF file malformed, on any machine.

The sentences hold no offsets or indexes, so a defect reads the same before and after a rewrite.
"""

from collections.abc import Iterator
from itertools import pairwise

from elftools.elf.constants import SH_FLAGS, SHN_INDICES

from stackqual.gates.checks.elf_dynamic import Dynamic, OutsideError
from stackqual.gates.checks.elf_image import Image, Section, Segment
from stackqual.gates.checks.elf_mapping import mapping_defects
from stackqual.gates.checks.elf_relocations import relocation_defects
from stackqual.gates.checks.elf_symbols import (
    gnu_hash_defects,
    hash_defects,
    symbol_defects,
    version_defects,
)

_TABLES = (
    ("strings", Dynamic.name_defects),
    ("versions", version_defects),
    ("relocations", relocation_defects),
    ("symbols", symbol_defects),
    ("hash chains", gnu_hash_defects),
    ("hash chains", hash_defects),
)
_SYMBOL_TABLES = ("SHT_SYMTAB", "SHT_DYNSYM")
_LINKS = {
    **dict.fromkeys(("SHT_HASH", "SHT_GNU_HASH", "SHT_GNU_versym", "SHT_GROUP"), _SYMBOL_TABLES),
    **dict.fromkeys(("SHT_REL", "SHT_RELA"), (*_SYMBOL_TABLES, "SHT_NULL")),
    **dict.fromkeys(("SHT_DYNAMIC", "SHT_GNU_verdef", "SHT_GNU_verneed"), ("SHT_STRTAB",)),
}


def defects(image: Image) -> Iterator[str]:
    yield from _header(image)
    yield from image.table_defects
    for segment in image.segments:
        yield from (f"{segment.label} {defect}" for defect in _segment(image, segment))
    for low, high in pairwise(load for load in image.loads if load.memsz):
        if low.vaddr + low.memsz > high.vaddr:
            yield f"{high.label} starts before the end of the one before it"
    if image.sections:
        if image.sections[0].type != "SHT_NULL":
            yield "the section header table does not start with a null entry"
        if image.names_index and not image.string_table(image.names_index):
            yield "the section names are not in a string table"
    for section in image.sections:
        if section.type != "SHT_NULL":
            yield from (f"{image.label(section)} {defect}" for defect in _section(image, section))
    yield from _overlaps(image)
    yield from mapping_defects(image)


def _header(image: Image) -> Iterator[str]:
    header = image.header
    if header.e_version != "EV_CURRENT" or header.e_ident.EI_VERSION != "EV_CURRENT":
        yield "the ELF version is not 1"
    if header.e_ehsize != image.structs.Elf_Ehdr.sizeof():
        yield "the ELF header gives a wrong size for itself"
    if image.table_defects:
        return
    if header.e_type == "ET_REL" and not image.sections:
        yield "there are no sections"
    if header.e_type in ("ET_EXEC", "ET_DYN") and not image.loads:
        yield "there is no PT_LOAD segment"
    if header.e_entry and image.loads and not image.is_code(header.e_entry):
        yield "the entry point is not in an executable segment"


def _segment(image: Image, segment: Segment) -> Iterator[str]:
    if segment.type == "PT_NULL":
        return
    if segment.type == "PT_LOAD":
        if segment.filesz > segment.memsz:
            yield "is larger in the file than in memory"
        if segment.vaddr + segment.memsz > 1 << image.bits:
            yield "reaches past the end of the address space"
        align = segment.align or 1
        if align.bit_count() > 1 or (segment.vaddr - segment.offset) % align:
            yield "is misaligned"
    if not segment.filesz:
        return
    if not image.holds(segment.offset, segment.filesz):
        yield "reaches past the end of the file"
    elif segment.type == "PT_NOTE" and None in image.notes(segment):
        yield "holds a malformed note"
    elif segment.type == "PT_DYNAMIC":
        if not image.is_loaded(segment.vaddr, segment.offset, segment.filesz):
            yield "is not where a PT_LOAD segment puts its address"
        yield from _dynamic(Dynamic(image, segment))
    elif segment.type == "PT_INTERP":
        first, last = (image.read(segment.offset + at, 1) for at in (0, segment.filesz - 1))
        if first == b"\0" or last != b"\0":
            yield "names no interpreter"


def _dynamic(dynamic: Dynamic) -> Iterator[str]:
    if found := list(dynamic.defects()):
        yield from found
        return
    for what, check in _TABLES:
        try:
            yield from check(dynamic)
        except OutsideError:
            yield f"has {what} that reach outside the loaded segments"


def _section(image: Image, section: Section) -> Iterator[str]:
    names = image.string_table(image.names_index)
    if names and section.name >= names.size:
        yield "has its name outside the string table"
    kinds = _LINKS.get(str(section.type))
    if section.link >= len(image.sections):
        yield "links to a section that does not exist"
    elif kinds and image.sections[section.link].type not in kinds:
        yield "links to the wrong kind of section"
    if section.addralign.bit_count() > 1:
        yield "has an alignment that is not a power of two"
    if not section.has_bytes:
        return
    if not image.holds(section.offset, section.size):
        yield "reaches past the end of the file"
        return
    allocated = section.flags & SH_FLAGS.SHF_ALLOC and image.loads
    if allocated and not image.is_loaded(section.addr, section.offset, section.size):
        yield "is not where a PT_LOAD segment puts its address"
    if section.flags & SH_FLAGS.SHF_COMPRESSED:
        return
    if section.type == "SHT_STRTAB":
        if image.read(section.offset + section.size - 1, 1) != b"\0":
            yield "does not end its last string"
    elif section.type == "SHT_NOTE":
        if None in image.notes(section):
            yield "holds a malformed note"
    elif section.type in _SYMBOL_TABLES:
        yield from _symbols(image, section)
    elif section.type in ("SHT_REL", "SHT_RELA"):
        entry = image.bits // 8 * (3 if section.type == "SHT_RELA" else 2)
        if section.entsize != entry or section.size % entry:
            yield "is not a whole number of relocations"


def _symbols(image: Image, table: Section) -> Iterator[str]:
    entry = 24 if image.bits == 64 else 16
    if table.entsize != entry or table.size % entry:
        yield "is not a whole number of symbols"
    names = image.string_table(table.link)
    if names is None:
        yield "does not link to a string table"
        return
    nameless = homeless = False
    for symbol in image.symbols(table):
        nameless |= symbol.name >= max(names.size, 1)
        homeless |= len(image.sections) <= symbol.section < SHN_INDICES.SHN_LORESERVE
    if nameless:
        yield "has a symbol whose name is outside its string table"
    if homeless:
        yield "has a symbol in a section that does not exist"


def _overlaps(image: Image) -> Iterator[str]:
    header = image.header
    tables = (
        (0, image.structs.Elf_Ehdr.sizeof(), "the ELF header"),
        (header.e_phoff, len(image.segments) * header.e_phentsize, "the program header table"),
        (header.e_shoff, len(image.sections) * header.e_shentsize, "the section header table"),
    )
    parts = [table for table in tables if table[1]] + [
        (section.offset, section.size, image.label(section))
        for section in image.sections
        if section.has_bytes and image.holds(section.offset, section.size)
    ]
    end, owner = 0, ""
    for offset, size, label in sorted(parts):
        if offset < end:
            yield f"{owner} overlaps {label}"
        if offset + size > end:
            end, owner = offset + size, label
