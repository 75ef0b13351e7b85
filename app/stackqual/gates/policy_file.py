"""Reads a policy, and finds every mistake in it."""

import re
import tomllib
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from stackqual.domain.errors import PolicyError
from stackqual.domain.policy import DEFAULT_BUILD, Policy
from stackqual.domain.wording import suggestion
from stackqual.gates.kind import GateKind
from stackqual.gates.policy_mistakes import (
    Key,
    Mistake,
    dotted,
    of_other_kinds,
    of_syntax,
    of_value,
)
from stackqual.gates.registry import KINDS

SIZE_LIMIT = 1 << 20
NAME = r"\w[\w.+-]{0,63}"
NAMED_TABLES = ("builds", "corpora", "gates")
M = TypeVar("M", bound=BaseModel)


class _Written(float):
    """As text it stays as it was written, or version 3.10 in a matrix would run as 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text.replace("_", "")


def policy_text(content: bytes, name: str) -> str:
    if len(content) > SIZE_LIMIT:
        raise PolicyError(f"{name} is larger than 1 MiB, the limit for a policy.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{name} is not UTF-8 (at line {line}); save it as UTF-8.") from error


@lru_cache(maxsize=32)
def parse_policy(text: str, name: str) -> Policy:
    try:
        tables = tomllib.loads(text, parse_float=_Written)
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"{name} is not valid TOML: {of_syntax(text, str(error))}") from error
    return policy_from(tables, name)


def policy_from(tables: dict[str, Any], name: str) -> Policy:
    mistakes: list[Mistake] = []
    if isinstance(gates := tables.get("gates"), dict):
        parsed = {key: _gate(key, settings, mistakes) for key, settings in gates.items()}
        tables = tables | {"gates": {key: gate for key, gate in parsed.items() if gate}}
    policy = _validated(Policy, tables, (), mistakes)
    if policy and not mistakes:
        mistakes += _bad_names(policy)
    if mistakes or policy is None:
        raise PolicyError("\n".join(f"{name}: {dotted(key)} {why}" for key, why in mistakes[:20]))
    return policy


def _gate(name: str, settings: Any, mistakes: list[Mistake]) -> GateKind | None:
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
    strange = settings.keys() - KINDS[kind].policy_keys()
    if idle := sorted(k for k in strange if any(k in one.policy_keys() for one in KINDS.values())):
        mistakes.append((where, of_other_kinds(kind, idle)))
    return _validated(
        KINDS[kind], {k: settings[k] for k in settings if k not in idle}, where, mistakes
    )


def _validated(model: type[M], settings: object, where: Key, mistakes: list[Mistake]) -> M | None:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        errors = error.errors()
    # A list whose only entry is wrong would also be called empty.
    mistakes += [
        ((*where, *one["loc"]), of_value(model, one))
        for one in errors
        if one["type"] != "too_short" or not one["input"]
    ]
    return None


def _bad_names(policy: Policy) -> Iterator[Mistake]:
    def check(key: Key, name: str | None, known: Collection[str]) -> Iterator[Mistake]:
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
