"""Other people's text, made fit to read. Jinja escapes all of it."""

import re
from datetime import datetime

from jinja2.filters import do_filesizeformat
from markupsafe import Markup

from stackqual.domain.pulls import split_name
from stackqual.domain.terminal import without_escapes

# Controls, halves of surrogate pairs, and the overrides that make text read backwards.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(value: object) -> object:
    if not isinstance(value, str):
        return value
    clean = _INVISIBLE.sub("\ufffd", without_escapes(value))
    return Markup(clean) if isinstance(value, Markup) else clean


def words(name: str) -> str:
    return name.replace("_", " ")


def size(count: int) -> str:
    return do_filesizeformat(count, binary=True).replace("Byte", "byte")


def short_name(pull: str, repo: str) -> str:
    """``#N`` or the branch, unless the pull is in another repository."""
    owner, key = split_name(pull)
    return key.removeprefix("@") if owner.lower() == repo.lower() else pull


def without_tree_folders(command: str) -> str:
    """A work tree's path is padded to a fixed length, and would fill the whole line."""
    return re.sub(r"(?<!\S)/\S*?_{8,}(?:/tree\b)?", "…", command)


def with_code(text: str) -> Markup:
    """Sets what stackqual's own advice puts between backticks as code."""
    pieces = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if number % 2 else piece
        for number, piece in enumerate(pieces)
    )


def moment(when: datetime) -> Markup:
    return Markup('<time datetime="{}">{}</time>').format(
        when.isoformat(timespec="seconds"), f"{when:%d %b %Y, %H:%M} UTC"
    )
