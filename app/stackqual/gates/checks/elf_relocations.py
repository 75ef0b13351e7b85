"""Whether a loader can apply the dynamic relocations, and then call the initializers."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS
from elftools.elf.enums import ENUM_D_TAG

from stackqual.gates.checks.elf_dynamic import Dynamic, OutsideError

_RELATIVE = {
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
"""The type that adds the load address, on each machine whose relocations are checked."""
_DF_TEXTREL = 4
_ARRAYS = ("DT_PREINIT_ARRAY", "DT_INIT_ARRAY", "DT_FINI_ARRAY")


class _Relocation(NamedTuple):
    address: int
    type: int
    symbol: int = 0
    addend: int | None = None
    """None if it is what the address holds."""


def relocation_defects(dynamic: Dynamic) -> Iterator[str]:
    image = dynamic.image
    if (relative := _RELATIVE.get(image.header.e_machine)) is None:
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


def kinds_of_relocation(dynamic: Dynamic) -> set[str]:
    """Apart from those of the PLT. Removing the section leaves a table that is full of zeros."""
    if _has_android_tables(dynamic):
        return {"relative", "symbolic"}
    kinds = {"relative"} if dynamic.size("DT_RELR") else set()
    with suppress(OutsideError):
        found = (one for tag in ("DT_REL", "DT_RELA") for one in _table(dynamic, tag) if one.type)
        kinds.update("symbolic" if one.symbol else "relative" for one in found)
    return kinds


def _has_android_tables(dynamic: Dynamic) -> bool:
    """Those are packed in a way of their own, and are not read."""
    return any(0x6000000F <= tag <= 0x60000012 or tag == 0x6FFFE000 for tag, _ in dynamic.entries)


def _fields(dynamic: Dynamic, tag: str) -> int:
    if tag == "DT_JMPREL":
        return 3 if dynamic.get("DT_PLTREL") == ENUM_D_TAG["DT_RELA"] else 2
    return {"DT_RELA": 3, "DT_REL": 2, "DT_RELR": 1}[tag]


def _shape_defects(dynamic: Dynamic, relative: int) -> Iterator[str]:
    kinds = ENUM_D_TAG["DT_REL"], ENUM_D_TAG["DT_RELA"]
    if dynamic.size("DT_JMPREL") and dynamic.get("DT_PLTREL") not in kinds:
        yield "has a DT_JMPREL but no valid DT_PLTREL"
    for tag in ("DT_REL", "DT_RELA", "DT_RELR", "DT_JMPREL"):
        entry, size = _fields(dynamic, tag) * dynamic.image.bits // 8, dynamic.size(tag)
        if size % entry or (size and tag != "DT_JMPREL" and dynamic.get(f"{tag}ENT") != entry):
            yield f"has a {tag} that is not a whole number of relocations"
    for tag in ("DT_REL", "DT_RELA"):
        # The loader applies that many as relative, without a look at their types.
        counted = zip(range(dynamic.get(f"{tag}COUNT") or 0), _table(dynamic, tag), strict=False)
        if any(one.type != relative for _, one in counted):
            yield f"has a {tag}COUNT that counts relocations of other types"
    yield from _left_out(dynamic)


def _left_out(dynamic: Dynamic) -> Iterator[str]:
    """A table that grew or moved, while its entry in the dynamic section did not."""
    tags = ("DT_REL", "DT_RELA", "DT_JMPREL")
    spans = [(at := dynamic.get(tag) or 0, at + dynamic.size(tag)) for tag in tags]
    for section in dynamic.image.sections:
        if section.type in ("SHT_REL", "SHT_RELA") and section.addr and section.size:
            ends = section.addr, section.addr + section.size - 1
            if not all(any(start <= at < end for start, end in spans) for at in ends):
                yield f"leaves out relocations of {dynamic.image.label(section)}"


def _table(dynamic: Dynamic, tag: str) -> Iterator[_Relocation]:
    shift = 32 if dynamic.image.bits == 64 else 8
    for address, info, *addend in dynamic.table(tag, dynamic.word * _fields(dynamic, tag)):
        yield _Relocation(address, info & (1 << shift) - 1, info >> shift, *addend)


def _relocations(dynamic: Dynamic, relative: int) -> Iterator[_Relocation]:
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
