"""Runs Pygments in a separate process, because some text makes its regexes run forever.

The program reads a JSON list of [file name, text] pairs. For each it prints one line of JSON: a
list of [end offset, CSS class] pairs.
"""

import json
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound

_CPU_SECONDS_EACH = 0.6
_CLASSES = (
    ((Comment.Preproc, Name.Decorator, Name.Builtin, Name.Attribute, Name.Variable), "b"),
    ((Comment.PreprocFile, String), "s"),
    ((Comment,), "c"),
    ((Keyword.Type, Name.Class, Name.Exception, Name.Tag), "t"),
    ((Keyword, Operator.Word), "k"),
    ((Number, Name.Constant), "n"),
    ((Name.Function, Name.Label, Generic.Heading, Generic.Subheading), "f"),
)


@cache
def _lexer(name: str) -> Lexer | None:
    with suppress(ClassNotFound):
        return get_lexer_for_filename(name)
    return None


@cache
def _class(token: tuple[str, ...]) -> str:
    fitting = (name for kinds, name in _CLASSES if any(token[: len(k)] == k for k in kinds))
    return next(fitting, "")


def _spans(path: PurePosixPath, text: str) -> list[tuple[int, str]]:
    # Finding a lexer is slow, so it is cached by suffix wherever the suffix decides the language.
    lexer = _lexer(path.name if path.suffix in ("", ".txt", ".in") else f"a{path.suffix}")
    spans: list[tuple[int, str]] = []
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_EACH)
    with suppress(Exception):  # After a timeout or a bug in the lexer, the rest stays plain.
        end = 0
        for _, token, value in lexer.get_tokens_unprocessed(text) if lexer else ():
            end, name = end + len(value), _class(token)
            if spans and spans[-1][1] == name:
                spans.pop()
            spans.append((end, name))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return spans


def _out_of_time(*_: object) -> None:
    raise TimeoutError


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, _out_of_time)
    for name, text in json.load(sys.stdin):
        print(json.dumps(_spans(PurePosixPath(name), text)), flush=True)
