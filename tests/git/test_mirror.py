from concurrent.futures import ThreadPoolExecutor

import pytest

from stackqual.core.errors import NotFoundError
from stackqual.git import remote
from stackqual.git.mirror import Mirror
from stackqual.git.program import git
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "origin")
    repo.commit({"a": "a\n"})
    return repo


@pytest.fixture
def url(repo):
    return str(repo.path)


@pytest.fixture
def mirror(tmp_path):
    return Mirror(tmp_path / "mirrors" / "widgets.git")


def unknown_ids(count):
    return [f"{n:040x}" for n in range(1, count + 1)]


def test_a_force_pushed_head_stays_pinned(repo, url, mirror):
    old = repo.branch("topic", {"b": "1"})
    assert mirror.fetch_branch(url, "topic") == old
    new = repo.branch("topic", {"b": "2"})
    assert mirror.fetch_branch(url, "topic") == new
    git(mirror.path, "gc", "--quiet", "--prune=now")
    assert Mirror(mirror.path).tree_of(old) == repo.head(f"{old}^{{tree}}")


def test_only_full_ids_of_commits_are_commits(repo, url, mirror):
    head = mirror.fetch_branch(url, "main")
    assert mirror.has_commit(head)
    assert not any(map(mirror.has_commit, [head[:12], mirror.tree_of(head), "", "main", "0" * 40]))


def test_pull_refs_and_the_default_branch(repo, url, mirror):
    repo.git("update-ref", "refs/pull/7/head", "HEAD")
    assert mirror.fetch_pull(url, 7) == repo.head()
    assert mirror.fetch_pull(url, 8) is None
    assert mirror.default_branch(url) == "main"


@pytest.mark.parametrize("branch", ["nope", "main:refs/heads/x", "*", "--all", "main\nmain", ""])
def test_a_missing_branch(url, mirror, branch):
    with pytest.raises(NotFoundError, match="has no branch named"):
        mirror.fetch_branch(url, branch)


@pytest.mark.parametrize("place", ["{}/nowhere", "--verbose"])
def test_a_missing_remote(mirror, tmp_path, place):
    url = place.format(tmp_path)
    with pytest.raises(NotFoundError, match="no git repository at"):
        mirror.fetch_branch(url, "main")
    with pytest.raises(NotFoundError, match="no git repository at"):
        mirror.default_branch(url)
    mirror.fetch_commits(url, unknown_ids(2))


def test_a_shallow_remote(repo, mirror, tmp_path):
    repo.commit({"a": "b\n"})
    repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), str(tmp_path / "shallow"))
    with pytest.raises(NotFoundError, match="--unshallow"):
        mirror.fetch_branch(str(tmp_path / "shallow"), "main")


def test_many_create_and_fetch_at_once(repo, url, tmp_path):
    heads = {f"b{n}": repo.branch(f"b{n}", {"b": str(n)}) for n in range(4)}
    branches = [*heads, *heads]
    with ThreadPoolExecutor(len(branches)) as pool:
        fetched = pool.map(lambda b: Mirror(tmp_path / "m.git").fetch_branch(url, b), branches)
        assert list(fetched) == [heads[branch] for branch in branches]


def test_thousands_of_unknown_ids_cost_few_calls(repo, url, mirror, monkeypatch):
    heads = [repo.branch("topic", {"b": str(n)}) for n in range(3)]
    calls = []
    real = remote.git_remote
    monkeypatch.setattr(remote, "git_remote", lambda *a, **k: calls.append(a) or real(*a, **k))
    mirror.fetch_commits(url, [*unknown_ids(3000), *heads, "not an id"])
    assert all(map(mirror.has_commit, heads))
    assert len(calls) == 2
    mirror.fetch_commits(url, heads)
    assert len(calls) == 2


def test_a_remote_that_cannot_be_asked_gives_up_its_old_heads(repo, url, mirror, monkeypatch):
    heads = [repo.branch("topic", {"b": str(n)}) for n in range(3)]
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{url}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "elsewhere")
    mirror.fetch_commits("elsewhere", [*heads, *unknown_ids(2)])
    assert all(map(mirror.has_commit, heads))


def test_tip_patches_survive_a_rebase_and_a_merge_but_not_an_edit(repo, url, mirror):
    first = repo.branch("first", {"b": "x y\n"})
    spaced = repo.branch("spaced", {"b": "x  y\n"})
    binaries = [repo.branch("binary", {"b": bytes([0, n])}) for n in range(2)]
    empty = repo.branch("empty", {})
    repo.branch("main", {"a": "moved\n"})
    copy = repo.branch("copy", {"b": "x y\n"})
    repo.git("checkout", "-q", "first")
    repo.git("merge", "-q", "main")
    heads = [first, copy, repo.head(), spaced, *binaries, empty]
    mirror.fetch_commits(url, heads)

    patches = mirror.tip_patches([*heads, *unknown_ids(1)])

    assert patches[first] == patches[copy] == patches[repo.head()]
    assert len(set(patches.values())) == 4
    assert patches.keys() == set(heads) - {empty}
