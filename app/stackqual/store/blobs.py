"""Logs, outputs and corpus items, each stored once under its SHA-256."""

import hashlib
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from stackqual.domain.errors import MachineFaultError


class BlobStore:
    def __init__(self, root: Path, url: str | None = None) -> None:
        self.root = Path(url) if url else root

    def put(self, content: bytes) -> str:
        return self._add(hashlib.sha256(content).hexdigest(), lambda to: to.write_bytes(content))

    def put_file(self, path: Path) -> str:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return self._add(digest, lambda to: shutil.copyfile(path, to))

    def find(self, digest: str) -> Path | None:
        known = re.fullmatch(r"[0-9a-f]{64}", digest) and self._place(digest).is_file()
        return self._place(digest) if known else None

    def path(self, digest: str) -> Path:
        if path := self.find(digest):
            return path
        raise MachineFaultError(f"blob {digest} is missing from {self.root}")

    def _place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest[2:]

    def _add(self, digest: str, write: Callable[[Path], object]) -> str:
        place = self._place(digest)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            # Under its name only once whole, so that a reader never sees half of it.
            partial = place.with_name(f".{uuid.uuid4().hex}")
            try:
                write(partial)
                partial.chmod(0o444)
                partial.replace(place)
            finally:
                partial.unlink(missing_ok=True)
        return digest
