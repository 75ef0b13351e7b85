"""A qualification document as Markdown."""

import sys
from functools import cache, partial
from typing import TYPE_CHECKING

from stackqual.domain import markdown
from stackqual.domain.document import Qualification
from stackqual.domain.transitions import Transition
from stackqual.resources import resource

if TYPE_CHECKING:
    from jinja2 import Template

# Entries of a list and characters of a text. With the last, any document fits a comment.
_CUTS = ((50, 1000), (20, 500), (8, 300), (3, 200), (1, 80))
_ALL = sys.maxsize


def as_markdown(found: Qualification, url: str | None = None, limit: int | None = None) -> str:
    """To fit ``limit`` bytes, lists and texts are shortened. Every section stays, and whole."""
    for most, width in _CUTS:
        text = _rendered(most, width, found=found, url=url, whole=False, superseded=False)
        if limit is None or len(text.encode()) <= limit:
            break
    return text


def as_report(found: Qualification, url: str | None = None, *, superseded: bool = False) -> str:
    """Uncut, and with what the pull's page on GitHub would otherwise tell."""
    return _rendered(_ALL, _ALL, found=found, url=url, whole=True, superseded=superseded)


def _rendered(most: int, width: int, **values: object) -> str:
    escapes = {
        escape.__name__: partial(escape, width=width)
        for escape in (markdown.code, markdown.cell, markdown.prose)
    }
    return _template().render(escapes, most=most, **values).strip() + "\n"


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # slow to import

    environment = Environment(
        loader=FileSystemLoader(resource("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["transitions"] = list(Transition)
    environment.filters.update(number="{:,}".format, words=lambda name: name.replace("_", " "))
    return environment.get_template("reports/qualification.md")
