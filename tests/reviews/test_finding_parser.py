import random

import pytest

from stackqual.reviews.finding_parser import MOST_FINDINGS, parse_findings

BANK = "Scales use the active bank"
ONE = [
    "1. [P1] {}",
    "1) [P1]: {}",
    "**P1:** {}",
    "**P1**: {}",
    "**P1** {}",
    "**[P1] {}**",
    "__P1__ - {}",
    "`P1` {}",
    "P1: {}.",
    "P1 \u2013 {}",
    "p1: {}",
    "[p1] {}",
    "(P1) {}",
    "P1-2: {}",
    "P1 (blocking): {}",
    "### 2) P1 — {}",
    "## Finding 3: [P1] {}",
    "**1. [P1] {}**",
    "**1.** **P1** — {}",
    "1.[P1] {}",
    "1\\. \\[P1\\] {}",
    "1. P1 {}",
    "1. **[P1, correctness]** {}",
    "1. **P1 — {}.** The hardware reads bank 0.",
    "1. [P1] **{}** because of the mode",
    "- [ ] P1: {}",
    "* 🔴 **P1** {}",
    "- :warning: P1: {}",
    "1. {} (P1)",
    "### {} [P1]",
    "### {}\n\n**Severity:** P1",
    "1. **{}**\n   - File: a.py\n   - Severity: P1",
    "### 1. [P1] {}\nSeverity: P1",
    "### P1\n\n1. {}\n\nThanks!",
    "**P1 findings:**\n- {}\n  - a detail\n\n## Else\n- not one",
    "## P1 (must fix)\n### {}\n- a detail\n## Tests\n- none",
    "**P1**\n{}",
    "**<sub><sub>![P1 Badge](https://img.example/badge/P1-orange)</sub></sub>  {}**",
    "<details><summary>P1: {}</summary>\n\nMore.\n</details>",
    "| # | Severity | Finding |\n|---|---|---|\n| 1 | **P1** | {} |",
    "Priority | Issue | Notes\n-|-|-\nP1 | {} | A note that is longer than the title itself",
    "\ufeff1.\u00a0[P1]\u00a0{}",
    "> P0: quoted\n\n```\nP0: code\n```\nP1: {}",
    "\x1b[31m1. [P1] {}\x1b[0m\0",
    "I read it all.\nP1: {}",
]
NONE = [
    "the P1 is fixed",
    "P1 is fixed now, thanks.",
    "1. P1 is fixed",
    "**P1** was addressed in the last push",
    "[P1] is fixed",
    "1. [P1] Fixed in abc1234, thanks",
    "P1: resolved.",
    "P0: none\nP1: 0",
    "### P0\nNone.",
    "No P0/P1 findings.",
    "P0/P1: none",
    "P0, P1 and P2 are levels",
    "P1's repair looks right",
    "P1-related cleanups can wait",
    "P10: a pin",
    "p1 = p0 + 1",
    "- Fixed the bank (P1)",
    "> 1. [P1] Quoted",
    "- > P1: quoted in a list",
    "```\n1. [P1] In code\n```",
    "~~~text\nP1: never closed",
    "Look:\n\n    P1: indented code",
    "1. A list\n   ```\n   P1: code in it\n   ```",
    "<!--\nP1: a template\n-->",
    "<pre>\nP1: code\n</pre>",
    "1. ~~[P1] Struck out~~",
    "1. [P1] ~~Struck out~~",
    "- [x] P1: Ticked off",
    "| Severity | Count |\n|-|-|\n| P1 | 12 |",
    "| P | Finding | State |\n|-|-|-|\n| P1 | The bank | Fixed |",
    "| P0 | P1 |\n|-|-|\n| some | more |",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", ONE)
def test_the_ways_of_writing_one(form, newline):
    found = parse_findings(form.format(BANK).replace("\n", newline))
    assert [(point.severity, point.title) for point in found] == [("P1", BANK)]


@pytest.mark.parametrize("text", NONE)
def test_what_is_no_finding(text):
    assert parse_findings(text) == ()


@pytest.mark.parametrize(
    "title",
    ["Fixed-size buffers overflow", "Resolved names are lost", "`scale` is unset", "Must fix"],
)
def test_a_title_that_only_looks_settled(title):
    assert [point.title for point in parse_findings(f"1. [P1] {title}")] == [title]


@pytest.mark.parametrize(
    ("text", "file", "line"),
    [
        ("- P1 (path/file.cpp:120): Wrong", "path/file.cpp", 120),
        ("- P1 (`path/file.cpp`): Wrong", "path/file.cpp", None),
        ("1. [P1] `a/b.py:12-14`: wrong", "a/b.py", 12),
        ("1. [P1] Wrong in a/b.py, line 7", "a/b.py", 7),
        ("1. [P1] Wrong\n   https://github.com/a/b/blob/abcdef1/x/y.c#L9-L10", "x/y.c", 9),
        ("|P|File|Title|\n|-|-|-|\n|P1|`a.c:3`|Wrong|", "a.c", 3),
        ("1. [P1] It binds to http://example.com:8080", None, None),
    ],
)
def test_places(text, file, line):
    assert [(point.file, point.line) for point in parse_findings(text)] == [(file, line)]


def test_each_keeps_its_own_details():
    first, second = parse_findings(
        "Two things:\n\n1. [P0] First. It crashes.\n\n   ```\n   P1: a log\n   ```\n"
        "2. [P2] Second\n   Why.\n\nThanks!"
    )
    assert (first.title, first.body) == ("First", "First. It crashes.\n\n```\nP1: a log\n```")
    assert (second.severity, second.title, second.body) == ("P2", "Second", "Why.")


def test_of_too_many_the_most_severe_stay():
    found = parse_findings("- P3: Trivial\n" * 500 + "- P0: Grave")
    assert (len(found), found[-1].title) == (MOST_FINDINGS, "Grave")


def test_any_text_is_read_and_hides_no_finding_before_it():
    chance = random.Random(1)
    pieces = [*"\n\n\r\t |*`>#[]()-:\0~", "P1", "1. ", "<!--", "```", "|-|", "word", "a.c:1"]
    for _ in range(500):
        noise = "".join(chance.choices(pieces, k=30))
        found = parse_findings(f"[P0] {BANK}\n\n{noise}")
        assert found[0].title == BANK
        assert all(point.title for point in found)
