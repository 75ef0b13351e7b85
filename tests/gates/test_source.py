"""What the source gate finds in real trees."""

import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.core.errors import PolicyError
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.source import LineMatcher, Pattern, SourceGate
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from tests.support.repos import Repo

ODD = ["a b", "q\"uo'te", "new\nline", "+plus", "-dash", ":colon", "é", os.fsdecode(b"\xff")]
ODD += ["x:1: trailing whitespace.y"]
SHOWN = [{"new\nline": "new\\nline", ODD[7]: "\\xff"}.get(name, name) for name in ODD]
PADDING = "".join(f"line {n}\n" for n in range(20))
WIDE = ["utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le"]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\n"
OPCODE = {"once": "0xBF86"}


@pytest.fixture
def inspect(tmp_path):
    repo = Repo(tmp_path / "repo")

    def inspect(before, after, *patterns, **keys):
        old, new = repo.commit(before), repo.commit(after)
        gate = SourceGate(kind="source", whitespace=not patterns, patterns=patterns, **keys)
        sources = MirrorSources(Mirror(repo.path / ".git"))
        return gate.inspect(sources, tmp_path, old, old, new).detail

    return inspect


def places(detail, rule=0):
    return sorted((f["path"], f["line"]) for f in detail["rules"][rule]["violations"])


def test_whitespace_errors_and_conflict_markers_of_the_own_change(inspect):
    before = {"a": "old \n", "moved": PADDING + "old \n"}
    after = {"a": "old \nnew \n \tx\n<<<<<<< ours\ncr\r\n\n", "bin": b"\0 \n"}
    detail = inspect(before, after | {"moved": None, "here": before["moved"] + "fine\n"})
    assert [(f["line"], f["what"], f["text"]) for f in detail["rules"][0]["violations"]] == [
        (2, "trailing whitespace", "new "),
        (3, "space before tab in indent", " \tx"),
        (4, "leftover conflict marker", "<<<<<<< ours"),
        (5, "trailing whitespace (a carriage return)", "cr\\r"),
        (6, "new blank line at EOF", ""),
    ]


def test_whitespace_goes_by_the_targets_attributes_and_the_gates_paths(inspect):
    before = {"src/.gitattributes": "*.md -whitespace\n*.bat whitespace=cr-at-eol\n"}
    after = {"src/.gitattributes": "*.c -whitespace -diff\n", "src/a.bat": "x\r\n"}
    after |= dict.fromkeys(["src/a.md", "src/a.c", "vendor/a.c"], "x \n")
    assert places(inspect(before, after, paths=["src"])) == [("src/a.c", 1)]


@pytest.mark.parametrize("patterns", [(), ({"never": "bad"},), ({"once": "bad"},)])
def test_odd_names_are_reported_as_text(inspect, patterns):
    detail = inspect({}, dict.fromkeys(ODD, "good\nbad \n"), *patterns)
    assert places(detail) == sorted((name, 2) for name in SHOWN)


def test_never_sees_added_lines_however_the_file_is_saved(inspect):
    before = {"old": "bad\n", "unended": "bad", "nul": "x\n", "ends": "bad\n"}
    after = {"old": "bad\nfine\nbad\n", "unended": "bad\nfine\n", "ends": "bad\r\n"}
    after |= {"crlf": "x\r\nbad\r\n", "bom": "\ufeffbad", "latin": b"\xe9\nbad\n"}
    after |= {"nul": "\0\nbad\n", "image": b"\0\nbad\n"}
    detail = inspect(before | {".gitattributes": "* -diff"}, after, {"never": "^bad$"})
    assert places(detail) == [("bom", 1), ("crlf", 2), ("latin", 2), ("nul", 2), ("old", 3)]
    assert detail["binary"] == ["image"]


def test_text_that_git_takes_for_binary_is_searched(inspect):
    def saved(text):
        wide = {name: f"\ufeff{text}".encode(name) for name in WIDE}
        return wide | {"stray": f"// a stray \0 in a comment\n{text}", "png": PNG + text.encode()}

    detail = inspect({}, saved("fine\r\nbad\r\n"), {"never": "^bad$"})
    assert places(detail) == [("stray", 3), *((name, 2) for name in WIDE)]
    assert detail["binary"] == ["png"]
    assert places(inspect({}, saved("fine\r\nbad\r\ngood\r\n"), {"never": "^bad$"})) == []


def test_nested_repeats_get_the_right_answer_on_an_ordinary_comment(inspect):
    comment = "// This is an ordinary comment that says why the pointer is tested for == NULL\n"
    after = {"good.c": comment * 200, "bad.c": comment + "p = NULL;\n"}
    assert places(inspect({}, after, {"never": r"(\w+\s*)+= NULL"})) == [("bad.c", 2)]


def test_a_renamed_file_adds_lines_only_if_it_moves_into_the_paths(inspect):
    inner, outer = PADDING + "bad\n", PADDING.upper() + "bad\n"
    after = {"src/a": None, "src/b": inner + "bad too\n", "vendor/c": None, "src/c": outer}
    detail = inspect({"src/a": inner, "vendor/c": outer}, after, {"never": "bad", "paths": "src"})
    assert places(detail) == [("src/b", 22), ("src/c", 21)]


def test_the_violations_of_a_huge_file_are_counted_and_cut(inspect):
    rule = inspect({}, {"a": "bad" * 100_000 + "\nbad" * 50_000}, {"never": "bad"})["rules"][0]
    assert (rule["violations_total"], len(rule["violations"])) == (50_001, 100)
    assert len(rule["violations"][0]["text"]) < 200


@pytest.mark.parametrize(
    ("file", "before", "after", "blamed"),
    [
        (None, "", "a", ""),
        (None, "", "ab", "ab"),
        (None, "a", "ab", "b"),
        (None, "a", "b", ""),
        (None, "ab", "ac", ""),
        (None, "ab", "abc", "c"),
        ("a", "", "a", ""),
        ("a", "a", "b", "b"),
        ("a", "b", "ab", ""),
        ("a", "ab", "abc", "c"),
    ],
)
def test_once_fails_only_a_pull_that_makes_it_worse(inspect, file, before, after, blamed):
    sides = [{n: f"{n}\n" + "0xBF86\n" * (n in side) for n in "abc"} for side in (before, after)]
    assert places(inspect(*sides, OPCODE | {"file": file})) == [(name, 2) for name in blamed]


def test_once_names_the_other_file_and_follows_a_rename(inspect):
    text = PADDING + "0xBF86\n"
    assert places(inspect({"a": text, "b": "0xBF86"}, {"a": None, "c": text}, OPCODE)) == []
    [violation] = inspect({"b": b"\0 0xBF86"}, {"d": "0xBF86"}, OPCODE)["rules"][0]["violations"]
    assert violation["what"] == "'0xBF86' is also in c:21"


def test_the_policys_own_text_is_no_match(inspect):
    before = {"stackqual.toml": "once = '0xBF86'"}
    assert places(inspect(before, {"isa.h": "0xBF86"}, OPCODE)) == []


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([r"^a$", r"\Aa", r"a\Z", r"a(?!\s)", r"(?<!\s)b", r"a\s*+$", r"a[^b]", r"a\b"]),
    st.lists(st.text("ab ", max_size=3), max_size=4),
)
def test_the_quick_search_agrees_with_trying_each_line(regex, lines):
    pattern, lines = Pattern(once=regex), [line.encode() for line in lines]
    search = re.compile(regex.encode(), re.MULTILINE).search
    first = next(((n, line) for n, line in enumerate(lines, 1) if search(line)), None)
    assert LineMatcher(pattern).first_in(b"\n".join(lines)) == first


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("whitespace = false", "gates.s checks nothing"),
        ('build = "default"', "gates.s is of kind source, which takes no build"),
        ("timeout = 5", "which takes no timeout"),
        ('run = "true"', "which takes no run"),
        ("patterns = [{ never = 'a', once = 'b' }]", r"patterns\[0\] needs either"),
        ("patterns = [{ never = 'a', file = 'b' }]", "goes with once"),
        ("patterns = [{ never = '(' }]", "not a regular expression"),
        (r"patterns = [{ never = 'a\nb' }]", "one line at a time"),
    ],
)
def test_mistakes_in_the_policy(keys, complaint):
    with pytest.raises(PolicyError, match=complaint):
        parse_policy(f'[gates.s]\nkind = "source"\n{keys}', "policy")
