"""Finds the sources that read a file of which a compiler cache knows nothing.

The assembler opens the files of ``.include`` and ``.incbin`` after the preprocessor has run, and
ccache's direct mode misses those of ``#embed``. After an edit to such a file, the cache would give
the old object file.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from stackqual_workers import folders
from stackqual_workers.caches.headers import HEADER

_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu|hip|m|mm)", re.I | re.S)
_WORDS = (b"embed", b".inc")
_READS = re.compile(rb"#[ \t]*embed\b|__has_embed|\.inc(?:lude|bin)(?:\s|\\t)*\\?\"")
_INCLUDE = re.compile(rb"#[ \t]*(?:include|import)\w*[ \t]*[\"<]([^\">\n]{1,4096})")


def names_with_unseen_reads(tree: Path) -> set[str]:
    """The names, without folders, of such files and of all that include one."""
    found = {
        name
        for name, text in _sources(tree)
        if any(word in text for word in _WORDS) and _READS.search(text)
    }
    includers = defaultdict(set)
    for name, text in _sources(tree) if found else ():
        for included in _INCLUDE.findall(text):
            includers[os.path.basename(os.fsdecode(included))].add(name)
    left = [*found]
    while left:
        left += (new := includers[left.pop()] - found)
        found |= new
    return found


def _sources(tree: Path) -> Iterator[tuple[str, bytes]]:
    for path, entry in folders.snapshot(tree, without=".git").items():
        is_code = _SOURCE.fullmatch(path) or (HEADER.fullmatch(path) and not path.endswith("ch"))
        if is_code and stat.S_ISREG(entry[0]) and entry[0] & stat.S_IRUSR:
            yield os.path.basename(path), (tree / path).read_bytes()
