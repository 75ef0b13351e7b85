"""Turning an array in Fortran order into C order without holding it in memory."""

import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from stackqual.domain.errors import MachineFaultError

_RUN = 1024
"""Elements that a tile keeps together in both orders, so that reads and writes stay long."""


@contextmanager
def in_c_order(file: IO[bytes], shape: Sequence[int], word: np.dtype[Any]) -> Iterator[IO[bytes]]:
    """A temporary copy of the array at the file's position, made tile by tile.

    A transposed memory map would be shorter, but makes the whole file resident.
    """
    start, size = file.tell(), word.itemsize
    tile = list(map(max, _tile(shape), _tile(shape[::-1])[::-1]))
    corners = itertools.product(*(range(0, n, step) for n, step in zip(shape, tile, strict=True)))
    try:
        with tempfile.TemporaryFile() as copy:
            for corner in corners:
                box = [
                    range(at, min(at + step, n))
                    for at, step, n in zip(corner, tile, shape, strict=True)
                ]
                offsets, length = _runs(shape[::-1], box[::-1])
                data = b"".join(
                    os.pread(file.fileno(), length * size, start + at * size) for at in offsets
                )
                values = np.frombuffer(data, word).reshape([len(r) for r in box], order="F")
                offsets, length = _runs(shape, box)
                for at, run in zip(offsets, values.ravel().reshape(-1, length), strict=True):
                    copy.seek(at * size)
                    copy.write(run.data)
            copy.seek(0)
            yield copy
    except OSError as error:
        raise MachineFaultError(f"Cannot reorder an array in a temporary file: {error}") from error


def _tile(shape: Sequence[int]) -> list[int]:
    """The smallest box that holds a run along the leading axes."""
    tile: list[int] = []
    for length in shape:
        tile.append(min(length, math.ceil(_RUN / math.prod(tile))))
    return tile


def _runs(shape: Sequence[int], box: Sequence[range]) -> tuple[list[int], int]:
    """Where the box's contiguous runs start in a C-ordered array, and their length."""
    cut = max((axis for axis, part in enumerate(box) if len(part) < shape[axis]), default=0)
    offsets = [0]
    for axis, part in enumerate(box):
        steps = part if axis < cut else part[:1]
        offsets = [offset * shape[axis] + step for offset in offsets for step in steps]
    return offsets, math.prod(len(part) for part in box[cut:])
