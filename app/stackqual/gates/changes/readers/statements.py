"""What the readers of code share: one spelling for a statement, and stable names for constants.

The readers work on a whole text at once, because a Python loop over its lines is too slow. While
they work, each statement has a newline before it and not after it, so that a regex for a statement
starts with a literal, which is much faster to search for than ``^``.
"""

import codecs
import hashlib
import re
from collections.abc import Callable, Mapping

from stackqual.gates.changes.programs import LARGEST_OUTPUT, Part

LONGEST_CONSTANT = 72
"""A longer constant is named by its start and a digest."""
_DEEPEST_REFERENCE = 40
_SYNTAX = b" \t#;/,:@!.="
_MASKS = b"\x01\x02\x03\x04\x05\x06\x0e\x0f\x10\x11\x12"
_MASK, _UNMASK = bytes.maketrans(_SYNTAX, _MASKS), bytes.maketrans(_MASKS, _SYNTAX)
_BLANKS = bytes.maketrans(b"\t\f\v", b"   ")
_STRING = re.compile(rb'("(?:[^"\\\n]++|\\.)*+"?)')
_X86_PREFIX = re.compile(rb"\n((?:(?:lock|rep|repn?[ez]|data16|rex64|notrack)\n){1,4})(?=[a-z])")
_MODIFIER = re.compile(rb":\[[\d, ]++")  # as in AMDGPU's op_sel:[0,1]
_SPACES = re.compile(rb"   *")


class TooLargeError(Exception):
    """A text would grow far too large if its short references were replaced with names."""


def can_be_masked(content: bytes) -> bool:
    """Whether a text is free of the control characters that the readers use as marks."""
    return not any(map(content.__contains__, b"\0" + _MASKS))


def with_masked_strings(content: bytes) -> bytes:
    """Hide the punctuation in quoted strings, so that no later step mistakes it for syntax."""
    text = b"\n" + content.removeprefix(codecs.BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    if b'"' not in text:
        return text
    pieces = _STRING.split(text)
    pieces[1::2] = masked(b"\n".join(pieces[1::2])).split(b"\n")
    return b"".join(pieces)


def masked(text: bytes) -> bytes:
    return text.translate(_MASK)


def unmasked(text: bytes) -> bytes:
    return text.translate(_UNMASK)


def tidied(text: bytes) -> bytes:
    """Drop indentation and empty lines, and leave one space between words and after a comma."""
    lines = filter(None, map(bytes.strip, text.translate(_BLANKS).split(b"\n")))
    text = b"\n".join([b"", *lines])
    if b"  " in text:
        text = _SPACES.sub(b" ", text)
    text = text.replace(b", ", b",").replace(b" ,", b",").replace(b",", b", ")
    if b":[" in text:
        text = _MODIFIER.sub(lambda values: values[0].replace(b" ", b""), text)
    return text.replace(b", \n", b",\n").removesuffix(b" ")


def with_joined_prefixes(statements: bytes) -> bytes:
    """Put an x86 prefix on the line of its instruction, where only some tools print it."""
    return _X86_PREFIX.sub(lambda prefix: b"\n" + prefix[1].replace(b"\n", b" "), statements)


def line_offsets(line: re.Pattern[bytes], content: bytes) -> dict[bytes, int]:
    """Where each line that matches starts in the text as it was written, by the regex's group."""
    text = content.removeprefix(codecs.BOM_UTF8)
    shift = len(content) - len(text)
    return {found[1]: found.start() + shift for found in line.finditer(b"\n" + text)}


def as_body(statements: bytes) -> bytes:
    return unmasked(statements[1:]) + b"\n" if statements else b""


def as_name(symbol: bytes) -> str:
    if symbol.startswith(b'"'):
        symbol = symbol[1:].removesuffix(b'"').replace(b'\\"', b'"')
    return unmasked(symbol).decode(errors="backslashreplace")


def digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=6).hexdigest().encode()


def abbreviated(content: bytes) -> bytes:
    if len(content) <= LONGEST_CONSTANT:
        return content
    start = content[: LONGEST_CONSTANT // 2].rstrip(b"\\")
    return b"%b%b~%b" % (start, b'"' * (start.count(b'"') % 2), digest(content))


def check_growth(size: int) -> None:
    if size > 2 * LARGEST_OUTPUT:
        raise TooLargeError


def renamed(reference: re.Pattern[bytes], text: bytes, names: Mapping[bytes, bytes]) -> bytes:
    """Replace each match of the regex, whose one group is the whole match, if it has a new name."""
    pieces = reference.split(text)
    found = pieces[1::2]
    pieces[1::2] = found = list(map(names.get, found, found))
    check_growth(sum(map(len, found)))
    return b"".join(pieces)


class ContentNames:
    """Names numbered definitions by their content, so that renumbering them changes nothing."""

    def __init__(
        self,
        definitions: Mapping[bytes, bytes],
        reference: re.Pattern[bytes],
        spell: Callable[[bytes], bytes],
        names: dict[bytes, bytes],
    ) -> None:
        self.contents: dict[bytes, bytes] = {}
        """Each definition, with the new names of the definitions that it refers to."""
        self._definitions, self._reference, self._spell = definitions, reference, spell
        self._names = names

    def add(self, label: bytes, depth: int = 0) -> None:
        """Add the label's new name to ``names``, and the names of what it refers to."""
        if label in self._names or label not in self._definitions or depth > _DEEPEST_REFERENCE:
            return
        self._names[label] = self._spell(b"self")
        content = self._definitions[label]
        if inner := self._reference.findall(content):
            for other in inner:
                self.add(other, depth + 1)
            content = renamed(self._reference, content, self._names)
        self.contents[label] = content
        self._names[label] = self._spell(content)


def with_unique_names(parts: list[Part]) -> list[Part]:
    """Number the parts that share a name, as the static functions of a linked program may."""
    seen: dict[tuple[str, str], int] = {}
    for part in parts:
        key = part.kind, part.name
        while (part.kind, part.name) in seen:
            seen[key] += 1
            part.name = f"{key[1]} ({seen[key]})"
        seen[part.kind, part.name] = 1
    return parts
