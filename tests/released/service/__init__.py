"""A populated service as each release left it, in ``VERSION.tar.xz``.

``python -m tests.released.service.generate`` writes this version's. **Once a version is released,
its archive never changes**: a test that fails on it asks for a migration.

| In the archive | Is |
|---|---|
| ``home/`` | The home of a ``serve`` that was killed at work: SQLite, the mirror and the blobs |
| ``backup/`` | What ``stackqual backup`` made of it |
| ``postgres.sql`` | ``pg_dump`` of that backup, restored |
| ``answers.json`` | The API's JSON by address, and null for a page, log or export that was there |
"""

from pathlib import Path

FOLDER = Path(__file__).parent
TOKEN = "not-a-real-token"
AS_ADMIN = {"Authorization": f"Bearer sq_{TOKEN}"}
UNFINISHED = 8
"""The pull whose gates are running and queued."""
