"""Changed functions are grouped by what happened to them, and the exceptions stand out."""

import random
import re
import subprocess
import sys
import time

import pytest

from stackqual.gates.changes.patterns import grouping as grouping_module
from stackqual.gates.changes.patterns.grouping import PatternFinder
from stackqual.gates.changes.programs import Part, Program, paired
from stackqual.gates.changes.readers.text import read_text

COMPARE = "movl {n}(%rdi), %ecx; cmpl %esi, %ecx; setbe %dl; movzbl %dl, %eax; ret"
RENAMED = "Only registers or labels differ"


def part(text, name="f", kind="function", **more):
    body = "".join(f"{line}\n" for line in text.split("; ")) if kind != "text" else text
    return Part(name, kind, body.encode(errors="surrogateescape"), **more)


def grouped(pairs, copies=None):
    finder = PatternFinder()
    for item, (old, new) in enumerate(pairs):
        finder.add((copies or {}).get(item, [item]), new.language, list(paired(old, new)))
    return finder.finish(pairs.__getitem__)


def functions(texts, language="x86-64", kind="function"):
    return [tuple(Program(language, [part(text, kind=kind)]) for text in sides) for sides in texts]


def counts(grouping):
    return [(pattern.title, len(pattern.members), pattern.rare) for pattern in grouping.patterns]


def titles(old, new, language="x86-64", kind="function"):
    return [pattern.title for pattern in grouped(functions([(old, new)], language, kind)).patterns]


def renamed(count):
    olds = (COMPARE.format(n=4 * n + 4) for n in range(count))
    return [(old, old.replace("%ecx", "%r10d")) for old in olds]


def signed(n):
    return COMPARE.format(n=n), COMPARE.format(n=n).replace("setbe", "setle")


def test_one_wrong_condition_stands_apart_from_renamed_registers():
    texts = renamed(300)
    texts.append((texts[0][0], texts[0][1].replace("setbe", "setle")))
    grouping = grouped(functions(texts))
    assert counts(grouping) == [(RENAMED, 300, False), ("setbe → setle", 1, True)]
    assert grouping.explained == 301
    assert "-setbe %dl\n" in grouping.patterns[1].diff
    assert "+setle %dl\n" in grouping.patterns[1].diff


def test_the_only_change_is_not_rare():
    grouping = grouped(functions([signed(n) for n in range(4)]))
    assert counts(grouping) == [("setbe → setle", 4, False)]


def test_copies_of_a_function_do_not_hide_that_its_change_is_rare():
    pairs = functions([*renamed(50), *[signed(8)] * 20])
    grouping = grouped(pairs, copies={50: [50, *range(100, 120)]})
    assert counts(grouping) == [(RENAMED, 50, False), ("setbe → setle", 40, True)]


@pytest.mark.parametrize(
    ("language", "old", "new", "title"),
    [
        ("x86-64", "movl $5, %eax; ret", "movl $6, %eax; ret", "movl $5 → $6"),
        ("x86-64", "movl 8(%rdi), %eax", "movl 12(%rdi), %eax", "movl 8(%r64) → 12(%r64)"),
        ("x86-64", "addl %esi, %edi", "addq %rsi, %rdi", "addl → addq"),
        ("x86-64", "add edi, esi", "add rdi, rsi", "add %r32, %r32 → %r64, %r64"),
        ("x86-64", "call malloc@PLT; ret", "call free@PLT; ret", "call malloc → call free"),
        ("x86-64", "leaq a(%rip), %rax", "leaq b(%rip), %rax", "leaq a → leaq b"),
        (
            "x86-64",
            'leaq <"%eax">(%rip), %rax',
            'leaq <"%ecx">(%rip), %rax',
            'leaq <"%eax">(%rip) → <"%ecx">(%rip)',
        ),
        ("x86-64", "movl $0, %eax; ret", "xorl %eax, %eax; ret", "movl → xorl"),
        ("x86-64", "ret", "endbr64; ret", "Gains endbr64"),
        (
            "x86-64",
            "incl %eax; decl %edx",
            "decl %edx; incl %eax",
            "Same opcodes and constants in another order",
        ),
        (
            "x86-64",
            "movq 8(%rsp), %rax",
            "movq 16(%rsp), %rax",
            "Stack offsets or frame sizes differ",
        ),
        ("x86-64", "je .L1; incl %eax; .L1:; ret", "je .L7; incl %eax; .L7:; ret", RENAMED),
        (
            "x86-64",
            "je .L1; incl %eax; .L1:; ret",
            "je .L1; .L1:; incl %eax; ret",
            "A branch goes to another instruction",
        ),
        (
            "x86-64",
            "movl %edi, %eax; subl %esi, %eax",
            "movl %esi, %eax; subl %edi, %eax",
            "Registers differ by more than a renaming",
        ),
        (
            "x86-64",
            "movl $1, %ecx; movl $2, %edx; movl %ecx, %eax",
            "movl $1, %ecx; movl $2, %edx; movl %edx, %eax",
            "movl uses another register",
        ),
        ("aarch64", "sub w0, w0, w1; ret", "sub w0, w1, w0; ret", "sub has its operands swapped"),
        ("aarch64", "ldr w8, [x0]; add w0, w8, w1", "ldr w9, [x0]; add w0, w9, w1", RENAMED),
        ("aarch64", "cmp w0, w1; cset w0, ls", "cmp w0, w1; cset w0, le", "cset ls → cset le"),
        ("aarch64", "ldr x0, [x0]", "ldr w0, [x0]", "ldr %x, [%x] → %w, [%x]"),
        ("amdgpu", "s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0) → vmcnt(1)"),
        (
            "amdgpu",
            "s_waitcnt vmcnt(0)",
            "s_waitcnt lgkmcnt(0)",
            "s_waitcnt vmcnt → s_waitcnt lgkmcnt",
        ),
        (
            "amdgpu",
            "v_pk_add_f16 v0, v1, v2 op_sel:[0,1]",
            "v_pk_add_f16 v0, v1, v2 op_sel:[1,0]",
            "v_pk_add_f16 op_sel:[0,1] → op_sel:[1,0]",
        ),
        ("amdgpu", "v_add_f32 v0, v1, v2", "v_add_f32 v0, -v1, v2", "v_add_f32 %v → -%v"),
        (
            "amdgpu",
            "s_load_dwordx2 s[2:3], s[0:1], 0; v_mov_b32 v1, s3",
            "s_load_dwordx2 s[6:7], s[0:1], 0; v_mov_b32 v1, s7",
            RENAMED,
        ),
        (
            "amdgpu",
            "s_load_dwordx2 s[2:3], s[0:1], 0; v_mov_b32 v1, s3",
            "s_load_dwordx2 s[6:7], s[0:1], 0; v_mov_b32 v1, s6",
            "Registers differ by more than a renaming",
        ),
        ("other-code", "sltu a0, a0, a1", "slt a0, a0, a1", "sltu → slt"),
        ("llvm-ir", "%2 = icmp ule i32 %0, %1", "%2 = icmp sle i32 %0, %1", "icmp ule → icmp sle"),
        ("llvm-ir", "%2 = add nsw i32 %0, 1", "%2 = add i32 %0, 1", "add nsw → add"),
        ("llvm-ir", "tail call void @a()", "tail call void @b()", "call @a → call @b"),
        ("llvm-ir", "define i32 @f() nounwind {", "define i32 @f() {", "define nounwind → define"),
        (
            "llvm-ir",
            "%2 = add i32 %0, 1; ret i32 %2",
            "%sum = add i32 %0, 1; ret i32 %sum",
            RENAMED,
        ),
        (
            "llvm-ir",
            "define i32 @f(i32 %0, i32 %1) {; %3 = sub i32 %0, %1",
            "define i32 @f(i32 %0, i32 %1) {; %3 = sub i32 %1, %0",
            "sub has its operands swapped",
        ),
        (
            "llvm-ir",
            "br i1 %0, label %2, label %3; 2:; ret i32 0; 3:; ret i32 1",
            "br i1 %0, label %3, label %2; 2:; ret i32 0; 3:; ret i32 1",
            "br has its operands swapped",
        ),
    ],
)
def test_a_title_says_what_happened(language, old, new, title):
    assert titles(old, new, language) == [title]


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        ("took 12 ms\n", "took 345 ms\n", "Numbers differ in: took N ms"),
        ("sum -76\n", "sum 180\n", "Numbers differ in: sum N"),
        ("a\nstatus: ok\n", "a\nstatus: failed\n", "ok → failed"),
        ("a b\n", "a\tb\n", "White space differs"),
        ("a\n", "a\r\n", "Line endings differ"),
        ("a\n", "a", "The newline at the end differs"),
        ("a\nb\n", "b\na\n", "Same lines in another order"),
        ("a\n", "a\nwarning 7\n", "Line added: warning N"),
        ("a\n", "a\n\x1b[2J\udcff\n", "Line added: \\x1b[NJ\\xff"),
    ],
)
def test_text_is_compared_by_masked_lines(old, new, title):
    assert titles(old, new, "text", "text") == [title]


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        ([], [part("ret")], "Function added"),
        ([part("ret")], [], "Function removed"),
        ([part("ret")], [part("ret", "g")], "Function renamed"),
        ([part(".long 1", "t", "data")], [part(".long 2", "t", "data")], "Data of t differs"),
        ([part(".long 1", "t", "data")], [part(".long 1", "u", "data")], "Data renamed"),
        ([part(".mode 1", "k", "metadata")], [part(".mode 3", "k", "metadata")], ".mode 1 → 3"),
        (
            [part("ret", figures={"lds": 0})],
            [part("ret", figures={"lds": 64})],
            "Same code, but lds differs",
        ),
        (
            [part("ret", offset=9)],
            [part("ret", offset=20)],
            "Only comments, directives or layout differ",
        ),
        (
            [part("ret", "f", offset=1), part("nop", "g", offset=9)],
            [part("nop", "g", offset=1), part("ret", "f", offset=9)],
            "Same functions and data in another order",
        ),
    ],
)
def test_every_other_change_has_a_pattern(old, new, title):
    grouping = grouped([(Program("x86-64", old), Program("x86-64", new))])
    assert counts(grouping) == [(title, 1, False)]


def test_a_changed_flag_does_not_hide_a_changed_constant():
    found = titles("%2 = add nsw i32 %0, 1", "%2 = add i32 %0, 2", "llvm-ir")
    assert found == ["Constants of add differ; add nsw → add"]


def test_a_joint_title_lists_opcodes_once():
    stores = "strb w0, {0}; nop; strh w1, {0}".format
    texts = [(stores("[x2]"), stores(place)) for place in ("[x2, x3]", "[x2, w3]")]
    assert counts(grouped(functions(texts, "aarch64"))) == [
        ("Operands of strb, strh differ", 2, False)
    ]
    assert titles("ret", "a; b; c; d; e; f; ret") == ["Gains a, b, c, d, e, +1 more"]


def test_a_new_name_does_not_hide_a_change():
    names = "f.part.0", "f.isra.0"
    pair = [Program("x86-64", [part(*side)]) for side in zip(signed(4), names, strict=True)]
    assert counts(grouped([pair])) == [("setbe → setle; Function renamed", 1, False)]


def test_described_outputs_are_grouped_by_title():
    finder = PatternFinder()
    for item in range(3):
        finder.add_described([item], "numbers", "Numbers differ", f"diff {item}")
    [pattern] = finder.finish(None).patterns
    assert (pattern.kind, pattern.members, pattern.diff) == ("numbers", [0, 1, 2], "diff 0")


def checked(n, branch="jne"):
    """A function, and the same with a check of the stack."""
    old = COMPARE.format(n=4 * n)
    check = f"subq %fs:40, %rdx; {branch} .L9; ret; .L9:; call __stack_chk_fail@PLT"
    return old, old.replace("ret", check)


def test_edits_that_always_occur_together_are_joined_and_the_odd_one_is_not():
    texts = [checked(n) for n in range(1, 40)]
    texts[7] = texts[7][0], texts[7][1].replace("setbe", "setle")
    assert counts(grouped(functions(texts))) == [
        ("Gains call __stack_chk_fail, subq, jne", 39, False),
        ("setbe → setle", 1, True),
    ]


def test_a_new_instruction_that_is_unlike_its_kind_is_rare():
    texts = [checked(n) for n in range(1, 60)] + [checked(60, "je")]
    # Elsewhere, gaining a je is nothing special.
    texts += [(old, f"je .L1; {old}; .L1:") for old, _ in renamed(20)]
    [rare] = [pattern for pattern in grouped(functions(texts)).patterns if pattern.rare]
    assert (rare.title, rare.members) == ("Unlike the same change elsewhere: jne → je", [59])
    assert "+je .L9\n" in rare.diff


def test_an_inverted_branch_is_suspect_only_if_its_successors_stay():
    old = "testl %edi, %edi; je .L1; movl $1, %eax; ret; .L1:; xorl %eax, %eax; ret"
    exchanged = "testl %edi, %edi; jne .L1; xorl %eax, %eax; ret; .L1:; movl $1, %eax; ret"
    assert titles(old, exchanged) == ["Gains jne; loses je"]
    assert titles(old, old.replace("je", "jne")) == ["je → jne"]


def first_rare(texts):
    rare = [pattern for pattern in grouped(functions(renamed(40) + texts)).patterns if pattern.rare]
    return rare[0].title


def test_an_instruction_added_beside_a_replacement_does_not_hide_it():
    added = "endbr64; pushq %rbp; movq %rsp, %rbp"
    assert "movl $32 → $31" in titles("movl $32, %eax; ret", f"{added}; movl $31, %eax; ret")[0]


def test_a_change_that_another_makes_up_for_is_less_suspect():
    loop = "movl ${}, %eax; call g; nop; nop; nop; nop; cmpl ${}, %ebx; ret"
    alone = loop.format(7, 5), loop.format(7, 6)
    assert first_rare([(loop.format(1, 2), loop.format(2, 3)), alone]) == "cmpl $5 → $6"


def test_a_change_of_a_common_opcode_is_more_suspect_than_one_of_a_scarce_opcode():
    texts = [(f"{opcode} $1, %ecx; ret", f"{opcode} $2, %ecx; ret") for opcode in ("andl", "cmpl")]
    assert first_rare(texts) == "cmpl $1 → $2"


def test_adding_a_negative_frame_size_is_subtracting_it():
    old = "subq $120, %rsp; call g"
    assert titles(old, "addq $-128, %rsp; call g") == ["Stack offsets or frame sizes differ"]
    assert titles(old, "addq $120, %rsp; call g") == ["subq → addq"]


def test_constants_that_differ_everywhere_are_one_pattern():
    texts = [(f"movl ${n}, %eax; ret", f"movl ${n + 1}, %eax; ret") for n in range(100)]
    assert counts(grouped(functions([*texts, signed(4)]))) == [
        ("Constants or offsets differ: movl", 100, False),
        ("setbe → setle", 1, True),
    ]


def test_a_long_tail_is_folded_into_families_but_a_single_edit_is_not():
    opcodes = [
        stem + width for stem in ("add", "sub", "and", "or", "shl", "sar") for width in "bwlq"
    ]
    olds = (old for old, _ in renamed(200))
    texts = [
        (old, f"{opcode} $1, (%rdi); {old}") for opcode, old in zip(opcodes * 8, olds, strict=False)
    ]
    texts.append(("ret", "negl %eax; ret"))
    grouping = grouped(functions(texts))
    common = [pattern.title for pattern in grouping.patterns if not pattern.rare]
    assert len(common) == 20
    assert "Integer arithmetic added or removed: subb, subl, subq, subw" in common
    assert counts(grouping)[20:] == [("Gains negl", 1, True)]
    assert grouping.explained == len(texts) - 1


def test_edits_past_the_limit_are_still_counted(monkeypatch):
    monkeypatch.setattr(grouping_module, "MOST_DISTINCT_EDITS", 3)
    grouping = grouped(functions([("ret", f"op{n}; ret") for n in range(9)]))
    assert counts(grouping)[0] == ("More kinds of change than can be told apart", 6, False)
    assert grouping.patterns[0].diff


def test_the_example_is_the_smallest_function_and_shows_only_its_pattern():
    filler = "; ".join(f"movl {4 * n}(%rdi), %eax" for n in range(100))
    old = f"{filler}; {COMPARE.format(n=4)}"
    wrong = "endbr64; " + old.replace("setbe", "setle")
    texts = [(old, wrong), *((text, f"endbr64; {text}") for text, _ in renamed(9))]
    common, rare = grouped(functions(texts)).patterns
    assert common.members[0] == 1
    assert rare.diff.splitlines() == [
        "@@ -101,5 +102,5 @@",
        " movl 4(%rdi), %ecx",
        " cmpl %esi, %ecx",
        "-setbe %dl",
        "+setle %dl",
        " movzbl %dl, %eax",
        " ret",
    ]


def test_ids_are_the_same_in_another_process_and_beside_other_changes():
    program = (
        "from tests.gates.changes.test_patterns import *;"
        "print(*grouped(functions([signed(4)])).patterns[0].edits)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    rare = grouped(functions([*renamed(20), signed(8)])).patterns[1]
    assert list(rare.edits) == printed.split()


def test_huge_functions_and_lines_cost_little():
    chance = random.Random(1)
    lines = [f"addl ${chance.randrange(50)}, %eax" for _ in range(30_000)]
    wrong = ["nop", *lines[:20_000], "sub" + lines[20_000][3:], *lines[20_001:]]
    pairs = functions([("; ".join(lines), "; ".join(wrong))])
    for filler in ('<"', "(", "a", "1.", "%", "\\"):
        line = "mov " + filler * 10_000
        pairs += functions([(f"{line} 1", f"{line} 2")])
        pairs += functions([(f"{line} x\n", f"{line} y\n")], "text", "text")
    start = time.process_time()
    grouping = grouped(pairs)
    assert time.process_time() - start < 5
    assert any("addl → subl" in pattern.title for pattern in grouping.patterns)
    for pattern in grouping.patterns:
        assert len(pattern.title) < 300
        assert 0 < len(pattern.diff) < 2000


@pytest.mark.parametrize(
    "language", ["x86-64", "aarch64", "amdgpu", "llvm-ir", "other-code", "text"]
)
def test_any_change_is_accounted_for_with_a_true_diff(language):
    chance = random.Random(language)
    spelt = 'addl je ret call %eax %1 = x1 v[0:3] $1 8(%rsp) .L1 .L1: , " < @f \x00'
    words = ["", *spelt.split()]
    kind = "text" if language == "text" else "function"

    def line():
        return " ".join(chance.choices(words, k=chance.randrange(1, 4)))

    sides = []
    while len(sides) < 150:
        old = [line() for _ in range(chance.randrange(1, 40))]
        new = [line() if chance.random() < 0.1 else same for same in old if chance.random() < 0.95]
        if new and old != new:
            sides.append((old, new))
    bodies = [["".join(f"{text}\n" for text in side).encode() for side in two] for two in sides]
    grouping = grouped([[Program(language, [Part("f", kind, b)]) for b in two] for two in bodies])
    assert {at for pattern in grouping.patterns for at in pattern.members} == set(range(150))
    assert len({pattern.id for pattern in grouping.patterns}) == len(grouping.patterns)
    for pattern in grouping.patterns[:100]:
        assert pattern.title.isprintable()
        assert 0 < pattern.diff.count("\n") <= 30
        for ranges, hunk in re.findall(r"(?m)^@@ (.*) @@\n((?:[-+ ].*\n)*)", pattern.diff):
            for side, mark, span in zip(
                sides[pattern.members[0]], "-+", ranges.split(), strict=True
            ):
                start, count = map(int, span[1:].split(","))
                shown = [text[1:] for text in hunk.splitlines() if text[0] in (mark, " ")]
                expected = side[start - 1 : start - 1 + count] if count else []
                assert shown == [text.replace("\0", "\\x00") for text in expected]


def test_a_miscompile_stands_out_among_a_real_compilers_changes():
    source = "int g(int);\nint le(unsigned a, unsigned b) { return a <= b; }\n" + "".join(
        f"int f{n}(int *p) {{ return g(p[{n}]) {'+-^*'[n % 4]} p[1]; }}\n" for n in range(40)
    )
    old, new = (
        subprocess.check_output(
            ["gcc", "-O2", "-S", "-xc", "-", "-o-", flag], input=source.encode()
        )
        for flag in ("-fno-stack-protector", "-fstack-protector-all")
    )
    wrong, planted = re.subn(rb"set(be|nb)", b"setle", new)
    if not planted:
        pytest.skip("This gcc does not compile for x86-64.")
    grouping = grouped([(read_text(old), read_text(wrong))])
    first = next(pattern for pattern in grouping.patterns if pattern.rare)
    assert "setle" in first.title
    assert [grouping.functions[at][1] for at in first.members] == ["le"]
    assert grouping.explained == len(grouping.functions) == 41
