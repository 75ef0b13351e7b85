"""A corpus and its items."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote_to_bytes

from pydantic import StrictBool, TypeAdapter, field_validator

from stackqual.domain.fields import Table, Word
from stackqual.domain.patterns import check_path


class Corpus(Table):
    """Files that gates run on, one by one."""

    path: Word
    """A folder in the repository, or an absolute path on the workers."""
    glob: Word = "**"
    """Which of its files are items. Hidden files must be named."""
    manifest: Word | None = None
    """A file that pins the items by SHA-256: the target's, or at an absolute path."""
    deduplicate: StrictBool = True
    """Whether items with the same content and suffix share one run."""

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
    def manifest_on_workers(self) -> bool:
        return (self.manifest or "").startswith("/")

    @property
    def paths_on_workers(self) -> list[str]:
        return [path for path in (self.path, self.manifest) if path and path.startswith("/")]


@dataclass(frozen=True, slots=True)
class Item:
    path: str
    key: str
    """Items with one key share one run."""
    sha256: str
    source: str | None = None
    """The file's URI on the workers. Without one, the content is in the blob store."""
    size: int = 0

    @property
    def file(self) -> bytes | None:
        """The path that ``source`` stands for."""
        return unquote_to_bytes(self.source.removeprefix("file://")) if self.source else None


LISTING = TypeAdapter(list[Item])
