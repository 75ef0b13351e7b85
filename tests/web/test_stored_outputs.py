"""The outputs that real runs store for a reviewer, and how the item page shows them."""

import shlex

import pytest

from stackqual.admin.access import operator_link
from stackqual.db.blobs import BlobStore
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


def test_every_changed_item_has_both_outputs(project, checked):
    corpus = {"corpus/z it's.txt": "one\ntwo\n", "corpus/b.txt": "\0" * 20 + "x"}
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
    assert client.get(f"/api/v1{gate}/item.diff?path=a.txt").text.splitlines()[-1] == "+more"
    assert client.get(f"{gate}/item?path=a.txt&page=2").status_code == 404

    output = evidence("a.txt")["outputs"]["candidate"]
    blob = f"/api/v1{gate.partition('/gates')[0]}/blobs/{output['blob']}"
    content = client.get(blob).text
    assert (content[:6], content[-5:], len(content)) == ("alpha\n", "more\n", output["size"])
    part = client.get(blob, headers={"Range": "bytes=1-3"})
    assert (part.status_code, part.text) == (206, "lph")

    BlobStore(project.home / "blobs").place(output["blob"]).unlink()
    gone = evidence("a.txt")
    assert (gone["outputs"]["missing"], gone["availability"]["state"]) == (["candidate"], "missing")
    assert "stackqual diff --gate corpus --item a.txt" in text(
        client.get(f"{gate}/item?path=a.txt")
    )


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
    diff = found["outputs"]["diff"]
    edits = [line["mark"] + line["text"] for line in diff["lines"] if line["mark"] in "+-"]
    assert '+.string "mark"' in edits
    assert ("+int3" in edits, diff["problem"] is None) == (installed, installed)
    if installed:
        listing = found["outputs"]["candidate"]["listing"]
        served = client.get(f"/api/v1{gate.partition('/gates')[0]}/blobs/{listing}")
        assert "int3" in served.text
        assert served.headers["content-type"].startswith("text/plain")
        page = text(client.get(f"{gate}/item?path=a.txt&function=f"))
        assert ("2 → 3" in page, '"mark"' in page.partition("Attempts")[0]) == (True, False)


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
    page = text(client.get(f"{gate}/item?path=a.txt&cell.bank=1"))
    assert ("Error histogram" in page, "Elements that differ" in page) == (True, True)
    patterns = client.get(f"/api/v1{gate}").json()["changes"]["patterns"]
    assert [pattern["title"] for pattern in patterns] == ["Numbers differ by at most 4 ULP"]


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
