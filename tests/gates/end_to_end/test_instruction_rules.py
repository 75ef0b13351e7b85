import os

from stackqual.gates.task import TaskContext
from tests.support.programs import llvm
from tests.support.project import CORPUS_GATE
from tests.support.rack import Rack

REWRITER = CORPUS_GATE.replace('kind = "corpus"', 'kind = "rewriter"')
MFMA = """
declare <4 x float> @llvm.amdgcn.mfma.f32.4x4x1f32(float, float, <4 x float>, i32, i32, i32)
define amdgpu_kernel void @splat(ptr addrspace(1) %out) {
  %sum = call <4 x float> @llvm.amdgcn.mfma.f32.4x4x1f32(float 1.0, float 2.0,
    <4 x float> splat (float 1.0), i32 0, i32 0, i32 0)
  store <4 x float> %sum, ptr addrspace(1) %out
  ret void
}
"""
# Logs its calls, and lists each line of a file as an instruction.
DISASSEMBLER = r"""#!/bin/sh
echo $# >> "$MARKS/calls"
for file; do
    printf '%s:\tfile format mock\n0 <f>:\n' "$file"
    sed '/^data/d; s/^/\t/' "$file"
done
"""
MOCKED = REWRITER + 'checks = ["disassembles"]\ndisassembler = ["{base}/dis"]\njobs = 1\n'


def appends(*lines):
    return "#!/bin/sh\n(cat \"$1\"; printf '%s\\n' " + " ".join(map(repr, lines)) + ') > "$2"\n'


def test_a_rule_for_one_target_catches_a_real_compilers_literal(project):
    policy = CORPUS_GATE.replace('"{output}"', '"{output}", "{cpu}"') + (
        'only = "*.ll"\nmatrix = { cpu = ["gfx908", "gfx90a"] }\n'
        "rules = [{ never = 'v_mfma.*, 1\\.0$', when = { cpu = 'gfx908' } }]"
    )

    def compiler(flags):
        return f'#!/bin/sh\n{llvm("llc")} -mtriple=amdgcn-amd-amdhsa -mcpu=$3 {flags} "$1" -o "$2"'

    project.start(policy, tool=compiler(""), **{"corpus/splat.ll": MFMA})
    project.branch("work", {"tool": compiler("-mattr=-mfma-inline-literal-bug")})
    document = project.check()
    assert (document.exit, document.counts("corpus")) == (1, {"regressed": 1, "same": 1})
    assert "cpu=gfx908" in document.message
    assert " in splat is forbidden" in document.message


def test_an_item_that_is_wrong_already_is_worsened_by_one_more_violation(project):
    policy = REWRITER + "checks = ['idempotent']\nrules = [{ never = 'ud2' }, { never = 'hlt' }]"
    project.start(policy, tool=appends("ud2", "ud2"))
    for lines in (["ud2"] * 3, ["hlt"]):
        project.branch("work", {"tool": appends(*lines)})
        document = project.check()
        assert (document.exit, document.counts("corpus")) == (1, {"worsened": 3})
        assert f"rule never {lines[0]}: {lines[0]} at line 2" in document.message


def test_an_output_is_not_taken_for_unchanged_because_its_namesake_was(project, monkeypatch):
    stage = TaskContext.stage

    def on_a_disk_with_coarse_times(context, item):
        os.utime(copy := stage(context, item), (0, 0))
        return copy

    monkeypatch.setattr(TaskContext, "stage", on_a_disk_with_coarse_times)
    rule = "rules = [{ never = 'hlt', scope = 'generated' }]"
    items = {"corpus/one/k.s": "nop\n", "corpus/two/k.s": "ret\n"}
    project.start(REWRITER + f"checks = []\nonly = '*/k.s'\n{rule}", **items)
    with Rack(project) as rack:
        rack.worker("one")
        rack.open(1, {"tool": '#!/bin/sh\nsed s/ret/hlt/ "$1" > "$2"; touch -r "$1" "$2"'})
        judged = rack.settle(1)
    assert (judged.verdict, judged.gates[0].counts.regressed) == ("fail", 1)


def test_rules_that_see_nothing_are_no_quiet_pass(project):
    project.start(CORPUS_GATE + "rules = [{ each = 'typo', followed_by = 'nop' }]")
    project.branch("harmless", {"README": "x"})
    document = project.check()
    assert (document.exit, document.notes) == (0, ["no_evidence"])
    for output, said in ((".text", "has no instructions"), (r"nop\0", "is not text")):
        project.branch("work", {"tool": f"#!/bin/sh\nprintf '{output}' > \"$2\""})
        document = project.check()
        assert document.counts("corpus") == {"regressed": 3}
        assert said in document.message


def test_only_needed_listings_are_made_and_by_the_targets_script(project):
    project.start(MOCKED, dis=DISASSEMBLER)
    project.branch("harmless", {"tool": appends("nop")})
    assert project.check().counts("corpus") == {"changed": 3}
    # Only the candidate's outputs are listed: once, and again when they are checked for noise.
    assert sum(map(int, project.marked("calls"))) == 3 + 3

    project.branch("harmful", {"tool": appends(".long 1"), "dis": "#!/bin/sh\n"})
    document = project.check()
    assert document.counts("corpus") == {"regressed": 3}
    assert ".long 1 at line 4 in f cannot be decoded" in document.message

    project.branch("empties", {"tool": '#!/bin/sh\necho data > "$2"'})
    assert "the input has instructions and the output has none" in project.check().message


def test_a_disassembler_that_reads_nothing_is_not_hidden_by_unchanged_items(project):
    tool = '#!/bin/sh\nsed s/alpha/omega/ "$1" > "$2"'
    project.start(MOCKED, dis="#!/bin/sh\n", tool=tool)
    project.branch("work", {"README": "x"})
    document = project.check()
    assert document.counts("corpus") == {"same": 2, "still_failing": 1}
    assert (document.exit, document.codes) == (3, ["no_evidence"])


def test_a_missing_disassembler_is_infrastructure(project):
    project.start(MOCKED.replace("{base}/dis", "no-such-objdump"))
    project.branch("work", {"tool": appends("nop")})
    document = project.check()
    assert (document.exit, document.codes) == (3, ["infrastructure"])
