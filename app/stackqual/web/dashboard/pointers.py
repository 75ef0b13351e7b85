"""Where a reason leads: straight to the line, the item or the finding that it is about."""

import re
from collections.abc import Iterator, Mapping, Sequence

from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import WHOLE_RUN, ItemReport
from stackqual.domain.wording import cell_name
from stackqual.services.views.layers import Layer
from stackqual.web.dashboard import links

# As compilers and linters name a line, or a Python traceback.
_PLACE = re.compile(r'(?<![\w./+@-])([\w./+@-]+)(?::|", line )([1-9][0-9]{0,6})\b')
_MOST, _READ = 3, 4000
_ABOUT = {
    Code.GATE_FAILED: ("regressed", "worsened"),
    Code.FLAKY: ("flaky",),
    Code.INCOMPLETE: ("unknown",),
    Code.BASELINE_BROKEN: ("unknown",),
}


def pointers(
    layer: Layer,
    reason: Reason,
    first_items: Mapping[str, Sequence[ItemReport]],
) -> list[tuple[str, str]]:
    """Each is a label and an address."""
    found, gate = layer.document, reason.gate or ""
    if reason.finding:
        on = reason.pulls[0] if reason.pulls else found.pull
        return [(f"Finding {reason.finding}", links.finding(on, reason.finding))]
    about = _ABOUT.get(reason.code, ())
    items = [i for i in first_items.get(gate, ()) if i.transition in about and not i.waived]
    is_source = any(report.name == gate and report.kind == "source" for report in found.gates)
    places: list[tuple[str, ...]] = [item.path.rpartition(":")[::2] for item in items if is_source]
    places = [place for place in places if place[0] in reason.files]
    for text in (reason.message, *(item.message for item in items if not is_source)):
        places += _PLACE.findall(text[:_READ])
    leads = list(dict.fromkeys(_lines(layer, places)))[:_MOST]
    if found.id and not is_source:
        leads += [
            (
                f"{item.path} {cell_name(item.cell)}".strip(),
                links.item(found.id, gate, item.path, item.cell),
            )
            for item in items[:_MOST]
            if item.path != WHOLE_RUN
        ]
    return leads


def _lines(layer: Layer, places: Sequence[tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    """Only a file of the own change has a place in the diff."""
    found = layer.document
    if "diff" not in links.tabs(layer):
        return
    changed = {change.path for change in found.changes if change.status != "deleted"}
    for named, line in places:
        parts = named.split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        if path := next((tail for tail in tails if tail in changed), None):
            yield f"{path}:{line}", links.line(layer, path, int(line))
