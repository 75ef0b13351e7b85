"""Joins the code of a file's new version with the tests of its old one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

_MOST_COMPARED = 4000
"""Beyond so many differing parts, finding the common ones could take minutes."""
Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


@dataclass(frozen=True)
class Part:
    """A statement, an item or a word of a file, with the space around it."""

    text: str
    is_test: bool
    key: str
    """What is compared."""


def differences(old: Sequence[object], new: Sequence[object]) -> list[Opcode]:
    """As difflib's opcodes. The common start and end cost only linear time."""
    start, most = 0, min(len(old), len(new))
    while start < most and old[start] == new[start]:
        start += 1
    end = 0
    while end < most - start and old[-1 - end] == new[-1 - end]:
        end += 1
    left, right = old[start : len(old) - end], new[start : len(new) - end]
    middle: Sequence[Opcode] = [("replace", 0, len(left), 0, len(right))]
    if not (left and right) or len(left) + len(right) <= _MOST_COMPARED:
        middle = SequenceMatcher(None, left, right).get_opcodes()
    return [
        ("equal", 0, start, 0, start),
        *((tag, a + start, b + start, c + start, d + start) for tag, a, b, c, d in middle),
        ("equal", len(old) - end, len(old), len(new) - end, len(new)),
    ]


def merged(
    old: Sequence[Part],
    new: Sequence[Part],
    mend: Callable[[Sequence[Part], Part], str] = lambda replaced, part: part.text,
) -> str:
    """``mend`` gives the text of a part of the code that took the place of some old ones."""
    keys = ([(part.key, part.is_test) for part in side] for side in (old, new))
    texts: list[str] = []
    for tag, a, b, c, d in differences(*keys):
        if tag == "equal":
            texts += (part.text for part in new[c:d])
            continue
        replaced = [part for part in old[a:b] if not part.is_test]
        code = [mend(replaced, part) for part in reversed(new[c:d]) if not part.is_test]
        left = len(replaced)
        # Each old test keeps its place after the code that it may rely on.
        for part in old[a:b]:
            if part.is_test:
                texts += [*(reversed(code) if not left else ()), part.text]
                code = code if left else []
            else:
                left -= 1
                texts += [code.pop()] if code else []
        texts += reversed(code)
    return "".join(texts)


def tests_in(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.is_test and part.key]
