"""Loaded by schemathesis. It puts real values into most requests, so that they get past the 404."""

import json
import os
import random
from contextlib import suppress

import schemathesis

KNOWN = json.loads(os.environ["FUZZING_KNOWN"])
_chance = random.Random(1)


def _make_real(values, real, share):
    for name in sorted(values.keys() & real.keys()):
        if _chance.random() < share:
            values[name] = _chance.choice(real[name])


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = case.operation.definition.raw["operationId"]
    real = KNOWN["values"] | KNOWN["by_operation"].get(operation, {})
    _make_real(case.path_parameters or {}, real, 0.97)
    _make_real(case.query or {}, real, 0.8)
    if isinstance(case.body, dict):
        _make_real(case.body, real | {"name": ["new", "acme/new"]}, 0.9)
        if "url" in case.body:  # The service fetches it, so it is never a generated one.
            case.body["url"] = _chance.choice(KNOWN["urls"])
    if "wait" in (case.query or {}):
        with suppress(TypeError, ValueError, OverflowError):
            given = case.query["wait"]
            if 0 < float(given[-1] if isinstance(given, list) and given else given) <= 300:
                case.query["wait"] = 0.01
    is_lab = _chance.random() < (0.9 if operation.startswith("attest") else 0.03)
    case.headers["Authorization"] = KNOWN["lab" if is_lab else "admin"]
