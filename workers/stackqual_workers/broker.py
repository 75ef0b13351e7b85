"""A fleet's wake-ups, over Redis. Nothing waits for it, and nothing fails without it."""

import logging
import threading
import time
from collections.abc import Collection

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import Context, TaskName
from stackqual.services.fleet.broker_url import broker_url, weakness
from stackqual.services.fleet.health import check_broker
from stackqual.settings import Settings
from stackqual_workers.crew import Crew
from stackqual_workers.tasks import create_app, listen

log = logging.getLogger(__name__)
_PREFIX = "fleet"
_GAP_SECONDS = 0.05
_RETRY_SECONDS = 1
_POLL_SECONDS = 1.5
_UNREACHED = "The broker cannot be reached, so work starts later: %s"


def connect(context: Context, crew: Crew, names: Collection[TaskName]) -> None:
    """Have the crew hear of these tasks, and look for a job now and then even if it hears none."""
    broker = Broker(context.settings)
    broker.listen(names, crew)

    def send(name: TaskName) -> None:
        crew.ring(name)
        if name is TaskName.WORK or name not in names:  # Nobody else would do the others.
            broker.send(name)

    context.send = send
    crew.repeat(lambda: crew.ring(TaskName.WORK), _POLL_SECONDS)


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._url = settings, broker_url(settings)
        if warning := weakness(settings):
            log.warning("%s", warning)
        self._changed = threading.Condition()
        self._unsent: set[TaskName] = set()
        # They tell of each lost connection with a traceback. Our one line is enough.
        for name in ("celery.worker.consumer", "kombu"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        logging.getLogger("kombu.connection").setLevel(logging.WARNING)  # It warns of weak TLS.
        threading.Thread(target=self._publish, daemon=True).start()

    def send(self, name: TaskName) -> None:
        """Returns at once. A burst of one name becomes one message."""
        with self._changed:
            self._unsent.add(name)
            self._changed.notify()

    def listen(self, names: Collection[TaskName], crew: Crew) -> None:
        listen(create_app(self._url, _PREFIX), _PREFIX, names, crew.ring)

    def _publish(self) -> None:
        app, down = create_app(self._url, _PREFIX), False
        try:
            check_broker(self._settings)  # A process that only listens would never hear of it.
        except MachineFaultError as error:
            log.warning(_UNREACHED, error)
            down = True
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent)
                names, self._unsent = self._unsent, set()
            try:
                for name in names:
                    app.send_task(name.value, ignore_result=True)
            except Exception as error:  # What is lost, the sweep sends again.
                if not down:
                    log.warning(_UNREACHED, error)
                down = True
            else:
                if down:
                    log.warning("The broker answers again.")
                down = False
            time.sleep(_RETRY_SECONDS if down else _GAP_SECONDS)
