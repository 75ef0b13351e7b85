"""Reads a policy file, and describes every mistake in it in terms of the file itself."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stackqual.core.errors import PolicyError
from stackqual.core.policy import DEFAULT_BUILD, Policy
from stackqual.core.text import listed, suggestion
from stackqual.gates.kind import GateKind
from stackqual.gates.registry import KINDS

SIZE_LIMIT = 1 << 20
NAME = r"\w[\w.+-]{0,63}"
NAMED_TABLES = ("builds", "corpora", "gates")
_Key = Sequence[str | int]
_Mistake = tuple[_Key, str]
_Model = TypeVar("_Model", bound=BaseModel)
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
_SYNTAX_HINTS = {
    r"^```": "Take out the Markdown fence.",
    r'"[^"]*\\': "Write paths with /, and a regex in single quotes, where \\ is no escape.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"^\s*[\w-]+:": "Write key = value, not key: value.",
    r"=\s*\[?\s*[A-Za-z/.]": "Text goes in quotes.",
}


def policy_text(content: bytes, name: str) -> str:
    """Decode a policy file. Error messages call the file ``name``."""
    if len(content) > SIZE_LIMIT:
        raise PolicyError(f"{name} is larger than 1 MiB, the limit for a policy.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{name} is not UTF-8 (at line {line}); save it as UTF-8.") from error


@lru_cache(maxsize=32)
def parse_policy(text: str, name: str) -> Policy:
    """Parse a policy's TOML, or raise a ``PolicyError`` that lists its mistakes."""
    try:
        tables = tomllib.loads(text, parse_float=_FloatAsWritten)
    except (ValueError, RecursionError) as error:
        raise PolicyError(
            f"{name} is not valid TOML: {_syntax_mistake(text, str(error))}"
        ) from error
    return policy_from(tables, name)


def policy_from(tables: dict[str, Any], name: str) -> Policy:
    """Validate a policy's tables, or raise a ``PolicyError`` that lists up to 20 mistakes."""
    mistakes: list[_Mistake] = []
    if isinstance(gates := tables.get("gates"), dict):
        parsed = {key: _parse_gate(key, settings, mistakes) for key, settings in gates.items()}
        tables = tables | {"gates": {key: gate for key, gate in parsed.items() if gate}}
    policy = _validated(Policy, tables, (), mistakes)
    if policy and not mistakes:
        mistakes += _bad_names(policy)
    if mistakes or policy is None:
        raise PolicyError("\n".join(f"{name}: {_dotted(key)} {why}" for key, why in mistakes[:20]))
    return policy


class _FloatAsWritten(float):
    """A float whose text stays as it was written, so that 3.10 in a matrix does not become 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text.replace("_", "")


def _parse_gate(name: str, settings: Any, mistakes: list[_Mistake]) -> GateKind | None:
    where = ("gates", name)
    if not isinstance(settings, dict):
        mistakes.append((where, "should be a table, written [gates.NAME]."))
        return None
    if (kind := str(settings.get("kind", ""))) not in KINDS:
        if misspelt := [key for key in settings.keys() - {"kind"} if key.lower() == "kind"]:
            mistakes.append(((*where, misspelt[0]), "is not a known key. Did you mean kind?"))
            return None
        problem = f"is {kind!r}, which is no kind of gate." if kind else "is missing."
        mistakes.append(((*where, "kind"), f"{problem} {suggestion(kind, KINDS)}"))
        return None
    unknown = settings.keys() - KINDS[kind].policy_keys()
    if misplaced := sorted(
        k for k in unknown if any(k in one.policy_keys() for one in KINDS.values())
    ):
        mistakes.append((where, _wrong_kind_mistake(kind, misplaced)))
    return _validated(
        KINDS[kind], {k: settings[k] for k in settings if k not in misplaced}, where, mistakes
    )


def _validated(
    model: type[_Model], settings: object, where: _Key, mistakes: list[_Mistake]
) -> _Model | None:
    """Validate one table. If it is invalid, add to ``mistakes`` and return None."""
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        errors = error.errors()
    # Pydantic also calls a list too short if its only entry is invalid. Leave that error out.
    mistakes += [
        ((*where, *one["loc"]), _value_mistake(model, one))
        for one in errors
        if one["type"] != "too_short" or not one["input"]
    ]
    return None


def _bad_names(policy: Policy) -> Iterator[_Mistake]:
    """Yield the names that are malformed, or that refer to something that does not exist."""

    def check(key: _Key, name: str | None, known: Collection[str]) -> Iterator[_Mistake]:
        if name is not None and name not in known:
            yield key, f"names {name!r}, which does not exist. {suggestion(name, known)}"

    for table in NAMED_TABLES:
        for name in getattr(policy, table):
            if not re.fullmatch(NAME, name):
                yield (table, name), "needs a name of at most 64 letters, digits and . + - _"
    chosen = {DEFAULT_BUILD, *(gate.build for gate in policy.gates.values())}
    for name in policy.builds.keys() - chosen:
        if name.lower() == DEFAULT_BUILD:  # Its gates would run on a tree that is not built.
            yield ("builds", name), f"is used by no gate. Did you mean {DEFAULT_BUILD}?"
    for name, gate in policy.gates.items():
        yield from check(("gates", name, "build"), gate.build, policy.builds)
        yield from check(("gates", name, "corpus"), gate.corpus_name, policy.corpora)
    for index, requirement in enumerate(policy.require):
        for kind in requirement.kinds:
            yield from check(("require", index, "kinds"), kind, KINDS)
        for name in requirement.gates:
            yield from check(("require", index, "gates"), name, policy.gates)


def _dotted(key: _Key) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{_visible(s)}" for s in key if s != "[key]")
    return "".join(steps).removeprefix(".")


def _syntax_mistake(text: str, error: str) -> str:
    """Return the TOML parser's error, with the likely cause if the line shows one."""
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
    hints = (
        hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line[: at + 6][-200:])
    )
    return f"{error}. {next(hints, '')}".rstrip()


def _value_mistake(model: type[BaseModel], error: ErrorDetails) -> str:
    """Reword a validation error in terms of the policy file, to follow the key's name."""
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


def _wrong_kind_mistake(kind: str, keys: Sequence[str]) -> str:
    """Describe keys that belong to other kinds of gate."""
    fitting = [name for name, other in KINDS.items() if set(keys) <= set(other.policy_keys())]
    hint = f", or use kind {listed(fitting, last='or')}" if 0 < len(fitting) <= 3 else ""
    return f"is of kind {kind}, which takes no {listed(keys, last='or')}. Leave that out{hint}."


def _visible(name: str) -> str:
    return name if re.fullmatch(r"[\w.+-]+", name) else repr(name)


def _keys_at(model: type[BaseModel], path: _Key) -> list[str]:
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
