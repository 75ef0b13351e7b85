"""Items as CSV that a spreadsheet takes for text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from stackqual.domain.reports import ItemReport
from stackqual.domain.sources import shown
from stackqual.domain.wording import cell_name
from stackqual.services.views.gates import GateStanding, telling_run
from stackqual.store.items import signature_of

_OF_A_SIDE = ("status", "attempts", "seconds", "peak_memory", "message")
_COLUMNS = (
    *("path", "cell", "transition", "signature", "message", "expected", "waived"),
    *(f"{side}_{name}" for side in ("baseline", "candidate") for name in _OF_A_SIDE),
)
# Some spreadsheets trim a value first, and some take the full-width signs too.
_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def as_csv(report: GateStanding, batches: Iterable[list[ItemReport]]) -> Iterator[str]:
    yield _written([_COLUMNS])
    for batch in batches:
        yield _written(_row(report, item) for item in batch)


def _row(report: GateStanding, item: ItemReport) -> list[object]:
    waiver = report.waiver_of(item)
    texts = [item.path, cell_name(item.cell), item.transition, signature_of(item), item.message]
    row: list[object] = [
        *map(_text, [*texts, item.expected or "", waiver.reason if waiver else ""])
    ]
    for runs in (item.baseline, item.candidate):
        if run := telling_run(runs):
            row += [run.status, len(runs), run.seconds, run.peak_memory, _text(run.message)]
        else:
            row += ["", 0, "", "", ""]
    return row


def _text(value: str) -> str:
    """Newlines and other controls are spelt out, so that each item is one line."""
    text = shown(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _written(rows: Iterable[Iterable[object]]) -> str:
    """Text is always quoted, or a spreadsheet that splits at semicolons would find new cells."""
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return out.getvalue()
