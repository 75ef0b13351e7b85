"""One pull goes through four revisions on a real service, and its findings with it."""

import pytest

from stackqual.gates.kind import Showed
from stackqual.reviews.repairs import GateCell, RevisionEvidence, verify
from tests.support.project import Project, tool
from tests.support.service import Service

POLICY = """
[corpora.items]
path = "corpus"

[gates.corpus]
kind = "corpus"
stage = "focused"
corpus = "items"
matrix = { bank = [0, 1] }
run = ["{tree}/tool", "{input}", "{output}", "{bank}"]

[gates.unit]
kind = "tests"
run = "sh suite > {output}"

[gates.lint]
kind = "command"
run = "test -e mended"

[gates.slow]
kind = "corpus"
corpus = "items"
start = "manual"
run = ["{tree}/tool", "{input}", "{output}", "slow"]
"""
SUITE = """echo '<testsuite>'
for test in checks/*; do
  echo "<testcase classname='checks' name='${test#*/}' file='$test'>"
  sh $test || echo '<failure message="no"/>'
  echo '</testcase>'
done
echo '</testsuite>'
"""
NEEDS = "test -e mended\n"
BROKEN = tool('grep -q beta "$1" && [ $3 = 1 ] && exit 1\ngrep -q gamma "$1" && exit 1')
MENDED = tool('grep -q gamma "$1" && [ $3 = 0 ] && exit 1')
SOURCE = "".join(f"statement number {n}\n" for n in range(1, 21))


class Review:
    def __init__(self, service):
        self.service, self.heads = service, []
        self.reviewer = service.token("reviewer")

    def push(self, files):
        project = self.service.project
        start = self.heads[-1] if self.heads else "main"
        self.heads.append(project.pull(1, files, start))
        self.service.announce(1)
        return self.service.verdict(1)

    def post(self, path, **body):
        address = f"{self.service.pull_url(1)}/findings{path}"
        answer = self.service.http.post(address, json=body, headers=self.reviewer)
        assert answer.is_success, answer.text
        return answer.json()

    def repair(self, test, at=2, **more):
        found = self.post("/1/repair", commit=self.heads[at], test=test, **more)
        assert found["blocking"]
        assert (found["state"] == "verified") == (found["verification"]["code"] == "verified")
        return found["verification"]["code"]


def test_a_repair_is_verified_by_what_ran_and_by_nothing_else(tmp_path):
    project = Project(tmp_path)
    project.start(POLICY, suite=SUITE, **{"checks/always": "true\n"})
    with Service(project) as service:
        review = Review(service)
        failing = {"checks/old": NEEDS, "checks/weak": "false\n"}
        review.push({"tool": BROKEN, "a.c": SOURCE, "corpus/d": "beta d"} | failing)
        review.post("", severity="P1", title="Wrong bank", file="a.c", line=10)
        assert "finding_open" in service.document(1).codes
        assert review.repair("b.txt", at=0) == "not_later"
        review.push({"checks/first": NEEDS})
        assert review.repair("b.txt", at=1) == "still_fails"
        mending = {"tool": MENDED, "mended": "", "checks/late": NEEDS, "corpus/e": "epsilon"}
        mending |= {"checks/weak": "true\n"}
        review.push(mending | {"corpus/d": "edited", "a.c": None, "b.c": "top\n" + SOURCE})

        expected = {
            "b.txt": "verified",
            "old": "verified",
            "lint": "verified",
            "first": "verified",  # It was pushed alone, and failed.
            "weak": "test_changed",
            "late": "not_run_on_reviewed",
            "e": "not_run_on_reviewed",
            "d": "not_run_on_reviewed",
            "a.txt": "passed_on_reviewed",
            "always": "passed_on_reviewed",
            "c.txt": "still_fails",
            "misspelt": "not_run_on_repair",
            None: "no_test",
        }
        assert {test: review.repair(test) for test in expected} == expected
        assert review.repair("b.txt", gate="slow") == "not_run_on_repair"
        now = review.post("/1/replies", body="Where?")["now"]
        assert now == {"file": "b.c", "line": 11, "status": "found"}

        changed = SOURCE.replace("number 10", "ten")
        review.push({"tool": BROKEN, "checks/old": None, "b.c": changed})
        assert review.repair("b.txt") == "fails_again"
        assert review.repair("old") == "not_run_on_head"
        assert review.repair("first") == "verified"
        assert "finding_open" in service.document(1).codes
        assert review.post("/1/resolve")["now"]["status"] == "line_changed"
        assert "finding_open" not in service.document(1).codes


def reading(*shown, settings="", **more):
    spots = {GateCell("gate", str(cell), settings): Showed(one) for cell, one in enumerate(shown)}
    return RevisionEvidence("a" * 40, spots, **more)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (reading("ok", "fails"), reading("ok", "nothing", running=True), "running"),
        (reading("ok", "nothing", running=True), reading("ok", "ok"), "running"),
        (reading("fails", "ok"), reading("ok", "nothing"), "not_run_on_repair"),
        (reading("ok", "fails"), reading("ok"), "not_run_on_repair"),
        (reading("fails"), reading("ok", settings="looser"), "not_run_on_repair"),
        (reading("fails"), reading("unsteady"), "still_fails"),
        (reading("unsteady"), reading("ok"), "unsteady_on_reviewed"),
    ],
)
def test_partial_or_unsteady_evidence_verifies_nothing(before, after, code):
    found = verify("test", before, after, after)
    assert (found.verified, found.code) == (False, code)
