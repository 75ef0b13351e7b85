"""The diff of two outputs: its edits, its marked words, its functions and its pages."""

import random
import re

import pytest

from stackqual.core.errors import NotFoundError
from stackqual.gates.changes.line_diffs import LineDiff, marked_hunks
from stackqual.gates.changes.programs import Part, Program
from stackqual.gates.changes.words import rewrites
from stackqual.web.pages.code import output_line


def assembly(**functions):
    written = (
        f"\t.globl {name}\n\t.type {name},@function\n{name}:\n"
        + "".join(f"\t{line}\n" for line in [*body, "retq"])
        for name, body in functions.items()
    )
    return f"\t.text\n{''.join(written)}".encode()


def changed(old, new, function=""):
    lines = LineDiff.of_texts(old, new, function).page().lines
    return [line for line in lines if line.mark in "+-"]


def marks(line):
    return [line.text[start:end] for start, end in line.changed]


def patched(old, diff):
    """Apply a unified diff, and check its line numbers and its context."""
    lines, result, at = old.decode().splitlines(keepends=True), [], 0
    rows = re.sub(r"\n\\ No newline at end of file\n", "\0", "".join(diff))
    for row in re.findall(r"[^\n\0]*[\n\0]", rows):
        mark, text = row[0], row[1:].removesuffix("\0")
        if heading := re.match(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@", row):
            a, removed, b, added = map(int, heading.groups())
            result += lines[at : (at := a - bool(removed))]
            assert len(result) == b - bool(added)
            continue
        if mark != "+":
            assert lines[at] == text
            at += 1
        result += [text] * (mark != "-")
    return "".join(result + lines[at:]).encode()


@pytest.mark.parametrize("as_assembly", [False, True])
def test_the_unified_diff_turns_one_text_into_the_other(as_assembly):
    rng = random.Random(1)

    def body(most):
        return [
            f"{rng.choice(['addl', 'movl'])} ${rng.randrange(kinds)}, %eax" for _ in range(most)
        ]

    for trial in range(60):
        kinds, most = rng.choice([2, 30, 10**6]), 1200 if trial < 4 else 30
        old = {f"f{n}": body(rng.randrange(most)) for n in range(rng.randrange(5))}
        new = {name: list(lines) for name, lines in old.items() if rng.random() < 0.8}
        for lines in [*new.values()] * 2:
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(20)] = body(rng.randrange(20))
        new = dict(sorted({**new, "g": body(3)}.items(), key=lambda _: rng.random() < 0.2))
        texts = (b"words\n" * (not as_assembly) * 9 + assembly(**side) for side in (old, new))
        one, other = (text[: len(text) - rng.randrange(2)] for text in texts)
        assert patched(one, LineDiff.of_texts(one, other).unified()) == other


def test_what_is_not_marked_is_the_same_on_both_sides():
    rng = random.Random(2)
    for _ in range(200):
        words = rng.choices(["a", "bc", " ", ",", "1.5", "-", "x" * 50], k=rng.choice([9, 900]))
        other = list(words)
        for _ in range(rng.choice([1, 3, 40])):
            at = rng.randrange(len(other) + 1)
            other[at : at + rng.randrange(2)] = ["é"] * rng.choice([1, 2, 700])
        old, new = "".join(words), "".join(other)
        for found in rewrites([old], [new]):
            rebuilt = old
            for (a, b), span in reversed([*zip(found.old_spans, found.new_spans, strict=True)]):
                rebuilt = rebuilt[:a] + new[slice(*span)] + rebuilt[b:]
            assert rebuilt == new


def test_changes_far_into_a_long_line_are_shown():
    old = ",".join(map(str, range(150_000))).encode()
    new = old.replace(b",7,", b",seven,").replace(b",90000,", b",90001,")
    removed, added = changed(old + b"\n", new + b"\n")
    assert (marks(removed), marks(added)) == (["7", "90000"], ["seven", "90001"])
    assert len(added.text) < 400
    diff = LineDiff.of_texts(old, new)
    assert f"+{new.decode()}\n" in diff.unified()
    assert f"+{added.text}\n" in diff.unified(shorten=True)


def test_a_line_with_countless_changes_says_that_some_are_left_out():
    _, added = changed(b"a=1, " * 50_000 + b"\n", b"a=2, " * 50_000 + b"\n")
    assert len(added.text) < 2500
    assert any(piece.is_elided and piece.is_changed for piece in added.pieces)


@pytest.mark.parametrize(
    ("old", "new", "markup"),
    [
        (b"a b", b"a\tb", 'a<mark><span class="tab">\t</span></mark>b'),
        (b"a", b"a  ", 'a<mark><span class="spaces">  </span></mark>'),
        (b"a", b"a\r", 'a<mark><span class="return" title="Carriage return">CR</span></mark>'),
        (b"a", b"<b> ", '&lt;b&gt;<span class="spaces"> </span>'),
        (b"a \xfe", b"a \xff", 'a <mark><span class="odd">\\xff</span></mark>'),
    ],
)
def test_nothing_that_changed_is_invisible(old, new, markup):
    added = changed(old + b"\n", new + b"\n")[1]
    assert output_line(added) == markup
    assert added.model_dump_json()


@pytest.mark.parametrize(
    ("old", "new", "by"),
    [
        ("loss 0.125", "loss 0.131", "+0.006 (+4.8%)"),
        ("-2", "2", "+4 (+200%)"),
        ("size 0", "size 9007199254740993", "+9,007,199,254,740,993"),
        ("flags 0x10", "flags 0x18", "+8"),
        ("mov v1, 2", "mov v2, 2", None),
        (".hex 00000000", ".hex 10000000", None),
        ("1 and 2", "2 and 3", None),
        ("x 1e999", "x 2e999", None),
    ],
)
def test_a_changed_number_says_by_how_much(old, new, by):
    assert marked_hunks(f"@@ -1 +1 @@\n-{old}\n+{new}\n")[2].by == by


def test_a_line_is_paired_with_the_most_similar_one():
    removed = ["mul v1, v2", *(f"xor v{n}, 0x8000, v{n}" for n in (6, 7, 8))]
    added = [f"xor v{n}, 0, v{n}" for n in (6, 7, 8, 9)]
    found = [(one.old, one.new, len(one.new_spans)) for one in rewrites(removed, added)]
    assert found == [(1, 0, 1), (2, 1, 1), (3, 2, 1)]


def test_a_long_insertion_does_not_put_the_rest_out_of_step():
    rest = "".join(f"line {n}\n" for n in range(5000)).encode()
    diff = LineDiff.of_texts(rest, b"new\n" * 6000 + rest).page()
    assert (diff.added, diff.removed) == (6000, 0)


def test_a_function_far_down_can_be_shown_alone():
    old = {f"f{n}": ["movl $1, %eax"] * 3 for n in range(300)}
    new = {name: ["movl $2, %eax"] * 3 for name in old} | {"f290": ["setle %al"] * 4}
    texts = assembly(**old), assembly(**new)
    whole = LineDiff.of_texts(*texts)
    first = whole.page()
    assert (first.cut, first.changed_parts, first.parts[0].name) == (True, 300, "f290")
    assert first.parts[0].candidate == {"instructions": 5}
    pages = [whole.page(number + 1) for number in range(first.pages)]
    assert sum(line.mark == "+" for page in pages for line in page.lines) == first.added == 901
    assert all(page.lines[0].function for page in pages)

    alone = changed(*texts, "f290")
    assert [line.text.split()[0] for line in alone] == ["movl"] * 3 + ["setle"] * 4
    assert texts[1].splitlines()[alone[-1].candidate - 1] == b"\tsetle %al"
    with pytest.raises(NotFoundError, match="no function 'g'"):
        LineDiff.of_texts(*texts, "g")


def test_programs_are_compared_by_name_with_the_figures_that_moved():
    def kernel(name, body, **figures):
        return Part(name, "function", body, figures)

    old = [kernel("a", b"x\n"), kernel("b", b"y\n", occupancy=8), kernel("c", b"z\n")]
    new = [kernel("d", b"w\n"), kernel("b", b"y\n", occupancy=4), kernel("a", b"x\n", agprs=0)]
    diff = LineDiff.of_programs(Program("amdgpu", old), Program("amdgpu", new))
    assert [part.name for part in diff.parts] == ["b", "d", "c"]
    assert list(diff.notes()) == ["b: occupancy 8 → 4"]
    assert "".join(diff.unified()) == "@@ -0,0 +1,1 @@ d\n+w\n@@ -1,1 +0,0 @@ c\n-z\n"
