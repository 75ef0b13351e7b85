"""Template filters that make text safe and readable, including users' Markdown."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2.filters import do_filesizeformat
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from stackqual.core.text import split_name, without_escapes

# Control characters, lone surrogates, and the bidirectional overrides that reverse text.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

_MAX_MARKDOWN_LENGTH = 70_000
_MAX_MARKUP_CHARACTERS = 4000
_MAX_TOKENS = 20_000
_MAX_HIGHLIGHTED = 3000
"""The most characters of code to highlight in one text. A lexer can take superlinear time."""
_MARKUP_CHARACTER = re.compile(r"[\[\]*_~<`\n]")
_SAFE_URL = re.compile(r"(?:https?://|mailto:)", re.I)
_LANGUAGES = re.compile(r"c|cpp|c\+\+|python|py|diff|sh|bash|toml|json|llvm|rust|go|yaml|cmake")


def printable(value: object) -> object:
    """Removes terminal escapes and replaces invisible characters in all that a template prints."""
    if not isinstance(value, str):
        return value
    clean = _INVISIBLE.sub("\ufffd", without_escapes(value))
    return Markup(clean) if isinstance(value, Markup) else clean


def words(name: str) -> str:
    return name.replace("_", " ")


def size(count: int) -> str:
    return do_filesizeformat(count, binary=True).replace("Byte", "byte")


def share_of(part: int, whole: int) -> str:
    """A whole percentage. Only all is 100%, and only nothing is 0%."""
    percent = 100 * part // whole if whole else 0
    return "<1%" if part and not percent else f"{percent}%"


def short_name(pull: str, repo: str) -> str:
    """Shortens a pull's name to ``#N`` or its branch, unless it is in another repository."""
    owner, key = split_name(pull)
    return key.removeprefix("@") if owner.lower() == repo.lower() else pull


def without_tree_folders(command: str) -> str:
    """Replaces work tree paths with an ellipsis. They are padded, and would fill the line."""
    return re.sub(r"(?<!\S)/\S*?_{8,}(?:/tree\b)?", "…", command)


def with_code(text: str) -> Markup:
    """Renders the text between backticks as code."""
    pieces = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if number % 2 else piece
        for number, piece in enumerate(pieces)
    )


def moment(when: datetime) -> Markup:
    return Markup('<time datetime="{}">{}</time>').format(
        when.isoformat(timespec="seconds"), f"{when:%d %b %Y, %H:%M} UTC"
    )


class _MarkdownParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Accepts only absolute links. A relative link was written for GitHub and breaks here."""
        return bool(_SAFE_URL.match(url))


def prose(text: str) -> Markup:
    """Renders a user's Markdown, without raw HTML and without loading anything from other sites.

    Text that is too long or has too much markup is shown as typed, which bounds the cost.
    """
    if (
        len(text) <= _MAX_MARKDOWN_LENGTH
        and len(_MARKUP_CHARACTER.findall(text)) <= _MAX_MARKUP_CHARACTERS
    ):
        blocks = _MARKDOWN.parse(text)
        tokens = [token for block in blocks for token in (block, *(block.children or ()))]
        # One long URL can be referenced a thousand times, so the total length is limited too.
        url_length = sum(len(str(value)) for token in tokens for value in token.attrs.values())
        if len(tokens) <= _MAX_TOKENS and url_length <= 4 * _MAX_MARKDOWN_LENGTH:
            for token in tokens:
                _fit_to_page(token)
            return Markup(_MARKDOWN.renderer.render(blocks, _MARKDOWN.options, {"coloured": 0}))
    return Markup('<p class="message">{}</p>').format(text)


def _fit_to_page(token: Token) -> None:
    if token.type == "link_open":
        token.attrs["rel"] = "nofollow noopener noreferrer ugc"
    elif token.type in ("heading_open", "heading_close"):  # The page itself uses h1 and h2.
        token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
    elif style := token.attrs.pop("style", None):  # The CSP forbids inline styles.
        token.attrs["class"] = str(style).replace("text-align:", "align-")


def _image(_self: Any, tokens: Sequence[Token], index: int, _options: Any, _env: Any) -> str:
    """Renders an image as a link, so that its host never learns a reader's IP address."""
    token = tokens[index]
    link = Markup('<a href="{}" rel="nofollow noopener noreferrer ugc">[{}]</a>')
    return str(link.format(token.attrs["src"], token.content or "image"))


def _fence(_self: Any, tokens: Sequence[Token], index: int, _options: Any, env: Any) -> str:
    """Renders a fenced code block, highlighted if its language is known and the budget allows."""
    token = tokens[index]
    language, code = "".join(token.info.lower().split()[:1]), str(escape(token.content))
    if _LANGUAGES.fullmatch(language) and env["coloured"] + len(token.content) <= _MAX_HIGHLIGHTED:
        env["coloured"] += len(token.content)
        lexer = get_lexer_by_name(language, stripnl=False)
        code = highlight(token.content, lexer, HtmlFormatter(nowrap=True, classprefix="t-"))
    return f'<pre tabindex="0"><code>{code}</code></pre>\n'


_MARKDOWN = _MarkdownParser("js-default", {"breaks": True, "maxNesting": 20})
_MARKDOWN.add_render_rule("image", _image)
_MARKDOWN.add_render_rule("fence", _fence)
