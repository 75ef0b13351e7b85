"""Serves the app from a thread, so that the caller keeps the signals and the terminal."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.services.context import Context
from stackqual.web.app import create_app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise StackqualError(f"Cannot listen on {host} port {port}: {cause}.") from error


@contextmanager
def serving(context: Context, listener: socket.socket) -> Iterator[str]:
    """Gives the service's URL once it answers."""
    host, port = listener.getsockname()[:2]
    # Accepted connections inherit it. Without, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(context), log_config=None, access_log=False, timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise MachineFaultError("The web service did not start.")
            time.sleep(0.01)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        context.stopping.set()
        server.should_exit = True
        thread.join()
