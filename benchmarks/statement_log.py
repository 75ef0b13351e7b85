"""What each role asked of PostgreSQL, read from the server's own log of every statement."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.servers import Postgres

_SETTINGS = {
    "logging_collector": "on",
    "log_destination": "jsonlog",
    "log_filename": "statements",
    "log_rotation_size": "0",
    "log_rotation_age": "0",
    "log_min_duration_statement": "0",
    "log_parameter_max_length": "0",
    "log_timezone": "UTC",
}


@dataclass
class Load:
    transactions: int = 0
    claims: int = 0
    locks: int = 0
    """Transactions that took the write lock."""
    held: float = 0
    """Seconds for which they held the lock."""
    held_by_claims: float = 0
    waited: float = 0


def switch_on(postgres: Postgres) -> None:
    for name, value in _SETTINGS.items():
        postgres.run(f"ALTER SYSTEM SET {name} = '{value}'")
    postgres.restart()


def load_between(postgres: Postgres, start: float, end: float) -> dict[str, Load]:
    """By role. The log's times are whole milliseconds, so only sums and means are of use."""
    loads: dict[str, Load] = defaultdict(Load)
    locked_at: dict[int, float] = {}
    claiming: set[int] = set()
    with (postgres.folder / "data/log/statements.json").open() as log:
        for entry in (json.loads(line) for line in log if line.endswith("\n")):
            at = datetime.fromisoformat(entry["timestamp"][:23]).replace(tzinfo=UTC).timestamp()
            words = entry.get("message", "").split(maxsplit=4)
            if not (start <= at <= end and words[3:4] in (["statement:"], ["execute"])):
                continue
            load, client = loads[entry["user"]], entry["pid"]
            statement = words[4] if words[3] == "statement:" else words[4].partition(": ")[2]
            if statement.startswith("SELECT pg_advisory_xact_lock"):
                locked_at[client] = at
                load.locks += 1
                load.waited += float(words[1]) / 1000
            elif statement.startswith("INSERT INTO leases"):
                claiming.add(client)
                load.claims += 1
            elif statement in ("COMMIT", "ROLLBACK"):
                held = at - locked_at.pop(client, at)
                load.transactions += 1
                load.held += held
                load.held_by_claims += held * (client in claiming)
                claiming.discard(client)
    return loads
