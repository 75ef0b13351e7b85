"""Lays a stack's graph out in lanes, one pull to a row, so that it lines up with the grid."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from stackqual.services.views.stacks import Edge

ROW = 56
"""As in stacks.css, at 16 to the rem."""
_LANE, _WIDEST, _MARGIN, _BEND, _CLEAR = 24, 144, 20, 12, 16
_ARRIVES = {"declared": 0, "probe": -5, "carried": 5}
"""How far below a pull's middle, so that one look does not hide another. The first is drawn
where two edges join the same pulls."""


@dataclass(frozen=True)
class Line:
    edge: Edge
    path: str
    backward: bool
    """It leads up the page, which only an edge of a cycle does."""


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    nodes: list[tuple[int, int]]
    lines: list[Line]


@dataclass(frozen=True)
class _Trunk:
    """Edges of one look from one row share a lane, and leave it where each ends."""

    top: int
    kind: str
    backward: bool


def draw(order: Sequence[str], edges: Sequence[Edge]) -> Drawing:
    rows = {name: number for number, name in enumerate(order)}
    ends = defaultdict[_Trunk, dict[int, Edge]](dict)
    for edge in _without_implied(rows, edges):
        start, end = rows[edge.needs], rows[edge.pull]
        ends[_Trunk(min(start, end), edge.kind, start > end)][max(start, end)] = edge
    nodes, lanes = _lanes(len(order), {trunk: max(to) for trunk, to in ends.items()})

    most = max([*nodes, *lanes.values()], default=0)
    step = min(_LANE, _WIDEST / max(most, 1))
    points = [
        (_MARGIN + round(lane * step), row * ROW + ROW // 2) for row, lane in enumerate(nodes)
    ]
    lines = [
        Line(
            edge,
            _path(points[trunk.top], _MARGIN + round(lanes[trunk] * step), points[row], edge.kind),
            trunk.backward,
        )
        for trunk, to in ends.items()
        for row, edge in to.items()
    ]
    return Drawing(round(most * step) + _MARGIN + _CLEAR, len(order) * ROW, points, lines)


def _without_implied(rows: dict[str, int], edges: Sequence[Edge]) -> list[Edge]:
    """A pull may declare every pull below it, which would take a lane for each."""
    declared, anyhow = defaultdict[str, int](int), defaultdict[str, int](int)
    kept = [edge for edge in edges if rows[edge.needs] > rows[edge.pull]]
    forward = [edge for edge in edges if rows[edge.needs] < rows[edge.pull]]
    forward.sort(key=lambda edge: list(_ARRIVES).index(edge.kind))
    # The nearest first, so that all that a longer edge could go through is already known.
    for edge in sorted(forward, key=lambda edge: (rows[edge.pull], -rows[edge.needs])):
        bit, is_declared = 1 << rows[edge.needs], edge.kind == "declared"
        if not (declared if is_declared else anyhow)[edge.pull] & bit or edge.kind == "probe":
            kept.append(edge)
        anyhow[edge.pull] |= anyhow[edge.needs] | bit
        if is_declared:
            declared[edge.pull] |= declared[edge.needs] | bit
    return kept


def _lanes(rows: int, last: dict[_Trunk, int]) -> tuple[list[int], dict[_Trunk, int]]:
    """No line runs through a pull that it does not end at."""
    nodes, lanes, busy = list[int](), dict[_Trunk, int](), dict[int, int]()
    starting = defaultdict[int, list[_Trunk]](list)
    for trunk in sorted(last, key=lambda trunk: (trunk.backward, trunk.kind != "declared")):
        starting[trunk.top].append(trunk)
    for row in range(rows):
        ending = [lane for lane, until in busy.items() if until == row]
        busy = {lane: until for lane, until in busy.items() if until > row}
        nodes.append(min(ending) if ending else next(n for n in count() if n not in busy))
        for trunk in starting[row]:
            lanes[trunk] = next(n for n in (nodes[-1], *range(len(busy) + 1)) if n not in busy)
            busy[lanes[trunk]] = last[trunk]
    return nodes, lanes


def _path(top: tuple[int, int], lane: int, bottom: tuple[int, int], kind: str) -> str:
    (x1, y1), (x2, y2) = top, bottom
    # It leaves below its pull and arrives beside the other, so the two never share a stretch.
    path = f"M{x1} {y1}"
    if lane != x1:
        path += f"C{x1} {y1 + 2 * _BEND} {lane} {y1 + _BEND} {lane} {y1 + ROW // 2 + _BEND // 2}"
    if lane == x2:
        return f"{path}V{y2}"
    y2 += _ARRIVES[kind]
    turn = lane + max(-_BEND, min(_BEND, x2 - lane))
    return f"{path}V{y2 - _BEND}Q{lane} {y2} {turn} {y2}H{x2}"
