"""Outputs are read as functions, data and metadata that change only if their meaning does."""

import os
import random
import re
import subprocess
import time

import pytest

from stackqual.core.policy_fields import Limits
from stackqual.gates.changes.programs import Part, Program, paired
from stackqual.gates.changes.readers.objects import add_code_sizes, read_objects
from stackqual.gates.changes.readers.text import read_text
from stackqual.gates.task import TaskContext
from stackqual_workers.runner_process import RunnerProcess
from tests.support.programs import LLVM, llvm, program

C = """
int puts(const char *), other(int);
__attribute__((cold, noreturn)) void die(void);
int table[4] = {1, 2, 3, 4};
static int counter;
double scale(double x) { return x * 3.25; }
int greet(void) { return puts("hello,  # world; /* x") + counter++; }
int choose(int x, int y) {
    switch (x) {
    case 0: return other(y);
    case 1: return y + 3;
    case 2: return y * y;
    case 3: return y ^ 9;
    case 4: return y / 7;
    case 5: die();
    }
    return 0;
}
__attribute__((weak)) int sum(int *p, int n) { int s = 0; while (n--) s += other(*p++); return s; }
"""
EARLIER = """
int puts(const char *);
double earlier(double x, int n) { while (n--) x = x * 7.5 + puts("first"); return x; }
"""
IR = """source_filename = "a.c"

@.str = private unnamed_addr constant [6 x i8] c"a; #0\\00", align 1
@count = global i32 5

define i32 @callee(ptr %p) #1 {
  %v = load volatile i32, ptr %p, !range !0
  ret i32 %v
}

; The second function.
define void @caller(ptr %out, i32 %n) #0 {
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %done, label %work

work:                                   ; preds = %0
  %v = call i32 @callee(ptr @.str)
  store i32 %v, ptr %out
  br label %done

done:
  ret void
}

attributes #0 = { nounwind }
attributes #1 = { noinline nounwind }

!0 = !{i32 0, i32 10}
"""
KERNEL = """
define amdgpu_kernel void @kernel(ptr addrspace(1) %out, i32 %n) {
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %done, label %work
work:
  %v = call i32 @helper(i32 %n)
  store i32 %v, ptr addrspace(1) %out
  br label %done
done:
  ret void
}
define hidden i32 @helper(i32 %n) noinline nounwind {
  %v = mul i32 %n, 77
  ret i32 %v
}
"""
FIRST = "define hidden i32 @first(i32 %n) nounwind {\n  %v = udiv i32 9, %n\n  ret i32 %v\n}\n"
AMDGPU = ("-mtriple=amdgcn-amd-amdhsa", "-mcpu=gfx90a")
AARCH64 = ("-mtriple=aarch64-linux-gnu", "-relocation-model=pic")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    runner, env = RunnerProcess(), {"PATH": f"{LLVM}:{os.environ['PATH']}"}
    yield TaskContext(runner, None, Limits(), env, tmp_path_factory.mktemp("read"), {}, None)
    runner.close()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Runs a tool on some input, and returns what it wrote."""
    folder, built = tmp_path_factory.mktemp("build"), {}

    def run(source, *command):
        if (source, command) not in built:
            (folder / "in").write_bytes(source if isinstance(source, bytes) else source.encode())
            subprocess.run([*command, "in", "-o", "out"], cwd=folder, check=True)
            built[source, command] = (folder / "out").read_bytes()
        return built[source, command]

    return run


@pytest.fixture(scope="module")
def gcc(build):
    return lambda source, *flags: build(source, program("gcc", "gcc"), "-O2", *flags, "-xc")


@pytest.fixture(scope="module")
def llc(build):
    return lambda source, *flags: build(source, llvm("llc"), *flags)


def changed(old, new, kinds=("function", "data", "metadata")):
    pairs = [(a, b) for a, b in paired(old, new) if not (a and b and a.body == b.body)]
    return {(b or a).name for a, b in pairs if (b or a).kind in kinds}


def functions(read):
    return {part.name: part for part in read.parts if part.kind == "function"}


def figures(read, *names):
    return {name: [part.figures[n] for n in names] for name, part in functions(read).items()}


@pytest.mark.parametrize(
    ("text", "language", "body"),
    [
        (
            b"f:\n\tcmpl\t$3,%edi # x\n\tsetbe %al\n\tret\n",
            "x86-64",
            b"cmpl $3, %edi\nsetbe %al\nret\n",
        ),
        (
            b"f: mov eax, 1; lock; inc dword ptr [rdi]",
            "x86-64",
            b"mov eax, 1\nlock inc dword ptr [rdi]\n",
        ),
        (b"f:\n add w0, w0, #1 // x\n ret\n", "aarch64", b"add w0, w0, #1\nret\n"),
        (b"f:\n v_mov_b32 v0, 1 ; x\n s_endpgm\n", "amdgpu", b"v_mov_b32 v0, 1\ns_endpgm\n"),
        (b".text\nf:\n li a0, 1 # x\n .word 7\n", "other-code", b"li a0, 1\n.word 7\n"),
    ],
)
def test_assembly_that_was_written_by_hand(text, language, body):
    read = read_text(text)
    assert (read.language, [(p.name, p.body) for p in read.parts]) == (language, [("f", body)])


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"build:\n  image: debian\n  script:\n    - make\n",
        b"all:\n\tgcc -o a a.c\nclean:\n\trm a\n",
        b"try:\n    ret = call(x)\nfinally:\n    pass\n",
        b"summary:\n  passed 12 tests, 100% of all\nerrors:\n  none\n",
        b".text   120   0\n.data   8   0\n",
        b"a.o:     file format elf64-x86-64\n\nSections:\n  0 .text 00000101\n",
    ],
)
def test_other_text_stays_as_it_was_written(text):
    assert read_text(text) == Program("text", [Part("", "text", text)])


@pytest.mark.parametrize("flags", [(), ("-masm=intel",)])
def test_renumbered_labels_and_debug_info_change_no_function(gcc, flags):
    old, new = read_text(gcc(C, "-S", *flags)), read_text(gcc(EARLIER + C, "-S", "-g", *flags))
    assert changed(old, new) == {"earlier", "debug info"}
    assert "choose.cold" in functions(old)
    assert b'<"hello,  # world; /* x">' in functions(old)["greet"].body


@pytest.mark.parametrize(
    ("before", "after", "part"),
    [
        (rb"1074397184", rb"1074397185", "scale"),
        (rb",  #", rb", #", "greet"),
        (rb"(\t\.long\t\.L.*\n)(.*\n)", rb"\2\1", "choose"),
        (rb"\.long\t3\n", rb".long\t5\n", "table"),
        (rb"\.weak\t", rb".globl\t", "sum"),
        (rb"counter,4,4", rb"counter,2,4", "counter"),
        (rb'GNU-stack,""', rb'GNU-stack,"x"', ".note.GNU-stack"),
    ],
)
def test_an_edit_of_assembly_changes_the_part_that_it_affects(gcc, before, after, part):
    text = gcc(C, "-S")
    assert changed(read_text(text), read_text(re.sub(before, after, text, count=1))) == {part}


def test_ir_is_compared_by_the_content_of_what_it_numbers():
    old = read_text(IR.encode())
    assert figures(old, "instructions") == {"callee": [2], "caller": [6]}
    renumbered = IR.replace("!0", "!7").replace("#1", "#4").replace("@.str", "@.str.3")
    debugged = renumbered.replace("ret void", "ret void, !dbg !9") + "!9 = !DILocation(line: 1)\n"
    assert changed(old, read_text(debugged.encode())) == {"debug info"}
    for before, after, part in [
        ("i32 10}", "i32 11}", "callee"),
        ("noinline ", "", "callee"),
        ("a; #0", "a; #1", "caller"),
        ("i32 5", "i32 6", "count"),
    ]:
        assert changed(old, read_text(IR.replace(before, after).encode())) == {part}


@pytest.fixture(scope="module")
def samples(gcc, llc, tmp_path_factory):
    file = tmp_path_factory.mktemp("listed") / "a.o"
    file.write_bytes(gcc(C, "-c"))
    tools = llvm("llvm-objdump"), program("objdump", "binutils")
    listings = [subprocess.check_output([tool, "-dr", file]) for tool in tools]
    apple = llc(IR, "-mtriple=arm64-apple-macos")
    return [gcc(C, "-S"), apple, llc(KERNEL, *AMDGPU), IR.encode(), *listings]


def test_line_endings_and_a_bom_change_only_the_offsets(samples):
    for text in samples:
        saved = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
        clean, read = read_text(text), read_text(saved)
        assert (read.language, changed(clean, read)) == (clean.language, set())
        assert len(functions(read)) > 1
        for name, part in functions(read).items():
            assert part.figures == functions(clean)[name].figures
            assert name.encode() in saved[part.offset :].partition(b"\n")[0]


def test_listings_have_the_figures_of_the_object(samples, gcc, context):
    [expected] = read_objects([gcc(C, "-c")], None, context)
    for listing in samples[-2:]:
        read = read_text(listing)
        names = "instructions", "code_size"
        assert figures(read, *names) == figures(expected, *names)
        assert re.search(rb"\njmp other\n", functions(read)["choose"].body)


def test_damaged_and_repetitive_texts_are_read_quickly(samples):
    chance, began = random.Random(1), time.process_time()
    for _ in range(120):
        text = chance.choice(samples)
        at = chance.randrange(len(text))
        piece = text[at : at + chance.choice([1, 3, 9, 60])]
        read = read_text(text[:at] + piece * (20_000 // len(piece)) + text[at + 2 :])
        offsets = [part.offset for part in read.parts]
        assert offsets == sorted(offsets)
        assert len({(part.kind, part.name) for part in read.parts}) == len(read.parts)
        assert Program.from_bytes(read.to_bytes()) == read
    assert time.process_time() - began < 5


def test_ir_that_would_grow_hundreds_of_times_is_compared_as_text():
    text = b"declare void @f()" + b"#0" * 400_000 + b"\nattributes #0 = { " + b"cold " * 80 + b"}"
    assert read_text(text).language == "text"


def test_assembly_and_objects_have_the_same_figures(gcc, llc, context):
    texts = [gcc(C, "-S"), llc(IR, "-mtriple=x86_64"), llc(IR, *AARCH64), llc(KERNEL, *AMDGPU)]
    objects = [
        gcc(C, "-c"),
        llc(IR, "-mtriple=x86_64", "-filetype=obj"),
        llc(IR, *AARCH64, "-filetype=obj"),
        llc(KERNEL, *AMDGPU, "-filetype=obj"),
    ]
    refused = b"f:\n\tmovl %eax, %rbx\n\tret\n"
    pairs = [(text, read_text(text)) for text in [refused, *texts]]
    add_code_sizes(pairs, context)
    assert pairs[0][1].parts[0].figures == {"instructions": 2}
    read = read_objects(objects, None, context)
    assert [each.language for each in read] == ["x86-64", "x86-64", "aarch64", "amdgpu"]
    for (_, text), binary in zip(pairs[1:], read, strict=True):
        names = "instructions", "code_size"
        assert (text.language, figures(text, *names)) == (binary.language, figures(binary, *names))
    assert functions(read[3])["kernel"].figures["vgprs"] > 0
    assert (list(context.folder.iterdir()), context.runs) == ([], [])


@pytest.mark.parametrize("disassembler", [None, "objdump -d"])
@pytest.mark.parametrize("flags", [("-c",), ("-shared", "-fPIC", "-nostdlib")])
def test_x86_code_that_only_moved_is_unchanged(gcc, context, flags, disassembler):
    edited = C.replace("3.25", "3.5").replace("return other", "return puts").replace("3, 4", "3, 5")
    edited = edited.replace("puts(y)", "puts((char *)(long)y)")
    built = [gcc(source, *flags) for source in (C, EARLIER + C, edited)]
    old, moved, new = read_objects(built, disassembler, context)
    assert changed(old, moved, ["function"]) == {"earlier"}
    assert changed(old, new, ["function"]) >= {"scale", "choose"}
    assert "table" in changed(old, new) - changed(old, moved)


@pytest.mark.parametrize(("source", "flags"), [(IR, AARCH64), (KERNEL, AMDGPU)], ids=["arm", "gpu"])
def test_linked_code_that_only_moved_is_unchanged(build, llc, context, source, flags):
    earlier = source.replace("define ", FIRST + "define ", 1)
    objects = [llc(text, *flags, "-filetype=obj") for text in (source, earlier)]
    linked = [build(each, llvm("ld.lld"), "-shared") for each in objects]
    read = read_objects(objects + linked, None, context)
    for old, new in (read[:2], read[2:]):
        assert changed(old, new, ["function", "data"]) == {"first"}


@pytest.mark.parametrize("output", ["asm", "obj"])
def test_a_kernels_metadata_does_not_repeat_its_figures(llc, context, output):
    def read(content):
        return read_text(content) if output == "asm" else read_objects([content], None, context)[0]

    hungry = 'call void asm sideeffect "", "~{v90},~{s70}"()\n  ret void'
    sources = KERNEL, KERNEL.replace("ret void", hungry)
    old, new = (read(llc(source, *AMDGPU, f"-filetype={output}")) for source in sources)
    assert functions(old)["kernel"].figures["vgprs"] < functions(new)["kernel"].figures["vgprs"]
    assert "kernel" not in changed(old, new, ["metadata"])
    assert changed(old, new, ["data"]) == set()


def test_a_descriptor_that_reserves_too_few_registers_is_a_change(build, llc, context):
    hungry = KERNEL.replace("ret void", 'call void asm sideeffect "", "~{v90}"()\n  ret void')
    text = llc(hungry, *AMDGPU)
    wrong = re.sub(rb"(next_free_vgpr|accum_offset) .*", rb"\1 40", text)
    assembler = llvm("llvm-mc"), "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-filetype=obj"
    objects = read_objects([build(each, *assembler) for each in (text, wrong)], None, context)
    for old, new in (objects, map(read_text, (text, wrong))):
        assert changed(old, new) == {"kernel"}


def test_a_call_of_another_symbol_changes_an_object(gcc, context):
    content = gcc(C, "-c")
    old, new = read_objects([content, content.replace(b"\0die\0", b"\0end\0")], None, context)
    assert changed(old, new) == {"choose.cold", "symbols"}


def test_a_stripped_file_has_a_function_for_its_section(gcc, context):
    flags = "-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden", "-s"
    [read] = read_objects([gcc(C, *flags)], None, context)
    assert functions(read)[".text"].figures["instructions"] > 50


def test_what_cannot_be_read_has_a_problem(gcc, context):
    content = gcc(C, "-c")
    unknown, short, whole = read_objects([b"\0\1\2", content[:20], content], None, context)
    assert unknown == Program("binary", [], "its format is unknown")
    assert (short.problem, whole.problem) == ("its header is cut short or damaged", None)
    [read] = read_objects([content], ("no-such-disassembler",), context)
    assert "no-such-disassembler" in read.problem
    assert {".text", "table", "sections"} <= {part.name for part in read.parts}


def test_damaged_objects_never_raise(gcc, context):
    chance, contents = random.Random(2), []
    for _ in range(60):
        content = bytearray(gcc(C, "-c"))
        for _ in range(8):
            content[chance.randrange(16, len(content))] = chance.choice([0, 1, 128, 255])
        contents.append(bytes(content))
    read = read_objects(contents, ("no-such-disassembler",), context)
    assert all(each.problem or each.parts for each in read)


def test_a_renamed_function_is_paired():
    def listed(*parts):
        return Program("x86-64", [Part(name, "function", body) for name, body in parts])

    rust = "_ZN1a1f17h{:016x}E"
    old = listed(("f.isra.0", b"a"), (rust.format(1), b"b"), ("g", b"c"), ("gone", b"d"))
    new = listed(("h", b"c"), ("f.constprop.1", b"x"), (rust.format(2), b"y"), ("added", b"z"))
    assert [(a and a.name, b and b.name) for a, b in paired(old, new)] == [
        ("g", "h"),
        ("f.isra.0", "f.constprop.1"),
        (rust.format(1), rust.format(2)),
        (None, "added"),
        ("gone", None),
    ]
