"""Shows qualifications as they run: bars on a terminal, and otherwise a line per finished gate."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from stackqual.cli.labels import badge, short_name
from stackqual.cli.terminal import console, plain
from stackqual.domain.document import Qualification
from stackqual.domain.reports import Outcome
from stackqual.services.judging.progress import Progress

_QUIET = (Outcome.NOT_APPLICABLE, Outcome.NOT_RUN)


def follow(look: Callable[[], list[Progress]], advanced: threading.Event) -> list[Qualification]:
    """Return the documents once all have settled."""
    errors, told = console(stderr=True), set[str]()
    costs = deque([0.0], maxlen=2)  # The first look is slow only because it compiles its queries.
    with Live(console=errors, transient=True, auto_refresh=False) as live:
        while True:
            advanced.clear()
            began = time.thread_time()
            layers = look()
            costs.append(time.thread_time() - began)
            if errors.is_terminal:
                live.update(_bars(layers), refresh=True)
            else:
                for line in _finished_gates(layers):
                    if line not in told:
                        told.add(line)
                        errors.print(plain(line), soft_wrap=True)
            if all(layer.document.state.settled for layer in layers):
                return [layer.document for layer in layers]
            # Judgements come in bursts, and looking at many pulls must not slow the work.
            time.sleep(min(1, max(0.03, 10 * min(costs))))
            advanced.wait(0.5 if errors.is_terminal else 1)


def _finished_gates(layers: list[Progress]) -> Iterator[str]:
    for layer in layers:
        for gate in layer.document.gates:
            if not gate.outcome.pending and gate.outcome not in _QUIET:
                yield f"{short_name(layer.document.pull)} {gate.name}: {gate.outcome}"


def _bars(layers: list[Progress]) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(4):
        table.add_column(no_wrap=True, overflow="ellipsis")
    for layer in layers:
        document, name = layer.document, plain(short_name(layer.document.pull), "bold")
        if document.state.settled:
            table.add_row(name, badge(document.verdict or document.state))
            continue
        runs = {gate.name: gate.runs for gate in document.gates}
        for purpose, left in layer.remaining.items() or [("waiting", 0)]:
            total = runs.get(purpose)
            done = max(0, total - left) if total else 0
            count = f"{done:,}/{total:,}" if total else ""
            table.add_row(name, plain(purpose), ProgressBar(total, done, width=28), count)
            name = plain("")
    return table
