"""Where a reason leads: straight to the line, the item or the finding that it is about."""

from collections.abc import Mapping, Sequence

from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import WHOLE_RUN, ItemReport
from stackqual.domain.wording import cell_name
from stackqual.gates.registry import KINDS
from stackqual.services.views.layers import Layer
from stackqual.services.views.places import Places
from stackqual.web.dashboard import links

_MOST, _READ = 3, 4000
_ABOUT = {
    Code.GATE_FAILED: ("regressed", "worsened"),
    Code.FLAKY: ("flaky",),
    Code.INCOMPLETE: ("unknown",),
    Code.BASELINE_BROKEN: ("unknown",),
}


def pointers(
    layer: Layer, reason: Reason, first_items: Mapping[str, Sequence[ItemReport]]
) -> list[tuple[str, str]]:
    """Each is a label and an address."""
    found, gate, places = layer.document, reason.gate or "", Places.of(layer)
    if reason.finding:
        on = reason.pulls[0] if reason.pulls else found.pull
        return [(f"Finding {reason.finding}", links.finding(on, reason.finding))]
    about = _ABOUT.get(reason.code, ())
    items = [i for i in first_items.get(gate, ()) if i.transition in about and not i.waived]
    named = [place for _, place in places.split(reason.message[:_READ])]
    if any(g.name == gate and KINDS[g.kind].about.items_are_lines for g in found.gates):
        # It may give several reasons, each about its own files.
        lines = (places.named(item.path) for item in items)
        named, items = [*named, *(at for at in lines if at and at.path in reason.files)], []
    named += [place for item in items for _, place in places.split(item.message[:_READ])]
    leads = [
        (f"{place.path}:{place.line}", links.line(layer, place.path, place.line))
        for place in dict.fromkeys(named)
        if place and place.line
    ]
    return leads[:_MOST] + [
        (f"{i.path} {cell_name(i.cell)}".strip(), links.item(found.id, gate, i.path, i.cell))
        for i in items[:_MOST]
        if found.id and i.path not in (WHOLE_RUN, gate)
    ]
