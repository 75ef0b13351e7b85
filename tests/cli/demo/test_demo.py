"""The demo, run from a wheel and from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from sqlalchemy import func, select

from stackqual.core.reports import Outcome
from stackqual.db.paging import Window
from stackqual.db.tables import Base
from stackqual.github.context import ServiceContext
from stackqual.qualifications.progress import pulls_progress
from stackqual.reviews import findings as reviews_findings
from stackqual.reviews import references
from stackqual.settings import Settings
from tests.support.project import STACKQUAL, environment
from tests.support.sandbox import sandboxed_if_possible

ROOT = Path(__file__).parents[3]
PASSING = dict.fromkeys(range(1, 11), "PASS")
REPO = "acme/hotswap"
VERDICTS = PASSING | dict.fromkeys([6, 8, 9, 10], "INCONCLUSIVE") | {7: "FAIL"}
RECORDS = ["qualifications", "revisions", "findings", "finding_steps", "decisions"]


def counts(context):
    with context.database.read() as session:
        tables = {name: Base.metadata.tables[name] for name in RECORDS}
        return {n: session.scalar(select(func.count()).select_from(t)) for n, t in tables.items()}


def check_the_case(context, reviewed):
    found = sorted(
        reviews_findings.list_findings(context, REPO, 6, Window()).items, key=lambda f: f.number
    )
    assert [(f.severity, f.file.rpartition("/")[2], f.line, f.state) for f in found] == [
        ("P1", "scales.py", 12, "verified"),
        ("P1", "sequence.py", 15, "resolved"),
        ("P2", "sequence.py", 5, "resolved"),
        ("P3", "m32.py", 62, "accepted"),
    ]
    assert [f.verification.code for f in found[:3]] == ["verified", "verified", "no_test"]
    assert "numerics (bank=1), numerics (bank=2) and" in found[0].verification.message
    assert {f.repair.commit for f in found[:3]} == {reviewed.head} != {found[0].head}
    assert [(reason.code, reason.finding) for reason in reviewed.reasons] == [("finding_open", 1)]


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
        return {int(n): verdict for n, verdict in re.findall(r"^#(\d+) +(\w+)", done.stdout, re.M)}

    assert demo() == VERDICTS
    with ServiceContext(Settings(home=home)) as context:
        pulls = pulls_progress(context, REPO, [1, 6, 7, 8, 9, 10])
        approved, reviewed, bug, draft, claims, snapshot = (pull.document for pull in pulls)
        check_the_case(context, reviewed)
        compared = references.compare(context, REPO, "m32-integration", bug.id, None, Window())
        reviews_findings.resolve(context, (REPO, 6, 1), "visitor")
        stored = counts(context)
    assert approved.approvals.by == ("reviewer",)
    assert [reason.code for reason in snapshot.reasons] == ["reference_only"]
    assert compared.reference.qualification.id == snapshot.id
    broken = [one for one in compared.differences.items if one.qualification.status == "wrong"]
    assert {one.path for one in broken if one.gate == "numerics"} == {"m32/b_banked.hsaco"}
    assert bug.sandboxed == (sandboxed_if_possible()["STACKQUAL_SANDBOX"] != "off")
    findings = {reason.gate: reason.message for reason in bug.reasons}
    assert {reason.code for reason in bug.reasons} == {"gate_failed"}
    assert findings.keys() == {"source", "rewriter", "numerics"}
    assert "hotswap/wmma/sequence.py:5" in findings["source"]
    assert "2 items" in findings["rewriter"]
    assert "wait before a mode switch" in findings["rewriter"]
    [numerics] = (gate for gate in bug.gates if gate.kind == "numerical")
    wrong = {cell.cell["bank"]: cell.counts.regressed for cell in numerics.cells}
    assert wrong == {"0": 0, "1": 1, "2": 1, "3": 1}
    assert (draft.declared, len(draft.carried)) == (("acme/hotswap#1",), 3)
    assert draft.reasons[0].pulls == ("acme/hotswap#2", "acme/hotswap#3")
    assert {gate.outcome for gate in draft.gates} == {Outcome.NOT_RUN, Outcome.NOT_APPLICABLE}
    [cycles] = (gate for gate in claims.gates if gate.kind == "benchmark")
    standings = {claim["name"]: claim["standing"] for claim in cycles.detail["claims"]}
    assert standings == {"gemm_m16": "confirmed", "copy": "refuted"}
    assert [reason.code for reason in claims.reasons] == ["expectation_unmet"]

    assert demo() == VERDICTS | {6: "PASS"}
    with ServiceContext(Settings(home=home)) as context:
        assert counts(context) == stored

    sample = shutil.copytree(installed / "stackqual/cli/demo/sample", tmp_path / "edited")
    shortcut, sequence = sample / "changes/fewer-switches", "hotswap/wmma/sequence.py"
    repaired = (sample / "changes/m32-repaired" / sequence).read_text()
    (shortcut / sequence).write_text(f"{repaired}# Every switch is needed.\n")
    pulls = sample / "pulls.toml"
    pulls.write_text(pulls.read_text().replace("Expect: speedup copy 1.5x\n", ""))
    assert demo("--sample", sample) == PASSING | dict.fromkeys([8, 10], "INCONCLUSIVE")
