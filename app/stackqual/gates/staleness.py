"""Which files an updater found stale, and whether the baseline's were stale in the same way."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from stackqual.domain.observations import Observation, Status
from stackqual.domain.reports import ItemReport
from stackqual.domain.sources import Drift, shown
from stackqual.domain.transitions import WORSE, Runs, Transition, transition

MOST_FILES = 2000
_MOST_EDITS, _DIFF_LINES, _ALL_DIFF_LINES, _WIDTH = 50, 40, 4000, 200
_EDIT = re.compile(rb"(?:^[-+\\].*\n)+|^(?:mode|binary) .*", re.MULTILINE)
_CHANGED_LINE = re.compile(rb"^[-+].*", re.MULTILINE)


def describe(drifts: Iterable[Drift], tree: str) -> dict[str, Any]:
    """An observation's detail. ``digest`` names all the staleness, listed or not."""
    stale: dict[str, Any] = {}
    everything, total, room = hashlib.sha256(), 0, _ALL_DIFF_LINES
    for total, drift in enumerate(drifts, 1):  # noqa: B007
        diff = drift.diff.replace(os.fsencode(tree), b"{tree}")
        edits = _edits(diff)
        everything.update(repr((drift.path, edits)).encode())
        if len(stale) < MOST_FILES:
            *lines, rest = diff.split(b"\n", max(1, min(room, _DIFF_LINES)))
            room -= len(lines)
            stale[shown(drift.path)] = {
                "message": _message(drift, diff),
                "edits": edits,
                "diff": [shown(line[:_WIDTH]) for line in lines],
                "more_lines": rest.count(b"\n"),
            }
    return {"stale": stale, "total": total, "digest": everything.hexdigest()}


def _edits(diff: bytes) -> dict[str, int]:
    """Each run of changed lines, whatever its place: an edit nearby leaves it the same."""
    edits = _EDIT.findall(diff)
    if len(edits) > _MOST_EDITS:
        edits = [b"\0".join(edits)]
    return dict(Counter(hashlib.sha256(edit).hexdigest()[:20] for edit in edits))


def _message(drift: Drift, diff: bytes) -> str:
    if drift.how != "changed":
        return "is generated but not committed" if drift.how == "added" else "is to be removed"
    changed = (found[0] for found in _CHANGED_LINE.finditer(diff))
    first = list(islice(changed, 200)) or diff.splitlines()
    one_of_each = {line[:1]: line for line in reversed(first)}
    lines = [shown(line[:100]) for _, line in sorted(one_of_each.items(), reverse=True)]
    return f"is stale: {'  '.join(lines)}"


def stale_items(baseline: Runs, candidate: Runs, deleted: Collection[str]) -> Iterator[ItemReport]:
    """Every file that is stale in some run. Only the reports' runs are about one file."""
    moved = {
        tuple(sorted(file["edits"])): path
        for run in baseline
        for path, file in run.detail["stale"].items()
        if path in deleted
    }
    was_stale = {path for run in baseline for path in run.detail["stale"]}
    files = {path: file for run in candidate for path, file in run.detail["stale"].items()}
    for path, file in files.items():
        old_path = path
        if path not in was_stale and (edits := tuple(sorted(file["edits"]))) in moved:
            old_path = moved.pop(edits)
        before, after = _about(old_path, baseline), _about(path, candidate)
        yield ItemReport(
            path=path,
            transition=_transition(before, after),
            message=file["message"],
            baseline=tuple(replace(run, defects={}) for run in before),
            candidate=tuple(replace(run, defects={}) for run in after),
        )


def _about(path: str, runs: Runs) -> list[Observation]:
    return [
        Observation(
            Status.WRONG,
            file["message"],
            log=run.log,
            defects={edit: (times,) for edit, times in file["edits"].items()},
        )
        if (file := run.detail["stale"].get(path))
        else Observation(Status.OK, log=run.log)
        for run in runs
    ]


def _transition(before: Sequence[Observation], after: Sequence[Observation]) -> Transition:
    found = transition(before, after)
    # An updater that writes the time makes the baseline differ from itself just as much.
    unsteady = any(run.defects != before[0].defects for run in before)
    failing = found in WORSE
    return Transition.FLAKY if failing and unsteady else found
