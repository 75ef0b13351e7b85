"""The Celery app. Jobs, leases and results live in the database; messages only wake workers."""

import socket
import threading
from collections.abc import Callable, Collection
from functools import partial

from celery import Celery
from kombu import Exchange, Queue

from stackqual.services.context import TaskName

_TIMEOUT_SECONDS = 2


def create_app(broker: str, prefix: str) -> Celery:
    """Each task is broadcast: it reaches all who listen now, and Redis keeps it for nobody."""
    app = Celery("stackqual", broker=broker, set_as_current=False, fixups=[])
    queues = {name: _queue_of(prefix, name) for name in TaskName}
    app.conf.update(
        # These would otherwise yield to CELERY_BROKER_URL, which belongs to some other program.
        broker_read_url=broker,
        broker_write_url=broker,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "polling_interval": 0.02 if broker.startswith("memory:") else None,
            "ack_emulation": False,
            "max_retries": 0,
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            # A listener only reads, so nothing else would tell it that Redis's machine is gone.
            "socket_keepalive": True,
            "socket_keepalive_options": {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 2},
        },
        task_queues=[Queue(queue, Exchange(queue, "fanout")) for queue in queues.values()],
        task_routes={name.value: {"queue": queue} for name, queue in queues.items()},
        task_ignore_result=True,
        task_publish_retry=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_prefetch_multiplier=0,
    )
    return app


def listen(
    app: Celery, prefix: str, names: Collection[TaskName], ring: Callable[[TaskName], None]
) -> None:
    """From now until the process ends: Celery takes seconds to stop even when it is idle."""
    for name in names:
        app.task(name=name.value, shared=False, lazy=False)(_ringing(partial(ring, name)))
    worker = app.WorkController(
        pool_cls="solo",
        queues=[_queue_of(prefix, name) for name in names],
        hostname=prefix,
        use_eventloop=False,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )

    def consume() -> None:
        app.set_current()  # The pool finds the tasks through it.
        worker.start()

    threading.Thread(target=consume, daemon=True).start()


def _ringing(ring: Callable[[], None]) -> Callable[[], None]:
    def task() -> None:
        ring()

    return task


def _queue_of(prefix: str, name: TaskName) -> str:
    return f"{prefix}.{name.value}"
