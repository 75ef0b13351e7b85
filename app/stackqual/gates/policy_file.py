"""Reads a policy, and explains each mistake in it."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stackqual.domain.errors import PolicyError
from stackqual.domain.policy import Policy
from stackqual.domain.wording import suggestion
from stackqual.gates.kind import GateKind
from stackqual.gates.registry import KINDS

SIZE_LIMIT = 1 << 20
_NAME = re.compile(r"\w[\w.+-]{0,63}")
_EXPECTED = {
    "dict_type": "should be a table, written [like.this] or { key = value }",
    "model_type": "should be a table, written [like.this] or { key = value }",
    "tuple_type": "should be a list, written [a, b]",
    "too_short": "is empty; give it a value or leave it out",
    "byte_size": 'should be a size, as in "8GiB"',
    "byte_size_unit": 'should be a size, as in "8GiB"',
    "float_type": "should be a number, without quotes or a unit",
}
M = TypeVar("M", bound=BaseModel)
Mistake = tuple[Sequence[str | int], str]


def policy_text(content: bytes, name: str) -> str:
    if len(content) > SIZE_LIMIT:
        raise PolicyError(f"{name} is larger than 1 MiB, the limit for a policy.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PolicyError(f"{name} is not UTF-8 (at byte {error.start}); save it so.") from error


@lru_cache(maxsize=32)
def parse_policy(text: str, name: str) -> Policy:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PolicyError(f"{name} is not valid TOML: {error}.") from error
    mistakes: list[Mistake] = []
    if isinstance(gates := tables.get("gates"), dict):
        parsed = {key: _gate(key, settings, mistakes) for key, settings in gates.items()}
        tables["gates"] = {key: gate for key, gate in parsed.items() if gate}
    policy = _validated(Policy, tables, (), mistakes)
    if policy and not mistakes:
        mistakes += _dangling_names(policy)
    if mistakes or policy is None:
        raise PolicyError("\n".join(f"{name}: {_dotted(key)} {why}" for key, why in mistakes[:20]))
    return policy


def _gate(name: str, settings: Any, mistakes: list[Mistake]) -> GateKind | None:
    if not isinstance(settings, dict):
        mistakes.append((("gates", name), "should be a table, written [gates.NAME]."))
        return None
    kind = str(settings.get("kind", ""))
    if kind not in KINDS:
        problem = f"is {kind!r}, which is no kind of gate." if kind else "is missing."
        mistakes.append((("gates", name, "kind"), f"{problem} {suggestion(kind, KINDS)}"))
        return None
    return _validated(KINDS[kind], settings, ("gates", name), mistakes)


def _validated(
    model: type[M], settings: object, where: tuple[str, ...], mistakes: list[Mistake]
) -> M | None:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        mistakes += [((*where, *e["loc"]), _explained(model, e)) for e in error.errors()]
        return None


def _explained(model: type[BaseModel], error: ErrorDetails) -> str:
    key = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        return f"is not a known key. {suggestion(key, _keys_at(model, error['loc'][:-1]))}"
    if error["type"] == "missing":
        return f"is missing. Add {key} = ... to that table."
    text = _EXPECTED.get(error["type"]) or re.sub(
        r"^(Value error,|Input|String) ", "", error["msg"]
    )
    if error["type"] == "literal_error":
        text += f", not {error['input']!r}"
    return text if text.endswith((".", "?")) else f"{text}."


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """The keys of the table that the path leads to."""
    for step in path:
        if field := model.model_fields.get(str(step)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _dangling_names(policy: Policy) -> Iterator[Mistake]:
    def check(key: Sequence[str | int], name: str | None, known: Any) -> Iterator[Mistake]:
        if name is not None and name not in known:
            yield key, f"names {name!r}, which does not exist. {suggestion(name, known)}"

    for table in ("builds", "corpora", "gates"):
        for name in getattr(policy, table):
            if not _NAME.fullmatch(name):
                yield (table, repr(name)), "needs a name of at most 64 letters, digits and . + - _"
    for name, gate in policy.gates.items():
        yield from check(("gates", name, "build"), gate.build, policy.builds)
        yield from check(("gates", name, "corpus"), gate.corpus_name, policy.corpora)
    for index, requirement in enumerate(policy.require):
        for kind in requirement.kinds:
            yield from check(("require", index, "kinds"), kind, KINDS)
        for name in requirement.gates:
            yield from check(("require", index, "gates"), name, policy.gates)


def _dotted(key: Sequence[str | int]) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in key).removeprefix(".")
