"""Whether a rewritten ELF file is as valid as the one it was made from."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from elftools.elf.constants import P_FLAGS

from stackqual.gates.checks.amdgpu import amdgpu_problems
from stackqual.gates.checks.elf_dynamic import Dynamic
from stackqual.gates.checks.elf_image import Image, NotElfError, TangledError
from stackqual.gates.checks.elf_relocations import kinds_of_relocation
from stackqual.gates.checks.elf_structure import defects

_MOST_PROBLEMS = 20
_BLOCK = 1 << 20
_FLAT = bytes.maketrans(b"\r\n", b"  ")
_NAMES = re.compile(r"(.*?)(?:(?:: |(?<=describes) ).*?)??(?: ?and ([\d,]+) more)?", re.DOTALL)


def elf_problems(original: Path, rewritten: Path) -> list[str]:
    """What is wrong with `rewritten`, in short sentences; empty if nothing is. It never raises.

    A defect that `original` already has is not reported, but an output that is not ELF always is.
    If `original` is not ELF, the output is judged on its structure alone.
    """
    for name, path in (("output", rewritten), ("input", original)):
        if not path.is_file():  # opening a pipe would wait for ever
            return [f"the {name} is missing or not a regular file"]
    try:
        with ExitStack() as files:
            after = Image(files.enter_context(rewritten.open("rb")))
            try:
                before = Image(files.enter_context(original.open("rb")))
            except NotElfError:
                before = None
            problems = list(dict.fromkeys(_problems(before, after)))
    except NotElfError as error:
        return [f"the output is not an ELF file: {error}"]
    except TangledError:
        return ["the ELF tables are too many or overlap too much to be checked"]
    except OSError as error:
        return [f"the input or output cannot be read ({error.strerror})"]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS:,} more"]
    return problems


def extents(problems: list[str]) -> Counter[str]:
    """How much there is of each kind of problem, so that an old one cannot hide a new one."""
    found = Counter[str]()
    for problem in problems:
        parts = _NAMES.fullmatch(problem)
        assert parts is not None
        found[parts[1] or "others"] += 1 + int((parts[2] or "0").replace(",", ""))
    return found


def has_code(path: Path) -> bool | None:
    """None unless it is an ELF file whose tables can be read."""
    with path.open("rb") as file:
        try:
            image = Image(file)
        except (NotElfError, TangledError):
            return None
    return None if image.table_defects else image.has_code


def flatten_names(path: Path) -> None:
    """Blank the line breaks in its names, which a listing would show as lines of code."""
    with path.open("r+b") as file, suppress(NotElfError, TangledError):
        image = Image(file)
        for table in (section for section in image.sections if section.type == "SHT_STRTAB"):
            end = min(table.offset + table.size, image.size)
            for at in range(table.offset, end, _BLOCK):
                names = image.read(at, min(_BLOCK, end - at))
                if (flat := names.translate(_FLAT)) != names:
                    os.pwrite(file.fileno(), flat, at)


def _problems(before: Image | None, after: Image) -> Iterator[str]:
    if before is None:
        yield from defects(after)
        return
    old, new = _identity(before), _identity(after)
    if old != new:  # comparing the rest of two different kinds of file would only be noise
        yield from (f"the {k} changed from {old[k]} to {new[k]}" for k in old if old[k] != new[k])
        return
    if found := Counter(defects(after)):
        yield from found - Counter(defects(before))
    # A table that cannot be read explains every loss, unless the input shares that defect.
    if not set(after.table_defects) - set(before.table_defects):
        yield from (f"{part} is gone" for part in sorted(_essentials(before) - _essentials(after)))
        yield from amdgpu_problems(before, after)


def _identity(image: Image) -> dict[str, object]:
    return {
        "ELF class": f"ELF{image.bits}",
        "byte order": "little-endian" if image.order == "<" else "big-endian",
        "machine": image.header.e_machine,
        "ELF type": image.header.e_type,
    }


def _essentials(image: Image) -> set[str]:
    """The parts that a file can lack and be well formed, but not lose and still work."""
    parts = {
        f"the {segment.type} segment"
        for segment in image.segments
        if segment.type in ("PT_DYNAMIC", "PT_INTERP", "PT_TLS") and segment.memsz
    }
    if any(load.flags & P_FLAGS.PF_X and load.filesz for load in image.loads):
        parts.add("the executable PT_LOAD segment")
    for segment in (s for s in image.segments if s.type == "PT_DYNAMIC"):
        dynamic = Dynamic(image, segment)
        parts.update(f"every {kind} relocation" for kind in kinds_of_relocation(dynamic))
        if dynamic.size("DT_INIT_ARRAY"):
            parts.add("the table of initializers")
    if image.header.e_entry:
        parts.add("the entry point")
    if image.has_code:
        parts.add("the code")
    return parts
