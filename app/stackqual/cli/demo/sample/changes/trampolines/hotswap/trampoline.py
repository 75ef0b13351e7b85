"""Replaces an instruction with longer code, which goes after the kernels so that none moves."""

from hotswap import elf, isa
from hotswap.branch import branch
from hotswap.errors import RefusalError

PAGE = 0x1000
PF_X, SHF_EXECINSTR = 1, 4


def detour(image: elf.CodeObject, instruction: isa.Instruction, code: bytes) -> None:
    text = next(s for s in image.segments() if s.type == elf.PT_LOAD and s.flags & PF_X)
    start = text.address + text.size
    back = branch(start + len(code), instruction.address + instruction.size)
    _append(image, text, code + back + isa.words(isa.S_CODE_END))
    padding = isa.words(isa.S_NOP) * (instruction.size // 4 - 1)
    image.patch(instruction.address, branch(instruction.address, start) + padding)


def _append(image: elf.CodeObject, text: elf.Segment, code: bytes) -> None:
    """Grow the code into the unused addresses after it. Only file offsets change."""
    header, segments, sections = image.header, image.segments(), image.sections()
    end, size = text.offset + text.size, text.size + len(code)
    if any(text.address < other.address < text.address + size for other in segments):
        raise RefusalError("no room for a trampoline before the next segment")
    # Whole pages, because a segment's offset and address must agree within a page.
    shift = len(code) + -len(code) % PAGE
    image.data[end:end] = code.ljust(shift, b"\0")

    def moved(offset: int) -> int:
        return offset + shift if offset >= end else offset

    header = header._replace(phoff=moved(header.phoff), shoff=moved(header.shoff))
    elf.HEADER.pack_into(image.data, 0, *header)
    for n, segment in enumerate(segments):
        if segment == text:
            segment = segment._replace(size=size, memory=size)
        segment = segment._replace(offset=moved(segment.offset))
        elf.SEGMENT.pack_into(image.data, header.phoff + n * elf.SEGMENT.size, *segment)
    for n, section in enumerate(sections):
        if section.flags & SHF_EXECINSTR and section.offset + section.size == end:
            section = section._replace(size=section.size + len(code))
        section = section._replace(offset=moved(section.offset))
        elf.SECTION.pack_into(image.data, header.shoff + n * elf.SECTION.size, *section)
