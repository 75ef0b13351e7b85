"""The ways to name a pull, and the one-character symbols that stand for them while parsing.

With each reference a single symbol, the phrase patterns stay short, and no word inside a URL or a
code span can be taken for prose.
"""

import re
from dataclasses import dataclass

from stackqual.domain.pulls import pull_name

_FIRST_REFERENCE, _FIRST_CODE, _ROOM = 0xF0000, 0x100000, 0xFFFE  # The private-use planes.
SELF = chr(_FIRST_REFERENCE)
"""The symbol of the pull whose text is being read."""
OTHER = "[\U000f0001-\U000ffffd]"
REF = "[\U000f0000-\U000ffffd]"
CODE = "[\U00100000-\U0010fffd]"
COMMIT = r"[0-9a-f]{7,40}"

_SYMBOL = re.compile("[\U000f0000-\U0010ffff]")
_REPO = r"[\w.-]{1,100}+/[\w.-]{1,100}+"
_URL = rf"https?://[\w.:-]{{1,100}}+/(?:github/pr/(?={_REPO}/\d)|(?={_REPO}/pull/))"
_PIN = r"(?:@|(?:pinned\s(?:to|at)|at|as\sof|exact|current|its|commit|head|sha|rev(?:ision)?)\b)"
_REFERENCE = re.compile(
    rf"""(?: {_URL} (?P<url_repo>{_REPO}) /(?:pull/)?
           | (?<![\w./-]) (?P<repo>{_REPO}) \#
           | (?<![a-z0-9]) (?: \# | GH- | (?:PR|pull\ request)(?:\ ?\#|\ (?!\d+\ ?(?:of\b|/\d))) ) )
    (?P<number>[1-9]\d{{0,8}}) (?![a-z0-9]|\.\d)
    (?(url_repo) (?:/(?:commits|changes)/(?P<url_commit>{COMMIT})\b)?
                 (?:[/?\#][^\s,()|]{{0,200}}(?<![.;:!?]))? )
    (?: ,?\ ?(?P<open>\()? (?:{_PIN}[\s:]{{0,3}}){{1,4}} (?P<commit>{COMMIT})\b (?(open)\)?) )?
    | (?P<other_url>https?://[^\s()|]*[^\s()|.,;:!?])
    """,
    re.I | re.X | re.A,
)
_HINT = re.compile(r"(?:#|/|GH-|PR |request )\d", re.I)


def may_name_a_pull(markdown: str) -> bool:
    return _HINT.search(markdown) is not None


def is_pull_url(url: str) -> bool:
    return bool((match := _REFERENCE.match(url)) and match["url_repo"])


def without_symbols(text: str) -> str:
    """What was typed must not pass for a symbol."""
    return _SYMBOL.sub("\ufffd", text)


@dataclass(frozen=True)
class Reference:
    pull: str
    number: int
    commit: str | None = None


class Symbols:
    """The symbols of one text."""

    def __init__(self, repo: str, number: int) -> None:
        self._repo, self._number = repo, number
        self._references = {SELF: Reference(pull_name(repo, number), number)}
        self._spellings = {ord(SELF): f"#{number}"}
        self._symbols: dict[tuple[int, str], str] = {}
        self._used = {_FIRST_REFERENCE: 0, _FIRST_CODE: 0}

    def __getitem__(self, symbol: str) -> Reference:
        return self._references[symbol]

    def encode(self, text: str) -> str:
        return _REFERENCE.sub(self._encode, text)

    def opaque(self, text: str) -> str:
        """A symbol for text that does not count, but that a quote should show."""
        return self._symbol(_FIRST_CODE, text)

    def spell(self, text: str) -> str:
        return text.translate(self._spellings)

    def _encode(self, match: re.Match[str]) -> str:
        if match["other_url"]:
            return self.opaque(match[0])
        repo, number = match["repo"] or match["url_repo"] or self._repo, int(match["number"])
        if repo.lower() == self._repo.lower():
            repo = self._repo
            if number == self._number:
                return SELF
        commit = match["commit"] or match["url_commit"]
        symbol = self._symbol(_FIRST_REFERENCE, match[0])
        self._references[symbol] = Reference(
            pull_name(repo, number), number, commit and commit.lower()
        )
        return symbol

    def _symbol(self, first: int, spelling: str) -> str:
        if (first, spelling) not in self._symbols:
            self._used[first] += 1
            if self._used[first] >= _ROOM:  # Far more than fit in a text that GitHub accepts.
                return "\ufffd"
            self._symbols[first, spelling] = chr(first + self._used[first])
            self._spellings[first + self._used[first]] = spelling[:201]
        return self._symbols[first, spelling]
