import io
import os
import random
import shutil
import struct
import subprocess
import tracemalloc

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.gates.formats.elf.comparison import count_by_kind, elf_problems
from tests.support import rocrand
from tests.support.programs import llvm

KERNEL = """
.text
.globl scale
.p2align 8
.type scale,@function
scale:
  s_endpgm
.size scale, .-scale
.rodata
.p2align 6
.amdhsa_kernel scale
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: scale, .symbol: scale.kd, .kernarg_segment_size: 0, .group_segment_fixed_size: 0,
     .private_segment_fixed_size: 0, .kernarg_segment_align: 4, .wavefront_size: 32,
     .sgpr_count: 1, .vgpr_count: 1, .max_flat_workgroup_size: 64}
.end_amdgpu_metadata
"""
DATA = ".data\n.globl table\n.type table,@object\ntable: .long 1\n.size table, 4\n"
PLAIN = '.text\n.globl _start\n_start: nop\n.section .note.x,"a",%note\n.long 4, 4, 1, 65, 0\n'
GFX1250 = ("-triple=amdgcn-amd-amdhsa", "-mcpu=gfx1250")


def link(folder, source, *target):
    (folder / "a.s").write_text(source)
    for command in (
        [llvm("llvm-mc"), *target, "-filetype=obj", "a.s", "-o", "a.o"],
        [llvm("ld.lld"), "-shared", "-z", "max-page-size=4096", "a.o", "-o", "a.so"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder / "a.so"


def objcopy(source, output, *options):
    subprocess.run([llvm("llvm-objcopy"), *options, source, output], check=True)
    return output


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return link(tmp_path_factory.mktemp("kernel"), KERNEL, *GFX1250)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return rocrand.code_objects(tmp_path_factory.mktemp("rocrand"))


class Editor:
    """Changes a file one field at a time."""

    def __init__(self, path):
        self.data = bytearray(path.read_bytes())
        self.elf = ELFFile(io.BytesIO(self.data))

    def _set(self, layout, offset, fields):
        entry = layout.parse(bytes(self.data[offset : offset + layout.sizeof()]))
        for key, value in fields.items():
            entry[key] = value(entry[key]) if callable(value) else value
        self.write(offset, layout.build(entry))

    def write(self, offset, data):
        self.data[offset : offset + len(data)] = data

    def header(self, **fields):
        self._set(self.elf.structs.Elf_Ehdr, 0, fields)

    def section(self, name, **fields):
        offset = self.elf["e_shoff"] + self.elf.get_section_index(name) * self.elf["e_shentsize"]
        self._set(self.elf.structs.Elf_Shdr, offset, fields)

    def segment(self, kind, **fields):
        """The first of that type, or "code" for the executable one."""
        index = next(
            index
            for index, segment in enumerate(self.elf.iter_segments())
            if segment["p_type"] == kind or (kind == "code" and segment["p_flags"] & 1)
        )
        offset = self.elf["e_phoff"] + index * self.elf["e_phentsize"]
        self._set(self.elf.structs.Elf_Phdr, offset, fields)

    def symbol(self, name, **fields):
        table = self.elf.get_section_by_name(".dynsym")
        index = [symbol.name for symbol in table.iter_symbols()].index(name)
        self._set(self.elf.structs.Elf_Sym, table["sh_offset"] + 24 * index, fields)

    def content(self, name, offset, data):
        section = self.elf.get_section_by_name(name)
        self.write(section["sh_offset"] + offset % section["sh_size"], data)

    def replace(self, name, old, new):
        self.content(name, self.elf.get_section_by_name(name).data().index(old), new)

    def save(self, path):
        path.write_bytes(self.data)
        return path


def test_objcopy_and_strip_keep_real_objects_valid(real, tmp_path):
    assert len(real) == 7
    for path in real:
        assert elf_problems(path, objcopy(path, tmp_path / "copy")) == []
        subprocess.run([llvm("llvm-strip"), path, "-o", tmp_path / "stripped"], check=True)
        assert elf_problems(path, tmp_path / "stripped") == []


def test_real_files_have_no_defect_that_could_hide_a_new_one(real, kernel, tmp_path):
    (tmp_path / "text").write_text("not ELF, so it excuses nothing")
    for path in (*real, kernel, kernel.with_suffix(".o"), rocrand.library()):
        assert elf_problems(tmp_path / "text", path) == []


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("--remove-section=.note", "the AMDGPU metadata note is gone"),
        ("--remove-section=.text", "the code is gone"),
        ("--remove-section=.rodata", "the kernel descriptor does not lead to"),
        ("--strip-sections", "the section header table is gone"),
        ("--only-keep-debug", "the executable PT_LOAD segment is gone"),
    ],
)
def test_objcopy_can_ruin_a_real_object(real, tmp_path, option, problem):
    assert problem in "\n".join(elf_problems(real[0], objcopy(real[0], tmp_path / "out", option)))


def test_a_different_target_is_noticed(real):
    assert "the AMDGPU target in e_flags changed" in elf_problems(real[-2], real[-1])[0]


@pytest.mark.parametrize("triple", ["x86_64", "i386", "aarch64", "powerpc", "powerpc64", "armv7"])
def test_any_machine_class_and_byte_order(tmp_path, triple):
    shared = link(tmp_path, PLAIN, f"-triple={triple}-linux-gnu")
    for path in (shared, shared.with_suffix(".o")):
        assert elf_problems(tmp_path / "a.s", path) == []
        assert elf_problems(path, objcopy(path, tmp_path / "out", "--strip-unneeded")) == []
    editor = Editor(shared)
    editor.content(".note.x", 4, b"\x7f" * 4)
    problems = elf_problems(shared, editor.save(tmp_path / "out"))
    assert "section .note.x holds a malformed note" in problems


def test_a_program_needs_neither_notes_nor_sections_but_does_need_its_entry(tmp_path):
    program = shutil.copy(shutil.which("true"), tmp_path / "true")
    for option in ("--strip-sections", "--remove-section=.note.*"):
        assert elf_problems(program, objcopy(program, tmp_path / "out", option)) == []
    for entry, problem in ((0, "is gone"), (1 << 40, "is not in an executable segment")):
        editor = Editor(program)
        editor.header(e_entry=entry)
        problems = elf_problems(program, editor.save(tmp_path / "out"))
        assert problems == [f"the entry point {problem}"]


def test_a_data_only_object_needs_no_code(tmp_path):
    path = link(tmp_path, DATA, *GFX1250)
    assert elf_problems(path, objcopy(path, tmp_path / "out")) == []


def test_a_data_only_object_may_be_stripped_but_not_changed(tmp_path):
    path = link(tmp_path, DATA, *GFX1250)
    assert elf_problems(path, objcopy(path, tmp_path / "out", "--strip-all")) == []
    editor = Editor(path)
    editor.content(".data", 0, b"\2")
    assert elf_problems(path, editor.save(tmp_path / "out")) == [
        "the input has no code to rewrite, yet section .data changed"
    ]


def test_problems_are_measured_by_kind_whichever_symbol_comes_first():
    lost, described = "no longer exported", "the AMDGPU metadata note no longer describes"
    problems = [f"{lost}: a and 1,200 more", f"{described} b.kd", "the code is gone", "and 3 more"]
    assert count_by_kind(problems) == {lost: 1201, described: 1, "the code is gone": 1, "others": 4}


DAMAGE = {
    "the machine changed from EM_AMDGPU to EM_X86_64": lambda e: e.header(e_machine="EM_X86_64"),
    "the ELF type changed from ET_DYN to ET_EXEC": lambda e: e.header(e_type="ET_EXEC"),
    "the ELF class changed": lambda e: e.write(4, b"\1"),
    "the byte order changed": lambda e: e.write(5, b"\2"),
    "the ELF version is not 1": lambda e: e.write(6, b"\0"),
    "code object version changed": lambda e: e.write(8, b"\1"),
    "target in e_flags changed": lambda e: e.header(e_flags=0x30),
    "section header table reaches past": lambda e: e.header(e_shnum=999),
    "program header table reaches past": lambda e: e.header(e_phoff=2**64 - 1),
    "entries of the wrong size": lambda e: e.header(e_phentsize=0),
    "there is no PT_LOAD": lambda e: e.header(e_phnum=0),
    "names are not in a string table": lambda e: e.header(e_shstrndx=1),
    "(RX) reaches past the end of the file": lambda e: e.segment("code", p_offset=1 << 20),
    "larger in the file than in memory": lambda e: e.segment("code", p_memsz=1),
    "is misaligned": lambda e: e.segment("code", p_offset=lambda old: old + 4),
    "starts before the end of the one before": lambda e: e.segment("code", p_memsz=1 << 20),
    "the executable PT_LOAD segment is gone": lambda e: e.segment("code", p_flags=4),
    "the PT_DYNAMIC segment is gone": lambda e: e.segment("PT_DYNAMIC", p_type="PT_NULL"),
    "does not end with DT_NULL": lambda e: e.content(".dynamic", -16, b"\x15"),
    "DT_SYMTAB that points outside": lambda e: e.content(".dynamic", 12, b"\1"),
    "section .text reaches past the end": lambda e: e.section(".text", sh_size=2**63),
    "section .text is not where a PT_LOAD": lambda e: e.section(".text", sh_size=8),
    "section .note overlaps section .comment": lambda e: e.section(".comment", sh_offset=600),
    "has its name outside": lambda e: e.section(".text", sh_name=9999),
    "links to a section that does not exist": lambda e: e.section(".hash", sh_link=99),
    "links to the wrong kind of section": lambda e: e.section(".hash", sh_link=1),
    "does not link to a string table": lambda e: e.section(".symtab", sh_link=1),
    "not a whole number of symbols": lambda e: e.section(".symtab", sh_size=25),
    "section .strtab does not end its last string": lambda e: e.content(".strtab", -1, b"x"),
    "name is outside its string table": lambda e: e.symbol("scale", st_name=9999),
    "symbol in a section that does not exist": lambda e: e.symbol("scale", st_shndx=99),
    "holds a malformed note": lambda e: e.content(".note", 4, b"\xff\xff\xff\xff"),
    "metadata note is gone": lambda e: e.content(".note", 8, b"\1"),
    "no longer in a PT_NOTE segment": lambda e: e.segment("PT_NOTE", p_type="PT_NULL"),
    "no longer in a note section": lambda e: e.section(".note", sh_type="SHT_PROGBITS"),
    "no longer holds a MessagePack map": lambda e: e.content(".note", 20, b"\0"),
    "a MessagePack map of kernels": lambda e: e.replace(".note", b"\xa5.name", b"\xc1"),
    "a launch needs: scale.kd": lambda e: e.replace(".note", b".vgpr_count", b".vgpr_other"),
    "DT_HASH does not find: scale": lambda e: e.content(".hash", 8, bytes(12)),
    "no longer describes scale.kd": lambda e: e.replace(".note", b"scale.kd", b"other.kd"),
    "no longer exported: scale.kd": lambda e: e.symbol("scale.kd", st_shndx="SHN_UNDEF"),
    "no longer exported: scale and 1 more": lambda e: e.section(".dynsym", sh_size=24),
    "with no size: scale": lambda e: e.symbol("scale", st_size=0),
    "from outside its section: scale": lambda e: e.symbol("scale", st_value=lambda old: old + 256),
    "aligned, executable code: scale.kd": lambda e: e.content(".rodata", 18, b"\1"),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_damage_is_named_unless_the_input_had_it(kernel, tmp_path, problem):
    editor = Editor(kernel)
    DAMAGE[problem](editor)
    damaged = editor.save(tmp_path / "damaged")
    assert problem in "\n".join(elf_problems(kernel, damaged))
    assert elf_problems(damaged, damaged) == []


def test_an_old_defect_does_not_excuse_a_new_one(kernel, tmp_path):
    editor = Editor(kernel)
    editor.section(".comment", sh_size=1 << 30)
    before = editor.save(tmp_path / "before")
    editor.section(".strtab", sh_size=1 << 30)
    problems = elf_problems(before, editor.save(tmp_path / "after"))
    assert problems == ["section .strtab reaches past the end of the file"]


def test_counts_may_be_kept_in_the_first_section_header(kernel, tmp_path):
    editor = Editor(kernel)
    elf = editor.elf
    editor.section("", sh_size=elf["e_shnum"], sh_link=elf["e_shstrndx"], sh_info=elf["e_phnum"])
    editor.header(e_shnum=0, e_shstrndx=0xFFFF, e_phnum=0xFFFF)
    assert elf_problems(kernel, editor.save(tmp_path / "out")) == []


@pytest.mark.parametrize("content", [b"", b"RESULT: OK\n", b"\x7fELF\2\1\1"])
def test_an_output_that_is_not_elf_is_a_problem_even_if_the_input_is_the_same(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    (problem,) = elf_problems(tmp_path / "file", tmp_path / "file")
    assert problem.startswith("the output is not an ELF file")


def test_a_missing_file_or_a_pipe_is_a_problem(kernel, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "absent", tmp_path / "pipe", tmp_path):
        assert elf_problems(kernel, path) == ["the output is missing or not a regular file"]
        assert elf_problems(path, kernel) == ["the input is missing or not a regular file"]


@settings(max_examples=60)
@given(st.data())
def test_every_truncation_is_a_problem(kernel, data):
    whole, cut = kernel.read_bytes(), kernel.with_name("cut")
    cut.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    assert elf_problems(kernel, cut)


def test_corruption_never_raises_and_what_passes_is_readable(kernel, tmp_path):
    """pyelftools' own section, symbol and note readers are the second opinion."""
    whole, path = kernel.read_bytes(), tmp_path / "fuzzed"
    rng = random.Random(2)
    for _ in range(250):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 20])):
            junk = rng.choice([b"\0" * 4, b"\xff" * 8, b"\1", rng.randbytes(1)])
            at = rng.randrange(rng.choice([64, 600, len(data) - 8, len(data) - 8]))
            data[at : at + len(junk)] = junk
        path.write_bytes(data)
        elf_problems(path, kernel)
        if not elf_problems(kernel, path):
            elf = ELFFile(io.BytesIO(data))
            assert elf.get_section_by_name(".dynsym").get_symbol_by_name("scale.kd")
            notes = next(elf.iter_segments("PT_NOTE")).iter_notes()
            assert [note["n_name"] for note in notes] == ["AMDGPU"]


def test_tables_that_all_claim_the_same_bytes_do_not_take_for_ever(kernel, tmp_path):
    editor = Editor(kernel)
    start, size, count = len(editor.data), 1 << 17, 2000
    editor.data += (
        bytes(size) + struct.pack("<IIQQQQIIQQ", 0, 7, 0, 0, start, size, 0, 0, 4, 0) * count
    )
    editor.header(e_shoff=start + size, e_shnum=count)
    problems = elf_problems(kernel, editor.save(tmp_path / "out"))
    assert problems == ["the ELF tables are too many or overlap too much to be checked"]


def test_a_large_object_is_not_loaded(kernel, tmp_path):
    editor = Editor(kernel)
    editor.section(".comment", sh_offset=len(editor.data), sh_size=224 << 20)
    path = editor.save(tmp_path / "large")
    os.truncate(path, len(editor.data) + (224 << 20))
    tracemalloc.start()
    try:
        assert elf_problems(path, path) == []
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
