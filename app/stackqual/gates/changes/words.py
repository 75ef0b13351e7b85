"""Finds the words that changed between the removed and the added lines of a diff."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import isfinite
from typing import NamedTuple

_NUMBER = r"(?:(?<![\w.)\]])-)?\d{1,40}+(?:\.\d{1,40}+)?(?:[eE][-+]?\d{1,4}+)?"
_WORD = re.compile(rf"{_NUMBER}(?!\w)|\w{{1,40}}|[^\S\r]{{1,40}}|.", re.DOTALL)
_WHOLE_NUMBER = re.compile(rf"{_NUMBER}|0x[0-9a-fA-F]{{1,32}}")
_FIRST_WORD = re.compile(r"\s*+([^\W\d]\w*+)")
_WINDOW, _LEAD, _BLOCK = 600, 40, 1 << 14
"""A long line is aligned one window at a time, starting a little before the next difference."""
_MOST_PAIRS_TRIED = 900
_MOST_CHANGES = 12
"""After this many changes in a long line, the rest of the line counts as one change."""

Span = tuple[int, int]
"""The start and the end of some characters of a line."""


class Rewrite(NamedTuple):
    """A removed line and the added line that replaced it."""

    old: int
    new: int
    """The indexes of the lines."""
    old_spans: list[Span]
    new_spans: list[Span]
    """Each change on both sides. A span is empty on the side that has nothing in its place."""


def first_word(line: str) -> str:
    """What a rewritten line most likely kept: its opcode, keyword or label."""
    found = _FIRST_WORD.match(line[:_WINDOW])
    return found[1] if found else ""


def rewrites(removed: Sequence[str], added: Sequence[str]) -> Iterator[Rewrite]:
    """Pair up the lines of one edit, leaving out pairs that have too little in common."""
    pair = _most_alike if len(removed) * len(added) <= _MOST_PAIRS_TRIED else _by_first_word
    for a, b in pair(removed, added):
        changes = list(_changes(removed[a], added[b]))
        found = Rewrite(a, b, [old for old, _ in changes], [new for _, new in changes])
        if changes and _is_recognisable(found, removed[a], added[b]):
            yield found


def number_change(rewrite: Rewrite, old: str, new: str) -> str | None:
    """How much a number changed, as in `+3 (+1.5%)`, if it is the line's only change."""
    if len(rewrite.old_spans) != 1 or old.startswith(".hex "):  # That is a section's raw bytes.
        return None
    words = old[slice(*rewrite.old_spans[0])], new[slice(*rewrite.new_spans[0])]
    if not all(map(_WHOLE_NUMBER.fullmatch, words)):
        return None
    before, after = map(_value, words)
    if not isfinite(step := after - before) or not step:
        return None
    size = f"{step:+,}" if isinstance(step, int) else f"{step:+.3g}"
    is_amount = before and not words[0].startswith("0x")
    return f"{size} ({100 * step / abs(before):+.3g}%)" if is_amount else size


def _most_alike(removed: Sequence[str], added: Sequence[str]) -> list[tuple[int, int]]:
    """The pairs, in order on both sides, whose similarities have the largest sum."""
    from rapidfuzz.distance import Indel  # It is slow to import.

    olds, news = ([(first_word(s), s[:_WINDOW]) for s in lines] for lines in (removed, added))
    best = [[0.0] * (len(news) + 1) for _ in range(len(olds) + 1)]
    for a, b in product(reversed(range(len(olds))), reversed(range(len(news)))):
        (word, line), (other_word, other) = olds[a], news[b]
        # The constant pairs up lines that share nothing, such as two numbers. The power makes a
        # few close pairs count for more than many loose ones.
        alike = 0.001 + 0.2 * (word == other_word) + Indel.normalized_similarity(line, other) ** 4
        best[a][b] = max(alike + best[a + 1][b + 1], best[a + 1][b], best[a][b + 1])
    pairs, a, b = [], 0, 0
    while a < len(olds) and b < len(news):
        if best[a][b] == best[a + 1][b]:
            a += 1
        elif best[a][b] == best[a][b + 1]:
            b += 1
        else:
            pairs.append((a, b))
            a, b = a + 1, b + 1
    return pairs


def _by_first_word(removed: Sequence[str], added: Sequence[str]) -> list[tuple[int, int]]:
    from rapidfuzz.distance import Levenshtein  # It is slow to import.

    steps = Levenshtein.opcodes(list(map(first_word, removed)), list(map(first_word, added)))
    ranges = ((range(s.src_start, s.src_end), range(s.dest_start, s.dest_end)) for s in steps)
    return [pair for olds, news in ranges for pair in zip(olds, news, strict=False)]


def _value(word: str) -> float:
    if word.startswith("0x"):
        return int(word, 16)
    return int(word) if word.lstrip("-").isdecimal() else float(word)


def _is_recognisable(rewrite: Rewrite, old: str, new: str) -> bool:
    """Whether marks would help a reader. In a long line they decide which part is shown."""
    if max(len(old), len(new)) > _WINDOW // 2 or number_change(rewrite, old, new):
        return True
    kept = _ink(old) - sum(_ink(old[start:end]) for start, end in rewrite.old_spans)
    return 4 * kept >= min(_ink(old), _ink(new))


def _ink(text: str) -> int:
    return len("".join(text.split()))


def _changes(old: str, new: str) -> Iterator[tuple[Span, Span]]:
    """Yield the changed words of two lines, in time that grows only with their length."""
    a = b = count = 0
    while (same := _common_length(old, a, new, b)) < max(len(old) - a, len(new) - b):
        skipped = max(same - _LEAD, 0)
        start = a + skipped, b + skipped
        found = _in_window(old, new, *start) if count < _MOST_CHANGES else []
        if len(old) <= start[0] + _WINDOW and len(new) <= start[1] + _WINDOW and found:
            yield from found
            return
        # Near the end of a window, words differ only because their counterparts are cut off.
        ends = [start[0] + _WINDOW, start[1] + _WINDOW]
        found = [
            (one, other)
            for one, other in found[: _MOST_CHANGES - count]
            if one[1] + _LEAD < ends[0] and other[1] + _LEAD < ends[1]
        ]
        if not found:
            tail = _common_length(old[a + same :][::-1], 0, new[b + same :][::-1], 0)
            yield (a + same, len(old) - tail), (b + same, len(new) - tail)
            return
        yield from found
        a, b, count = found[-1][0][1], found[-1][1][1], count + len(found)


def _in_window(old: str, new: str, a: int, b: int) -> list[tuple[Span, Span]]:
    from rapidfuzz.distance import Levenshtein  # It is slow to import.

    one, other = _WORD.findall(old, a, a + _WINDOW), _WORD.findall(new, b, b + _WINDOW)
    found: list[tuple[Span, Span]] = []
    for step in Levenshtein.opcodes(one, other):
        start = a, b
        a += sum(map(len, one[step.src_start : step.src_end]))
        b += sum(map(len, other[step.dest_start : step.dest_end]))
        if step.tag != "equal":
            if found and (found[-1][0][1], found[-1][1][1]) == start:
                before = found.pop()
                start = before[0][0], before[1][0]
            found.append(((start[0], a), (start[1], b)))
    return found


def _common_length(old: str, a: int, new: str, b: int) -> int:
    """How many characters are equal, from these positions on."""
    from rapidfuzz.distance import Prefix  # It is slow to import.

    length = 0
    while True:
        blocks = old[a + length : a + length + _BLOCK], new[b + length : b + length + _BLOCK]
        length += (same := Prefix.similarity(*blocks))
        if same < _BLOCK:
            return length
