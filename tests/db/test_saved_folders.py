"""A folder comes back as it was saved, whatever has happened to it since."""

import os
import random
import stat

import pytest

from stackqual.db.saved_folders import FolderState, SavedFolders
from stackqual_workers import folders
from stackqual_workers.caches.saved_folders import WorkingCopy, added, merged


@pytest.fixture
def copy(tmp_path):
    store = SavedFolders(tmp_path / "store")
    (tmp_path / "folder").mkdir()
    return WorkingCopy(store, tmp_path / "folder", tmp_path / "record.json")


def save(copy, name):
    with copy.store.in_use():
        copy.store_contents(files := copy.read())
        copy.store.write(name, FolderState(files))


def scramble(folder, outside, rng):
    for _ in range(6):
        path = folder
        for _ in range(rng.randint(1, 3)):
            if path.is_symlink() or not path.is_dir():
                folders.remove(path)
                path.mkdir()
            path /= rng.choice(["a", "a b", "a.c", "\udce9\n"])
        folders.remove(path)
        if (kind := rng.randrange(5)) == 0:
            path.symlink_to(outside)
        elif kind == 1:
            path.mkdir()
        elif kind < 4:
            path.write_text(rng.choice("xyz"))
            path.chmod(rng.choice([0o444, 0o755]))


def held(folder):
    def content(path, mode):
        return os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_text()

    entries = folders.snapshot(folder).items()
    return {path: (entry[:3], content(folder / path, entry[0])) for path, entry in entries}


@pytest.mark.parametrize("seed", range(5))
def test_any_state_is_restored_over_any_other_and_nothing_is_written_outside(copy, tmp_path, seed):
    rng, states = random.Random(seed), {}
    (outside := tmp_path / "outside").mkdir()
    for name in "abcd":
        scramble(copy.folder, outside, rng)
        save(copy, name)
        states[name] = held(copy.folder)
    for _ in range(4):
        lower, upper = (copy.store.read(rng.choice("abcd")).files for _ in range(2))
        assert copy.restore(merged(lower, added(lower, upper)))
        assert held(copy.folder).keys() >= upper.keys()
        scramble(copy.folder, outside, rng)
        name = rng.choice("abcd")
        assert copy.restore(copy.store.read(name).files)
        assert held(copy.folder) == states[name]
    assert list(outside.iterdir()) == []


def test_a_damaged_file_is_not_restored_and_is_stored_again(copy):
    (file := copy.folder / "file").write_text("whole")
    save(copy, "state")
    files = copy.store.read("state").files
    copy.store.content(files["file"].content).write_text("who")
    file.unlink()
    assert not copy.restore(files)
    file.write_text("whole")
    save(copy, "again")
    file.unlink()
    assert copy.restore(files)
    assert file.read_text() == "whole"


def test_the_states_that_were_used_longest_ago_go_first_and_shared_files_stay(copy):
    (copy.folder / "shared").write_bytes(b"s" * 100_000)
    for when, name in enumerate("abc"):
        (copy.folder / "own").write_bytes(name.encode() * 100_000)
        save(copy, name)
        os.utime(copy.store.root / "states" / name, (when, when))
    copy.store.mark_used("a")
    copy.store.limit(size=380_000)
    assert [name for name in "abc" if copy.store.has(name)] == ["a", "c"]
    assert copy.restore({})
    assert copy.restore(copy.store.read("a").files)
