import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackqual.core.claims import MOST_CLAIMS, expectations_in


def claims(text):
    return [(e.claim, e.name, e.factor) if e.name else e.claim for e in expectations_in([text])]


@pytest.mark.parametrize(
    "text",
    [
        "Expect: no-change",
        "\ufeffEXPECT: No-Change\r\n",
        "A refactoring.\r\nexpect:no change.\r\nMore words",
        "- **Expect:** `no-change`",
        "`Expect: no-change`",
        "## Expect: no changes",
        "Expect: no-change (only a rename)",
        "Expect: no-change\nExpect: no-change",
    ],
)
def test_no_change_as_people_type_it(text):
    assert claims(text) == ["no-change"]


@pytest.mark.parametrize(
    "text",
    [
        "```\nExpect: no-change\n```",
        "> Expect: no-change",
        "<!-- Expect: no-change -->",
        "~~Expect: no-change~~",
        "Do not write Expect: no-change here.",
        "Expect: 4, got 5",
        "Expected: no change",
    ],
)
def test_what_claims_nothing(text):
    assert claims(text) == []


def test_speedups_and_improvements():
    text = (
        "Expect: speedup gemm_f32/512 8x\nExpect: Speed-up `BM_a<int>` 1.25 ×\nExpect: improvement"
    )
    assert claims(text) == [
        ("speedup", "gemm_f32/512", 8),
        ("speedup", "BM_a<int>", 1.25),
        "improvement",
    ]


@pytest.mark.parametrize(
    "words", ["speedup 8x", "speedup gemm", "speedup gemm 0x", "speedup g 1,5x", "no-chang", "8x"]
)
def test_a_mistyped_claim_is_not_dropped(words):
    assert claims(f"Expect: {words}") == ["unreadable"]


def test_claims_past_the_limit_are_not_dropped():
    assert claims("\n".join(f"Expect: speedup n{n} 2x" for n in range(500)))[MOST_CLAIMS:] == [
        "unreadable"
    ]


@given(st.text(st.characters(codec="utf-8"), max_size=80))
def test_no_text_below_a_claim_hides_it(rest):
    assert claims(f"Expect: improvement\n\nExpect: {rest}")[0] == "improvement"


@pytest.mark.parametrize("words", ["no-chnage", "no chnage", "imporvement", "sppedup gemm 8"])
def test_a_slip_in_the_first_word_is_not_dropped(words):
    assert claims(f"Expect: {words}") == ["unreadable"]


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("no-change, speedup gemm 8x", ["no-change", ("speedup", "gemm", 8)]),
        ("no-change. Expect: speedup a 2x", ["no-change", ("speedup", "a", 2)]),
        ("speedup a 2x and speedup b 3x", [("speedup", "a", 2), ("speedup", "b", 3)]),
        ("speedup a 2x; improvement", [("speedup", "a", 2), "improvement"]),
        ("improvement, no change to the others", ["improvement"]),
    ],
)
def test_a_second_claim_on_the_line_is_no_remark(words, found):
    assert claims(f"Expect: {words}") == found


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("Expect: breaks t/b.c", "t/b.c"),
        ("**Expect:** Breaks `t/*.c`.\r\n", "t/*.c"),
        ("**Expect: breaks t/b.c**", "t/b.c"),
        ("Expect: breaks t/*.c, u/*.c", "t/*.c, u/*.c"),
        ("Expect: breaks old*/**/a*b.c", "old*/**/a*b.c"),
        ("Expect: breaks t/__init__.py", "t/__init__.py"),
        ('Expect: breaks "t/{a,b}.c" (the syntax is gone)', "t/{a,b}.c"),
        ("Expect: breaks t/b.c because tests use the old syntax", "t/b.c"),
    ],
)
def test_a_pattern_of_broken_items_is_read_as_typed(line, pattern):
    assert claims(line) == [("breaks", pattern, None)]


@pytest.mark.parametrize("pattern", ["*a" * 30, "{a,b}" * 30, "{1..99999999}"])
def test_a_pattern_that_would_take_too_long_to_match_is_unreadable(pattern):
    assert claims(f"Expect: breaks {pattern}") == ["unreadable"]
