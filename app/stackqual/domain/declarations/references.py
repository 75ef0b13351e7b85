"""The ways to name a pull, and the one-character symbols that stand for them while parsing.

With each reference a single symbol, the phrase patterns stay short, and no word inside a URL or a
code span can be taken for prose.
"""

import re
from dataclasses import dataclass

from stackqual.domain.pulls import pull_name

_FIRST_REFERENCE, _FIRST_CODE, _FIRST_LINK = 0xF0000, 0x100000, 0x108000  # Private-use planes.
_ROOM = 0x7FFE
SELF = chr(_FIRST_REFERENCE)
"""The symbol of the pull whose text is being read."""
OTHER = "[\U000f0001-\U000ffffd]"
REF = "[\U000f0000-\U000ffffd]"
CODE = "[\U00100000-\U0010fffd]"
LINK = "[\U00108000-\U0010fffd]"
"""The part of ``CODE`` that stands for a URL."""
COMMIT = r"[0-9a-f]{7,40}"

_SYMBOL = re.compile("[\U000f0000-\U0010ffff]")
_REPO = r"[\w.-]{1,100}+/[\w.-]{1,100}+"
_URL = rf"""(?: (?:https?://|(?<![\w./-])(?=[\w-]{{1,40}}+\.)) (?P<host>[\w.:-]{{1,100}}+)
        /(?:github/pr/(?={_REPO}/\d)|(?={_REPO}/pull/))
    | (?<![\w./-]) (?={_REPO}/pull/) )"""
# A change under review on GitLab, Gitea, Bitbucket, Azure, Gerrit, Phabricator or a mailing list.
_FOREIGN = rf"""(?: https?://(?: [^\s()|]{{1,200}}?
            /(?:(?:merge_requests|pulls|pull-?requests?|\+|\#/c|\+merge)/\d|D\d{{1,9}}\b)
        | (?:[\w-]{{0,40}}review|gerrit|crrev|lore|patchwork)\.[\w.:-]{{1,100}}+/\w )
        (?:[^\s()|]*[^\s()|.,;:!?\]"'])?
    | (?<![\w./-]){_REPO}!\d{{1,9}}\b )"""
_PIN = r"(?:@|(?:pinned\s(?:to|at)|at|as\sof|exact|current|its|commit|head|sha|rev(?:ision)?)\b)"
_REFERENCE = re.compile(
    rf"""(?: {_URL} (?P<url_repo>{_REPO}) /(?:pull/)?
           | (?<![\w./-]) (?P<repo>{_REPO}) \#
           | (?<![a-z0-9]) (?: \# | GH- | (?:PR|pull\ request)(?:\ ?\#|\ (?!\d+\ ?(?:of\b|/\d))) ) )
    (?P<number>[1-9]\d{{0,8}}) (?![a-z0-9]|\.\d)
    (?(url_repo) (?:/(?:commits|changes)/(?P<url_commit>{COMMIT})\b)?
                 (?:[/?\#][^\s,()|"]{{0,200}}(?<![.;:!?]))? )
    (?: ,?\ ?(?P<open>\()? (?:{_PIN}[\s:]{{0,3}}){{1,4}} (?P<commit>{COMMIT})\b (?(open)\)?) )?
    | (?P<foreign>{_FOREIGN})
    | (?P<other_url>https?://[^\s()|]*[^\s()|.,;:!?])
    """,
    re.I | re.X | re.A,
)
_HINT = re.compile(r"(?:#|/|GH-|PR |request )\d", re.I)


def may_name_a_pull(markdown: str) -> bool:
    return _HINT.search(markdown) is not None


def is_pull_url(url: str) -> bool:
    return bool((match := _REFERENCE.match(url)) and (match["url_repo"] or match["foreign"]))


def without_symbols(text: str) -> str:
    """What was typed must not pass for a symbol."""
    return _SYMBOL.sub("\ufffd", text)


@dataclass(frozen=True)
class Reference:
    pull: str
    number: int
    commit: str | None = None
    host: str | None = None
    """Of the URL that named it."""


class Symbols:
    """The symbols of one text."""

    def __init__(self, repo: str, number: int) -> None:
        self._repo, self._number = repo, number
        self._references = {SELF: Reference(pull_name(repo, number), number)}
        self._spellings = {ord(SELF): f"#{number}"}
        self._symbols: dict[tuple[int, str], str] = {}
        self._used = {_FIRST_REFERENCE: 0, _FIRST_CODE: 0, _FIRST_LINK: 0}

    def get(self, symbol: str) -> Reference | None:
        """None for a change on another forge, which reads like a pull and is none."""
        return self._references.get(symbol)

    def encode(self, text: str) -> str:
        return _REFERENCE.sub(self._encode, text)

    def opaque(self, text: str) -> str:
        """A symbol for text that does not count, but that a quote should show."""
        return self._symbol(_FIRST_CODE, text)

    def spell(self, text: str) -> str:
        return text.translate(self._spellings)

    def _encode(self, match: re.Match[str]) -> str:
        if match["other_url"]:
            return self._symbol(_FIRST_LINK, match[0])
        if match["foreign"]:
            return self._symbol(_FIRST_REFERENCE, match[0])
        repo, number = match["repo"] or match["url_repo"] or self._repo, int(match["number"])
        if repo.lower() == self._repo.lower():
            repo = self._repo
            if number == self._number:
                return SELF
        commit = match["commit"] or match["url_commit"]
        symbol = self._symbol(_FIRST_REFERENCE, match[0])
        host = match["host"] and match["host"].lower()
        self._references[symbol] = Reference(
            pull_name(repo, number), number, commit and commit.lower(), host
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
