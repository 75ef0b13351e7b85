"""Immutable records, and the digests that name them."""

import ast
import hashlib
import inspect
import json
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python


def _describe(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Copy the docstring of each field into the model's JSON schema.

    Pydantic's ``use_attribute_docstrings`` does the same, but it would parse every model's source
    at each start.
    """
    properties = schema.get("properties", {})
    for owner in (cls for cls in model.__mro__ if issubclass(cls, Record)):
        if "[" in owner.__name__:  # Page[Item] has no source of its own.
            continue
        for name, text in _field_docstrings(owner).items():
            properties.get(name, {}).setdefault("description", text)


@cache
def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Finding a class's source parses its whole module, so this is done once for each class."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0]
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, json_schema_extra=_describe, json_schema_serialization_defaults_required=True
    )


def digest(*parts: object) -> str:
    """The SHA-256 of the parts as canonical JSON.

    Every field of a record counts, so adding a field would change the keys of all stored evidence.
    To avoid that, give the new field a default of None that means the old behaviour, and declare it
    with ``Field(exclude_if=lambda value: value is None)``.
    """
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()
