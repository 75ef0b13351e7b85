"""The files that a gate's ``reports`` name, in the tree and behind its links."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stackqual.domain.globs import path_matcher
from stackqual.gates.bench import Bench
from stackqual.gates.checks.case_files import tree_files
from stackqual.gates.checks.cases import MAX_BYTES
from stackqual.gates.suites.reading import ask

_BATCH = 200
_COPY = 'to=$1 n=$2; shift 2; for f; do n=$((n + 1)); head -c "$0" "./$f" >"$to/$n-${f##*/}"; done'


class ReportFiles:
    """A link may lead anywhere, so the worker never follows one.

    A command in the gate's sandbox copies what lies behind it, and sees only what the suite saw.
    """

    def __init__(self, patterns: tuple[str, ...], paths: Sequence[str], bench: Bench) -> None:
        self._patterns, self._bench = patterns, bench
        self._is_report, self._tree = path_matcher(patterns), Path(bench.trees["tree"])
        self.gaps: list[str] = []
        self.unwritten: list[str] = []
        """The patterns that name one file, which the run did not write."""
        # Whatever was committed or built is stale. Its absence also makes Gradle run the tests.
        for path in filter(self._is_report, paths):
            (self._tree / path).unlink()
        self._old = self._linked(self._links()[0])

    def written(self) -> list[Path]:
        followed, passed_over = self._links()
        names = sorted(set(filter(self._is_report, tree_files(self._tree))).difference(followed))
        linked = self._linked(followed)
        stale = [path for path, stamp in linked.items() if self._old.get(path) == stamp]
        if stale:
            self.gaps.append(
                f"{stale[0]} lies behind a link and is older than the run; have the command "
                "write every report anew, as Bazel does with --nocache_test_results"
            )
        elif passed_over and not names and not linked:
            self.gaps.append(
                f"wrote no report, and ** does not follow a link such as {passed_over[0]}; "
                "name the link in `reports`"
            )
        matched = {*names, *linked}
        self.unwritten = [
            pattern
            for pattern in self._patterns
            if matched and not any(map(path_matcher((pattern,)), matched)) and "*" not in pattern
        ]
        # A link may lead to a report that is found by its own path too.
        seen = {str((self._tree / name).lstat().st_ino) for name in names}
        fresh = {stamp: path for path, stamp in linked.items() if path not in stale}
        unique = [path for stamp, path in fresh.items() if stamp.split()[0] not in seen]
        return [*(self._tree / name for name in names), *self._copied(unique)]

    def _links(self) -> tuple[list[str], list[str]]:
        """Those that a pattern names, and the others that lead to folders or nowhere."""
        followed, others = list[str](), list[str]()
        start = len(str(self._tree)) + 1
        for folder, folders, files in os.walk(self._tree):
            for name in (*folders, *files):
                if os.path.islink(whole := f"{folder}/{name}"):
                    path = whole[start:]
                    is_named = self._is_report(path) or any(_names(p, path) for p in self._patterns)
                    (followed if is_named else others).append(path)
        return sorted(followed), sorted(others, key=lambda path: ("test" not in path, path))

    def _linked(self, links: Sequence[str]) -> dict[str, str]:
        """The reports behind them, each with its inode, size and time."""
        found = {}
        for at in range(0, len(links), _BATCH):
            starts = [f"./{link}" for link in links[at : at + _BATCH]]
            listing = self._ask(["find", "-L", *starts, "-type", "f", "-printf", r"%i %s %T@ %p\n"])
            for stamp, _, path in (line.partition(" ./") for line in listing.split("\n")):
                if path and self._is_report(path):
                    found[path] = stamp
        return dict(sorted(found.items()))

    def _copied(self, paths: Sequence[str]) -> list[Path]:
        folder = self._bench.place("linked", "report").parent
        inside = self._bench.mounts.inside(folder)
        for at in range(0, len(paths), _BATCH):
            batch = paths[at : at + _BATCH]
            self._ask(["sh", "-c", _COPY, str(MAX_BYTES + 1), inside, str(at), *batch])
        # The command could have put a link in the folder's place.
        folder = self._bench.place("linked", "report").parent
        return [folder / f"{n}-{os.path.basename(path)}" for n, path in enumerate(paths, 1)]

    def _ask(self, argv: Sequence[str]) -> str:
        return ask(self._bench, argv, self._bench.mounts.inside(self._tree))


def _names(pattern: str, link: str) -> bool:
    """As in a shell, ``**`` alone does not go through a link."""
    wanted, parts = pattern.removeprefix("./").split("/"), link.split("/")
    if "**" in wanted[: len(parts)]:
        return parts[-1] in wanted[wanted.index("**") :]
    return len(wanted) > len(parts) and all(map(fnmatchcase, parts, wanted))
