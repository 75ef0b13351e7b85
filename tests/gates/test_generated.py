"""How a folder differs from its commit, and whose fault that is."""

import os

import pytest

from stackqual.core.observations import Observation, Status
from stackqual.core.sources import Drift
from stackqual.gates.generated import describe_staleness, stale_items
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.sources = MirrorSources(Mirror(repo.path / ".git"))
    return repo


def test_content_mode_and_kind_count_and_a_checkouts_line_ends_do_not(repo, tmp_path):
    odd = os.fsdecode(b'"odd\n\xff')
    names = ["same", "mode", "link", "pipe", "binary", "crlf", odd]
    head = repo.commit(dict.fromkeys([*names, "gone"], "x\n") | {".gitattributes": "crlf eol=crlf"})
    for name, content in {"same": b"x\n", "binary": b"\0", "crlf": b"x\r\n", odd: b"x"}.items():
        (repo.path / name).write_bytes(content)
    (repo.path / "mode").chmod(0o755)
    for name, make in (("link", lambda path: path.symlink_to("same")), ("pipe", os.mkfifo)):
        (repo.path / name).unlink()
        make(repo.path / name)
    drifts = repo.sources.drift(head, repo.path, [*names, ".gitattributes"], tmp_path)
    stale = describe_staleness(drifts, str(repo.path))["stale"]
    assert stale.pop("binary")["diff"][0].startswith("binary or large content")
    assert {path: file["diff"][0] for path, file in stale.items()} == {
        '"odd\\n\\xff': "@@ -1 +1 @@",
        "gone": "mode 100644 -> none",
        "link": "mode 100644 -> 120000",
        "mode": "mode 100644 -> 100755",
        "pipe": "mode 100644 -> 010000",
    }


def test_ignore_rules_are_the_committed_ones(repo, tmp_path):
    head = repo.commit({".gitignore": "build/\r\n*.log\r\n", "sub/.gitignore": "!keep.log\n"})
    (repo.path / ".gitignore").write_text("*")
    ignored = {"build/deep/x", ":(odd)\n.log", "sub/a.log"}
    assert repo.sources.ignored(head, {*ignored, "sub/keep.log", "x", "*"}, tmp_path) == ignored


def runs(path, *attempts):
    """Each attempt is a string with one letter for each edit."""
    diffs = [b"".join(b"@@\n+%c\n" % letter for letter in edits.encode()) for edits in attempts]
    drifts = [[Drift(path, "changed", diff)] if diff else [] for diff in diffs]
    return [Observation(Status.OK, detail=describe_staleness(found, "/tree")) for found in drifts]


@pytest.mark.parametrize(
    ("baseline", "candidate", "counted"),
    [
        (["", ""], ["a", "b"], "regressed"),
        (["ab", "ab"], ["b", "b"], "still_failing"),
        (["a", "a"], ["aa", "aa"], "worsened"),
        (["a", "a"], ["b", "b"], "worsened"),
        (["a", "b"], ["c", "d"], "flaky"),
        (["a", ""], ["a", "a"], "flaky"),
        ([], ["a", "a"], "unknown"),
    ],
)
def test_staleness_is_compared_edit_by_edit(baseline, candidate, counted):
    [item] = stale_items(runs("f", *baseline), runs("f", *candidate), ())
    assert item.transition == counted


@pytest.mark.parametrize(("deleted", "counted"), [(["old"], "still_failing"), ([], "regressed")])
def test_a_stale_file_may_be_moved_but_not_copied(deleted, counted):
    [item] = stale_items(runs("old", "a", "a"), runs("new", "a", "a"), deleted)
    assert item.transition == counted
