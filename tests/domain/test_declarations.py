import time

import pytest

from stackqual.domain.declarations import declared_by
from tests.support.pulls import REPO, make_pull

URL = "https://github.com/acme/widgets/pull"


def declared(body):
    return " ".join(d.pull.removeprefix(REPO) for d in declared_by(make_pull(99, body)))


@pytest.mark.parametrize(
    ("body", "pulls"),
    [
        ("Depends on #1.", "#1"),
        ("This DEPENDS ON #1, #2, and #3 but fixes #4", "#1 #2 #3"),
        ("**Depends on:** #1 (the parser) and PR #2", "#1 #2"),
        ("Depends-On: #1\r\nDepends-On: #2\r\nDepends-On: #1", "#1 #2"),
        ("Depends on acme/gears#1 & ACME/Widgets#2", "acme/gears#1 #2"),
        (f"Depends on {URL}/1/files, <{URL}/2> and [the parser]({URL}/3)", "#1 #2 #3"),
        ("Depends on:\n- #1 Add gears\n- [x] #2\n\nSee also:\n- #3", "#1 #2"),
        ("## Depends on\n\n1. #1\n2. #2", "#1 #2"),
        ("Depends on ~~#1~~ #2", "#2"),
        ("<!-- Depends on #1, <code> -->\nDepends on #2", "#2"),
        ("> Depends on #1\n\nDepends on #2", "#2"),
    ],
)
def test_declarations(body, pulls):
    assert declared(body) == pulls


@pytest.mark.parametrize(
    "body",
    [
        "Fixes #1",
        "Depends on the scheduler patch, unlike #1",
        "No longer depends on #1",
        "`Depends on #1`",
        "Depends on `#1`",
        "```\nDepends on #1\n```",
        "    Depends on #1",
        "~~Depends on #1~~",
        "Now <del>depends on #1</del>",
        "Text <!-- Depends on #1 -->",
        "<!--\n\nDepends on #1\n\n-->",
        "<blockquote>\n\nDepends on #1\n\n</blockquote>",
        "Depends on #1st, #0 or #99999999999999999999",
        "Depends on https://github.com/acme/widgets/issues/1",
    ],
)
def test_what_does_not_count(body):
    assert declared(body) == ""


@pytest.mark.parametrize(
    "reference",
    ["#1@abc1234", "#1 at `abc1234`", "#1 (at commit ABC1234)", f"{URL}/1/commits/abc1234"],
)
def test_pins(reference):
    found = declared_by(make_pull(99, f"Depends on {reference} and #2"))
    assert [declaration.commit for declaration in found] == ["abc1234", None]


@pytest.mark.parametrize("piece", ["depends on ", "#1, ", " ", "a/", "#1 (", "#1/depends-on"])
def test_the_longest_body_is_read_quickly(piece):
    started = time.process_time()
    declared(("Depends on " + piece * 65_000)[:65_000] + "x")
    assert time.process_time() - started < 2
