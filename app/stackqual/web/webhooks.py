"""The route that receives GitHub's webhooks.

It checks the signature and hands the delivery to ``github.intake``. On PostgreSQL a delivery is
queued and processed later, so routes that show a verdict first call ``parameters.catch_up``.
"""

from typing import Annotated

from fastapi import Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from stackqual.core.errors import StackqualError
from stackqual.core.records import Record
from stackqual.github.intake import Delivery, accept
from stackqual.github.payloads import is_signed
from stackqual.web.openapi import described_router
from stackqual.web.parameters import PlainContext

router = described_router("webhooks")
_LONGEST_GUID = 200
_PAYLOAD = {
    "description": "The event, as GitHub sends it.",
    "required": True,
    "content": {"application/json": {"schema": {"type": "object"}}},
}


class DeliveryReceipt(Record):
    outcome: str
    """``recorded``, ``duplicate``, or ``ignored:`` and a reason. On PostgreSQL, ``stored``."""


@router.post("/webhooks/github", status_code=202, openapi_extra={"requestBody": _PAYLOAD})
async def deliver(
    request: Request,
    context: PlainContext,
    x_hub_signature_256: Annotated[str, Header()] = "",
    x_github_event: Annotated[str, Header()] = "",
    x_github_delivery: Annotated[str | None, Header()] = None,
) -> DeliveryReceipt:
    """Receive a GitHub event. It must be signed with `STACKQUAL_WEBHOOK_SECRET`."""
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
    return DeliveryReceipt(outcome=await run_in_threadpool(accept, context, delivery))
