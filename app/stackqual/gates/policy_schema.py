"""Generates the JSON Schema of the policy file from the models that read it."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from stackqual.core.policy import POLICY_FILE, Policy
from stackqual.gates.policy_file import NAME, NAMED_TABLES
from stackqual.gates.registry import KINDS

_DIALECT = "http://json-schema.org/draft-07/schema#"  # Taplo supports no later draft.
_REFERENCE = "#/definitions/{model}"


def policy_schema() -> dict[str, Any]:
    """The policy's JSON Schema.

    It checks one key at a time. Only ``parse_policy`` checks keys against each other.
    """
    models: list[type[BaseModel]] = [Policy, *KINDS.values()]
    _, made = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_REFERENCE,
        schema_generator=_ForToml,
    )
    tables = made["$defs"]
    policy = tables.pop(Policy.__name__)
    for name, kind in KINDS.items():
        gate = tables[kind.__name__]
        keys = {key: gate["properties"][key] for key in kind.policy_keys()}
        keys["kind"] = {"const": name, "description": gate["description"]}
        gate |= {"title": f"{name} gate", "properties": keys}
    tables["Gate"] = _any_gate()
    tables["Requirement"]["properties"]["kinds"] |= _one_or_more({"enum": list(KINDS)})
    for table in NAMED_TABLES:
        policy["properties"][table]["propertyNames"] = {"pattern": f"^{NAME}$"}
    return {"$schema": _DIALECT, **policy, "title": POLICY_FILE, "definitions": tables}


class _ForToml(GenerateJsonSchema):
    """Generates a schema for TOML, which has no null: a key without a value is left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if value is not None}

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        return {} if schema.get("default_factory") is dict else super().get_default_value(schema)

    def encode_default(self, dft: Any) -> Any:
        return {} if isinstance(dft, BaseModel) else super().encode_default(dft)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        found = super().dict_schema(schema)
        return found | {"additionalProperties": False} if "patternProperties" in found else found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _any_gate() -> JsonSchemaValue:
    """The schema of a gate of any kind.

    It uses ``if`` and ``then``. With ``oneOf``, an editor would mark the whole gate for one wrong
    key, and not say which.
    """
    kinds = {name: {"$ref": _REFERENCE.format(model=kind.__name__)} for name, kind in KINDS.items()}
    return {
        "description": "One check of the policy. Its `kind` decides its other keys.",
        "type": "object",
        "required": ["kind"],
        "allOf": [
            {"if": {"required": ["kind"], "properties": {"kind": {"const": name}}}, "then": gate}
            for name, gate in kinds.items()
        ],
        "properties": {"kind": {"enum": list(KINDS)}},
        # This accepts anything. Taplo completes keys from it, because it does not look in ``then``.
        "anyOf": [{}, *kinds.values()],
    }


def _one_or_more(one: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [one, {"type": "array", "items": one}]}
