"""Masking outputs, comparing them with a reference, and finding the lines that vary."""

import random

import pytest

from stackqual.core import patterns
from stackqual.core.errors import PatternError, PolicyError
from stackqual.core.observations import Observation, Status, packed_places, worse
from stackqual.gates.formats import text
from stackqual.gates.formats.text import MaskedText, first_difference, varying_lines, wrong_lines
from stackqual.gates.policy_file import parse_policy

POLICY = """
[builds.default]
run = "make"
[corpora.c]
path = "c"
[gates.corpus]
kind = "corpus"
corpus = "c"
run = "tool {input}"
"""


@pytest.fixture
def mask(tmp_path):
    def masked(content, *ignore):
        (tmp_path / "output").write_bytes(content)
        return MaskedText(tmp_path / "output", ignore, {"tree": "/some/tree"})

    return masked


@pytest.mark.parametrize(
    ("content", "ignore", "expected"),
    [
        (b"at 12:30 ok\n", [r"\d+:\d+"], b"at {ignored} ok\n"),
        (b"a\n\t.ident gcc\nb", [r"\.ident.*"], b"a\nb"),
        (b"a\n# x\r\nb\n", [r"^#.*\n"], b"a\nb\n"),
        (b"a 1\nb\n", [r"1\s+b?"], b"a {ignored}\nb\n"),
        (b"x 12 y\n", [r"\d+", "ignored", "2 "], b"x {ignored}y\n"),
        (b"\xff /some/tree/a 1\n\n", [r"\d"], b"\xff {tree}/a {ignored}\n\n"),
    ],
)
def test_masking(mask, content, ignore, expected):
    masked = mask(content, *ignore)
    assert (b"".join(masked), masked.is_all_masked) == (expected, False)


@pytest.mark.parametrize("regex", [".+", r"\w+"])
def test_masking_everything_is_noticed(mask, regex):
    masked = mask(b"a, b\n\nc\n", regex)
    masked.digest()
    assert masked.is_all_masked


def test_a_line_that_is_too_long_is_compared_unmasked(mask, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 16)
    masked = mask(b"1234567890/some/tree" * 3 + b"\na 1\n", r"\d")
    assert b"".join(masked) == b"1234567890{tree}" * 3 + b"\na {ignored}\n"
    assert masked.has_long_line


def test_a_slow_regex_is_cut_off_after_its_first_match(mask, monkeypatch):
    monkeypatch.setattr(patterns, "SPARE_SECONDS", 0.01)
    with pytest.raises(PatternError):
        mask(b"b" + b"a" * 60 + b"!\n", "b|(a|aa)+$").digest()


@pytest.mark.parametrize(
    ("right", "before", "after", "is_worse"),
    [
        ("abcde", "aXcde", "aXcdY", True),
        ("abcde", "XYcde", "abcdY", True),
        ("abcde", "aXcde", "aYcde", False),
        ("abcde", "aXYde", "abYde", False),
        ("abcde", "Xabcde", "XabcYe", True),
        ("abcde", "Xabcde", "XYabcde", True),
        ("abcde", "bcdeX", "bcYeX", True),
        ("abcde", "XYZcde", "XYbcde", False),
        ("abcde", "aXcde", "aXced", True),
        ("abcde", "ab", "abcd", False),
        ("010011", "100010", "110010", False),
        ("000000", "100000", "000001", True),
        ("434213324332013221", "43142133244332013221", "4342133244332013221", False),
    ],
)
def test_an_old_wrong_line_hides_no_new_one(tmp_path, right, before, after, is_worse):
    def observe(letters):
        for name, lines in (("right", right), ("actual", letters)):
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        wrong = wrong_lines(tmp_path / "right", tmp_path / "actual")
        detail = {"places": packed_places(wrong.places)}
        return Observation(Status.WRONG, defects={"reference": (wrong.count,)}, detail=detail)

    assert worse(observe(before), observe(after)) is is_worse


def test_the_diff_from_a_reference(tmp_path):
    (tmp_path / "right").write_text("a\nb\nc\nd\ne\nf\n")
    (tmp_path / "actual").write_text("a\nnew\nb\nc\nd\nE\nf\n")
    diff = wrong_lines(tmp_path / "right", tmp_path / "actual").diff
    assert diff == "@@ -1,0 +2,1 @@\n+new\n@@ -5,1 +6,1 @@\n-e\n+E"


def test_the_first_difference_is_visible():
    assert first_difference(b"a\n", b"a") == r"line 1 is `a` instead of `a\n`"
    assert first_difference(b"a\n", b"a\nb\n") == "line 2 is `b` instead of the end of the output"
    assert "xB`" in first_difference(b"x" * 999 + b"A", b"x" * 999 + b"B")


@pytest.mark.parametrize(
    ("one", "other", "regexes"),
    [
        (b"n 1\n# made at 10:59 UTC\n", b"n 1\n# made at 11:00 UTC\n", [r"at \d+:\d+ UTC"]),
        (b"it's 0x7f\n", b"it's 0xa0\n", [r"it\x27s 0x[0-9a-fA-F]+"]),
        (b"file /tmp/ccAb.s\n", b"file /tmp/ccXy.s\n", [r"file \S+"]),
        (b"17\n42\n", b"18\n42\n", []),
        (b"a 1\na 2\n", b"a 2\na 1\n", []),
    ],
)
def test_a_suggested_regex_masks_only_what_varies(mask, one, other, regexes):
    assert varying_lines(one, other)[1] == regexes
    assert (mask(one, *regexes).digest() == mask(other, *regexes).digest()) is bool(regexes)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('reference = "{tree}/tool {input}"', "judge itself"),
        ("ignore = '.*'", "matches empty output"),
        ("ignore = ['(']", "not a regular expression"),
        ('on_change = "warn"', "on_change"),
    ],
)
def test_mistakes_in_the_policy(line, error):
    with pytest.raises(PolicyError, match=error):
        parse_policy(POLICY + line, "p")


def test_an_output_cannot_print_the_mask(mask):
    regex = "0x[0-9a-f]+"
    assert mask(b"p {ignored}\n", regex).digest() != mask(b"p 0x12\n", regex).digest()


@pytest.mark.parametrize(
    ("after", "count", "is_worse"),
    [
        ("3 4 4 0 4 2 3 4 0 0 3 2 4 2 2 0 3 0 2 4", 3, True),
        ("3 4 0 4 2 3 4 0 0 1 2 4 2 2 0 3 0 2 4", 1, False),
    ],
)
def test_repeated_lines_do_not_put_the_comparison_out_of_step(tmp_path, after, count, is_worse):
    def compared(words):
        (path := tmp_path / "output").write_text(words.replace(" ", "\n") + "\n")
        wrong = wrong_lines(reference, path)
        detail = {"places": packed_places(wrong.places)}
        return wrong.count, Observation(Status.WRONG, detail=detail)

    reference = tmp_path / "reference"
    reference.write_text("3 4 0 4 2 3 4 0 0 1 2 4 2 2 0 0 2 4\n".replace(" ", "\n"))
    _, before = compared("3 4 4 0 4 2 3 4 0 0 1 2 4 2 2 0 3 0 2 4")
    found, run = compared(after)
    assert (found, worse(before, run)) == (count, is_worse)


def test_no_regex_is_suggested_that_would_mask_any_number():
    assert varying_lines(b"123\ndone\n", b"456\ndone\n")[1] == []
    assert varying_lines(b"0x12 1\ndone\n", b"0x3f 1\ndone\n")[1] == []


def test_the_diff_from_a_reference_accounts_for_every_line(tmp_path):
    rng = random.Random(1)
    for _ in range(300):
        right, actual = ([rng.choice("abc") for _ in range(rng.randint(1, 12))] for _ in "12")
        for name, lines in (("right", right), ("actual", actual)):
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        wrong = wrong_lines(tmp_path / "right", tmp_path / "actual")
        patched, done = [], 0
        for line in wrong.diff.splitlines() if wrong else ():
            if line.startswith("@@"):
                first, missing = map(int, line.split()[1][1:].split(","))
                start = first - bool(missing)
                patched += right[done:start]
                done = start + missing
            elif line.startswith("+"):
                patched.append(line[1:])
        assert patched + right[done:] == actual


@pytest.mark.parametrize(
    ("line", "next_year"),
    [
        ("# Thu Dec 31 10:34:4{} UTC 2026", "# Fri Jan  1 00:00:00 UTC 2027"),
        ("built Dec 31 2026 10:34:4{}", "built Jan  1 2027 00:00:00"),
        ("at 2026-12-31T10:34:4{}.5Z", "at 2027-01-01T00:00:00.25Z"),
    ],
)
def test_the_suggested_regex_masks_a_whole_date(mask, line, next_year):
    one, other = (line.format(second).encode() for second in (0, 1))
    (regex,) = varying_lines(one, other)[1]
    assert mask(one, regex).digest() == mask(next_year.encode(), regex).digest()
