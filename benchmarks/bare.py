"""What routes.py compares with: one keyed read and one insert, in FastAPI and nothing else.

It has no middleware, dependency, signature or check of the connection, and its answers are tiny.
"""

import socket
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker


class Base(DeclarativeBase):
    pass


class Pull(Base):
    """Three short columns of the service's own table."""

    __tablename__ = "pulls"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]
    state: Mapped[str]


class Payload(Base):
    __tablename__ = "bare_payloads"

    id: Mapped[int] = mapped_column(primary_key=True)
    payload: Mapped[bytes]


def create_app(url: str) -> FastAPI:
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), pool_size=10)
    Base.metadata.create_all(engine)
    app, sessions = FastAPI(), sessionmaker(engine)

    def store(payload: bytes) -> None:
        with sessions.begin() as session:
            session.add(Payload(payload=payload))

    def find(number: int) -> dict[str, str]:
        with sessions.begin() as session:  # A commit keeps psycopg's prepared statements.
            pull = session.get_one(Pull, number)
            return {"key": pull.key, "state": pull.state}

    # A route that is not async would go to a thread a second time, to have its answer checked.
    @app.get("/pulls/{number}")
    async def read(number: int) -> dict[str, str]:
        return await run_in_threadpool(find, number)

    @app.post("/webhooks/github", status_code=202)
    async def insert(request: Request) -> dict[str, str]:
        await run_in_threadpool(store, await request.body())
        return {"outcome": "stored"}

    return app


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(create_app(sys.argv[1]), log_config=None, access_log=False)
    uvicorn.Server(config).run([listener])
