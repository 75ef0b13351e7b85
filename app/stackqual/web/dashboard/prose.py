"""Users' Markdown, with raw HTML off. It loads nothing, and its cost is bounded."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

LONGEST = 70_000
MOST_MARKS = 4000
MOST_TOKENS = 20_000
MOST_COLOURED = 3000
"""Characters of code in one text. A lexer's time can grow faster than its input."""
_MARK = re.compile(r"[\[\]*_~<`\n]")
_SAFE = re.compile(r"(?:https?://|mailto:)", re.I)
_LANGUAGES = re.compile(r"c|cpp|c\+\+|python|py|diff|sh|bash|toml|json|llvm|rust|go|yaml|cmake")


class _Reader(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A relative one was written for GitHub, and would lead elsewhere here."""
        return bool(_SAFE.match(url))


def prose(text: str) -> Markup:
    """What is too large or too dense is shown as it was typed."""
    if len(text) <= LONGEST and len(_MARK.findall(text)) <= MOST_MARKS:
        blocks = _READER.parse(text)
        tokens = [token for block in blocks for token in (block, *(block.children or ()))]
        # One long address can be referred to a thousand times.
        addresses = sum(len(str(value)) for token in tokens for value in token.attrs.values())
        if len(tokens) <= MOST_TOKENS and addresses <= 4 * LONGEST:
            for token in tokens:
                _tame(token)
            return Markup(_READER.renderer.render(blocks, _READER.options, {"coloured": 0}))
    return Markup('<p class="message">{}</p>').format(text)


def _tame(token: Token) -> None:
    if token.type == "link_open":
        token.attrs["rel"] = "nofollow noopener noreferrer ugc"
    elif token.type in ("heading_open", "heading_close"):  # The page has the first two levels.
        token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
    elif style := token.attrs.pop("style", None):  # The CSP would refuse it.
        token.attrs["class"] = str(style).replace("text-align:", "align-")


def _image(_self: Any, tokens: Sequence[Token], index: int, _options: Any, _env: Any) -> str:
    """A link to it, so that no reader's address is told to a stranger."""
    token = tokens[index]
    link = Markup('<a href="{}" rel="nofollow noopener noreferrer ugc">[{}]</a>')
    return str(link.format(token.attrs["src"], token.content or "image"))


def _fence(_self: Any, tokens: Sequence[Token], index: int, _options: Any, env: Any) -> str:
    token = tokens[index]
    language, code = "".join(token.info.lower().split()[:1]), str(escape(token.content))
    if _LANGUAGES.fullmatch(language) and env["coloured"] + len(token.content) <= MOST_COLOURED:
        env["coloured"] += len(token.content)
        lexer = get_lexer_by_name(language, stripnl=False)
        code = highlight(token.content, lexer, HtmlFormatter(nowrap=True, classprefix="t-"))
    return f'<pre tabindex="0"><code>{code}</code></pre>\n'


_READER = _Reader("js-default", {"breaks": True, "maxNesting": 20})
_READER.add_render_rule("image", _image)
_READER.add_render_rule("fence", _fence)
