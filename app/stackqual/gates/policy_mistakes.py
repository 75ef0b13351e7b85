"""Says what is wrong with a policy in the words of the file, not of its parsers."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from stackqual.domain.policy import Policy
from stackqual.domain.wording import listed, suggestion
from stackqual.gates.kind import GateKind
from stackqual.gates.registry import KINDS

Key = Sequence[str | int]
Mistake = tuple[Key, str]

_TABLE = "should be a table, written [like.this] or { key = value }"
_EXPECTED = {
    "bool_type": "should be true or false, without quotes",
    "dict_type": _TABLE,
    "float_type": "should be a number, without quotes or a unit",
    "int_type": "should be a whole number, without quotes",
    "model_type": _TABLE,
    "string_too_short": "is empty; give it a value",
    "string_type": "should be one string, in quotes",
    "too_short": "is empty; give it a value or leave it out",
    "tuple_type": "should be a list, written [a, b], or of tables [[like.this]]",
}
_PLACE = re.compile(r"line (\d+), column (\d+)\)$")
_SLIPS = {
    r"^```": "Take out the Markdown fence.",
    r'"[^"]*\\': "Write paths with /, and a regex in single quotes, where \\ is no escape.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"^\s*[\w-]+:": "Write key = value, not key: value.",
    r"=\s*\[?\s*[A-Za-z/.]": "Text goes in quotes.",
}


def dotted(key: Key) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{_visible(s)}" for s in key if s != "[key]")
    return "".join(steps).removeprefix(".")


def of_syntax(text: str, error: str) -> str:
    """The parser's words, and the usual cause if the line shows one."""
    if not (place := _PLACE.search(error)):
        return f"{error}."
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")
    at = int(place[2]) - 1
    if "\0" in line:
        return f"{error}. It may be UTF-16; save it as UTF-8."
    if "\r" in line:
        return f"{error}. Its lines end in CR alone; save it with LF or CRLF."
    if not (found := line[at : at + 1]).isascii():
        name = unicodedata.name(found, f"U+{ord(found):04X}").lower()
        return f"{error}. It has a {name} there, as pasted text may; type plain quotes and spaces."
    hints = (hint for slip, hint in _SLIPS.items() if re.search(slip, line[: at + 6][-200:]))
    return f"{error}. {next(hints, '')}".rstrip()


def of_value(model: type[BaseModel], error: ErrorDetails) -> str:
    key = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        known = _keys_at(model, error["loc"][:-1])
        if key in Policy.model_fields:
            return "is a top-level key. Move it above the first [table]."
        return f"is not a known key. {suggestion(key, known)}"
    if error["type"] == "missing":
        return f"is missing. Add {key} = ... to that table."
    if key == "[key]":
        return "needs a name of letters, digits and _ that starts with no digit."
    text = _EXPECTED.get(error["type"]) or re.sub(
        r"^(Value error,|Input|String) ", "", error["msg"]
    )
    if error["type"] == "literal_error":
        text += f", not {error['input']!r}"
    return text if text.endswith((".", "?")) else f"{text}."


def of_other_kinds(kind: str, keys: Sequence[str]) -> str:
    fitting = [name for name, other in KINDS.items() if set(keys) <= set(other.policy_keys())]
    hint = f", or use kind {listed(fitting, last='or')}" if 0 < len(fitting) <= 3 else ""
    return f"is of kind {kind}, which takes no {listed(keys, last='or')}. Leave that out{hint}."


def _visible(name: str) -> str:
    return name if re.fullmatch(r"[\w.+-]+", name) else repr(name)


def _keys_at(model: type[BaseModel], path: Key) -> list[str]:
    """The keys of the table that the path leads to."""
    for step in path:
        if field := model.model_fields.get(str(step)):
            model = next(_models_in(field.annotation), model)
    return model.policy_keys() if issubclass(model, GateKind) else list(model.model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
