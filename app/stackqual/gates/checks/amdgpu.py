"""What an AMDGPU code object must keep, beyond being valid ELF."""

import hashlib
from collections.abc import Collection, Iterator, Sequence

import msgpack
from elftools.elf.constants import SH_FLAGS, SHN_INDICES

from stackqual.gates.checks.elf_image import Image, Section, Segment, Symbol, printable

# NT_AMDGPU_METADATA, and the HSA and PAL metadata of code object version 2.
_METADATA = {(b"AMDGPU\0", 32), (b"AMD\0", 10), (b"AMD\0", 12)}
_LONGEST_METADATA = 32 << 20
_BLOCK = 1 << 20
_NEEDED_TO_LAUNCH = {
    *(b".name", b".args", b".kernarg_segment_size", b".kernarg_segment_align"),
    *(b".group_segment_fixed_size", b".private_segment_fixed_size", b".wavefront_size"),
    *(b".sgpr_count", b".vgpr_count", b".max_flat_workgroup_size"),
}
_DESCRIPTOR_SIZE, _ENTRY_FIELD, _ENTRY_ALIGNMENT = 64, 16, 256


def amdgpu_problems(before: Image, after: Image) -> Iterator[str]:
    """What the output lost or broke of the input. Nothing, unless the input is for AMDGPU."""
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
        yield f"no longer exported: {_some(lost)}"
    if changed := [
        name for name in had.keys() & has.keys() if _kind(had[name]) != _kind(has[name])
    ]:
        yield f"exported as another type of symbol, or with no size: {_some(changed)}"
    for what, find in (
        ("exported from outside its section", _misplaced),
        ("the kernel descriptor does not lead to aligned, executable code", _misdirected),
    ):
        if (broken := set(find(after, has))) and (broken := broken - set(find(before, had))):
            yield f"{what}: {_some(broken)}"


def _loaded(image: Image) -> set[tuple[str, int, int, bytes]]:
    """What reaches the device. Symbols are left to the exports, as sections may be renumbered."""
    found = set()
    for section in image.sections:
        if section.flags & SH_FLAGS.SHF_ALLOC and section.size and section.type != "SHT_DYNSYM":
            content, end = hashlib.sha256(), min(section.offset + section.size, image.size)
            for at in range(section.offset, end, _BLOCK) if section.has_bytes else ():
                content.update(image.read(at, min(_BLOCK, end - at)))
            found.add((image.label(section), section.flags, section.size, content.digest()))
    return found


def _metadata_problems(before: Image, after: Image) -> Iterator[str]:
    """Tools find the note through segments or through sections, so both ways must still work.

    Only its contents prove it: removing the section leaves a PT_NOTE segment full of zeros.
    """
    gone, problems = [], list[str]()
    for kind in ("PT_NOTE", "SHT_NOTE"):
        had, has = _metadata(before, kind), _metadata(after, kind)
        if had == has or not had:
            continue
        if not has:
            gone.append(kind)
        elif (old := _kernels(had)) is not None:
            problems += _kernel_problems(old, _kernels(has))
    if gone == ["PT_NOTE"] and _metadata(after, "SHT_NOTE"):
        yield "the AMDGPU metadata note is no longer in a PT_NOTE segment"
    elif gone == ["SHT_NOTE"] and _metadata(after, "PT_NOTE"):
        yield "the AMDGPU metadata note is no longer in a note section"
    elif gone:
        yield "the AMDGPU metadata note is gone"
    yield from problems


def _kernels(notes: bytes) -> dict[bytes, set[bytes]] | None:
    """The fields of each kernel, by its descriptor. None unless the notes are MessagePack maps."""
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
        yield f"the AMDGPU metadata note no longer describes {_some(lost)}"
    elif lacking := [name for name in had if (had[name] - has[name]) & _NEEDED_TO_LAUNCH]:
        yield f"the AMDGPU metadata note lacks a field that a launch needs: {_some(lacking)}"


def _metadata(image: Image, kind: str) -> bytes:
    areas: Sequence[Section | Segment] = [*image.segments, *image.sections]
    data = bytearray()
    for area in areas:
        for note in image.notes(area) if area.type == kind else ():
            if note and (note.owner, note.type) in _METADATA:
                data += image.read(note.offset, min(note.size, _LONGEST_METADATA - len(data)))
    return bytes(data)


def _exports(image: Image) -> dict[bytes, Symbol]:
    """Kernels, their descriptors and device variables: what the host looks up by name."""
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


def _kind(symbol: Symbol) -> tuple[int, bool]:
    return symbol.info & 0xF, symbol.size > 0


def _misplaced(image: Image, exports: dict[bytes, Symbol]) -> Iterator[bytes]:
    for name, symbol in exports.items():
        if symbol.section < min(len(image.sections), SHN_INDICES.SHN_LORESERVE):
            section = image.sections[symbol.section]
            start = 0 if image.header.e_type == "ET_REL" else section.addr
            if not 0 <= symbol.value - start <= section.size - symbol.size:
                yield name


def _misdirected(image: Image, exports: dict[bytes, Symbol]) -> Iterator[bytes]:
    """A descriptor holds the distance to its code, which goes stale when either one moves."""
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


def _some(names: Collection[bytes]) -> str:
    first = printable(min(names))
    return first if len(names) == 1 else f"{first} and {len(names) - 1:,} more"
