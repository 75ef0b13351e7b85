import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.core.errors import PolicyError
from stackqual.gates.formats.assembly import ObjdumpListing, split_listing, text_code
from stackqual.gates.instruction_rules import Inspection, Rule, new_undecodable_words
from stackqual.gates.policy_file import parse_policy
from tests.support.programs import llvm, program
from tests.support.project import CORPUS_GATE

GFX1250 = ("-triple=amdgcn-amd-amdhsa", "-mcpu=gfx1250")
WAIT, SWITCH = "s_wait_xcnt 0x0", "s_set_vgpr_msb 1"
BEFORE = Rule(name="before", each="s_set_vgpr_msb", preceded_by=r"s_wait_xcnt 0x0\b")
AFTER = Rule(name="after", each="s_wait_xcnt", followed_by="s_set_vgpr_msb")
GENERATED = BEFORE.model_copy(update={"scope": "generated"})


def text(folder, source, name="a.s"):
    (folder / name).write_bytes(source.encode())
    return text_code(folder / name)


def listing(folder, source, target=GFX1250, tool=None, *options, name="a"):
    command = [llvm("llvm-mc"), *target, "-filetype=obj", "-o", folder / f"{name}.o"]
    subprocess.run(command, input=source.encode(), check=True)
    with (folder / name).open("wb") as file:
        command = [tool or llvm("llvm-objdump"), "-d", *options, folder / f"{name}.o"]
        subprocess.run(command, stdout=file, check=True)
    return ObjdumpListing(folder / name)


def counts(code, *rules, original=None):
    return {name: f.count for name, f in Inspection(code, rules).findings(original).items()}


def texts(code):
    return [instruction.text.decode() for instruction in code.instructions()]


@pytest.mark.parametrize("read", [text, listing])
@pytest.mark.parametrize(
    ("between", "broken"),
    [
        ("", ""),
        ("; s_nop 0\n// s_nop 0\n/* s_nop 0\ns_nop 0 */\n\n.set x, 1\ny = 2\n.Ltmp3:", ""),
        (".Lagain:", "before"),
        ("s_nop 0", "before after"),
        ("g:", "before after"),
        (".long 0xffffffff", "before after"),
        (".zero 64", "before after"),
        (".p2align 6", "before after"),
        ('.section .text.other,"ax"', "before after"),
    ],
)
def test_immediately_means_the_same_in_text_and_in_a_listing(tmp_path, read, between, broken):
    jump = "s_branch .Lagain" if "again" in between else ""
    code = read(tmp_path, f"f:\n{WAIT}\n{between}\n{SWITCH}\n{jump}\ns_endpgm\n")
    assert counts(code, BEFORE, AFTER) == {f"rule {name}": 1 for name in broken.split()}


def test_the_first_and_last_instructions_have_no_neighbour(tmp_path):
    assert counts(text(tmp_path, f"{SWITCH}\n{WAIT}"), BEFORE, AFTER) == {
        "rule before": 1,
        "rule after": 1,
    }
    assert counts(text(tmp_path, SWITCH.upper()), BEFORE) == {"rule before": 1}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            ".globl k ; begin k\nk: ; @k\n\tv_mov_b32 v0 /*v256*/,  1;no\n.amdgpu_metadata\n"
            'amdhsa.version:\nname: ud2\n.end_amdgpu_metadata\n.asciz "x\\"/*"\ns_endpgm//x',
            ["v_mov_b32 v0, 1", "s_endpgm"],
        ),
        (
            'f: # @f\n#APP\n1: lock; addl\t$1, (%rax) # imm = 1; ud2\n\tret #ud2\n.ascii "a;ud2"',
            ["lock", "addl $1, (%rax)", "ret"],
        ),
        (
            "f: // @f\n\tadd\tw8, w8, #1 // =1\n# 1 x\nadd x0, x0, #:lo12:v; svc #0\nmov x0, #N",
            ["add w8, w8, #1", "add x0, x0, #:lo12:v", "svc #0", "mov x0, #N"],
        ),
        (".section __TEXT,__text\n_f: ; @f\nmov w8, #1 ; no\nLBB0_1: ret", ["mov w8, #1", "ret"]),
    ],
)
def test_comments_of_each_machine_however_the_file_is_saved(tmp_path, source, expected):
    assert texts(text(tmp_path, source)) == expected
    assert texts(text(tmp_path, "\ufeff" + source.replace("\n", "\r\n\r\n"))) == expected
    assert texts(text(tmp_path, source.replace("\n", " \r") + "\x1b[0m")) == expected


X86 = "f: movabs $0x1122334455667788, %rax\ncall g\nnop\nlfence\n1: ret\njmp 1b\n.byte 6\n"


@pytest.mark.parametrize("options", [(), ("--no-show-raw-insn",), ("-r",)])
@pytest.mark.parametrize("gnu", [False, True])
def test_x86_listings_of_llvm_and_gnu(tmp_path, gnu, options):
    tool = program("objdump", "binutils") if gnu else None
    code = listing(tmp_path, X86, ["-triple=x86_64"], tool, *options)
    assert [i.address for i in code.instructions()] == [0, 10, 15, 16, 19, 20, 22]
    rules = [
        Rule(name="long", each="^call", preceded_by="^movabs"),
        Rule(name="unlinked", each="^nop", preceded_by="^call"),
        Rule(name="jumped to", each="^ret", preceded_by="^lfence"),
    ]
    assert counts(code, *rules) == {"rule jumped to": 1}
    assert [word.address for word in code.undecoded()] == [22]
    assert texts(text_code(code.path)) == texts(code)


def test_undecodable_words_are_excused_by_their_bytes(tmp_path):
    def words(name, *values):
        body = "".join(f".inst {value}\n" for value in values)
        return listing(tmp_path, f"f: nop\n{body}ret\n", ["-triple=aarch64"], name=name)

    original = words("in", 0xFFFFFFFF)
    assert new_undecodable_words(original, words("same", 0xD503201F, 0xFFFFFFFF)).count == 0
    assert new_undecodable_words(original, words("twice", 0xFFFFFFFF, 0xFFFFFFFF)).count == 1
    other = new_undecodable_words(original, words("other", 0xFFFFFFFE))
    assert other.message == "<unknown> at 0x4 in f cannot be decoded"


def test_generated_is_judged_function_by_function_and_shows_the_new_violation(tmp_path):
    old = f"s_nop 0\n{SWITCH}\ns_nop 1\n"
    original = text(tmp_path, f"f:\n{old}g:\n{old}", "in.s")
    moved = text(tmp_path, f"f:\ns_nop 5\n{WAIT}\n{SWITCH}\ng:\n{old}s_set_vgpr_msb 2\ns_endpgm")
    [finding] = Inspection(moved, [GENERATED]).findings(original).values()
    assert finding.message == (
        r"s_set_vgpr_msb 2 at line 9 in g is not preceded by 's_wait_xcnt 0x0\b'"
    )
    assert [(near["text"], near["offends"]) for near in finding.examples[0]["context"]] == [
        (SWITCH, False),
        ("s_nop 1", False),
        ("s_set_vgpr_msb 2", True),
        ("s_endpgm", False),
    ]
    assert counts(text(tmp_path, f"f:\n{old}{old}"), GENERATED, original=original) == {}
    other = text(tmp_path, f"f:\n{old}s_set_vgpr_msb 2")
    assert counts(other, GENERATED, original=original) == {"rule before": 1}


BODIES = st.lists(st.sampled_from([WAIT, SWITCH, "s_nop 0"]), min_size=1, max_size=6)


@settings(max_examples=60)
@given(st.lists(st.tuples(BODIES, BODIES), min_size=1, max_size=3))
def test_counts_agree_with_a_plain_model(tmp_path_factory, functions):
    def bare(body):
        return sum(b == SWITCH and a != WAIT for a, b in zip(["", *body], body, strict=False))

    def side(n):
        source = "".join(f"f{i}:\n" + "\n".join(f[n]) + "\n" for i, f in enumerate(functions))
        return text(tmp_path_factory.getbasetemp(), source, f"side{n}.s")

    assert sum(counts(side(1), BEFORE).values()) == sum(bare(new) for _, new in functions)
    beyond = sum(max(0, bare(new) - bare(old)) for old, new in functions)
    assert sum(counts(side(1), GENERATED, original=side(0)).values()) == beyond


def test_a_long_listing_is_split_and_searched_in_little_memory(tmp_path):
    line = b"\ts_nop 0" + b" " * 50 + b"// 000000001234: BF800000\n"
    with (tmp_path / "all").open("wb") as file:
        for number, lines in enumerate([300_000, 2]):
            file.write(b"\n/x/token-%d.o:\tfile format elf64-amdgpu\n" % number + line * lines)
        file.write(b"\t.long 0xffffffff // 000000001238: FFFFFFFF\n")
    tracemalloc.start()
    try:
        parts = split_listing(tmp_path / "all", "token")
        assert [len(list(part.undecoded())) for part in parts.values()] == [0, 1]
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert len(texts(parts[1])) == 3


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("rules = [{each = 'a'}]", "needs never, or each with"),
        ("rules = [{never = 'a', followed_by = 'b'}]", "make it two rules"),
        ("rules = [{never = '('}]", "not a regular expression"),
        (r"rules = [{never = 'mov\tx0'}]", "cannot match"),
        (r"rules = [{never = '^\s+nop'}]", "cannot match"),
        (r'rules = [{never = "nop\b"}]', "single quotes"),
        ("rules = [{never = 'a', scop = 'all'}]", "Did you mean scope"),
        ("rules = [{never = 'a'}, {never = 'a'}]", "its own name"),
        ("rules = [{never = 'a', when = {cpu = 1}}]", "no matrix axis cpu"),
        ("rules = [{never = 'a', when = {bank = [1, 2]}}]", "no cell with bank=2"),
        ("disassembler = ['python3', '{tree}/dis.py']", "judge itself"),
        ("disassembler = './dis -d'", "judge itself"),
        ("disassembler = 'objdump -d {output}'", "file names appended"),
    ],
)
def test_policy_mistakes(settings, said):
    gate = CORPUS_GATE.replace('"{output}"', '"{output}", "{bank}"') + "matrix = {bank = [0, 1]}\n"
    with pytest.raises(PolicyError, match=said):
        parse_policy(gate + settings, "policy")
