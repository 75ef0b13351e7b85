"""Every table as compressed JSON lines, which either kind of database can load."""

import gzip
import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    LargeBinary,
    MetaData,
    Table,
    TableClause,
    column,
    func,
    insert,
    literal,
    select,
    table,
)
from sqlalchemy.orm import Session
from sqlalchemy.types import TypeEngine

from stackqual.domain.errors import StackqualError
from stackqual.store import database
from stackqual.store.columns import Digest, Json, Moment
from stackqual.store.sqlite import Sqlite
from stackqual.store.tables import Base

_AT_ONCE = 500


def dump(session: Session, folder: Path, schema: MetaData = Base.metadata) -> int:
    """Of the session's one snapshot. Gives the number of rows."""
    folder.mkdir()
    count = 0
    for whole in schema.sorted_tables:
        query = select(_plain(whole)).execution_options(yield_per=_AT_ONCE)
        with gzip.open(_file(folder, whole), "wt", compresslevel=1, encoding="ascii") as file:
            file.write(json.dumps(whole.columns.keys()) + "\n")
            for rows in session.execute(query).partitions():
                file.writelines(json.dumps(list(row), default=_encoded) + "\n" for row in rows)
                count += len(rows)
    return count


def load(session: Session, folder: Path, schema: MetaData = Base.metadata) -> int:
    count = 0
    for whole in schema.sorted_tables:
        plain = _plain(whole)
        with gzip.open(_file(folder, whole), "rt", encoding="ascii") as file:
            if set(names := json.loads(file.readline())) != set(plain.columns.keys()):
                raise StackqualError(f"The backup's table {whole.name} has other columns.")
            decoders = {name: _decoder(plain.columns[name].type) for name in names}
            while lines := list(islice(file, _AT_ONCE)):
                session.execute(insert(plain), [_decoded(line, decoders) for line in lines])
                count += len(lines)
        _continue_numbering(session, whole)
    return count


@contextmanager
def upgraded(folder: Path, revision: str, room: Path) -> Iterator[Path]:
    """An older schema's dump as this one's. The migrations do it, on a SQLite file in ``room``."""
    if revision == database.SCHEMA:
        yield folder
        return
    with TemporaryDirectory(dir=room, prefix="upgrading-") as scratch:
        old = Sqlite(Path(scratch, "stackqual.db"))
        with old.migrating() as connection:
            database.upgrade_to(connection, revision)
            load(Session(connection), folder, _schema_of(connection))
            database.upgrade_to(connection, "head")
            dump(Session(connection), Path(scratch, "dump"), _schema_of(connection))
        old.path.unlink()
        yield Path(scratch, "dump")


def filled_tables(session: Session) -> list[str]:
    return [
        whole.name
        for whole in Base.metadata.sorted_tables
        if session.scalar(select(literal(1)).select_from(whole).limit(1))
    ]


def _schema_of(connection: Connection) -> MetaData:
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name != "alembic_version")
    return found


def _file(folder: Path, whole: Table) -> Path:
    return folder / f"{whole.name}.jsonl.gz"


def _plain(whole: Table) -> TableClause:
    """Records stay the text that they are stored as."""

    def stored(one: Column[Any]) -> TypeEngine[Any]:
        return one.type.impl_instance if isinstance(one.type, Json | Digest) else one.type

    return table(whole.name, *(column(one.name, stored(one)) for one in whole.columns))


def _encoded(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else b64encode(value).decode()


def _decoder(kind: TypeEngine[Any]) -> Callable[[str], object] | None:
    if isinstance(kind, Moment | DateTime):
        return _moment
    return b64decode if isinstance(kind, LargeBinary) else None


def _moment(text: str) -> datetime:
    """One that was read without our own column type has no zone."""
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def _decoded(line: str, decoders: dict[str, Callable[[str], object] | None]) -> dict[str, object]:
    return {
        name: decode(value) if decode and value is not None else value
        for (name, decode), value in zip(decoders.items(), json.loads(line), strict=True)
    }


def _continue_numbering(session: Session, whole: Table) -> None:
    """A sequence, unlike SQLite, knows nothing of rows that came with their ids."""
    serial = whole.autoincrement_column
    if serial is not None and session.get_bind().dialect.name == "postgresql":
        sequence = func.pg_get_serial_sequence(whole.name, serial.name)
        session.execute(select(func.setval(sequence, func.max(serial))))
