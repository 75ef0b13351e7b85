"""Decides which other files of its corpus an item may read, and therefore which items are equal.

An item runs with exactly the neighbours that its key covers, so a result is never reused for
different files. A text item can refer to a file in too many ways to list, so any sign that it reads
another file gives it the whole corpus. A binary item spells out the files that it needs, and binary
corpora are large, so it gets only the files that belong with it.
"""

import mmap
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import AnyStr

from stackqual.core.corpora import NEIGHBOURS, Corpus, File, Item
from stackqual.core.observations import Blobs
from stackqual.core.records import digest

_DOCUMENTATION = re.compile(
    r"(readme|licen[cs]e|copying|notice|sha\d+sums|\.git).*|.*\.md", re.I | re.S
)
_IN_NAMES = re.compile(rb"[\w.+\x80-\xff-]")
_SPACED = bytes(byte if _IN_NAMES.match(bytes([byte])) else 32 for byte in range(256))
_PUNCTUATION = bytes.maketrans(b".+-", b"   ")
_QUOTED_FILE = re.compile(rb"""["'][\w./+-]{1,255}\.[A-Za-z]\w{0,15}["']""")
_LONGEST_NAME = 255
_CHUNK = 1 << 20
_SNIFFED_BYTES = 8000
"""As in git, a file is text if there is no NUL among this many bytes at its start."""


class Neighbourhood:
    """One side's version of a corpus. ``file_at`` is called only for the files that matter."""

    def __init__(
        self,
        corpus: Corpus,
        paths: Collection[str],
        items: Collection[str],
        file_at: Callable[[str], File],
        blobs: Blobs,
    ) -> None:
        self._corpus, self._paths, self._items, self._blobs = corpus, paths, set(items), blobs
        self._file_at = cache(file_at)
        # These are dictionaries because a cached method would keep this object in memory.
        self._texts: dict[str, bool] = {}
        self._named: dict[str, tuple[str, ...]] = {}
        self._shared: dict[str, tuple[set[str], str]] = {}
        self._by_name = _grouped((_last_word(posixpath.basename(path)), path) for path in paths)
        self._relevant_paths = [path for path in paths if not self._is_documentation(path)]
        endings = {
            re.escape(name[name.rfind(b".") + 1 :]) for name in self._by_name if b"." in name
        }
        self._ending = re.compile(rb"\.(?:%b)(?!\w)" % (b"|".join(sorted(endings)) or b"(?!)"))

    def item(self, path: str) -> Item:
        """Returns the item at a path, with its neighbours and its key."""
        file, by_path = self._file_at(path), not self._corpus.deduplicate
        around: tuple[str, ...] = ()
        if not self._is_text(path):
            shared = [self._shared_in(folder) for folder in _folders_above(path)]
            own = self._belonging_to(path).difference(*(paths for paths, _ in shared))
            around = tuple(filter(None, [*(blob for _, blob in shared), self._store_list(own)]))
            by_path |= bool(own)
        elif by_path or self._has_support_for(path) or self._mentions_other_files(file):
            around, by_path = (self._whole_corpus,), True
        else:
            by_path = self._quotes_a_file(path)
        key_parts: list[object] = [path if by_path else _suffix(path)]
        if around:
            key_parts += [self._corpus.folder, path.count("/"), around]
        if file.executable:
            key_parts.append("executable")
        return Item(
            path,
            file.sha256,
            file.source,
            file.size,
            file.executable,
            key=digest(file.sha256, *key_parts),
            folder=self._corpus.folder,
            around=around,
            names_itself=bool(around) and self._names_itself(path),
        )

    def _quotes_a_file(self, path: str) -> bool:
        """Whether the text quotes a file name.

        That file is not in the corpus, but a build may write a different one beside each item.
        """
        with self._content(path) as content:
            return bool(_QUOTED_FILE.search(content))

    def _names_itself(self, path: str) -> bool:
        """Whether the text quotes its own path in the tree, as a file that includes itself does."""
        folder = self._corpus.folder
        if not (folder[:1].isalnum() and self._is_text(path)):
            return False
        with self._content(path) as content:
            return content.find(f'"{folder}/{path}"'.encode()) >= 0

    def _is_documentation(self, path: str) -> bool:
        """Whether a file is for people or for git, and so is no sign that items need it."""
        is_manifest = posixpath.normpath(f"{self._corpus.path}/{path}") == self._corpus.manifest
        return is_manifest or bool(_DOCUMENTATION.fullmatch(posixpath.basename(path)))

    def _has_support_for(self, path: str) -> bool:
        """Whether the corpus has a file that items may need, such as a header."""
        return self._has_non_items or bool(self._text_suffixes - {_suffix(path)})

    @cached_property
    def _has_non_items(self) -> bool:
        return not self._items.issuperset(self._relevant_paths)

    @cached_property
    def _text_suffixes(self) -> set[str]:
        return {_suffix(path) for path in self._relevant_paths if self._is_text(path)}

    def _mentions_other_files(self, file: File) -> bool:
        """Whether the text contains `../`, or the file name or module name of a corpus file."""
        with self._content(file.path) as content:
            if content.find(b"../") >= 0:
                return True
            for words in _words(content):
                if not self._by_name.keys().isdisjoint(words):
                    return True
                parts = b" ".join(words).translate(_PUNCTUATION).split()
                contents = (self._modules[part] for part in self._modules.keys() & parts)
                if any(len(known) > 1 or file.sha256 not in known for known in contents):
                    return True
        return False

    @cached_property
    def _modules(self) -> dict[bytes, set[str]]:
        """Maps each name that an import could use to the digests of the files it could mean."""
        modules = defaultdict(set)
        for path in self._relevant_paths:
            for name in filter(str.isidentifier, [*path.split("/")[:-1], _stem(path)]):
                modules[name.encode()].add(self._file_at(path).sha256)
        return modules

    @cached_property
    def _whole_corpus(self) -> str:
        return self._store_list(self._paths)

    def _belonging_to(self, path: str) -> set[str]:
        """Returns a binary item's companions and the files that it names, directly or not.

        A companion has the same path as the item, apart from its suffix.
        """
        sha256, suffix = self._file_at(path).sha256, _suffix(path)
        same_stem = self._by_stem.get(_without_suffixes(path), ())
        found = {path, *(other for other in same_stem if _suffix(other) != suffix)}
        pending = list(found)
        while pending:
            if (file := pending.pop()) not in self._named:
                self._named[file] = tuple(self._find_names(file))
            named = set(self._named[file]) - found
            found |= named
            pending += named
        return {other for other in found if self._file_at(other).sha256 != sha256}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return _grouped((_without_suffixes(path), path) for path in self._relevant_paths)

    def _find_names(self, path: str) -> set[str]:
        """Returns the corpus files that a file names, preferring those in its own folder."""
        folder, own = posixpath.dirname(path), _last_word(posixpath.basename(path))
        named = set[str]()
        if link := self._file_at(path).link:
            return {posixpath.normpath(posixpath.join(folder, link))}.intersection(self._paths)
        with self._content(path) as content:
            ends = (found.end() for found in self._ending.finditer(content))
            spelled = {_last_word(content[max(0, end - _LONGEST_NAME) : end]) for end in ends}
        for name in (self._by_name.keys() & spelled) - {own}:
            beside = posixpath.join(folder, os.fsdecode(name))
            named.update([beside] if beside in self._paths else self._by_name[name])
        return named

    def _shared_in(self, folder: str) -> tuple[set[str], str]:
        """Returns a folder's files that are neither items nor companions, and their list's blob."""
        if folder in self._shared:
            return self._shared[folder]
        paths = {
            path
            for path in self._by_folder.get(folder, ())
            if self._items.isdisjoint(self._by_stem[_without_suffixes(path)])
        }
        return self._shared.setdefault(folder, (paths, self._store_list(paths)))

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        return _grouped((posixpath.dirname(path), path) for path in self._relevant_paths)

    def _store_list(self, paths: Collection[str]) -> str:
        """Stores a list of files as a blob, and returns its digest, or "" for an empty list."""
        files = [self._file_at(path) for path in sorted(paths)]
        return self._blobs.put(NEIGHBOURS.dump_json(files, exclude_defaults=True)) if files else ""

    def _is_text(self, path: str) -> bool:
        if path not in self._texts:
            file = self._file_at(path)
            with open(file.file or self._blobs.path(file.sha256), "rb", buffering=0) as opened:
                self._texts[path] = b"\0" not in opened.read(_SNIFFED_BYTES)
        return self._texts[path]

    @contextmanager
    def _content(self, path: str) -> Iterator[bytes | mmap.mmap]:
        file = self._file_at(path)
        with open(file.file or self._blobs.path(file.sha256), "rb", buffering=0) as opened:
            if file.size < _CHUNK:
                yield opened.read()
                return
            with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as view:
                yield view


def _words(content: bytes | mmap.mmap) -> Iterator[set[bytes]]:
    for start in range(0, len(content), _CHUNK):
        yield set(content[start : start + _CHUNK + _LONGEST_NAME].translate(_SPACED).split())


def _last_word(name: str | bytes) -> bytes:
    """Returns the part of a name after its last space, bracket or similar character."""
    return os.fsencode(name).translate(_SPACED).rstrip().rpartition(b" ")[2]


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix


def _without_suffixes(path: str) -> str:
    """Returns the path that `k.hsaco`, `k.json` and `k.hsaco.json` in one folder have in common."""
    return posixpath.join(posixpath.dirname(path), _stem(path) or posixpath.basename(path))


def _folders_above(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(len(names))]


def _grouped(pairs: Iterable[tuple[AnyStr, str]]) -> dict[AnyStr, list[str]]:
    groups = defaultdict(list)
    for key, path in pairs:
        groups[key].append(path)
    return dict(groups)
