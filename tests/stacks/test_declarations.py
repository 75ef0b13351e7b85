import json
from pathlib import Path

import pytest

from stackqual.core.pulls import Comment
from stackqual.stacks.declarations.mentions import Certainty
from stackqual.stacks.declarations.reader import declared_by, overlong_range, unresolved_mentions
from tests.support.pulls import REPO, make_pull

URL = "https://github.com/acme/widgets/pull"
DATA = Path(__file__).parents[1] / "data"
# Both files are model-labelled.
ROWS = [
    json.loads(line)
    for name in ("declarations.jsonl", "wordings.jsonl")
    for line in (DATA / name).read_text(encoding="utf-8").splitlines()
]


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
        ("> # Quoted\nDepends on #2", "#2"),
        ("> Quoted\n- Depends on #2", "#2"),
        ("<!-- Say why. -->Depends on #2", "#2"),
        (f'<p>Depends on <a href="{URL}/2">the parser</a></p>', "#2"),
        ("Depends on #1 (no longer needed), #2", "#2"),
        ("Depends on #99", "#99"),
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
        "> The old text said that it\ndepends on #1",
        "- > Depends on #1",
        "Depends on [#1](https://example.org/tickets/1)",
        "Depends on \U000f0001 or &#xF0002;, see #1",
        "Depends on #1st, #0 or #99999999999999999999",
        "Depends on https://github.com/acme/widgets/issues/1",
    ],
)
def test_what_does_not_count(body):
    assert declared(body) == ""


@pytest.mark.parametrize(
    "reference",
    [
        "#1@abc1234",
        "#1 at exact head abc1234",
        "#1, pinned to abc1234",
        "#1 at `abc1234`",
        "#1 (at commit ABC1234)",
        f"{URL}/1/commits/abc1234",
    ],
)
def test_pins(reference):
    found = declared_by(make_pull(99, f"Depends on {reference} and #2"))
    assert [declaration.commit for declaration in found] == ["abc1234", None]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_labelled_examples(row):
    text = {"body": row["body"]}
    if row["style"].endswith("-comment"):
        text = {"comments": (Comment(author="ada", body=row["body"]),)}
    pull = make_pull(row["number"], repo=row["repo"], author="ada", **text)
    found = declared_by(pull)
    assert [declaration.pull for declaration in found] == row["depends_on"]
    assert all(0 < len(declaration.quote) <= 200 for declaration in found)
    assert unresolved_mentions(pull) == ()


def test_each_declaration_shows_where_it_came_from():
    body = "Intro.\nNeeds #1 for `Gear`.\nMore.\n\nStack:\n1. #2 Gears\n2. #99\n3. #100"
    comment = Comment(author="ada", body="Also depends on #1 and #3")
    found = declared_by(make_pull(99, body, author="ada", comments=(comment,)))
    assert [(d.source, d.quote) for d in found] == [
        ("text", "Needs #1 for `Gear`."),
        ("stack_list", "#2 Gears"),
        ("comment", "Also depends on #1 and #3"),
    ]


def test_the_quote_of_a_long_line_contains_the_declaration():
    [found] = declared_by(make_pull(99, "Words. " * 99 + "Depends on #1. " + "Words. " * 99))
    assert found.quote.startswith("Depends on #1.")
    assert len(found.quote) <= 200


@pytest.mark.parametrize(
    ("author", "writer", "trusted", "counts"),
    [
        ("Ada", "aDA", False, True),
        ("ada", "stacks[bot]", True, True),
        ("ada", "stacks[bot]", False, False),
        ("", "", False, False),
    ],
)
def test_whose_comments_count(author, writer, trusted, counts):
    comment = Comment(author=writer, body="Needs #1. Depends on the gear patch.", trusted=trusted)
    pull = make_pull(99, author=author, comments=(comment,))
    assert bool(declared_by(pull)) == bool(unresolved_mentions(pull)) == counts


def test_a_stack_list_never_declares_the_pull_itself():
    assert declared("Merge order:\n1. #1\n2. #99\n3. #99 (this PR)") == "#1"
    assert declared("- main\n  - #99\n    - This PR 👈") == ""


def test_a_deeply_nested_stack():
    lines = [f"{'  ' * depth}- #{depth + 60}" for depth in range(1, 41)]
    assert declared("\n".join(["- main", *lines])).split() == [f"#{n}" for n in range(61, 99)]


def test_a_stack_list_of_unknown_direction_is_not_guessed():
    pull = make_pull(99, "Stack:\n- #7\n- #99 (this PR)\n- #8")
    assert (declared_by(pull), len(unresolved_mentions(pull))) == ((), 1)


@pytest.mark.parametrize(
    "body",
    [
        "Depends on the scheduler patch",
        "This is blocked by Ada's allocator PR.",
        "Requires my other pull request.",
        "Do not merge until the schema change lands.",
        "The scheduler patch must land first.",
        "Depends on #1 and the scheduler patch.",
        "Depends-On: I4f2a9c01",
        "Stacked on the `gears` branch.",
        "## Dependencies\n- the scheduler patch",
    ],
)
def test_a_dependency_without_a_pull_is_quoted(body):
    assert unresolved_mentions(make_pull(99, body)) == (body.split("\n- ")[-1],)


@pytest.mark.parametrize(
    "body",
    [
        "Run time depends on input size",
        "The result depends on the branch that is taken.",
        "It depends on the locale.",
        "Dependencies: none",
        "Depends-On: none",
        "## Dependencies\n- numpy 2\n- No changes",
        "Needs more tests, and requires a change to the docs.",
        "Rebased on the main branch.",
        "No longer depends on the scheduler patch.",
        "Depends on the scheduler patch (#1).",
        "> Depends on the scheduler patch",
    ],
)
def test_what_is_no_unresolved_mention(body):
    assert unresolved_mentions(make_pull(99, body)) == ()


def test_a_local_branch_names_other_branches():
    branch = make_pull(1, f"Depends on {REPO}@left").model_copy(update={"number": None})
    [found] = declared_by(branch)
    assert (found.pull, found.source) == (f"{REPO}@left", "base_branch")


@pytest.mark.parametrize(
    "piece",
    [
        *("depends on ", "#1, ", "#1 (", "[a](", "<!--", "> # a\nb\n", "- ", "|a\n|-\n", "9"),
        "#1-",
        "https://a/",
    ],
)
def test_the_longest_body_is_read_to_its_end(piece):
    body = "Needs #1\n\n" + (piece * 65_000)[:64_900] + "-->\n\nNeeds #2"
    assert declared(body) == "#1 #2"


@pytest.mark.parametrize(
    "body",
    [
        *(f"Depends on #11{joiner}#14" for joiner in ("-", " - ", "\u2013", " \u2014 ", "\u2212")),
        *(f"Depends on #11{joiner}#14." for joiner in ("..", "...", " \u2026 ", "~", "--")),
        *(f"Depends on #11 {word} #14" for word in ("to", "through", "thru", "up to")),
        "Depends on #11-14",
        "Depends on #11\u201314 for the parser",
        "Depends on #11 through 14.",
        "Depends on PR 11-14",
        "Depends on PRs #11-#12, #13 to #14",
        f"Depends on {URL}/11 to {URL}/14",
        "Stacked on the parser work (#11-#14)",
        "#11-#14 must be merged first",
        "## Dependencies\n- #11-#14",
        "Merge order:\n1. #11-#14\n2. this PR",
    ],
)
def test_a_range_declares_each_of_its_pulls(body):
    assert declared(body) == "#11 #12 #13 #14"


@pytest.mark.parametrize(
    ("body", "pulls"),
    [
        ("Depends on #14-#11", "#14 #13 #12 #11"),
        ("Depends on #112-14", "#112 #113 #114"),
        ("Depends on #97-#99", "#97 #98"),
        ("Depends on acme/gears#3-#5", "acme/gears#3 acme/gears#4 acme/gears#5"),
        ("Depends on #3 - acme/gears#7", "#3 acme/gears#7"),
        ("Depends on #11 - #14 - #20", "#11 #14 #20"),
        ("Depends on #11 - 20 commits", "#11"),
        ("Depends on #11 to 64-bit builds", "#11"),
        ("Depends on #11-1", "#11"),
        ("Requires #11 - #200 tracks the rest", "#11"),
        ("Depends on #11 to fix #14", "#11"),
        ("Merge order: #11 -> #14 -> this PR", "#11 #14"),
        ("Fixes #11-#14", ""),
        ("No longer depends on #11-#14", ""),
    ],
)
def test_what_looks_like_a_range(body, pulls):
    assert declared(body) == pulls
    assert unresolved_mentions(make_pull(99, body)) == ()


@pytest.mark.parametrize(
    "body",
    [
        "Depends on #1-#999999999",
        "Depends on #1-99999999999999",
        "Depends on " + ", ".join(f"#{n}00-#{n + 1}99" for n in range(1, 3000)),
    ],
)
def test_ranges_of_more_pulls_than_a_stack_may_have_are_not_spelled_out(body):
    pull = make_pull(99, body)
    assert overlong_range(pull)
    assert len(declared_by(pull)) <= 250
    assert overlong_range(make_pull(99, "Depends on #100-#300. Fixes #1-#9999.")) is None


@pytest.mark.parametrize(
    "value",
    [
        f"[acme/gears/pull/7 {URL}/1]",
        "[acme/gears#7, #1]",
        f'["https://github.com/acme/gears/pull/7/files", "{URL}/1"]',
        "[acme/gears/pull/7] [acme/widgets/pull/1]",
        "[\nacme/gears/pull/7\nacme/widgets/pull/1\n]",
        "github.com/acme/gears/pull/7 github.com/acme/widgets/pull/1",
    ],
)
def test_a_trailer_may_contain_a_list(value):
    assert declared(f"Depends-On: {value}") == "acme/gears#7 #1"
    assert unresolved_mentions(make_pull(99, f"Depends-On: {value}")) == ()


@pytest.mark.parametrize(
    "change",
    [
        "https://review.example.org/c/acme/widgets/+/1",
        "https://review.example.org/1",
        "https://gitlab.example.org/acme/widgets/-/merge_requests/1",
        "https://forge.example.org/acme/widgets/pulls/1",
        "https://forge.example.org/acme/widgets/pull-requests/1/overview",
        "https://reviews.example.org/D1234",
        "[the kernel part](https://lore.example.org/all/2024@example.org/)",
        "acme/gears!1",
        "https://example.org/anything",
    ],
)
@pytest.mark.parametrize(
    ("form", "pulls"),
    [
        ("Depends-On: {}", ""),
        ("This depends on {}.", ""),
        ("Depends-On: [#2 {}]", "#2"),
        ("Depends-On: #2\nDepends-On: {}", "#2"),
    ],
)
def test_a_change_on_another_forge_is_quoted(change, form, pulls):
    body = form.format(change)
    assert declared(body) == pulls
    least = Certainty.POSSIBLE if "This" in form and "anything" in change else Certainty.CERTAIN
    assert len(unresolved_mentions(make_pull(99, body), least)) == 1


@pytest.mark.parametrize(
    "body",
    [
        "Ported from https://review.example.org/c/acme/widgets/+/1",
        "No longer depends on https://review.example.org/1",
        "The layout depends on https://example.org/spec",
        "Based on https://example.org/paper",
        "Depends on #1 (see https://example.org/notes)",
        "Depends-On: []",
        "Depends-On:",
    ],
)
def test_other_links_declare_nothing(body):
    assert unresolved_mentions(make_pull(99, body)) == ()


@pytest.mark.parametrize(
    "body",
    [
        "Requires CMake 3.20",
        "Based on https://example.org/abs/1234.5678",
        "Depends on the platform",
        "needs a rebase",
        "Tests fail without the fix.",
        "Does not build without the parser patch.",
        "Based on the patch by Ada.",
        "Based on https://reviews.example.org/D12345",
        "Rebased on the release branch.",
        "This relies on the recent change in Python 3.12.",
        "This relies on https://example.org/os.html#fork semantics.",
        "Now depends on https://example.org/fmt for formatting.",
        "Depends on the time series length.",
        "Depends on the serde patch version.",
        "Wait for the migration to finish before starting workers.",
        "- Wait for pending changes before closing",
        "Before: slow\nAfter: faster branch prediction",
        "## Dependencies\n- numpy version bump",
        "## Dependencies\n- [ ] Any dependent changes have been merged",
        "- [ ] Depends on another PR",
    ],
)
def test_ordinary_prose_is_no_likely_dependency(body):
    assert unresolved_mentions(make_pull(99, body), Certainty.LIKELY) == ()


@pytest.mark.parametrize(
    "body",
    [
        "Depends on the scheduler patch",
        "This is blocked by Ada's allocator PR.",
        "Stacked on my other PR for the parser",
        "Do not merge until the schema PR lands.",
        "The scheduler patch must land first.",
        "## Dependencies\n- the scheduler patch",
        "Depends on D12345",
        "Depends on: https://example.org/7",
        "Depends-On: #1, I4f2a9c01",
        "Based on acme/gears!1.\nDepends on acme/gears!1.",
    ],
)
def test_a_change_under_review_is_a_likely_dependency(body):
    assert len(unresolved_mentions(make_pull(99, body), Certainty.LIKELY)) == 1


def test_a_pull_that_is_written_out_is_not_only_in_a_range():
    found = declared_by(make_pull(99, "Depends on #11-#14, and on #13."))
    assert [one.pull for one in found if one.in_range] == [f"{REPO}#12"]
