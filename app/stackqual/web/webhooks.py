"""GitHub's deliveries."""

import asyncio
from typing import Annotated
from weakref import WeakSet

from fastapi import APIRouter, BackgroundTasks, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record
from stackqual.github.payloads import is_signed
from stackqual.services.backlog import STORED, accept
from stackqual.services.context import Context, TaskName
from stackqual.services.intake import Delivery
from stackqual.web.errors import DOCUMENTED
from stackqual.web.parameters import PlainContext

router = APIRouter(tags=["webhooks"], responses=DOCUMENTED)
_LONGEST_GUID = 200
_GATHER_SECONDS = 0.05
_waking: WeakSet[Context] = WeakSet()


class Receipt(Record):
    outcome: str
    """``recorded``, ``duplicate``, or ``ignored:`` and why. On PostgreSQL it is ``stored``."""


@router.post("/webhooks/github", status_code=202)
async def deliver(
    request: Request,
    context: PlainContext,
    afterwards: BackgroundTasks,
    x_hub_signature_256: Annotated[str, Header()] = "",
    x_github_event: Annotated[str, Header()] = "",
    x_github_delivery: Annotated[str | None, Header()] = None,
) -> Receipt:
    """Record an event that is signed with `STACKQUAL_WEBHOOK_SECRET`."""
    secret = context.settings.webhook_secret
    if not secret:
        raise HTTPException(401, "No delivery is accepted until STACKQUAL_WEBHOOK_SECRET is set.")
    body = await request.body()
    if not is_signed(secret.get_secret_value(), body, x_hub_signature_256):
        raise HTTPException(401, "X-Hub-Signature-256 is missing or does not match the body.")
    if not x_github_event:
        raise StackqualError("The X-GitHub-Event header is missing.")
    guid = x_github_delivery and x_github_delivery[:_LONGEST_GUID]
    delivery = Delivery(guid, x_github_event, body)
    outcome = await run_in_threadpool(accept, context, delivery)
    if outcome == STORED:
        afterwards.add_task(_wake_scheduler, context)
    return Receipt(outcome=outcome)


async def _wake_scheduler(context: Context) -> None:
    """One message serves a burst, and no answer waits for the broker. The sweep finds the rest."""
    if context in _waking:
        return
    _waking.add(context)
    try:
        await asyncio.sleep(_GATHER_SECONDS)
        await run_in_threadpool(context.send, TaskName.INTAKE)
    finally:
        _waking.discard(context)
