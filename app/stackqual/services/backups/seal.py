"""What makes a folder a whole backup: the checksums of its files, and a last file with theirs."""

import re
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record
from stackqual.store import database
from stackqual.store.blobs import digest_of
from stackqual.store.disk import flush, flush_tree

DATABASE, MIRRORS, BLOBS = "database", "mirrors", "blobs"
_SEAL, _SUMS = "backup.json", "SHA256SUMS"
_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


class Contents(Record):
    made_at: datetime
    version: str
    schema_revision: str
    rows: int
    mirrors: tuple[str, ...]
    blobs: int


class _Seal(Record):
    contents: Contents
    checksums: str


def seal(folder: Path, contents: Contents, blobs: list[Path]) -> None:
    """A blob's name is its checksum."""
    others = (p for part in (DATABASE, MIRRORS) for p in (folder / part).rglob("*") if p.is_file())
    sums = {path: digest_of(path) for path in others} | {path: path.name for path in blobs}
    lines = (f"{sums[path]}  {path.relative_to(folder)}\n" for path in sorted(sums))
    (folder / _SUMS).write_text("".join(lines))
    sealed = _Seal(contents=contents, checksums=digest_of(folder / _SUMS))
    flush_tree(folder)  # Or a power cut could keep the seal and lose what it vouches for.
    (folder / _SEAL).write_text(sealed.model_dump_json(indent=2) + "\n")
    flush(folder / _SEAL)
    flush(folder)
    with suppress(PermissionError):  # One may be allowed to add to a folder and not to read it.
        flush(folder.resolve().parent)


def discard(folder: Path) -> None:
    """Remove what a failed backup wrote, the seal first."""
    for name in (_SEAL, _SUMS):
        with suppress(OSError):
            (folder / name).unlink()
    for part in (DATABASE, MIRRORS, BLOBS):
        shutil.rmtree(folder / part, ignore_errors=True)


def verified(folder: Path) -> tuple[Contents, list[Path]]:
    """Its contents and its blobs, once every file has been read and found whole."""
    sealed = _read_seal(folder)
    made = sealed.contents
    if made.schema_revision > database.SCHEMA:
        raise StackqualError(
            f"{folder} was made by a newer stackqual ({made.version}, schema "
            f"{made.schema_revision}; this one has {database.SCHEMA}). Upgrade to restore it."
        )
    _check(folder, _SUMS, sealed.checksums)
    sums = {name: sha for sha, name in _LINE.findall((folder / _SUMS).read_text())}
    for name, sha in sums.items():
        _check(folder, name, sha)
    packed = {str(Path(name).parent) for name in sums if name.startswith(f"{MIRRORS}/")}
    if packed != {f"{MIRRORS}/{name}" for name in made.mirrors}:
        raise _damaged(folder, f"{_SEAL} names other mirrors than it holds")
    return made, [folder / name for name in sums if name.startswith(f"{BLOBS}/")]


def _read_seal(folder: Path) -> _Seal:
    if not (folder / _SEAL).is_file():
        if (folder / DATABASE).is_dir():
            raise StackqualError(f"{folder} is an unfinished backup: it has no {_SEAL}.")
        raise StackqualError(f"{folder} is no backup; give a folder that `stackqual backup` made.")
    try:
        return _Seal.model_validate_json((folder / _SEAL).read_bytes())
    except ValidationError as error:
        raise _damaged(folder, f"{_SEAL} cannot be read") from error


def _check(folder: Path, name: str, sha: str) -> None:
    if not (folder / name).is_file():
        raise _damaged(folder, f"{name} is missing")
    if digest_of(folder / name) != sha:
        raise _damaged(folder, f"{name} does not match its checksum")


def _damaged(folder: Path, how: str) -> StackqualError:
    return StackqualError(f"The backup {folder} is damaged: {how}. Nothing was restored.")
