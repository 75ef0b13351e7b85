"""``check`` on projects with submodules and Git LFS files."""

import shutil

from tests.support.modules import LFS, lfs_object, library, link
from tests.support.project import CORPUS_GATE, tool

POLICY = """
[builds.default]
run = "cat vendor/lib/deep/value > built"

[gates.unit]
kind = "command"
run = "grep -q good built"
paths = ["**/value"]
"""


def test_a_bump_of_a_nested_submodule_passes_or_fails(project, tmp_path):
    deep, lib = library(tmp_path / "deep", {"value": "good"}), library(tmp_path / "lib", {"a": ""})
    link(lib, "deep", deep.head(), "../deep")
    project.start(POLICY)
    link(project, "vendor/lib", lib.head(), "../lib")
    for name, value in (("fine", "good too"), ("broken", "bad")):
        project.git("checkout", "-q", "-b", name, "main")
        link(project, "vendor/lib", link(lib, "deep", deep.commit({"value": value})))

    assert project.check("broken").codes == ["gate_failed"]
    document = project.check("fine")
    assert (document["verdict"], document.notes) == ("pass", [])
    [change] = document["changed_files"]
    assert change["path"] == "vendor/lib"
    assert change["inside"] == [
        {"path": "vendor/lib/deep/value", "status": "modified", "inside": []}
    ]

    link(project, "vendor/lib", "1" * 40)
    document = project.check("broken")
    assert (document.exit, document.codes) == (3, ["incomplete"])
    assert "submodule vendor/lib cannot be checked out at 111111111111" in document.message


def test_a_corpus_in_lfs_is_run_as_its_content(project):
    pointer = lfs_object(project.path / ".git", b"\0MAGIC")
    project.start(**{".gitattributes": LFS, "corpus/d.bin": pointer})
    project.branch("change", {"tool": tool('grep -qa MAGIC "$1" && exit 1')})
    assert project.check().counts("corpus") == {"same": 3, "regressed": 1}

    shutil.rmtree(project.path / ".git/lfs")
    shutil.rmtree(project.home)
    document = project.check()
    assert (document.exit, document.codes) == (3, ["incomplete"])
    assert "Git LFS content for corpus/d.bin" in document.message


def test_the_probe_builds_with_submodules(project, tmp_path):
    lib = library(tmp_path / "lib", {"defs": "old_name"})
    build = "for n in $(cat uses); do grep -qw $n lib/defs || exit 1; done"
    project.start(
        f'[builds.default]\nrun = "{build}"\n[gates.unit]\nkind = "command"\nrun = "true"',
        uses="old_name",
    )
    link(project, "lib", lib.head(), "../lib")
    project.git("checkout", "-q", "-b", "bump")
    link(project, "lib", lib.commit({"defs": "old_name new_name"}))
    project.branch("topic", {"uses": "new_name"})
    [reason] = project.check("--probe")["reasons"]
    assert (reason["code"], reason["pulls"]) == ("missing_prerequisites", ["local/widgets@bump"])


def test_a_bump_edits_the_items_of_a_corpus_in_the_submodule(project, tmp_path):
    data = library(tmp_path / "data", {"a.txt": "alpha"})
    project.start(CORPUS_GATE.replace('path = "corpus"', 'path = "data"'))
    link(project, "data", data.head(), "../data")
    project.git("checkout", "-q", "-b", "bump")
    link(project, "data", data.commit({"a.txt": "aleph"}))
    [note] = project.check()["notes"]
    assert (note["code"], note["files"]) == ("policy_changed", ["data/a.txt"])


def test_an_edit_to_attributes_changes_the_files_that_they_convert(project):
    no_returns = tool("""! grep -q "$(printf '\\r')" "$1" || exit 1""")
    project.start(CORPUS_GATE + 'paths = ["corpus/**"]', tool=no_returns)
    project.branch("work", {".gitattributes": "a.txt eol=crlf\n"})
    document = project.check()
    assert document.counts("corpus") == {"same": 2, "regressed": 1}
    [change] = document["changed_files"]
    assert change["inside"] == [{"path": "corpus/a.txt", "status": "modified", "inside": []}]
