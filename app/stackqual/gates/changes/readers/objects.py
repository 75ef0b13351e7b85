"""Reads binary outputs as ``Program``s: their disassembly, their sections and their metadata."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from stackqual.core.commands import Command
from stackqual.core.errors import MachineFaultError
from stackqual.gates.changes.programs import LARGEST_OUTPUT, Language, Part, Program
from stackqual.gates.changes.readers.elf import ElfParts
from stackqual.gates.changes.readers.kernel_settings import drop_repeated_figures
from stackqual.gates.changes.readers.listing import read_listing
from stackqual.gates.changes.readers.statements import with_unique_names
from stackqual.gates.disassembler import disassemble
from stackqual.gates.files import regular_size
from stackqual.gates.formats.amdgpu import object_figures, object_metadata
from stackqual.gates.formats.assembly import ObjdumpListing
from stackqual.gates.formats.elf.image import NotElfError, TooComplexError
from stackqual.gates.task import TaskContext

_LARGEST_LISTING = 4 * LARGEST_OUTPUT
_LANGUAGES: dict[str, Language] = {
    "EM_X86_64": "x86-64",
    "EM_AARCH64": "aarch64",
    "EM_AMDGPU": "amdgpu",
}
_TOO_COMPLEX = "its tables claim more than the file holds"
# An assembler would read other files, or could make gigabytes of a few lines.
_UNSAFE_TO_ASSEMBLE = re.compile(rb"\.(?i:incbin|include|rept|irpc?|macro)\b")
_LARGEST_OBJECT_IN_BLOCKS = LARGEST_OUTPUT // 512


def read_objects(
    contents: Sequence[bytes], disassembler: Command | None, context: TaskContext
) -> list[Program]:
    """Read a batch of outputs. One that cannot be read gets a ``problem``, and nothing raises."""
    files = [_opened(content) for content in contents]
    wanted = [
        number
        for number, file in enumerate(files)
        if (file.has_code if isinstance(file, ElfParts) else disassembler)
    ]
    with _scratch(context) as batch:
        found = _listings([contents[number] for number in wanted], disassembler, batch)
        listings = dict(zip(wanted, found, strict=True))
        return [
            _program(content, file, listings.get(number))
            for number, (content, file) in enumerate(zip(contents, files, strict=True))
        ]


def add_code_sizes(texts: Sequence[tuple[bytes, Program]], context: TaskContext) -> None:
    """Assemble the texts that do not show the size of their code, and add ``code_size``."""
    wanted = [
        (text, program)
        for text, program in texts
        if program.language == "x86-64"
        and any(p.kind == "function" and "code_size" not in p.figures for p in program.parts)
        and not _UNSAFE_TO_ASSEMBLE.search(text)
    ]
    if not wanted:
        return
    with _scratch(context) as batch, suppress(MachineFaultError):
        for number, (text, _) in enumerate(wanted):
            source = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            # GNU as does not know these directives of clang, which add no code.
            source = source.replace(b"\t.addrsig", b"#")
            (batch.folder / f"{number}.s").write_bytes(source + b"\n")
        batch.run(_assembling(len(wanted), _llvm_tool("llvm-mc", batch.env["PATH"])))
        for number, (_, program) in enumerate(wanted):
            assembled = batch.folder / f"{number}.o"
            if regular_size(assembled) and isinstance(
                file := _opened(assembled.read_bytes()), ElfParts
            ):
                sizes = file.function_sizes()
                for part in program.parts:
                    if part.kind == "function" and part.name in sizes:
                        part.figures["code_size"] = sizes[part.name]


def _assembling(count: int, llvm_mc: str | None) -> Command:
    other = f'{llvm_mc} -triple=x86_64 -filetype=obj "$n.s" -o "$n.o" || ' if llvm_mc else ""
    script = (
        f'ulimit -f {_LARGEST_OBJECT_IN_BLOCKS}; n=0; while [ "$n" -lt {count} ]; do '
        f'as --64 "$n.s" -o "$n.o" || {other}rm -f "$n.o"; n=$((n + 1)); done >/dev/null 2>&1'
    )
    return ("sh", "-c", script)


@contextmanager
def _scratch(context: TaskContext) -> Iterator[TaskContext]:
    """A context for one batch, whose files and runs are gone afterwards."""
    folder = Path(mkdtemp(dir=context.folder))
    try:
        yield replace(context, folder=folder, trees={**context.trees, "tree": str(folder)}, runs=[])
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _opened(content: bytes) -> ElfParts | str:
    """The ELF file, or why the content cannot be read as one."""
    if not content.startswith(b"\x7fELF"):
        return "its format is unknown"
    try:
        return ElfParts(content)
    except NotElfError as error:
        return str(error)
    except TooComplexError:
        return _TOO_COMPLEX


@cache
def _llvm_tool(name: str, path: str) -> str | None:
    """The tool's name on this PATH. Debian adds the version to it, and the newest one is chosen."""
    if shutil.which(name, path=path):
        return name
    versions = [
        int(version)
        for folder in path.split(":")
        for file in Path(folder).glob(f"{name}-*")
        if (version := file.name.removeprefix(f"{name}-")).isdecimal()
    ]
    return f"{name}-{max(versions)}" if versions else None


def _listings(
    contents: Sequence[bytes], disassembler: Command | None, context: TaskContext
) -> Sequence[ObjdumpListing | str]:
    files = [context.folder / f"{number}.o" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    # The relocations are read from the file, so the listing need not show them.
    default = (_llvm_tool("llvm-objdump", context.env["PATH"]) or "objdump", "-d")
    try:
        return disassemble(disassembler or default, files, context)
    except MachineFaultError as fault:
        return [str(fault)] * len(files)


def _program(content: bytes, file: ElfParts | str, listing: ObjdumpListing | str | None) -> Program:
    text = _text(listing) if isinstance(listing, ObjdumpListing) else listing
    if isinstance(file, str):
        program = read_listing(text) if isinstance(text, bytes) else None
        if program and _has_functions(program):
            return program
        return Program("binary", [], file)

    language = _LANGUAGES.get(file.image.header.e_machine, "other-code")
    try:
        program = read_listing(text, file) if isinstance(text, bytes) else Program(language, [])
        program.language = language
        if text is not None and not _has_functions(program):
            program.problem = text if isinstance(text, str) else "its disassembly has no code"
            program.parts += file.code_digests()
        program.parts += file.parts()
    except TooComplexError:
        return Program("binary", [], _TOO_COMPLEX)
    program.problem = program.problem or next(iter(file.image.table_defects), None)
    if language == "amdgpu":
        _add_kernels(content, program)
    for part in with_unique_names(program.parts):
        part.offset = 0
    return program


def _text(listing: ObjdumpListing) -> bytes | str:
    assert listing.end is not None
    if listing.end - listing.start > _LARGEST_LISTING:
        return f"its disassembly is larger than {_LARGEST_LISTING >> 20} MiB"
    return listing.text()


def _has_functions(program: Program) -> bool:
    return any(part.kind == "function" for part in program.parts)


def _add_kernels(content: bytes, program: Program) -> None:
    try:
        figures, metadata = object_figures(content), object_metadata(content)
    except ValueError as error:
        program.problem = program.problem or str(error)
        return
    if not _has_functions(program):
        # The figures are worth having even if the code cannot be disassembled.
        program.parts += [Part(name, "function", b"") for name in figures]
    for part in program.parts:
        if part.kind == "function":
            part.figures.update(figures.get(part.name, ()))
    descriptors = {part.name: part for part in program.parts if part.kind == "metadata"}
    for name, text in metadata.items():
        if name in descriptors:
            descriptors[name].body = text + descriptors[name].body
        else:
            program.parts.append(Part(name or "code object", "metadata", text))
    drop_repeated_figures(program.parts)
