"""The errors of a gate's wrong outputs, taken together."""

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest
from math import inf
from typing import Any

from stackqual.domain.reports import ItemReport
from stackqual.domain.wording import cell_name

_WORST = 8


def errors_of(items: Iterable[ItemReport]) -> dict[str, Any]:
    """For the gate's ``detail``. Each item counts once, by its last wrong run on the candidate."""
    wrong: list[tuple[ItemReport, dict[str, Any]]] = []
    histogram, cells = Counter[str](), dict[str, dict[str, int]]()
    for item in items:
        found = [run.detail["difference"] for run in item.candidate if "difference" in run.detail]
        if found and (difference := found[-1])["worst"]:
            wrong.append((item, difference))
            histogram.update(difference["histogram"])
            cell = cells.setdefault(cell_name(item.cell), {"ulp": 0, "non_finite": 0})
            cell["ulp"] = max(cell["ulp"], difference["max_mismatch_ulp"])
            cell["non_finite"] += difference["non_finite"]
    if not wrong:
        return {}
    worst = nlargest(_WORST, wrong, lambda w: (bool(w[1]["non_finite"]), w[1]["max_mismatch_ulp"]))
    errors = {
        "outputs": len(wrong),
        "mismatches": sum(difference["mismatches"] for _, difference in wrong),
        "histogram": {bucket: histogram[bucket] for bucket in sorted(histogram, key=_least)},
        "cells": cells,
        "worst": [
            {"path": item.path, "cell": item.cell, "element": difference["worst"][0]}
            for item, difference in worst
        ],
    }
    return {"errors": errors}


def _least(bucket: str) -> float:
    least = bucket.partition("-")[0].removesuffix("+")
    return int(least) if least.isdecimal() else inf
