"""The figures of AMDGPU kernels, against what LLVM's own tools print."""

import random
import struct
import subprocess
from collections import Counter
from pathlib import Path

import msgpack
import pytest

from benchmarks.amdgpu_figures import (
    Kernel,
    compiler_mismatches,
    library_mismatches,
    random_kernel,
)
from stackqual.gates.formats.amdgpu import assembly_figures, object_figures, object_metadata
from tests.support import rocrand
from tests.support.programs import llvm

# The kernel `true` calls an unknown function, so llc prints its figures as expressions.
CALLS = """
declare void @unknown()
define void @"a helper"() noinline {
  %slots = alloca [10 x i32], addrspace(5)
  store volatile i32 1, ptr addrspace(5) %slots
  call void asm sideeffect "", "~{v130},~{s70}"()
  ret void
}
define amdgpu_kernel void @"it's \\22é\\22"() {
  call void @"a helper"()
  ret void
}
define amdgpu_kernel void @true() {
  call void @unknown()
  ret void
}
"""
SPILLS = """
define amdgpu_kernel void @spills(ptr addrspace(1) %p) "amdgpu-num-vgpr"="24" {
  %all = load volatile <64 x i32>, ptr addrspace(1) %p
  store volatile <64 x i32> %all, ptr addrspace(1) %p
  ret void
}
"""
SMALL = Kernel(vgprs=70, agprs=0, sgprs=20, lds=4096, group=256, required=True).source("k")


def compiled(source, *flags, system="amdhsa", processor="gfx900"):
    command = [llvm("llc"), f"-mtriple=amdgcn-amd-{system}", f"-mcpu={processor}", *flags]
    return subprocess.run(command, input=source.encode(), capture_output=True, check=True).stdout


def without_sizes(figures):
    return {name: {m: n for m, n in f.items() if m != "code_size"} for name, f in figures.items()}


@pytest.fixture(scope="module")
def small():
    return compiled(SMALL, "-filetype=obj")


def note_in(content):
    """Where the data of the metadata note starts, and its size."""
    owner = content.index(b"AMDGPU\0\0")
    return owner + 8, struct.unpack_from("<I", content, owner - 8)[0]


def with_note(content, data):
    """Replace the metadata by something shorter. The zeros after it count as padding."""
    start, size = note_in(content)
    changed = bytearray(content)
    changed[start : start + size] = data.ljust(size, b"\0")
    struct.pack_into("<I", changed, start - 16, len(data))
    assert len(changed) == len(content)
    return bytes(changed)


def listing(*kernels):
    return msgpack.packb({"amdhsa.kernels": kernels})


@pytest.mark.parametrize(
    ("processor", "mode"),
    [
        ("gfx803", ""),
        ("gfx908", ""),
        ("gfx950", ""),
        ("gfx1010", "+wavefrontsize64,+cumode"),
        ("gfx1100", "+wavefrontsize32,-cumode"),
        ("gfx1250", ""),
    ],
)
def test_objects_and_assembly_give_the_occupancy_that_llc_prints(processor, mode):
    chance = random.Random(processor)
    kernels = [random_kernel(chance, processor) for _ in range(40)]
    flags = (f"-mcpu={processor}", f"-mattr={mode}")
    assert list(compiler_mismatches(Path(llvm("llc")).parent, kernels, *flags)) == []


def test_a_real_library_has_the_figures_that_llvm_readobj_prints(tmp_path):
    objects = [path for path in rocrand.code_objects(tmp_path) if "xnack-" in path.name][-2:]
    counts = Counter()
    assert list(library_mismatches(Path(llvm("llc")).parent, objects, counts)) == []
    assert counts["occupancies compared with llc"] > 100


@pytest.mark.parametrize("processor", ["gfx900", "gfx942", "gfx1100"])
def test_figures_that_are_printed_as_expressions_are_evaluated(processor):
    of_object = object_figures(compiled(CALLS, "-filetype=obj", processor=processor))
    text = compiled(CALLS, processor=processor)
    assert b"; Occupancy: occupancy(" in text
    assert of_object.keys() == {"true", 'it\'s "é"'}
    of_text = without_sizes(assembly_figures(text.replace(b"\n", b"\r\n")))
    helper = of_text.pop("a helper")
    assert of_text == of_object
    assert (helper["vgprs"], helper.keys() & {"occupancy", "vgpr_spills"}) == (131, set())
    bare = assembly_figures(compiled(CALLS, "-asm-verbose=0", processor=processor))
    del helper["sgprs"]
    assert bare == {"a helper": helper, **of_object}
    # Without the metadata only the comments are left, and they say nothing of spills.
    comments = assembly_figures(text.partition(b".end_amdgpu_metadata")[0])["true"]
    assert comments.pop("code_size") > 0
    assert comments == {m: n for m, n in of_object["true"].items() if "spills" not in m}


def test_spills_are_given_only_where_the_output_states_them():
    hsa = object_figures(compiled(SPILLS, "-filetype=obj"))["spills"]
    mesa, pal = (
        assembly_figures(compiled(SPILLS, system=s))["spills"] for s in ("mesa3d", "amdpal")
    )
    assert min(hsa["vgpr_spills"], hsa["scratch"], mesa["vgpr_spills"], pal["scratch"]) > 0
    assert mesa["sgpr_spills"] == 0
    assert pal.keys() == {"code_size", "vgprs", "sgprs", "scratch", "lds", "occupancy"}


def test_linked_objects_keep_the_kernels_of_every_input(small, tmp_path):
    other = compiled(SPILLS, "-filetype=obj")
    (tmp_path / "a.o").write_bytes(small)
    (tmp_path / "b.o").write_bytes(other)
    command = [llvm("ld.lld"), "-shared", "--strip-all", "a.o", "b.o", "-o", "ab"]
    subprocess.run(command, cwd=tmp_path, check=True)
    linked = (tmp_path / "ab").read_bytes()
    assert object_figures(linked) == object_figures(small) | object_figures(other)


def test_an_unknown_processor_has_no_occupancy(small):
    known = object_figures(small)["k"]
    assert known.pop("occupancy") == 3
    assert object_figures(small[:48] + b"\xfe" + small[49:]) == {"k": known}
    text = compiled(SMALL, "-asm-verbose=0").replace(b"gfx900", b"gfx9999")
    assert assembly_figures(text) == {"k": known}


def test_a_figure_that_the_note_lacks_is_left_out(small):
    content = with_note(small, listing({".symbol": "k.kd", ".vgpr_count": 7}))
    assert object_figures(content) == {"k": {"vgprs": 7}}


def test_metadata_is_sorted_text_with_a_line_for_each_argument(small):
    kernel = {".symbol": "k.kd", ".name": "a\nb", ".args": [{".size": 8, ".offset": 0}]}
    note = msgpack.packb({"amdhsa.version": [1, 2], "amdhsa.kernels": [kernel]})
    assert object_metadata(with_note(small, note)) == {
        "k": b'.args:\n  - .offset: 0, .size: 8\n.name: "a\\nb"\n.symbol: k.kd\n',
        "": b"amdhsa.version: [1, 2]\n",
    }


@pytest.mark.parametrize(
    ("note", "complaint"),
    [
        (listing({".symbol": "k.kd"})[:-2], "not valid MessagePack"),
        (b"\xdd\xff\xff\xff\xff", "not valid MessagePack"),
        (b"\x81\x90\x01", "not valid MessagePack"),
        (msgpack.packb([1]), "not a map"),
        (msgpack.packb({"amdhsa.kernels": 3}), "no list of kernels"),
        (listing({".name": "k"}), "without a symbol"),
        (listing({".symbol": "k.kd", ".vgpr_spill_count": -1}), "not a count"),
        (listing({".symbol": "k.kd", ".vgpr_spill_count": False}), "not a count"),
        (listing(*({".symbol": "k.kd", ".vgpr_count": n} for n in (1, 2))), "two sets"),
    ],
)
def test_a_malformed_note_is_refused(small, note, complaint):
    with pytest.raises(ValueError, match=complaint):
        object_figures(with_note(small, note))


def test_a_truncated_object_is_refused(small):
    start, _ = note_in(small)
    overlong = small[: start - 16] + struct.pack("<I", 1 << 20) + small[start - 12 :]
    for content in (b"", small[:40], small[: start + 50], small[:-1], overlong):
        with pytest.raises(ValueError, match=r"not an ELF file|past the end|cut short"):
            object_figures(content)


def test_damage_raises_nothing_but_value_error(small):
    chance, text, outcomes = random.Random(0), compiled(CALLS), Counter()

    def damaged(content):
        changed = bytearray(content)
        for _ in range(len(content) // 400):
            changed[chance.randrange(len(content))] = chance.choice(b'\0\xff\x80\n"(,-9')
        return bytes(changed)

    for _ in range(150):
        content = damaged(small)
        for read in (object_figures, object_metadata):
            try:
                outcomes[bool(read(content))] += 1
            except ValueError:
                outcomes["refused"] += 1
        for figures in assembly_figures(damaged(text)).values():
            assert all(type(value) is int and value >= 0 for value in figures.values())
    assert outcomes[True] > 0 < outcomes["refused"]


@pytest.mark.parametrize(
    "expression",
    ["loop", "undefined", "twice", "max(1,", "2*3", "1-2", "(" * 100_000, "9" * 5000],
    ids=lambda expression: expression[:9],
)
def test_an_expression_without_a_sure_value_gives_no_figure(expression):
    text = (
        ".type f,@function\n.set loop, loop+1\n.set twice, 1\n.set twice, 2\n"
        f"; NumVgprs: {expression}\n; ScratchSize: 4+max(1, 8)\n"
    )
    assert assembly_figures(text.encode()) == {"f": {"scratch": 12}}
