"""The built trees that incremental builds start from."""

import logging
from contextlib import suppress
from pathlib import Path

from stackqual.domain.builds import Checkout
from stackqual.domain.records import digest
from stackqual.store.saved_folders import State, incremental_builds
from stackqual_workers.caches.copies import WorkingCopy
from stackqual_workers.machine import Machine

log = logging.getLogger(__name__)

_FOR_EACH_WORK_TREE = 4


class SavedBuilds:
    """Those that can be put into one work tree."""

    def __init__(self, tree: Path, machine: Machine) -> None:
        self._store = incremental_builds(machine.settings, tree.parent.parent.name)
        self._copy = WorkingCopy(self._store, tree, tree.with_name("saved.json"), without=".git")
        self._most = _FOR_EACH_WORK_TREE * machine.settings.work_trees
        # Build systems record absolute paths, which only the sandbox makes the same in each tree.
        self._place = None if machine.confinement.sandboxed else str(tree)

    def has(self, checkout: Checkout) -> bool:
        return self._store.has(self._key(checkout))

    def save(self, checkout: Checkout) -> None:
        try:
            with self._store.in_use():
                self._copy.store_contents(files := self._copy.read())
                self._store.write(self._key(checkout), State(files))
        except OSError as error:
            log.warning("An incremental build could not be saved: %s", error)
        for one in checkout.chain:  # The target's serves the most builds, so it goes last.
            self._store.mark_used(self._key(one))
        self._store.limit(states=self._most)

    def load(self, checkout: Checkout) -> bool:
        with suppress(OSError), self._store.in_use():
            self._store.mark_used(key := self._key(checkout))
            state = self._store.read(key)
            return state is not None and self._copy.restore(state.files)
        return False

    def _key(self, checkout: Checkout) -> str:
        return digest(checkout.build_key, self._place)
