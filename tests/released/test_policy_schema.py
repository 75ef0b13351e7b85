"""Whatever the released schema allowed is still allowed, and has the same defaults."""

import copy
import json
from pathlib import Path

import pytest

from stackqual.gates.policy_schema import policy_schema
from tests.released.upgrades import unannounced

RELEASED = json.loads(Path(__file__).with_name("policy.schema.json").read_text())
LIMITS = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minItems", "minLength"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxItems", "maxLength"), min),
}


def forms(schema, node):
    """Each form that a value may have, by its type or kind. Classes may be renamed."""
    if "$ref" in node:
        return forms(schema, schema["definitions"][node["$ref"].rpartition("/")[2]])
    if others := [case["then"] for case in node.get("allOf", ())] or node.get("anyOf"):
        return {name: form for other in others for name, form in forms(schema, other).items()}
    if kind := node.get("properties", {}).get("kind"):
        return {f"kind {kind['const']}": node}
    types = node.get("type", "string")
    return dict.fromkeys([types] if isinstance(types, str) else types, node)


def inner(form):
    parts = {key: form.get(key) for key in ("items", "additionalProperties")}
    parts |= form.get("patternProperties", {}) | form.get("properties", {})
    return {key: part for key, part in parts.items() if isinstance(part, dict)}


def breaches(schema, old=RELEASED, new=None, at=""):
    new = new or schema
    if old.get("default") != new.get("default"):
        yield f"{at} has another default"
    offered = forms(schema, new)
    for name, was in forms(RELEASED, old).items():
        if (now := offered.get(name)) is None:
            yield f"{at} no longer takes {name}"
            continue
        if "enum" in now and not set(was.get("enum", [None])) <= set(now["enum"]):
            yield f"{at} takes fewer values"
        if more := set(now.get("required", ())) - set(was.get("required", ())):
            yield f"{at} now needs {min(more)}"
        for limit, tighter in LIMITS.items():
            if limit in now and (limit not in was or tighter(was[limit], now[limit]) != was[limit]):
                yield f"{at} has a tighter {limit}"
        for key, part in inner(was).items():
            if key in inner(now):
                yield from breaches(schema, part, inner(now)[key], f"{at}/{key}")
            else:
                yield f"{at}/{key} is gone"


def test_nothing_that_was_released_is_taken_back():
    assert unannounced(breaches(policy_schema())) == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda t: t["Build"]["properties"].pop("inputs"), "inputs is gone"),
        (lambda t: t["Gate"]["allOf"].pop(0), "no longer takes kind command"),
        (lambda t: t["Rule"]["properties"]["scope"]["enum"].pop(), "takes fewer values"),
        (lambda t: t["TestsGate"]["properties"]["stage"].update(default="full"), "another default"),
        (lambda t: t["Build"]["properties"]["memory"].update(default=1), "another default"),
        (lambda t: t["Build"]["properties"]["worker"]["anyOf"].pop(0), "no longer takes string"),
        (lambda t: t["Corpus"]["required"].append("glob"), "now needs glob"),
        (lambda t: t["Build"]["properties"]["timeout"].update(maximum=9), "a tighter maximum"),
        (lambda t: t["Build"]["properties"].update(more={"type": "string"}), None),
    ],
)
def test_the_comparison_sees_a_breach_and_allows_an_addition(change, said):
    changed = copy.deepcopy(RELEASED)
    change(changed["definitions"])
    assert {said in breach for breach in breaches(changed)} == ({True} if said else set())
