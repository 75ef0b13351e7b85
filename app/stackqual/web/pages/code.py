"""The markup of a line of code or output, in which no character is invisible."""

import re
from html import escape

from markupsafe import Markup

from stackqual.gates.changes.line_diffs import OutputLine

_UNUSUAL = re.compile(r"[^\t -~]")
# Python counts these as printable, but they are invisible: fillers, joiners, variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_MAX_BOXED = 50
"""How many invisible characters of a text get a box. A binary file would be mostly boxes."""
_BLANKS = re.compile(r"( ++|\t)")


def output_line(line: OutputLine) -> Markup:
    """Marks a line's changed words. Blanks are drawn where they changed, or end a changed line."""
    parts = []
    for piece in line.pieces:
        if piece.is_elided:
            markup = f'<span class="elided">{escape(piece.text)}</span>'
        else:
            is_drawn = piece.is_changed and piece.text.isspace()
            ends_change = line.mark in "+-" and piece is line.pieces[-1]
            plain = "" if is_drawn else piece.text.rstrip(" \t\r") if ends_change else piece.text
            markup = escape_visibly(plain) + _with_blanks(piece.text[len(plain) :])
        parts.append(f"<mark>{markup}</mark>" if piece.is_changed else markup)
    return Markup("".join(parts))


def escape_visibly(text: str) -> str:
    count = 0

    def replace(found: re.Match[str]) -> str:
        nonlocal count
        character, code = found[0], ord(found[0])
        if character.isprintable() and not _BLANK.match(character):
            return character
        if character == "\r":
            return '<span class="return" title="Carriage return">CR</span>'
        name = f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"U+{code:04X}"
        count += 1
        return boxed(name) if count <= _MAX_BOXED else f"[{name}]"

    return _UNUSUAL.sub(replace, escape(text, quote=False))


def boxed(name: str) -> str:
    return f'<span class="odd">{name}</span>'


def _with_blanks(text: str) -> str:
    return "".join(
        f'<span class="{"tab" if part == chr(9) else "spaces"}">{part}</span>'
        if number % 2
        else escape_visibly(part)
        for number, part in enumerate(_BLANKS.split(text))
    )
