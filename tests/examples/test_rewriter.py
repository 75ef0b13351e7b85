import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import program

EXAMPLE = Path(__file__).parents[2] / "examples/rewriter"
PATCH = "PATCH = (S_WAIT_XCNT, S_SET_VGPR_MSB)"


@pytest.fixture
def change(project):
    program("llvm-objdump-22", "llvm-22")
    program("ld.lld-22", "lld-22")
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    subprocess.run([project.path / "make-corpus.sh"], check=True)
    project.commit({}, "Start")

    def check(old, new):
        source = (EXAMPLE / "patch.py").read_text()
        assert old in source
        project.branch("work", {"patch.py": source.replace(old, new)})
        return project.check()

    return check


def test_the_pulls_of_the_readme(change):
    document = change(PATCH, "PATCH = (S_WAIT_XCNT, S_SET_VGPR_MSB | 4)")
    assert (document.exit, document.counts("rewriter")) == (0, {"changed": 1, "same": 1})
    assert document.notes == []
    assert document.gate("rewriter")["detail"]["rules"] == [
        {"name": "wait before a bank switch", "outputs": 1, "matched": 2, "violations_total": 0}
    ]

    for old, new, said in [
        (PATCH, "PATCH = (S_NOP, S_SET_VGPR_MSB)", "bank switch: s_set_vgpr_msb 0 at 0x"),
        (PATCH, "PATCH = (S_WAIT_XCNT, 0xFFFFFFFF)", "disassembles: .long 0xffffffff at 0x"),
        (" and flags & SHF_EXECINSTR", "", "no code to rewrite, yet section .data changed"),
    ]:
        document = change(old, new)
        assert (document.exit, document.counts("rewriter")) == (1, {"regressed": 1, "same": 1})
        assert said in document.message
