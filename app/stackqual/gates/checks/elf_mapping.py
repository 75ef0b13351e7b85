"""What a loader needs of the segments, beyond their being well formed."""

from collections.abc import Iterator
from itertools import pairwise

from elftools.elf.constants import P_FLAGS, SH_FLAGS

from stackqual.gates.checks.elf_image import Image, Segment

_PAGE, _LARGE_PAGE = 4 << 10, 64 << 10
_LARGE_PAGES = ("EM_AARCH64", "EM_PPC64", "EM_LOONGARCH")
_READ_IN_MEMORY = ("PT_PHDR", "PT_INTERP", "PT_TLS", "PT_GNU_EH_FRAME")
_NEEDS = {
    "writable": (SH_FLAGS.SHF_WRITE, P_FLAGS.PF_W),
    "executable": (SH_FLAGS.SHF_EXECINSTR, P_FLAGS.PF_X),
}


def mapping_defects(image: Image) -> Iterator[str]:
    if not image.loads or image.header.e_type not in ("ET_EXEC", "ET_DYN"):
        return
    # A GPU's loader copies the segments, and firmware that is aligned to no page is not mapped.
    if image.header.e_machine != "EM_AMDGPU" and any(s.align >= _PAGE for s in image.loads):
        yield from _pages(image)
    for segment in image.segments:
        if segment.type in _READ_IN_MEMORY and segment.filesz:
            if not image.is_loaded(segment.vaddr, segment.offset, segment.filesz):
                yield f"{segment.label} is not where a PT_LOAD segment puts its address"
            elif segment.type == "PT_PHDR" and segment.offset != image.header.e_phoff:
                yield f"{segment.label} does not point at the program header table"
        elif segment.type == "PT_GNU_RELRO" and segment.memsz:
            yield from _read_only_after_relocation(image, segment)
    yield from _sections(image)


def _sections(image: Image) -> Iterator[str]:
    writable = 0
    for section in image.sections:
        if not section.flags & SH_FLAGS.SHF_ALLOC or section.flags & SH_FLAGS.SHF_TLS:
            continue
        writable += section.size if section.flags & SH_FLAGS.SHF_WRITE else 0
        # LIEF gives .bss a wrong address in programs that work, so only its size is held to.
        if section.has_bytes and (load := image.load_at(section.addr, section.size)):
            for access, (needs, grants) in _NEEDS.items():
                if section.flags & needs and not load.flags & grants:
                    yield f"{image.label(section)} is in a PT_LOAD segment that is not {access}"
    if writable > sum(load.memsz for load in image.loads if load.flags & P_FLAGS.PF_W):
        yield "the writable PT_LOAD segments are too small for the writable sections"


def _pages(image: Image) -> Iterator[str]:
    """Whole pages are mapped, so the later of two segments decides what their shared page is."""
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


def _read_only_after_relocation(image: Image, segment: Segment) -> Iterator[str]:
    if not image.memory_at(segment.vaddr):
        yield f"{segment.label} lies outside the loaded segments"
    start, end = (at - at % _PAGE for at in (segment.vaddr, segment.vaddr + segment.memsz))
    for section in image.sections:
        covered = max(start, section.addr) < min(end, section.addr + section.size)
        if covered and image.label(section) == "section .data":
            yield f"{segment.label} makes section .data read-only"
