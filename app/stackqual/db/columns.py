"""Column types that behave the same on every database."""

import re
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import (
    BigInteger,
    DateTime,
    Dialect,
    Integer,
    LargeBinary,
    Text,
    TypeDecorator,
    func,
    select,
)
from sqlalchemy.orm import Session

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Int64 = BigInteger().with_variant(Integer(), "sqlite")
"""64 bits on both databases. SQLite generates ids only for a column whose type is INTEGER."""


class Words(TypeDecorator[str]):
    """Text in which a NUL or a lone surrogate, which PostgreSQL refuses, becomes U+FFFD."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or (value.isascii() and "\0" not in value):
            return value
        return _UNSTORABLE.sub("\ufffd", value)


class Moment(TypeDecorator[datetime]):
    """A time that is stored as UTC, because SQLite drops a time zone without converting."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Digest(TypeDecorator[str]):
    """A hex digest that is stored as bytes, which halves the keys of the largest table."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else bytes.fromhex(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.hex()


class Json(TypeDecorator[Any]):
    """A record that is stored as JSON text. JSON escapes a NUL, so any record is safe."""

    impl = Text
    cache_ok = True

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__()
        self.model = model

    def process_bind_param(self, value: BaseModel | None, dialect: Dialect) -> str | None:
        return None if value is None else value.model_dump_json()

    def process_result_value(self, value: str | None, dialect: Dialect) -> BaseModel | None:
        return None if value is None else self.model.model_validate_json(value)


def now() -> datetime:
    return datetime.now(UTC)


def database_now(session: Session) -> datetime:
    """The database's clock, which all machines share. With SQLite there is only one machine."""
    if session.get_bind().dialect.name == "sqlite":
        return now()
    moment: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
    return moment.astimezone(UTC)
