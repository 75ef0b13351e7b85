"""A corpus and its items."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import TypeAdapter, field_validator

from stackqual.domain.fields import Table, Word


class Corpus(Table):
    path: Word
    glob: Word = "**"
    deduplicate: bool = True
    """Whether items with the same content and suffix share one run."""

    @field_validator("path")
    @classmethod
    def _inside(cls, path: str) -> str:
        if not path.startswith("/") and (".." in PurePosixPath(path).parts or path[0] == "~"):
            raise ValueError("leaves the repository; give a folder in it, or an absolute path")
        return str(PurePosixPath(path))

    @property
    def on_workers(self) -> bool:
        return self.path.startswith("/")


@dataclass(frozen=True, slots=True)
class Item:
    path: str
    key: str
    """Items with one key share one run."""
    sha256: str
    source: str | None = None
    """The file's URI on the workers. Without one, the content is in the blob store."""


LISTING = TypeAdapter(list[Item])
