"""The outputs that real runs store for a reviewer, and how the item page shows them."""

import shlex

import pytest

from stackqual.admin.access import operator_link
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.support.programs import llvm
from tests.support.project import CORPUS_GATE, tool
from tests.web.test_evidence import text

pytestmark = pytest.mark.sqlite  # `check` writes what the site reads.


@pytest.fixture
def checked(server, project):
    """Checks the branch, and gives the address of its gate on a server of that home."""
    app, client = server
    with ServiceContext(Settings(home=project.home)) as app.state.context:
        client.get(operator_link(app.state.context, ""))  # Only the operator sees a check.
        yield lambda: (client, f"/qualifications/{project.check()['id']}/gates/corpus")
    client.cookies.clear()


def test_suspects_and_a_sample_have_both_outputs(project, checked):
    corpus = {f"corpus/n{n:02}.txt": f"{n}\n" for n in range(34)}
    corpus |= {"corpus/z it's.txt": "one\ntwo\n", "corpus/b.txt": "\0" * 20 + "x"}
    policy = CORPUS_GATE.replace('"corpus"\ncorpus', '"rewriter"\ncorpus')
    policy += 'checks = []\nvalidate = "! grep -q broken {output}"'
    project.start(policy, tool=tool('echo "$2" >> "$1"'), **corpus)
    project.branch("work", {"tool": tool("""sed -i 's/two/broken/; s/x/y/' "$1"; echo "$2" >> "$1"
grep -q '^[0-9a]' "$1" && echo more >> "$1" """)})  # fmt: skip
    client, gate = checked()

    def evidence(path):
        assert path in text(client.get(f"{gate}/item", params={"path": path}))
        return client.get(f"/api/v1{gate}/item", params={"path": path}).json()

    def edits(found):
        lines = found["outputs"]["diff"]["lines"]
        return [line["mark"] + line["text"] for line in lines if line["mark"] in "+-"]

    wrong = evidence("z it's.txt")
    assert edits(wrong) == ["-two", "+broken"]
    ran = ["baseline/tool", "input/corpus/z it's.txt", "output/z it's.txt"]
    assert shlex.split(wrong["baseline"]["commands"]["run"]) == ran
    assert shlex.split(wrong["repro"])[2:] == ["work", "--gate", "corpus", "--item", "z it's.txt"]
    assert project.run(*shlex.split(wrong["repro"])[1:]).returncode == 1
    assert edits(evidence("a.txt")) == ["+more"]
    assert evidence("b.txt")["outputs"]["bytes"]["first"] == 20
    assert evidence("n33.txt")["outputs"]["candidate"]["blob"] is None
    assert "at least one was not stored" in text(client.get(f"{gate}/item?path=n33.txt"))


@pytest.mark.parametrize("installed", [True, False])
def test_a_rewriters_suspects_are_disassembled_if_they_can_be(project, checked, installed):
    assemble = f'{llvm("llvm-mc")} -triple=x86_64 -filetype=obj -o "$2"'
    programs = project.marks / "bin"
    programs.mkdir()
    (programs / "llvm-objdump").symlink_to(llvm("llvm-objdump") if installed else "/bin/false")
    policy = CORPUS_GATE.replace('"corpus"\ncorpus', '"rewriter"\ncorpus')
    policy += f'checks = []\nvalidate = "! grep -q mark {{output}}"\nenv.PATH = "{programs}:/bin"'
    project.start(policy, tool=f"#!/bin/sh\necho 'f: nop; ret' | {assemble}")
    project.branch(
        "work", {"tool": f"#!/bin/sh\necho 'f: int3; nop; ret; .ident \"mark\"' | {assemble}"}
    )
    client, gate = checked()
    found = client.get(f"/api/v1{gate}/item?path=a.txt").json()
    assert (found["item"]["transition"], bool(found["outputs"]["bytes"])) == ("regressed", True)
    lines = (found["outputs"]["diff"] or {"lines": []})["lines"]
    edits = [line["mark"] + line["text"].strip() for line in lines if line["mark"] in "+-"]
    assert edits == ["+int3"] * installed


def test_a_numerical_gate_sums_its_errors(project, checked):
    policy = CORPUS_GATE.replace('"corpus"\ncorpus', '"numerical"\ncorpus').replace(
        '"{output}"]', '"{output}", "{bank}"]'
    )
    policy += 'reference = ["cp", "{input}", "{output}"]\ndtype = "uint8"\nmatrix.bank = [0, 1]'
    project.start(policy)
    project.branch("work", {"tool": tool('[ "$3" = 1 ] && sed -i y/lm/op/ "$1"')})
    client, gate = checked()
    errors = client.get(f"/api/v1{gate}").json()["detail"]["errors"]
    assert (errors["outputs"], errors["histogram"]) == (2, {"0": 9, "2-9": 3})
    assert errors["cells"] == {"bank=1": {"ulp": 3, "non_finite": 0}}
    assert "bank=12regressed1sameupto3ULP" in text(client.get(gate)).replace(" ", "")
    assert "Error histogram" in text(client.get(f"{gate}/item?path=a.txt&cell.bank=1"))


def test_a_wrong_text_shows_its_diffs_without_the_ignored_text(project, checked):
    policy = CORPUS_GATE + 'reference = ["cp", "{input}", "{output}"]\nignore = "^at .*"'
    project.start(policy, tool=tool('date "+at %N" >> "$1"'))
    project.branch("work", {"tool": tool('sed -i s/alpha/ALPHA/ "$1"; date "+at %N" >> "$1"')})
    client, gate = checked()
    outputs = client.get(f"/api/v1{gate}/item?path=a.txt").json()["outputs"]
    for diff in (outputs["reference_diff"], outputs["diff"]):
        lines = [line["mark"] + line["text"] for line in diff["lines"] if line["mark"] != "@"]
        assert lines == ["-alpha", "+ALPHA"]
    assert "From the reference to the candidate" in text(client.get(f"{gate}/item?path=a.txt"))
