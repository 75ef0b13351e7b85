"""The Celery app, and a fleet's connection to its Redis broker.

Jobs, leases and results live in the database, and messages only wake workers. So nothing waits for
the broker, and work continues without it.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from celery import Celery
from kombu import Exchange, Queue

from stackqual.admin.deployment import broker_url, broker_warning, check_broker
from stackqual.context import TaskName
from stackqual.core.errors import MachineFaultError
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual_workers.task_threads import TaskThreads

log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 2
_FLEET_PREFIX = "fleet"
_SEND_INTERVAL_SECONDS = 0.05
_RETRY_SECONDS = 1
_POLL_SECONDS = 1.5
_UNREACHABLE = "The broker cannot be reached, so work starts later: %s"


def create_app(broker: str, prefix: str) -> Celery:
    """Creates an app that broadcasts each task to all current listeners. Redis stores nothing."""
    app = Celery("stackqual", broker=broker, set_as_current=False, fixups=[])
    queues = {name: _queue_name(prefix, name) for name in TaskName}
    app.conf.update(
        # Without these, Celery would prefer CELERY_BROKER_URL, which belongs to another app.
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
            # A listener only reads, so it needs keepalives to notice that Redis's host is down.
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
    app: Celery, prefix: str, names: Collection[TaskName], wake: Callable[[TaskName], None]
) -> None:
    """Calls ``wake`` for each message about one of the named tasks, until the process ends.

    The listener is never stopped, because Celery takes seconds to stop even when it is idle.
    """
    for name in names:
        app.task(name=name.value, shared=False, lazy=False)(_as_function(partial(wake, name)))
    worker = app.WorkController(
        pool_cls="solo",
        queues=[_queue_name(prefix, name) for name in names],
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


def connect(
    context: ServiceContext, task_threads: TaskThreads, names: Collection[TaskName]
) -> None:
    """Connects a fleet's process to the broker, listening for the named tasks.

    The process also polls for jobs, in case a message is lost.
    """
    broker = Broker(context.settings)
    broker.listen(names, task_threads)

    def send(name: TaskName) -> None:
        task_threads.wake(name)
        # A task that this process runs is not broadcast, except for jobs, which any worker may
        # take.
        if name is TaskName.WORK or name not in names:
            broker.send(name)

    context.send = send
    task_threads.repeat(lambda: task_threads.wake(TaskName.WORK), _POLL_SECONDS)


class Broker:
    """Sends wake-ups through Redis from a background thread, and listens for them."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._url = settings, broker_url(settings)
        if warning := broker_warning(settings):
            log.warning("%s", warning)
        self._changed = threading.Condition()
        self._unsent: set[TaskName] = set()
        # These loggers print a traceback for each lost connection, where one line is enough.
        for name in ("celery.worker.consumer", "kombu"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # This logger warns about weak TLS settings.
        logging.getLogger("kombu.connection").setLevel(logging.WARNING)
        threading.Thread(target=self._publish, daemon=True).start()

    def send(self, name: TaskName) -> None:
        """Queues a wake-up and returns at once. A burst for one task becomes one message."""
        with self._changed:
            self._unsent.add(name)
            self._changed.notify()

    def listen(self, names: Collection[TaskName], task_threads: TaskThreads) -> None:
        listen(create_app(self._url, _FLEET_PREFIX), _FLEET_PREFIX, names, task_threads.wake)

    def _publish(self) -> None:
        app, down = create_app(self._url, _FLEET_PREFIX), False
        try:
            # Check at start-up, so that a process that only listens also reports a bad broker.
            check_broker(self._settings)
        except MachineFaultError as error:
            log.warning(_UNREACHABLE, error)
            down = True
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent)
                names, self._unsent = self._unsent, set()
            try:
                for name in names:
                    app.send_task(name.value, ignore_result=True)
            except Exception as error:  # The sweep sends lost wake-ups again.
                if not down:
                    log.warning(_UNREACHABLE, error)
                down = True
            else:
                if down:
                    log.warning("The broker can be reached again.")
                down = False
            time.sleep(_RETRY_SECONDS if down else _SEND_INTERVAL_SECONDS)


def _as_function(wake: Callable[[], None]) -> Callable[[], None]:
    """Celery needs a named function for a task, and cannot register a ``partial``."""

    def task() -> None:
        wake()

    return task


def _queue_name(prefix: str, name: TaskName) -> str:
    return f"{prefix}.{name.value}"
