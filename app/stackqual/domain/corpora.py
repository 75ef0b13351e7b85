"""A corpus and its items."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import unquote_to_bytes

from pydantic import Field, StrictBool, TypeAdapter, field_validator

from stackqual.domain.fields import Patterns, Table, Word
from stackqual.domain.patterns import check_path

_IF_SET = Field(exclude_if=lambda value: not value)
"""A job holds thousands of items, and most of them use none of these fields."""


class Corpus(Table):
    """Files that gates run on, one by one."""

    path: Word
    """A folder in the repository, or an absolute path on the workers."""
    glob: Word = "**"
    """Which of its files are items. Hidden files must be named."""
    manifest: Word | None = None
    """A file that pins the items by SHA-256: the target's, or at an absolute path."""
    deduplicate: StrictBool = True
    """Whether items with the same content, suffix and neighbours share one run."""
    removed: Patterns = Field((), exclude_if=lambda patterns: not patterns)
    """For a corpus at an absolute path: the items that were taken out of it on purpose."""

    @field_validator("path", "manifest")
    @classmethod
    def _inside(cls, path: str | None) -> str | None:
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
    def _names_files(cls, glob: str) -> str:
        return check_path(f"{glob}**" if glob.endswith("/") else glob)

    @property
    def on_workers(self) -> bool:
        return self.path.startswith("/")

    @property
    def folder(self) -> str:
        """What comes before an item's path where it runs."""
        return "" if self.on_workers or self.path == "." else self.path

    @property
    def manifest_on_workers(self) -> bool:
        return (self.manifest or "").startswith("/")

    @property
    def paths_on_workers(self) -> list[str]:
        return [path for path in (self.path, self.manifest) if path and path.startswith("/")]


class Sides(NamedTuple):
    """The trees that hold a corpus of the repository. A side without its folder has None."""

    target: str | None
    baseline: str | None
    candidate: str | None

    @classmethod
    def of(cls, trees: Sequence[str | None]) -> "Sides":
        """From one tree for all sides, or the target's and the candidate's, or all three."""
        return cls(trees[0], trees[(len(trees) - 1) // 2], trees[-1])


@dataclass(frozen=True, slots=True)
class File:
    """A file of a corpus, whether or not it is an item."""

    path: str
    """From the corpus's folder."""
    sha256: str
    source: str | None = None
    """The file's URI on the workers. Without one, the content is in the blob store."""
    size: int = 0
    executable: Annotated[bool, _IF_SET] = False
    link: Annotated[str | None, _IF_SET] = None
    """Where it leads, if it is a symbolic link in the repository."""

    @property
    def file(self) -> bytes | None:
        """The path that ``source`` stands for."""
        return unquote_to_bytes(self.source.removeprefix("file://")) if self.source else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Item(File):
    """A file that gates run on, as the baseline has it if the baseline has it."""

    key: str
    """Items with one key share one run."""
    folder: Annotated[str, _IF_SET] = ""
    """The corpus's folder in the repository."""
    around: Annotated[tuple[str, ...], _IF_SET] = ()
    """The blobs that list its neighbours: the files that are laid out with it."""
    names_itself: Annotated[bool, _IF_SET] = False
    """It quotes its own path in the repository, and so is meant to be run by that path."""
    edited: Annotated["Item | None", _IF_SET] = None
    """Its new form, if the candidate has other content or other neighbours for it."""
    removed: Annotated[bool, _IF_SET] = False
    """The candidate does not have it."""

    @property
    def place(self) -> str:
        """Its path in the repository, or in a corpus on the workers."""
        return f"{self.folder}/{self.path}" if self.folder else self.path


LISTING = TypeAdapter(list[Item])
NEIGHBOURS = TypeAdapter(list[File])
