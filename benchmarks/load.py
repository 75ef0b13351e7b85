"""A lean HTTP client. Requests are made beforehand and answers checked afterwards."""

import asyncio
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def cpu(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    seconds: float


@dataclass(frozen=True)
class Load:
    answers: list[Answer]
    """In the order of the requests."""
    seconds: float
    server_cpu: float


def request(path: str, headers: Mapping[str, str], body: bytes = b"") -> bytes:
    lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1", "Host: 127.0.0.1"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    lines += [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([*lines, "", ""]).encode() + body


def load(server: Server, requests: Sequence[bytes], connections: int) -> Load:
    """Each connection sends its next request when it has the last answer."""
    waiting, answers = enumerate(requests), dict[int, Answer]()

    async def converse() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        for position, one in waiting:
            sent = time.perf_counter()
            writer.write(one)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_LENGTH.findall(head)[0]))
            answers[position] = Answer(int(head[9:12]), body, time.perf_counter() - sent)
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(converse() for _ in range(connections)))

    cpu, start = server.cpu(), time.perf_counter()
    asyncio.run(everyone())
    seconds = time.perf_counter() - start
    return Load([answers[n] for n in range(len(requests))], seconds, server.cpu() - cpu)
