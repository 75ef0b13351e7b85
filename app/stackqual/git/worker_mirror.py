"""A worker's mirror, which fetches from the service each tree that a job names."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from stackqual.git.mirror import Mirror
from stackqual.git.packs import PackRequest
from stackqual.git.program import GitError, git, lines

Download = Callable[[PackRequest], Generator[bytes]]

_HELD = "refs/stackqual/held"
_MOST_OFFERED = 64
_MOST_PACKS = 32


class WorkerMirror(Mirror):
    """A tree counts as here once it has a ref, which it gets only when it is whole."""

    def __init__(self, path: Path, download: Download) -> None:
        super().__init__(path)
        self._download = download

    def obtain(self, ids: Iterable[str], pause: Callable[[], None]) -> None:
        if not self._lacking(ids := list(dict.fromkeys(ids))):
            return
        with self._turn(pause):
            if not (want := self._lacking(ids)):  # Another job has fetched them meanwhile.
                return
            known = dict.fromkeys([*ids, *self._read("recent")])
            have = [id for id in known if self._holds(id)][:_MOST_OFFERED]
            self._receive(PackRequest(want=want, have=have), pause)
            self._hold(want, have)
            self._write("recent", [*want, *have])
            self._merge_packs()

    def _holds(self, id: str) -> bool:
        return f"{_HELD}/{id}" in self.repository.references

    def _lacking(self, ids: list[str]) -> list[str]:
        return [id for id in ids if not self._holds(id)]

    @contextmanager
    def _turn(self, pause: Callable[[], None]) -> Iterator[None]:
        with (self.path / "fetching").open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                pause()
            # What a killed process left.
            for folder in self.path.glob("incoming-*"):
                shutil.rmtree(folder, ignore_errors=True)
            for stale in (self.path / _HELD).glob("*.lock"):
                stale.unlink(missing_ok=True)
            yield

    def _receive(self, request: PackRequest, pause: Callable[[], None]) -> None:
        with tempfile.TemporaryDirectory(dir=self.path, prefix="incoming-") as folder:
            pack = Path(folder, "new.pack")
            with pack.open("wb") as file, closing(self._download(request)) as chunks:
                for chunk in chunks:
                    file.write(chunk)
                    if file.tell() >> 24 != (file.tell() - len(chunk)) >> 24:
                        pause()  # Every 16 MiB, a job that was cancelled gives up.
                file.flush()
                os.fsync(file.fileno())
            name = git(self.path, "index-pack", str(pack)).decode().strip()
            for suffix in (".pack", ".idx"):  # Git looks at a pack once it has an index.
                pack.with_suffix(suffix).replace(self.path / f"objects/pack/pack-{name}{suffix}")

    def _hold(self, want: list[str], have: list[str]) -> None:
        if commits := list(filter(self.has_commit, want)):
            self._write("shallow", sorted({*self._read("shallow"), *commits}))
        whole = [*want, *(f"^{id}^{{tree}}" for id in have)]
        git(self.path, "rev-list", "--objects", "--quiet", "--stdin", stdin=lines(whole))
        updates = [f"update {_HELD}/{id} {id}" for id in want]
        git(self.path, "update-ref", "--stdin", stdin=lines(updates))

    def _merge_packs(self) -> None:
        """Each fetch adds one. This drops no object, and leaves the large packs alone."""
        if len(list(self.path.glob("objects/pack/pack-*.idx"))) > _MOST_PACKS:
            with suppress(GitError):  # The next fetch tries again.
                git(self.path, "repack", "-d", "-q", "--geometric=2", "--no-write-bitmap-index")

    def _read(self, name: str) -> list[str]:
        try:
            return (self.path / name).read_text().split()
        except FileNotFoundError:
            return []

    def _write(self, name: str, ids: list[str]) -> None:
        (draft := self.path / f"{name}.new").write_bytes(lines(ids))
        draft.replace(self.path / name)
