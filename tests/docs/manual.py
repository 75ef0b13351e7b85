"""The manual's pages, read as GitHub renders them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_MARKDOWN = MarkdownIt().enable("table")


class Page:
    def __init__(self, path, tokens):
        self.path, self.tokens = path, tokens

    def blocks(self, *languages):
        """The code blocks in these languages, or all of them."""
        fences = [token for token in self.tokens if token.type in ("fence", "code_block")]
        return [fence.content for fence in fences if not languages or fence.info in languages]

    def inline(self, *types):
        return [part for one in self.tokens for part in one.children or () if part.type in types]

    @property
    def spans(self):
        return [part.content for part in self.inline("code_inline")]

    @property
    def text(self):
        return "\n".join(token.content for token in self.tokens)

    @property
    def links(self):
        parts = self.inline("link_open", "image")
        return [part.attrGet("href") or part.attrGet("src") for part in parts]

    @property
    def rows(self):
        """The cells of each row in the body of a table."""
        rows = []
        for token, following in zip(self.tokens, self.tokens[1:], strict=False):
            if token.type == "tr_open" and following.type == "td_open":
                rows.append([])
            elif token.type == "td_open":
                rows[-1].append(following.content)
        return rows

    @property
    def anchors(self):
        """Where each heading is among the tokens."""
        found, seen = {}, Counter()
        for index, token in enumerate(self.tokens):
            if token.type == "heading_open":
                title = "".join(part.content for part in self.tokens[index + 1].children)
                anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                found[f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor] = index
                seen[anchor] += 1
        return found

    def section(self, anchor):
        """With its subsections."""
        start = self.anchors[anchor]
        level = self.tokens[start].tag
        later = [at for at in self.anchors.values() if at > start and self.tokens[at].tag <= level]
        return Page(self.path, self.tokens[start : min(later, default=None)])


def written(text, name="docs/made-up.md"):
    return Page(ROOT / name, _MARKDOWN.parse(text))


@cache
def page(name):
    """By its path in the repository, perhaps with the anchor of one section."""
    path, _, anchor = name.partition("#")
    return page(path).section(anchor) if anchor else written((ROOT / path).read_text(), path)


NAMES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/**/*.md", "examples/**/README.md")
    for path in sorted(ROOT.glob(pattern))
]
