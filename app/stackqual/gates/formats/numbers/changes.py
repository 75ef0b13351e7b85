"""Compares the numbers in the baseline's output with those in the candidate's."""

import sys
from contextlib import ExitStack
from heapq import nlargest
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stackqual.core.sources import printable
from stackqual.core.text import cut
from stackqual.gates.formats.numbers.dtypes import (
    Array,
    Numbers,
    UnreadableNumbersError,
    bits,
    component_dtype,
    in_hex,
    is_extended,
    is_integer,
    printed,
    ulp_distance,
)
from stackqual.gates.formats.numbers.files import read_numbers
from stackqual.gates.formats.numbers.tolerance import ChangedElement, Layout, NumberDiff

_MOST_WORST = 10
_MOST_ELEMENTS = 1 << 27
"""A small compressed file can hold far more elements than there is time to compare."""
_NEWLY_NOT_FINITE, _OTHER_NOT_FINITE = 2**64 - 1, 2**64 - 2
"""The ranks of elements that have no distance. They come before all others."""


class _IncomparableError(Exception):
    """The outputs cannot be compared element by element."""


def changed_numbers(old: bytes, new: bytes, layout: Layout) -> NumberDiff:
    """Compare two outputs bit by bit. One that is malformed gives a ``problem``."""
    tally = _Tally()
    with TemporaryDirectory() as folder, ExitStack() as files, np.errstate(all="ignore"):
        try:
            sides = []
            for name, content in (("baseline", old), ("candidate", new)):
                (path := Path(folder, name)).write_bytes(content)
                try:
                    sides.append(read_numbers(path, *layout, files))
                except UnreadableNumbersError as error:
                    raise _IncomparableError(f"the {name}'s output {error}") from error
            before, after = sides
            for name in before.keys() ^ after.keys():
                tally.problems.append(
                    f"{_called(name)} was {'added' if name in after else 'removed'}"
                )
            for name in filter(after.__contains__, before):
                tally.add_array(name, before[name], after[name])
        except _IncomparableError as error:
            tally.problems.append(str(error))
        except UnreadableNumbersError as error:
            tally.problems.append(f"an output {error}")
    return tally.result()


class _Tally:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self._elements = self._differing = self._not_finite = self._newly_not_finite = 0
        self._ulp, self._abs, self._rel = 0, 0.0, 0.0
        self._worst: list[tuple[int, ChangedElement]] = []

    def add_array(self, name: str, old: Numbers, new: Numbers) -> None:
        for what, one, other in (("type", old.dtype, new.dtype), ("shape", old.shape, new.shape)):
            if one != other:
                self.problems.append(f"the {what} of {_called(name)} went from {one} to {other}")
                return
        if is_extended(old.dtype):
            self.problems.append(f"{_called(name)} holds {old.dtype}, which cannot be compared")
            return
        lengths = [0, 0]
        for before, after in zip_longest(old.chunks, new.chunks, fillvalue=np.empty(0, old.dtype)):
            common = min(len(before), len(after))
            self._add(name, old.shape, lengths[0], before[:common], after[:common])
            lengths = [lengths[0] + len(before), lengths[1] + len(after)]
            if self._elements > _MOST_ELEMENTS:
                raise _IncomparableError(f"only {self._elements:,} elements were compared")
        if lengths[0] != lengths[1]:
            self.problems.append("the length went from {:,} to {:,} elements".format(*lengths))

    def result(self) -> NumberDiff:
        return NumberDiff(
            elements=self._elements,
            differing=self._differing,
            not_finite=self._not_finite,
            newly_not_finite=self._newly_not_finite,
            max_ulp=self._ulp,
            max_abs=self._abs,
            max_rel=self._rel,
            worst=tuple(element for _, element in self._worst),
            problem=printable(cut("; ".join(sorted(self.problems)), 1000)) or None,
        )

    def _add(
        self, name: str, shape: tuple[int, ...] | None, start: int, old: Array, new: Array
    ) -> None:
        self._elements += len(old)
        if old.tobytes() == new.tobytes():
            return
        # Each row is one element, which has two parts if it is complex.
        one, other = (s.view(component_dtype(s.dtype)).reshape(len(s), -1) for s in (old, new))
        where = np.flatnonzero((bits(one) != bits(other)).any(axis=1))
        one, other = one[where], other[where]
        before, after = one.astype(np.float64), other.astype(np.float64)
        was_finite, is_finite = np.isfinite(before).all(axis=1), np.isfinite(after).all(axis=1)
        finite, newly = np.asarray(was_finite & is_finite), was_finite & ~is_finite
        ulp = np.where(finite, ulp_distance(one, other).max(axis=1), np.uint64(0))
        error = ulp.astype(np.float64) if is_integer(old.dtype) else _size(after - before)
        error = np.where(finite, np.fmin(error, sys.float_info.max), 0)
        size = _size(before)
        share = np.where(finite & (size > 0), np.fmin(error / size, sys.float_info.max), 0)

        self._differing += len(where)
        self._not_finite += int(np.count_nonzero(~finite))
        self._newly_not_finite += int(np.count_nonzero(newly))
        self._ulp = max(self._ulp, int(ulp.max()))
        self._abs = max(self._abs, float(error.max()))
        self._rel = max(self._rel, float(share.max()))

        rank = np.minimum(ulp, np.uint64(_OTHER_NOT_FINITE - 1))
        rank[~finite], rank[newly] = _OTHER_NOT_FINITE, _NEWLY_NOT_FINITE
        is_full = len(self._worst) == _MOST_WORST
        worse = np.flatnonzero(rank > self._worst[-1][0]) if is_full else np.arange(len(rank))
        for row in worse[np.argsort(~rank[worse], kind="stable")[:_MOST_WORST]].tolist():
            at = int(where[row])
            values = old[at : at + 1], new[at : at + 1]
            element = ChangedElement(
                array=printable(cut(name, 300)),
                index=tuple(
                    map(int, np.unravel_index(start + at, shape) if shape else [start + at])
                ),
                baseline=printed(values[0]),
                candidate=printed(values[1]),
                baseline_bits=in_hex(values[0]),
                candidate_bits=in_hex(values[1]),
                ulp=int(ulp[row]) if finite[row] else None,
                abs=float(error[row]) if finite[row] else None,
            )
            self._worst.append((int(rank[row]), element))
        self._worst = nlargest(_MOST_WORST, self._worst, key=lambda ranked: ranked[0])


def _size(parts: Array) -> Array:
    size: Array = np.hypot.reduce(np.abs(parts), axis=1)
    return size


def _called(name: str) -> str:
    return f"array {cut(name, 100)}" if name else "the array"
