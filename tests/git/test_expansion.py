"""Submodules and Git LFS content: what a checkout contains, and where that may come from."""

import os
import random
import shutil
from contextlib import ExitStack

import pytest

from stackqual.admin.repositories import share
from stackqual.core.errors import NotFoundError
from stackqual.db import repositories
from stackqual.git import expansion, trees
from stackqual.git.checkout import read_checked_out
from stackqual.git.expansion import UnavailableError
from stackqual.git.lfs import read_pointer
from stackqual.git.program import git
from stackqual.git.submodules import absolute_url
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings, repository_at
from stackqual.stacks.checkouts import Upstream
from tests.support.git_host import TOKEN, GitHost
from tests.support.modules import LFS, lfs_object, library, link
from tests.support.programs import program

NAME = "acme/widgets"


class Place:
    """One repository, as ``check`` or the service sees it. The host stands for GitHub."""

    def __init__(self, tmp_path, host, context):
        self.folder, self.host, self.context = tmp_path, host, context
        self.repo = host.add(NAME, {"a": "a"})
        self.mirror = context.mirror(NAME)
        self.use(local=True)

    def use(self, *, local, private=False):
        self.local = local
        url = str(self.repo.path / ".git") if local else self.repo.url
        with self.context.database.write() as session:
            row = repositories.save(session, NAME, local=local, url=url, default_branch="main")
            row.private = private

    def expand(self, *skip, **options):
        head, base = self.repo.head(), self.repo.head("main")
        self.mirror.fetch_commits(str(self.repo.path), [head, base])
        upstream = Upstream(self.context, NAME, served=not self.local)
        return upstream.expand(self.mirror.tree_of(head), base, skip, **options)

    def read(self, path):
        return next(read_checked_out(self.mirror, self.expand().tree, [path]))

    def refusal(self, **options):
        with pytest.raises(UnavailableError) as raised:
            self.expand(**options)
        return str(raised.value)

    def start_pull(self):
        self.repo.git("checkout", "-q", "-B", "pull", "main")


@pytest.fixture
def place(tmp_path):
    with ExitStack() as stack:
        host = GitHost(tmp_path / "host")
        stack.callback(host.server.stop)
        settings = Settings(home=tmp_path / "home", github_url=host.url, github_token=TOKEN)
        yield Place(tmp_path, host, stack.enter_context(ServiceContext(settings)))


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    named = ((path.relative_to(folder), path) for path in found)
    return {
        str(name): path.read_bytes()
        for name, path in named
        if ".git" not in name.parts and name.name != ".gitattributes"
    }


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_is_what_git_and_git_lfs_check_out(place, seed):
    program("git-lfs", "git-lfs")
    chance = random.Random(seed)
    rules = [LFS, "*.txt text eol=crlf\n", "*.c ident\n", "/d/*.txt -text\n", "*.c eol=crlf\n"]

    def fill(repo):
        files = {".gitattributes": "".join(chance.sample(rules, chance.randint(1, 3)))}
        for name in ("x.txt", "d/é y.txt", "z.c"):
            files[name] = f"$Id$\n{chance.random()}\n"
        for name in ("p.bin", "d/q.bin"):
            files[name] = lfs_object(repo.path / ".git", chance.randbytes(2000))
        repo.commit(files | {"plain.bin": "no pointer"})
        return repo

    deep, lib = (fill(library(place.folder / name, {})) for name in ("deep", "lib"))
    link(lib, "d/deep", deep.head(), "../deep")
    link(fill(place.repo), "third party/lib", lib.head(), "../../../lib", name="a.b")
    link(place.repo, "optional", lib.head(), "../../../lib", update="none")

    real, ours = place.folder / "real", place.folder / "ours"
    settings = ["protocol.file.allow=always", "filter.lfs.process=git-lfs filter-process"]
    options = [word for setting in settings for word in ("-c", setting)]
    place.repo.git(*options, "clone", "-q", "--recurse-submodules", str(place.repo.path), str(real))
    ours.mkdir()
    trees.switch(place.mirror, place.expand().tree, ours, place.folder / "index")
    assert "third party/lib/d/deep/z.c" in files_in(real)
    assert files_in(ours) == files_in(real)
    git(place.mirror.path, "fsck", "--strict")


def test_the_clone_serves_first_and_is_not_written(place):
    lib = library(place.folder / "lib", {"f": "pushed"})
    add = ("-c", "protocol.file.allow=always", "submodule", "add", "-q", "--depth=1")
    place.repo.git(*add, "--name", "other", lib.path.as_uri(), "lib")
    place.repo.commit({})
    shutil.rmtree(lib.path)
    place.start_pull()
    (place.repo.path / "lib/f").write_text("not pushed")
    place.repo.git("-C", "lib", "commit", "-qam", "Edit")
    place.repo.commit({})
    before = {path: path.stat().st_mtime_ns for path in place.repo.path.rglob("*")}
    assert place.read("lib/f") == b"not pushed"
    assert {path: path.stat().st_mtime_ns for path in place.repo.path.rglob("*")} == before

    place.use(local=False)
    assert "The target's submodule lib cannot be checked out" in place.refusal()


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_relative_url_of_the_target_is_fetched_once(place, protocol):
    place.use(local=False)
    lib = place.host.add("acme/lib", {"f": "old"})
    link(place.repo, "lib", lib.head(), "../lib.git")
    lib.commit({"f": "new"})
    place.host.protocol = protocol
    assert place.read("lib/f") == b"old"
    place.host.requests.clear()
    assert (place.read("lib/f"), place.host.requests) == (b"old", [])


@pytest.mark.parametrize("local", [True, False])
def test_a_url_that_only_a_pull_names_is_not_contacted(place, local):
    place.use(local=local)
    other = GitHost(place.folder / "other")
    try:
        secret, lib = other.add("x/secret", {"f": "secret"}), place.host.add("acme/lib", {"f": ""})
        link(place.repo, "lib", lib.head(), lib.url)
        for url in (secret.url, str(secret.path), "../../../other/x/secret"):
            place.start_pull()
            link(place.repo, "new", secret.head(), url, name="../../../../other/x/secret/.git")
            assert "submodule new cannot" in (said := place.refusal())
            assert "was not tried, as the target does not name it" in said

        # A bump brings a .gitmodules of its own, which is the pull's text as well.
        place.start_pull()
        link(place.repo, "lib", link(lib, "inner", secret.head(), secret.url))
        assert "submodule lib/inner cannot" in place.refusal()

        place.start_pull()
        link(place.repo, "lib", lib.head("HEAD^"), secret.url)
        assert place.expand().unconfirmed == {"lib": secret.url}
        assert other.requests == []

        place.repo.git("checkout", "-q", "main")
        place.repo.git("config", "-f", ".gitmodules", "submodule.new.url", secret.url)
        place.repo.commit({})
        place.start_pull()
        link(place.repo, "new", secret.head(), secret.url)
        assert place.read("new/f") == b"secret"
    finally:
        other.server.stop()


def test_a_pull_may_add_a_public_repository_on_github(place, monkeypatch):
    (place.folder / ".netrc").write_text(f"default login me password {TOKEN}\n")
    monkeypatch.setenv("HOME", str(place.folder))
    place.use(local=False, private=True)
    old, new = (place.host.add(f"acme/{name}", {"f": name}) for name in ("old", "new"))
    link(place.repo, "lib", old.head(), old.url)
    place.start_pull()
    link(place.repo, "lib", new.head(), new.url)
    assert "was not tried" in place.refusal(approved=False)
    assert place.host.asked("acme/new") == []

    place.host.private.add("acme/new")
    assert "could not be read" in place.refusal()
    assert {request.headers["Authorization"] for request in place.host.asked("acme/new")} == {None}
    place.host.private.clear()
    assert (place.read("lib/f"), place.expand().unconfirmed) == (b"new", {})

    # That one pull's URL had the commit does not help a pull whose own URL lacks it.
    place.start_pull()
    link(place.repo, "lib", new.head())
    assert f"{old.url} does not have that commit" in place.refusal()


@pytest.mark.parametrize(
    ("private", "name", "readable"),
    [(True, "acme/lib", True), (False, "acme/lib", False), (True, "rival/lib", False)],
)
def test_the_services_token_reads_only_what_the_repositorys_readers_may(
    place, private, name, readable
):
    place.use(local=False, private=private)
    lib = place.host.add(name, {"f": "secret"})
    place.host.private.add(name)
    link(place.repo, "lib", lib.head(), f"git@127.0.0.1:{name}.git")
    if readable:
        assert place.read("lib/f") == b"secret"
    else:
        assert "submodule lib cannot be checked out" in place.refusal()


def test_a_side_branch_reads_only_what_the_default_branch_names_or_is_shared(place):
    place.use(local=False, private=True)
    known, secret = (place.host.add(f"acme/{name}", {"f": name}) for name in ("known", "secret"))
    place.host.private |= {"acme/known", "acme/secret"}
    link(place.repo, "known", known.head(), known.url)
    place.start_pull()
    link(place.repo, "secret", secret.head(), secret.url)

    def expand(*skip):
        place.mirror.fetch_commits(str(place.repo.path), [base := place.repo.head()])
        upstream = Upstream(place.context, NAME, served=True)
        return upstream.expand(place.mirror.tree_of(base), base, skip).tree

    with pytest.raises(UnavailableError, match="submodule secret cannot be checked out"):
        expand()
    assert next(read_checked_out(place.mirror, expand("secret"), ["known/f"])) == b"known"
    share(place.context, "acme/secret", NAME)
    assert next(read_checked_out(place.mirror, expand(), ["secret/f"])) == b"secret"


def test_the_service_reads_no_folder_for_a_hosted_repository(place):
    place.use(local=False)
    lib = library(place.folder / "lib", {"f": ""})
    link(place.repo, "lib", lib.head(), lib.path)
    assert "transport 'file' not allowed" in place.refusal()


def test_lfs_content_comes_from_the_targets_server(place):
    program("git-lfs", "git-lfs")
    place.use(local=False, private=True)
    place.host.private.add(NAME)
    store, other = place.repo.path / ".git", place.host.add("acme/other", {})
    place.repo.commit({".gitattributes": LFS, "a.bin": lfs_object(store, b"one")})
    place.start_pull()
    moved = f"[lfs]\nurl = {other.url}/info/lfs\n"
    place.repo.commit({"b.bin": lfs_object(store, b"two"), ".lfsconfig": moved})
    assert (place.read("a.bin"), place.read("b.bin")) == (b"one", b"two")

    place.repo.commit({"c.bin": lfs_object(other.path / ".git", b"three")})
    said = place.refusal()
    assert "The Git LFS content for c.bin is not available" in said
    assert "Object does not exist" in said
    assert place.host.asked("acme/other") == []

    place.repo.git("checkout", "-q", "main")
    place.repo.commit({".lfsconfig": moved, "a.bin": lfs_object(None, b"three")})
    assert place.read("a.bin") == b"three"


def test_a_damaged_lfs_object_is_not_used(place):
    pointer = lfs_object(place.repo.path / ".git", b"right")
    place.repo.commit({"d/.gitattributes": LFS, "d/a.bin": pointer, "outside.bin": pointer})
    file = place.repo.path / ".git/lfs" / read_pointer(pointer.encode()).store_path
    file.write_bytes(b"wrong")
    assert "The target's Git LFS content for d/a.bin is not available" in place.refusal()
    file.write_bytes(b"right")
    assert (place.read("d/a.bin"), place.read("outside.bin")) == (b"right", pointer.encode())


def test_what_is_skipped_is_not_fetched_nor_read_as_content(place):
    place.repo.commit({".gitattributes": LFS, "big/a.bin": lfs_object(None, b"absent")})
    link(place.repo, "docs/theme", "1" * 40, "../theme")
    skipped = place.expand("big", "docs/*")
    assert skipped.tree == place.mirror.tree_of(place.repo.head())
    with pytest.raises(NotFoundError, match=r"big/a\.bin is a Git LFS pointer"):
        list(read_checked_out(place.mirror, skipped.tree, ["big/a.bin"]))


def test_gitmodules_in_other_spellings(place):
    lib = library(place.folder / "lib", {"f": "text"})
    link(place.repo, "lib", lib.head())
    plain = f'[submodule "lib"]\n\tpath = lib\n\turl = {lib.path}\n'
    stale = '[submodule "gone"]\npath = a/b\n[submodule "odd"]\npath = ../x\n[submodule "y"]\nurl\n'
    for text in (plain.replace("\n", "\r\n"), f"\ufeff{plain}", f"\n\n{plain}\n{stale}"):
        place.repo.commit({".gitmodules": text})
        assert place.read("lib/f") == b"text"
    place.repo.commit({".gitmodules": f"{plain}<<<<<<< HEAD\n"})
    assert "line 4 of .gitmodules is not valid" in place.refusal()


def test_names_that_are_not_utf_8(place):
    odd = os.fsdecode(b"caf\xe9")
    lib = library(place.folder / odd, {odd: "text"})
    link(place.repo, odd, lib.head(), lib.path)
    assert place.read("caf\\xe9/caf\\xe9") == b"text"
    shutil.rmtree(lib.path)
    link(place.repo, odd, "1" * 40)
    assert "submodule caf\\xe9 cannot" in place.refusal().encode().decode()


def test_submodules_cannot_multiply_without_end(place, monkeypatch):
    monkeypatch.setattr(expansion, "MOST_SUBMODULES", 5)
    commit = place.repo.head()
    for _ in range(3):
        link(place.repo, "left", commit, "./")
        commit = link(place.repo, "right", commit, "./")
    assert "more than 5 submodules" in place.refusal()


@pytest.mark.parametrize(
    ("parent", "url"),
    [
        ("https://example.com/acme/widgets.git", "../lib.git"),
        ("https://example.com/acme/widgets/", "../../other/lib/"),
        ("https://example.com/acme/widgets", "./lib"),
        ("git@example.com:acme/widgets.git", "../../other/lib"),
        ("git@example.com:widgets", ".././lib"),
        ("/srv/widgets", "../lib"),
        ("/srv/widgets", "https://example.com/lib"),
    ],
)
def test_a_relative_url_is_read_as_git_reads_it(tmp_path, parent, url):
    repo = library(tmp_path / "repo", {})
    link(repo, "lib", "1" * 40, url)
    repo.git("config", "remote.origin.url", parent)
    repo.git("submodule", "init", "-q")
    assert absolute_url(url, parent) == repo.git("config", "submodule.lib.url")


def test_which_urls_name_a_repository_on_github():
    web = "https://hub.example"
    for url in (
        f"{web}/a/b",
        f"{web}/a/b.git/",
        "git@hub.example:a/b.git",
        f"{web}/a/b.git/info/lfs",
    ):
        assert repository_at(url, web) == "a/b"
    for url in (
        f"{web}.evil/a/b",
        f"{web}@evil/a/b",
        f"{web}/a/..",
        f"{web}/a/b/../c",
        f"{web}/a/b\n",
    ):
        assert repository_at(url, web) is None


def test_pointers_in_other_spellings():
    plain = lfs_object(None, b"content")
    for text in (plain.replace("\n", "\r\n"), plain.strip(), plain.replace("\n", "\n\n")):
        assert read_pointer(text.encode()).text == plain.encode()
    for text in ("", plain + "more", plain.replace("v1", "v9"), plain.replace("size 7", "size -7")):
        assert read_pointer(text.encode()) is None
