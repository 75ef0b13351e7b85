"""A file's lines as git counts them, without splitting all of a huge file to show a few."""

from bisect import bisect_left
from itertools import accumulate

_BLOCK = 2**14


class Lines:
    def __init__(self, data: bytes) -> None:
        self.data = data
        blocks = range(0, len(data), _BLOCK)
        self._ended = [0, *accumulate(data.count(b"\n", at, at + _BLOCK) for at in blocks)]
        self.length = self._ended[-1] + (not data.endswith(b"\n") and bool(data))

    @property
    def is_binary(self) -> bool:
        """By git's own rule."""
        return b"\0" in self.data[:8000]

    def start_of(self, line: int) -> int:
        """The offset of a line, which counts from 1."""
        if line <= 1:
            return 0
        if line > self._ended[-1] + 1:
            return len(self.data)
        block = bisect_left(self._ended, line - 1) - 1
        piece = self.data[block * _BLOCK : (block + 1) * _BLOCK]
        rest = piece.split(b"\n", line - 1 - self._ended[block])[-1]
        return block * _BLOCK + len(piece) - len(rest)

    def take(self, line: int, count: int) -> list[bytes]:
        """Each with its newline, if it has one."""
        found, at = [], self.start_of(line)
        for _ in range(count):
            end = self.data.find(b"\n", at) + 1 or len(self.data)
            found.append(self.data[at:end])
            at = end
        return found
