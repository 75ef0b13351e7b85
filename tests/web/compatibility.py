"""What a newer OpenAPI document breaks of an older one's promises.

``python -m tests.web.compatibility`` rewrites docs/openapi.json from the app. With ``--release`` it
also rewrites the released copy, and so promises all that is in it.
"""

import json
import sys
from math import inf
from pathlib import Path

from stackqual.web.app import create_app

ROOT = Path(__file__).parents[2]
PUBLISHED, RELEASED = ROOT / "docs/openapi.json", ROOT / "tests/released/openapi.json"
_MOST = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LEAST = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_EXACT = ("pattern", "format", "multipleOf", "uniqueItems", "propertyNames")
_KNOWN = {"type", "enum", "const", "properties", "required", "items", "additionalProperties"}
_KNOWN |= {*_MOST, *_LEAST, *_EXACT, "title", "description", "default", "examples", "deprecated"}


def operations(document):
    paths = document["paths"]
    return {
        f"{method.upper()} {path}": paths[path][method] for path in paths for method in paths[path]
    }


def breaks(old, new):
    comparison, now = _Comparison(old, new), operations(new)
    found = []
    for route, operation in operations(old).items():
        causes = comparison.operation(operation, now[route]) if route in now else ["it is gone"]
        found += [f"{route}: {cause}" for cause in causes]
    return found


class _Comparison:
    """What clients send may only get looser, and what they get only more certain or fuller."""

    def __init__(self, old, new):
        self.old, self.new, self.seen = old, new, set()

    def operation(self, old, new):
        if old["operationId"] != new["operationId"]:
            yield "its operationId changed"
        if any(way not in new.get("security", [way]) for way in old.get("security", [{}])):
            yield "it takes fewer credentials"
        before, after = (
            {f"{one['in']} parameter {one['name']}": one for one in side.get("parameters", ())}
            for side in (old, new)
        )
        for name in before | after:
            yield from self.input(name, before.get(name), after.get(name))
        yield from self.input("the body", old.get("requestBody"), new.get("requestBody"))
        for status, response in old["responses"].items():
            if status in new["responses"]:
                yield from self.content(status, response, new["responses"][status], sent=False)
            else:
                yield f"the answer {status} is gone"

    def input(self, where, old, new):
        if new and new.get("required") and not (old and old.get("required")):
            yield f"{where} is newly required"
        if old and not new:
            yield f"{where} is gone"
        elif old and "schema" in old:
            yield from self.schema(where, old["schema"], new["schema"], sent=True)
        elif old:
            yield from self.content(where, old, new, sent=True)

    def content(self, where, old, new, sent):
        for media_type, before in old.get("content", {}).items():
            if (after := new.get("content", {}).get(media_type)) is None:
                yield f"{where} is no longer {media_type}"
            else:
                yield from self.schema(
                    where, before.get("schema", {}), after.get("schema", {}), sent
                )

    def schema(self, where, old, new, sent):
        if sent and old.get("default") != new.get("default"):
            yield f"{where} has another default"
        before, after = dict(_by_type(self.old, old)), dict(_by_type(self.new, new))
        narrow, wide = (before, after) if sent else (after, before)
        if "any" not in wide and narrow.keys() - wide.keys():
            yield f"{where} changed its type"
        for kind in sorted(before.keys() & after.keys()):
            (name, was), (new_name, now) = before[kind], after[kind]
            if name and name != new_name:
                yield f"the schema {name} has another name"
            if not name or (name, new_name, sent) not in self.seen:
                self.seen.add((name, new_name, sent))
                yield from self.values(name or where, was, now, sent)
                yield from self.parts(name or where, was, now, sent)

    def values(self, where, old, new, sent):
        before, after = (s.get("enum", [s["const"]] if "const" in s else None) for s in (old, new))
        if after and not before and sent:
            yield f"{where} takes only some values"
        if after and before:
            yield from (f"{where} lost the value {one}" for one in before if one not in after)
        if sent:
            tighter = [key for key in _MOST if new.get(key, inf) < old.get(key, inf)]
            tighter += [key for key in _LEAST if new.get(key, -inf) > old.get(key, -inf)]
            tighter += [key for key in _EXACT if key in new and new[key] != old.get(key)]
            yield from (f"{where} has a tighter {key}" for key in tighter)
        elif "format" in old and old["format"] != new.get("format"):
            yield f"{where} changed its format"

    def parts(self, where, old, new, sent):
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.schema(f"{where}.{name}", field, new["properties"][name], sent)
            else:
                yield f"{where}.{name} is gone"
        before, after = set(old.get("required", ())), set(new.get("required", ()))
        if sent:
            yield from (f"{where}.{name} is newly required" for name in sorted(after - before))
        else:
            kept = (before - after) & new.get("properties", {}).keys()
            yield from (f"{where}.{name} may be missing" for name in sorted(kept))
        for key in ("items", "additionalProperties"):
            was, now = (side.get(key, True) for side in (old, new))
            if now is False and was is not False:
                yield f"{where} has no further keys"
            elif was is not False and (was, now) != (True, True):
                was, now = ({} if side is True else side for side in (was, now))
                yield from self.schema(f"{where}[]", was, now, sent)


def _by_type(document, schema, name=None):
    """Each type that it allows, with its name and its schema. What is not understood is refused."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from _by_type(document, document["components"]["schemas"][name], name)
    elif "anyOf" in schema:
        found = [each for one in schema["anyOf"] for each in _by_type(document, one)]
        assert len(dict(found)) == len(found), f"Two of one type cannot be compared: {schema}"
        yield from found
    else:
        assert schema.keys() <= _KNOWN, f"{schema.keys() - _KNOWN} cannot be compared."
        yield schema.get("type", "any"), (name, schema)


if __name__ == "__main__":
    text = json.dumps(create_app(None).openapi(), indent=1, ensure_ascii=False) + "\n"
    for file in (PUBLISHED, RELEASED) if sys.argv[1:] == ["--release"] else (PUBLISHED,):
        file.write_text(text, encoding="utf-8")
