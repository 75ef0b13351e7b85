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
PASSING = dict.fromkeys(range(1, 13), "PASS")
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


def check_the_costs(below, packed):
    """Only its patterns and metrics show what is wrong with the last pull."""
    assert {gate.outcome for gate in packed.gates} == {Outcome.PASS, Outcome.NOT_APPLICABLE}
    assert [note.code for note in below.notes] == ["still_failing"]
    assert {note.code for note in packed.notes} == {"cost_grew", "still_failing"}
    shorter, changes = (
        next(gate.changes for gate in pull.gates if gate.name == "corpus")
        for pull in (below, packed)
    )
    assert [metric.name for metric in shorter.metrics] == ["instructions", "code_size"]
    assert ["s_nop" in pattern.title for pattern in shorter.patterns] == [True]
    assert (changes.unread, changes.functions) == (0, 81)
    assert "v_pk_mul_f32" in changes.patterns[0].title
    suspect = next(pattern for pattern in changes.patterns if pattern.rare)
    assert (suspect.functions, suspect.example.function) == (1, "nll_loss_f32x4")
    assert "-v_xor_b32_e32 v6, 0x80000000, v6\n" in suspect.example.diff
    hurt = {metric.name: metric.hurt for metric in changes.metrics}
    assert (hurt["vgpr_spills"], hurt["occupancy"], hurt["instructions"]) == (2, 2, 0)


def test_the_demo_reaches_every_verdict_and_none_is_canned(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed := tmp_path / "installed")
    home = tmp_path / "home"
    # If python3 were a version manager's shim, it would cost more than the commands that it starts.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "PYTHONPATH": os.fspath(installed), **sandboxed_if_possible()}

    def demo(*arguments):
        done = subprocess.run(
            [*STACKQUAL, "demo", "--once", *arguments],
            cwd=tmp_path,
            env=environment(home, **variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        verdicts = re.findall(r"^#(\d+) +([A-Z]+) ", done.stdout, re.M)
        return {int(number): verdict for number, verdict in verdicts}, done.stdout

    verdicts, printed = demo()
    assert verdicts == VERDICTS
    assert re.search(r"^#12 passes, but .*\n  rare pattern: .*v_xor_b32.*nll_loss", printed, re.M)
    with ServiceContext(Settings(home=home)) as context:
        pulls = pulls_progress(context, REPO, [1, 6, 7, 8, 9, 10])
        approved, reviewed, bug, draft, claims, snapshot = (pull.document for pull in pulls)
        check_the_case(context, reviewed)
        below, packed = (pull.document for pull in pulls_progress(context, REPO, [11, 12]))
        compared = references.compare(context, REPO, "m32-integration", bug.id, None, Window())
        reviews_findings.resolve(context, (REPO, 6, 1), "visitor")
        stored = counts(context)
    check_the_costs(below, packed)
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
    assert draft.reasons[1].next_step.endswith("leave out the commits of acme/hotswap#4.")
    assert {gate.outcome for gate in draft.gates} == {Outcome.NOT_RUN, Outcome.NOT_APPLICABLE}
    [cycles] = (gate for gate in claims.gates if gate.kind == "benchmark")
    standings = {claim["name"]: claim["standing"] for claim in cycles.detail["claims"]}
    assert standings == {"gemm_m16": "confirmed", "copy": "refuted"}
    assert [reason.code for reason in claims.reasons] == ["expectation_unmet"]

    # A second run sees the edits, keeps the visitor's decision, and repeats no step of the review.
    sample = shutil.copytree(installed / "stackqual/cli/demo/sample", tmp_path / "edited")
    shortcut, sequence = sample / "changes/fewer-switches", "hotswap/wmma/sequence.py"
    repaired = (sample / "changes/m32-repaired" / sequence).read_text()
    (shortcut / sequence).write_text(f"{repaired}# Every switch is needed.\n")
    pulls = sample / "pulls.toml"
    pulls.write_text(pulls.read_text().replace("Expect: speedup copy 1.5x\n", ""))
    assert demo("--sample", sample)[0] == PASSING | dict.fromkeys([8, 10], "INCONCLUSIVE")
    with ServiceContext(Settings(home=home)) as context:
        added = {name: count - stored[name] for name, count in counts(context).items()}
    # The edited sample is a repository at another path, so each pull may be qualified once more.
    assert added.pop("qualifications") <= len(VERDICTS)
    assert added == {"revisions": 1, "findings": 0, "finding_steps": 0, "decisions": 0}
