import os
from concurrent.futures import ThreadPoolExecutor

from stackqual.core.stack import Layer
from stackqual.git.compose import compose, merge_commits
from stackqual.git.mirror import Mirror
from stackqual.git.program import git
from tests.support.pulls import codes


def two_layers(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.advance({"other": "x"})


def test_ids_repeat_in_another_mirror_and_environment(forge, tmp_path, monkeypatch):
    two_layers(forge)
    first = forge.resolve(2)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Someone else")
    forge.mirror = Mirror(tmp_path / "other.git")
    assert forge.resolve(2) == first


def test_composed_commits_are_pinned_and_have_the_head_as_second_parent(forge):
    two_layers(forge)
    stack = forge.resolve(2)
    git(forge.mirror.path, "gc", "--quiet", "--prune=now")
    parents = git(forge.mirror.path, "rev-parse", f"{stack.candidate.commit}^@").decode().split()
    assert parents == [stack.baseline.commit, stack.head]


def test_lower_layers_are_merged_once(forge, monkeypatch):
    two_layers(forge)
    forge.resolve(1)
    calls = []
    monkeypatch.setattr(
        "stackqual.git.compose.merge_commits",
        lambda *args: calls.append(args) or merge_commits(*args),
    )
    forge.mirror = Mirror(forge.mirror.path)
    forge.resolve(2)
    assert len(calls) == 1


def test_several_may_compose_the_same_layers_at_once(forge):
    start = forge.head()
    layers = [Layer(f"pull {n}", forge.open(n, {str(n): "x"}), start) for n in range(1, 5)]
    forge.mirror.fetch_commits(str(forge.path), [layer.head for layer in layers])
    with ThreadPoolExecutor(4) as pool:
        [composition] = set(
            pool.map(lambda _: compose(Mirror(forge.mirror.path), start, layers), range(4))
        )
    assert forge.files(composition.steps[-1]).keys() == {"base", "1", "2", "3", "4"}


def test_odd_names_links_and_renames(forge):
    odd = ["-dash", "new\nline", "sp ace", 'quo"te', "ünï", os.fsdecode(b"\xff")]
    shown = [*odd[:-1], "\\xff"]
    (forge.path / "link").symlink_to("nowhere")
    forge.open(1, dict.fromkeys(odd, "1") | {"base": None, "renamed": "0"})
    forge.advance({"other": "x"})

    stack = forge.resolve(1)
    added = dict.fromkeys([*shown, "link", "renamed"], "added")
    assert {change.path: change.status for change in stack.changes} == added | {"base": "deleted"}
    assert stack.model_dump_json()

    forge.advance(dict.fromkeys(odd, "2") | {"link/file": "2"})
    assert set(forge.resolve(1).reasons[0].files) == {*shown, "link"}


def test_an_edit_follows_a_rename_in_the_target(forge):
    text = "".join(f"line {n}\n" for n in range(20))
    forge.advance({"old": text})
    forge.open(1, {"old": text + "more\n"})
    forge.advance({"old": None, "new": text})
    assert [(c.path, c.status) for c in forge.resolve(1).changes] == [("new", "modified")]


def test_a_moved_submodule_is_a_change_like_any_other(forge):
    def point(branch, digit):
        forge.git("checkout", "-q", "-B", branch, "main")
        forge.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},vendor")
        forge.git("commit", "-q", "-m", "Move the submodule")

    point("main", "1")
    point("pr1", "2")
    forge.record(1)
    stack = forge.resolve(1)
    assert (stack.reasons, [change.path for change in stack.changes]) == ((), ["vendor"])

    point("main", "3")
    assert codes(forge.resolve(1).reasons) == ["conflict"]


def test_a_pull_that_the_target_contains_changes_nothing(forge):
    forge.open(1, {"a": "1"})
    forge.git("branch", "-f", "main", "pr1")
    stack = forge.resolve(1)
    assert (stack.own_commits, stack.changes) == ((), ())
    assert stack.candidate.tree == stack.baseline.tree
