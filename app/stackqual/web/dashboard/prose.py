"""Users' Markdown, with raw HTML off."""

from markdown_it import MarkdownIt
from markupsafe import Markup

_READER = MarkdownIt("js-default").disable("image")


def prose(text: str) -> Markup:
    return Markup(_READER.render(text))
