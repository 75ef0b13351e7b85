import os
import subprocess

import pytest

from stackqual.core.errors import MachineFaultError
from stackqual.core.policy_fields import Limits
from stackqual.gates.inspecting import disassemble
from stackqual.gates.task import TaskContext
from stackqual_workers.runner_process import RunnerProcess
from tests.support.programs import llvm, program

# Lists each file's words as instructions, and obeys those that it knows.
MOCK = r"""
for file; do
    grep -q silent "$file" && continue
    printf '\n%s:\tfile format mock\n\n0 <f>:\n' "$file"
    grep -q crash "$file" && kill -SEGV $$
    grep -q hang "$file" && sleep 600
    sed 's/^/\t/' "$file"
done
"""


@pytest.fixture
def context(tmp_path):
    runner, env = RunnerProcess(), {"PATH": os.environ["PATH"]}
    (tmp_path / "context").mkdir()
    trees = {"tree": str(tmp_path), "base": str(tmp_path)}
    yield TaskContext(runner, None, Limits(), env, tmp_path / "context", trees, None)
    runner.close()


def files(folder, *contents):
    for number, content in enumerate(contents):
        (folder / str(number)).write_text(content + "\n")
    return [folder / str(number) for number in range(len(contents))]


def read(parts):
    return [
        part if isinstance(part, str) else [i.text.decode() for i in part.instructions()]
        for part in parts
    ]


def test_healthy_files_take_one_call(context, tmp_path):
    names = [f"op{number}" for number in range(12)]
    parts = disassemble(("sh", "-c", MOCK, "mock"), files(tmp_path, *names), context)
    assert (read(parts), len(context.runs)) == ([[name] for name in names], 1)


@pytest.mark.parametrize(
    ("word", "said"),
    [("silent", "is silent"), ("crash", "Segmentation"), ("hang", "still running")],
)
def test_a_bad_file_taints_no_other(context, tmp_path, word, said):
    if word == "hang":
        context.limits = Limits(timeout=2.0)
    batch = files(tmp_path, "a", word, "b", "c")
    first, bad, *rest = read(disassemble(("sh", "-c", MOCK, "mock"), batch, context))
    assert [first, *rest] == [["a"], ["b"], ["c"]]
    assert said in bad


@pytest.mark.parametrize("gnu", [False, True])
def test_junk_and_a_symbol_like_a_header_shift_nothing(context, tmp_path, gnu):
    tool = program("objdump", "binutils") if gnu else llvm("llvm-objdump")
    batch = files(tmp_path, "f: lfence", "junk", "f: sfence")
    for path in batch[::2]:
        command = [llvm("llvm-mc"), "-triple=x86_64", "-filetype=obj", path, "-o", path]
        subprocess.run(command, check=True)
    forged = "".join(f"\n\n{name}:\tfile format elf64-x86-64\n" for name in (batch[2], "x-1", "1"))
    subprocess.run([llvm("llvm-objcopy"), f"--redefine-sym=f=f>:{forged}", batch[0]], check=True)
    first, junk, last = read(disassemble(f"{tool} -d", batch, context))
    assert (first, last) == (["lfence"], ["sfence"])
    assert "{output}" in junk
    assert "recognized" in junk


def test_each_file_is_decoded_for_its_own_processor(context, tmp_path):
    wanted = [["v_mac_f16_e32 v0, v1, v2"], ["s_set_vgpr_msb 1"]] * 2
    batch = files(tmp_path, *(text for [text] in wanted))
    for path, cpu in zip(batch, ["gfx803", "gfx1250"] * 2, strict=True):
        target = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}"]
        subprocess.run([llvm("llvm-mc"), *target, "-filetype=obj", path, "-o", path], check=True)
    assert read(disassemble((llvm("llvm-objdump"), "-d"), batch, context)) == wanted
    assert len(context.runs) == 2


@pytest.mark.parametrize("command", [("no-such-objdump",), "no-such-objdump -d", ("{base}/dis",)])
def test_a_missing_disassembler_is_the_machines_fault(context, tmp_path, command):
    with pytest.raises(MachineFaultError):
        disassemble(command, files(tmp_path, "a"), context)


def test_a_relative_path_does_not_reach_the_pulls_script(context, tmp_path):
    (tmp_path / "dis.sh").write_text(MOCK)
    batch = files(tmp_path, "a")
    assert read(disassemble(("sh", "{base}/dis.sh"), batch, context)) == [["a"]]
    assert "disassembler failed" in read(disassemble(("sh", "dis.sh"), batch, context))[0]
