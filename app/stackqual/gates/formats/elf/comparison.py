"""Checks whether a rewritten ELF file is as valid as the file that it was made from.

``structure`` checks one file by itself. This module adds the checks that need both files: the
rewrite must not lose an essential part, or anything that the AMDGPU runtime needs.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgpack
from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES

from stackqual.gates.formats.elf.image import (
    DynamicSection,
    ElfImage,
    NotElfError,
    Section,
    Segment,
    Symbol,
    TooComplexError,
    printable,
)
from stackqual.gates.formats.elf.structure import kinds_of_relocation, structure_defects

_BLOCK = 1 << 20
_MOST_PROBLEMS = 20
_FLAT = bytes.maketrans(b"\r\n", b"  ")
_PROBLEM_PARTS = re.compile(
    r"(.*?)(?:(?:: |(?<=describes) ).*?)??(?: ?and ([\d,]+) more)?", re.DOTALL
)

# NT_AMDGPU_METADATA, and the HSA and PAL metadata of code object version 2.
_METADATA = {(b"AMDGPU\0", 32), (b"AMD\0", 10), (b"AMD\0", 12)}
_LONGEST_METADATA = 32 << 20
_NEEDED_TO_LAUNCH = {
    *(b".name", b".args", b".kernarg_segment_size", b".kernarg_segment_align"),
    *(b".group_segment_fixed_size", b".private_segment_fixed_size", b".wavefront_size"),
    *(b".sgpr_count", b".vgpr_count", b".max_flat_workgroup_size"),
}
_DESCRIPTOR_SIZE, _ENTRY_FIELD, _ENTRY_ALIGNMENT = 64, 16, 256


def elf_problems(original: Path, rewritten: Path) -> list[str]:
    """List what is wrong with `rewritten`, in short sentences. This never raises.

    A defect that `original` already has is not reported, but an output that is not ELF always is.
    If `original` is not ELF, the output is judged on its structure alone.
    """
    for name, path in (("output", rewritten), ("input", original)):
        if not path.is_file():  # Opening a pipe would block forever.
            return [f"the {name} is missing or not a regular file"]
    try:
        with ExitStack() as files:
            after = ElfImage(files.enter_context(rewritten.open("rb")))
            try:
                before = ElfImage(files.enter_context(original.open("rb")))
            except NotElfError:
                before = None
            problems = list(dict.fromkeys(_problems(before, after)))
    except NotElfError as error:
        return [f"the output is not an ELF file: {error}"]
    except TooComplexError:
        return ["the ELF tables are too many or overlap too much to be checked"]
    except OSError as error:
        return [f"the input or output cannot be read ({error.strerror})"]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS:,} more"]
    return problems


def count_by_kind(problems: list[str]) -> Counter[str]:
    """Count the problems of each kind, so that an old problem cannot hide a new one."""
    found = Counter[str]()
    for problem in problems:
        parts = _PROBLEM_PARTS.fullmatch(problem)
        assert parts is not None
        found[parts[1] or "others"] += 1 + int((parts[2] or "0").replace(",", ""))
    return found


def has_code(path: Path) -> bool | None:
    """Whether an ELF file has code, or None if it is not ELF or its tables cannot be read."""
    with path.open("rb") as file:
        try:
            image = ElfImage(file)
        except (NotElfError, TooComplexError):
            return None
    return None if image.table_defects else image.has_code


def flatten_names(path: Path) -> None:
    """Replace line breaks in the file's names, which a listing would show as lines of code."""
    with path.open("r+b") as file, suppress(NotElfError, TooComplexError):
        image = ElfImage(file)
        for table in (section for section in image.sections if section.type == "SHT_STRTAB"):
            end = min(table.offset + table.size, image.size)
            for at in range(table.offset, end, _BLOCK):
                names = image.read(at, min(_BLOCK, end - at))
                if (flat := names.translate(_FLAT)) != names:
                    os.pwrite(file.fileno(), flat, at)


def _problems(before: ElfImage | None, after: ElfImage) -> Iterator[str]:
    if before is None:
        yield from structure_defects(after)
        return
    old, new = _identity(before), _identity(after)
    if old != new:  # Any further comparison of two different kinds of file would be noise.
        yield from (f"the {k} changed from {old[k]} to {new[k]}" for k in old if old[k] != new[k])
        return
    if found := Counter(structure_defects(after)):
        yield from found - Counter(structure_defects(before))
    # If a table has become unreadable, that already explains everything that seems lost.
    if not set(after.table_defects) - set(before.table_defects):
        yield from (f"{part} is gone" for part in sorted(_essentials(before) - _essentials(after)))
        yield from _amdgpu_problems(before, after)


def _identity(image: ElfImage) -> dict[str, object]:
    return {
        "ELF class": f"ELF{image.bits}",
        "byte order": "little-endian" if image.order == "<" else "big-endian",
        "machine": image.header.e_machine,
        "ELF type": image.header.e_type,
    }


def _essentials(image: ElfImage) -> set[str]:
    """The parts that a valid ELF file may lack, but that a rewrite must not remove."""
    parts = {
        f"the {segment.type} segment"
        for segment in image.segments
        if segment.type in ("PT_DYNAMIC", "PT_INTERP", "PT_TLS") and segment.memsz
    }
    if any(load.flags & P_FLAGS.PF_X and load.filesz for load in image.loads):
        parts.add("the executable PT_LOAD segment")
    for segment in (s for s in image.segments if s.type == "PT_DYNAMIC"):
        dynamic = DynamicSection(image, segment)
        parts.update(f"every {kind} relocation" for kind in kinds_of_relocation(dynamic))
        if dynamic.size("DT_INIT_ARRAY"):
            parts.add("the table of initializers")
    if image.header.e_entry:
        parts.add("the entry point")
    if image.has_code:
        parts.add("the code")
    return parts


def _amdgpu_problems(before: ElfImage, after: ElfImage) -> Iterator[str]:
    """Yield what the rewrite lost or broke, if the input is an AMDGPU code object."""
    if before.header.e_machine != "EM_AMDGPU":
        return
    old, new = before.header, after.header
    if old.e_flags != new.e_flags:
        yield f"the AMDGPU target in e_flags changed from {old.e_flags:#x} to {new.e_flags:#x}"
    if any(old.e_ident[key] != new.e_ident[key] for key in ("EI_OSABI", "EI_ABIVERSION")):
        yield "the AMDGPU ABI or code object version changed"
    if before.sections and not after.sections:
        yield "the section header table is gone, and with it the kernels' symbols"
        return
    yield from _metadata_problems(before, after)
    if not before.has_code:
        differing = _loaded(before) ^ _loaded(after)
        for label in sorted({label for label, *_ in differing}):
            yield f"the input has no code to rewrite, yet {label} changed"
    had, has = _exports(before), _exports(after)
    if lost := had.keys() - has.keys():
        yield f"no longer exported: {_some_names(lost)}"
    if changed := [
        name
        for name in had.keys() & has.keys()
        if _symbol_kind(had[name]) != _symbol_kind(has[name])
    ]:
        yield f"exported as another type of symbol, or with no size: {_some_names(changed)}"
    for what, find in (
        ("exported from outside its section", _outside_their_sections),
        ("the kernel descriptor does not lead to aligned, executable code", _broken_descriptors),
    ):
        if (broken := set(find(after, has))) and (broken := broken - set(find(before, had))):
            yield f"{what}: {_some_names(broken)}"


def _loaded(image: ElfImage) -> set[tuple[str, int, int, bytes]]:
    """The sections that are loaded onto the device, with digests of their content.

    The symbol table is left out, because it changes when sections are renumbered. The exports are
    checked separately.
    """
    found = set()
    for section in image.sections:
        if section.flags & SH_FLAGS.SHF_ALLOC and section.size and section.type != "SHT_DYNSYM":
            content, end = hashlib.sha256(), min(section.offset + section.size, image.size)
            for at in range(section.offset, end, _BLOCK) if section.has_bytes else ():
                content.update(image.read(at, min(_BLOCK, end - at)))
            found.add((image.label(section), section.flags, section.size, content.digest()))
    return found


def _metadata_problems(before: ElfImage, after: ElfImage) -> Iterator[str]:
    """Check the metadata note, which tools find either through segments or through sections.

    Both ways must still work. The note's content is compared, because removing the section leaves a
    PT_NOTE segment full of zeros.
    """
    removed, problems = [], list[str]()
    for kind in ("PT_NOTE", "SHT_NOTE"):
        had, has = _metadata(before, kind), _metadata(after, kind)
        if had == has or not had:
            continue
        if not has:
            removed.append(kind)
        elif (old := _kernels(had)) is not None:
            problems += _kernel_problems(old, _kernels(has))
    if removed == ["PT_NOTE"] and _metadata(after, "SHT_NOTE"):
        yield "the AMDGPU metadata note is no longer in a PT_NOTE segment"
    elif removed == ["SHT_NOTE"] and _metadata(after, "PT_NOTE"):
        yield "the AMDGPU metadata note is no longer in a note section"
    elif removed:
        yield "the AMDGPU metadata note is gone"
    yield from problems


def _kernels(notes: bytes) -> dict[bytes, set[bytes]] | None:
    """Each kernel's field names by descriptor, or None if the notes are not MessagePack maps."""
    unpacker = msgpack.Unpacker(raw=True, strict_map_key=False, max_buffer_size=len(notes))
    unpacker.feed(notes)
    kernels = {}
    try:
        while unpacker.tell() < len(notes):
            for kernel in unpacker.unpack().get(b"amdhsa.kernels", ()):
                if not isinstance(symbol := kernel[b".symbol"], bytes):
                    return None
                kernels[symbol] = set(kernel)
    except (msgpack.UnpackException, ValueError, TypeError, AttributeError, KeyError):
        return None
    return kernels


def _kernel_problems(
    had: dict[bytes, set[bytes]], has: dict[bytes, set[bytes]] | None
) -> Iterator[str]:
    if has is None:
        yield "the AMDGPU metadata note no longer holds a MessagePack map of kernels"
    elif lost := had.keys() - has.keys():
        yield f"the AMDGPU metadata note no longer describes {_some_names(lost)}"
    elif lacking := [name for name in had if (had[name] - has[name]) & _NEEDED_TO_LAUNCH]:
        yield f"the AMDGPU metadata note lacks a field that a launch needs: {_some_names(lacking)}"


def _metadata(image: ElfImage, kind: str) -> bytes:
    areas: Sequence[Section | Segment] = [*image.segments, *image.sections]
    data = bytearray()
    for area in areas:
        for note in image.notes(area) if area.type == kind else ():
            if note and (note.owner, note.type) in _METADATA:
                data += image.read(note.offset, min(note.size, _LONGEST_METADATA - len(data)))
    return bytes(data)


def _exports(image: ElfImage) -> dict[bytes, Symbol]:
    """The symbols that the host looks up by name: kernels, descriptors and device variables."""
    linked = image.header.e_type != "ET_REL"
    exports = {}
    for table in image.sections:
        names = image.string_table(table.link)
        if names and table.type == ("SHT_DYNSYM" if linked else "SHT_SYMTAB"):
            for symbol in image.symbols(table):
                is_global, is_hidden = symbol.info >> 4 != 0, symbol.other & 3 in (1, 2)
                if symbol.section and is_global and not (linked and is_hidden):
                    exports[image.string(names, symbol.name)] = symbol
    return exports


def _symbol_kind(symbol: Symbol) -> tuple[int, bool]:
    return symbol.info & 0xF, symbol.size > 0


def _outside_their_sections(image: ElfImage, exports: dict[bytes, Symbol]) -> Iterator[bytes]:
    for name, symbol in exports.items():
        if symbol.section < min(len(image.sections), SHN_INDICES.SHN_LORESERVE):
            section = image.sections[symbol.section]
            start = 0 if image.header.e_type == "ET_REL" else section.addr
            if not 0 <= symbol.value - start <= section.size - symbol.size:
                yield name


def _broken_descriptors(image: ElfImage, exports: dict[bytes, Symbol]) -> Iterator[bytes]:
    """Yield the kernel descriptors that do not lead to aligned, executable code.

    A descriptor stores the offset to its code, which becomes wrong when either of them moves.
    """
    for name, symbol in exports.items():
        if name.endswith(b".kd") and image.loads:
            load = image.load_at(symbol.value, _DESCRIPTOR_SIZE)
            if load is None:
                yield name
                continue
            field = image.read(load.offset + symbol.value - load.vaddr + _ENTRY_FIELD, 8)
            entry = symbol.value + int.from_bytes(field, "little", signed=True)
            if entry % _ENTRY_ALIGNMENT or not image.is_code(entry):
                yield name


def _some_names(names: Collection[bytes]) -> str:
    first = printable(min(names))
    return first if len(names) == 1 else f"{first} and {len(names) - 1:,} more"
