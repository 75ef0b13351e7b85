"""The Celery app. Jobs, leases and results live in the database; messages only wake workers."""

from collections.abc import Callable, Mapping

from celery import Celery

from stackqual.services.context import TaskName


def create_app(broker: str, prefix: str, handlers: Mapping[TaskName, Callable[[], None]]) -> Celery:
    """Each task has a queue of its own, so that a short one never waits behind a gate."""
    app = Celery("stackqual", broker=broker, set_as_current=False, fixups=[])
    app.conf.update(
        # These would otherwise yield to CELERY_BROKER_URL, which belongs to some other program.
        broker_read_url=broker,
        broker_write_url=broker,
        broker_transport_options={"polling_interval": 0.02},
        task_routes={name.value: {"queue": queue_of(prefix, name)} for name in TaskName},
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        # With threads, an acknowledgement waits for the consumer's next turn; so would a message.
        worker_prefetch_multiplier=0,
    )
    for name, handler in handlers.items():
        app.task(name=name.value, shared=False, lazy=False)(handler)
    return app


def queue_of(prefix: str, name: TaskName) -> str:
    return f"{prefix}.{name.value}"
