import hashlib

import pytest

from stackqual.db.blobs import BlobStore

POLICY = """
[corpora.items]
path = "corpus"

[gates.numerics]
kind = "numerical"
corpus = "items"
matrix = { bank = [0, 1] }
run = ["{tree}/kernel", "{bank}", "{input}"]
reference = ["./model", "{bank}", "{input}"]
format = "text"
refused = { exit = 3 }
"""
RIGHT = "#!/bin/sh\necho 1.5 2.5 $1"


def script(body):
    return f"#!/bin/sh\n{body}"


def test_wrong_numbers_fail_in_their_cells_only(project):
    model = script("echo >> $MARKS/references; echo 1.5 2.5 $1")
    project.start(POLICY, kernel=RIGHT, model=model)
    project.branch("work", {"kernel": script("echo 1.5 2.5 0")})
    document = project.check()
    assert document.counts("numerics") == {"same": 3, "regressed": 3}
    cells = {
        c["cell"]["bank"]: c["counts"]["regressed"] for c in document.gate("numerics")["cells"]
    }
    assert cells == {"0": 0, "1": 3}
    assert "with bank=1:" in document.message
    assert len(project.marked("references")) == 6


def test_a_pull_cannot_change_its_reference(project):
    project.start(POLICY, kernel=RIGHT, model=RIGHT)
    project.branch("work", dict.fromkeys(["kernel", "model"], script("echo 9 9 9")))
    assert project.check().counts("numerics") == {"regressed": 6}


@pytest.mark.parametrize(
    ("before", "after", "counted"),
    [
        ("exit 3", "echo 9 2.5 $1", "worsened"),
        ("echo 2 2.5 $1", "echo 3 2.5 $1", "worsened"),
        ("echo 3 2.5 $1", "echo 2 2.5 $1", "still_failing"),
        ("echo 1.5 2.5 $1", "echo 1.5 2.5", "regressed"),
        ("echo 1.5 2.5 $1", "true", "regressed"),
    ],
)
def test_how_wrong_it_is_counts(project, before, after, counted):
    project.start(POLICY, kernel=script(before), model=RIGHT)
    project.branch("work", {"kernel": script(after)})
    document = project.check()
    assert document.counts("numerics") == {counted: 6}
    assert document["verdict"] != "pass"


@pytest.mark.parametrize("broken", ["exit 1", "exit 0", "echo nan nan nan; exit"])
def test_an_item_with_no_usable_reference_is_unknown(project, broken):
    model = script(f'if grep -q alpha "$2"; then {broken}; fi; echo 1.5 2.5 $1')
    project.start(POLICY, kernel=RIGHT, model=model)
    project.branch("work", {"README": "x"})
    document = project.check()
    assert (document.codes, document.counts("numerics")) == (
        ["incomplete"],
        {"same": 4, "unknown": 2},
    )


def test_a_tolerance_scaled_by_the_references_magnitudes(project):
    policy = POLICY.replace('"./model", "{bank}"', '"./model", "{bank}", "{magnitude}"')
    model = script('echo 1.5 2.5 $1; echo 100 1 1 > "$2"')
    project.start(policy + "tolerance = { scaled = 0.01 }", kernel=RIGHT, model=model)
    project.branch("within", {"kernel": script("echo 2 2.5 $1")})
    assert project.check().counts("numerics") == {"changed": 6}
    project.branch("beyond", {"kernel": script("echo 1.5 3 $1")})
    assert project.check().counts("numerics") == {"regressed": 6}


@pytest.mark.parametrize(
    ("build", "stored"),
    [("", b"1.5 2.5 0\n"), ('[builds.default]\nrun = "true"\nartifacts = ["table"]', b"1.5 2.5 0")],
    ids=["reference", "artifact"],
)
def test_a_stored_file_that_was_cut_short_judges_nothing(project, build, stored):
    policy = POLICY.replace("[0, 1]", "[0]")
    policy = policy.replace('["{tree}/kernel", "{bank}", "{input}"]', '"cat table # {input}"')
    project.start(policy + build, table="1.5 2.5 0", model=RIGHT)
    project.branch("work", {"README": "words"})
    assert project.check()["verdict"] == "pass"
    blob = BlobStore(project.home / "blobs").place(hashlib.sha256(stored).hexdigest())
    blob.chmod(0o644)
    blob.write_bytes(stored[:7])
    project.branch("more", {"corpus/new.txt": "new"})
    damaged = project.check()
    assert (damaged.codes, "is damaged" in damaged.message) == (["infrastructure"], True)
