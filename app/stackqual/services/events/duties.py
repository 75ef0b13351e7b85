"""The background tasks that speak to GitHub, and so run only with credentials."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy.orm import Session

from stackqual.services.context import Context, TaskName
from stackqual.services.events import commands, reconcile
from stackqual.services.reporting import outbox


class Duty(NamedTuple):
    due: Callable[[Context, Session], bool]
    """Every sweep asks, so it must be cheap."""
    run: Callable[[Context], None]


DUTIES = {
    TaskName.RECONCILE: Duty(reconcile.due, reconcile.run),
    TaskName.OBEY: Duty(commands.due, commands.run),
    TaskName.REPORT: Duty(outbox.due, outbox.run),
}
