"""A corpus and its items."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import unquote_to_bytes

from pydantic import Field, StrictBool, TypeAdapter, field_validator

from stackqual.core.patterns import check_path
from stackqual.core.policy_fields import Patterns, Table, Word

_IF_SET = Field(exclude_if=lambda value: not value)
"""Omits an unset field. A job contains thousands of items, and most use none of these fields."""


class Corpus(Table):
    """A folder of input files, called items. A gate runs its command on each item."""

    path: Word
    """A folder in the repository, or an absolute path on the workers."""
    glob: Word = "**"
    """A pattern that selects which of the folder's files are items. Hidden files match only if the
    pattern names them."""
    manifest: Word | None = None
    """A file in `sha256sum` format that pins the items, of at most 64 MiB. It is read from the
    target, or from an absolute path."""
    deduplicate: StrictBool = True
    """Whether items with the same content, suffix and neighbours share one run. Turn it off if an
    item's name affects its result."""
    removed: Patterns = Field((), exclude_if=lambda patterns: not patterns)
    """For a corpus at an absolute path: patterns of the items that were removed on purpose."""

    @field_validator("path", "manifest")
    @classmethod
    def _check_location(cls, path: str | None) -> str | None:
        if path is None:
            return None
        plain = PurePosixPath(path)
        if plain.is_absolute():
            return str(plain)
        if ".." in plain.parts or path[0] == "~":
            raise ValueError("leaves the repository; give a path in it, or an absolute path")
        return check_path(str(plain))

    @field_validator("glob")
    @classmethod
    def _check_glob(cls, glob: str) -> str:
        return check_path(f"{glob}**" if glob.endswith("/") else glob)

    @property
    def on_workers(self) -> bool:
        return self.path.startswith("/")

    @property
    def folder(self) -> str:
        """The folder that precedes an item's path in the place where the item runs."""
        return "" if self.on_workers or self.path == "." else self.path

    @property
    def manifest_on_workers(self) -> bool:
        return (self.manifest or "").startswith("/")

    @property
    def paths_on_workers(self) -> list[str]:
        return [path for path in (self.path, self.manifest) if path and path.startswith("/")]


class Sides(NamedTuple):
    """Each side's tree of a corpus in the repository, or None if the side lacks the folder."""

    target: str | None
    baseline: str | None
    candidate: str | None

    @classmethod
    def of(cls, trees: Sequence[str | None]) -> "Sides":
        """Accept one tree for all sides, or the target's and the candidate's, or all three."""
        return cls(trees[0], trees[(len(trees) - 1) // 2], trees[-1])


@dataclass(frozen=True, slots=True)
class File:
    """A file of a corpus, whether or not it is an item."""

    path: str
    """The path relative to the corpus's folder."""
    sha256: str
    source: str | None = None
    """The file's URI on the workers. Without one, the content is in the blob store."""
    size: int = 0
    executable: Annotated[bool, _IF_SET] = False
    link: Annotated[str | None, _IF_SET] = None
    """The link's target, if the file is a symbolic link in the repository."""

    @property
    def file(self) -> bytes | None:
        """The path that ``source`` stands for."""
        return unquote_to_bytes(self.source.removeprefix("file://")) if self.source else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Item(File):
    """A file that gates run on. If the baseline has the file, this is the baseline's version."""

    key: str
    """Items with one key share one run."""
    folder: Annotated[str, _IF_SET] = ""
    """The corpus's folder in the repository."""
    around: Annotated[tuple[str, ...], _IF_SET] = ()
    """The blobs that list the item's neighbours, which are the files that are laid out with it."""
    names_itself: Annotated[bool, _IF_SET] = False
    """Whether the item quotes its own path in the repository, and so must be run by that path."""
    edited: Annotated["Item | None", _IF_SET] = None
    """The candidate's version, if its content or its neighbours differ."""
    removed: Annotated[bool, _IF_SET] = False
    """Whether the candidate lacks the item."""

    @property
    def place(self) -> str:
        """The item's path in the repository, or in a corpus on the workers."""
        return f"{self.folder}/{self.path}" if self.folder else self.path


LISTING = TypeAdapter(list[Item])
NEIGHBOURS = TypeAdapter(list[File])
