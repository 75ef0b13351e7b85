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

ROOT = Path(__file__).parents[2]
PASSING = dict.fromkeys(range(1, 8), "PASS")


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
            env=environment(home, PYTHONPATH=os.fspath(installed)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return {int(n): verdict for n, verdict in re.findall(r"^#(\d) +(\w+)", done.stdout, re.M)}

    assert demo() == PASSING | {6: "FAIL", 8: "INCONCLUSIVE"}
    with Context(Settings(home=home)) as context:
        bug, draft = (p.document for p in pulls_progress(context, "acme/hotswap", [6, 8]))
    *others, numerics = bug.gates
    assert [gate.outcome for gate in others] == [Outcome.PASS] * 3
    wrong = {cell.cell["bank"]: cell.counts.regressed for cell in numerics.cells}
    assert wrong == {"0": 0, "1": 3, "2": 3, "3": 3}
    assert (draft.declared, len(draft.carried)) == (("acme/hotswap#1",), 3)
    assert draft.reasons[0].pulls == ("acme/hotswap#2", "acme/hotswap#3")
    assert {gate.outcome for gate in draft.gates} == {Outcome.NOT_RUN}

    sample = shutil.copytree(installed / "stackqual/demo/sample", tmp_path / "edited")
    scales = sample / "changes/m32-first/hotswap/wmma/scales.py"
    scales.write_text(scales.read_text().replace("isa.Mode(src0=bank, src1=bank)", "isa.Mode()"))
    assert demo("--sample", sample) == PASSING | {8: "INCONCLUSIVE"}
