"""Which file of a tree holds each test.

A wrong answer would excuse a test that vanished, so a doubtful one is not given.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from stackqual.gates.checks.cases import Case, Results, function_of
from stackqual.gates.files import regular_size

_TEST_MODULE = re.compile(r"(?:^|/)test_\w*\.py$|_test\.py$", re.ASCII)
_TEST_FUNCTION = re.compile(r"^[ \t]*(?:async )?def (test\w*)", re.MULTILINE)
_MAX_MODULE = 16 << 20


def tree_files(tree: Path) -> list[str]:
    """Links to folders are not followed: they may lead out of the tree."""
    start = len(str(tree)) + 1
    return [f"{folder}/{name}"[start:] for folder, _, names in os.walk(tree) for name in names]


def dormant(results: Results, paths: Iterable[str], tree: Path) -> set[str]:
    """Python's test functions that were deselected or not collected, which no report tells."""
    reported = {file for file in results.files.values() if file.endswith(".py")}
    defined = {
        f"{path}::{function}"
        for path in reported.union(filter(_TEST_MODULE.search, paths))
        if 0 < (regular_size(tree / path) or 0) <= _MAX_MODULE
        for function in _TEST_FUNCTION.findall((tree / path).read_text("utf-8-sig", "replace"))
    }
    return defined - {function_of(name, file) for name, file in results.files.items()}


def files_of(cases: Sequence[Case], paths: Iterable[str], tree: str) -> list[str | None]:
    """Reports give paths from a suite's root, which is the folder that holds most of them."""
    endings: dict[str, list[str]] = defaultdict(list)
    keys = {(case.suite, case.hints) for case in cases}
    hinted = {hint: posixpath.normpath(hint) for _, hints in keys for hint in hints}
    wanted = set(hinted.values())
    for path in paths:
        parts = path.split("/")
        for ending in (f"{tree}/{path}", *("/".join(parts[n:]) for n in range(len(parts)))):
            if ending in wanted:
                endings[ending].append(path)

    def places(hints: tuple[str, ...]) -> dict[str, str]:
        """The files that fit, by the root that each implies."""
        for ending in map(hinted.__getitem__, hints):
            if ending in endings:
                return {path[: -len(ending)]: path for path in endings[ending]}
        return {}

    found = {key: places(key[1]) for key in keys}
    votes = Counter((suite, root) for (suite, _), roots in found.items() for root in roots)
    most: dict[str, int] = defaultdict(int)
    for (suite, _), number in votes.items():
        most[suite] = max(most[suite], number)

    def choose(suite: str, roots: dict[str, str]) -> str | None:
        best = [path for root, path in roots.items() if votes[suite, root] == most[suite]]
        return best[0] if len(best) == 1 else None

    chosen = {key: choose(key[0], roots) for key, roots in found.items()}
    return [chosen[case.suite, case.hints] for case in cases]
