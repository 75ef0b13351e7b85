"""What all the jobs of one worker process share."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stackqual.domain.blobs import Blobs
from stackqual.domain.jobs import ScoutRecipe
from stackqual.domain.neighbours import Scouted
from stackqual.git.mirror import Mirror
from stackqual.services.judging.upstream import Upstream
from stackqual.settings import Settings
from stackqual.store.seen_items import SeenItems
from stackqual_workers.locks import locked
from stackqual_workers.sandbox import Confinement
from stackqual_workers.slots import Slots

_INHERITED = ("PATH", "HOME", "RUSTUP_HOME")


@dataclass
class Machine:
    settings: Settings
    confinement: Confinement
    scratch: Path
    blobs: Blobs
    mirror: Callable[[str], Mirror]
    trees_in_use: Callable[[], set[str]]
    scout: Callable[[ScoutRecipe], Scouted]
    upstream: Callable[[str], Upstream] | None = None
    """Where a repository's submodules come from. Only the probe's jobs need it."""
    seen: SeenItems | None = None
    """Only a worker that stores its results has it."""
    _slots: dict[tuple[str, int], Slots] = field(default_factory=dict)

    @property
    def env(self) -> dict[str, str]:
        """All that commands get of ours. It holds no secret, and it keys their results."""
        names = (*_INHERITED, *self.settings.pass_env)
        passed = {name: os.environ[name] for name in names if name in os.environ}
        return {"PATH": os.defpath, "LANG": "C.UTF-8"} | passed

    def slots(self, group: str = "", size: int | None = None) -> Slots:
        """The machine's slots, or those of a gate that sets ``jobs``: they span both its sides."""
        key = (group, size) if size else ("", self.settings.slots)
        return self._slots.setdefault(key, Slots(key[1]))

    @contextmanager
    def occupied(self, pause: Callable[[], None], *, alone: bool) -> Iterator[None]:
        """A lock that every job holds as it runs, in any process. A benchmark holds it alone."""
        with ExitStack() as held:
            # A job that waits to be alone keeps newcomers out, or it would never get its turn.
            with locked(self.scratch.parent / "door", pause):
                held.enter_context(locked(self.scratch.parent / "floor", pause, alone=alone))
            yield
