"""The tag that gives both sides their version."""

from stackqual.git.history import nearest_tag
from stackqual.git.mirror import Mirror
from tests.support.repos import Repo


def test_the_nearest_release_names_the_version(tmp_path):
    repo, mirror = Repo(tmp_path / "repo"), Mirror(tmp_path / "mirror")

    def version():
        mirror.fetch_commits(str(repo.path), repo.git("rev-list", "--branches").split())
        return nearest_tag(mirror, repo.head("main"), mirror.remote(str(repo.path)).tags())

    repo.commit({})
    repo.branch("topic", {})
    repo.git("tag", "v9.0")
    repo.git("tag", "tree-1", "HEAD^{tree}")
    assert version() is None
    repo.git("checkout", "-q", "main")
    repo.git("tag", "start")
    assert version() == "start"
    repo.commit({})
    repo.git("tag", "-a", "-m", "Release", "v1.9")
    repo.commit({})
    repo.git("tag", "latest")
    assert version() == "v1.9"
    for name in ("v1", "v1.10.0", "v1.10.0-rc1", "build-70"):
        repo.git("tag", name)
    repo.commit({})
    assert version() == "v1.10.0"
