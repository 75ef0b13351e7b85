import pytest

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.git.clone import Clone
from stackqual.git.mirror import Mirror
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "my widgets")
    repo.commit({"src/a": "a\n"})
    return repo


def layers(repo, branch):
    pulls = Clone(repo.path).branch_pulls("acme/widgets", "main", branch)
    return [(pull.head_branch, pull.base_branch) for pull in pulls]


def test_opens_from_a_subfolder_a_linked_work_tree_or_bare(repo, tmp_path):
    repo.git("worktree", "add", "-q", "-b", "linked", str(tmp_path / "linked"))
    repo.git("clone", "-q", "--bare", ".", str(tmp_path / "bare.git"))
    mirror = Mirror(tmp_path / "mirror")
    for path, branch, name in [
        (repo.path / "src", "main", "local/my-widgets"),
        (tmp_path / "linked", "linked", "local/my-widgets"),
        (tmp_path / "bare.git", "main", "local/bare"),
    ]:
        clone = Clone(path)
        assert (clone.current_branch(), clone.name) == (branch, name)
        assert mirror.fetch_branch(clone.url, "main") == repo.head()


def test_unusable_repositories(repo, tmp_path):
    repo.git("init", "-q", "--object-format=sha256", str(tmp_path / "long"))
    repo.git("-C", str(tmp_path / "long"), "commit", "-q", "--allow-empty", "-m", "Start")
    with pytest.raises(NotFoundError, match="uses SHA-256"):
        Mirror(tmp_path / "mirror").default_branch(str(tmp_path / "long"))
    with pytest.raises(NotFoundError, match="uses SHA-256"):
        Mirror(tmp_path / "mirror").fetch_branch(str(tmp_path / "long"), "master")
    for path, message in [
        (tmp_path / "long", "uses SHA-256"),
        (tmp_path, "not in a git repository"),
        (repo.path / "absent", "not in a git repository"),
        (Repo(tmp_path / "empty").path, "no commits"),
    ]:
        with pytest.raises(NotFoundError, match=message):
            Clone(path)


def test_the_name_comes_from_origin(repo):
    assert Clone(repo.path).origin_url is None
    for url, name in {
        "https://example.com/acme/widgets": "acme/widgets",
        "https://me:token@example.com/acme/widgets.js.git/": "acme/widgets.js",
        "ssh://git@example.com:22/acme/widgets.git": "acme/widgets",
        "git@example.com:acme/widgets.git": "acme/widgets",
        "/srv/acme/widgets.git": "local/my-widgets",
        "file:///srv/acme/widgets.git": "local/my-widgets",
    }.items():
        repo.git("config", "remote.origin.url", url)
        assert Clone(repo.path).name == name


def test_the_default_branch(repo):
    clone = Clone(repo.path)
    assert clone.default_branch() == "main"
    repo.git("branch", "-m", "develop")
    with pytest.raises(NotFoundError, match="--base"):
        clone.default_branch()
    repo.git("update-ref", "refs/remotes/origin/next", "HEAD")
    repo.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/next")
    assert clone.default_branch() == "next"


def test_the_target_is_whichever_is_ahead(repo):
    clone = Clone(repo.path)
    ahead = repo.branch("scratch", {"b": "b"})
    repo.git("update-ref", "refs/remotes/origin/main", ahead)
    assert clone.target_commit("main") == ahead
    diverged = repo.branch("main", {"c": "c"})
    assert clone.target_commit("main") == diverged
    with pytest.raises(NotFoundError, match="did you mean 'main'"):
        clone.target_commit("mian")


def test_the_branches_below_are_the_stack(repo):
    repo.git("branch", "landed")
    repo.branch("one", {"1": "1"})
    repo.git("branch", "one-backup")
    repo.branch("two", {"2": "2"}, "one")
    repo.git("branch", "a-copy-of-two")
    repo.branch("three", {"3": "3"}, "two")
    repo.branch("aside", {"4": "4"}, "one")
    assert layers(repo, "two") == [("one", "main"), ("two", "one")]
    assert layers(repo, "landed") == [("landed", "main")]
    with pytest.raises(StackqualError, match="the target itself"):
        layers(repo, "main")
    with pytest.raises(NotFoundError, match="did you mean 'three'"):
        layers(repo, "thre")


def test_a_branch_that_merged_two_others_declares_the_second(repo):
    repo.branch("root", {"0": "0"})
    repo.branch("left", {"1": "1"}, "root")
    repo.branch("right", {"2": "2"}, "root")
    repo.branch("top", {"3": "3"}, "right")
    repo.git("merge", "-q", "left")
    *below, top = Clone(repo.path).branch_pulls("acme/widgets", "main", "top")
    assert {pull.head_branch for pull in below} == {"root", "left", "right"}
    assert (top.base_branch, top.body) == ("right", "Depends on acme/widgets@left")


def test_the_users_repository_is_left_as_it_was(repo, tmp_path):
    head = repo.branch("topic", {"b": "b"})
    (repo.path / "b").write_text("not committed")

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in repo.path.rglob("*")}

    before = snapshot()
    clone = Clone(repo.path)
    clone.branch_pulls(clone.name, clone.default_branch(), clone.current_branch())
    Mirror(tmp_path / "mirror").fetch_commits(clone.url, [head, "1" * 40])
    assert snapshot() == before
