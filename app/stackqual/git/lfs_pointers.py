"""The small files that Git LFS commits in place of content."""

import re
from typing import NamedTuple

LARGEST = 1023
"""git-lfs takes any larger file for content."""

_VERSIONS = (
    b"https://git-lfs.github.com/spec/v1",
    b"https://hawser.github.com/spec/v1",
    b"http://git-media.io/v/2",
)
_POINTER = re.compile(
    rb"version (\S+)\n(?:ext-\d-\S+ sha256:\w+\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)"
)


class Pointer(NamedTuple):
    sha256: str
    size: int
    extended: bool = False
    """A program of the committer's transformed the content, which only that program can undo."""

    @property
    def name(self) -> str:
        return f"{self.sha256}-{self.size}"

    @property
    def place(self) -> str:
        """Within a repository's LFS folder."""
        return f"objects/{self.sha256[:2]}/{self.sha256[2:4]}/{self.sha256}"

    @property
    def is_empty(self) -> bool:
        return self.size == 0

    @property
    def text(self) -> bytes:
        fields = _VERSIONS[0], self.sha256.encode(), self.size
        return b"version %s\noid sha256:%s\nsize %d\n" % fields


def read_pointer(content: bytes) -> Pointer | None:
    """Like git-lfs, it accepts CRLF and blank lines."""
    if len(content) > LARGEST:
        return None
    found = _POINTER.fullmatch(re.sub(rb"(?:\r?\n)+", b"\n", content.strip()))
    if found is None or found[1] not in _VERSIONS:
        return None
    return Pointer(found[2].decode(), int(found[3]), b"\next-" in found[0])
