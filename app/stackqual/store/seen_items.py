"""The items that a corpus on the workers had when it was last whole.

They are kept as observations, which every worker may read and add to.
"""

from pydantic import TypeAdapter

from stackqual.domain.blobs import Blobs
from stackqual.domain.jobs import WHOLE
from stackqual.domain.observations import Observation, Status
from stackqual.store import evidence
from stackqual.store.database import Database

SEEN = "seen"
"""The name of the blob that holds them."""
_ITEMS = TypeAdapter(dict[str, str])


class SeenItems:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def recall(self, corpus: str) -> dict[str, str]:
        """Each item's digest, by its path."""
        with self._database.read() as session:
            attempts = evidence.observations(session, corpus).get(WHOLE.key)
        if not attempts:
            return {}
        return _ITEMS.validate_json(
            self._blobs.path(attempts[max(attempts)].blobs[SEEN]).read_bytes()
        )

    def remember(self, corpus: str, items: dict[str, str]) -> None:
        seen = Observation(Status.OK, blobs={SEEN: self._blobs.put(_ITEMS.dump_json(items))})
        with self._database.write() as session:
            evidence.append(session, corpus, [(WHOLE.key, 1, seen)])
