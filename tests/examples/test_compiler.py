"""examples/compiler, committed to a repository and judged with the real llc, lit and FileCheck."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.programs import LLVM, llvm, program
from tests.support.sandbox import sandboxed_if_possible

EXAMPLE = Path(__file__).parents[2] / "examples" / "compiler"


@pytest.fixture
def compiler(project):
    llvm("llc")
    program("FileCheck", "llvm-22-tools", LLVM)
    project.env |= sandboxed_if_possible() | {"PATH": f"{LLVM}:{os.environ['PATH']}"}
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    project.git("add", ".")
    project.commit({}, "Start")
    return project


def edited(path, old, new):
    text = (EXAMPLE / path).read_text()
    assert old in text
    return text.replace(old, new)


def outcomes(document):
    return {gate["name"]: gate["outcome"] for gate in document["gates"]}


def test_a_harmless_pull_passes_and_the_literal_fails_on_gfx908_alone(compiler):
    compiler.branch(
        "verify", {"bin/compile": edited("bin/compile", "-O2", "-O2 -verify-machineinstrs")}
    )
    document = compiler.check()
    assert document["verdict"] == "pass"
    assert document.gate("lit")["summary"] == "2 of 2 passed"
    assert document.counts("codegen") == {"same": 6}

    flag = "-O2 -mattr=-mfma-inline-literal-bug"
    compiler.branch("fold", {"bin/compile": edited("bin/compile", "-O2", flag)})
    document = compiler.check()
    assert outcomes(document) == {"lit": "pass", "checks": "pass", "codegen": "fail"}
    cells = document.gate("codegen")["cells"]
    assert {c["cell"]["cpu"]: c["counts"]["regressed"] for c in cells} == {"gfx908": 1, "gfx90a": 0}
    assert document["reasons"][0]["files"] == ["mfma_splat.ll"]
    assert "v_mfma_f32_4x4x1f32" in document.message


def test_a_check_that_is_loosened_by_hand_passes_lit_and_fails_the_updater(compiler):
    compiler.branch("loose", {"test/fma.ll": edited("test/fma.ll", "CHECK-NEXT", "CHECK")})
    document = compiler.check()
    assert outcomes(document) == {"lit": "pass", "checks": "fail", "codegen": "not_run"}
    without = document.gate("lit")["detail"]["without_change"]
    assert without["pass"]["tests"] == ["compiler :: fma.ll"]
