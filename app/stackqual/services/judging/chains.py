"""Where each layer beneath a qualification stands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stackqual.domain.document import Standing
from stackqual.domain.reports import State, Verdict
from stackqual.store.tables import PullRow, QualificationRow

PATIENCE = 5
"""After this many failures to resolve a pull, its document says so. The tries go on."""

OPEN = Standing(State.QUEUED)
UNJUDGED = Standing(State.FINISHED, Verdict.INCONCLUSIVE)


class LayerRow(NamedTuple):
    """A pull and one of its qualifications. If it has none, ``id`` and what follows are null."""

    key: str
    is_stale: bool
    tries: int
    id: int
    head: str
    state: str
    verdict: str | None
    base_tree: str


def layer_columns(pull: type[PullRow], judged: type[QualificationRow]) -> tuple[Any, ...]:
    of_pull = pull.key, (pull.stale > 0) & (pull.state == "open"), pull.tries
    base_tree = judged.trees[0].as_string()
    return *of_pull, judged.id, judged.head, judged.state, judged.verdict, base_tree


def standings(
    rows: Sequence[LayerRow],
    heads: Mapping[str, str | None],
    base_tree: str | None,
    *,
    is_live: bool,
    is_void: Callable[[LayerRow], bool] = lambda row: False,
) -> dict[str, Standing]:
    """Of each pull in ``heads``, by its newest qualification at that head.

    ``base_tree`` is None for another repository. ``is_live``: the layer on top is not superseded.
    """
    rows = sorted((row for row in rows if row.key in heads), key=lambda row: row.id or 0)
    newest = {row.key: row for row in rows if row.id and heads[row.key] in (row.head, None)}
    layers = dict.fromkeys(heads, UNJUDGED)
    for key, row in newest.items():
        if not is_void(row):
            verdict = Verdict(row.verdict) if row.verdict else None
            same_base = base_tree in (None, row.base_tree)
            layers[key] = Standing(State(row.state), verdict, same_base, row.id)
    for row in rows:
        if is_live and row.is_stale:
            layers[row.key] = OPEN if row.tries < PATIENCE else UNJUDGED
    return layers
