"""What the loader relies on. Each damage is also shown to break a real program."""

import random
import struct
import subprocess

import pytest

from stackqual.gates.formats.elf.comparison import elf_problems
from tests.gates.test_elf import Editor, objcopy
from tests.support.programs import llvm, program

LIBRARY = """
#include <math.h>
int counter = 1, zeros[9000], *pointer = &counter;
static int hidden, *volatile local = &hidden;
__attribute__((constructor)) static void start(void) { *local = 2; }
int answer(double x) { return ++*pointer + *local + ++zeros[8999] + (int)cos(x); }
"""
MAIN = "int answer(double), data = 1; int main(void) { return answer(--data) != 6; }"
SO, MAIN_NAME = "liba.so", "main"


def build(folder, *flags):
    for source, options in (
        (LIBRARY, ["-shared", "-fPIC", "-o", SO, "-lm"]),
        (MAIN, ["-o", MAIN_NAME, "-L.", "-la", "-Wl,-rpath,$ORIGIN"]),
    ):
        command = [program("gcc", "gcc"), "-xc", "-", "-xnone", *options, *flags]
        subprocess.run(command, input=source.encode(), cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return {
        style: build(tmp_path_factory.mktemp(style), f"-Wl,--hash-style={style}")
        for style in ("gnu", "sysv")
    }


def works(folder):
    try:
        done = subprocess.run([folder / MAIN_NAME], capture_output=True, timeout=2, check=False)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


class Linked(Editor):
    def tag(self, name, change=None, *, becomes=None):
        """Change the value of the first such entry of the dynamic section, or else its tag."""
        tags = list(self.elf.get_section_by_name(".dynamic").iter_tags())
        at = [tag["d_tag"] for tag in tags].index(name)
        offset, value = (0, becomes) if becomes else (8, change(tags[at]["d_val"]))
        self.content(".dynamic", 16 * at + offset, struct.pack("<Q", value))

    def data_segment(self, **fields):
        segments = list(self.elf.iter_segments())
        at = max(n for n, one in enumerate(segments) if one["p_type"] == "PT_LOAD")
        self._set(self.elf.structs.Elf_Phdr, self.elf["e_phoff"] + 56 * at, fields)

    def append_segment(self, flags, moved=0):
        last = list(self.elf.iter_segments("PT_LOAD"))[-1]
        offset, address = (last[key] + last["p_memsz"] for key in ("p_offset", "p_vaddr"))
        sizes = {"p_filesz": 8, "p_memsz": 8, "p_align": 4096}
        place = {"p_offset": offset + moved, "p_vaddr": address}
        self.segment("PT_GNU_STACK", p_type="PT_LOAD", p_flags=flags, **sizes, **place)

    def word(self, section, offset, value):
        self.content(section, offset, struct.pack("<Q", value))

    def address(self, section):
        return self.elf.get_section_by_name(section)["sh_addr"]


DT_DEBUG = 21
DAMAGE = {
    "whose permissions differ": (MAIN_NAME, lambda e: e.append_segment(4)),
    "replaces its contents there": (MAIN_NAME, lambda e: e.append_segment(6, -4096)),
    "makes section .data read-only": (
        MAIN_NAME,
        lambda e: (
            e.segment("PT_GNU_RELRO", p_memsz=lambda old: old + 4096),
            e.data_segment(p_memsz=lambda old: old + 4096),
        ),
    ),
    "PT_PHDR segment (R) is not where": (MAIN_NAME, lambda e: e.segment("PT_PHDR", p_vaddr=4096)),
    "too small for the writable": (SO, lambda e: e.data_segment(p_memsz=lambda old: old - 30000)),
    "relocation in a segment that is not writable": (SO, lambda e: e.word(".rela.dyn", 0, 64)),
    "no DT_NEEDED names: libm.so.6": (SO, lambda e: e.tag("DT_NEEDED", becomes=DT_DEBUG)),
    "DT_NEEDED outside the string table": (SO, lambda e: e.tag("DT_NEEDED", lambda _: 1 << 30)),
    "name does not match its hash": (SO, lambda e: e.content(".gnu.version_r", 16, b"\1\2")),
    "versions that reach outside": (SO, lambda e: e.content(".gnu.version_r", 12, b"\0\0\0\1")),
    "does not point at the dynamic strings": (SO, lambda e: e.tag("DT_STRTAB", lambda at: at + 1)),
    "DT_GNU_HASH does not find: answer": (SO, lambda e: e.word(".gnu.hash", 16, 0)),
    "filter is not a power of two": (SO, lambda e: e.content(".gnu.hash", 8, b"\3")),
    "has no hash table": (SO, lambda e: e.tag("DT_GNU_HASH", becomes=DT_DEBUG)),
    "DT_HASH does not find: answer": (SO, lambda e: e.content(".hash", 8, bytes(12))),
    "function outside the code: answer": (SO, lambda e: e.symbol("answer", st_value=64)),
    "relocation outside the loaded": (SO, lambda e: e.word(".rela.plt", 0, 1 << 44)),
    "symbol that does not exist": (SO, lambda e: e.content(".rela.plt", 12, b"\0\0\0\1")),
    "counts relocations of other types": (SO, lambda e: e.tag("DT_RELACOUNT", lambda n: n + 1)),
    "leaves out relocations of section .rela.dyn": (SO, lambda e: e.tag("DT_RELASZ", lambda _: 24)),
    "not a whole number of relocations": (SO, lambda e: e.tag("DT_RELAENT", lambda _: 16)),
    "DT_INIT that does not point at code": (SO, lambda e: e.tag("DT_INIT", lambda _: 64)),
    "finalizer that does not point at code": (SO, lambda e: e.word(".rela.dyn", 16, 64)),
    "that is not relocated": (SO, lambda e: e.word(".rela.dyn", 0, e.address(".bss") + 4000)),
    "every symbolic relocation is gone": (
        SO,
        lambda e: e.content(
            ".rela.dyn", 0, bytes(e.elf.get_section_by_name(".rela.dyn").data_size)
        ),
    ),
    "table of initializers is gone": (SO, lambda e: e.tag("DT_INIT_ARRAYSZ", lambda _: 0)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_what_breaks_a_program_is_named_unless_the_input_had_it(built, tmp_path, problem):
    source, (name, damage) = built["sysv" if "DT_HASH" in problem else "gnu"], DAMAGE[problem]
    for file in (SO, MAIN_NAME):
        Linked(source / file).save(tmp_path / file).chmod(0o755)
    assert works(tmp_path)
    damage(editor := Linked(source / name))
    damaged = editor.save(tmp_path / name)
    assert not works(tmp_path)
    assert problem in "\n".join(elf_problems(source / name, damaged))
    assert elf_problems(damaged, damaged) == []


@pytest.mark.parametrize(
    "flags", ["-Wl,--hash-style=both", "-Wl,-z,pack-relative-relocs", "-fuse-ld=lld"]
)
def test_what_linkers_write_has_no_defect_with_or_without_sections(tmp_path, flags):
    linkers = llvm("ld.lld").removesuffix("ld.lld")
    assert works(build(tmp_path, flags, f"-B{linkers}"))
    (tmp_path / "text").write_text("not ELF, so it excuses nothing")
    for path in (tmp_path / SO, tmp_path / MAIN_NAME):
        assert elf_problems(tmp_path / "text", path) == []
        assert elf_problems(path, objcopy(path, tmp_path / "out", "--strip-sections")) == []


def test_a_segment_on_a_page_of_its_own_is_no_defect(built, tmp_path):
    editor = Linked(source := built["gnu"] / MAIN_NAME)
    place = {"p_offset": 0, "p_vaddr": 1 << 20, "p_filesz": 8, "p_memsz": 8, "p_align": 4096}
    editor.segment("PT_GNU_STACK", p_type="PT_LOAD", p_flags=4, **place)
    assert elf_problems(source, editor.save(tmp_path / "out")) == []


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_tables_are_checked_without_sections_and_corruption_never_raises(built, tmp_path, style):
    bare = objcopy(built[style] / SO, tmp_path / "bare", "--strip-sections")
    whole, rng = bare.read_bytes(), random.Random(3)
    (tmp_path / "out").write_bytes(whole.replace(b"answer", b"answes"))
    assert "does not find: answes" in elf_problems(bare, tmp_path / "out")[0]
    dynamic = next(Linked(bare).elf.iter_segments("PT_DYNAMIC"))["p_offset"]
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 2, 8])):
            at = rng.choice([rng.randrange(64, 1700), dynamic + rng.randrange(400)])
            junk = rng.choice([b"\0" * 4, b"\xff" * 8, rng.randbytes(1)])
            data[at : at + len(junk)] = junk
        (tmp_path / "out").write_bytes(data)
        elf_problems(bare, tmp_path / "out")
