"""Whatever two files hold, the rows of their diff give both back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.git import diffs
from stackqual.git.diffs import Lines, line_after_edits, line_runs, row_of, rows_window
from stackqual.git.mirror import Mirror

texts = st.lists(
    st.sampled_from([b"a\n"] * 6 + [b"b\n", b"c\r\n", b"\n", b"@@ -1 +1 @@\n", b"\0"]), max_size=40
).map(b"".join)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return Mirror(tmp_path_factory.mktemp("diffs") / "mirror.git")


def edits_of(mirror, *sides):
    ids = [str(mirror.repository.create_blob(side)) for side in sides]
    return diffs.line_edits(mirror, *(diffs.FileVersion("f", "100644", id, 0) for id in ids))


def assert_rebuilds(every, old, new):
    rebuilt_old = rebuilt_new = b""
    for run in every:
        text = b"".join(
            old.take(run.old, run.lines) if run.kind == "removed" else new.take(run.new, run.lines)
        )
        rebuilt_old += text * (run.kind != "added")
        rebuilt_new += text * (run.kind != "removed")
    assert (rebuilt_old, rebuilt_new) == (old.data, new.data)


@settings(max_examples=120)
@given(texts, texts, texts, st.integers(1, 60), st.integers(1, 9))
def test_pages_of_rows_contain_both_sides(mirror, shared, one, other, line, per_page):
    old, new = Lines(shared + one + shared), Lines(shared + other + shared)
    edits = edits_of(mirror, old.data, new.data)
    every = line_runs(edits, new.length, around=[line])
    offsets = range(0, sum(run.rows for run in every), per_page)
    assert_rebuilds([run for at in offsets for run in rows_window(every, at, per_page)], old, new)
    if line <= new.length:
        assert next(rows_window(every, row_of(every, line), 1)).new == line
    if line <= old.length and (now := line_after_edits(edits, line)):
        assert old.take(line, 1) == new.take(now, 1)


def test_edits_past_the_limit_become_one_that_is_still_true(mirror, monkeypatch):
    monkeypatch.setattr(diffs, "MOST_EDITS", 3)
    old = Lines(b"".join(b"%d\n" % n for n in range(50)))
    new = Lines(old.data.replace(b"7\n", b"seven\nmore\n"))
    edits = edits_of(mirror, old.data, new.data)
    assert len(edits) == 3
    assert_rebuilds(line_runs(edits, new.length), old, new)


@given(texts)
def test_lines_are_found_across_blocks(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffs, "LINE_BLOCK_BYTES", 5)
        found, expected = Lines(text), text.replace(b"\r", b"r").splitlines(keepends=True)
        taken = [found.take(n + 1, 1)[0] for n in range(found.length)]
    assert [line.replace(b"\r", b"r") for line in taken] == expected
