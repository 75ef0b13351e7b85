"""Lines of code as markup: coloured, with changed words marked and nothing invisible."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby, takewhile

from markupsafe import Markup

from stackqual.services.views.file_diffs import FileDiff, Row
from stackqual.web.dashboard.highlighting import Spans, colours

_UNUSUAL = re.compile(r"[^\t -~]")
# Python calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_WORDS = re.compile(r"\w+|\s+|.", re.S)
_LONGEST_MARKED = 1000
_MOST_BOXED = 50
"""In one piece of text. A binary file would otherwise be mostly markup."""


def visible(text: str) -> Markup:
    """For names and messages."""
    return Markup("\n".join(map(_shown, text.split("\n"))))


def visible_name(name: str) -> Markup:
    return Markup(_shown(name).replace("\t", _boxed("U+0009")))


def painted(files: Sequence[FileDiff]) -> list[list[Markup]]:
    """The markup of each row of each file."""
    found = []
    for file, spans in zip(files, colours(files), strict=True):
        texts = [row.text.decode(errors="surrogateescape") for row in file.rows]
        marks = dict(_changed_words(file.rows, texts))
        found.append([_line(t, spans.get(at, []), marks.get(at)) for at, t in enumerate(texts)])
    return found


def _line(text: str, spans: Spans, mark: tuple[int, int] | None) -> Markup:
    if mark is None or mark[0] == mark[1]:
        return Markup(_coloured(text, spans, 0, len(text)))
    before, within, after = (
        _coloured(text, spans, *part) for part in ((0, mark[0]), mark, (mark[1], len(text)))
    )
    return Markup(f"{before}<mark>{within}</mark>{after}")


def _coloured(text: str, spans: Spans, at: int, stop: int) -> str:
    pieces = []
    for end, name in (*spans, (stop, "")):
        if (end := min(end, stop)) > at:
            piece = _shown(text[at:end])
            pieces.append(f'<span class="{name}">{piece}</span>' if name else piece)
            at = end
    return "".join(pieces)


def _shown(text: str) -> str:
    boxed = 0

    def replace(found: re.Match[str]) -> str:
        nonlocal boxed
        character, code = found[0], ord(found[0])
        if character.isprintable() and not _BLANK.match(character):
            return character
        if character == "\r":
            return '<span class="return" title="Carriage return">CR</span>'
        name = f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"U+{code:04X}"
        boxed += 1
        return _boxed(name) if boxed <= _MOST_BOXED else f"[{name}]"

    return _UNUSUAL.sub(replace, escape(text, quote=False))


def _boxed(name: str) -> str:
    return f'<span class="odd">{name}</span>'


def _changed_words(rows: Sequence[Row], texts: list[str]) -> Iterator[tuple[int, tuple[int, int]]]:
    """Where lines were replaced one for one: what lies between their common start and end."""
    removed: list[int] = []
    for kind, group in groupby(range(len(rows)), lambda at: rows[at].kind):
        indices = list(group)
        if kind == "added" and len(indices) == len(removed):
            for old, new in zip(removed, indices, strict=True):
                if ends := _common_ends(texts[old], texts[new]):
                    yield old, (ends[0], len(texts[old]) - ends[1])
                    yield new, (ends[0], len(texts[new]) - ends[1])
        removed = indices if kind == "removed" else []


def _common_ends(old: str, new: str) -> tuple[int, int] | None:
    if max(len(old), len(new)) > _LONGEST_MARKED:
        return None
    one, other = _WORDS.findall(old), _WORDS.findall(new)
    start = _shared(one, other)
    end = _shared(one[len(start) :][::-1], other[len(start) :][::-1])
    if len("".join([*start, *end]).strip()) * 4 < min(len(old.strip()), len(new.strip())):
        return None  # It is another line altogether.
    return len("".join(start)), len("".join(end))


def _shared(one: list[str], other: list[str]) -> list[str]:
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return [word for word, _ in alike]
