"""The files that differ between two trees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from stackqual.domain.stack import Change
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

_STATUS: Mapping[bytes, Literal["added", "deleted"]] = {b"A": "added", b"D": "deleted"}
_SUBMODULE = b"160000"


@dataclass(frozen=True)
class Difference:
    changes: tuple[Change, ...]
    submodules: tuple[str, ...]
    """The changed paths that are a submodule in the new tree."""

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)


def raw_changes(mirror: Mirror, old: str, new: str) -> Iterator[tuple[list[bytes], bytes]]:
    """Each path, after git's fields: the old and new mode, the old and new id, and the status."""
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = git(mirror.path, "diff-tree", *options, old, new).split(b"\0")[:-1]
    for row, path in zip(fields[::2], fields[1::2], strict=True):
        yield row.removeprefix(b":").split(), path


def difference(mirror: Mirror, old: str, new: str) -> Difference:
    changes, submodules = [], []
    for (_, new_mode, _, _, status), raw in raw_changes(mirror, old, new):
        path = readable(raw)
        changes.append(Change(path=path, status=_STATUS.get(status, "modified")))
        if new_mode == _SUBMODULE:
            submodules.append(path)
    return Difference(tuple(changes), tuple(submodules))
