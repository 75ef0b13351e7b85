"""Which files an item is run with, and which items are equal."""

import random

import pytest

from stackqual.core.corpora import NEIGHBOURS, Corpus, File
from stackqual.core.patterns import item_matcher
from stackqual.db.blobs import BlobStore
from stackqual_workers.executors.neighbours import Neighbourhood


@pytest.fixture
def listed(tmp_path):
    blobs = BlobStore(tmp_path)

    def listing(files, **settings):
        """Each item's key, and the paths of its neighbours."""
        corpus = Corpus(path="t", **settings)
        paths = list(filter(item_matcher(corpus.glob), files))

        def file_at(path):
            return File(path, blobs.put(files[path]), size=len(files[path]))

        def around(item):
            lists = (NEIGHBOURS.validate_json(blobs.path(b).read_bytes()) for b in item.around)
            return sorted(file.path for files in lists for file in files)

        items = map(Neighbourhood(corpus, files, paths, file_at, blobs).item, paths)
        return {item.path: (item.key, around(item)) for item in items}

    return listing


@pytest.mark.parametrize("content", [b"\0object a.o", b"some text"])
def test_self_contained_items_share_a_run_whatever_notes_lie_beside_them(listed, content):
    files = {
        "a.o": content,
        "x/a.o": content,
        "y/c.o": content,
        "README.md": b"a.o",
        ".gitkeep": b"",
    }
    items = listed(files, glob="**/*.o")
    assert len(items) == 3
    assert list(items.values()) == [(items["a.o"][0], [])] * 3


@pytest.mark.parametrize(
    "text",
    [
        b'#include "helper.x"',
        b"\xef\xbb\xbf\r\ninclude(helper.x)\r\n",
        b"import helper",
        b"from lib.inner import *",
        b"load ../elsewhere",
        b"# main.x",
        b" " * ((1 << 20) - 3) + b"helper.x",
    ],
    ids=lambda text: text[-20:].decode(errors="replace"),
)
def test_text_that_may_read_another_file_gets_the_whole_corpus(listed, text):
    files = {"main.x": text, "helper.x": b"1", "lib/z-1.x": b"2"}
    items = listed(files)
    assert (items["main.x"][1], items["helper.x"][1]) == (sorted(files), [])


def test_an_object_gets_its_companions_what_it_names_and_shared_settings(listed):
    files = {
        "k/one.bin": b"\0needs\0liba.so.1\0",
        "k/one.json": b"{}",
        "k/two.bin": b"\0two",
        "k/tool.cfg": b"fast",
        "lib/liba.so.1": b"\0/usr/lib/libb.so\0",
        "lib/libb.so": b"\0b",
        "other/three.bin": b"\0two",
    }
    items = listed(files, glob="**/*.bin")
    assert items["k/one.bin"][1] == ["k/one.json", "k/tool.cfg", "lib/liba.so.1", "lib/libb.so"]
    assert (items["k/two.bin"][1], items["other/three.bin"][1]) == (["k/tool.cfg"], [])
    assert items["k/two.bin"][0] != items["other/three.bin"][0]


@pytest.mark.parametrize("seed", range(5))
def test_items_with_one_key_see_the_same_contents(listed, seed):
    chance, seen = random.Random(seed), {}
    names = [f"{folder}{stem}.{end}" for folder in ("", "d/") for stem in "ab" for end in "ch"]
    contents = [b"1", b"a.h", b"\0", b"\0b.c", b"\0a.h"]
    for _ in range(60):
        files = {name: chance.choice(contents) for name in chance.sample(names, 3)}
        for path, (key, around) in listed(files, glob="**/*.c").items():
            assert len(around) == len(set(around))
            view = files[path], [(other, files[other]) for other in around]
            assert seen.setdefault(key, view) == view


def test_an_object_gets_binary_files_that_are_no_items(listed):
    files = {"k/a.z": b"\0a", "k/b.z": b"\0b", "words.dict": b"\0"}
    assert listed(files, glob="**/*.z")["k/a.z"][1] == ["words.dict"]
