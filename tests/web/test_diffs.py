"""Diffs of real repositories, through the pages and the REST API."""

import html
import os
import re

import pytest

from stackqual.admin.access import operator_link
from stackqual.git.program import git
from stackqual.qualifications.refresh import refresh
from stackqual.web.pages import diffs
from tests.support.desk import Desk
from tests.web.site import PULLS, REPO, Site


def numbered(count, **changed):
    """Lines "line N"; ``n5="x"`` replaces the fifth."""
    return "".join(f"{changed.get(f'n{n}', f'line {n}')}\n" for n in range(1, count + 1))


class Reader(Site):
    def __init__(self, desk, client):
        super().__init__(desk.context, client)
        self.desk, self.project = desk, desk.project

    def open(self, number, files, resolve=True, **more):
        head = self.project.pull(number, files, **more)
        self.desk.announce(number)
        if resolve:
            refresh(self.context)
        return head

    def push(self, number):
        """Whatever its branch holds now."""
        head = self.project.pulls[number]["headRefOid"] = self.project.head(f"pr{number}")
        self.project.git("update-ref", f"refs/pull/{number}/head", head)
        self.desk.announce(number)
        refresh(self.context)
        return head

    def json(self, number, path="diff", **query):
        answer = self.get(f"{PULLS}/{number}/{path}", params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def files(self, number, **query):
        return {file["path"]: file for file in self.json(number, **query)["files"]["items"]}

    def changes(self, number, file, **query):
        rows = self.json(number, "diff/lines", file=file, **query)["lines"]["items"]
        signs = {"added": "+", "removed": "-"}
        return [(signs[r["kind"]] + r["text"], r["line"]) for r in rows if r["kind"] in signs]

    def page(self, number, headers=None, **query):
        answer = self.get(f"/{REPO}/pull/{number}/diff", params=query, headers=headers)
        assert answer.status_code == 200, answer.text
        return answer.text


@pytest.fixture
def reader(server, project, monkeypatch):
    monkeypatch.setattr(diffs, "HIGHLIGHT_SECONDS", 120)  # A busy machine must not lose colours.
    app, client = server
    project.start(**{"code.py": numbered(60), "other.txt": numbered(9), "logo.bin": b"\0one"})
    desk = Desk(project)
    with desk.context:
        app.state.context = desk.context
        yield Reader(desk, client)


def landed_on(page):
    assert page.count('id="here"') == 1
    row = re.search(r'<tr[^>]*id="here".*?<td class="text">(.*?)</td>', page, re.S)
    return row and html.unescape(re.sub("<[^>]*>", "", row[1]))


def test_only_the_own_change_shows_numbered_as_in_the_head(reader):
    reader.open(1, {"below.txt": "below\n"})
    reader.project.branch("main", {"code.py": "new\n" * 5 + numbered(60)})
    change = {"code.py": numbered(60, n30="mine")}
    reader.open(2, change, start="pr1", body="Depends on #1")
    reader.open(3, {"third.txt": "3\n"}, start="pr2")
    assert list(reader.files(2)) == ["code.py"]
    assert reader.changes(2, "code.py") == [("-line 30", None), ("+mine", 30)]
    assert list(reader.files(3)) == ["third.txt"]
    assert "also carries #1 and #2" in reader.page(3)


def test_a_pull_without_a_candidate_still_has_its_own_change(reader):
    start = reader.project.head("main")
    reader.open(1, {"below.txt": "below\n"})
    reader.open(2, {"two.txt": "2\n"}, start="pr1", base="pr1", body="Depends on #99")
    reader.project.branch("main", {"code.py": numbered(60, n30="theirs")})
    reader.open(3, {"code.py": numbered(60, n30="mine")}, start=start)
    assert [reader.desk.stack(n).candidate for n in (2, 3)] == [None, None]
    assert list(reader.files(2)) == ["two.txt"]
    assert (reader.json(2)["estimated"], reader.json(3)["estimated"]) == (True, False)
    assert reader.changes(3, "code.py") == [("-line 30", None), ("+mine", 30)]


def test_a_release_branch_stays_the_target_though_a_pull_comes_from_it(reader):
    policy = 'targets = ["main", "pr1"]\n[gates.unit]\nkind = "command"\nrun = "true"\n'
    reader.open(1, {"stackqual.toml": policy})
    reader.project.git("checkout", "-q", "pr1")
    reader.project.commit({"landed.txt": "landed\n"}, "Land on the release branch")
    reader.open(2, {"two.txt": "2\n"}, start="pr1", base="pr1", body="Depends on #99")
    assert (reader.desk.stack(2).target, reader.json(2)["estimated"]) == ("pr1", True)
    assert list(reader.files(2)) == ["two.txt"]


def test_a_start_that_no_branch_contains_outlives_garbage_collection(reader):
    reader.open(1, {"one.txt": "1\n"})
    reader.open(2, {"two.txt": "2\n"})
    reader.project.pull(3, {"three.txt": "3\n"}, start="pr1", body="Depends on #1, #2")
    reader.project.git("merge", "-q", "--no-edit", "pr2")
    reader.push(3)
    git(reader.context.mirror(REPO).path, "gc", "--quiet", "--prune=now")
    assert list(reader.files(3)) == ["three.txt"]
    assert not reader.json(3)["estimated"]


def test_two_revisions_differ_by_what_the_author_did_alone(reader):
    first = reader.open(1, {"code.py": numbered(60, n30="first")}, resolve=False)
    reader.open(1, {"code.py": numbered(60, n30="second")})
    reader.project.branch("main", {"code.py": "top\n" + numbered(60), "noise.txt": "noise\n"})
    reader.open(1, {"code.py": "top\n" + numbered(60, n30="second")})
    reader.open(1, {"code.py": "top\n" + numbered(60, n30="fourth")})
    assert [r["number"] for r in reader.json(1, "revisions")["items"]] == [4, 3, 2, 1]
    assert reader.files(1, since=2, to=3) == {}
    assert "apart from the rebase" in reader.page(1, since=2, to=3)
    assert list(reader.files(1, since=2)) == ["code.py"]
    assert reader.changes(1, "code.py", since=first) == [("-first", None), ("+fourth", 31)]
    assert reader.changes(1, "code.py", since=4, to=2) == [("-fourth", None), ("+second", 30)]


def test_a_conflicting_rebase_never_reads_as_no_change(reader):
    mine = {"code.py": numbered(60, n30="mine"), "logo.bin": b"\0mine", "other.txt": None}
    reader.open(1, mine)
    theirs = {"code.py": numbered(60, n30="theirs"), "logo.bin": b"\0theirs", "other.txt": "new\n"}
    reader.project.branch("main", theirs)
    # It overwrites the target's line, and quietly drops the two other changes.
    reader.open(1, {"code.py": mine["code.py"]})
    files = reader.files(1, since=1)
    assert {path for path, file in files.items() if file["conflict"]} == set(mine)
    assert ("-theirs", None) in reader.changes(1, "code.py", since=1)
    page = reader.page(1, since=1)
    assert "3 files conflict" in page
    assert page.count("Git could not merge this file") == 3


def test_each_own_commit_and_no_other(reader):
    foreign = reader.open(2, {"foreign.txt": "x\n"})
    first = reader.project.pull(1, {"code.py": numbered(60, n10="stays", n20="goes")})
    reader.project.git("mv", "code.py", "moved.py")
    reader.project.commit({"moved.py": "top\n" + numbered(60, n10="stays")}, "Two\n\n<b>Why</b>")
    second = reader.project.head()
    reader.project.branch("main", {"noise.txt": "noise\n"})
    reader.project.git("checkout", "-q", "pr1")
    reader.project.git("merge", "-q", "--no-commit", "main")
    merge = reader.project.commit({"slipped.txt": "in\n"}, "Merge")
    reader.push(1)
    added = [row for row in reader.changes(1, "code.py", commit=first) if row[0][0] == "+"]
    assert added == [("+stays", 11), ("+goes", None)]
    page = reader.page(1, reader.session(None), commit=first[:8], file="code.py", line=11)
    assert landed_on(page) == "stays"
    assert "file=moved.py&amp;line=11" in page
    assert "&lt;b&gt;Why" in reader.page(1, commit=second)
    assert list(reader.files(1, commit=merge)) == ["slipped.txt"]

    reader.open(1, {"again.txt": "x\n"})
    assert reader.json(1, commit=first)["to"]["number"] == 1
    for query in (
        *({key: foreign} for key in ("commit", "to", "since")),
        {"commit": reader.project.head("main")},
        {"commit": first, "to": 2},
        {"commit": "--output=x"},
        {"to": 3},
        *({"file": name} for name in ("foreign.txt", "corpus", "../x", "/", "a\0b", "tool/x")),
    ):
        assert reader.get(f"/{REPO}/pull/1/diff", params=query).status_code == 404, query
    assert reader.get(f"{PULLS}/1/diff?since=1&commit={first}").status_code == 400


def test_odd_files_show_and_attributes_hide_nothing(reader):
    project = reader.project
    project.pull(1, {".gitattributes": "* -diff\n*.py diff=hide\n"})
    (project.path / "link").symlink_to("/etc/hostname")
    project.git("mv", "other.txt", "renamed.txt")
    project.commit(
        {
            "code.py": numbered(60, n2="if admin\u202e\u200b: <script>\x1b[2J"),
            "crlf.txt": b"one\r\ntwo\xe9",
            os.fsdecode(b"caf\xe9"): "bytes\n",
            "caf\\xe9": "lookalike\n",
            "new\nline<i>": "x\n",
            "logo.bin": b"\0two",
        }
    )
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'a' * 40},module")
    project.git("update-index", "--chmod=-x", "tool")
    project.git("commit", "-qm", "Modes")
    reader.push(1)
    files = reader.files(1)
    assert (files["code.py"]["added"], files["logo.bin"]["added"]) == (1, None)
    assert files["renamed.txt"]["old_path"] == "other.txt"
    twins = [reader.changes(1, name)[0][0] for name in ("caf\\xe9", "caf\\xe9 (2)")]
    assert sorted(twins) == ["+bytes", "+lookalike"]
    page = reader.page(1)
    for said in (
        *("U+202E", "U+200B", "U+001B", "U+000A", "\\xe9", ">CR<", "No newline at end"),
        *("symbolic link", "/etc/hostname", f"Submodule at {'a' * 40}", "Binary file"),
        *("executable → plain file", '<span class="k">if</span>'),
    ):
        assert said in page, said
    assert not re.search("[\u202e\u200b\x1b]|<script>|<i>| style=", page)
    assert "two" in reader.page(1, file="logo.bin", text=1).partition("<tbody>")[2]


def test_a_link_lands_on_its_line_wherever_that_is(reader):
    many = {f"a/{n:02}.txt": "x\n" for n in range(55)}
    long = {"long.txt": numbered(2500), "wide.txt": "y" * 600_000 + "\n"}
    reader.open(1, many | long | {"code.py": numbered(60, n2="line two")})
    assert "a/54.txt" in reader.page(1, page=2)
    first = reader.page(1)
    assert "a/54.txt" not in first
    assert first.count("This diff is long") == 2
    assert "<mark>two</mark>" in first
    assert list(reader.files(1, q="LONG")) == ["long.txt"]
    assert landed_on(reader.page(1, file="a/54.txt", line=1)) == "x"
    for file, line in (("code.py", 45), ("long.txt", 2222), ("other.txt", 9)):
        assert landed_on(reader.page(1, file=file, line=line)) == f"line {line}"
    assert "Line 61 is not in this version" in reader.page(1, file="code.py", line=61)
    assert "more bytes not shown" in reader.page(1, file="wide.txt")
    pages = [reader.changes(1, "long.txt", page=page) for page in (1, 2, 3)]
    assert [row for page in pages for row in page] == [(f"+line {n}", n) for n in range(1, 2501)]


def test_findings_show_at_their_line_and_reviewers_raise_them(reader):
    head = reader.open(1, {"code.py": numbered(60, n2="changed")})
    reviewer = reader.bearer("reviewer")
    raising = f"findings/new?head={head}&amp;file=code.py&amp;line=2"
    assert raising in reader.page(1, reviewer)
    assert "findings/new" not in reader.page(1)
    body = {"severity": "P1", "title": "Off by <one>", "file": "code.py", "line": 40}
    raised = reader.post(f"{PULLS}/1/findings", json=body | {"head": head}, headers=reviewer)
    assert raised.status_code == 201, raised.text
    reader.open(1, {"code.py": "top\n" + numbered(60, n2="changed")})
    before, _, after = reader.page(1).partition("Off by &lt;one&gt;")
    assert re.findall(r">(\d+)</a></td>", before)[-1] == "41"
    assert re.findall(r">(\d+)</a></td>", after)[0] == "42"


@pytest.mark.sqlite
def test_a_local_check_has_its_own_change(reader):
    reader.project.branch("lower", {"lower.txt": "1\n"})
    reader.project.branch("upper", {"upper.txt": "2\n"}, "lower")
    id = reader.project.check()["id"]
    reader.get(operator_link(reader.context, reader.url))
    files = reader.get(f"/api/v1/qualifications/{id}/diff").json()["files"]["items"]
    assert [file["path"] for file in files] == ["upper.txt"]
    lines = reader.get(f"/api/v1/qualifications/{id}/diff/lines?file=upper.txt").json()["lines"]
    assert [line["text"] for line in lines["items"]] == ["2"]
    assert landed_on(reader.get(f"/qualifications/{id}/diff?file=upper.txt&line=1").text) == "2"


def test_text_that_stalls_a_lexer_stays_plain_and_the_next_file_has_colour(reader):
    # Each unclosed comment makes the lexer search all that follows.
    stalling = "/* " * 20_000
    reader.open(1, {"a.java": f"{stalling}\nclass Last {{}}\n", "b.py": "import os\n"})
    page = reader.page(1)
    assert "class Last {}" in page
    assert '<span class="k">import</span>' in page


def test_a_gates_line_is_the_candidates_and_lands_on_the_same_text_in_the_head(reader):
    start = reader.project.head("main")
    moved = {"other.txt": None, "renamed.txt": numbered(9), "theirs.txt": "1\n"}
    reader.project.branch("main", {"code.py": "new\n" * 5 + numbered(60), **moved})
    change = {"code.py": numbered(60, n30="mine"), "other.txt": numbered(9, n4="four")}
    reader.open(1, change, start=start)
    reader.open(2, {"two.txt": "2\n"})
    id, others = (reader.desk.peek(number).id for number in (1, 2))

    page = reader.page(1, file="code.py", line=35, candidate=id)
    assert (landed_on(page), "is line 30 here" in page) == ("mine", True)
    assert landed_on(reader.page(1, file="renamed.txt", line=4, candidate=id)) == "four"
    pinned = reader.get(f"/qualifications/{id}/diff?file=code.py&line=35&candidate={id}")
    assert landed_on(pinned.text) == "mine"
    for file in ("code.py", "theirs.txt"):
        page = reader.page(1, file=file, line=1, candidate=id)
        assert "is not in this head" in page
        assert 'aria-current="location"' not in page
    assert reader.get(f"/{REPO}/pull/1/diff?file=code.py&candidate={others}").status_code == 404
