"""Links kernels and data into a gfx1250 code object, laid out as ld.lld would."""

import struct

from hotswap import elf, isa
from tools import metadata
from tools.assembler import Assembled

PAGE = 0x1000
IDENT = elf.MAGIC + b"\x01\x40\x04"  # the HSA ABI, code object version 6
FLAGS = 0x500 | elf.GFX1250  # any xnack, any sramecc
PROGBITS, STRTAB, HASH, DYNAMIC, NOTE = 1, 3, 5, 6, 7
WRITE, ALLOC, EXECUTE = 1, 2, 4
PT_DYNAMIC, PT_NOTE, PF_X, PF_W, PF_R = 2, 4, 1, 2, 4
GLOBAL_OBJECT, GLOBAL_FUNCTION, PROTECTED = 0x11, 0x12, 3

# Type, flags, alignment, linked section, entry size, and the page that keeps its segment apart.
SECTIONS = {
    ".note": (NOTE, ALLOC, 4, "", 0, 0),
    ".dynsym": (elf.SHT_DYNSYM, ALLOC, 8, ".dynstr", elf.SYMBOL.size, 0),
    ".hash": (HASH, ALLOC, 4, ".dynsym", 4, 0),
    ".dynstr": (STRTAB, ALLOC, 1, "", 0, 0),
    ".rodata": (PROGBITS, ALLOC, 64, "", 0, 0),
    ".text": (PROGBITS, ALLOC | EXECUTE, 256, "", 0, 1),
    ".dynamic": (DYNAMIC, ALLOC | WRITE, 8, ".dynstr", 16, 2),
    ".shstrtab": (STRTAB, 0, 1, "", 0, 0),
}
Sections = dict[str, elf.Section]


def link(kernels: dict[str, Assembled], tables: dict[str, bytes]) -> bytes:
    names = ["", *(name for name in SECTIONS if kernels or name != ".text")]
    # Contents hold addresses, but their sizes do not depend on them: measure, then fill in.
    sections = dict.fromkeys(names, elf.Section(*[0] * 10))
    sections = _lay_out(names, _contents(kernels, tables, sections))
    contents = _contents(kernels, tables, sections)
    segments = _segments(sections)

    data = bytes(elf.HEADER.size) + b"".join(elf.SEGMENT.pack(*row) for row in segments)
    for name in names[1:]:
        data = data.ljust(sections[name].offset, b"\0") + contents[name]
    data += bytes(-len(data) % 8)
    header = elf.HEADER.pack(
        *(IDENT, elf.ET_DYN, elf.EM_AMDGPU, 1, 0, elf.HEADER.size, len(data), FLAGS),
        *(elf.HEADER.size, elf.SEGMENT.size, len(segments)),
        *(elf.SECTION.size, len(names), names.index(".shstrtab")),
    )
    table = b"".join(elf.SECTION.pack(*row) for row in sections.values())
    return header + data[len(header) :] + table


def _contents(
    kernels: dict[str, Assembled], tables: dict[str, bytes], sections: Sections
) -> dict[str, bytes]:
    text, rodata, symbols = b"", b"", []
    for name, (code, vgprs) in kernels.items():
        entry = sections[".text"].address + len(text)
        descriptor = sections[".rodata"].address + len(rodata)
        symbols.append((name, GLOBAL_FUNCTION, ".text", entry, len(code)))
        symbols.append((f"{name}.kd", GLOBAL_OBJECT, ".rodata", descriptor, 64))
        text += code + isa.words(isa.S_CODE_END) * (-len(code) % 256 // 4)
        rodata += metadata.descriptor(entry - descriptor, vgprs)
    for name, table in tables.items():
        address = sections[".rodata"].address + len(rodata)
        symbols.append((name, GLOBAL_OBJECT, ".rodata", address, len(table)))
        rodata += table

    strings, rows = b"\0", bytes(elf.SYMBOL.size)
    for name, info, section, address, size in symbols:
        index = list(sections).index(section)
        rows += elf.SYMBOL.pack(len(strings), info, PROTECTED, index, address, size)
        strings += name.encode() + b"\0"
    tags = {
        4: sections[".hash"].address,
        5: sections[".dynstr"].address,
        6: sections[".dynsym"].address,
        10: len(strings),
        11: elf.SYMBOL.size,
        0: 0,
    }
    return {
        ".note": metadata.note({name: kernel.vgprs for name, kernel in kernels.items()}),
        ".dynsym": rows,
        # One bucket, whose chain runs from the last symbol down to the first.
        ".hash": isa.words(1, len(symbols) + 1, len(symbols), 0, *range(len(symbols))),
        ".dynstr": strings,
        ".rodata": rodata,
        ".text": text,
        ".dynamic": b"".join(struct.pack("<QQ", *tag) for tag in tags.items()),
        ".shstrtab": "".join(f"{name}\0" for name in sections).encode(),
    }


def _lay_out(names: list[str], contents: dict[str, bytes]) -> Sections:
    sections = {"": elf.Section(*[0] * 10)}
    offset = elf.HEADER.size + 5 * elf.SEGMENT.size
    for name in names[1:]:
        kind, flags, align, linked, entry, page = SECTIONS[name]
        offset += -offset % align
        sections[name] = elf.Section(
            name=contents[".shstrtab"].index(f"{name}\0".encode()),
            type=kind,
            flags=flags,
            address=offset + page * PAGE if flags else 0,
            offset=offset,
            size=len(contents[name]),
            link=names.index(linked),
            info=int(kind == elf.SHT_DYNSYM),
            align=align,
            entry=entry,
        )
        offset += len(contents[name])
    return sections


def _segments(sections: Sections) -> list[elf.Segment]:
    end = sections[".rodata"].offset + sections[".rodata"].size
    segments = [elf.Segment(elf.PT_LOAD, PF_R, 0, 0, 0, end, end, PAGE)]
    for name, kind, flags, align in [
        (".text", elf.PT_LOAD, PF_R | PF_X, PAGE),
        (".dynamic", elf.PT_LOAD, PF_R | PF_W, PAGE),
        (".dynamic", PT_DYNAMIC, PF_R | PF_W, 8),
        (".note", PT_NOTE, PF_R, 4),
    ]:
        if name in sections:
            _, _, _, address, offset, size, *_ = sections[name]
            segments.append(elf.Segment(kind, flags, offset, address, address, size, size, align))
    return segments
