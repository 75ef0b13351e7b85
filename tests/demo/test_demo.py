"""The demo, run from a wheel and from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from stackqual.domain.reports import Outcome
from stackqual.services.context import Context
from stackqual.services.progress import pulls_progress
from stackqual.settings import Settings
from tests.support.project import STACKQUAL, environment
from tests.support.sandbox import sandboxed_if_possible

ROOT = Path(__file__).parents[2]
PASSING = dict.fromkeys(range(1, 10), "PASS")


def test_the_demo_reaches_every_verdict_and_none_is_canned(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed := tmp_path / "installed")
    home = tmp_path / "home"

    def demo(*arguments):
        done = subprocess.run(
            [*STACKQUAL, "demo", "--once", *arguments],
            cwd=tmp_path,
            env=environment(home, PYTHONPATH=os.fspath(installed), **sandboxed_if_possible()),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return {int(n): verdict for n, verdict in re.findall(r"^#(\d) +(\w+)", done.stdout, re.M)}

    assert demo() == PASSING | {6: "FAIL", 8: "INCONCLUSIVE", 9: "INCONCLUSIVE"}
    with Context(Settings(home=home)) as context:
        pulls = pulls_progress(context, "acme/hotswap", [6, 8, 9])
    bug, draft, claims = (pull.document for pull in pulls)
    assert bug.sandboxed == (sandboxed_if_possible()["STACKQUAL_SANDBOX"] != "off")
    findings = {reason.gate: reason.message for reason in bug.reasons}
    assert {reason.code for reason in bug.reasons} == {"gate_failed"}
    assert findings.keys() == {"source", "rewriter", "numerics"}
    assert "hotswap/wmma/sequence.py:5" in findings["source"]
    assert "3 items" in findings["rewriter"]
    assert "wait before a mode switch" in findings["rewriter"]
    [numerics] = (gate for gate in bug.gates if gate.kind == "numerical")
    wrong = {cell.cell["bank"]: cell.counts.regressed for cell in numerics.cells}
    assert wrong == {"0": 0, "1": 3, "2": 3, "3": 3}
    assert (draft.declared, len(draft.carried)) == (("acme/hotswap#1",), 3)
    assert draft.reasons[0].pulls == ("acme/hotswap#2", "acme/hotswap#3")
    assert {gate.outcome for gate in draft.gates} == {Outcome.NOT_RUN, Outcome.NOT_APPLICABLE}
    [cycles] = (gate for gate in claims.gates if gate.kind == "benchmark")
    standings = {claim["name"]: claim["standing"] for claim in cycles.detail["claims"]}
    assert standings == {"gemm_m16": "confirmed", "copy": "refuted"}
    assert [reason.code for reason in claims.reasons] == ["expectation_unmet"]

    sample = shutil.copytree(installed / "stackqual/demo/sample", tmp_path / "edited")
    scales = sample / "changes/m32-first/hotswap/wmma/scales.py"
    scales.write_text(scales.read_text().replace("isa.Mode(src0=bank, src1=bank)", "isa.Mode()"))
    sequence = "hotswap/wmma/sequence.py"
    shutil.copy(sample / "changes/m32-repaired" / sequence, sample / "changes/m32-first" / sequence)
    pulls = sample / "pulls.toml"
    pulls.write_text(pulls.read_text().replace("Expect: speedup copy 1.5x\n", ""))
    assert demo("--sample", sample) == PASSING | {8: "INCONCLUSIVE"}
