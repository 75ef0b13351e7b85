"""The sample's own tools, run directly: its pulls must deserve the verdicts that the demo shows."""

import os
import re
import shutil
import struct
import subprocess
import sys
import tomllib
from array import array
from functools import cache
from pathlib import Path

import pytest
from junitparser import JUnitXml

from stackqual.cli.demo.repository import SAMPLE, build_sample
from stackqual.core.errors import StackqualError
from tests.support.programs import llvm

PREREQUISITE, HAZARDS, PERMUTE, CLAUSES, DOCS, REPAIR, SHORTCUT, DRAFT, OVERLAP = range(1, 10)
NO_NOPS, PACKED = 11, 12
BUG = "revisions/6/1"
M32 = ["m32/a_banked", "m32/all_banked", "m32/b_banked"]
REFUSED = "plain/indirect_call"
POLICY = tomllib.loads((SAMPLE / "main/stackqual.toml").read_text())
ENV = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True)


def quietly(*command, cwd=None):
    done = run(*command, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def git(path, *arguments):
    return quietly("git", "-c", "user.name=Test", "-c", "user.email=t@e.st", *arguments, cwd=path)


def head(number):
    return BUG if number == BUG else f"refs/pull/{number}/head"


def build(tree):
    return run(*POLICY["builds"]["default"]["run"], cwd=tree)


def unit_tests(tree, report):
    done = run(*(word.format(output=report) for word in POLICY["gates"]["unit"]["run"]), cwd=tree)
    return done, [case for suite in JUnitXml.fromfile(str(report)) for case in suite]


class Sample:
    def __init__(self, folder, source=SAMPLE):
        self.folder, self.path = folder, folder / "repository"
        self.pushes = build_sample(self.path, source)
        self.built = cache(self._built)
        self.rewritten = cache(self._rewritten)
        self.packed = cache(self._packed)
        self.reference = cache(lambda name, bank: self.emulate(self.item(name), bank))

    def item(self, name):
        return self.path / f"corpus/{name}.hsaco"

    def checkout(self, ref, name):
        git(self.path, "worktree", "add", "-q", "--detach", self.folder / name, ref)
        return self.folder / name

    def _built(self, ref):
        tree = self.checkout(ref, ref.replace("/", "-"))
        done = build(tree)
        assert done.returncode == 0, done.stderr
        return tree

    def _rewritten(self, ref):
        """Each corpus item's output, or None where the rewriter refuses."""
        outputs = {}
        for item in sorted(self.path.glob("corpus/*/*.hsaco")):
            name = f"{item.parent.name}/{item.stem}"
            output = self.folder / f"{ref}/{name}".replace("/", "-")
            done = run(self.built(ref) / "bin/rewrite", item, output)
            assert (done.returncode, output.exists()) in [(0, True), (3, False)], done.stderr
            outputs[name] = output if output.exists() else None
        return outputs

    def _packed(self):
        """The output of the last pull for each library."""
        outputs = {item: self.folder / item.name for item in self.path.glob("libraries/*")}
        for item, output in outputs.items():
            quietly(self.built(head(PACKED)) / "bin/rewrite", item, output)
        return outputs

    def emulate(self, item, bank, via=None):
        options = ["--via", self.built(via) / "bin/rewrite"] if via else []
        output = self.folder / "values"
        said = quietly(self.built("main") / "bin/emulate", *options, str(bank), item, output)
        assert "modelled" in said
        return output.read_bytes()

    def wrong_banks(self, name, number):
        results = [self.emulate(self.item(name), bank, via=head(number)) for bank in range(4)]
        return [bank for bank in range(4) if results[bank] != self.reference(name, bank)]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("sample"))


def test_pushes_describe_the_repository(sample):
    assert [push.number for push in sample.pushes] == [1, 2, 3, 4, 5, 1, 6, *range(6, 13)]
    assert [push.action for push in sample.pushes if push.number == 1] == ["opened", "synchronize"]
    last = {push.number: push for push in sample.pushes}
    for number, push in last.items():
        heads = git(sample.path, "rev-parse", head(number), push.head_branch)
        assert heads.split() == [push.head] * 2
    assert git(sample.path, "for-each-ref", "--points-at", sample.pushes[0].head)
    assert git(sample.path, "status", "--short", "--branch") == "## main\n"
    assert last[REPAIR].base_branch == last[PREREQUISITE].head_branch
    assert last[SHORTCUT].base_branch == last[REPAIR].head_branch
    assert last[PACKED].base_branch == last[NO_NOPS].head_branch
    assert (last[DRAFT].base_branch, last[DRAFT].draft) == ("main", True)
    assert re.findall(r".*#\d.*", last[DRAFT].body) == ["Depends on #1"]


def test_commit_ids_depend_on_the_source_alone(sample, tmp_path, monkeypatch):
    source = shutil.copytree(SAMPLE, tmp_path / "installed")
    (source / "main/tools/build.py").chmod(0o755)
    (source / "main/.gitignore").chmod(0o444)
    (source / "main/model/__pycache__").mkdir(exist_ok=True)
    (source / "main/model/__pycache__/cli.pyc").write_bytes(b"stale")
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("*.hsaco\n")
    (tmp_path / "git/config").write_text("[commit]\ngpgsign = true\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert build_sample(tmp_path / "again", source) == sample.pushes


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(StackqualError, match="not an empty folder"):
        build_sample(tmp_path)
    assert os.listdir(tmp_path) == ["notes"]


# test_demo.py runs the unit tests of every other head that builds.
@pytest.mark.parametrize("ref", ["revisions/1/1", BUG, head(SHORTCUT)])
def test_pulls_build_and_pass_their_unit_tests(sample, ref, tmp_path):
    tree = sample.built(ref)
    done, cases = unit_tests(tree, tmp_path / "report.xml")
    assert done.returncode == 0, done.stderr
    assert len(cases) >= 5
    assert f"Ran {len(cases)} tests" in done.stderr
    assert git(tree, "status", "--short", "--ignored") == "!! bin/\n"


def test_the_report_names_the_tests_that_fail(sample, tmp_path):
    tree = sample.checkout("main", "no-passes")
    (tree / "hotswap/passes.py").write_text("PASSES = []\n")
    done, cases = unit_tests(tree, tmp_path / "report.xml")
    failed = [case.name for case in cases if not case.is_passed]
    assert done.returncode == 1
    assert sorted(failed) == [
        "test_a_truncated_file_is_an_error",
        "test_an_unknown_instruction_is_refused",
        "test_vector_loads_leave_their_clause",
    ]


@pytest.mark.parametrize("number", [DOCS, HAZARDS])
def test_documents_and_unused_modules_do_not_change_the_program(sample, number):
    before, after = (sample.built(ref) / "bin/rewrite" for ref in ("main", head(number)))
    assert before.read_bytes() == after.read_bytes()


@pytest.mark.parametrize("number", [CLAUSES, BUG, REPAIR, OVERLAP])
def test_the_corpus_is_rewritten_idempotently(sample, number, tmp_path):
    outputs = sample.rewritten(head(number))
    assert len(outputs) == 12
    assert [name for name, output in outputs.items() if not output] == [REFUSED]
    assert outputs["data/squares"].read_bytes() == sample.item("data/squares").read_bytes()
    assert sample.item("vendor/copy").read_bytes() == sample.item("plain/copy").read_bytes()
    for output in filter(None, outputs.values()):
        quietly(sample.built(head(number)) / "bin/rewrite", output, tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == output.read_bytes()


@pytest.mark.parametrize("name", M32)
def test_the_bug_is_wrong_outside_bank_0_and_the_repair_is_exact(sample, name):
    values = struct.unpack("<512f", sample.reference(name, 0))
    assert len(set(values)) > 450
    assert sample.wrong_banks(name, BUG) == [1, 2, 3]
    assert sample.wrong_banks(name, REPAIR) == []


def test_the_shortcut_is_wrong_only_where_its_unit_tests_do_not_look(sample):
    assert sample.wrong_banks("m32/all_banked", SHORTCUT) == []
    assert sample.wrong_banks("m32/b_banked", SHORTCUT) == [1, 2, 3]


def test_one_edited_line_fixes_the_bug(tmp_path):
    source = shutil.copytree(SAMPLE, tmp_path / "source")
    scales = source / "changes/m32-first/hotswap/wmma/scales.py"
    scales.write_text(scales.read_text().replace("Mode(src0=bank, src1=bank)", "Mode()"))
    assert Sample(tmp_path, source).wrong_banks("m32/all_banked", BUG) == []


def test_overlapping_loads_saves_one_modelled_latency_where_there_are_two_groups(sample, tmp_path):
    def cycles(ref):
        program, rewriter = sample.built("main") / "bin/cycles", sample.built(ref) / "bin/rewrite"
        items = map(sample.item, ["plain/gemm_m16", "plain/copy"])
        quietly(program, rewriter, report := tmp_path / "report", *items)
        return {name: int(n) for name, n, _ in map(str.split, report.read_text().splitlines())}

    before, after = cycles("main"), cycles(head(OVERLAP))
    # The wait for the first group's data, 300 cycles, becomes one of 10 for its addresses.
    assert {name: before[name] - after[name] for name in before} == {"gemm_m16": 290, "copy": 0}


def test_packing_is_wrong_only_in_the_kernel_that_negates(sample, tmp_path):
    wrong = {}
    for library, output in sample.packed().items():
        quietly(sample.built(head(PACKED)) / "bin/rewrite", output, tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == output.read_bytes()
        before, after = (array("f", sample.emulate(item, 0)) for item in (library, output))
        if pairs := [(a, b) for a, b in zip(before, after, strict=True) if a != b]:
            assert all(a == -b for a, b in pairs)
            wrong[library.stem] = before[:-128] == after[:-128]
    # The library's last kernel is nll_loss_f32x4, which stores four values in each of 32 lanes.
    assert wrong == {"training": True}


def test_llvm_finds_the_registers_and_spills_that_the_packed_code_has(sample):
    [output] = (output for library, output in sample.packed().items() if library.stem == "math")
    notes = quietly(llvm("llvm-readelf"), "--notes", output).partition("atan_f32x16")[2]
    stated = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", notes, re.M)}
    code = [text for text, _ in disassemble("--disassemble-symbols=atan_f32x16", output)]
    highest = max(map(int, re.findall(r"v(?:\[\d+:)?(\d+)", " ".join(code))))
    spills = sum(text.startswith("scratch_store_b32") for text in code)
    assert (stated["vgpr_count"], stated["vgpr_spill_count"]) == (highest + 1, spills) == (66, 4)
    assert stated["private_segment_fixed_size"] == 16
    descriptor = quietly(llvm("llvm-objdump"), "--disassemble-symbols=atan_f32x16.kd", "-D", output)
    assert ".amdhsa_private_segment_fixed_size 16" in descriptor
    assert ".amdhsa_next_free_vgpr 80" in descriptor


def test_the_model_passes_a_refusal_on(sample, tmp_path):
    # M32 with B's scales in the upper lanes: the model runs it, and the lowering declines.
    data, plain = sample.item(M32[0]).read_bytes(), struct.pack("<2I", 0xCC3A0000, 0x04025528)
    item = tmp_path / "item"
    item.write_bytes(data.replace(plain, struct.pack("<2I", 0xCC3A0000, 0x0C025528)))
    assert sample.emulate(item, 0) != sample.reference(M32[0], 0)
    via = ["--via", sample.built(head(REPAIR)) / "bin/rewrite"]
    done = run(sample.built("main") / "bin/emulate", *via, "0", item, tmp_path / "output")
    assert done.returncode == 3
    assert "has modifiers" in done.stderr
    assert os.listdir(tmp_path) == ["item"]


def test_the_draft_carries_other_pulls_and_an_old_prerequisite(sample):
    held = git(sample.path, "rev-list", head(DRAFT)).split()
    carried = [(push.number, push.action) for push in sample.pushes if push.head in held]
    assert carried == [(n, "opened") for n in (PREREQUISITE, HAZARDS, PERMUTE, CLAUSES, DRAFT)]


@pytest.mark.parametrize(
    ("added", "missing"),
    [
        ([], {"hazards", "permute"}),
        ([HAZARDS, CLAUSES, DOCS], {"permute"}),
        ([PERMUTE, CLAUSES, DOCS], {"hazards"}),
        ([HAZARDS, PERMUTE], set()),
    ],
)
def test_the_draft_needs_exactly_two_more_pulls(sample, added, missing):
    tree = sample.checkout(head(PREREQUISITE), f"draft{''.join(map(str, added))}")
    git(tree, "cherry-pick", *map(head, [*added, DRAFT]))
    done = build(tree)
    assert set(re.findall(r"No module named 'hotswap\.(\w+)'", done.stderr)) == missing
    assert done.returncode == bool(missing)
    for name in [] if missing else M32:
        quietly(tree / "bin/rewrite", sample.item(name), tree / "output")
        assert (tree / "output").read_bytes() == sample.rewritten(head(REPAIR))[name].read_bytes()


def disassemble(*objects):
    """Each instruction's text, without its annotations, and its words."""
    listing = quietly(llvm("llvm-objdump"), "-d", *objects)
    lines = re.findall(r"^\t(.*?) *// [0-9A-F]+:((?: [0-9A-F]{8})+)", listing, re.MULTILINE)
    return [(re.sub(r" /\*.*?\*/", "", text), words.split()) for text, words in lines]


def assemble(source, *options):
    return quietly(llvm("llvm-mc"), "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx1250", *options, source)


def test_llvm_reads_every_object_and_gives_back_its_encodings(sample, tmp_path):
    objects = [*sorted(sample.path.glob("**/*.hsaco")), *sample.packed().values()]
    for number in (BUG, REPAIR):
        objects += filter(None, sample.rewritten(head(number)).values())
    report = quietly(llvm("llvm-readelf"), "--all", *objects)
    assert report.count("amdhsa.target:   amdgcn-amd-amdhsa--gfx1250") == len(objects)
    assert "Invalid" not in report
    kernel = quietly(llvm("llvm-objdump"), "-D", "-j", ".rodata", sample.item(M32[0]))
    assert ".amdhsa_next_free_vgpr 1024" in kernel

    encodings = dict(disassemble(*objects))
    (tmp_path / "all.s").write_text("\n".join(encodings))
    listed = re.findall(r"encoding: \[(.*)\]", assemble(tmp_path / "all.s", "-show-encoding"))
    assert [bytes.fromhex(each.replace("0x", "").replace(",", "")) for each in listed] == [
        b"".join(bytes.fromhex(word)[::-1] for word in words) for words in encodings.values()
    ]


def test_the_samples_disassembler_prints_what_llvm_does(sample):
    objects = [*sorted(sample.path.glob("**/*.hsaco")), *sample.packed().values()]
    for number in (BUG, REPAIR, OVERLAP):
        objects += filter(None, sample.rewritten(head(number)).values())

    def lines(*program):
        listing = re.sub(r" /\*.*?\*/", "", quietly(*program, *objects))
        return re.sub(r" *//", " //", listing).splitlines()

    ours = lines(sample.built("main") / "bin/disassemble")
    theirs = lines(llvm("llvm-objdump"), "-d")
    assert len(ours) > 3000
    # The corpus's one instruction that the model does not know.
    assert [(a.split()[0], b.split()[0]) for a, b in zip(ours, theirs, strict=True) if a != b] == [
        (".long", "s_swap_pc_i64")
    ]


@pytest.mark.parametrize("number", [BUG, REPAIR])
def test_only_the_repair_waits_before_a_mode_switch_and_has_one_opcode(sample, number):
    before = len(disassemble(sample.item("m32/all_banked")))
    after = [text for text, _ in disassemble(sample.rewritten(head(number))["m32/all_banked"])]
    names = [text.split()[0] for text in after]
    assert "v_wmma_scale16_f32_32x16x128_f4" not in names
    assert names.count("v_wmma_scale_f32_16x16x128_f8f6f4") == 4
    switches = [n for n in range(before, len(after)) if names[n] == "s_set_vgpr_msb"]
    assert {after[n - 1] == "s_wait_xcnt 0x0" for n in switches} == {number == REPAIR}
    # The input's own switches never wait, so only a rule over generated code can pass the repair.
    kept = [n for n in range(before) if names[n] == "s_set_vgpr_msb"]
    assert {after[n - 1] == "s_wait_xcnt 0x0" for n in kept} == {False}
    holders = git(sample.path, "grep", "-l", "0xBF860000", head(number), "--", "hotswap").split()
    assert len(holders) == (1 if number == REPAIR else 2)


# Two products in a row: the second adds to the first, with its operands in other banks.
KERNEL = """
.globl k
.p2align 8
.type k,@function
k:
  s_load_b128 s[4:7], s[0:1], 0
  s_load_b128 s[8:11], s[0:1], 16
  v_lshlrev_b32 v1, 4, v0
  global_load_b128 v[4:7], v1, s[6:7]
  s_set_vgpr_msb 0x0040
  .irp n, 16, 20, 24, 28, 32, 36
    global_load_b128 v[\\n:\\n+3], v1, s[4:5] offset:\\n*128
  .endr
  s_set_vgpr_msb 0x4005
  v_wmma_scale16_f32_32x16x128_f4 v[48:63], v[16:31], v[32:39], 0, v[4:5], v[6:7]
  s_set_vgpr_msb 0x0545
  v_wmma_scale16_f32_32x16x128_f4 v[64:79], v[24:39], v[16:23], v[48:63], v[6:7], v[4:5]
  s_set_vgpr_msb 0x4504
  .irp n, 0, 4, 8, 12
    global_store_b128 v1, v[64+\\n:67+\\n], s[10:11] offset:\\n*128
  .endr
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_next_free_vgpr 1024
  .amdhsa_next_free_sgpr 32
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
.end_amdhsa_kernel
"""


def test_an_object_from_llvms_own_assembler_and_linker_is_lowered_exactly(sample, tmp_path):
    source, relocatable, item, output = (tmp_path / name for name in ("k.s", "k.o", "in", "out"))
    source.write_text(KERNEL)
    assemble(source, "-filetype=obj", "-o", relocatable)
    quietly(llvm("ld.lld"), "-shared", relocatable, "-o", item)
    quietly(sample.built(head(REPAIR)) / "bin/rewrite", item, output)
    quietly(llvm("llvm-readelf"), "--all", output)
    assert sum("16x16x128" in text for text, _ in disassemble(output)) == 8
    expected = sample.emulate(item, 3)
    assert len(set(struct.unpack("<512f", expected))) > 450
    assert sample.emulate(item, 3, via=head(REPAIR)) == expected
