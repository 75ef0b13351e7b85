"""Parses the parts of a shell script that decide which commands run after one fails.

The parser never rejects a script, because the shell has already run it. A word that it does not
understand is treated as a command.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|&(?!>)|[;|()\n]")
_REDIRECT = re.compile(r"\d*(?:<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())|&>>?")
_SPACE = re.compile(r"(?:[ \t\r]|\\\n)+|#.*")
_ESCAPED = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_CLOSERS = {"'": "'", '"': '"', "`": "`", "$(": ")", "${": "}", "<(": ")", ">(": ")", "(": ")"}
_ENDS = frozenset(["then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", ";&", ";;&"])
_MAX_DEPTH = 40


@dataclass
class Simple:
    words: list[str]
    """The command's words, without their quotes."""
    text: str
    """The whole command, with its redirections and here-documents."""


@dataclass
class Pipeline:
    commands: list["Node"]
    negated: bool = False


@dataclass
class Chain:
    """A list of pipelines, each with the ``&&`` or ``||`` before it."""

    links: list[tuple[str, Pipeline]]
    background: bool = False


@dataclass
class ShellBlock:
    chains: list[Chain] = field(default_factory=list)
    subshell: bool = False


@dataclass
class Branches:
    """An ``if`` or a ``case``, as a list of conditions with their bodies."""

    arms: list[tuple[ShellBlock, ShellBlock]]


@dataclass
class Loop:
    condition: ShellBlock
    body: ShellBlock
    words: list[str] = field(default_factory=list)
    """The words that a ``for`` loop iterates over."""


@dataclass
class Function:
    name: str
    body: "Node"


Node = Simple | ShellBlock | Branches | Loop | Function


@dataclass
class _Token:
    text: str
    is_word: bool = True
    document: str = ""


def parse_script(script: str) -> ShellBlock:
    parser, block = _Parser(deque([*_tokens(script)])), ShellBlock()
    while parser.tokens:
        block.chains += parser.block(0).chains
        parser.take()  # Skip a closing word that nothing opened.
    return block


def _tokens(script: str) -> Iterator[_Token]:
    at, last = 0, ""
    documents: list[_Token] = []
    while at < len(script):
        if space := _SPACE.match(script, at):
            at = space.end()
            continue
        found = _REDIRECT.match(script, at) or _OPERATOR.match(script, at)
        end = found.end() if found else _word_end(script, at)
        token, at = _Token(script[at:end], is_word=not found), end
        if token.is_word and last.lstrip("0123456789") in ("<<", "<<-"):
            documents.append(token)
        while token.text == "\n" and documents:
            opener = documents.pop(0)
            closer = re.compile(rf"^\t*{re.escape(_unquoted(opener.text))}\r?$", re.MULTILINE)
            closed = closer.search(script, at)
            end = closed.end() if closed else len(script)
            opener.document, at = script[at:end], end
        last = token.text
        yield token


def _word_end(script: str, at: int) -> int:
    start, waiting = at, list[str]()
    while at < len(script):
        char, pair = script[at], script[at : at + 2]
        inside = waiting[-1] if waiting else ""
        if char == inside:
            waiting.pop()
        elif inside == "'":
            pass
        elif char == "\\":
            at += 1
        elif pair in ("$(", "${") or (pair in ("<(", ">(") and inside != '"'):
            waiting.append(_CLOSERS[pair])
            at += 1
        elif char in '"`' or (char == "'" and inside != '"'):
            waiting.append(char)
        elif char == "(" and (inside == ")" or (not inside and script[start:at].endswith("="))):
            waiting.append(")")
        elif not inside and char in " \t\r\n;&|()<>":
            break
        at += 1
    return max(at, start + 1)


def _unquoted(word: str) -> str:
    if "$(" in word or "`" in word:  # The quotes inside belong to another command.
        return word
    return _ESCAPED.sub(lambda found: found[1] or found[2] or found[3] or "", word)


@dataclass
class _Parser:
    tokens: deque[_Token]

    def next(self) -> str:
        return self.tokens[0].text if self.tokens else ""

    def take(self, *expected: str) -> str:
        if self.tokens and (not expected or self.next() in expected):
            return self.tokens.popleft().text
        return ""

    def skip(self, *texts: str) -> None:
        while self.take(*texts):
            pass

    def skip_to(self, *texts: str) -> list[str]:
        skipped = []
        while self.tokens and (text := self.take()) not in texts:
            skipped.append(text)
        return skipped

    def block(self, depth: int) -> ShellBlock:
        block = ShellBlock()
        self.skip("\n", ";")
        while self.tokens and self.next() not in _ENDS:
            links = [("", self.pipeline(depth))]
            while operator := self.take("&&", "||"):
                self.skip("\n")
                links.append((operator, self.pipeline(depth)))
            block.chains.append(Chain(links, bool(self.take("&"))))
            self.skip("\n", ";")
        return block

    def pipeline(self, depth: int) -> Pipeline:
        negated = bool(self.take("!"))
        commands = [self.command(depth + 1)]
        while self.take("|", "|&"):
            self.skip("\n")
            commands.append(self.command(depth + 1))
        return Pipeline(commands, negated)

    def command(self, depth: int) -> Node:
        opener = depth < _MAX_DEPTH and self.take("(", "{", "if", "for", "while", "until", "case")
        if not opener:
            return self.simple(depth)
        node: Node
        if opener in "({":
            node = ShellBlock(self.block(depth).chains, subshell=opener == "(")
        elif opener == "if":
            node = self.conditional(depth)
        elif opener == "case":
            node = self.cases(depth)
        else:
            condition = ShellBlock() if opener == "for" else self.block(depth)
            words = [_unquoted(word) for word in self.skip_to("do")[2:] if word not in ";\n"]
            node = Loop(condition, self.block(depth), words)
        self.take(")", "}", "fi", "esac", "done")
        while _REDIRECT.fullmatch(self.next()):
            self.take(), self.take()
        return node

    def conditional(self, depth: int) -> Branches:
        arms, more = [], True
        while more:
            condition = self.block(depth)
            self.take("then")
            arms.append((condition, self.block(depth)))
            more = bool(self.take("elif"))
        return Branches(
            [*arms, (ShellBlock(), self.block(depth) if self.take("else") else ShellBlock())]
        )

    def cases(self, depth: int) -> Branches:
        arms = [(ShellBlock(), ShellBlock())]
        self.skip_to("in")
        self.skip("\n")
        while self.tokens and self.next() != "esac":
            self.skip_to(")")
            arms.append((ShellBlock(), self.block(depth)))
            self.skip(";;", ";&", ";;&", "\n")
        return Branches(arms)

    def simple(self, depth: int) -> Node:
        is_function = bool(self.take("function"))
        words, text = list[str](), list[str]()
        while self.tokens and not (is_function and words):
            token = self.tokens[0]
            in_test = words[:1] == ["[["] and words[-1] != "]]"
            if not (token.is_word or in_test or _REDIRECT.fullmatch(token.text)):
                break
            if token.is_word and not (text and _REDIRECT.fullmatch(text[-1])):
                words.append(_unquoted(token.text))
            text += filter(None, [self.take(), token.document])
        if len(words) == 1 and depth < _MAX_DEPTH and (self.take("(") or is_function):
            self.skip(")", "\n")
            return Function(words[0], self.command(depth + 1))
        if not text:
            self.take("(", "&", "|", "|&", "&&", "||")
        return Simple(words, " ".join(text))
