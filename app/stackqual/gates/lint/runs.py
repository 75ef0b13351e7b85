"""Lists the errors of a failed lint run, and finds out whether the list is whole."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from stackqual.domain.commands import Command
from stackqual.domain.observations import Status
from stackqual.gates.bench import Bench
from stackqual.gates.files import ends, regular_size
from stackqual.gates.lint.errors import Files
from stackqual.gates.lint.output import Diagnostic, Reader
from stackqual.gates.lint.tools import Linter
from stackqual.gates.runs import Run

MOST_ERRORS, _MOST_BYTES, _MOST_ROUNDS = 5000, 16 << 20, 25
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x1b\]8;[^\x1b\x07]*(?:\x1b\\|\x07)")


def errors_of(
    first: Run, command: Command, fail_on: str | None, bench: Bench, files: Files
) -> dict[str, Any]:
    """An observation's detail: the ``errors``, and why there may be more, as ``doubt``.

    A linter may stop at its first error, and a script at its first step that fails. So unless the
    tool is known to list everything, it is run again without the lines that it named, until it
    passes.
    """
    linter = Linter.of(command)
    run = first if linter.detailed == command else bench.run(linter.detailed)
    tree = bench.mounts.inside(bench.trees["tree"])
    reader = Reader(tree, files.tracked, bench.changed, files.lines, linter.is_exhaustive)
    printed = _printed(run)
    seen = reader.diagnostics(printed)
    found, doubt = _decisive(seen), None
    if run.status(fail_on, None)[0] is not Status.FAILED or run.ending.exceeded:
        doubt = "it did not run to its end"
    elif len(found) > MOST_ERRORS or (regular_size(run.log) or 0) > _MOST_BYTES:
        doubt = "it reports too many errors to compare"
    elif not linter.listed_all(run.ending.exit, printed, len(found)):
        # The further runs stay out of the log, where their line numbers would mislead.
        quiet = replace(bench, runs=list(bench.runs))
        found, doubt = _uncover(found, linter.detailed, fail_on, quiet, reader)
    shown = set(seen)
    errors = [files.error(one, hidden=one not in shown) for one in found[:MOST_ERRORS]]
    return {"errors": [list(error) for error in errors], "doubt": doubt}


def _printed(run: Run) -> str:
    return _COLOUR.sub("", ends(run.log, _MOST_BYTES).decode(errors="surrogateescape"))


def _decisive(found: list[Diagnostic]) -> list[Diagnostic]:
    """Warnings count only where there is nothing else to fail for."""
    return [one for one in found if not one.advisory] or found


def _uncover(
    latest: list[Diagnostic], command: Command, fail_on: str | None, bench: Bench, reader: Reader
) -> tuple[list[Diagnostic], str | None]:
    found, gone = list(latest), defaultdict[str, set[int]](set)
    deadline = time.monotonic() + bench.limits.timeout
    for _ in range(_MOST_ROUNDS):
        named = [one for one in latest if 0 < one.line <= len(reader.lines_of(one.path))]
        if not (named := [one for one in named if one.line not in gone[one.path]]):
            if any(gone.values()):
                break
            return found, "it names no line of a file"
        for one in named:
            gone[one.path].add(one.line)
        kept = {
            path: [n for n in range(1, len(reader.lines_of(path)) + 1) if n not in numbers]
            for path, numbers in gone.items()
        }
        with _only(kept, bench.trees["tree"]):
            run = bench.run(command)
        if (status := run.status(fail_on, None)[0]) is Status.OK:
            return found, None
        latest = _decisive(_renumbered(_printed(run), reader, kept))
        found += latest
        if status is not Status.FAILED or len(found) > MOST_ERRORS or time.monotonic() > deadline:
            break
    return found, "it still fails without the lines that it names"


def _renumbered(printed: str, reader: Reader, kept: dict[str, list[int]]) -> list[Diagnostic]:
    """The errors of a run on shortened files, by their lines in the whole ones."""
    shortened = {path: [reader.lines_of(path)[n - 1] for n in kept[path]] for path in kept}
    later = replace(reader, lines_of=lambda path: shortened.get(path, reader.lines_of(path)))
    return [
        one._replace(line=numbers[one.line - 1])
        if 0 < one.line <= len(numbers := kept.get(one.path, []))
        else one
        for one in later.diagnostics(printed)
    ]


@contextmanager
def _only(kept: dict[str, list[int]], tree: str) -> Iterator[None]:
    """Cut each file down to these lines for a while."""
    whole: dict[Path, tuple[bytes, int]] = {}
    try:
        for name, numbers in kept.items():
            if _is_own(path := Path(tree).resolve() / name):
                content, mode = whole[path] = path.read_bytes(), path.stat().st_mode
                lines = content.split(b"\n")
                _write(path, b"\n".join(_picked(lines, numbers)), mode)
        yield
    finally:
        for path, (content, mode) in whole.items():
            if _is_own(path):
                _write(path, content, mode)


def _picked(lines: Sequence[bytes], numbers: Sequence[int]) -> Iterator[bytes]:
    return (lines[number - 1] for number in numbers if number <= len(lines))


def _is_own(path: Path) -> bool:
    """The command may have left a link that leads out of the tree."""
    writable = os.access(path.parent, os.W_OK) and os.access(path, os.R_OK)
    return writable and regular_size(path) is not None and path.resolve() == path


def _write(path: Path, content: bytes, mode: int) -> None:
    """As a new file, since the old one may have other names."""
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode & 0o777)
