"""GitHub's deliveries."""

from typing import Annotated

from fastapi import Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record
from stackqual.github.payloads import is_signed
from stackqual.services.events.backlog import accept
from stackqual.services.events.intake import Delivery
from stackqual.web.openapi import described_router
from stackqual.web.parameters import PlainContext

router = described_router("webhooks")
_LONGEST_GUID = 200
_PAYLOAD = {
    "description": "The event, as GitHub sends it.",
    "required": True,
    "content": {"application/json": {"schema": {"type": "object"}}},
}


class Receipt(Record):
    outcome: str
    """``recorded``, ``duplicate``, or ``ignored:`` and why. On PostgreSQL it is ``stored``."""


@router.post("/webhooks/github", status_code=202, openapi_extra={"requestBody": _PAYLOAD})
async def deliver(
    request: Request,
    context: PlainContext,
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
    return Receipt(outcome=await run_in_threadpool(accept, context, delivery))
