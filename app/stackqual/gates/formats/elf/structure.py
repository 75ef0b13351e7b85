"""Checks that a loader can use an ELF file: its headers, segments, sections and dynamic tables.

Each defect is described by a sentence without offsets or indexes, so that it reads the same before
and after a rewrite. Do not reword these sentences: stored evidence identifies a defect by its
sentence, so a reworded defect would look new.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES
from elftools.elf.enums import ENUM_D_TAG

from stackqual.gates.formats.elf.image import (
    DynamicSection,
    ElfImage,
    OutsideSegmentsError,
    Section,
    Segment,
    Symbol,
    printable,
)

_SYMBOL_TABLES = ("SHT_SYMTAB", "SHT_DYNSYM")
_LINKS = {
    **dict.fromkeys(("SHT_HASH", "SHT_GNU_HASH", "SHT_GNU_versym", "SHT_GROUP"), _SYMBOL_TABLES),
    **dict.fromkeys(("SHT_REL", "SHT_RELA"), (*_SYMBOL_TABLES, "SHT_NULL")),
    **dict.fromkeys(("SHT_DYNAMIC", "SHT_GNU_verdef", "SHT_GNU_verneed"), ("SHT_STRTAB",)),
}
_PAGE, _LARGE_PAGE = 4 << 10, 64 << 10
_LARGE_PAGES = ("EM_AARCH64", "EM_PPC64", "EM_LOONGARCH")
_READ_IN_MEMORY = ("PT_PHDR", "PT_INTERP", "PT_TLS", "PT_GNU_EH_FRAME")
_NEEDS = {
    "writable": (SH_FLAGS.SHF_WRITE, P_FLAGS.PF_W),
    "executable": (SH_FLAGS.SHF_EXECINSTR, P_FLAGS.PF_X),
}

_STT_FUNC, _STT_GNU_IFUNC = 2, 10
_RELATIVE_TYPES = {
    "EM_386": 8,
    "EM_X86_64": 8,
    "EM_ARM": 23,
    "EM_AARCH64": 1027,
    "EM_PPC": 22,
    "EM_PPC64": 22,
    "EM_S390": 12,
    "EM_RISCV": 3,
    "EM_LOONGARCH": 3,
    "EM_AMDGPU": 13,
}
"""The type that adds the load address, for each machine whose relocations are checked."""
_DF_TEXTREL = 4
_ARRAYS = ("DT_PREINIT_ARRAY", "DT_INIT_ARRAY", "DT_FINI_ARRAY")


class _Relocation(NamedTuple):
    address: int
    type: int
    symbol: int = 0
    addend: int | None = None
    """None if the addend is stored at the address itself."""


def structure_defects(image: ElfImage) -> Iterator[str]:
    """Yield a sentence for each way in which the file is malformed."""
    yield from _header_defects(image)
    yield from image.table_defects
    for segment in image.segments:
        yield from (f"{segment.label} {defect}" for defect in _segment_defects(image, segment))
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
            yield from (
                f"{image.label(section)} {defect}" for defect in _section_defects(image, section)
            )
    yield from _overlaps(image)
    yield from _mapping_defects(image)


def kinds_of_relocation(dynamic: DynamicSection) -> set[str]:
    """Which kinds of relocation the file has, leaving out those of the PLT.

    The entries themselves are read, because removing the section leaves a table that is full of
    zeros.
    """
    if _has_android_tables(dynamic):
        return {"relative", "symbolic"}
    kinds = {"relative"} if dynamic.size("DT_RELR") else set()
    with suppress(OutsideSegmentsError):
        found = (one for tag in ("DT_REL", "DT_RELA") for one in _table(dynamic, tag) if one.type)
        kinds.update("symbolic" if one.symbol else "relative" for one in found)
    return kinds


def _header_defects(image: ElfImage) -> Iterator[str]:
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


def _segment_defects(image: ElfImage, segment: Segment) -> Iterator[str]:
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
    if not image.contains(segment.offset, segment.filesz):
        yield "reaches past the end of the file"
    elif segment.type == "PT_NOTE" and None in image.notes(segment):
        yield "holds a malformed note"
    elif segment.type == "PT_DYNAMIC":
        if not image.is_loaded(segment.vaddr, segment.offset, segment.filesz):
            yield "is not where a PT_LOAD segment puts its address"
        yield from _dynamic_defects(DynamicSection(image, segment))
    elif segment.type == "PT_INTERP":
        first, last = (image.read(segment.offset + at, 1) for at in (0, segment.filesz - 1))
        if first == b"\0" or last != b"\0":
            yield "names no interpreter"


def _section_defects(image: ElfImage, section: Section) -> Iterator[str]:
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
    if not image.contains(section.offset, section.size):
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
        yield from _symbol_table_defects(image, section)
    elif section.type in ("SHT_REL", "SHT_RELA"):
        entry = image.bits // 8 * (3 if section.type == "SHT_RELA" else 2)
        if section.entsize != entry or section.size % entry:
            yield "is not a whole number of relocations"


def _symbol_table_defects(image: ElfImage, table: Section) -> Iterator[str]:
    entry = 24 if image.bits == 64 else 16
    if table.entsize != entry or table.size % entry:
        yield "is not a whole number of symbols"
    names = image.string_table(table.link)
    if names is None:
        yield "does not link to a string table"
        return
    bad_name = bad_section = False
    for symbol in image.symbols(table):
        bad_name |= symbol.name >= max(names.size, 1)
        bad_section |= len(image.sections) <= symbol.section < SHN_INDICES.SHN_LORESERVE
    if bad_name:
        yield "has a symbol whose name is outside its string table"
    if bad_section:
        yield "has a symbol in a section that does not exist"


def _overlaps(image: ElfImage) -> Iterator[str]:
    header = image.header
    tables = (
        (0, image.structs.Elf_Ehdr.sizeof(), "the ELF header"),
        (header.e_phoff, len(image.segments) * header.e_phentsize, "the program header table"),
        (header.e_shoff, len(image.sections) * header.e_shentsize, "the section header table"),
    )
    parts = [table for table in tables if table[1]] + [
        (section.offset, section.size, image.label(section))
        for section in image.sections
        if section.has_bytes and image.contains(section.offset, section.size)
    ]
    end, owner = 0, ""
    for offset, size, label in sorted(parts):
        if offset < end:
            yield f"{owner} overlaps {label}"
        if offset + size > end:
            end, owner = offset + size, label


def _mapping_defects(image: ElfImage) -> Iterator[str]:
    """Check what a loader needs of the segments, beyond their being well formed."""
    if not image.loads or image.header.e_type not in ("ET_EXEC", "ET_DYN"):
        return
    # Pages do not matter to a GPU's loader, which copies the segments, or to firmware that is not
    # page-aligned.
    if image.header.e_machine != "EM_AMDGPU" and any(s.align >= _PAGE for s in image.loads):
        yield from _page_defects(image)
    for segment in image.segments:
        if segment.type in _READ_IN_MEMORY and segment.filesz:
            if not image.is_loaded(segment.vaddr, segment.offset, segment.filesz):
                yield f"{segment.label} is not where a PT_LOAD segment puts its address"
            elif segment.type == "PT_PHDR" and segment.offset != image.header.e_phoff:
                yield f"{segment.label} does not point at the program header table"
        elif segment.type == "PT_GNU_RELRO" and segment.memsz:
            yield from _relro_defects(image, segment)
    yield from _section_mapping_defects(image)


def _section_mapping_defects(image: ElfImage) -> Iterator[str]:
    writable = 0
    for section in image.sections:
        if not section.flags & SH_FLAGS.SHF_ALLOC or section.flags & SH_FLAGS.SHF_TLS:
            continue
        writable += section.size if section.flags & SH_FLAGS.SHF_WRITE else 0
        # LIEF gives .bss a wrong address in programs that work, so only its size is checked.
        if section.has_bytes and (load := image.load_at(section.addr, section.size)):
            for access, (needs, grants) in _NEEDS.items():
                if section.flags & needs and not load.flags & grants:
                    yield f"{image.label(section)} is in a PT_LOAD segment that is not {access}"
    if writable > sum(load.memsz for load in image.loads if load.flags & P_FLAGS.PF_W):
        yield "the writable PT_LOAD segments are too small for the writable sections"


def _page_defects(image: ElfImage) -> Iterator[str]:
    """Check how segments fall on pages.

    The loader maps whole pages, so the later of two segments decides the content and permissions of
    a page that they share.
    """
    loads = [load for load in image.loads if load.memsz]
    for load in loads:
        if load.filesz and load.align < _PAGE and (load.vaddr - load.offset) % _PAGE:
            yield f"{load.label} is misaligned"
    for low, high in pairwise(loads):
        page = _PAGE
        if image.header.e_machine in _LARGE_PAGES:
            page = max(_PAGE, min(low.align, high.align, _LARGE_PAGE))
        if not high.vaddr - high.vaddr % page < low.vaddr + low.memsz <= high.vaddr:
            continue
        moved = low.vaddr - low.offset != high.vaddr - high.offset or low.filesz < low.memsz
        if low.flags != high.flags:
            yield f"{high.label} shares a page with {low.label}, whose permissions differ"
        elif high.filesz and moved:
            yield f"{high.label} shares a page with {low.label}, and replaces its contents there"


def _relro_defects(image: ElfImage, segment: Segment) -> Iterator[str]:
    if not image.memory_at(segment.vaddr):
        yield f"{segment.label} lies outside the loaded segments"
    start, end = (at - at % _PAGE for at in (segment.vaddr, segment.vaddr + segment.memsz))
    for section in image.sections:
        covered = max(start, section.addr) < min(end, section.addr + section.size)
        if covered and image.label(section) == "section .data":
            yield f"{segment.label} makes section .data read-only"


def _dynamic_defects(dynamic: DynamicSection) -> Iterator[str]:
    """Yield the defects of the dynamic section, each worded to follow the segment's label."""
    if found := list(dynamic.defects()):
        yield from found
        return
    for what, check in (
        ("strings", DynamicSection.name_defects),
        ("versions", _version_defects),
        ("relocations", _relocation_defects),
        ("symbols", _symbol_defects),
        ("hash chains", _gnu_hash_defects),
        ("hash chains", _hash_defects),
    ):
        try:
            yield from check(dynamic)
        except OutsideSegmentsError:
            yield f"has {what} that reach outside the loaded segments"


def _symbol_defects(dynamic: DynamicSection) -> Iterator[str]:
    for symbol in dynamic.symbols or ():
        if symbol.name >= max(len(dynamic.strings), 1):
            yield "has a symbol whose name is outside the string table"
        elif (
            symbol.info & 0xF in (_STT_FUNC, _STT_GNU_IFUNC)
            and 0 < symbol.section < SHN_INDICES.SHN_LORESERVE
            and symbol.size
            and not dynamic.is_function(symbol.value)
        ):
            yield f"has a function outside the code: {printable(dynamic.string(symbol.name))}"
    if _exports(dynamic) and dynamic.get("DT_HASH") is dynamic.get("DT_GNU_HASH") is None:
        yield "has no hash table, so no symbol can be found"


def _exports(dynamic: DynamicSection) -> list[tuple[int, Symbol]]:
    numbered = enumerate(dynamic.symbols or ())
    return [(number, symbol) for number, symbol in numbered if symbol.section and symbol.info >> 4]


def _gnu_hash_defects(dynamic: DynamicSection) -> Iterator[str]:
    if (at := dynamic.get("DT_GNU_HASH")) is None:
        return
    count, first, filters, shift = dynamic.record(at, "4I")
    if filters.bit_count() != 1:
        yield "has a DT_GNU_HASH whose filter is not a power of two in size"
        return
    bits, exports = dynamic.image.bits, _exports(dynamic)
    bloom = dynamic.words(at + 16, filters, dynamic.word)
    buckets = dynamic.words(at := at + 16 + filters * bits // 8, count, "I")
    end = exports[-1][0] + 1 if exports else 0
    chain = dynamic.words(at + 4 * count, max(0, end - first), "I")
    if dynamic.symbols and any(one and not first <= one < len(dynamic.symbols) for one in buckets):
        yield "has a DT_GNU_HASH that leads outside the symbols"
    starts = [first]
    for number, entry in enumerate(chain, first):
        starts.append(number + 1 if entry & 1 else starts[-1])
    for number, symbol in exports:
        hashed = _gnu_hash(name := dynamic.string(symbol.name))
        mask = 1 << hashed % bits | 1 << (hashed >> shift) % bits
        if not (
            count
            and number >= first
            and bloom[hashed // bits % filters] & mask == mask
            and starts[number - first] <= buckets[hashed % count] <= number
            and chain[number - first] | 1 == hashed | 1
        ):
            yield f"has a symbol that DT_GNU_HASH does not find: {printable(name)}"


def _hash_defects(dynamic: DynamicSection) -> Iterator[str]:
    if (at := dynamic.get("DT_HASH")) is None:
        return
    count, length = dynamic.record(at, 2 * dynamic.hash_word)
    table = dynamic.words(at, 2 + count + length, dynamic.hash_word)
    bucket_of: dict[int, int] = {}
    for bucket, number in enumerate(table[2 : 2 + count]):
        while number:
            if number >= length or number in bucket_of:
                yield "has a DT_HASH with a chain that does not end"
                return
            bucket_of[number] = bucket
            number = table[2 + count + number]
    for number, symbol in _exports(dynamic):
        name = dynamic.string(symbol.name)
        if not count or bucket_of.get(number) != _hash(name) % count:
            yield f"has a symbol that DT_HASH does not find: {printable(name)}"


def _version_defects(dynamic: DynamicSection) -> Iterator[str]:
    """Check the version tables, which are linked lists: each entry gives the offset of the next."""
    versions: list[tuple[int, int, int]] = []
    libraries = set(map(dynamic.string, dynamic.all("DT_NEEDED")))
    needs = list(_linked_list(dynamic, dynamic.get("DT_VERNEED"), "HHIII"))
    for at, (_, _, file, first, _) in needs:
        if (library := dynamic.string(file)) not in libraries:
            yield f"needs versions of a library that no DT_NEEDED names: {printable(library)}"
        for _, (hashed, _, index, name, _) in _linked_list(dynamic, at + first, "IHHII"):
            versions.append((index, name, hashed))
    definitions = list(_linked_list(dynamic, dynamic.get("DT_VERDEF"), "HHHHIII"))
    for at, (_, _, index, _, hashed, first, _) in definitions:
        versions.append((index, dynamic.record(at + first, "I")[0], hashed))
    for tag, entries in (("DT_VERNEEDNUM", needs), ("DT_VERDEFNUM", definitions)):
        if dynamic.get(tag) not in (None, len(entries)):
            yield f"has a {tag} that is not the length of its table"
        if any(fields[0] != 1 for _, fields in entries):
            yield "has a version table of an unknown revision"
    for index, name, hashed in versions:
        # The first definition is the file's own name, which nothing looks up.
        if index != 1 and _hash(version := dynamic.string(name)) != hashed:
            yield f"has a version whose name does not match its hash: {printable(version)}"
    if (at_versions := dynamic.get("DT_VERSYM")) is None:
        if needs:
            yield "has a DT_VERNEED but no DT_VERSYM"
    elif symbols := dynamic.symbols:
        known = {0, 1, *(index & 0x7FFF for index, _, _ in versions)}
        for symbol, index in zip(
            symbols, dynamic.words(at_versions, len(symbols), "H"), strict=True
        ):
            if index & 0x7FFF not in known:
                label = printable(dynamic.string(symbol.name))
                yield f"has a symbol of an unknown version: {label}"


def _linked_list(
    dynamic: DynamicSection, at: int | None, layout: str
) -> Iterator[tuple[int, tuple[int, ...]]]:
    while at is not None:
        yield at, (fields := dynamic.record(at, layout))
        at = at + fields[-1] if fields[-1] else None


def _gnu_hash(name: bytes) -> int:
    hashed = 5381
    for byte in name:
        hashed = (hashed * 33 + byte) & 0xFFFFFFFF
    return hashed


def _hash(name: bytes) -> int:
    hashed = 0
    for byte in name:
        hashed = (hashed << 4) + byte
        hashed = (hashed ^ hashed >> 24 & 0xF0) & 0x0FFFFFFF
    return hashed


def _relocation_defects(dynamic: DynamicSection) -> Iterator[str]:
    """Check that a loader can apply the relocations, and then call the initializers."""
    image = dynamic.image
    if (relative := _RELATIVE_TYPES.get(image.header.e_machine)) is None:
        return
    if misshapen := list(_shape_defects(dynamic, relative)):
        yield from misshapen
        return
    word = image.bits // 8
    # A GPU's loader relocates its own copy before anything is protected.
    patches_code = (
        dynamic.get("DT_TEXTREL") is not None
        or (dynamic.get("DT_FLAGS") or 0) & _DF_TEXTREL
        or image.header.e_machine == "EM_AMDGPU"
    )
    calls: dict[int, int | None] = {
        (dynamic.get(tag) or 0) + number * word: target
        for tag in _ARRAYS
        for number, (target,) in enumerate(dynamic.table(tag, dynamic.word))
    }
    symbols, load, relocated = dynamic.symbols, None, set()
    for address, kind, symbol, addend in _relocations(dynamic, relative):
        if not kind:
            continue
        if not (load and 0 <= address - load.vaddr < load.memsz):
            load = image.memory_at(address)
        if load is None:
            yield "has a relocation outside the loaded segments"
        elif not (load.flags & P_FLAGS.PF_W or patches_code):
            yield "has a relocation in a segment that is not writable"
        if symbol and symbols is not None and symbol >= len(symbols):
            yield "has a relocation for a symbol that does not exist"
        if address in calls:
            relocated.add(address)
            if kind != relative or addend is not None:
                calls[address] = addend if kind == relative else None
    moves = image.header.e_type == "ET_DYN" and not _has_android_tables(dynamic)
    for address, target in calls.items():
        if target in (None, 0, (1 << image.bits) - 1):  # Old linkers mark the ends with these.
            continue
        if not dynamic.is_function(target or 0):
            yield "has an initializer or finalizer that does not point at code"
        elif moves and address not in relocated:
            yield "has an initializer or finalizer that is not relocated"


def _has_android_tables(dynamic: DynamicSection) -> bool:
    """Whether the file has Android's packed relocation tables, which this module does not read."""
    return any(0x6000000F <= tag <= 0x60000012 or tag == 0x6FFFE000 for tag, _ in dynamic.entries)


def _fields(dynamic: DynamicSection, tag: str) -> int:
    if tag == "DT_JMPREL":
        return 3 if dynamic.get("DT_PLTREL") == ENUM_D_TAG["DT_RELA"] else 2
    return {"DT_RELA": 3, "DT_REL": 2, "DT_RELR": 1}[tag]


def _shape_defects(dynamic: DynamicSection, relative: int) -> Iterator[str]:
    kinds = ENUM_D_TAG["DT_REL"], ENUM_D_TAG["DT_RELA"]
    if dynamic.size("DT_JMPREL") and dynamic.get("DT_PLTREL") not in kinds:
        yield "has a DT_JMPREL but no valid DT_PLTREL"
    for tag in ("DT_REL", "DT_RELA", "DT_RELR", "DT_JMPREL"):
        entry, size = _fields(dynamic, tag) * dynamic.image.bits // 8, dynamic.size(tag)
        if size % entry or (size and tag != "DT_JMPREL" and dynamic.get(f"{tag}ENT") != entry):
            yield f"has a {tag} that is not a whole number of relocations"
    for tag in ("DT_REL", "DT_RELA"):
        # The loader applies the first COUNT entries as relative, without checking their types.
        counted = zip(range(dynamic.get(f"{tag}COUNT") or 0), _table(dynamic, tag), strict=False)
        if any(one.type != relative for _, one in counted):
            yield f"has a {tag}COUNT that counts relocations of other types"
    yield from _omitted_relocations(dynamic)


def _omitted_relocations(dynamic: DynamicSection) -> Iterator[str]:
    """Find a relocation table that grew or moved without its dynamic entry being updated."""
    tags = ("DT_REL", "DT_RELA", "DT_JMPREL")
    spans = [(at := dynamic.get(tag) or 0, at + dynamic.size(tag)) for tag in tags]
    for section in dynamic.image.sections:
        if section.type in ("SHT_REL", "SHT_RELA") and section.addr and section.size:
            ends = section.addr, section.addr + section.size - 1
            if not all(any(start <= at < end for start, end in spans) for at in ends):
                yield f"leaves out relocations of {dynamic.image.label(section)}"


def _table(dynamic: DynamicSection, tag: str) -> Iterator[_Relocation]:
    shift = 32 if dynamic.image.bits == 64 else 8
    for address, info, *addend in dynamic.table(tag, dynamic.word * _fields(dynamic, tag)):
        yield _Relocation(address, info & (1 << shift) - 1, info >> shift, *addend)


def _relocations(dynamic: DynamicSection, relative: int) -> Iterator[_Relocation]:
    for tag in ("DT_REL", "DT_RELA", "DT_JMPREL"):
        yield from _table(dynamic, tag)
    bits, following = dynamic.image.bits, 0
    for (entry,) in dynamic.table("DT_RELR", dynamic.word):
        # An even entry is an address, and an odd one a bitmap of the words after the last.
        if entry & 1:
            steps = (step for step in range(bits - 1) if entry >> step + 1 & 1)
            yield from (_Relocation(following + step * bits // 8, relative) for step in steps)
            following += (bits - 1) * bits // 8
        else:
            yield _Relocation(entry, relative)
            following = entry + bits // 8
